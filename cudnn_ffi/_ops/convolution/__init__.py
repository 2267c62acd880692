"""Convolutions: plain and transposed, forward and backward, on both APIs."""
