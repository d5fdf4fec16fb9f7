"""Subset simulation over the rows, for any sets, any quantiser and any ensemble that nests.

Classes that eclipse under m rows do so under fewer. So for levels m₁ < m₂ < ... < m,

    P[fail at m] = P[fail at m₁] · P[fail at m₂ | fail at m₁] · ...,

and no factor need be small. A population of matrices that fail at one level estimates the next
factor by the share of its members, the survivors, that fail at the next level too.

Markov chains then restore the population's size. A matrix is held as one random key for each row.
A chain starts at a survivor. Each move draws a few of its keys again, and is accepted if the
classes still eclipse, which leaves the conditional law unchanged. Every state of a chain joins the
next population (Dau and Chopin, 2022).

A pilot run picks the levels. With those fixed, the product is unbiased for a population of any
size, so many small independent populations show how much it varies.

It earns no confidence. A way to fail that is rare under few rows can be the likeliest under many,
as when all the signs of a circulant matrix agree. No population may ever hold it, and no chain
reach it, and the populations then agree on a product that is far too small.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..._core.arrays import padded_rows
from ...runs.confidence import ESTIMATE
from ...trials.drawing import RowKeys
from .estimation import KEYED_TRIALS, Estimate, Estimation, Outcomes

METHOD = "subset simulation"
_CHAIN_LENGTH = 5  # states; so about one matrix in this many should survive a level
_LEAST_SURVIVAL = 0.6 / _CHAIN_LENGTH
_MOST_SURVIVAL = 1.7 / _CHAIN_LENGTH
_TARGET_ACCEPTANCE = 0.4  # of a chain's moves
_PILOT_CHAINS = 100
_FIRST_POPULATIONS = 8
_LEAST_POPULATIONS = 24  # before their spread is believed
_MOST_POPULATIONS = 32  # at one time
_USUAL_SOLVES = 100_000  # for each move between two states, at a relative error of 0.1


class Level(NamedTuple):
    """One factor of the product, as the pilot run found it."""

    m: int
    survival: float  # the share of the population that failed under m rows
    keys_per_move: int  # that the chains at this level draw again


class SubsetSimulation:
    """The populations of one estimation. Arrays of keys have the axes (population, matrix, row)."""

    def __init__(self, estimation: Estimation) -> None:
        simulator = estimation.simulator
        self.estimation = estimation
        self.rng = np.random.default_rng(simulator.experiment.seed)
        self.keys_per_matrix = padded_rows(estimation.m)
        # Rows are independent if the first m of them depend on the first m keys alone.
        shares_keys = simulator.experiment.ensemble.by_columns or simulator.draws_direction
        self.has_independent_rows = not shares_keys
        # If they are not, the copies of a survivor share their later rows until moves part them.
        self.moves_per_state = 1 if self.has_independent_rows else 8

    def plain_trials(self, count: int, m: int) -> Outcomes:
        """Trials from the true law, by the program that subset simulation compiles anyway."""
        batches = []
        for start in range(0, count, KEYED_TRIALS):
            size = min(KEYED_TRIALS, count - start)
            batches.append(self._outcomes(self._random_keys(size, self.keys_per_matrix), m))
        return Outcomes.joined(batches)

    def estimates(self) -> Iterator[Estimate]:
        """Their intervals tell how much the populations vary, and nothing of what all miss."""
        estimation = self.estimation
        solves_per_state = 1 + self.moves_per_state
        usual_solves = _USUAL_SOLVES * solves_per_state * (0.1 / estimation.rel_error) ** 2
        estimation.bar.expect(math.ceil(min(usual_solves, estimation.solves_left)))

        levels = self._choose_levels()
        pilot_value = math.prod(level.survival for level in levels)
        yield Estimate(pilot_value, 0, 1, math.inf, METHOD, ESTIMATE, is_preliminary=True)

        # This many chains give one population's product a relative variance of about a half.
        odds = sum(1 / level.survival - 1 for level in levels if level.survival > 0)
        chains = math.ceil(3 * odds / _CHAIN_LENGTH) + 8
        cost = solves_per_state * _CHAIN_LENGTH * chains * len(levels)  # of one population

        failed = np.empty(0)
        proved = np.empty(0)
        batch = _FIRST_POPULATIONS
        while True:
            new_failed, new_proved = self._run_populations(batch, chains, levels)
            failed = np.append(failed, new_failed)
            proved = np.append(proved, new_proved)
            estimate = self._summarise(failed, proved, pilot_value)
            yield estimate
            estimation.forecast(len(failed) * cost, estimate.rel_error)
            batch = estimation.next_batch(len(failed), estimate.rel_error, _LEAST_POPULATIONS, cost)
            batch = min(batch, _MOST_POPULATIONS)

    def _summarise(self, failed: np.ndarray, proved: np.ndarray, pilot_value: float) -> Estimate:
        """The mean of the populations' products, and whether more of them would help."""
        negligible = self.estimation.negligible
        estimate = self.estimation.sample_mean(failed, proved, METHOD, ESTIMATE)
        if pilot_value < negligible and np.count_nonzero(failed) < len(failed) / 2:
            reason = "its populations died out, which shows nothing, so this is only an upper bound"
            return estimate._replace(rel_error=math.inf, stop_reason=reason)
        if pilot_value < negligible and estimate.high < 100 * negligible:
            reason = "the estimate is too small to be worth more trials"
            return estimate._replace(stop_reason=reason)
        return estimate._replace(is_preliminary=len(failed) < _LEAST_POPULATIONS)

    def _run_populations(
        self, count: int, chains: int, levels: list[Level]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each population's estimate of the chance to fail, and to fail with proof."""
        keys = self._random_keys(count, chains * _CHAIN_LENGTH, self.keys_per_matrix)
        living = np.arange(count)  # the populations that still have members
        product = np.ones(count)
        failed = np.zeros(count)
        proved = np.zeros(count)
        for level in levels[:-1]:
            survives = self._outcomes(keys, level.m).failed
            product[living] *= survives.mean(axis=1)
            lives_on = survives.any(axis=1)
            if not lives_on.any():
                return failed, proved
            living = living[lives_on]
            keys, _ = self._run_chains(keys[lives_on], survives[lives_on], level)

        # The last level is the m that was asked for, even if the pilot run stopped short of it.
        last = self._outcomes(keys, self.estimation.m)
        failed[living] = product[living] * last.failed.mean(axis=1)
        proved[living] = product[living] * last.proved_failed.mean(axis=1)
        return failed, proved

    def _run_chains(
        self, keys: np.ndarray, survives: np.ndarray, level: Level
    ) -> tuple[np.ndarray, float]:
        """The next populations, of the same size, and the share of the moves that were accepted."""
        current = self._resample(keys, survives)
        populations, chains, _ = current.shape
        keys_in_use = level.m if self.has_independent_rows else self.keys_per_matrix
        move_shape = (populations, chains, level.keys_per_move)

        states = [current]
        acceptances = []
        for _ in range(_CHAIN_LENGTH - 1):
            for _ in range(self.moves_per_state):
                proposal = current.copy()
                redrawn = self.rng.integers(keys_in_use, size=move_shape)
                np.put_along_axis(proposal, redrawn, self._random_keys(*move_shape), axis=-1)
                is_accepted = self._outcomes(proposal, level.m).failed
                current = np.where(is_accepted[..., None], proposal, current)
                acceptances.append(is_accepted)
            states.append(current)

        keys = np.concatenate(states, axis=1)
        # No level so far has looked at the other keys, so each state may have fresh ones.
        unused = keys[..., keys_in_use:]
        unused[...] = self._random_keys(*unused.shape)
        return keys, float(np.mean(acceptances))

    def _resample(self, keys: np.ndarray, survives: np.ndarray) -> np.ndarray:
        """The chains' first states, by systematic resampling of each population's survivors."""
        populations, members, _ = keys.shape
        chains = members // _CHAIN_LENGTH
        positions = (np.arange(chains) + self.rng.random((populations, 1))) / chains
        starts = []
        for population in range(populations):
            survivors = self.rng.permutation(np.flatnonzero(survives[population]))
            chosen = survivors[(positions[population] * len(survivors)).astype(int)]
            starts.append(keys[population, chosen])
        return np.stack(starts)

    def _choose_levels(self) -> list[Level]:
        """The pilot run. It stops short of m once the probability is negligible, or zero."""
        estimation = self.estimation
        keys = self._random_keys(1, _PILOT_CHAINS * _CHAIN_LENGTH, self.keys_per_matrix)
        levels: list[Level] = []
        product = 1.0
        previous_m = 0
        stride = math.ceil(estimation.m / 4)
        keys_per_move = 0.0
        while True:
            m, survives = self._next_level(keys, previous_m, stride)
            stride = m - previous_m
            if not levels:
                keys_per_move = stride / 4
            level = Level(m, float(survives.mean()), math.ceil(keys_per_move))
            levels.append(level)
            product *= level.survival
            if m == estimation.m or product < estimation.negligible:
                return levels

            keys, acceptance = self._run_chains(keys, survives, level)
            # The log of the acceptance rate is about in proportion to the keys that a move changes.
            acceptance = min(max(acceptance, 0.03), 0.75)
            keys_per_move = keys_per_move * math.log(_TARGET_ACCEPTANCE) / math.log(acceptance)
            keys_per_move = min(keys_per_move, m)
            previous_m = m

    def _next_level(self, keys: np.ndarray, previous_m: int, stride: int) -> tuple[int, np.ndarray]:
        """An m at which about one matrix in a chain's length survives, and which of them do.

        It doubles the step from `previous_m` while too many survive, and then bisects.
        """
        last_m = self.estimation.m
        too_few_rows = previous_m
        too_many_rows = last_m + 1
        m = min(previous_m + stride, last_m)
        while True:
            survives = self._outcomes(keys, m).failed
            if survives.mean() > _MOST_SURVIVAL and m + 1 < too_many_rows:
                too_few_rows = m
                doubled = previous_m + 2 * (m - previous_m)
                limit = last_m if too_many_rows > last_m else (m + too_many_rows) // 2
                m = min(doubled, limit)
            elif survives.mean() < _LEAST_SURVIVAL and m - 1 > previous_m:
                too_many_rows = m
                m = (too_few_rows + m) // 2
            else:
                return m, survives

    def _random_keys(self, *shape: int) -> np.ndarray:
        return self.rng.integers(2**32, size=shape, dtype=np.uint32)

    def _outcomes(self, keys: np.ndarray, m: int) -> Outcomes:
        """Under the first m rows of each matrix, in the shape of the keys' leading axes."""
        matrices = keys.reshape(-1, self.keys_per_matrix)
        batches = []
        for start in range(0, len(matrices), KEYED_TRIALS):
            batch = matrices[start : start + KEYED_TRIALS]
            padded = np.resize(batch, (KEYED_TRIALS, self.keys_per_matrix))
            batches.append(self.estimation.run(len(batch), m, RowKeys(padded)))
        return Outcomes.joined(batches).reshaped(keys.shape[:-1])
