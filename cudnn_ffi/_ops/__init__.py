"""Array-level operations, one file per family, on the machinery in `core`."""
