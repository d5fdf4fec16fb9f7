"""`bench`: time any solvers on the same problems, and judge them all by one proof."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from .._core.arrays import Numbers
from .._core.checks import check_count, check_flag, check_positive, warn_ignored
from .._core.progress import progress_bar
from .._jax.fingerprints import Fingerprint
from ..io.overwriting import FOLDER_REMEDY, check_replaceable, holds_something
from ..runs.devices import local_devices, on_the_host
from ..sensors.ensembles import EnsembleLike
from ..solvers import Solver
from ..solvers.limits import default_tol
from ..trials.describe import REFERENCE_N, REFERENCE_SIGMA
from ..trials.experiment import checked_dtype
from . import report
from .entrants import Entrant, Judged, OnGrid, OnProblems, Outside
from .methods import Method
from .report import KEY, Row
from .suites import Case, Suite, named_suite, own_suite

_LEAST_ROUNDS = 3
_MOST_ROUNDS = 50
_OWN_M = (16, 64, 256)


@on_the_host()
def bench(
    *,
    method: Any = ("dual", "interior"),
    tol: Numbers | None = None,
    suite: str | None = None,
    n: int | None = None,
    m: Numbers | None = None,
    sigma: Numbers | None = None,
    sets: Any = None,
    ensemble: EnsembleLike | None = None,
    dtype: Any = "float32",
    batch: Numbers | None = None,
    seconds: float = 0.3,
    time_limit: float = 10.0,
    threads: int = 1,
    device: str = "auto",
    vectorize: bool | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Time solvers on a suite of problems. A solver's accuracy is the gap that its answer proves.

    The solvers take turns on each case, for three rounds or more. One that raises, returns nonsense
    or passes its time limit counts as failed, and one that does not take a case's sets has no row.

    Args:
        method: a solver or a list of them. Each is a built-in one's name, a `Solver`, "cvxpy:NAME",
            or a function `(phi, a, b, tol) -> (dual, (x1, x2))`. A function that raises
            `NotImplementedError` does not take those sets. One whose attribute `prepares` is true
            is called as `(problems, tol)`, off the clock, and returns a function of no arguments
            that gives all their answers.
        tol: one relative gap to ask for, or several. The default is that of `margin`.
        suite: "paper", "large", "sets" or "hard". It is "paper" unless you make your own with the
            next five arguments.
        n: the dimension of your own suite, 256 unless given.
        m: its numbers of rows, 16, 64 and 256 unless given.
        sigma: its gaps, those of the reference grid unless given.
        sets: its kinds of set, such as ["box", "hull"], or a function from σ to two sets. Each
            problem then has its own Φ. Without them, it has a grid of two balls for each m.
        ensemble: the law of its Φ.
        dtype: "float32", "float64" or both, for the package's solvers. Others are given float64.
        batch: how many problems, or trials of a grid, go into one call of the package's solvers. By
            default it is 1 and 8 on a CPU, and 1, 64 and 4,096 on a GPU.
        seconds: the least time to spend on the rounds of each row.
        time_limit: the most seconds for one problem.
        threads: to which BLAS and OpenMP are held.
        device: "auto", "cpu" or "gpu", for the package's solvers.
        vectorize: whether a grid's trials run together, as for `sweep`.
        out: a folder for `bench.json`, in which each case is saved as it ends. A run that was
            stopped there resumes. A finished one is refused, and so is one with other settings.
        overwrite: replace the folder's report where it would be refused.
        progress: show a bar, where standard error is a terminal or a notebook.

    Returns:
        A row for each case, solver, tolerance, dtype and batch, with the columns that the manual's
        page on formats lists. Its `attrs` describe the machine and the settings.
    """
    chosen = chosen_suite(suite, n=n, m=m, sigma=sigma, sets=sets, ensemble=ensemble)
    if batch is None:
        batch = (1, 8) if local_devices(device)[0].platform == "cpu" else (1, 64, 4096)
    for name, value in (("seconds", seconds), ("time_limit", time_limit)):
        check_positive(name, value)
    if tol is not None:
        check_positive("tol", tol)
    plan = _Plan(
        methods=_distinct(method),
        tols=[None] if tol is None else sorted(set(np.ravel(tol).astype(float).tolist()))[::-1],
        dtypes=list(dict.fromkeys(map(checked_dtype, _listed(dtype)))),
        batches=sorted({check_count("batch", size, most=2**16) for size in np.ravel(batch)}),
        seconds=float(seconds),
        time_limit=float(time_limit),
        device=device,
        vectorize=vectorize,
    )
    settings = {
        "suite": chosen.name,
        "suite_version": chosen.version,
        "n": chosen.cases[0].n,
        "problems": chosen.described,
        "threads": check_count("threads", threads),
        "time_limit": plan.time_limit,
        "flags": {"seconds": plan.seconds, "device": device, "vectorize": vectorize},
    }
    folder = None if out is None else Path(out).expanduser()
    overwrite = check_flag("overwrite", overwrite)
    if overwrite and folder is None:
        warn_ignored("overwrite", "without a folder (out) there is nothing to replace")
    saved = [] if folder is None else _resumed(folder, settings, overwrite)

    rows: list[Row] = []
    bar = progress_bar("cases", len(chosen.cases), check_flag("progress", progress))
    with bar as advance:
        for case in chosen.cases:
            new = _case_rows(plan, case, saved, threads)
            rows += new
            saved += [row for row in new if row not in saved]
            if folder is not None:
                report.write(folder, report.header_for(settings, is_finished=False), saved)
            advance(1)
    if not rows:
        raise ValueError("none of these solvers takes any of the suite's sets")
    header = report.header_for(settings, is_finished=True)
    if folder is not None:
        report.write(folder, header, rows)
    return report.as_table(header, rows)


def chosen_suite(suite: str | None, **own: Any) -> Suite:
    """The one that is named, or else the one that the other keywords of `bench` describe."""
    given = {name: value for name, value in own.items() if value is not None}
    if not given:
        return named_suite(suite or "paper")
    if suite is not None:
        raise ValueError(f"{min(given)} makes a suite of your own, so it cannot go with suite")
    sigma = given.get("sigma", REFERENCE_SIGMA)
    check_positive("sigma", sigma)
    return own_suite(
        n=check_count("n", given.get("n", REFERENCE_N)),
        m=sorted({check_count("m", rows) for rows in np.ravel(given.get("m", _OWN_M))}),
        sigma=np.unique(sigma).astype(float).tolist(),
        sets=given.get("sets"),
        ensemble=given.get("ensemble", "gaussian"),
    )


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _distinct(given: Any) -> list[Method]:
    methods = [Method.of(one) for one in dict.fromkeys(_listed(given))]
    names = [method.name for method in methods]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two solvers are called {name!r}; give each a name of its own")
    return methods


def _resumed(folder: Path, settings: dict[str, Any], overwrite: bool) -> list[Row]:
    """The rows that a stopped run has left, if it had this machine and these settings."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / report.FILE_NAME
    if not holds_something(file):
        return []
    check_replaceable(file, report.REPORT, overwrite=True)
    try:
        return _unfinished_rows(folder, settings)
    except ValueError as conflict:
        if overwrite:
            return []
        raise ValueError(f"{conflict}; {FOLDER_REMEDY}") from None


def _unfinished_rows(folder: Path, settings: dict[str, Any]) -> list[Row]:
    header, rows = report.read(folder)
    if header["finished"]:
        raise ValueError(f"{folder} holds a finished benchmark")
    for name, value in (report.machine() | settings).items():
        if header.get(name) != value:
            raise ValueError(
                f"{folder} holds an unfinished benchmark whose {name} is {header.get(name)}, and "
                f"not {value}"
            )
    return rows


@dataclass(frozen=True)
class _Plan:
    methods: list[Method]
    tols: Sequence[float | None]
    dtypes: list[str]
    batches: list[int]
    seconds: float
    time_limit: float
    device: str
    vectorize: bool | None

    def entries(self, case: Case) -> Iterator["_Entry"]:
        for method in self.methods:
            if method.prepare is not None:
                for tol in self.tols:
                    tol = tol or default_tol("float32")
                    label = _label(case, method, method.name, tol, "float64", method.source)
                    yield _Entry(label, Outside(method.prepare, case, tol, self.time_limit))
                continue
            solver = method.solver_for(case)
            if solver is None:
                continue
            name = method.name if method.name.startswith("own:") else solver.name
            code = _code_digest(solver)
            for dtype, batch, tol in product(self.dtypes, self.batches, self.tols):
                tol = tol or default_tol(dtype)
                arguments = solver, case, tol, dtype, batch
                entrant: Entrant
                if case.grid is None:
                    entrant = OnProblems(*arguments, self.device)
                else:
                    entrant = OnGrid(*arguments, device=self.device, vectorize=self.vectorize)
                yield _Entry(_label(case, method, name, tol, dtype, code), entrant)


def _code_digest(solver: Solver) -> str:
    """It is empty for a solver with a callback, for which nothing vouches on another run."""
    traced = solver.fingerprint
    if traced is not None and traced.unread:
        return ""
    exact = None if traced is None else traced.exact
    return Fingerprint.of(exact, solver.max_steps, solver.float64).exact[:16]


def _label(case: Case, method: Method, solver: str, tol: float, dtype: str, code: str) -> Row:
    return {
        "case": case.name,
        "sets": case.sets,
        "shared": case.grid is not None,
        "m": case.m,
        "n": case.n,
        "method": method.name,
        "solver": solver,
        "tol": tol,
        "dtype": dtype,
        "code": code,
    }


@dataclass
class _Entry:
    """One row, while it is measured."""

    label: Row
    entrant: Entrant
    first_seconds: float = 0
    rounds: list[np.ndarray] = field(default_factory=list)
    error: str = ""  # that stopped it before any round
    count: int = 0  # of the problems

    def saved_in(self, rows: list[Row]) -> Row | None:
        """Its row from an earlier run, if that was surely of the same code."""
        wanted = self.label | {"batch": self.entrant.batch}
        is_known = bool(self.label["code"]) or self.label["method"].startswith("cvxpy:")
        same = (row for row in rows if all(row[name] == wanted[name] for name in (*KEY, "code")))
        return next(same, None) if is_known else None

    def wants_a_round(self, least_seconds: float) -> bool:
        if self.error or len(self.rounds) >= _MOST_ROUNDS:
            return False
        return len(self.rounds) < _LEAST_ROUNDS or 0 < np.nansum(self.rounds) < least_seconds

    def row(self, time_limit: float) -> Row:
        if self.error:
            times = np.full((1, self.count), np.nan)
            judged = Judged(times[0] + np.inf, np.zeros(self.count, bool), times[0], self.error)
        else:
            times = np.array(self.rounds)
            judged = self.entrant.judge()
        typical = np.median(times, axis=0)
        is_late = typical > time_limit  # a compiled solver cannot be interrupted
        has_failed = ~np.isfinite(judged.gaps) | is_late | np.isnan(typical)
        is_solved = judged.converged & ~has_failed
        # Each round's mean is over the problems that did not fail.
        kept = times[:, ~has_failed]
        means = kept.mean(axis=1) if kept.size else np.array([np.nan])
        gaps = np.where(has_failed, np.inf, judged.gaps)
        is_single = not self.label["shared"]
        return self.label | {
            "batch": self.entrant.batch,
            "device": self.entrant.device,
            "seconds": float(np.median(means)),
            "seconds_low": float(means.min()),
            "seconds_high": float(means.max()),
            "rounds": len(self.rounds),
            "margins_per_second": float(1 / np.median(means)),
            "compile_seconds": self.first_seconds,
            "mean_steps": float(judged.steps.mean()),
            "max_steps": float(judged.steps.max()),
            "median_gap": float(np.median(gaps)),
            "worst_gap": float(gaps.max()),
            "converged": float(is_solved.mean()),
            "failed": float(has_failed.mean()),
            "error": judged.error or ("it passed the time limit" if is_late.any() else ""),
            "problem_seconds": typical.tolist() if is_single else [],
            "problem_solved": is_solved.tolist() if is_single else [],
        }


def _case_rows(plan: _Plan, case: Case, saved: list[Row], threads: int) -> list[Row]:
    """Measure those that are not `saved`. The solvers take turns, so they share any noise."""
    rows: list[Row | _Entry] = []
    for entry in plan.entries(case):
        earlier = entry.saved_in(saved)
        if earlier is not None:
            rows.append(earlier)
            continue
        entry.count = len(case.problems)
        began = time.perf_counter()
        try:
            with threadpool_limits(threads):
                entry.entrant.warm_up()
        except NotImplementedError:  # it does not take these sets
            continue
        except Exception as error:  # a user's `Solver` that fails as it is traced
            entry.error = f"{type(error).__name__}: {error}"
        entry.first_seconds = time.perf_counter() - began
        rows.append(entry)

    entries = [one for one in rows if isinstance(one, _Entry)]
    with threadpool_limits(threads):  # only now is every solver's library loaded
        while waiting := [entry for entry in entries if entry.wants_a_round(plan.seconds)]:
            for entry in waiting:
                entry.rounds.append(entry.entrant.run())
    return [one.row(plan.time_limit) if isinstance(one, _Entry) else one for one in rows]
