"""The paper's two rules for the number of rows, and their constants by least squares in log₂ m.

The rule of *level curves*, m = K·δ²n/σ², is fitted to a margin in each cell of a sweep's grid. The
rule of *equal probability*, m = c(r² + δ²)n/σ² + C·log(1/η), is fitted to five contours of p̄_δ.

Each array over the grid has the axes (σ, m) last. Any axes before them are fitted one by one, which
is how the bootstrap fits many resamples at once. A fit with too little to rest on is NaN.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .critical import critical_applies, critical_measurements

if TYPE_CHECKING:  # the formulas beside this file should not wait for xarray to load
    import xarray as xr

PROBABILITY_LEVELS = (0.25, 0.5, 0.75, 0.9, 0.95)  # the contours of the paper's Figure 2b
_LEAST_POINTS = 3  # on those contours, for a fit of two constants
_NEGLIGIBLE_BITS = 40  # a term that is 2⁻⁴⁰ of the other one has no effect on the fit
_GRID_POINTS = 9  # a round keeps two of the 8 intervals, so it narrows the search fourfold
_ROUNDS = 13


class LevelCurveFit(NamedTuple):
    """K, and the root mean square error in log₂ m."""

    K: np.ndarray
    misfit: np.ndarray


class EqualProbabilityFit(NamedTuple):
    """c and C, and the root mean square error in log₂ m."""

    c: np.ndarray
    C: np.ndarray
    misfit: np.ndarray


def over_grid(values: xr.DataArray) -> np.ndarray:
    """The values, with the axes (σ, m) last."""
    return values.transpose(..., "sigma", "m").values


def _mean_and_deviation(values: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Over the last two axes, leaving out NaN. Both are NaN where fewer than `least` remain."""
    count = np.isfinite(values).sum(axis=(-2, -1))
    count = np.where(count >= least, count, np.nan)
    mean = np.nansum(values, axis=(-2, -1)) / count
    squares = np.square(values - mean[..., None, None])
    return mean, np.sqrt(np.nansum(squares, axis=(-2, -1)) / count)


def fit_level_curves(ds: xr.Dataset, tau: np.ndarray) -> LevelCurveFit:
    """K in m = K·δ²n/σ², with each cell's margin τ taken as δ where it is positive."""
    delta = np.where(tau > 0, tau, np.nan).astype(float)
    sigma = ds.sigma.values[:, None]
    log_constants = np.log2(ds.m.values * sigma**2 / (delta**2 * ds.n.item()))
    mean, deviation = _mean_and_deviation(log_constants, least=1)
    return LevelCurveFit(K=2**mean, misfit=deviation)


def _crossings(ds: xr.Dataset, p_bar: np.ndarray, level: float) -> np.ndarray:
    """For each σ, the log₂ m at which p̄ first reaches the level. NaN if that is off the grid."""
    crosses = (p_bar[..., 0] < level) & (p_bar[..., -1] >= level)
    after = (p_bar >= level).argmax(axis=-1)
    before = after - 1
    p_after = np.take_along_axis(p_bar, after[..., None], axis=-1)[..., 0]
    p_before = np.take_along_axis(p_bar, before[..., None], axis=-1)[..., 0]

    rise = np.where(crosses, p_after - p_before, np.nan)
    fraction = (level - p_before) / rise
    log_m = np.log2(ds.m.values)
    return log_m[before] + fraction * (log_m[after] - log_m[before])


def geometry_term(ds: xr.Dataset, delta: float, sigma: np.ndarray) -> np.ndarray:
    """(r² + δ²)n/σ², which c multiplies."""
    r = sum(ds.attrs["radii"])
    return (r**2 + delta**2) * ds.n.item() / sigma**2


def fit_equal_probability(ds: xr.Dataset, delta: float, p_bar: np.ndarray) -> EqualProbabilityFit:
    """c and C in m = c(r² + δ²)n/σ² + C·log(1/η), on the contours where p̄ is 1 − η."""
    log_m = np.stack([_crossings(ds, p_bar, level) for level in PROBABILITY_LEVELS], axis=-1)
    geometry = geometry_term(ds, delta, ds.sigma.values)[:, None]
    tail = -np.log1p(-np.array(PROBABILITY_LEVELS))

    def at_ratio(log_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Once C/c is given, the best log₂ c is a mean, and the misfit a standard deviation."""
        shape = geometry + 2 ** log_ratio[..., None, None] * tail
        return _mean_and_deviation(log_m - np.log2(shape), least=_LEAST_POINTS)

    # So only log₂(C/c) is searched for: on a grid, and then on a finer one about its best point.
    low = np.full(p_bar.shape[:-2], np.log2(geometry.min()) - _NEGLIGIBLE_BITS)
    high = np.full(p_bar.shape[:-2], np.log2(geometry.max()) + _NEGLIGIBLE_BITS)
    for _ in range(_ROUNDS):
        _, misfits = at_ratio(np.linspace(low, high, _GRID_POINTS))
        best = np.clip(misfits.argmin(axis=0), 1, _GRID_POINTS - 2)
        step = (high - low) / (_GRID_POINTS - 1)
        high = low + (best + 1) * step
        low = low + (best - 1) * step

    log_ratio = np.asarray((low + high) / 2)
    log_c, misfit = at_ratio(log_ratio)
    return EqualProbabilityFit(c=2**log_c, C=2 ** (log_c + log_ratio), misfit=misfit)


def critical_misfit(ds: xr.Dataset, delta: float, in_range_only: bool) -> float:
    """The misfit of m*, which has nothing to fit, against the contour p̄ = ½."""
    log_m = _crossings(ds, over_grid(ds.p_bar.sel(delta=delta)), 0.5)
    balls = {"n": ds.n.item(), "sigma": ds.sigma.values, "radii": ds.attrs["radii"], "delta": delta}
    errors = np.log2(critical_measurements(**balls)) - log_m
    if in_range_only:
        errors = errors[critical_applies(**balls)]
    return float(np.sqrt(np.nanmean(np.square(errors))))
