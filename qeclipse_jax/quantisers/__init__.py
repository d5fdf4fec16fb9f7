"""Quantisers: how an image y = Φx becomes a code."""
