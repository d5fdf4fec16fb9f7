"""Reading a sweep: whether the theory describes it, and choosing a slice of its grid."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._core.checks import check_rank
from ..io.settings import one_experiment
from ..io.upgrade import upgraded_dataset

if TYPE_CHECKING:  # the formulas beside this file should not wait for xarray to load
    import xarray as xr

PREDICTED = "m_predicted"  # the variable of a transition that holds the prediction
_GRID = ("m", "sigma", "delta", "level")
_MOST_LISTED = 12  # values of an axis, in an error message


def is_transition(ds: xr.Dataset) -> bool:
    return "contour" in ds


def has_sets(ds: xr.Dataset) -> bool:
    """Whether the classes are a user's. A transition then has distances between their centres."""
    return "sets" in ds.attrs


def critical_bounds(ds: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
    """Of a transition: the lower and the upper bound on each trial's critical gap or distance."""
    name = "distance_star" if "distance_star" in ds else "sigma_star"
    if name not in ds or f"{name}_lower" not in ds:
        raise ValueError("this selection of the transition has lost its trials")
    return ds[f"{name}_lower"], ds[name]


def check_is_sweep(ds: xr.Dataset, name: str) -> None:
    """Refuse a transition for the function of this name, which reads margins."""
    if is_transition(ds):
        raise ValueError(f"{name} needs the margins of a sweep, and this is a transition")


def margin_separates(ds: xr.Dataset) -> bool:
    """Whether a wide margin keeps the classes apart, as it does under the paper's quantiser."""
    return "bits" not in ds.attrs and "quantiser" not in ds.attrs


def check_two_balls(ds: xr.Dataset) -> None:
    """Refuse a sweep whose margins the theory does not describe."""
    ensemble = ds.attrs.get("ensemble", "gaussian")
    if ensemble != "gaussian":
        raise ValueError(f"the theory is for Gaussian matrices, and this sweep's are {ensemble}")
    if ds.attrs.get("classes", 2) > 2:
        count = ds.attrs["classes"]
        raise ValueError(f"the theory is for two balls, and this sweep has {count} classes")
    if "radii" not in ds.attrs:
        raise ValueError("the theory is for balls that lie sigma apart, and this sweep has sets")
    if ds.m.size == 1 or ds.sizes.get("sigma") == 1:
        raise ValueError("the theory is fitted over a plane, which needs two m and two sigma")


def check_papers_sensor(ds: xr.Dataset) -> None:
    """Refuse a sweep in which τ > δ is not what keeps the classes apart."""
    if not margin_separates(ds):
        other = "bits" if "bits" in ds.attrs else "another quantiser"
        raise ValueError(f"the theory is for an unbounded range, and this sweep has {other}")
    if "noise" in ds.attrs:
        raise ValueError(f"the theory has no noise, and this sweep's is {ds.attrs['noise']:g}")


def checked_quantile(ds: xr.Dataset, quantile: float) -> float:
    """Return a quantile that can be taken of this sweep's margins, or refuse it."""
    check_rank("quantile", quantile, 0)
    if not 0 <= quantile <= 1:
        raise ValueError(f"quantile must lie between 0 and 1, got {quantile:g}")
    if "tau" not in ds:
        raise ValueError("a quantile needs every trial, and this sweep kept only counts")
    return float(quantile)


def with_axes(ds: xr.Dataset) -> xr.Dataset:
    """One experiment, with every axis of its grid present and ascending, and with true attributes.

    It may be a selection such as `ds.sel(m=64)`, or may have been joined from parts of the grid.
    """
    ds = one_experiment(upgraded_dataset(ds))
    dropped = [name for name in _GRID if name in ds.coords and name not in ds.dims]
    ds = ds.expand_dims(dropped)
    if "level" in dropped:  # only the contours have that axis
        others = [name for name in ds.data_vars if not str(name).startswith("contour")]
        ds = ds.assign(ds[others].isel(level=0, drop=True))
    _check_joins(ds)
    if "converged" in ds and "trial" in ds.dims:  # a longer sweep that it was joined with left NaN
        ds = ds.dropna("trial", how="all", subset=["converged"])
    unsorted = [
        name for name in _GRID if name in ds.dims and not ds.indexes[name].is_monotonic_increasing
    ]
    return ds.sortby(unsorted) if unsorted else ds


def _check_joins(ds: xr.Dataset) -> None:
    """Refuse joined sweeps whose entries and counts do not make up one grid."""
    if "count_unconverged" in ds and "trial" in ds.count_unconverged.dims:
        raise ValueError("this dataset joins sweeps along trial, so its counts are not its trials'")
    for axis in set(_GRID).intersection(ds.dims):
        if not ds.indexes[axis].is_unique:
            raise ValueError(
                f"this dataset holds some {axis} twice; use .drop_duplicates({axis!r})"
            )


def chosen(ds: xr.Dataset, name: str, value: float | None, default: float) -> float:
    """The grid's own value for `value` along the dimension `name`, or `default` for None."""
    if value is None:
        return default
    check_rank(name, value, 0)
    axis = ds[name].values
    matches = axis[np.isclose(axis, value, rtol=1e-5, atol=0)]
    if matches.size == 0:
        listed = ", ".join(f"{point:g}" for point in axis[:_MOST_LISTED])
        if axis.size > _MOST_LISTED:
            listed += ", ..."
        raise ValueError(f"{name} = {value:g} is not in this sweep, which has {listed}")
    return matches[0].item()
