"""The CUDA side: contexts, streams, memory, capture, and other libraries' arrays."""
