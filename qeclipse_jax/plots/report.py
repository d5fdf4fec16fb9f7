"""The set of figures that the commands write for a sweep."""

from functools import partial
from pathlib import Path

import xarray as xr

from .._core.checks import warn_ignored
from .canvas import chosen, save
from .eclipses import phase_diagram, probabilities
from .transitions import probability, tau_min

_MOST_DELTAS = 8  # beyond this many, only evenly spaced δ get a figure unasked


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
) -> list[Path]:
    for flag, value in (("--sigma", sigma), ("--m", m)):
        if value is not None and "p_delta_min" not in ds:
            warn_ignored(flag, "it is for a figure of true eclipses, and this sweep decided none")
    every = ds.delta.values
    deltas = every[:: -(-every.size // _MOST_DELTAS)]
    if delta is not None:
        deltas = [chosen(ds, "delta", delta, delta)]
    suffix = "" if quantile is None else f"_quantile{quantile:g}"
    figures = {f"fig2a{suffix}": partial(tau_min, ds, quantile=quantile, theory=theory)}
    for value in deltas:
        suffix = f"_delta{value:g}" if every.size > 1 else ""
        if "bits" not in ds.attrs:
            figures[f"fig2b{suffix}"] = partial(probability, ds, delta=value, theory=theory)
        if "p_delta_min" in ds:
            figures[f"probabilities{suffix}"] = partial(probabilities, ds, delta=value, sigma=sigma)
    if "p_delta_min" in ds:
        figures["phase"] = partial(phase_diagram, ds, m=m)
    folder.mkdir(parents=True, exist_ok=True)
    return [save(draw, folder / f"sweep_{name}.{kind}") for name, draw in figures.items()]
