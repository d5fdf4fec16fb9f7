"""The quantiser: how an image y = Φx becomes a code. Its arrays are NumPy's or JAX's."""

from typing import NamedTuple

from ._core.arrays import Leaf


class Quantiser(NamedTuple):
    """Cells of width `delta` without end, each closed below, and moved down by a `dither`."""

    dither: Leaf
    delta: Leaf

    def position(self, y: Leaf) -> Leaf:
        """y in units of one cell, in which cell k runs from k to k + 1."""
        return (y + self.dither.reshape((1,) * (y.ndim - 1) + (-1,))) / self.delta

    def codes(self, y: Leaf) -> Leaf:
        """As floats. Floor division is exact on a cell's edge, where a quotient's floor is not."""
        return self._replace(delta=1).position(y) // self.delta

    def near_an_edge(self, y: Leaf, size: Leaf, terms: int) -> Leaf:
        """Whether another order of summing could change a code. `size` bounds y's summed terms."""
        position = self.position(y)
        doubt = (
            (terms + 4) * 2.0**-51 * (size / self.delta + abs(position) + abs(self.position(0 * y)))
        )
        return (abs(position - position.round()) <= doubt) & (size > 0)

    def middle(self, codes: Leaf) -> Leaf:
        """The y in the middle of each cell."""
        return self.delta * (codes + 0.5) - self.dither

    def separates(self, tau: Leaf) -> Leaf:
        """Whether two images that far apart in some row must have different codes."""
        return tau > self.delta
