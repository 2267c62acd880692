"""Products and convolutions of int8, int4 and FP8 data."""
