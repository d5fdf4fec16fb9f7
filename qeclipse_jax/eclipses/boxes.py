"""A box of cells: on each row, a range of the cells in which the classes might share a code.

Usually a code names one cell, so both classes must lie in the same one, and one range serves both.
With a periodic quantiser their cells may differ by a multiple of the period, and each class has a
range of its own. That multiple is called the *wrap*.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.arrays import select
from .._jax.fusion import every, some
from ..sensors.quantisers.partition import Partition


def whole_periods(cells: Array, period: Array) -> Array:
    """floor(cells / period), exactly, for two whole numbers.

    XLA may multiply by 1/period in place of dividing, and 49·(1/49) is just below 1. So the
    quotient is rounded to the nearest whole number, and corrected by a product, which is exact.
    """
    nearest = jnp.round(cells / period)
    return jnp.where(nearest * period > cells, nearest - 1, nearest)


class CellRange(NamedTuple):
    """The part of a box that has one wrap, on each row.

    For each k from `first` to `last`, the classes may lie in the cells k + `offset`.

    Attributes:
        first: (m,).
        last: (m,).
        offset: (2, m), with the wrap times the period in its first line and zeros in its second.
            Without a period it is the number 0.
    """

    first: Array
    last: Array
    offset: Array | float


class CellBox(NamedTuple):
    """Whole numbers, of shape (1, m) for a range that serves both classes, or else (2, m)."""

    first: Array
    last: Array

    @classmethod
    def common(cls, first: Array, last: Array, partition: Partition) -> "CellBox":
        """From the (2, m) ranges of cells that each class reaches, keep the codes of both."""
        if partition.is_periodic:
            return cls(first, last).tightened(partition)
        return cls(first.max(axis=0, keepdims=True), last.min(axis=0, keepdims=True))

    def is_empty(self) -> Array:
        return some(self.first > self.last)

    def is_single(self) -> Array:
        """Whether each class is left with one cell on every row."""
        return every(self.first == self.last)

    def tightened(self, partition: Partition) -> "CellBox":
        """Drop from the ends of each class's range the cells whose code the other class lacks."""
        if not partition.is_periodic:
            return self
        period = partition.period
        other = CellBox(self.first[::-1], self.last[::-1])
        other_length = other.last - other.first
        # Codes are counted upwards from the other's first, and then downwards from its last.
        after_first = (self.first - other.first) % period
        before_last = (other.last - self.last) % period
        skipped_below = jnp.where(after_first > other_length, period - after_first, 0)
        skipped_above = jnp.where(before_last > other_length, period - before_last, 0)
        return CellBox(self.first + skipped_below, self.last - skipped_above)

    def split(
        self, place: Array, cut: Array, is_low_first: Array, partition: Partition
    ) -> tuple["CellBox", "CellBox"]:
        """Two boxes that together hold all of this one.

        In the range where `place` is true, one ends at `cut` and the other starts after it.
        """
        low = self._replace(last=jnp.where(place, cut, self.last))
        high = self._replace(first=jnp.where(place, cut + 1, self.first))
        near, far = select(is_low_first, (low, high), (high, low))
        return near.tightened(partition), far.tightened(partition)

    def wraps(self, period: Array) -> tuple[Array, Array]:
        """On each row, the least and the greatest wrap. All between them are possible too."""
        least = -whole_periods(self.last[1] - self.first[0], period)
        greatest = whole_periods(self.last[0] - self.first[1], period)
        return least, greatest

    def with_wrap(self, wrap: Array, period: Array) -> CellRange:
        """The part in which the first class's cell is `wrap` periods above the second's."""
        shift = wrap * period
        return CellRange(
            first=jnp.maximum(self.first[0] - shift, self.first[1]),
            last=jnp.minimum(self.last[0] - shift, self.last[1]),
            offset=jnp.stack([shift, jnp.zeros_like(shift)]),
        )

    def as_range(self) -> CellRange:
        """The whole box, if there is no period."""
        return CellRange(self.first[0], self.last[0], 0.0)
