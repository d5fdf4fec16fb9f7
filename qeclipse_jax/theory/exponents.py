"""How the width of a transition falls with n: a power law, with an interval by the bootstrap.

The *width* is the distance between the quartiles of the trials' critical gaps. Its log has about
the same variance at every n, so plain least squares fits it against log n. Trials of one number
share a key at every n, and may be correlated, so a resample takes the same trials at each.
"""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..io.settings import OTHERS, each_n, one_experiment, settings_of
from . import sweeps
from .bootstrap import Bootstrap

if TYPE_CHECKING:  # the formulas beside this file should not wait for xarray to load
    import pandas as pd
    import xarray as xr

LEAST_VALUES_OF_N = 3  # a line goes through any two
LEAST_TRIALS = 50  # the fewest at which the coverage was measured
_BAD_FIT = 0.01  # the p-value below which a power law is rejected
# The settings that must be the same at every n. The others follow n, or change no law.
_QUESTION = ("radii", "ensemble", "noise")


class BadFit(UserWarning):
    """A power law does not describe the widths."""


class PowerLaw(NamedTuple):
    """The fit at one grid point: width = exp(`intercept`)·n^`exponent`."""

    widths: np.ndarray  # over n
    widths_low: np.ndarray
    widths_high: np.ndarray
    median: float  # at the largest n
    intercept: float
    exponent: float
    low: float
    high: float
    misfit: float
    p_value: float

    @property
    def fits(self) -> bool:
        return bool(self.p_value >= _BAD_FIT)


def scaling(
    ds: xr.Dataset, *, confidence: float = 0.95, resamples: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """Fit the width of a transition as a power of n, for each ratio m/n and each δ.

    The width is the distance between the quartiles of the trials' critical gaps, or distances. The
    interval is for the exponent that endless trials would give at the same n. It comes from the
    bootstrap, so its confidence is approximate: the manual gives the measured coverage. It allows
    for any gaps within the brackets, so solves that did not converge can only widen it.

    The interval does not say that the law is right. A row whose widths lie further from the line
    than sampling error explains has `fits` false, and gets a warning. So does a row that has no
    exponent, because a width is zero, infinite or unknown.

    Args:
        ds: a transition over three n or more, with at least 50 trials. It may be a selection, or
            have been joined along n.
        confidence: the nominal level of each interval.
        resamples: how many times to resample the trials.
        seed: of the resampling.

    Returns:
        A table with a row for each `ratio`, or else each `m`, and each `delta`. It has the `median`
        and the `width` at the largest n, and the `width_exponent`, with its interval from
        `width_exponent_low` to `width_exponent_high`. `misfit` is the root mean square error in
        log₂ of the width, `p_value` is the share of resamples whose errors alone are as large, and
        `fits` is whether that is at least 0.01.
    """
    import pandas as pd

    if not {"p_bar", "contour"} & set(getattr(ds, "data_vars", ())):
        raise TypeError("ds must be a dataset that transition or load returned")
    if not sweeps.is_transition(ds):
        raise ValueError("scaling needs the critical gaps of a transition, and this is a sweep")
    if (reason := obstacle(ds)) is not None:
        raise ValueError(reason)
    laws = power_laws(ds, Bootstrap.checked(confidence, resamples, seed))
    axis = rows_axis(ds)
    table = pd.DataFrame(
        {
            axis: rows,
            "delta": delta,
            "median": law.median,
            "width": law.widths[-1],
            "width_exponent": law.exponent,
            "width_exponent_low": law.low,
            "width_exponent_high": law.high,
            "misfit": law.misfit,
            "p_value": law.p_value,
            "fits": law.fits,
        }
        for (rows, delta), law in laws.items()
    )
    for (rows, delta), law in laws.items():
        if not law.fits:
            where = f"at {axis} = {rows:g} and delta = {delta:g}"
            warnings.warn(f"{where}, {_fault_of(law)}", BadFit, stacklevel=2)
    return table


def _fault_of(law: PowerLaw) -> str:
    """In words, why it does not fit."""
    if np.isnan(law.exponent):
        return "there is no exponent, since a width is zero, infinite or unknown"
    return f"a power law fits the widths badly (p = {law.p_value:.2g}); try larger n"


def rows_axis(ds: xr.Dataset) -> str:
    """What stays the same as n grows."""
    return "ratio" if "ratio" in ds.coords else "m"


def obstacle(ds: xr.Dataset) -> str | None:
    """Why no exponent can be fitted to this transition, or None if one can."""
    count = len(np.unique(ds.n))
    if count < LEAST_VALUES_OF_N:
        return f"an exponent needs at least {LEAST_VALUES_OF_N} values of n, and this has {count}"
    trials = _shared_trials(ds).sizes.get("trial", 0)
    if trials < LEAST_TRIALS:
        return f"an exponent needs at least {LEAST_TRIALS} trials at each n, and this has {trials}"
    return None


def _shared_trials(ds: xr.Dataset) -> xr.Dataset:
    """Runs of different lengths may have been joined, which leaves NaN for the trials they lack."""
    if "trial" not in ds.dims or "converged" not in ds:
        return ds
    was_run = ds.converged.notnull()
    at_each_n = was_run.any([name for name in was_run.dims if name not in ("n", "trial")])
    return ds.isel(trial=at_each_n.all([name for name in at_each_n.dims if name == "n"]).values)


def power_laws(ds: xr.Dataset, bootstrap: Bootstrap) -> dict[tuple[Any, float], PowerLaw]:
    """For each ratio or m, and each δ."""
    _check_one_question(ds)

    axis = rows_axis(ds)
    ds = _shared_trials(ds).sortby("n")
    bounds = []
    for bound in sweeps.critical_bounds(ds):
        bound = bound.expand_dims([name for name in (axis, "delta") if name not in bound.dims])
        bounds.append(bound.transpose(axis, "delta", "trial", "n").values.astype(float))
    brackets = np.stack(bounds, axis=-2)
    return {
        (rows, delta): _power_law(ds.n.values, brackets[i, j], bootstrap)
        for i, rows in enumerate(np.ravel(ds[axis]).tolist())
        for j, delta in enumerate(np.ravel(ds.delta).tolist())
    }


def _check_one_question(ds: xr.Dataset) -> None:
    if "n" not in ds.dims or not ds.indexes["n"].is_unique:
        raise ValueError("this dataset must have an axis n, which holds each n once")
    if OTHERS not in ds.coords:  # it was made by hand
        return
    first, *others = (settings_of(one_experiment(part)) for part in each_n(ds))
    # Many classes are named by their number, which may grow with n.
    for name in _QUESTION if first["classes"] else (*_QUESTION, "sets"):
        if any(other[name] != first[name] for other in others):
            raise ValueError(f"this dataset joins transitions that differ in their {name}")


def _quantiles(values: np.ndarray, levels: Any) -> np.ndarray:
    """Over the first axis. Each is one of the values, so an infinite one spoils no other."""
    return np.quantile(values, levels, axis=0, method="inverted_cdf")


def _log_widths(brackets: np.ndarray) -> np.ndarray:
    """From brackets over (trial, end, n): that of the upper ends, the least and the greatest."""
    (first_low, first_high), (third_low, third_high) = _quantiles(brackets, [0.25, 0.75])
    widths = [third_high - first_high, third_low - first_high, third_high - first_low]
    return np.log(np.maximum(widths, 0))


@np.errstate(divide="ignore", invalid="ignore")  # widths may be zero or infinite
def _power_law(n: np.ndarray, brackets: np.ndarray, bootstrap: Bootstrap) -> PowerLaw:
    """From the brackets over (trial, end, n)."""
    log_n = np.log(n)
    centered = log_n - log_n.mean()
    weights = centered / (centered @ centered)  # the slope is their product with the log widths

    def squared_error(log_widths: np.ndarray) -> np.ndarray:
        trend = np.multiply.outer(log_widths @ weights, centered)
        return np.var(log_widths - trend, axis=-1)

    observed, _, _ = _log_widths(brackets)
    resampled = np.concatenate(list(bootstrap.of(brackets, _log_widths)))
    usual, least, most = np.moveaxis(resampled, 1, 0)
    tail = (1 - bootstrap.confidence) / 2

    def lowest(values: np.ndarray) -> np.ndarray:
        """A resample with no value counts as lying beyond the end."""
        return _quantiles(np.where(np.isnan(values), -np.inf, values), tail)

    def highest(values: np.ndarray) -> np.ndarray:
        return -lowest(-values)

    # The slope is least if the widths are greatest at small n and least at large n.
    is_large = weights > 0
    exponent = float(observed @ weights) if np.isfinite(observed).all() else np.nan
    # About the observed widths, the resamples scatter as those would about a true power law.
    is_as_far = ~(squared_error(usual - observed) < squared_error(observed))
    return PowerLaw(
        widths=np.exp(observed),
        widths_low=np.exp(lowest(least)),
        widths_high=np.exp(highest(most)),
        median=float(_quantiles(brackets[:, 1, -1], 0.5)),
        intercept=float(observed.mean() - exponent * log_n.mean()),
        exponent=exponent,
        low=float(lowest(np.where(is_large, least, most) @ weights)),
        high=float(highest(np.where(is_large, most, least) @ weights)),
        misfit=float(np.sqrt(squared_error(observed)) / np.log(2)),
        p_value=np.nan if np.isnan(exponent) else float(is_as_far.mean()),
    )
