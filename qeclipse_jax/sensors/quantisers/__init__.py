"""Quantisers: how an image y = Φx becomes a code.

`Uniform` is the paper's quantiser, `Edges` has uneven cells, and `Modulo` keeps only the low bits.
For another one, subclass `Quantiser`.
"""

from .base import Quantiser
from .edges import Edges
from .modulo import Modulo
from .uniform import Uniform

__all__ = ["Edges", "Modulo", "Quantiser", "Uniform"]
