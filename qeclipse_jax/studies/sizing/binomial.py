"""The fewest rows, and the coarsest quantiser, that pass a binomial test of plain trials.

Where rows nest, each trial has a first m at which it separates, and the m that fails with
probability η is a quantile of those. An order statistic bounds that quantile whatever their law.
The largest δ below τ is a quantile of the margins in the same way. The other cases have no such
order, and test a fixed sequence of settings.
"""

from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._core.arrays import padded_rows
from ..._core.progress import progress_bar
from ...runs.confidence import BinomialTest
from ...sensors.quantisers.base import partition_of
from ..simulator import Simulator
from .fixed_sequence import FailureCounts, last_passing
from .quantile import QuantileSearch, preview_size
from .requirement import Threshold

_RESOLUTIONS = 2.0 ** np.arange(-12, 12)  # that a pilot run tries, over the centres' distance


def rows_by_plain_trials(
    simulator: Simulator, delta: float, max_m: int, test: BinomialTest
) -> Threshold:
    """The fewest rows, up to `max_m`, that pass the test."""
    simulator = simulator.for_resolution(delta)
    if not simulator.experiment.ensemble.nests:
        return _rows_by_fixed_sequence(simulator, delta, max_m, test)
    if simulator.asks_true_eclipse:
        solve = partial(_solve_at, simulator, delta, len(test.trials))
        with progress_bar("solves", None, simulator.progress, announce="solves") as bar:
            return QuantileSearch(solve, max_m, test, bar).run()
    return _rows_by_order_statistic(simulator, delta, max_m, test)


def resolution_by_plain_trials(simulator: Simulator, m: int, test: BinomialTest) -> Threshold:
    """The coarsest δ that passes the test."""
    if not simulator.asks_true_eclipse:
        return _resolution_by_order_statistic(simulator, m, test)

    def count_failures(deltas: np.ndarray, trials: range) -> FailureCounts:
        return _count_failures(simulator, [m], deltas, trials)

    candidates = (simulator.geometry.distance or 1) * _RESOLUTIONS
    if not partition_of(simulator.experiment.quantiser).is_periodic:
        return last_passing([candidates], count_failures, test)

    # Once the period is far below the classes' width, every trial spends its whole budget and
    # stays undecided. So the pilot run goes from coarse to fine, and stops where that sets in.
    coarse_to_fine = (np.array([delta]) for delta in candidates[::-1])
    return last_passing(coarse_to_fine, count_failures, test, stop_when_undecided=True)


def _solve_at(
    simulator: Simulator, delta: float, all_trials: int, m: int, numbers: list[int]
) -> Generator[tuple[list[int], dict[str, np.ndarray]], None, None]:
    runner = simulator.one_grid_point_runner(m, delta, all_trials)
    return runner.run([numbers], lambda numbers, results: (numbers, results))


def _compiled_sizes(max_m: int) -> Iterator[tuple[int, int]]:
    """The first and the last m of each range of rows that shares a compiled program."""
    last = 0
    while last < max_m:
        first = last + 1
        last = min(padded_rows(first), max_m)
        yield first, last


def _rows_by_order_statistic(
    simulator: Simulator, delta: float, max_m: int, test: BinomialTest
) -> Threshold:
    """Find each trial's first m with τ > δ. Small matrices are cheap, so they are tried first."""
    for _, limit in _compiled_sizes(max_m):
        # Under the last limit, the point estimate is wanted even if the test cannot pass.
        tolerated = test.allowed_failures
        if limit == max_m:
            tolerated = max(tolerated, test.expected_failures)

        first_rows: list[int] = []
        unresolved = 0
        failures = 0
        for results in _first_rows(simulator, limit, delta, test):
            first_rows += results["rows"].tolist()
            unresolved += int(results["unresolved"].sum())
            failures += int((results["rows"] > limit).sum())
            if failures > tolerated:
                break
        if failures <= test.allowed_failures:
            break

    def least_rows(allowed_failures: int) -> int | None:
        if failures > allowed_failures:
            return None
        return sorted(first_rows)[-1 - allowed_failures]

    m = least_rows(test.allowed_failures)
    estimate = least_rows(test.expected_failures)
    return Threshold(m, estimate, unresolved, len(test.trials))


def _first_rows(
    simulator: Simulator, limit: int, delta: float, test: BinomialTest
) -> Iterator[dict[str, np.ndarray]]:
    """Chunks of each trial's first m, which is `limit` + 1 if none up to the limit separates.

    Only the worst trials set the answer. So the first few suggest an m that is `enough` for most,
    and a later trial that separates there reports that m and looks no lower. A count that is too
    high can only raise the answer, so this takes nothing from its confidence.
    """
    preview = preview_size(test)
    previewed: list[int] = []
    for results in simulator.first_rows(limit, delta, test.trials[:preview], enough=0):
        previewed += results["rows"].tolist()
        yield results

    enough = 0
    if test.eta < 0.2:
        enough = min(int(np.quantile(previewed, 1 - 4 * test.eta, method="lower")), limit)
    yield from simulator.first_rows(limit, delta, test.trials[preview:], enough)


def _rows_by_fixed_sequence(
    simulator: Simulator, delta: float, max_m: int, test: BinomialTest
) -> Threshold:
    """For rows that do not nest. A sequence runs from safe to risky, so its m descend."""

    def count_failures(rows: np.ndarray, trials: range) -> FailureCounts:
        ascending = _count_failures(simulator, rows[::-1].tolist(), delta, trials)
        return FailureCounts(ascending.failed[::-1], ascending.unresolved[::-1])

    def candidates(first: int, last: int) -> np.ndarray:
        """About three for each doubling of m."""
        count = int(3 * np.log2(last / first)) + 2
        return np.unique(np.geomspace(first, last, count).round().astype(int))[::-1]

    batches = (candidates(first, last) for first, last in _compiled_sizes(max_m))
    return last_passing(batches, count_failures, test)


def _count_failures(simulator: Simulator, m: list[int], delta: Any, trials: range) -> FailureCounts:
    """For several m at one δ, or for several δ at one m."""
    failed = np.zeros((), int)
    unresolved = np.zeros((), int)
    for results in simulator.every_grid_point(m, delta, trials, smallest=0):
        if simulator.asks_true_eclipse:
            is_separated = results["separated"]
            is_decided = results["collided"]
        else:
            is_separated = simulator.margin_separates(results["lower"], delta)
            is_decided = results["converged"]
        failed = failed + (~is_separated).sum(axis=0).ravel()
        unresolved = unresolved + (~is_separated & ~is_decided).sum(axis=0).ravel()
    return FailureCounts(failed, unresolved)


def _resolution_by_order_statistic(simulator: Simulator, m: int, test: BinomialTest) -> Threshold:
    """A trial separates at every δ up to its margin's lower bound, less twice the noise."""
    needed = max(test.allowed_failures, test.expected_failures) + 1  # of the least margins
    chunks = list(simulator.every_grid_point([m], 0, test.trials, smallest=needed))
    lower_bounds = np.concatenate([chunk["lower"] for chunk in chunks])
    ascending = np.sort(np.nan_to_num(lower_bounds), axis=None)

    def largest_delta(allowed_failures: int) -> float | None:
        delta = simulator.separated_resolution(float(ascending[allowed_failures]))
        return delta if delta > 0 else None

    return Threshold(
        value=largest_delta(test.allowed_failures),
        estimate=largest_delta(test.expected_failures),
        unresolved=sum(int((~chunk["converged"]).sum()) for chunk in chunks),
        trials=len(test.trials),
    )
