"""The forms that Φ takes: an array, or a structure that is applied without being formed."""

from .base import Dense, Matrix, dense
from .circulant import CirculantMatrix
from .forming import as_operator, formed
from .hadamard import HadamardMatrix
from .products import Operator
from .sparse import SparseMatrix

__all__ = [
    "CirculantMatrix",
    "Dense",
    "HadamardMatrix",
    "Matrix",
    "Operator",
    "SparseMatrix",
    "as_operator",
    "dense",
    "formed",
]
