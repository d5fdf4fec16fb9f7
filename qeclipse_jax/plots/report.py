"""The set of figures that the commands write for a sweep, a transition or a benchmark."""

import math
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

from .._core.checks import warn_ignored
from ..theory.sweeps import chosen, is_transition, margin_separates, with_axes
from .canvas import has_eclipses, save, save_panels
from .eclipses import phase_diagram, probabilities
from .speed import performance_profile, throughput, work_precision
from .transitions import probability, tau_min

_MOST_DELTAS = 8  # beyond this many, only evenly spaced δ get a figure unasked
BENCH_FIGURES = ("bench", "work_precision", "profile")


def write_figures(
    ds: xr.Dataset,
    folder: Path,
    kind: str,
    *,
    quantile: float | None = None,
    delta: float | None = None,
    sigma: float | None = None,
    m: int | None = None,
    theory: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write a sweep's figures to `folder`, in the format `kind`, and return their paths.

    The keywords are the flags of `qeclipse plot`, and go to the figures that take them.
    """
    ds = with_axes(ds)
    for flag, value in (("--sigma", sigma), ("--m", m)):
        if value is not None and not has_eclipses(ds):
            warn_ignored(flag, "it is for a figure of true eclipses, and this sweep decided none")
    fits_contours = theory and "noise" not in ds.attrs
    if theory and not fits_contours:
        warn_ignored("--theory for Figure 2b", "the paper's contours are for a sweep without noise")
    if delta is None:
        stride = math.ceil(ds.delta.size / _MOST_DELTAS)
        deltas = list(ds.delta.values[::stride])
    else:
        deltas = [chosen(ds, "delta", delta, default=delta)]

    # Each entry maps a part of a file's name to a function that draws on axes.
    figures = {}
    if not is_transition(ds):
        suffix = "" if quantile is None else f"_quantile{quantile:g}"
        figures[f"fig2a{suffix}"] = partial(tau_min, ds, quantile=quantile, theory=theory)
    elif quantile is not None:
        warn_ignored("--quantile", "it is for Figure 2a, and a transition has only Figure 2b")
    for value in deltas:
        suffix = f"_delta{value:g}" if ds.delta.size > 1 else ""
        if margin_separates(ds):
            figures[f"fig2b{suffix}"] = partial(probability, ds, delta=value, theory=fits_contours)
        if has_eclipses(ds):
            figures[f"probabilities{suffix}"] = partial(probabilities, ds, delta=value, sigma=sigma)
    if has_eclipses(ds):
        figures["phase"] = partial(phase_diagram, ds, m=m)

    folder.mkdir(parents=True, exist_ok=True)
    prefix = "transition" if is_transition(ds) else "sweep"
    drawings = {folder / f"{prefix}_{name}.{kind}": draw for name, draw in figures.items()}
    return [save(draw, path, overwrite=overwrite) for path, draw in drawings.items()]


def write_bench_figures(table: pd.DataFrame, folder: Path, kind: str) -> list[Path]:
    """The same for a benchmark, in the folder of its report, which the figures follow."""
    figures = {
        "bench": [partial(throughput, table, shared=one) for one in table["shared"].unique()],
        "work_precision": [
            partial(work_precision, table, case=one) for one in table["case"].unique()
        ],
    }
    single = table[~table["shared"] & (table["batch"] == 1)]
    if not single.empty:
        tols = single["tol"].unique()
        figures["profile"] = [partial(performance_profile, table, tol=tol) for tol in tols]
    return [
        save_panels(draws, folder / f"{name}.{kind}", size=(4.2, 3.8), overwrite=True)
        for name, draws in figures.items()
    ]
