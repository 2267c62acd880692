"""cuDNN's backend (graph) API: describe a computation, lower it, and pick engines."""
