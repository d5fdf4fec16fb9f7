"""Quantisers: how an image y = Φx becomes a code.

`Uniform` is the paper's quantiser. For another one, subclass `Quantiser`.
"""

from .base import Quantiser
from .uniform import Uniform

__all__ = ["Quantiser", "Uniform"]
