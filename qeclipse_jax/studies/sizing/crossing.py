"""The fewest rows, or the coarsest quantiser, for an η that is too small for plain trials.

Rough estimates find where the probability of failure crosses η. Fresh trials then test that
setting, and if it fails, a safer one. Test k, from 1 on, may err with chance (1 − confidence)/2ᵏ,
so together they keep the confidence, as far as each interval covers. Only importance sampling has
been shown to.

The search takes a finer δ to be safer, which is not so under every quantiser. It may then miss a
setting that works, but it returns none that has not passed its own test.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._core.progress import Bar, progress_bar
from ...runs.confidence import APPROXIMATE, ESTIMATE
from ..rare.estimation import MAX_SOLVES, Estimate, Estimation
from ..rare.selection import NO_ESTIMATE, estimate_rare, estimate_roughly
from ..simulator import Simulator
from .requirement import Requirement, Threshold

_MOST_TESTS = 6
# The search aims below η by these factors, so that the whole interval will lie below it.
_AIM = 0.7
_AIM_FOR_SUBSET_SIMULATION = 0.5


class ImportanceSamplingDeclined(Exception):
    """It does not suit the problem. Another method may be tested at `confidence`."""

    def __init__(self, confidence: float) -> None:
        self.confidence = confidence


class _Scale(NamedTuple):
    """Settings as positions x that grow with their safety, and in which log P is nearly linear."""

    setting: Callable[[float], tuple[int, float]]  # the m and δ at a position
    start: float
    riskier: Callable[[float], float]  # a long step down from a position
    safer: Callable[[float], float]  # a long step up
    riskiest: float
    safest: float
    spacing: float  # every position is a multiple of this

    def rounded_up(self, x: float) -> float:
        return math.ceil(x / self.spacing) * self.spacing


class _Crossing(NamedTuple):
    position: float  # which seems to pass
    slope: float  # by which log P falls there, for each unit of the position
    needs_subset_simulation: bool


def rows_by_estimates(
    simulator: Simulator, delta: float, max_m: int, requirement: Requirement
) -> Threshold:
    """The fewest rows. The position is m itself."""
    scale = _Scale(
        setting=lambda m: (int(m), delta),
        start=min(64, max_m),
        riskier=lambda m: m // 2,
        safer=lambda m: 2 * m,
        riskiest=1,
        safest=max_m,
        spacing=1,
    )
    with progress_bar("solves", None, simulator.progress, announce="solves") as bar:
        return _CrossingSearch(simulator, requirement, scale, bar).run()


def resolution_by_estimates(simulator: Simulator, m: int, requirement: Requirement) -> Threshold:
    """The coarsest δ. The position is how many halvings it lies below the centres' distance."""

    def delta_at(halvings: float) -> float:
        return (simulator.geometry.distance or 1) * 2.0**-halvings

    scale = _Scale(
        setting=lambda halvings: (m, delta_at(halvings)),
        start=2,
        riskier=lambda halvings: halvings - 2,
        safer=lambda halvings: halvings + max(2, halvings // 2),
        riskiest=-11,
        safest=50,
        spacing=2.0**-7,
    )
    with progress_bar("solves", None, simulator.progress, announce="solves") as bar:
        search = _CrossingSearch(simulator, requirement, scale, bar)
        # The paper's quantiser tends to none as δ falls, so δ = 0 shows if any δ can do.
        if simulator.has_papers_quantiser and search.rough_estimate(m, 0).value > requirement.eta:
            return search.threshold(None, None)
        found = search.run()
    if found.value is None or found.estimate is None:
        return found
    return found._replace(value=delta_at(found.value), estimate=delta_at(found.estimate))


class _CrossingSearch:
    """With `accept_estimate`, subset simulation serves where importance sampling does not."""

    def __init__(
        self, simulator: Simulator, requirement: Requirement, scale: _Scale, bar: Bar
    ) -> None:
        self.simulator = simulator
        self.requirement = requirement
        self.scale = scale
        self.bar = bar
        self.estimations: list[Estimation] = []
        self.rough_estimates: dict[float, Estimate] = {}  # by position
        self.kind = APPROXIMATE  # of the latest test

    def run(self) -> Threshold:
        """The position that passed, and that at which the probability is estimated to be η."""
        crossing = self._find_crossing()
        if crossing is None:
            return self.threshold(None, None)
        if crossing.needs_subset_simulation and not self.requirement.accept_estimate:
            raise ImportanceSamplingDeclined(self.requirement.confidence)

        scale = self.scale
        eta = self.requirement.eta
        rel_error = 0.15 if crossing.needs_subset_simulation else 0.1
        position = crossing.position
        for earlier_tests in range(_MOST_TESTS):
            estimate = self._test(position, rel_error, earlier_tests)
            if estimate.high <= eta:
                slack = math.log(eta / estimate.value) / crossing.slope if estimate.value else 0
                at_eta = position - slack // scale.spacing * scale.spacing
                return self.threshold(position, max(at_eta, scale.riskiest))
            if position == scale.safest:
                break
            shortfall = min(math.log(estimate.high / (_AIM * eta)), 3)  # in log P
            position = min(position + scale.rounded_up(shortfall / crossing.slope), scale.safest)
        return self.threshold(None, None)

    def threshold(self, value: float | None, estimate: float | None) -> Threshold:
        solves = sum(estimation.solves for estimation in self.estimations)
        return Threshold(value, estimate, self.estimations[-1].unresolved, solves, self.kind)

    def rough_estimate(self, m: int, delta: float) -> Estimate:
        estimate = estimate_roughly(self._new_estimation(m, delta, rel_error=0.3, confidence=0.5))
        # The search takes logs, so a value of 0 is raised.
        return estimate._replace(value=max(estimate.value, self.requirement.eta * 1e-30))

    def _test(self, position: float, rel_error: float, earlier_tests: int) -> Estimate:
        # The earlier tests have left this much. Only one side of the interval is used, which errs
        # with half of the rest, and leaves the other half to the later tests.
        confidence = 1 - (1 - self.requirement.confidence) / 2**earlier_tests
        m, delta = self.scale.setting(position)
        estimation = self._new_estimation(m, delta, rel_error, confidence)
        importance_only = not self.requirement.accept_estimate
        estimate = estimate_rare(estimation, importance_only=importance_only)
        if estimate is NO_ESTIMATE and importance_only:
            raise ImportanceSamplingDeclined(confidence)
        self.kind = estimate.kind
        return estimate

    def _find_crossing(self) -> _Crossing | None:
        """None if even the safest setting seems to fail."""
        scale = self.scale

        # Bracket the crossing between a position that seems to fail and one that seems to pass.
        failing = scale.start
        passing = scale.start
        while self._log_excess(passing) > 0:
            if passing == scale.safest:
                return None
            failing = passing
            passing = min(scale.safer(passing), scale.safest)
        while self._log_excess(failing) <= 0:
            if failing == scale.riskiest:
                return _Crossing(failing, slope=1.0, needs_subset_simulation=False)
            passing = failing
            failing = max(scale.riskier(failing), scale.riskiest)

        # Close the bracket by false position.
        slope = 0.0
        while True:
            width = passing - failing
            fall = self._log_excess(failing) - self._log_excess(passing)
            if fall > 2 or slope == 0:  # a smaller fall is mostly noise
                slope = fall / width
            is_near_aim = self._log_excess(passing) > -0.1 and slope * scale.spacing < 0.1
            if width <= scale.spacing or is_near_aim:
                return _Crossing(passing, slope, self.rough_estimates[passing].kind == ESTIMATE)

            # Keeping off both ends makes sure that the bracket shrinks.
            fraction = min(max(self._log_excess(failing) / fall, 0.2), 0.8)
            position = min(scale.rounded_up(failing + width * fraction), passing - scale.spacing)
            if self._log_excess(position) > 0:
                failing = position
            else:
                passing = position

    def _log_excess(self, position: float) -> float:
        """The log of the estimated probability over the one that the search aims at."""
        if position not in self.rough_estimates:
            self.rough_estimates[position] = self.rough_estimate(*self.scale.setting(position))
        estimate = self.rough_estimates[position]
        aim = _AIM_FOR_SUBSET_SIMULATION if estimate.kind == ESTIMATE else _AIM
        return math.log(estimate.value / (aim * self.requirement.eta))

    def _new_estimation(
        self, m: int, delta: float, rel_error: float, confidence: float
    ) -> Estimation:
        """With a seed of its own, so that a test is independent of all that chose its setting."""
        entropy = [self.simulator.experiment.seed, len(self.estimations)]
        (word,) = np.random.SeedSequence(entropy).generate_state(1, np.uint64)
        simulator = self.simulator.for_resolution(delta).changed(seed=int(word >> 1))  # of 63 bits
        estimation = Estimation(
            simulator,
            m,
            delta,
            rel_error=rel_error,
            confidence=confidence,
            budget=MAX_SOLVES,
            negligible=self.requirement.eta / 100,
            bar=self.bar,
        )
        self.estimations.append(estimation)
        return estimation
