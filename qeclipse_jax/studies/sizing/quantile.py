"""The fewest rows that pass a test of the true eclipse, where rows nest.

Each trial has a first m at which it separates. The test passes at m if few enough of those lie
above m, so the answer is an order statistic of them, and no other need be known exactly. The search
therefore tries one m at a time, on those trials whose first m could still lie on either side.

The search for an eclipse is dearest next to a trial's own first m, and this goes there for few
trials. A margin costs less than these returns to the host, so for τ > δ `binomial.py` has each
trial bisect on the device.
"""

import math
from collections.abc import Callable, Generator
from contextlib import closing

import numpy as np

from ..._core.arrays import padded_rows
from ..._core.progress import Bar
from ...runs.confidence import BinomialTest
from .requirement import Threshold

# Given an m and the numbers of some trials, it yields chunks of those numbers with their results:
# for each trial, whether it is `separated`, and whether it is `unresolved`.
SolveTrials = Callable[
    [int, list[int]], Generator[tuple[list[int], dict[str, np.ndarray]], None, None]
]


def preview_size(test: BinomialTest) -> int:
    """How many of the first trials it takes to show roughly where the answer lies."""
    return min(max(24, len(test.trials) // 20), len(test.trials))


class QuantileSearch:
    """Bounds on each trial's first m. An undecided trial counts as one that fails."""

    def __init__(self, solve: SolveTrials, max_m: int, test: BinomialTest, bar: Bar) -> None:
        self.solve = solve
        self.max_m = max_m
        self.test = test
        self.bar = bar
        trials = len(test.trials)
        self.fails_at = np.zeros(trials, int)  # the most rows that were not shown to separate
        self.separates_at = np.full(trials, max_m + 1)  # the fewest that were
        self.unresolved = np.zeros(trials, bool)  # at `fails_at`, neither outcome was proved

    def run(self) -> Threshold:
        test = self.test
        trials = len(test.trials)

        # A few trials suggest an m a little below the answer. One try there settles most of the
        # others. Wherever that m lies, the answer is the same, and so is its confidence.
        preview = preview_size(test)
        allowed = min(math.ceil(4 * test.eta * preview), preview - 1)
        start = self._least_passing(preview, allowed, min(padded_rows(1), self.max_m), stride=None)
        if start is None:
            start = self.max_m
        else:
            self._solve_until(start, self._unknown_at(start, trials), spare_failures=trials)

        stride = math.ceil(start / 8)
        estimate = self._least_passing(trials, test.expected_failures, start, stride)
        m = self._least_passing(trials, test.allowed_failures, estimate or self.max_m, stride)

        # An unresolved trial can have raised the answer only if it did not fail below it.
        most_rejected = self.max_m if m is None else m - 1
        may_have_mattered = self.unresolved & (self.fails_at >= most_rejected)
        return Threshold(m, estimate, int(may_have_mattered.sum()), trials)

    def _least_passing(
        self, trials: int, allowed: int, start: int, stride: int | None
    ) -> int | None:
        """The least m at which at most `allowed` of the first so many trials fail, or None.

        It climbs from `start` by doubling strides, or with no stride by doubling m, and bisects.
        """
        passing = start
        while not self._passes(passing, trials, allowed):
            if passing == self.max_m:
                return None
            if stride is None:
                passing = min(2 * passing, self.max_m)
            else:
                passing = min(passing + stride, self.max_m)
                stride *= 2

        # The most rows at which one trial too many is already known to fail.
        failing = np.sort(self.fails_at[:trials])[-1 - allowed].item()
        while passing - failing > 1:
            middle = (failing + passing) // 2
            if self._passes(middle, trials, allowed):
                passing = middle
            else:
                failing = middle
        return passing

    def _passes(self, m: int, trials: int, allowed: int) -> bool:
        """Whether at most `allowed` of the first so many trials fail, in the fewest solves."""
        spare_failures = allowed - int((self.fails_at[:trials] >= m).sum())
        if spare_failures < 0:
            return False
        unknown = self._unknown_at(m, trials)
        if len(unknown) <= spare_failures:
            return True
        return self._solve_until(m, unknown, spare_failures)

    def _unknown_at(self, m: int, trials: int) -> np.ndarray:
        """Those of the first so many trials whose bounds do not tell their outcome at m."""
        return np.flatnonzero((self.fails_at[:trials] < m) & (self.separates_at[:trials] > m))

    def _solve_until(self, m: int, indices: np.ndarray, spare_failures: int) -> bool:
        """Solve these trials at m. Stop, and return False, once too many of them have failed."""
        self.bar.expect(len(indices))
        first_number = self.test.trials.start
        with closing(self.solve(m, (first_number + indices).tolist())) as chunks:
            for numbers, results in chunks:
                self.bar(len(numbers))
                chunk = np.array(numbers) - first_number
                failed = ~results["separated"]
                # Trials past the deciding failure are dropped, so that no chunk's size shows.
                earlier_failures = np.cumsum(failed) - failed
                is_needed = earlier_failures <= spare_failures
                self.separates_at[chunk[is_needed & ~failed]] = m
                needed_failures = is_needed & failed
                self.fails_at[chunk[needed_failures]] = m
                self.unresolved[chunk[needed_failures]] = results["unresolved"][needed_failures]
                spare_failures -= int(failed.sum())
                if spare_failures < 0:
                    return False
        return True
