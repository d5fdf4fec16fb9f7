"""A `Solver`, made ready for one case. It has a turn in each round, and proves its own answers."""

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from .._core.checks import warn_ignored
from .._jax.programs import PROGRAMS
from ..kernels.margin import margin
from ..runs.devices import local_devices
from ..runs.runner import Runner
from ..sensors.random.draws import seed_words
from ..solvers import Solver
from ..trials.describe import describe_sweep
from .process import Process
from .suites import Case, Problem, Round

_COMPILING = 60.0  # seconds that a user's `Solver` gets beyond its time limit, and for its draws


class Turn(NamedTuple):
    """One solver's part in one round. Each array has an entry for each problem."""

    seconds: np.ndarray
    gaps: np.ndarray  # of the proved bracket, over the centres' distance; infinite after a failure
    converged: np.ndarray
    steps: np.ndarray  # NaN where the solver is not a `Solver`
    direct_seconds: float = np.nan  # for a problem, by a direct call
    prepare_seconds: float = np.nan  # for a problem, off the clock
    error: str = ""  # of the first failure


class Entrant:
    """One solver with one tolerance, dtype and batch, on one case."""

    batch = 1
    device = "host"
    count = 0  # of the problems in a turn, for a `Solver`
    setting = np.nan  # the tolerance that an outside solver is given

    def warm_up(self, drawn: Round) -> float:
        """Do what is done only once, such as compiling. Return the seconds of the first call."""
        raise NotImplementedError

    def run(self, drawn: Round) -> Turn:
        raise NotImplementedError

    def tighten(self) -> bool:
        """Change the setting if the last turn has shown it too loose, and say whether it did."""
        return False


class Variant(NamedTuple):
    """How a `Solver` is to run."""

    case: Case
    instances: int
    tol: float
    dtype: str
    batch: int
    device: str
    vectorize: bool | None

    def entrant(self, method: str | Solver) -> Entrant:
        return (OnProblems if self.case.grid is None else OnGrid)(method, self)


def _timed(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **keywords))
    return time.perf_counter() - began, result


class OnGrid(Entrant):
    """It runs a grid as a sweep does: with its draws, on every core."""

    def __init__(self, method: str | Solver, variant: Variant) -> None:
        case, instances, tol, dtype, batch, device, vectorize = variant
        assert case.grid is not None
        experiment = describe_sweep(**case.grid, method=method, tol=tol, dtype=dtype)
        self._distances = np.add(experiment.sigma, 2)  # both radii are 1
        self._runner = Runner.of(
            experiment, trials=batch, chunk=batch, device=device, vectorize=vectorize
        )
        placement = self._runner.placement
        if placement.chunk < batch:
            reason = f"at m = {case.m} only {placement.chunk} trials fit, so that is timed"
            warn_ignored(f"a batch of {batch}", reason)
        self.batch = placement.chunk
        self.device = placement.describe()
        trials = max(placement.room * placement.workers, case.count(instances) // case.period)
        self._trials = range(trials)
        self.count = trials * case.period

    def _seeded(self, drawn: Round) -> Runner:
        inputs = replace(self._runner.inputs, seed=seed_words(drawn.seed))
        return replace(self._runner, inputs=inputs)

    def warm_up(self, drawn: Round) -> float:
        runner = self._seeded(drawn)
        seconds, _ = _timed(lambda: runner.compile()([0]))
        if runner.schedule == "fused":
            self.device = f"{runner.placement.describe()}, fused"
        return seconds

    def run(self, drawn: Round) -> Turn:
        pending = self._seeded(drawn).run([self._trials], lambda _, results: results)
        seconds, chunks = _timed(list, pending)
        found = {name: np.concatenate([one[name] for one in chunks]) for name in chunks[0]}
        gaps = (found["upper"] - found["lower"]) / self._distances
        each = np.full(self.count, seconds / self.count)
        return Turn(each, gaps.ravel(), found["converged"].ravel(), found["steps"].ravel())


def _program(method: str | Solver, is_batched: bool) -> Callable[..., Any]:
    def solve(problem: Problem, tol: Any) -> Any:
        return margin(*problem, method=method, tol=tol).bracket()

    return jax.jit(jax.vmap(solve, (0, None)) if is_batched else solve)


class OnProblems(Entrant):
    """It solves independent problems by `margin` under `jit` and `vmap`, with none padded.

    With a batch of 1, a built-in solver is also called directly, on NumPy arrays. It is a pure
    function, so it gains nothing from having seen them.
    """

    def __init__(self, method: str | Solver, variant: Variant) -> None:
        self._method = method
        self._variant = variant
        self._where = local_devices(variant.device)[0]
        self._program = PROGRAMS.kept(_program, method, variant.batch > 1)
        self._calls_directly = variant.batch == 1 and isinstance(method, str)
        self.batch = variant.batch
        self.device = self._where.device_kind
        # Further problems fill the last batch.
        self.count = -(-variant.case.count(variant.instances) // self.batch) * self.batch

    def _in_dtype(self, drawn: Round, count: int) -> tuple[list[Problem], np.ndarray]:
        """The problems, and the distances between their centres."""
        problems, distances = [], []
        for problem in drawn.first(count):
            problems.append(jax.tree.map(lambda x: np.asarray(x, self._variant.dtype), problem))
            distances.append(problem.distance)
        return problems, np.array(distances)

    def _compiled(self, problems: Sequence[Problem]) -> tuple[np.ndarray, Any]:
        """The seconds and the bracket of each. Moving them to the device is off the clock."""
        tol = np.array(self._variant.tol, self._variant.dtype)
        batches = problems
        if self.batch > 1:
            batches = [
                jax.tree.map(lambda *leaves: np.stack(leaves), *problems[k : k + self.batch])
                for k in range(0, len(problems), self.batch)
            ]
        with jax.enable_x64(tol.dtype == np.float64):
            calls = jax.block_until_ready(jax.device_put([(x, tol) for x in batches], self._where))
            seconds, brackets = zip(*[_timed(self._program, *call) for call in calls], strict=True)
        found = jax.tree.map(lambda *parts: np.hstack(parts), *jax.device_get(brackets))
        return np.repeat(np.divide(seconds, self.batch), self.batch), found

    def _direct(self, problems: Sequence[Problem]) -> tuple[float, np.ndarray]:
        """The mean seconds, and whether each converged."""
        if not self._calls_directly:
            return np.nan, np.ones(len(problems), bool)
        asked = {"method": self._method, "tol": self._variant.tol}
        with jax.enable_x64(self._variant.dtype == "float64"), jax.default_device(self._where):
            seconds, found = zip(*[_timed(margin, *one, **asked) for one in problems], strict=True)
        return float(np.mean(seconds)), np.array([one.converged for one in found])

    def warm_up(self, drawn: Round) -> float:
        problems, _ = self._in_dtype(drawn, self.batch)
        seconds, _ = self._compiled(problems)
        self._direct(problems)
        return seconds.sum()

    def run(self, drawn: Round) -> Turn:
        problems, distances = self._in_dtype(drawn, self.count)
        seconds, found = self._compiled(problems)
        direct_seconds, also_converged = self._direct(problems)
        gaps = (found.upper - found.lower) / distances
        return Turn(seconds, gaps, found.converged & also_converged, found.steps, direct_seconds)


@dataclass
class Host:
    """What the process of a user's `Solver` holds: an entrant for each dtype and batch."""

    solver: Solver
    entrants: dict[Hashable, Entrant] = field(default_factory=dict)

    def enter(self, key: Hashable, variant: Variant) -> tuple[int, int]:
        entrant = self.entrants[key] = variant.entrant(self.solver)
        return entrant.batch, entrant.count

    def warm_up(self, key: Hashable, drawn: Round) -> tuple[float, str]:
        return self.entrants[key].warm_up(drawn), self.entrants[key].device

    def run(self, key: Hashable, drawn: Round) -> Turn:
        return self.entrants[key].run(drawn)


class Hosted(Entrant):
    """A user's `Solver`, which runs as a built-in one does, but in the process of a `Host`."""

    def __init__(self, process: Process, variant: Variant, time_limit: float) -> None:
        self._process = process
        self._variant = variant
        self._key = variant.dtype, variant.batch
        self._time_limit = time_limit
        self.batch = variant.batch

    def _call(self, name: str, argument: Any) -> Any:
        limit = self._time_limit * self.count + _COMPILING
        return self._process.call(name, self._key, argument, limit=limit)

    def warm_up(self, drawn: Round) -> float:
        self.batch, self.count = self._call("enter", self._variant)
        seconds, self.device = self._call("warm_up", drawn)
        return seconds

    def run(self, drawn: Round) -> Turn:
        return self._call("run", drawn)
