"""Sizing a sensor: the fewest rows, the coarsest resolution or the fewest bits that will do."""

# Pickles of release 0.1 name these classes by this module.
from .measurements import Measurements, Resolution

__all__ = ["Measurements", "Resolution"]
