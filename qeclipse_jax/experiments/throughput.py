"""Margins a second on this machine, by m, batch size, method and dtype."""

import time
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from .._core.checks import check_count, check_positive
from .._core.progress import progress_bar
from .trials.settings import REFERENCE_SIGMA, Settings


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

    Each trial is one m at the ten σ of the reference grid, with its draw on the clock.
    """
    check_positive("seconds", seconds)
    sizes = sorted({check_count("batch", size, most=2**16) for size in batch})
    kinds = list(product(dict.fromkeys(method), dict.fromkeys(dtype), sorted(set(m))))
    cases = [Settings.checked(n=n, m=rows, method=how, dtype=real) for how, real, rows in kinds]
    rows = []
    with progress_bar("cases", len(cases) * len(sizes), True) as advance:
        for settings, size in product(cases, sizes):
            rows.append(measure(settings, size, device, vectorize, seconds))
            advance(1)
    return pd.DataFrame(rows)


def measure(
    settings: Settings, batch: int, device: str, vectorize: bool | None, seconds: float
) -> dict[str, Any]:
    job = settings.job(trials=batch, device=device, chunk=batch, vectorize=vectorize)
    plan = job.placement
    began = time.perf_counter()
    runners = [job.compile(one) for one in plan.devices]
    compiled = time.perf_counter()
    runners[0]([0])

    chunks: list[dict[str, np.ndarray]] = []
    trials, done, elapsed = plan.chunk * plan.workers, 0, 0.0
    while elapsed < seconds:
        start = time.perf_counter()
        chunks += job.run([range(done, done + trials)], lambda _, results: results)
        elapsed += time.perf_counter() - start
        done += trials
        trials = done
    entries = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
    distance = np.add(REFERENCE_SIGMA, sum(settings.radii))
    return {
        "method": settings.method,
        "dtype": settings.dtype,
        "m": settings.m[-1],
        "batch": plan.chunk,
        "margins_per_second": entries["lower"].size / elapsed,
        "compile_seconds": compiled - began,
        "mean_steps": float(entries["steps"].mean()),
        "max_steps": int(entries["steps"].max()),
        "worst_gap": float(((entries["upper"] - entries["lower"]) / distance).max()),
        "converged": float(entries["converged"].mean()),
        "device": plan.describe(),
    }
