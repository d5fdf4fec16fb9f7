"""Bounds on a rare failure from plain trials, through independent blocks of rows.

Classes that eclipse under a matrix also eclipse under every part of its rows. So if the matrix
holds k independent blocks, each of which fails with chance p, then it fails with chance at most pᵏ.
Plain trials can measure a p that is not rare. The argument is exact for any sets and any quantiser.
It is tight for two points, and for wide classes it asks for up to k times too many rows.
"""

import math
import sys
from bisect import bisect_right
from typing import NamedTuple

from .subject import Subject


class Blocks(NamedTuple):
    """The layout of an ensemble's independent rows."""

    period: int | None  # a new draw starts at each multiple of this; None if nothing is known

    @classmethod
    def of(cls, pair: Subject) -> "Blocks":
        # A direction that is drawn with the matrix is shared by all of its blocks.
        return cls(None if pair.draws_its_direction else pair.sensor.ensemble.period(pair.n))

    def rows_for(self, size: int, count: int) -> int:
        """The fewest rows that hold `count` blocks, each with the law of the first `size` rows."""
        if count == 1:
            return size
        if self.period is None:
            return sys.maxsize
        stride = self.period * math.ceil(size / self.period)
        return (count - 1) * stride + size

    def largest(self, m: int, count: int) -> int:
        """The largest size of which m rows hold `count` blocks, or 0."""
        return bisect_right(range(1, m + 1), m, key=lambda size: self.rows_for(size, count))
