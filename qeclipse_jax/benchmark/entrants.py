"""One solver, made ready for one case. It is run once in each round, and its answers are judged."""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from .._core.checks import warn_ignored
from .._jax.programs import PROGRAMS
from ..kernels.margin import margin
from ..kernels.prove import prove
from ..runs.devices import local_devices
from ..runs.runner import Runner
from ..solvers import Solver
from ..trials.describe import describe_sweep
from .suites import Case, Problem

# From some problems and a tolerance, a function that solves them all. Making it is not timed.
Preparer = Callable[[Sequence[Problem], float], Callable[[], Sequence[Any]]]
_COMPILING = 10.0  # seconds that a first call gets beyond its time limit


class Judged(NamedTuple):
    """Each field has an entry for each problem."""

    gaps: np.ndarray  # of the proved bracket, over the centres' distance; infinite after a failure
    converged: np.ndarray
    steps: np.ndarray  # NaN where the solver is not ours
    error: str = ""  # of the first failure


class Entrant(Protocol):
    batch: int
    device: str

    def warm_up(self) -> None:
        """Do whatever is done only once, such as compiling."""

    def run(self) -> np.ndarray:
        """Solve every problem, and return the seconds that each took."""

    def judge(self) -> Judged:
        """The last run's answers."""


class OnGrid:
    """One of our solvers, run on a grid as a sweep runs it: with its draws, on every core."""

    def __init__(
        self, solver: Solver, case: Case, tol: float, dtype: str, batch: int, **where: Any
    ) -> None:
        assert case.grid is not None
        # The solver has its fingerprint already, and any fault of its own must wait for `warm_up`.
        self._experiment = replace(
            describe_sweep(**case.grid, tol=tol, dtype=dtype),
            solver=solver,
            max_steps=solver.max_steps,
        )
        self._runner = Runner.of(self._experiment, trials=batch, chunk=batch, **where)
        placement = self._runner.placement
        if placement.chunk < batch:
            reason = f"at m = {case.m} only {placement.chunk} trials fit, so that is timed"
            warn_ignored(f"a batch of {batch}", reason)
        self.batch = placement.chunk
        self.device = placement.describe()
        self._trials = range(max(placement.room * placement.workers, 2))
        self._results: dict[str, np.ndarray] = {}

    def warm_up(self) -> None:
        self._runner.compile()([0])
        if self._runner.schedule == "fused":
            self.device = f"{self._runner.placement.describe()}, fused"

    def run(self) -> np.ndarray:
        began = time.perf_counter()
        chunks = list(self._runner.run([self._trials], lambda _, results: results))
        seconds = time.perf_counter() - began
        self._results = {name: np.concatenate([one[name] for one in chunks]) for name in chunks[0]}
        count = self._results["lower"].size
        return np.full(count, seconds / count)

    def judge(self) -> Judged:
        found = self._results
        distances = np.add(self._experiment.sigma, 2)  # both radii are 1
        gaps = (found["upper"] - found["lower"]) / distances
        return Judged(gaps.ravel(), found["converged"].ravel(), found["steps"].ravel())


def _program(solver: Solver, is_batched: bool) -> Callable[..., Any]:
    def solve(problem: Problem, tol: Any) -> Any:
        return margin(*problem, method=solver, tol=tol).bracket()

    return jax.jit(jax.vmap(solve, (0, None)) if is_batched else solve)


class OnProblems:
    """One of our solvers, run on independent problems by `margin` under `jit` and `vmap`.

    The time includes the proof, and no problem is padded.
    """

    def __init__(
        self, solver: Solver, case: Case, tol: float, dtype: str, batch: int, device: str
    ) -> None:
        where = local_devices(device)[0]
        self.batch = batch
        self.device = where.device_kind
        self._problems = case.problems
        self._x64 = dtype == "float64"
        self._program = PROGRAMS.kept(_program, solver, batch > 1)
        # The last batch is filled up from the first problems again.
        count = len(self._problems)
        indices = np.resize(np.arange(count), (-(-count // batch), batch))

        def arguments(chosen: np.ndarray) -> Any:
            problems = [self._problems[index] for index in chosen]
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves).astype(dtype), *problems)
            one_or_all = stacked if batch > 1 else jax.tree.map(lambda x: x[0], stacked)
            return jax.device_put((one_or_all, np.array(tol, dtype)), where)

        with jax.enable_x64(self._x64):
            self._calls = list(map(arguments, indices))
        self._brackets: list[Any] = []

    def _timed(self, arguments: Any) -> tuple[float, Any]:
        with jax.enable_x64(self._x64):
            began = time.perf_counter()
            bracket = jax.block_until_ready(self._program(*arguments))
            return time.perf_counter() - began, bracket

    def warm_up(self) -> None:
        self._timed(self._calls[0])

    def run(self) -> np.ndarray:
        seconds, brackets = zip(*map(self._timed, self._calls), strict=True)
        self._brackets = jax.device_get(list(brackets))
        return np.repeat(np.divide(seconds, self.batch), self.batch)[: len(self._problems)]

    def judge(self) -> Judged:
        count = len(self._problems)
        found = jax.tree.map(lambda *parts: np.hstack(parts)[:count], *self._brackets)
        distances = [problem.distance for problem in self._problems]
        return Judged((found.upper - found.lower) / distances, found.converged, found.steps)


class _OutOfTime(BaseException):
    """It is no `Exception`, so that a solver's own handlers let it pass."""


@contextmanager
def _deadline(seconds: float) -> Iterator[None]:
    """Interrupt Python code after so long. Native code, or any without signals, is left to end."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return

    def interrupt(*_: Any) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


class Outside:
    """Any other solver. It returns multipliers and points, which `prove` judges off the clock."""

    batch = 1
    device = "host"

    def __init__(self, prepare: Preparer, case: Case, tol: float, time_limit: float) -> None:
        self._prepare = prepare
        self._groups = case.groups
        self._tol = tol
        self._time_limit = time_limit
        self._solves: dict[int, Callable[[], Sequence[Any]]] = {}
        self._answers: dict[int, Sequence[Any]] = {}
        self._errors: dict[int, str] = {}  # a group that has failed is not run again

    def _attempt(self, index: int, work: Callable[[], Any], limit: float) -> tuple[float, Any]:
        began = time.perf_counter()
        result = None
        try:
            with _deadline(limit):
                result = work()
            if time.perf_counter() - began > limit:
                raise _OutOfTime
        except _OutOfTime:
            self._errors[index] = f"it passed the time limit of {self._time_limit:g} s"
        except NotImplementedError:
            raise  # it does not take these sets
        except (Exception, SystemExit) as error:
            self._errors[index] = f"{type(error).__name__}: {error}"
        return time.perf_counter() - began, result

    def _limit(self, index: int) -> float:
        return self._time_limit * len(self._groups[index])

    def warm_up(self) -> None:
        for index, group in enumerate(self._groups):
            # The solver gets copies, so that it cannot change the problems that judge it.
            work = partial(self._prepare, jax.tree.map(np.array, group), self._tol)
            _, self._solves[index] = self._attempt(index, work, self._limit(index) + _COMPILING)
        if 0 not in self._errors:
            self._attempt(0, self._solves[0], self._limit(0) + _COMPILING)

    def run(self) -> np.ndarray:
        seconds = []
        for index, group in enumerate(self._groups):
            taken = np.nan
            if index not in self._errors:
                taken, answers = self._attempt(index, self._solves[index], self._limit(index))
                self._answers[index] = answers
            seconds += [np.nan if index in self._errors else taken / len(group)] * len(group)
        return np.array(seconds)

    def judge(self) -> Judged:
        verdicts = []
        for index, group in enumerate(self._groups):
            verdicts += [self._verdict(index, place) for place in range(len(group))]
        gaps, converged = map(np.array, zip(*verdicts, strict=True))
        error = next(iter(self._errors.values()), "")
        return Judged(gaps, converged, np.full(len(gaps), np.nan), error)

    def _verdict(self, index: int, place: int) -> tuple[float, bool]:
        if index in self._errors:
            return np.inf, False
        problem = self._groups[index][place]
        try:
            dual, points = self._answers[index][place]
            dual, points = np.asarray(dual, float), np.asarray(points, float)
            if not (np.isfinite(dual).all() and np.isfinite(points).all()):
                raise ValueError("its numbers are not finite")
            with jax.enable_x64(True):
                found = prove(*problem, dual=dual, points=list(points), tol=self._tol)
        except (TypeError, ValueError, IndexError) as error:
            self._errors[-1] = f"it must return (dual, (x1, x2)), but {error}"
            return np.inf, False
        return (found.upper.item() - found.lower.item()) / problem.distance, bool(found.converged)
