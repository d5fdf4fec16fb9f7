"""A solver that is a function. It is timed in its own process, and `prove` judges it in this one.

Its tolerance may bound a residual, or anything else. So it is given a *setting*: the loosest
tolerance, on a ladder around the gap that was asked for, at which its answers prove that gap.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from ..kernels.prove import prove
from .entrants import Entrant, Turn
from .process import Failed, Process, deadline, described
from .suites import Problem, Round

Group = Sequence[Problem]  # which are given to a solver together
# From some problems and a setting, a function that solves them all. Making it is not timed.
Preparer = Callable[[Group, float], Callable[[], Any]]
_COMPILING = 10.0  # seconds beyond the time limit, to prepare and for a first call
_RUNGS = 10 ** np.arange(2, -5.5, -0.5)  # the settings, over the gap
_LOOSEST = 0.5
_MOST_HOPELESS = 2  # groups that no setting solves, after which no other is sought
_REFUSAL = "it does not take some of these problems"


class Clocked(NamedTuple):
    """Answers that came through a modelling layer, with the seconds of the solver itself."""

    answers: Sequence[Any]
    seconds: float


class _Outcome(NamedTuple):
    """Of one group."""

    answers: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    seconds: float = np.nan
    prepare_seconds: float = np.nan
    error: str = ""


class _Nonsense(Exception):
    """What a solver returned is not an answer."""


def _copied(answer: Any, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """Copying waits for an array that is not ready, and frees it from the solver's buffers."""
    try:
        if not isinstance(answer, tuple | list):
            raise TypeError(f"it gave a {type(answer).__name__}")
        dual, points = (np.array(part, float) for part in answer)
    except (TypeError, ValueError) as error:
        raise _Nonsense(f"it must return (dual, (x1, x2)), but {error}") from None
    m, n = problem.phi.shape
    if (dual.shape, points.shape) != ((m,), (2, n)):
        raise _Nonsense(
            f"it must return (dual, (x1, x2)) of shapes {(m,)} and {(2, n)}, but gave "
            f"{dual.shape} and {points.shape}"
        )
    return dual, points


@dataclass
class Stopwatch:
    """What the process of a function holds."""

    prepare: Preparer

    def run(
        self, groups: Sequence[Group], setting: float, to_prepare: float, to_solve: float
    ) -> list[_Outcome]:
        """The two limits are the seconds that each group may take."""
        outcomes = []
        for group in groups:
            try:
                outcome = self._solve(group, setting, to_prepare, to_solve)
            except NotImplementedError:
                outcome = _Outcome(error=_REFUSAL)
            except _Nonsense as error:
                outcome = _Outcome(error=str(error))
            except (Exception, SystemExit) as error:
                outcome = _Outcome(error=described(error))
            outcomes.append(outcome)
        return outcomes

    def _solve(self, group: Group, setting: float, to_prepare: float, to_solve: float) -> _Outcome:
        copies = jax.tree.map(np.array, list(group))  # a grid's problems share their arrays
        first = time.perf_counter()
        with deadline(to_prepare):
            solve = self.prepare(copies, setting)
        with deadline(to_solve):
            began = time.perf_counter()
            given = solve()
            answers = given.answers if isinstance(given, Clocked) else given
            if not isinstance(answers, tuple | list) or len(answers) != len(group):
                raise _Nonsense("it must return a list with an answer for each problem")
            answers = list(map(_copied, answers, group))
            ended = time.perf_counter()
        seconds = given.seconds if isinstance(given, Clocked) else ended - began
        if not all(np.isfinite(part).all() for answer in answers for part in answer):
            raise _Nonsense("its numbers are not finite")
        return _Outcome(answers, seconds, ended - first - seconds)


class Outside(Entrant):
    """A function in the process of a `Stopwatch`.

    Args:
        process: that process.
        tol: the gap that an answer must prove.
        time_limit: the most seconds for one problem.
        prepares: whether it takes all the problems of a grid's trial together.
        has_setting: False if it is known to take no tolerance.
    """

    def __init__(
        self, process: Process, tol: float, time_limit: float, prepares: bool, has_setting: bool
    ) -> None:
        self._process = process
        self._tol = tol
        self._time_limit = time_limit
        self._prepares = prepares
        rungs = [float(f"{tol * rung:.2g}") if rung != 1 else tol for rung in _RUNGS]
        self._ladder = [x for x in rungs if x <= max(tol, _LOOSEST)] if has_setting else [tol]
        self.setting = self._ladder[0]
        self._hopeless = 0
        self._warm: set[tuple[tuple[int, ...], float]] = set()  # the shapes and settings so far
        self._each_shape: list[Group] = []  # of the warm-up's groups
        self._unproved: list[Group] = []  # of the last turn's

    def _groups(self, drawn: Round) -> Sequence[Group]:
        return drawn.groups if self._prepares else [[one] for one in drawn.problems]

    def _outcomes(self, groups: Sequence[Group], setting: float) -> list[_Outcome]:
        """A solver may compile for each shape and setting, so a first call gets longer."""
        programs = {(group[0].phi.shape, setting) for group in groups}
        to_solve = self._time_limit * len(groups[0])
        to_prepare = to_solve + _COMPILING
        if not programs <= self._warm:
            to_solve = to_prepare
        self._warm |= programs
        # The process keeps each limit itself. This one holds even if a solver disarms that.
        limit = 2 * to_prepare * len(groups)
        return self._process.call("run", groups, setting, to_prepare, to_solve, limit=limit)

    def _judged(self, group: Group, outcome: _Outcome) -> tuple[list[float], list[bool]]:
        """The gap of each answer, and whether it is as small as was asked."""
        if outcome.error:
            return [np.inf] * len(group), [False] * len(group)
        gaps, converged = [], []
        for problem, (dual, points) in zip(group, outcome.answers, strict=True):
            with jax.enable_x64(True):
                found = prove(*problem, dual=dual, points=list(points), tol=self._tol)
            gaps.append((found.upper.item() - found.lower.item()) / problem.distance)
            converged.append(bool(found.converged))
        return gaps, converged

    def warm_up(self, drawn: Round) -> float:
        for first in (groups := self._groups(drawn)):
            (outcome,) = self._outcomes([first], self.setting)
            if outcome.error != _REFUSAL:
                break
        else:
            raise NotImplementedError
        self._each_shape = list({group[0].phi.shape: group for group in groups}.values())
        self._unproved = list(groups)
        self.tighten()
        return outcome.prepare_seconds + outcome.seconds

    def run(self, drawn: Round) -> Turn:
        groups = self._groups(drawn)
        outcomes = self._outcomes(groups, self.setting)
        gaps, converged = zip(*map(self._judged, groups, outcomes), strict=True)
        self._unproved = [
            group
            for group, outcome, solved in zip(groups, outcomes, converged, strict=True)
            if not outcome.error and not all(solved) and self._hopeless < _MOST_HOPELESS
        ]
        size = len(groups[0])
        seconds = np.repeat([outcome.seconds / size for outcome in outcomes], size)
        preparing = [outcome.prepare_seconds / size for outcome in outcomes if not outcome.error]
        return Turn(
            seconds=seconds,
            gaps=np.ravel(gaps),
            converged=np.ravel(converged),
            steps=np.full(len(seconds), np.nan),
            prepare_seconds=float(np.mean(preparing or [np.nan])),
            error=next((outcome.error for outcome in outcomes if outcome.error), ""),
        )

    def tighten(self) -> bool:
        if not self._unproved:
            return False
        before = self.setting
        for group in self._unproved:
            if self._hopeless < _MOST_HOPELESS and not self._seek_setting(group):
                self._hopeless += 1
                # Failing buys no speed: it is then held to the gap itself, at least.
                self.setting = min(self.setting, self._tol)
        cold = [x for x in self._each_shape if (x[0].phi.shape, self.setting) not in self._warm]
        if cold:
            self._outcomes(cold, self.setting)
        return self.setting != before

    def _seek_setting(self, group: Group) -> bool:
        """Take the loosest setting that solves the most of the group. False if some are left."""
        most = 0
        for rung in self._ladder[self._ladder.index(self.setting) :]:
            try:
                (outcome,) = self._outcomes([group], rung)
            except Failed:
                if rung == self.setting:
                    raise
                self._process.start()  # it has crashed or run out of time, so this is too tight
                self._warm.clear()
                self._ladder = [x for x in self._ladder if x > rung or x == self._tol]
                return False
            solved = sum(self._judged(group, outcome)[1])
            if solved > most:
                most, self.setting = solved, rung
            if solved == len(group) or outcome.error == _REFUSAL:
                return True
        return False
