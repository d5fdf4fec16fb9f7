"""The solvers take turns on one case, and so share any noise. Their rounds become rows.

Every round has fresh problems, which are the same for all solvers, and round 0 warms them up. Each
tolerance has rounds of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import count, product

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from ..solvers.limits import default_tol
from .entrants import Entrant, Hosted, Turn, Variant
from .methods import Method
from .outside import Outside
from .process import Failed, Process, described, out_of_time
from .report import Row
from .suites import Case, Round

_LEAST_ROUNDS = 3
_MOST_ROUNDS = 50


@dataclass(frozen=True)
class Plan:
    """The arguments of `bench` that say what is timed, and how."""

    methods: list[Method]
    tols: Sequence[float | None]
    dtypes: list[str]
    batches: list[int]
    instances: int
    seed: int
    seconds: float
    time_limit: float
    threads: int
    device: str
    vectorize: bool | None

    def processes(self) -> dict[str, Process]:
        """For each method that needs one. None is started yet."""
        return {
            method.name: Process(method.resident, method.home, self.threads, self.time_limit)
            for method in self.methods
            if method.resident is not None
        }


@dataclass
class _Entry:
    """One row, while it is measured."""

    method: Method
    label: Row
    entrant: Entrant
    place: tuple[int, int, int]  # of its method, its dtype and its batch, among the plan's
    first_seconds: float = np.nan
    turns: list[Turn] = field(default_factory=list)
    error: str = ""  # that has ended it

    @property
    def variant(self) -> tuple[int, ...]:
        """A user's `Solver` could remember a problem, so its later rows each need other ones."""
        return self.place[1:] if isinstance(self.entrant, Hosted) else (0, 0)

    @contextmanager
    def failing_alone(self) -> Iterator[None]:
        try:
            yield
        except Failed as failure:
            self.error = str(failure)
        except jax.errors.JaxRuntimeError as error:  # as when a device has too little memory
            self.error = described(error)

    def row(self, time_limit: float, size: int) -> Row:
        """`size` is the number of problems that it misses, if it has ended early."""
        nothing = np.full(size, np.nan)
        failure = Turn(nothing, nothing, np.zeros(size, bool), nothing, error=self.error)
        turns = [failure] if self.error else self.turns
        times, gaps, converged, steps, direct, preparing, errors = map(
            np.array, zip(*turns, strict=True)
        )
        is_late = times > time_limit  # a compiled solver is not interrupted at once
        has_failed = ~np.isfinite(gaps) | is_late
        is_solved = converged & ~has_failed
        gaps = np.where(has_failed, np.inf, gaps)
        # Each round's mean is over the problems that did not fail.
        kept = [one[~failed] for one, failed in zip(times, has_failed, strict=True)]
        means = np.array([one.mean() for one in kept if one.size] or [np.nan])
        late = out_of_time(time_limit) if is_late.any() else ""
        unbounded = "its bracket is not finite" if has_failed.any() else ""
        is_single = not self.label["shared"]
        setting = self.entrant.setting if self.method.has_setting else np.nan
        return self.label | {
            "batch": self.entrant.batch,
            "device": self.entrant.device,
            "setting": setting,
            "options": self.method.options(setting),
            "version": self.method.version,
            "seconds": float(np.median(means)),
            "seconds_low": float(means.min()),
            "seconds_high": float(means.max()),
            "rounds": 0 if self.error else len(turns),
            "problems": int((~has_failed).sum()),
            "margins_per_second": float(1 / np.median(means)),
            "direct_seconds": float(np.median(direct)),
            "prepare_seconds": float(np.median(preparing)),
            "compile_seconds": float(self.first_seconds),
            "mean_steps": float(steps.mean()),
            "max_steps": float(steps.max()),
            "median_gap": float(np.median(gaps)),
            "worst_gap": float(gaps.max()),
            "converged": float(is_solved.mean()),
            "failed": float(has_failed.mean()),
            "error": next(filter(None, errors.tolist()), late or unbounded),
            "problem_seconds": times.ravel().tolist() if is_single else [],
            "problem_solved": is_solved.ravel().tolist() if is_single else [],
        }


def _entries(
    plan: Plan, case: Case, asked: float | None, processes: dict[str, Process]
) -> Iterator[_Entry]:
    for index, method in enumerate(plan.methods):
        solver = method.ran_on(case)
        if solver is None:
            continue
        label = {
            "case": case.name,
            "sets": case.sets,
            "shared": case.grid is not None,
            "m": case.m,
            "n": case.n,
            "method": method.name,
            "solver": solver,
            "code": method.code,
        }
        process = processes.get(method.name)
        entrant: Entrant
        if method.solver is None:
            assert process is not None
            tol = asked or default_tol("float32")
            entrant = Outside(process, tol, plan.time_limit, method.prepares, method.has_setting)
            yield _Entry(method, label | {"tol": tol, "dtype": "float64"}, entrant, (index, 0, 0))
            continue
        for (i, dtype), (j, batch) in product(enumerate(plan.dtypes), enumerate(plan.batches)):
            tol = asked or default_tol(dtype)
            variant = Variant(case, plan.instances, tol, dtype, batch, plan.device, plan.vectorize)
            if process is None:
                entrant = variant.entrant(method.solver)
            else:
                entrant = Hosted(process, variant, plan.time_limit)
            yield _Entry(method, label | {"tol": tol, "dtype": dtype}, entrant, (index, i, j))


def _contest(
    plan: Plan, case: Case, tol_index: int, processes: dict[str, Process]
) -> list[tuple[tuple[int, ...], Row]]:
    """The rows of one tolerance, each with its place in the report."""

    def drawn(number: int) -> Callable[[tuple[int, ...]], Round]:
        return cache(partial(case.round, plan.instances, plan.seed, number, tol_index))

    entries = []
    rounds = drawn(0)
    for entry in _entries(plan, case, plan.tols[tol_index], processes):
        try:
            with entry.failing_alone(), threadpool_limits(plan.threads):
                # After a failure it starts afresh, but only here: an earlier row may be warm.
                if entry.method.name in processes and entry.variant == (0, 0):
                    processes[entry.method.name].start()
                entry.first_seconds = entry.entrant.warm_up(rounds(entry.variant))
        except NotImplementedError:  # it does not take these sets
            continue
        entries.append(entry)

    with threadpool_limits(plan.threads):  # only now is every library loaded
        for number in count(1):
            running = [entry for entry in entries if not entry.error]
            if not running or not _wants_a_round(running, plan.seconds):
                break
            rounds = drawn(number)
            has_changed = False
            for entry in running:
                with entry.failing_alone():
                    entry.turns.append(entry.entrant.run(rounds(entry.variant)))
                    has_changed |= entry.entrant.tighten()
            # Those times were bought with too little accuracy. All start again, to stay in step.
            if has_changed:
                for entry in running:
                    entry.turns.clear()

    most_rounds = max([1, *(len(entry.turns) for entry in entries)])
    size = most_rounds * case.count(plan.instances)
    return [((*entry.place, tol_index), entry.row(plan.time_limit, size)) for entry in entries]


def _wants_a_round(running: Sequence[_Entry], least_seconds: float) -> bool:
    done = len(running[0].turns)
    spent = [sum(np.nansum(turn.seconds) for turn in entry.turns) for entry in running]
    return done < _LEAST_ROUNDS or (done < _MOST_ROUNDS and 0 < max(spent) < least_seconds)


def case_rows(plan: Plan, case: Case, processes: dict[str, Process]) -> list[Row]:
    """By method, dtype, batch and tolerance."""
    placed: dict[tuple[int, ...], Row] = {}
    for tol_index in range(len(plan.tols)):
        placed.update(_contest(plan, case, tol_index, processes))
    return [placed[place] for place in sorted(placed)]
