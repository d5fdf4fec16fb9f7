"""The fewest rows that pass a test of the true eclipse, where rows nest.

Each trial has a first m at which it separates. The test passes at m if few enough of those lie
above m, so the answer is an order statistic of them, and no other need be known exactly. The search
therefore tries one m at a time, on those trials whose first m could still lie on either side.

The search for an eclipse is dearest next to a trial's own first m, and this goes there for few
trials. A margin costs less than these returns to the host, so `first_rows` bisects on the device.
"""

import math
from contextlib import closing

import numpy as np

from ..._core.arrays import padded_rows
from ..._core.progress import Bar
from ..confidence import Found, Test
from ..subject import Run, Subject
from ..trials.measures import one_cell


class QuantileSearch:
    """Bounds on each trial's first m. An undecided trial counts as one that fails."""

    def __init__(
        self,
        pair: Subject,
        delta: float,
        max_m: int,
        test: Test,
        run: Run,
        bar: Bar,
    ) -> None:
        self.pair = pair
        self.delta = delta
        self.max_m = max_m
        self.test = test
        self.run = run
        self.bar = bar
        count = len(test.trials)
        self.fails_at = np.zeros(count, int)  # the most rows that were not shown to separate
        self.works_at = np.full(count, max_m + 1)  # the fewest that were
        self.unresolved = np.zeros(count, bool)  # at `fails_at`, neither outcome was proved

    def search(self) -> Found:
        test = self.test
        count = len(test.trials)
        # A few trials suggest an m a little below the answer. One try there settles most of the
        # others. Wherever that m lies, the answer is the same, and so is its confidence.
        scouts = min(max(24, count // 20), count)
        allowed = min(math.ceil(4 * test.eta * scouts), scouts - 1)
        start = self._fewest(scouts, allowed, min(padded_rows(1), self.max_m), stride=None)
        if start is None:
            start = self.max_m
        else:
            self._passes(start, count, allowed=count, exhaustive=True)
        stride = math.ceil(start / 8)
        estimate = self._fewest(count, test.typical, start, stride)
        m = self._fewest(count, test.allowed, estimate or self.max_m, stride)
        in_doubt = self.unresolved & (self.fails_at >= (m or self.max_m + 1) - 1)
        return Found(m, estimate, int(in_doubt.sum()), count)

    def _fewest(self, count: int, allowed: int, start: int, stride: int | None) -> int | None:
        """The least m at which at most `allowed` of the first `count` trials fail, or None.

        It climbs from `start` by doubling strides, or else by doubling m, and then bisects.
        """
        high = start
        while not self._passes(high, count, allowed):
            if high == self.max_m:
                return None
            high = min(high + (stride or high), self.max_m)
            stride = stride and 2 * stride
        low = np.sort(self.fails_at[:count])[-1 - allowed].item()
        while high - low > 1:
            middle = (low + high) // 2
            if self._passes(middle, count, allowed):
                high = middle
            else:
                low = middle
        return high

    def _passes(self, m: int, count: int, allowed: int, exhaustive: bool = False) -> bool:
        """Whether at most `allowed` of the first `count` trials fail, in the fewest solves."""
        failures = int((self.fails_at[:count] >= m).sum())
        untried = np.flatnonzero((self.fails_at[:count] < m) & (self.works_at[:count] > m))
        if failures > allowed or (failures + len(untried) <= allowed and not exhaustive):
            return failures <= allowed
        self.bar.expect(len(untried))
        first = self.test.trials.start
        job = self.pair.job(one_cell, [m], self.delta, len(self.test.trials), self.run)
        with closing(job.run([(first + untried).tolist()], lambda *chunk: chunk)) as chunks:
            for numbers, found in chunks:
                self.bar(len(numbers))
                failed = ~found["separated"]
                # Trials past the deciding failure are dropped, so that no chunk's size shows.
                needed = failures + np.cumsum(failed) - failed <= allowed
                places = np.array(numbers) - first
                self.works_at[places[needed & ~failed]] = m
                self.fails_at[places[needed & failed]] = m
                self.unresolved[places[needed & failed]] = found["unresolved"][needed & failed]
                failures += int(failed.sum())
                if failures > allowed:
                    return False
        return True
