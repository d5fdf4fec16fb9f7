"""The set of figures that the commands write for a sweep, a transition or a benchmark."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from .._core.checks import warn_ignored
from ..io.settings import each_n
from ..theory.sweeps import chosen, is_transition, margin_separates, with_axes
from .canvas import has_eclipses, save, save_panels
from .eclipses import phase_diagram, probabilities
from .scaling import contours, widths
from .speed import performance_profile, throughput, work_precision
from .transitions import probability, tau_min

_MOST_DRAWN = 8  # beyond this many, only evenly spaced δ or n get a figure unasked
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
    parts = [with_axes(part) for part in each_n(ds)]
    first = parts[0]
    for flag, value in (("--sigma", sigma), ("--m", m)):
        if value is not None and not has_eclipses(first):
            warn_ignored(flag, "it is for a figure of true eclipses, and this sweep decided none")
    if quantile is not None and is_transition(first):
        warn_ignored("--quantile", "it is for Figure 2a, and a transition has only Figure 2b")
    fits_contours = theory and "noise" not in first.attrs
    if theory and not fits_contours:
        warn_ignored("--theory for Figure 2b", "the paper's contours are for a sweep without noise")
    if delta is None:
        deltas = list(first.delta.values[:: math.ceil(first.delta.size / _MOST_DRAWN)])
    else:
        deltas = [chosen(first, "delta", delta, default=delta)]
    suffixes = {value: f"_delta{value:g}" if first.delta.size > 1 else "" for value in deltas}

    def of_one_n(ds: xr.Dataset) -> Iterator[tuple[str, Any]]:
        """A part of each file's name, with a function that draws on axes."""
        if not is_transition(ds):
            suffix = "" if quantile is None else f"_quantile{quantile:g}"
            yield f"fig2a{suffix}", partial(tau_min, ds, quantile=quantile, theory=theory)
        for value, suffix in suffixes.items():
            if margin_separates(ds):
                yield f"fig2b{suffix}", partial(probability, ds, delta=value, theory=fits_contours)
            if has_eclipses(ds):
                yield f"probabilities{suffix}", partial(probabilities, ds, delta=value, sigma=sigma)
        if has_eclipses(ds):
            yield "phase", partial(phase_diagram, ds, m=m)

    figures = {}
    if len(parts) > 1 and is_transition(first):
        for value, suffix in suffixes.items():
            figures[f"contours{suffix}"] = partial(contours, ds, delta=value)
            figures[f"width{suffix}"] = partial(widths, ds, delta=value)
    for part in parts[:: math.ceil(len(parts) / _MOST_DRAWN)]:
        suffix = f"_n{part.n.item()}" if "n" in ds.dims else ""
        figures |= {name + suffix: draw for name, draw in of_one_n(part)}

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
