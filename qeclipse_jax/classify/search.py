"""Choose m: the fewest rows for a given δ, or the fewest bits."""

import math
from itertools import pairwise

from .bodies import extent, total_bits
from .survey import Pair, Survey

Table = dict[int, tuple[float, int]]  # m: (δ, bits)
_SUSPICIOUS = 64  # rows at which a margin of zero is worth a test for overlap


def _first_rows(survey: Survey, pair: Pair, failed: int, delta: float, max_m: int) -> int | None:
    """Gallop, then bisect. It is `max_m` if none works, and None if the classes overlap."""
    low = high = failed
    stride = max(failed // 8, 1)
    while not survey.exceeds(pair, high, delta):
        suspicious = high >= min(_SUSPICIOUS, len(survey.sizes), max_m)
        if suspicious and survey.disjoint(pair) is False:
            return None
        if high == max_m:
            return max_m
        low, high, stride = high, min(high + stride, max_m), 2 * stride
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if survey.exceeds(pair, middle, delta) else (middle, high)
    return high


def fewest_rows(survey: Survey, delta: float, max_m: int) -> int:
    """The first m at which every margin exceeds δ, bar pairs that overlap; or else `max_m`."""
    m = 1
    while m < max_m:
        failing = (pair for pair in survey.hopeful() if not survey.exceeds(pair, m, delta))
        if (pair := next(failing, None)) is None:
            break
        m = _first_rows(survey, pair, m, delta, max_m) or m
    return m


def fewest_bits(survey: Survey, max_m: int) -> tuple[int, Table]:
    """The best m, and every m that was tried and separates the classes.

    m climbs by quarters until the bits are a quarter above the best. For nested rows, a gap between
    two tries is then halved for as long as it could hide a better m, and is over 1/64 of m.
    """
    table: Table = {}

    def attempt(m: int) -> float:
        if (delta := survey.resolution(m)) == 0:
            return 0
        first, last = survey.code_range(m, delta)
        table[m] = delta, total_bits(last - first + 1)
        return table[m][1]

    def best() -> int:
        return min(table, key=lambda m: (table[m][1], m))

    m = fewest_rows(survey, 0, max_m)
    if not attempt(m):
        return m, table
    while m < max_m:
        m = min(math.ceil(1.25 * m), max_m)
        if attempt(m) > 1.25 * table[best()][1] or m > 2 * table[best()][1]:
            break

    tried, (low, high) = sorted(table), extent(survey.bodies, survey.phi(m))
    gaps = list(pairwise(tried)) if survey.nested else []
    while gaps:
        first, last = gaps.pop(0)
        hope = total_bits((high - low)[: first + 1] / table[last][0])
        middle = (first + last) // 2
        if last - first > max(first // 64, 1) and hope < table[best()][1] and attempt(middle):
            gaps += [(first, middle), (middle, last)]
    return best(), dict(sorted(table.items()))
