"""Batch, layer, RMS and local norms, and softmax."""
