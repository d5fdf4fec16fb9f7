"""Bounds on a rare failure from plain trials, through independent blocks of rows.

Classes that eclipse under a matrix also eclipse under every part of its rows. So if the matrix
holds k independent blocks, each of which fails with chance p, then it fails with chance at most pᵏ.
Plain trials can measure a p that is not rare. The argument is exact for any sets and any quantiser.
With many classes or pieces, the pair that eclipses under the matrix does so under every block, so
every block fails; that other pairs may fail a block too only raises p.

It is tight for two points, and for wide classes it asks for up to k times too many rows.

Within one Hadamard or circulant transform, every row depends on the same n signs. Their failures
therefore have *atoms*: single patterns of signs under which all rows fail together. For two points
that differ by (1, …, 1) in 19 dimensions, all signs agree with chance 2⁻¹⁸. Every circulant row
then has the same image, and at δ = 1 the failure has a chance of at least 6.9·10⁻⁷ under any m up
to 19.
"""

import math
import sys
from bisect import bisect_right
from typing import NamedTuple

from .simulator import Simulator


class Blocks(NamedTuple):
    """Where a matrix's rows are independent of all earlier ones.

    Attributes:
        period: an independent draw starts at each multiple of this. It is 1 for independent rows,
            and None where no rows are known to be independent.
    """

    period: int | None

    @classmethod
    def of(cls, simulator: Simulator) -> "Blocks":
        if simulator.draws_direction:  # all rows then share that direction's randomness
            return cls(period=None)
        experiment = simulator.experiment
        return cls(experiment.ensemble.block_rows(experiment.n))

    def rows_for(self, size: int, count: int) -> int:
        """The fewest rows that hold `count` blocks, each with the law of the first `size` rows."""
        if count == 1:
            return size
        if self.period is None:
            return sys.maxsize
        stride = self.period * math.ceil(size / self.period)  # a block starts where a draw does
        return (count - 1) * stride + size

    def largest_size(self, m: int, count: int) -> int:
        """The largest size of which m rows hold `count` blocks, or 0 if they hold none."""
        sizes = range(1, m + 1)
        return bisect_right(sizes, m, key=lambda size: self.rows_for(size, count))
