"""The sensor with the fewest bits: m rows, each with a finite range.

A pilot run estimates the rows that each (bits, δ) needs. The rows of the best are then found again
on fresh trials, so picking the luckiest of many settings takes nothing from the confidence.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Unpack

import pandas as pd

from ..._core.progress import Bar, progress_bar
from ..._core.text import counted
from ...runs.confidence import BinomialTest
from ...runs.devices import on_the_host
from ...sensors.quantisers import Uniform
from ...sensors.quantisers.uniform import MOST_BITS
from ...sets.union import AnyClass
from ..simulator import ClassOrClasses, Sensor, Simulator
from .binomial import rows_by_plain_trials
from .requirement import Requirement

_ALWAYS_TRIED = 4  # every number of bits up to this, to show the trade-off
_MOST_EXTRA_BITS = 4  # beyond the first guess
_MOST_DOUBLINGS = 8  # by which δ may move from its first guess, either way
_PILOT_EFFORT = 1 / 8
_PILOT_FRACTION = 1 / 3

RowsNeeded = dict[tuple[int, float], float]  # by (bits, δ); infinite where none were enough


@dataclass(frozen=True)
class Bits:
    """The answer of `min_bits`. The first four fields are None if no setting is shown to work.

    Attributes:
        m: the rows of a sensor that separates with probability 1 − η or more, at `confidence`.
        delta: that sensor's resolution.
        bits: the bits of each of its rows.
        total: m·bits.
        confidence: with which the sensor meets η.
        trials: the fresh trials that confirmed it.
        unresolved: those of them whose count of rows may be too high.
        message: the answer in words.
        table: the `bits`, `delta`, `m` and `total` of each setting tried. These are estimates from
            the pilot run, with no confidence; NaN where more rows were needed than were tried.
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
        """The best δ for each number of bits.

        Returns:
            The line of `table` with the fewest rows, for each value of `bits`.
        """
        best = self.table.dropna().sort_values(["bits", "m"], kind="stable")
        return best.drop_duplicates("bits").astype({"m": int, "total": int})


@on_the_host()
def min_bits(
    a: ClassOrClasses,
    b: AnyClass | None = None,
    eta: float = 0.05,
    *,
    confidence: float = 0.95,
    trials: int | None = None,
    max_m: int = 4096,
    **sensor: Unpack[Sensor],
) -> Bits:
    """Search for the (m, δ, bits) with the least m·bits that keeps the classes apart.

    The quantiser is uniform and its range is centred on zero, so classes around the origin take
    fewer bits than distant ones. Only plain trials are used.

    Args:
        a: one class, which is a convex set or a `Union`. Or a list of up to 1,000 classes, of which
            every two must be kept apart. The classes stay where they are given.
        b: the other class. After a list, leave it out and give the rest by keyword.
        eta: the probability η of a shared signature that is accepted.
        confidence: with which the answer must meet η.
        trials: that confirm the answer, about 30/η unless given.
        max_m: the most rows to try.
        **sensor: the keywords of `Sensor`, but for `eclipse`, `bits` and `quantiser`.

    Returns:
        The best sensor that was found, and a table of all that were tried.
    """
    requirement = Requirement.checked(eta, confidence, trials)
    for name in sensor.keys() & {"eclipse", "bits", "quantiser"}:
        raise TypeError(f"min_bits chooses the quantiser itself, so it takes no {name}")
    # Any finite range will do, so that the classes keep their place.
    simulator = Simulator.of_sets(a, b, {**sensor, "bits": 1})
    return bits_for(simulator, max_m, requirement)


def bits_for(simulator: Simulator, max_m: int, requirement: Requirement) -> Bits:
    """`min_bits`, for classes that are ready to simulate with some finite range."""
    test = requirement.binomial_test()
    max_m = simulator.checked_max_m(max_m)
    if simulator.geometry.overlap:
        return _no_sensor(requirement, simulator.geometry.overlap_in_words, _as_table({}))

    rows_needed = _pilot_run(simulator, max_m, test.pilot(_PILOT_FRACTION))
    table = _as_table(rows_needed)
    not_shown = (
        f"no m up to max_m = {max_m} is shown to separate the classes {requirement.in_words}"
    )
    totals = {(bits, delta): bits * m for (bits, delta), m in rows_needed.items() if m < math.inf}
    if not totals:
        return _no_sensor(requirement, not_shown, table)

    bits, delta = min(totals, key=lambda setting: totals[setting])
    confirmed = rows_by_plain_trials(simulator.changed(quantiser=Uniform(bits)), delta, max_m, test)
    if confirmed.value is None:
        return _no_sensor(requirement, not_shown, table)

    m = int(confirmed.value)
    width = counted(bits, "bit")
    sensor = f"{m} rows of {width} at delta = {delta:g}, {m * bits:,} bits in all"
    return Bits(
        m=m,
        delta=delta,
        bits=bits,
        total=m * bits,
        confidence=requirement.confidence,
        trials=confirmed.trials,
        unresolved=confirmed.unresolved,
        message=f"{sensor}, separate the classes {requirement.in_words}",
        table=table,
    )


def _no_sensor(requirement: Requirement, message: str, table: pd.DataFrame) -> Bits:
    return Bits(
        m=None,
        delta=None,
        bits=None,
        total=None,
        confidence=requirement.confidence,
        trials=0,
        unresolved=0,
        message=message,
        table=table,
    )


def _as_table(rows_needed: RowsNeeded) -> pd.DataFrame:
    lines = [(bits, delta, m) for (bits, delta), m in rows_needed.items()]
    table = pd.DataFrame(lines, columns=["bits", "delta", "m"])
    table = table.assign(m=table.m.where(table.m < math.inf))
    table = table.assign(total=table.bits * table.m)
    return table.sort_values(["bits", "delta"]).reset_index(drop=True)


def _pilot_run(simulator: Simulator, max_m: int, pilot: BinomialTest) -> RowsNeeded:
    """The rows that each (bits, δ) seems to need."""
    effort = _PILOT_EFFORT * (simulator.experiment.effort or 0)
    quick = replace(simulator.changed(effort=effort), progress=False)

    # No quantiser does with fewer rows than the linear problem needs.
    linear = rows_by_plain_trials(quick.changed(quantiser=Uniform()), 0, max_m, pilot)
    if linear.estimate is None:
        return {}
    with progress_bar("settings", None, simulator.progress) as bar:
        return _SettingsSearch(quick, max_m, pilot, bar).run(linear.estimate)


class _SettingsSearch:
    """A local search over the number of bits, and for each over δ by factors of two."""

    def __init__(self, simulator: Simulator, max_m: int, pilot: BinomialTest, bar: Bar) -> None:
        self.simulator = simulator
        self.max_m = max_m
        self.pilot = pilot
        self.bar = bar
        self.extent = simulator.geometry.extent or 1
        self.rows_needed: RowsNeeded = {}

    def run(self, linear_rows: float) -> RowsNeeded:
        # Start from the bits at which a cell is about as wide as the centres are apart.
        cells = 4 * self.extent / (self.simulator.geometry.distance or self.extent)
        first_guess = min(max(round(math.log2(cells)), 1), MOST_BITS)

        for bits in range(first_guess, MOST_BITS + 1):
            cannot_win = bits * linear_rows >= self._least_total()
            if bits > _ALWAYS_TRIED and (cannot_win or bits > first_guess + _MOST_EXTRA_BITS):
                break
            self._tune_delta(bits)
        for bits in range(first_guess - 1, 0, -1):
            if self._tune_delta(bits) == math.inf:  # still fewer bits would not work either
                break
        return self.rows_needed

    def _tune_delta(self, bits: int) -> float:
        """The fewest rows over δ. Towards a finer δ, one step that gains nothing is allowed."""
        finer = self._descend(bits, step=-1, patience=2)
        coarser = self._descend(bits, step=1, patience=1)
        return min(finer, coarser)

    def _descend(self, bits: int, step: int, patience: int) -> float:
        """Halve or double δ, until `patience` steps in a row save no rows."""
        fewest = self._rows(bits, doublings=0)
        doublings = 0
        steps_without_gain = 0
        while steps_without_gain < patience and abs(doublings) < _MOST_DOUBLINGS:
            doublings += step
            m = self._rows(bits, doublings)
            steps_without_gain = 0 if m < fewest else steps_without_gain + 1
            fewest = min(fewest, m)
        return fewest

    def _rows(self, bits: int, doublings: int) -> float:
        # At first the range holds two standard deviations of a centre's image, on either side.
        unrounded = self.extent * 2.0 ** (2 - bits + doublings)
        delta = float(f"{unrounded:.3g}")  # so that the δ which is printed is the one tested
        if (bits, delta) not in self.rows_needed:
            # A setting that is clearly worse than the best so far need not be measured.
            worth_trying = max(64, 1.25 * self._least_total() / bits)
            max_m = int(min(self.max_m, worth_trying))
            simulator = self.simulator.changed(quantiser=Uniform(bits))
            found = rows_by_plain_trials(simulator, delta, max_m, self.pilot)
            self.rows_needed[bits, delta] = math.inf if found.estimate is None else found.estimate
            self.bar(1)
        return self.rows_needed[bits, delta]

    def _least_total(self) -> float:
        return min((bits * m for (bits, _), m in self.rows_needed.items()), default=math.inf)
