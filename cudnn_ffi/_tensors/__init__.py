"""Specs, views and data types. None of it needs a GPU or cuDNN."""
