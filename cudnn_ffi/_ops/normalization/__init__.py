"""Batch normalisation. Layer and RMS norm, which only graphs have, are in `fusions`."""
