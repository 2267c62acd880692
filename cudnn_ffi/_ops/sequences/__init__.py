"""Recurrent networks and the CTC loss."""
