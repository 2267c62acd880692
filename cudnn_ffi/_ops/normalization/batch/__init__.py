"""Batch norm, with a fused residual and activation."""
