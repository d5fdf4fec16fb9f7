"""Probabilities of failure that are too small for plain trials, and sizing by them."""
