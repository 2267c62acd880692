"""Activations, arithmetic and dropout."""
