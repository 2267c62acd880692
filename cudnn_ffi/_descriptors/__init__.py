"""Owning, validated wrappers of cuDNN's descriptors. None needs a GPU."""
