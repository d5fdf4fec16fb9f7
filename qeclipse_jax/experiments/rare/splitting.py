"""Subset simulation over the rows, for any sets, any quantiser and any ensemble that nests.

Classes that eclipse under m rows do so under fewer. So the chance at m is a product of shares: of
the matrices that eclipse at one level of rows, those that still do at the next. Between levels the
survivors are multiplied by Markov chains, which draw a few genes again, and keep the change if the
classes still eclipse. Every state of a chain joins the next population (Dau and Chopin, 2022).

A pilot population picks the levels. With those fixed, the product is unbiased for a population of
any size, so many small independent ones, the islands, show how much it varies.

It earns no confidence. A way to fail that is rare under few rows can be the likeliest under many,
as when all the signs of a circulant matrix agree. No population may ever hold it, and no chain
reach it, and the islands then agree on a product that is far too small.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core.arrays import padded_rows
from ..confidence import ESTIMATE
from ..trials.steering import Genes
from .oracle import BLOCK, Estimate, Oracle, Verdicts

_CHAIN = 5  # states; a level keeps about one matrix in this many
_PILOT_CHAINS = 100
_FIRST_ISLANDS, _LEAST_ISLANDS = 8, 24
_USUAL_SOLVES = 100_000  # for each move of a chain, at a relative error of 0.1
NAME = "subset simulation"


class Level(NamedTuple):
    m: int
    share: float  # that the pilot kept
    changes: int  # genes that one move draws again


class Populations:
    """Arrays of genes have the shape (islands, matrices, genes)."""

    def __init__(self, oracle: Oracle) -> None:
        self.oracle, self.rng = oracle, np.random.default_rng(oracle.run.seed)
        self.width, pair = padded_rows(oracle.m), oracle.pair
        # Whether the first m rows depend on the first m genes alone.
        self.by_rows = not (pair.sensor.ensemble.by_columns or pair.draws_its_direction)
        # If not, the copies of a survivor share their later rows, until enough moves part them.
        self.moves = 1 if self.by_rows else 8

    def _random(self, *shape: int) -> np.ndarray:
        return self.rng.integers(2**32, size=shape, dtype=np.uint32)

    def _ask(self, genes: np.ndarray, m: int) -> Verdicts:
        flat, parts = genes.reshape(-1, self.width), []
        for block in np.split(flat, range(BLOCK, len(flat), BLOCK)):
            parts.append(
                self.oracle.ask(len(block), Genes(np.resize(block, (BLOCK, self.width))), m)
            )
        return Verdicts(
            *(np.concatenate(x).reshape(genes.shape[:-1]) for x in zip(*parts, strict=True))
        )

    def fair(self, count: int, m: int) -> Verdicts:
        sizes = np.diff([*range(0, count, BLOCK), count])
        parts = [self._ask(self._random(size, self.width), m) for size in sizes]
        return Verdicts(*map(np.concatenate, zip(*parts, strict=True)))

    def _multiplied(
        self, genes: np.ndarray, alive: np.ndarray, m: int, changes: int
    ) -> tuple[np.ndarray, float]:
        """The next populations, and the share of the moves that were kept."""
        chains, span = genes.shape[1] // _CHAIN, m if self.by_rows else self.width
        places = (np.arange(chains) + self.rng.random((len(genes), 1))) / chains
        parents = [
            own[self.rng.permutation(np.flatnonzero(kept))[(at * kept.sum()).astype(int)]]
            for own, kept, at in zip(genes, alive, places, strict=True)
        ]
        states, accepted = [np.stack(parents)], []
        for _ in range((_CHAIN - 1) * self.moves):
            moved, where = states[-1].copy(), self.rng.integers(span, size=(*places.shape, changes))
            np.put_along_axis(moved, where, self._random(*where.shape), axis=-1)
            accepted.append(self._ask(moved, m).failed)
            states.append(np.where(accepted[-1][..., None], moved, states[-1]))
        genes = np.concatenate(states[:: self.moves], axis=1)
        genes[..., span:] = self._random(*genes[..., span:].shape)
        return genes, float(np.mean(accepted))

    def _next_rows(self, genes: np.ndarray, done: int, stride: int) -> tuple[int, np.ndarray]:
        """More rows than are `done`, under which about one matrix in a chain's length survives."""
        low, high, m = done, self.oracle.m + 1, min(done + stride, self.oracle.m)
        while True:
            alive = self._ask(genes, m).failed
            if alive.mean() > 1.7 / _CHAIN and m + 1 < high:
                most = high - 1 if high > self.oracle.m else (m + high) // 2
                low, m = m, min(2 * m - done, most)
            elif alive.mean() < 0.6 / _CHAIN and m - 1 > done:
                high, m = m, (low + m) // 2
            else:
                return m, alive

    def pilot(self) -> list[Level]:
        """It stops short of the oracle's m if no matrix survives, or at the oracle's floor."""
        genes, levels = self._random(1, _PILOT_CHAINS * _CHAIN, self.width), list[Level]()
        m, stride, changes, chance = 0, -(-self.oracle.m // 4), 0.0, 1.0
        while True:
            done, (m, alive) = m, self._next_rows(genes, m, stride)
            stride, chance = m - done, chance * alive.mean()
            changes = changes or stride / 4
            levels.append(Level(m, float(alive.mean()), math.ceil(changes)))
            if m == self.oracle.m or chance < self.oracle.floor:
                return levels
            genes, accepted = self._multiplied(genes, alive, m, levels[-1].changes)
            changes = min(changes * math.log(0.4) / math.log(min(max(accepted, 0.03), 0.75)), m)

    def islands(self, count: int, chains: int, levels: list[Level]) -> np.ndarray:
        """For each: the chance before the last level, and there the shares failed and proved."""
        genes, living = self._random(count, chains * _CHAIN, self.width), np.arange(count)
        results = np.stack([np.ones(count), np.zeros(count), np.zeros(count)])
        for m, _, changes in levels[:-1]:
            alive = self._ask(genes, m).failed
            results[0, living] *= alive.mean(axis=1)
            if not (some := alive.any(axis=1)).any():
                return results
            living, (genes, _) = (
                living[some],
                self._multiplied(genes[some], alive[some], m, changes),
            )
        last = self._ask(genes, self.oracle.m)
        results[1:, living] = last.failed.mean(axis=1), last.proved.mean(axis=1)
        return results


def estimates(populations: Populations) -> Iterator[Estimate]:
    """Their intervals tell how much the islands vary, and nothing of what all of them miss."""
    oracle = populations.oracle
    usual = _USUAL_SOLVES * (1 + populations.moves) * (0.1 / oracle.rel_error) ** 2
    oracle.bar.expect(math.ceil(min(usual, oracle.budget - oracle.solves)))
    levels = populations.pilot()
    chance = math.prod(level.share for level in levels)
    yield Estimate(chance, 0, 1, math.inf, NAME, trusted=False, kind=ESTIMATE)

    # This many chains give an island a relative variance of about a half.
    odds = sum(1 / level.share - 1 for level in levels if level.share)
    chains = math.ceil(3 * odds / _CHAIN) + 8
    cost = (1 + populations.moves) * _CHAIN * chains * len(levels)
    results = populations.islands(_FIRST_ISLANDS, chains, levels)
    while True:
        before, failed, proved = results
        estimate = oracle.mean(before * failed, before * proved, NAME, ESTIMATE)
        done = len(before)
        if chance < oracle.floor and np.count_nonzero(failed) < done / 2:
            ending = "its populations died out, which shows nothing, so this is only an upper bound"
            estimate = estimate._replace(rel_error=math.inf, ending=ending)
        elif chance < oracle.floor and estimate.high < 100 * oracle.floor:
            estimate = estimate._replace(ending="the estimate is too small to be worth more trials")
        yield estimate._replace(trusted=done >= _LEAST_ISLANDS or bool(estimate.ending))
        oracle.expect(done * cost, estimate.rel_error)
        more = min(oracle.more(done, estimate.rel_error, _LEAST_ISLANDS, cost), 32)
        results = np.hstack([results, populations.islands(more, chains, levels)])
