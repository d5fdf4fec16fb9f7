"""The largest experiments that are run. Anything larger is refused before any work is done."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.checks import check_count
from .._core.memory import machine_bytes
from ..sensors.ensembles import Gaussian
from .experiment import Experiment
from .memory import least_bytes

MAX_ROWS = 2**29  # the table of draws has no room for more
MAX_DRAWN_N = 2**30  # likewise
MAX_REDUCED_N = 10**12
MAX_GRID_POINTS = 10**6  # of the (m, σ, δ) grid, and of a measure's values in one trial
MAX_VALUES_OF_N = 256  # in one call; each compiles a program of its own
MAX_MEASURED_ROWS = 256  # values of m, each of which compiles a measure again
MAX_TRIALS = 2**31 - 1
MAX_KEPT_BYTES = 2**31
MIN_LENGTH = 1e-12  # of σ, δ and any noise
MAX_LENGTH = 1e12  # of σ, δ, the radii and the noise


def check_lengths(name: str, values: Sequence[float], least: float = MIN_LENGTH) -> None:
    for value in (min(values), max(values)):
        if not least <= value <= MAX_LENGTH:
            raise ValueError(
                f"{name} must lie between {least:g} and {MAX_LENGTH:g}, got {value:g}; "
                "scale sigma, radii, delta and noise together"
            )


def check_grid_points(count: int) -> None:
    if count > MAX_GRID_POINTS:
        raise ValueError(
            f"the grid has {count:,} points, and the limit is "
            f"{MAX_GRID_POINTS:,}; split it into several sweeps"
        )


def most_rows(experiment: Experiment) -> int:
    """The most rows that fit in memory, as a power of two, to which a search pads its m."""
    rows = 1
    while rows < MAX_ROWS and least_bytes(experiment, 2 * rows) <= machine_bytes():
        rows *= 2
    return rows


def check_matrix(experiment: Experiment, rows: int) -> None:
    """Refuse a Φ with this many rows if a trial would not fit in this machine's memory."""
    size = least_bytes(experiment, rows)
    if size > machine_bytes():
        raise ValueError(
            f"a trial with a {rows:,} x {experiment.n:,} matrix would take {size / 2**30:,.1f} "
            f"GiB, and this machine has {machine_bytes() / 2**30:,.1f}; {_remedy(experiment, rows)}"
        )
    if experiment.sampler == "dense":
        check_count("n, with the dense sampler,", experiment.n, most=MAX_DRAWN_N)


def _remedy(experiment: Experiment, rows: int) -> str:
    if experiment.has_balls and experiment.ensemble == Gaussian():
        needs_whole_rows = experiment.effort is not None or experiment.measure is not None
        for sampler in ["reduced"] if needs_whole_rows else ["reduced", "lazy"]:
            if least_bytes(replace(experiment, sampler=sampler), rows) <= machine_bytes():
                return f"the {sampler} sampler (--sampler {sampler}) draws the same law, and fits"
    return "use fewer rows, columns or values of sigma"


def check_measured_rows(count: int) -> None:
    if count > MAX_MEASURED_ROWS:
        raise ValueError(
            f"a measure is compiled once for each m, so it can go with at most "
            f"{MAX_MEASURED_ROWS} values of m, not {count:,}; split them into several sweeps"
        )


def check_measured_values(experiment: Experiment, names: int) -> None:
    values = names * len(experiment.m) * len(experiment.sigma) * len(experiment.delta)
    if values > MAX_GRID_POINTS:
        raise ValueError(
            f"the measure gives {values:,} values over the (m, sigma, delta) grid, and the limit "
            f"is {MAX_GRID_POINTS:,}; split it into several sweeps"
        )


def check_kept_results(experiments: Sequence[Experiment], trials: int) -> None:
    """Refuse to keep every trial's results if they would not fit in memory."""
    size = trials * sum(map(_kept_bytes, experiments))
    remedy = "keep only counts and minima (--keep counts)"
    if experiments[0].kind == "transition":
        remedy = "split the values of m or delta among several transitions"
    if size > MAX_KEPT_BYTES:
        raise ValueError(
            f"{trials:,} trials would take {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_KEPT_BYTES // 2**30} GiB; {remedy}"
        )


def _kept_bytes(experiment: Experiment) -> int:
    """Of one trial."""
    if experiment.keep != "all":
        return 0
    if experiment.kind == "transition":
        # For one m and δ: both bounds, then the steps in an int32 and `converged` in a byte.
        entry_bytes = 2 * np.dtype(experiment.dtype).itemsize + 4 + 1
        return len(experiment.m) * len(experiment.delta) * entry_bytes
    # For one m and σ: tau, lower and upper, then the steps in an int32 and `converged` in a byte.
    entry_bytes = 3 * np.dtype(experiment.dtype).itemsize + 4 + 1
    if experiment.effort is not None:
        entry_bytes += 2 * len(experiment.delta)  # `separated` and `collided`
    if not experiment.classes.is_convex_pair:
        entry_bytes += 8  # `pair`, in two int32
        if experiment.effort is not None:
            entry_bytes += 8 * len(experiment.delta)  # `eclipse_pair`
    if experiment.measure is not None:
        entry_bytes += experiment.measure.bytes_a_grid_point * len(experiment.delta)
    return len(experiment.m) * len(experiment.sigma) * entry_bytes
