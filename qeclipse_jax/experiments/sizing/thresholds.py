"""The fewest rows, and the coarsest quantiser, that pass a test.

Where rows nest, each trial has a first m at which it separates, and the m that fails with
probability η is a quantile of those. An order statistic bounds that quantile whatever their law.
The largest δ below τ is a quantile of the margins in the same way. The other cases take a ladder.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._core.arrays import padded_rows
from ..._core.progress import progress_bar
from ..confidence import Found, Test
from ..subject import Run, Subject
from ..trials.measures import every_cell, first_rows
from .ladder import boldest
from .quantile import QuantileSearch


def _stages(max_m: int) -> Iterator[tuple[int, int]]:
    """The first and the last m of each compiled size."""
    most = 0
    while most < max_m:
        yield most + 1, (most := min(padded_rows(most + 1), max_m))


def _first_rows(pair: Subject, most: int, delta: float, test: Test, run: Run) -> Iterator[dict]:
    """Only the worst trials set the answer. The first few show which need no exact count.

    A count that is too high can only raise the answer, so this takes nothing from its confidence.
    """
    scouts, seen = max(24, len(test.trials) // 20), []
    for found in pair.results(first_rows, [most], delta, test.trials[:scouts], run):
        seen += found["rows"].tolist()
        yield found
    enough = int(np.quantile(seen, 1 - 4 * test.eta, method="lower")) if test.eta < 0.2 else 0
    yield from pair.results(first_rows, [most], delta, test.trials[scouts:], run, min(enough, most))


def fewest_rows(pair: Subject, delta: float, max_m: int, test: Test, run: Run) -> Found:
    pair = pair.at(delta)
    if not pair.sensor.ensemble.nests:
        return _fewest_redrawn(pair, delta, max_m, test, run)
    if pair.sensor.effort is not None:
        with progress_bar("solves", None, run.progress, announce=True) as bar:
            return QuantileSearch(pair, delta, max_m, test, run, bar).search()
    for _, most in _stages(max_m):
        values, unresolved, beyond = [], 0, 0
        for found in _first_rows(pair, most, delta, test, run):
            values.append(found["rows"])
            unresolved += int(found["unresolved"].sum())
            beyond += (found["rows"] > most).sum()
            if beyond > (test.allowed if most < max_m else max(test.allowed, test.typical)):
                break
        first = np.sort(np.concatenate(values))
        if (whole := first.size == len(test.trials)) and first[-1 - test.allowed] <= most:
            break
    m, estimate = (
        int(first[-1 - k]) if whole and first[-1 - k] <= most else None
        for k in (test.allowed, test.typical)
    )
    return Found(m, estimate, unresolved, len(test.trials))


def _count(pair: Subject, m: list[int], delta: Any, trials: range, run: Run) -> tuple:
    """The failures and the unresolved among them, over m or over δ."""
    failures = unresolved = np.zeros((), int)
    for found in pair.results(every_cell, m, delta, trials, run, lowest=0):
        if pair.sensor.effort is None:
            apart, met = found["lower"] > np.divide(delta, pair.unit), found["converged"]
        else:
            apart, met = found["separated"], found["collided"]
        failures = failures + (~apart).sum(axis=0).ravel()
        unresolved = unresolved + (~apart & ~met).sum(axis=0).ravel()
    return failures, unresolved


def _fewest_redrawn(pair: Subject, delta: float, max_m: int, test: Test, run: Run) -> Found:
    def count(rows: np.ndarray, trials: range) -> tuple[np.ndarray, np.ndarray]:
        failures, unresolved = _count(pair, rows[::-1].tolist(), delta, trials, run)
        return failures[::-1], unresolved[::-1]

    def rungs(first: int, last: int) -> np.ndarray:
        spread = np.geomspace(first, last, int(3 * np.log2(last / first)) + 2)
        return np.unique(spread.round().astype(int))[::-1]

    return boldest((rungs(*stage) for stage in _stages(max_m)), count, test)


def coarsest(pair: Subject, m: int, test: Test, run: Run) -> Found:
    if pair.sensor.effort is not None:
        deltas = (pair.distance or 1) * 2.0 ** np.arange(-12, 12)
        return boldest([deltas], lambda own, trials: _count(pair, [m], own, trials, run), test)
    lowest = max(test.allowed, test.typical) + 1
    chunks = list(pair.results(every_cell, [m], 0, test.trials, run, lowest=lowest))
    tau = np.sort(np.nan_to_num(np.concatenate([chunk["lower"] for chunk in chunks])), axis=None)
    delta, estimate = (float(tau[k]) * pair.unit or None for k in (test.allowed, test.typical))
    unresolved = sum(int((~chunk["converged"]).sum()) for chunk in chunks)
    return Found(delta, estimate, unresolved, len(test.trials))
