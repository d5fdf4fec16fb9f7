"""Choose m: the fewest rows for a given δ, or the rows that take the fewest bits."""

import math
from collections import deque
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from ..class_sets import joint_extent
from ..packing import field_widths, signature_bits
from .options import ClassPair
from .pair_margins import PairMargins

_OVERLAP_CHECK_ROWS = 64  # from which a pair that still fails is worth a test for overlap
_GROWTH = 1.25  # of m, from one try to the next
_FINEST_GAP = 64  # a gap between two tries is not halved once it is m divided by this


class _SignatureCost(NamedTuple):
    """The largest safe δ for some m, and the bits that a signature then takes."""

    delta: float
    bits: int


def search_rows(margins: PairMargins, delta: float, max_m: int) -> int:
    """The first m at which every margin exceeds δ, bar pairs that overlap; or else `max_m`."""
    m = 1
    while m < max_m:
        failing = (pair for pair in margins.viable_pairs() if not margins.exceeds(pair, m, delta))
        pair = next(failing, None)
        if pair is None:
            break
        rows = _rows_for_pair(margins, pair, m, delta, max_m)
        if rows is not None:  # otherwise the pair is no longer viable
            m = rows
    return m


def _rows_for_pair(
    margins: PairMargins, pair: ClassPair, failing_m: int, delta: float, max_m: int
) -> int | None:
    """The first m that serves this pair: `max_m` if none does, and None if its classes overlap."""
    # Go up in strides that double, until some m works.
    low = failing_m
    high = failing_m
    stride = max(failing_m // 8, 1)
    while not margins.exceeds(pair, high, delta):
        may_overlap = high >= min(_OVERLAP_CHECK_ROWS, margins.n, max_m)
        if may_overlap and margins.disjoint(pair) is False:
            return None
        if high == max_m:
            return max_m
        low = high
        high = min(high + stride, max_m)
        stride *= 2

    # Now `low` fails and `high` works.
    while high - low > 1:
        middle = (low + high) // 2
        if margins.exceeds(pair, middle, delta):
            high = middle
        else:
            low = middle
    return high


def search_bits(margins: PairMargins, max_m: int) -> tuple[int, pd.DataFrame | None]:
    """The m that takes the fewest bits, and a table of each m tried that separates the classes.

    More rows allow a larger δ, and so fewer bits in each row. The total is not monotone in m, so
    m climbs from the first that separates, until the total is well past its best.
    """
    costs: dict[int, _SignatureCost] = {}

    def try_rows(m: int) -> int:
        """The bits that m rows take, or 0 if they do not separate the classes."""
        delta = margins.safe_delta(m)
        if delta == 0:
            return 0
        costs[m] = _SignatureCost(delta, signature_bits(margins.code_range(m, delta)))
        return costs[m].bits

    def best_m() -> int:
        return min(costs, key=lambda m: (costs[m].bits, m))

    m = search_rows(margins, 0, max_m)
    if not try_rows(m):
        return m, _as_table(costs)
    while m < max_m:
        m = min(math.ceil(_GROWTH * m), max_m)
        bits = try_rows(m)
        least_bits = costs[best_m()].bits
        # Rows with a single code cost no bits, so m itself needs a limit too.
        if bits > 1.25 * least_bits or m > 2 * least_bits:
            break

    # With nested rows, halve each gap between two tries for as long as it could hide a better m.
    gaps = deque(pairwise(sorted(costs)) if margins.grows_with_m else [])
    extent = joint_extent(margins.sets, margins.phi(m))
    row_spans = extent.high - extent.low
    while gaps:
        low, high = gaps.popleft()
        # An m in the gap has at least low + 1 rows, and a δ that is no larger than at `high`.
        lower_bound = field_widths(row_spans[: low + 1] / costs[high].delta).sum()
        is_wide = high - low > max(low // _FINEST_GAP, 1)
        middle = (low + high) // 2
        if is_wide and lower_bound < costs[best_m()].bits and try_rows(middle):
            gaps += [(low, middle), (middle, high)]
    return best_m(), _as_table(costs)


def _as_table(costs: dict[int, _SignatureCost]) -> pd.DataFrame | None:
    rows = [(m, cost.delta, cost.bits) for m, cost in sorted(costs.items())]
    return pd.DataFrame(rows, columns=["m", "delta", "bits"]) if rows else None
