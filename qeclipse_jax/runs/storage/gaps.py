"""A transition as an `xarray.Dataset`: each trial's critical gap, and their quantiles.

Of N trials, the number whose σ* lies below the true quantile at the level p is binomial with
chance p. The interval of a contour runs between the two ranks that leave at most 2.5% of that law
on each side. Its lower end is taken from the trials' lower bounds and its upper end from their
upper bounds, so a bracket that has not converged can only widen it.

For a user's classes, the critical distance d* between their centres takes the place of σ*.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ...io.formats import TRANSITION
from ...io.settings import Settings
from ...theory.sweeps import PREDICTED, critical_bounds, has_sets
from ..confidence import clopper_pearson, quantile_interval, quantile_rank
from ..tally import Tally
from .dataset import CONFIDENCE, with_settings

_GRID = ("m", "delta")
_CONVERGED = {"converged": "whether the bracket met the tolerance"}
_GAP_ENTRIES = {
    "sigma_star": "certified upper bound on the critical gap; tau > {threshold} at any wider gap",
    "sigma_star_lower": "certified lower bound on the critical gap",
    "steps": "solver steps",
} | _CONVERGED
_DISTANCE_ENTRIES = {
    "distance_star": "certified upper bound on the critical distance between the centres; "
    "tau > {threshold} at any greater one",
    "distance_star_lower": "certified lower bound on the critical distance",
} | _CONVERGED
_CONTOURS = {
    "contour": "the {length} beyond which this share of the trials has tau > {threshold}",
    "contour_low": "lower end of the interval of the true contour",
    "contour_high": "upper end of the interval of the true contour",
}


def _entries(settings: Settings) -> dict[str, str]:
    return _GAP_ENTRIES if settings["sets"] is None else _DISTANCE_ENTRIES


def entry_names(settings: Settings) -> list[str]:
    return list(_entries(settings))


def total_names(_: Settings) -> list[str]:
    return ["count_unconverged"]


def _described(meaning: str, noise: float, length: str = "gap") -> dict[str, str]:
    threshold = "delta + 2 noise" if noise > 0 else "delta"
    return {"description": meaning.format(threshold=threshold, length=length)}


def to_dataset(settings: Settings, tally: Tally, device: str) -> xr.Dataset:
    """The trials alone. `with_contours` completes it."""
    coords = {name: np.array(settings[name]) for name in _GRID}
    coords["trial"] = np.arange(tally.trials.start, tally.trials.stop)
    variables = {}
    for name, meaning in _entries(settings).items():
        values = np.moveaxis(tally.entries[name], 0, -1)
        description = _described(meaning, settings["noise"])
        variables[name] = xr.Variable((*_GRID, "trial"), values, description)
    variables["count_unconverged"] = xr.Variable(_GRID, tally.totals["count_unconverged"])
    ds = xr.Dataset(variables, coords)
    return with_settings(ds, TRANSITION, settings, len(tally.trials), device)


def with_contours(ds: xr.Dataset, levels: Sequence[float]) -> xr.Dataset:
    """With the contours at these levels, in the place of any that it had."""
    bounds = critical_bounds(ds)
    trials = ds.sizes["trial"]
    middle = [quantile_rank(level, trials) for level in levels]
    low, high = np.transpose([quantile_interval(level, trials, CONFIDENCE) for level in levels])

    def by_rank(gaps: xr.DataArray) -> np.ndarray:
        in_order = np.sort(gaps.values, axis=-1)
        # A trial whose Φ was not finite could lie anywhere, so it leaves every rank unknown.
        in_order[np.isnan(in_order).any(axis=-1)] = np.nan
        return np.pad(in_order, [(0, 0), (0, 0), (1, 1)], constant_values=(-np.inf, np.inf))

    # Each end takes the side of the brackets that can only widen the interval.
    lower, upper = map(by_rank, bounds)
    contours = {
        "contour": upper[..., middle],
        "contour_low": lower[..., low],
        "contour_high": upper[..., high],
    }
    noise = ds.attrs.get("noise", 0)
    length = "distance" if has_sets(ds) else "gap"
    variables = {
        name: xr.Variable((*_GRID, "level"), contours[name], _described(meaning, noise, length))
        for name, meaning in _CONTOURS.items()
    }
    return (
        ds.drop_dims("level", errors="ignore").assign_coords(level=list(levels)).assign(variables)
    )


def shares_at(ds: xr.Dataset, sigma: Sequence[float]) -> xr.Dataset:
    """`p_bar` and its interval over (m, δ, σ), as a sweep of the same trials would count them."""
    gaps = xr.DataArray(np.array(sigma, float), dims="sigma", coords={"sigma": list(sigma)})
    _, critical = critical_bounds(ds)
    count = (critical < gaps).sum("trial")
    low, high = clopper_pearson(count.values, ds.sizes["trial"], CONFIDENCE)
    shares = {
        "p_bar": count / ds.sizes["trial"],
        "p_bar_low": count.copy(data=low),
        "p_bar_high": count.copy(data=high),
    }
    return xr.Dataset(shares, attrs=ds.attrs)


def summary(ds: xr.Dataset) -> pd.DataFrame:
    """One row for each (m, δ, level)."""
    table = ds.drop_dims("trial").to_dataframe(dim_order=(*_GRID, "level")).reset_index()
    predicted = [PREDICTED] if PREDICTED in ds else []
    return table[["n", *_GRID, "level", "trials", *_CONTOURS, "count_unconverged", *predicted]]
