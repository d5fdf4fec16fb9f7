"""`bench`: time any solvers on the same problems, and judge them all by one proof."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._core.arrays import Numbers
from .._core.checks import check_count, check_flag, check_positive, warn_ignored
from .._core.progress import progress_bar
from ..io.overwriting import FOLDER_REMEDY, check_replaceable, holds_something
from ..runs.devices import local_devices, on_the_host
from ..sensors.ensembles import EnsembleLike
from ..trials.describe import REFERENCE_N, REFERENCE_SIGMA
from ..trials.experiment import checked_dtype
from . import report
from .contest import Plan, case_rows
from .methods import Method, digest
from .report import Row
from .suites import Suite, named_suite, own_suite

_OWN_M = (16, 64, 256)
_MOST_INSTANCES = 2**16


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
    instances: int = 20,
    seed: int = 0,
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

    The solvers take turns on each case, for three rounds or more, and each round has fresh
    problems. Any solver but a built-in one runs in a process of its own. One that raises, crashes,
    returns nonsense or passes its time limit counts as failed, and one that does not take a case's
    sets has no row.

    Args:
        method: a solver or a list of them. Each is a built-in one's name, a `Solver`, "cvxpy:NAME",
            or a function `(phi, a, b, tol) -> (dual, (x1, x2))`. A function's `tol` is the loosest
            at which its answers prove the gap. If it raises `NotImplementedError`, it does not take
            those sets. One whose attribute `prepares` is true is called as `(problems, tol)`, off
            the clock, and returns a function of no arguments that gives a list of their answers.
            The report records a function's attributes `version` and `options`.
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
        instances: the problems in each round of a case. It is rounded up, so that every σ has as
            many, and a grid has whole trials.
        seed: with the case and the round's number, it determines the problems.
        seconds: rounds go on until the slowest solver has been timed for so long, up to 50.
        time_limit: the most seconds for one problem.
        threads: to which BLAS and OpenMP are held, in every process.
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
    instances, seed = checked_draws(instances, seed)
    chosen = chosen_suite(suite, instances, n=n, m=m, sigma=sigma, sets=sets, ensemble=ensemble)
    if batch is None:
        batch = (1, 8) if local_devices(device)[0].platform == "cpu" else (1, 64, 4096)
    for name, value in (("seconds", seconds), ("time_limit", time_limit)):
        check_positive(name, value)
    if tol is not None:
        check_positive("tol", tol)
    plan = Plan(
        methods=_distinct(method),
        tols=[None] if tol is None else sorted(set(np.ravel(tol).astype(float).tolist()))[::-1],
        dtypes=list(dict.fromkeys(map(checked_dtype, _listed(dtype)))),
        batches=sorted({check_count("batch", size, most=2**16) for size in np.ravel(batch)}),
        instances=instances,
        seed=seed,
        seconds=float(seconds),
        time_limit=float(time_limit),
        threads=check_count("threads", threads),
        device=device,
        vectorize=vectorize,
    )
    settings = {
        "suite": chosen.name,
        "suite_version": chosen.version,
        "n": chosen.cases[0].n,
        "problems": chosen.described,
        "instances": instances,
        "seed": seed,
        "threads": plan.threads,
        "time_limit": plan.time_limit,
        "flags": {"seconds": plan.seconds, "device": device, "vectorize": vectorize},
    }
    folder = None if out is None else Path(out).expanduser()
    overwrite = check_flag("overwrite", overwrite)
    if overwrite and folder is None:
        warn_ignored("overwrite", "without a folder (out) there is nothing to replace")
    processes = plan.processes()
    code = _vouching(plan, chosen)
    rows = [] if folder is None else _resumed(folder, settings, code, overwrite)
    settings["code"] = code

    bar = progress_bar("cases", len(chosen.cases), check_flag("progress", progress))
    with bar as advance, ExitStack() as running:
        for process in processes.values():
            running.callback(process.stop)
        for case in chosen.cases:
            if not any(row["case"] == case.name for row in rows):
                rows += case_rows(plan, case, processes)
            if folder is not None:
                report.write(folder, report.header_for(settings, is_finished=False), rows)
            advance(1)
    if not rows:
        raise ValueError("none of these solvers takes any of the suite's sets")
    header = report.header_for(settings, is_finished=True)
    if folder is not None:
        report.write(folder, header, rows)
    return report.as_table(header, rows)


def checked_draws(instances: Any, seed: Any) -> tuple[int, int]:
    return (
        check_count("instances", instances, most=_MOST_INSTANCES),
        check_count("seed", seed, least=0, most=2**63 - 1),
    )


def chosen_suite(suite: str | None, instances: int, **own: Any) -> Suite:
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
        instances=instances,
    )


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _distinct(given: Any) -> list[Method]:
    # A user's solver need not be hashable.
    once = {one if isinstance(one, str) else id(one): one for one in _listed(given)}
    methods = list(map(Method.of, once.values()))
    names = [method.name for method in methods]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"two solvers are called {name!r}; give each a name of its own")
    return methods


def _vouching(plan: Plan, suite: Suite) -> str:
    """A digest of all that is timed. It is empty if any of that could change unnoticed.

    The rows of a case come from the same rounds, so they are kept together or not at all.
    """
    codes = [method.code for method in plan.methods]
    if suite.has_own_code or not all(codes):
        return ""
    return digest(codes, [case.name for case in suite.cases], plan.tols, plan.dtypes, plan.batches)


def _resumed(folder: Path, settings: dict[str, Any], code: str, overwrite: bool) -> list[Row]:
    """The rows that a stopped run has left, if it had this machine, settings and code."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / report.FILE_NAME
    if not holds_something(file):
        return []
    check_replaceable(file, report.REPORT, overwrite=True)
    try:
        header, rows = _unfinished(folder, settings)
    except ValueError as conflict:
        if overwrite:
            return []
        raise ValueError(f"{conflict}; {FOLDER_REMEDY}") from None
    return rows if code and header["code"] == code else []


def _unfinished(folder: Path, settings: dict[str, Any]) -> tuple[dict[str, Any], list[Row]]:
    header, rows = report.read(folder)
    if header["finished"]:
        raise ValueError(f"{folder} holds a finished benchmark")
    for name, value in (report.machine() | settings).items():
        if header.get(name) != value:
            raise ValueError(
                f"{folder} holds an unfinished benchmark whose {name} is {header.get(name)}, and "
                f"not {value}"
            )
    return header, rows
