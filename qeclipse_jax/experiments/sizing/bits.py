"""The sensor with the fewest bits: m rows, each with a finite range.

Pilot trials estimate the rows that each (bits, δ) needs. The rows of the best are then found again
on fresh trials, so picking the luckiest of many settings takes nothing from the confidence.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from ..._core.checks import check_count
from ..._core.progress import progress_bar
from ...ensembles import Law, named
from ...quantisers.converter import MOST_BITS
from ...sets import ConvexSet
from ..confidence import Test
from ..subject import OVERLAP, Run, Sensor, Subject
from ..trials.devices import avoiding_tpu
from ..trials.settings import MAX_ROWS
from .thresholds import fewest_rows

_ALWAYS = 4  # every width up to this is tried, to show the trade-off
_OCTAVES = 8  # that δ may move from its first guess
_PILOT_EFFORT = 1 / 8


@dataclass(frozen=True)
class Bits:
    """The answer of `min_bits`. The first four are None if no setting is shown to work.

    Attributes:
        m, delta, bits: a sensor that separates with probability 1 − η or more, at `confidence`.
        total: m·bits.
        unresolved: of the confirming `trials`, those whose count of rows may be too high.
        table: the `bits`, `delta`, `m` and `total` of each setting tried. These are estimates from
            the pilot trials, with no confidence; NaN where more rows were needed than were tried.
    """

    m: int | None
    delta: float | None
    bits: int | None
    total: int | None
    confidence: float
    trials: int
    unresolved: int
    message: str
    table: pd.DataFrame = field(repr=False, compare=False)

    def best_by_width(self) -> pd.DataFrame:
        """The line of `table` with the fewest rows, for each number of bits."""
        best = self.table.dropna().sort_values(["bits", "m"], kind="stable")
        return best.drop_duplicates("bits").astype({"m": int, "total": int})


@avoiding_tpu()
def min_bits(
    a: ConvexSet,
    b: ConvexSet,
    eta: float = 0.05,
    *,
    ensemble: Law = "gaussian",
    dither: bool = True,
    confidence: float = 0.95,
    trials: int | None = None,
    max_m: int = 4096,
    effort: float = 1.0,
    seed: int = 0,
    dtype: Any = "float32",
    device: str = "auto",
    progress: bool = True,
) -> Bits:
    """Search for the (m, δ, bits) with the least m·bits that keeps `a` and `b` apart.

    The range is centred on zero, so classes around the origin take fewer bits than distant ones.
    The other arguments are those of `min_measurements`.
    """
    pair = Subject.of(a, b, Sensor.of(named(ensemble), 1, dither, True, effort))
    run = Run.of(seed, dtype, device, progress)
    return bits_for(pair, max_m, Test.of(eta, confidence, trials), run)


def bits_for(pair: Subject, max_m: int, test: Test, run: Run) -> Bits:
    max_m = min(check_count("max_m", max_m, most=MAX_ROWS), pair.most_rows)
    tried = {} if pair.overlap else _search(pair, max_m, test.pilot(1 / 3), run)
    table = pd.DataFrame([(*key, m) for key, m in tried.items()], columns=["bits", "delta", "m"])
    table = table.assign(m=table.m.where(table.m < math.inf)).sort_values(["bits", "delta"])
    table = table.assign(total=table.bits * table.m).reset_index(drop=True)
    if min(tried.values(), default=math.inf) < math.inf:
        bits, delta = min(tried, key=lambda key: key[0] * tried[key])
        found = fewest_rows(pair.sensed(bits=bits), delta, max_m, test, run)
        if m := int(found.value or 0):
            sensor = f"{m} rows of {bits} bit{'s' * (bits > 1)} at delta = {delta:g}"
            message = f"{sensor}, {m * bits:,} bits in all, separate the classes {test}"
            rest = test.confidence, len(test.trials), found.unresolved, message, table
            return Bits(m, delta, bits, m * bits, *rest)
    message = f"no m up to max_m = {max_m} is shown to separate the classes {test}"
    rest = test.confidence, 0, 0, OVERLAP if pair.overlap else message, table
    return Bits(None, None, None, None, *rest)


def _search(pair: Subject, max_m: int, pilot: Test, run: Run) -> dict[tuple[int, float], float]:
    """The rows that each (bits, δ) seems to need."""
    pair, quiet = (
        pair.sensed(effort=_PILOT_EFFORT * (pair.sensor.effort or 0)),
        run._replace(progress=False),
    )
    tried: dict[tuple[int, float], float] = {}
    # No quantiser does with fewer rows than none.
    floor = fewest_rows(pair.sensed(bits=None), 0, max_m, pilot, quiet).estimate
    if floor is None:
        return tried

    def best() -> float:
        return min((bits * m for (bits, _), m in tried.items()), default=math.inf)

    def rows(bits: int, octave: int) -> float:
        # At first the range holds two standard deviations of a centre's image, on either side.
        delta = float(f"{(pair.remoteness or 1) * 2.0 ** (2 - bits + octave):.3g}")
        if (bits, delta) not in tried:
            most = int(min(max_m, max(64, 1.25 * best() / bits)))
            found = fewest_rows(pair.sensed(bits=bits), delta, most, pilot, quiet)
            tried[bits, delta] = found.estimate or math.inf
            advance(1)
        return tried[bits, delta]

    def tune(bits: int) -> None:
        """Walk δ downhill, and on over one step that gains nothing."""
        for step in (-1, 1):
            least, octave, idle = rows(bits, 0), 0, 0
            while idle < (2 if step < 0 else 1) and abs(octave) < _OCTAVES:
                m = rows(bits, octave := octave + step)
                least, idle = min(least, m), 0 if m < least else idle + 1

    # Start from the width at which a cell is about as large as the classes' distance.
    ratio = (pair.remoteness or 1) / (pair.distance or pair.remoteness or 1)
    start = min(max(round(math.log2(4 * ratio)), 1), MOST_BITS)
    with progress_bar("settings", None, run.progress) as advance:
        for bits in range(start, MOST_BITS + 1):
            if bits > _ALWAYS and (bits * floor >= best() or bits > start + _ALWAYS):
                break
            tune(bits)
        for bits in range(start - 1, 0, -1):
            tune(bits)
            if min(m for (own, _), m in tried.items() if own == bits) == math.inf:
                break
    return tried
