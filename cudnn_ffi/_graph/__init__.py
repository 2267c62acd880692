"""The public `Graph`."""
