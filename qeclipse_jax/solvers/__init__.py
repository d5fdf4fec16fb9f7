"""Grids of trials, and the true eclipse."""
