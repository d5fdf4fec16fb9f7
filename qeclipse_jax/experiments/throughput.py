"""Margins a second on this machine, by m, batch size, method and dtype."""

import time
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import check_count, check_positive, warn_ignored
from .._core.progress import progress_bar
from .describe import REFERENCE_RADII, describe_sweep
from .experiment import Experiment
from .runner import Results, Runner


def throughput(
    *,
    n: int,
    m: Sequence[int],
    batch: Sequence[int],
    method: Sequence[str],
    dtype: Sequence[str],
    device: str = "auto",
    vectorize: bool | None = None,
    seconds: float = 0.3,
) -> pd.DataFrame:
    """One row for each combination. A batch is the trials in one call to a device.

    Each trial is one m at the ten σ of the reference grid, and the time includes its draw.
    """
    check_positive("seconds", seconds)
    batch_sizes = sorted({check_count("batch", size, most=2**16) for size in batch})
    # `dict.fromkeys` drops repeats and keeps the order.
    combinations = product(dict.fromkeys(method), dict.fromkeys(dtype), sorted(set(m)))
    experiments = [
        describe_sweep(n=n, m=rows, method=solver_name, dtype=dtype_name)
        for solver_name, dtype_name, rows in combinations
    ]
    records = []
    with progress_bar("cases", len(experiments) * len(batch_sizes), True) as advance:
        for experiment, batch_size in product(experiments, batch_sizes):
            records.append(time_trials(experiment, batch_size, device, vectorize, seconds))
            advance(1)
    return pd.DataFrame(records)


def time_trials(
    experiment: Experiment, batch: int, device: str, vectorize: bool | None, seconds: float
) -> dict[str, Any]:
    """One row of the table, for balls of the reference radii. It runs for at least `seconds`."""
    runner = Runner.of(experiment, trials=batch, device=device, chunk=batch, vectorize=vectorize)
    placement = runner.placement
    if placement.chunk < batch:
        reason = f"at m = {experiment.m[-1]} only {placement.chunk} trials fit, so that is timed"
        warn_ignored(f"a batch of {batch}", reason)
    began = time.perf_counter()
    program = runner.compile()
    compile_seconds = time.perf_counter() - began
    program([0])  # a first call also sets up the program's memory

    results, run_seconds = _run_for(runner, seconds)
    center_distance = np.add(experiment.sigma, sum(REFERENCE_RADII))
    relative_gaps = (results["upper"] - results["lower"]) / center_distance
    return {
        "method": experiment.solver.name,
        "dtype": experiment.dtype,
        "m": experiment.m[-1],
        "batch": placement.chunk,
        "margins_per_second": results["lower"].size / run_seconds,
        "compile_seconds": compile_seconds,
        "mean_steps": float(results["steps"].mean()),
        "max_steps": int(results["steps"].max()),
        "worst_gap": float(relative_gaps.max()),
        "converged": float(results["converged"].mean()),
        "device": placement.describe(),
    }


def _run_for(runner: Runner, seconds: float) -> tuple[Results, float]:
    """Double the trials until they have taken this long. Returns their results and their time."""
    chunks: list[Results] = []
    elapsed = 0.0
    trials = range(runner.placement.room * runner.placement.workers)
    while elapsed < seconds:
        began = time.perf_counter()
        chunks += runner.run([trials], lambda _, results: results)
        elapsed += time.perf_counter() - began
        trials = range(trials.stop, 2 * trials.stop)
    results = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    return results, elapsed
