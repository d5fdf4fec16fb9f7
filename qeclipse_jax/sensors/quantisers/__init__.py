"""Quantisers: how an image y = Φx becomes a code.

`Uniform` is the paper's quantiser, `Edges` has uneven cells, and `Modulo` keeps only the low bits.
For another one, subclass `Quantiser`.
"""

from .base import Quantiser
from .edges import Edges
from .modulo import Modulo
from .uniform import Uniform

# To build a quantiser into the package, write its class in a new file here, and export it. Give it
# `_argument` and `_from_argument`, as `uniform.py` does, and add it to `BUILT_IN` in `naming.py`.
# Stored sweeps then name it by a short text, such as `uniform:3`.
__all__ = ["Edges", "Modulo", "Quantiser", "Uniform"]
