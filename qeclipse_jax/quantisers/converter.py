"""The quantiser: how an image y = Φx becomes a code. Its arrays are NumPy's or JAX's."""

from typing import Any, NamedTuple

import numpy as np

from .._core.arrays import Leaf
from .._core.checks import check_count

MOST_BITS = 24  # float32 holds every such code


def checked_bits(name: str, bits: Any, most: int = MOST_BITS) -> int | None:
    if bits is None:
        return None
    if isinstance(bits, bool | np.bool_):  # True would be read as one bit
        raise ValueError(f"{name} must be a whole number or None, got {bits!r}")
    return check_count(name, bits, most=most)


class Converter(NamedTuple):
    """Cells of width `delta`, each closed below, and moved down by a `dither`.

    With a finite range the codes run from −`half` to `half` − 1, and the two end cells have no end.
    """

    dither: Leaf
    delta: Leaf
    half: Leaf = None

    @classmethod
    def of(cls, dither: Leaf, delta: Leaf, bits: int | None) -> "Converter":
        return cls(dither, delta, None if bits is None else 2.0 ** (bits - 1))

    def position(self, y: Leaf) -> Leaf:
        """y in units of one cell, in which cell k runs from k to k + 1."""
        return (y + self.dither.reshape((1,) * (y.ndim - 1) + (-1,))) / self.delta

    def clipped(self, cells: Leaf) -> Leaf:
        return cells if self.half is None else cells.clip(-self.half, self.half - 1)

    def codes(self, y: Leaf) -> Leaf:
        """As floats. Floor division is exact on a cell's edge, where a quotient's floor is not."""
        return self.clipped(self._replace(delta=1).position(y) // self.delta)

    def near_an_edge(self, y: Leaf, size: Leaf, terms: int) -> Leaf:
        """Whether another order of summing could change a code. `size` bounds y's summed terms."""
        position = self.position(y)
        doubt = (
            (terms + 4) * 2.0**-51 * (size / self.delta + abs(position) + abs(self.position(0 * y)))
        )
        return (abs(position - self.clipped(position.round())) <= doubt) & (size > 0)

    def middle(self, codes: Leaf) -> Leaf:
        """The y in the middle of each cell."""
        return self.delta * (codes + 0.5) - self.dither

    def separates(self, tau: Leaf) -> Leaf:
        """Whether two images that far apart in some row must have different codes."""
        return (tau > self.delta) & (self.half is None)

    def in_unit(self, size: Leaf) -> "Converter":
        """The same cells. One bit has a single edge, so its δ is free, and is set to `size`."""
        if self.half is None:
            return self
        return self._replace(delta=self.delta * (self.half > 1) + size * (self.half == 1))
