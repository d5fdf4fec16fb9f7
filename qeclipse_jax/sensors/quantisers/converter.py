"""A quantiser together with its dither and δ. Its arrays are NumPy's or JAX's."""

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp

from ..._core.arrays import Leaf
from .partition import Partition


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Converter:
    """An analogue-to-digital converter for m rows: an image y has the code of (y + dither)/delta.

    Attributes:
        dither: (m,), in the units of y.
        delta: The resolution δ, a scalar in the same units.
        partition: The cells and their codes. By default they are uniform and unbounded.
        noise: The most by which an image may be off on each row, a scalar in the units of y. Only
            the proofs read it. With None there is no noise, and nothing is compiled for it.
    """

    dither: Leaf
    delta: Leaf
    partition: Partition = field(default_factory=Partition)
    noise: Leaf = None

    def position(self, y: Leaf) -> Leaf:
        """The images y (..., m), dithered and in units of δ."""
        return self._dithered(y) / self.delta

    def cells(self, y: Leaf) -> Leaf:
        """The cell of each image, as a float."""
        return self.partition.cell_of_ratio(self._dithered(y), self.delta)

    def codes(self, y: Leaf) -> Leaf:
        """The code of each image, as a float."""
        return self.partition.code(self.cells(y))

    def near_an_edge(self, y: Leaf, size: Leaf, terms: int) -> Leaf:
        """Whether another order of summing could change a code.

        Each image is a sum of that many `terms`, whose magnitudes add up to at most `size`.
        """
        position = self.position(y)
        dither = self.position(0 * y)
        magnitude = size / self.delta + abs(position) + abs(dither)
        error = (terms + 4) * 2.0**-51 * magnitude
        return (self.partition.distance_to_an_edge(position) <= error) & (size > 0)

    def middle(self, cells: Leaf) -> Leaf:
        """The image in the middle of each cell."""
        lower, upper = self.partition.edges_of(cells)
        return self.delta * (lower + (upper - lower) / 2) - self.dither

    def separates(self, tau: Leaf) -> Leaf:
        """Whether two images that are `tau` apart in some row must have different codes."""
        return self.partition.separates(tau, self.delta, self.noise)

    def with_delta_if_sign(self, size: Leaf) -> "Converter":
        """The same codes. If they are signs, which no δ changes, then δ is set to `size`.

        The search works in units of δ, and steers best when the images are about that large.
        """
        if not self.partition.has_ends:
            return self
        is_sign = self.partition.has_one_edge_at_zero()
        return replace(self, delta=jnp.where(is_sign, size, self.delta))

    def _dithered(self, y: Leaf) -> Leaf:
        return y + self.dither.reshape((1,) * (y.ndim - 1) + (-1,))
