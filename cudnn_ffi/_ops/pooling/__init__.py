"""Max and average pooling in 1 to 3 dimensions."""
