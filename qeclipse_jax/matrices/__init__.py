"""The forms that Φ takes: an array, or a structure that is applied without being formed."""

from .base import Dense, Matrix, dense
from .circulant import CirculantMatrix
from .hadamard import HadamardMatrix

__all__ = ["CirculantMatrix", "Dense", "HadamardMatrix", "Matrix", "dense"]
