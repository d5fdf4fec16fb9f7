"""The paper's two rules, fitted to a sweep of two balls."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from .critical import critical_applies, critical_measurements

PROBABILITY_LEVELS = (0.25, 0.5, 0.75, 0.9, 0.95)  # the contours of the paper's Figure 2b
_LEAST_POINTS = 3  # on those contours, for a fit of two constants


@dataclass(frozen=True)
class Fit:
    """A rule for m, fitted by least squares in log₂ m.

    Attributes:
        constants: the rule's free constants.
        misfit: the root mean square error in log₂ m, so that 1 is a factor of two.
    """

    constants: tuple[float, ...]
    misfit: float


def _root_mean_square(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def fit_level_curves(tau: xr.DataArray) -> Fit | None:
    """K in m = K·δ²n/σ², with each cell's margin τ taken as δ. None if no margin is positive."""
    delta = tau.where(tau > 0).astype(float)
    log_constants = np.log2(tau.m * tau.sigma**2 / (delta**2 * tau.n)).values
    log_constants = log_constants[np.isfinite(log_constants)]
    if log_constants.size == 0:
        return None
    mean = log_constants.mean()
    return Fit((float(2**mean),), _root_mean_square(log_constants - mean))


def crossings(p_bar: xr.DataArray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (m, σ) along the contour p̄ = `level`, where it lies inside the grid.

    For each σ it interpolates linearly in log m, where p̄ first reaches the level.
    """
    p = p_bar.transpose("sigma", "m").values
    crosses = (p[:, 0] < level) & (p[:, -1] >= level)
    p = p[crosses]
    each_sigma = np.arange(len(p))
    after = (p >= level).argmax(axis=1)
    before = after - 1

    rise = p[each_sigma, after] - p[each_sigma, before]
    fraction = (level - p[each_sigma, before]) / rise
    log_m = np.log2(p_bar.m.values)
    m = 2 ** (log_m[before] + fraction * (log_m[after] - log_m[before]))
    return m, p_bar.sigma.values[crosses]


def iso_probability(
    ds: xr.Dataset, delta: float, constants: tuple[float, ...], sigma: np.ndarray, level: float
) -> np.ndarray:
    """m = c(r² + δ²)n/σ² + C·log(1/η), for the `constants` (c, C) and η = 1 − level."""
    geometry_constant, tail_constant = constants
    r = sum(ds.attrs["radii"])
    geometry_term = (r**2 + delta**2) * ds.n.item() / sigma**2
    tail_term = -np.log1p(-level)
    return geometry_constant * geometry_term + tail_constant * tail_term


def fit_iso_probability(ds: xr.Dataset, delta: float) -> Fit | None:
    """(c, C) of `iso_probability`, on five contours. None if they hardly cross the grid."""
    from scipy.optimize import least_squares  # slow to import, and every figure loads this file

    p_bar = ds.p_bar.sel(delta=delta)
    contours = {level: crossings(p_bar, level) for level in PROBABILITY_LEVELS}
    if sum(m.size for m, _ in contours.values()) < _LEAST_POINTS:
        return None

    def errors(log_constants: np.ndarray) -> np.ndarray:
        """The constants are fitted by their logs, which keeps them positive."""
        constants = tuple(np.exp(log_constants))
        ratios = [
            iso_probability(ds, delta, constants, sigma, level) / m
            for level, (m, sigma) in contours.items()
        ]
        return np.log2(np.concatenate(ratios))

    best = least_squares(errors, np.zeros(2), bounds=(-60, 60))
    return Fit(tuple(np.exp(best.x).tolist()), _root_mean_square(best.fun))


def critical_misfit(ds: xr.Dataset, delta: float, in_range_only: bool) -> float:
    """The misfit of m*, which has nothing to fit, against the contour p̄ = ½."""
    m, sigma = crossings(ds.p_bar.sel(delta=delta), 0.5)
    balls = {"n": ds.n.item(), "sigma": sigma, "radii": ds.attrs["radii"], "delta": delta}
    errors = np.log2(critical_measurements(**balls) / m)
    if in_range_only:
        errors = errors[critical_applies(**balls)]
    return _root_mean_square(errors)
