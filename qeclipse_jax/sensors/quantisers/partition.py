"""A quantiser as the kernels take it: the cells of the line, and the codes that they bear.

Everything here is in units of δ, and works on NumPy's arrays as on JAX's. The number of a cell is a
whole number held in a float.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._core.arrays import Leaf

_FEW_EDGES = 16  # up to here, comparing with every edge is faster than bisecting


def _namespace(x: Leaf) -> Any:
    """The library that `x` belongs to."""
    return jnp if isinstance(x, jax.Array) else np


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Partition:
    """Cells numbered in ascending order, each closed below. `partition_of` makes one.

    The numbers are leaves, exact in float32, so one program serves every number of bits.

    Attributes:
        first: The lowest cell, which has no lower edge. None if the cells go on for ever.
        last: The highest cell, which has no upper edge. None if `first` is.
        period: Cells that differ by a multiple of this share a code. None if no two cells do.
        table: The lower edges of the cells after `first`. None if cell k is [k, k + 1). It is
            static, so that no cast to a narrower dtype can move an edge.
    """

    first: Leaf = None
    last: Leaf = None
    period: Leaf = None
    table: tuple[float, ...] | None = field(default=None, metadata={"static": True})

    @property
    def is_even(self) -> bool:
        """Whether cell k runs from k to k + 1, end cells aside."""
        return self.table is None

    @property
    def has_ends(self) -> bool:
        """Whether the range is finite."""
        return self.first is not None

    @property
    def is_periodic(self) -> bool:
        """Whether different cells can share a code."""
        return self.period is not None

    @property
    def margin_can_separate(self) -> bool:
        """Whether images that are far enough apart always have different codes."""
        return not self.has_ends and not self.is_periodic

    def separates(self, tau: Leaf, delta: Leaf, noise: Leaf = None) -> Leaf:
        """Whether two images that are `tau` apart in some row must have different codes.

        Each of them may first be moved by up to `noise`. All three are in one unit.
        """
        # Rounding cannot lift this difference above δ, though it could lower δ + 2·noise below τ.
        gap = tau if noise is None else tau - 2 * noise
        return (gap > delta) & self.margin_can_separate

    def has_one_edge_at_zero(self) -> Leaf:
        """Whether the code is a sign, which no δ changes."""
        if not self.is_even:
            return self.table == (0.0,)
        if not self.has_ends:
            return False
        return (self.first == -1) & (self.last == 0)

    def renumbered(self, origin: Leaf) -> "Partition":
        """The same even cells, when positions and cells are both counted from the cell `origin`."""
        if not self.has_ends:
            return self
        return replace(self, first=self.first - origin, last=self.last - origin)

    def clipped(self, cell: Leaf) -> Leaf:
        """The nearest cell of the range."""
        if not self.has_ends:
            return cell
        first, last = self._ends_like(cell)
        return cell.clip(first, last)

    def cell(self, position: Leaf) -> Leaf:
        """The cell that holds each position. It is NaN where the position is."""
        xp = _namespace(position)
        if self.table is None:
            return self.clipped(xp.floor(position))
        edges = np.asarray(self.table, position.dtype)
        passed: Leaf
        if len(edges) <= _FEW_EDGES:
            passed = sum((position >= edge).astype(position.dtype) for edge in edges)
        else:
            passed = xp.searchsorted(edges, position, side="right").astype(position.dtype)
        return xp.where(xp.isnan(position), np.nan, self.first + passed)

    def cell_of_ratio(self, y: Leaf, delta: Leaf) -> Leaf:
        """The cell that holds y/δ. It is NaN where y is not finite."""
        if self.is_even:
            # Floor division is exact on a cell's edge, where the floor of a quotient is not.
            return self.clipped(y // delta)
        xp = _namespace(y)
        return xp.where(xp.isfinite(y), self.cell(y / delta), np.nan)

    def code(self, cell: Leaf) -> Leaf:
        """The code of each cell."""
        return cell % self.period if self.is_periodic else cell

    def same_code(self, cell: Leaf, other: Leaf) -> Leaf:
        """Whether two cells share a code. This does not depend on where the numbering starts."""
        return (cell - other) % self.period == 0 if self.is_periodic else cell == other

    def edges_of(self, cell: Leaf) -> tuple[Leaf, Leaf]:
        """The lower and the upper edge of each cell, as if an end cell were one unit wide."""
        if self.table is None:
            return cell, cell + 1
        xp = _namespace(cell)
        edges = xp.asarray([self.table[0] - 1, *self.table, self.table[-1] + 1], cell.dtype)
        index = (cell - self.first).astype(np.int32)
        return xp.take(edges[:-1], index, mode="clip"), xp.take(edges[1:], index, mode="clip")

    def width(self, cell: Leaf) -> Leaf:
        """The distance between the edges that `edges_of` gives."""
        if self.is_even:
            return 1.0
        lower, upper = self.edges_of(cell)
        return upper - lower

    def position_inside_a_cell(self) -> float:
        """One that is far from every edge, also after even cells have been `renumbered`."""
        if self.table is None:
            return 0.5
        return self.table[0] - 1 - abs(self.table[0])

    def endless(self, cell: Leaf) -> tuple[Leaf, Leaf]:
        """Whether each cell goes on for ever below, and whether it does above."""
        if not self.has_ends:
            return False, False
        first, last = self._ends_like(cell)
        return cell <= first, cell >= last

    def fractional_cell(self, position: Leaf) -> Leaf:
        """A rising function of the position that is k at the lower edge of cell k."""
        if self.is_even:
            return position
        cell = self.cell(position)
        lower, upper = self.edges_of(cell)
        share = (position - lower) / (upper - lower)
        # A cell may be so narrow that its edges are equal in the position's dtype.
        return cell + _namespace(share).where(share > 0, share.clip(0, 1), 0)

    def distance_to_an_edge(self, position: Leaf) -> Leaf:
        """How far each position is from the nearest edge.

        With even cells, the outer edge of the lowest cell counts, though no code changes there.
        """
        if self.is_even:
            return abs(position - self.clipped(position.round()))
        lower, upper = self.edges_of(self.cell(position))
        return _namespace(position).minimum(abs(position - lower), abs(position - upper))

    def _ends_like(self, cell: Leaf) -> tuple[Leaf, Leaf]:
        xp = _namespace(cell)
        return xp.broadcast_to(self.first, cell.shape), xp.broadcast_to(self.last, cell.shape)
