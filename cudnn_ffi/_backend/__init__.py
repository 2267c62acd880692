"""cuDNN's backend API: describe a graph, lower it, list engines. The table of faults."""
