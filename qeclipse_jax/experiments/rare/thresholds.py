"""The fewest rows, or the coarsest quantiser, for an η that is too small for plain trials.

Rough estimates find where the probability crosses η. Fresh trials then test that setting, and if it
fails, a safer one. Test k may err with chance (1 − confidence)/2ᵏ, so together they keep the
confidence, as far as each interval covers. Only importance sampling has been shown to.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._core.progress import Bar, progress_bar
from ..confidence import APPROXIMATE, ESTIMATE, SLOW_ETA, Found, Goal
from ..subject import Run, Subject
from . import plain, tilting
from .oracle import Estimate, Fallback, Oracle
from .probability import MAX_SOLVES, best_estimate, estimates

_TESTS = 6
_OCTAVES = 50  # that δ may lie from the classes' distance


def serves(pair: Subject, goal: Goal) -> bool:
    """Whether importance sampling may answer sooner than plain trials."""
    least = 5e-3 if pair.sensor.effort is None else SLOW_ETA
    return goal.trials is None and goal.eta < least and tilting.serves(pair)


class Unsupported(Exception):
    """Importance sampling does not suit the problem. Other tests may have this `confidence`."""

    def __init__(self, confidence: float) -> None:
        self.confidence = confidence


class _Axis(NamedTuple):
    """Settings as numbers that grow with their safety, and in which log P is nearly linear."""

    setting: Callable[[float], tuple[int, float]]  # m and δ
    start: float
    bolder: Callable[[float], float]
    safer: Callable[[float], float]
    boldest: float
    safest: float
    grain: float  # every setting is a multiple of it


class _Search:
    """With `goal.accept_estimate`, subset simulation serves where importance sampling does not."""

    def __init__(self, pair: Subject, goal: Goal, run: Run, bar: Bar) -> None:
        self.pair = pair
        self.goal = goal
        self.run = run
        self.bar = bar
        self.oracles: list[Oracle] = []
        self.kind = APPROXIMATE

    def _oracle(
        self, m: int, delta: float, rel_error: float, confidence: float, **more: Any
    ) -> Oracle:
        seed = np.random.SeedSequence([self.run.seed, len(self.oracles)]).generate_state(1, "u8")
        run = self.run._replace(seed=int(seed[0] >> 1))
        limits = rel_error, confidence, MAX_SOLVES, self.goal.eta / 100
        oracle = Oracle(
            self.pair.at(delta), m, delta, run, *limits, self.bar, surely_rare=True, **more
        )
        self.oracles.append(oracle)
        return oracle

    def rough(self, m: int, delta: float) -> Estimate:
        for found in estimates(
            self._oracle(m, delta, 0.3, 0.5, fallback=Fallback.ESTIMATE, haste=2)
        ):
            if found.method != plain.NAME or found.rel_error <= 0.3:
                break
        return found._replace(value=max(found.value, self.goal.eta * 1e-30))

    def _crossing(self, axis: _Axis) -> tuple[float, float, bool] | None:
        """A setting that seems to pass, log P's slope there, and whether estimates are cheap."""
        known: dict[float, Estimate] = {}

        def excess(x: float) -> float:
            known[x] = known.get(x) or self.rough(*axis.setting(x))
            room = 0.5 if known[x].kind == ESTIMATE else 0.7
            return math.log(known[x].value / (room * self.goal.eta))

        bad = good = axis.start
        while excess(good) > 0:
            if good == axis.safest:
                return None
            bad, good = good, min(axis.safer(good), axis.safest)
        while excess(bad) <= 0:
            if bad == axis.boldest:
                return bad, 1.0, True
            good, bad = bad, max(axis.bolder(bad), axis.boldest)
        slope = 0.0
        while True:
            if (fall := excess(bad) - excess(good)) > 2 or not slope:  # or else it is mostly noise
                slope = fall / (good - bad)
            if good - bad <= axis.grain or (excess(good) > -0.1 and slope * axis.grain < 0.1):
                return good, slope, known[good].kind != ESTIMATE
            x = bad + (good - bad) * min(max(excess(bad) / fall, 0.2), 0.8)
            x = min(math.ceil(x / axis.grain) * axis.grain, good - axis.grain)
            bad, good = (x, good) if excess(x) > 0 else (bad, x)

    def boldest(self, axis: _Axis) -> tuple[float | None, float | None]:
        """The setting that passed, and that at which the probability is estimated to be η."""
        if (crossing := self._crossing(axis)) is None:
            return None, None
        x, slope, cheap = crossing
        eta = self.goal.eta
        fallback = Fallback.ESTIMATE if self.goal.accept_estimate else Fallback.NONE
        if not cheap and fallback is Fallback.NONE:
            raise Unsupported(self.goal.confidence)
        for test in range(_TESTS):
            # One side of an interval at this confidence errs with half of the rest.
            level = 1 - (1 - self.goal.confidence) / 2**test
            rel_error = 0.1 if cheap else 0.15
            found = best_estimate(
                self._oracle(*axis.setting(x), rel_error, level, fallback=fallback)
            )
            if found.method == "none" and fallback is Fallback.NONE:
                raise Unsupported(level)  # which is what the earlier tests have left
            self.kind = found.kind
            if found.high <= eta:
                spare = math.log(eta / found.value) / slope if found.value else 0
                return x, max(x - spare // axis.grain * axis.grain, axis.boldest)
            if x == axis.safest:
                break
            step = min(math.log(found.high / (0.7 * eta)), 3) / slope
            x = min(x + math.ceil(step / axis.grain) * axis.grain, axis.safest)
        return None, None

    def found(self, value: float | None, estimate: float | None) -> Found:
        solves = sum(oracle.solves for oracle in self.oracles)
        return Found(value, estimate, self.oracles[-1].unresolved, solves, self.kind)


def fewest_rows(pair: Subject, delta: float, max_m: int, goal: Goal, run: Run) -> Found:
    steps = (lambda m: m // 2), (lambda m: 2 * m)
    axis = _Axis(lambda m: (int(m), delta), min(64, max_m), *steps, 1, max_m, 1)
    with progress_bar("solves", None, run.progress, announce=True) as bar:
        search = _Search(pair, goal, run, bar)
        return search.found(*search.boldest(axis))


def coarsest(pair: Subject, m: int, goal: Goal, run: Run) -> Found:
    def setting(octaves: float) -> tuple[int, float]:
        return m, (pair.distance or 1) * 2.0**-octaves

    steps = (lambda x: x - 2), (lambda x: x + max(2, x // 2))
    axis = _Axis(setting, 2, *steps, -11, _OCTAVES, 2.0**-7)
    with progress_bar("solves", None, run.progress, announce=True) as bar:
        search = _Search(pair, goal, run, bar)
        if pair.sensor.bits is None and search.rough(m, 0).value > goal.eta:
            return search.found(None, None)
        return search.found(*(None if x is None else setting(x)[1] for x in search.boldest(axis)))
