"""The paper's two rules, fitted to a sweep. Misfit is the root mean square error in log₂ m."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from . import critical_applies, critical_measurements

PROBABILITY_LEVELS = (0.25, 0.5, 0.75, 0.9, 0.95)


@dataclass(frozen=True)
class Fit:
    constants: tuple[float, ...]
    misfit: float


def _misfit(log_ratios: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(log_ratios))))


def fit_level_curves(tau: xr.DataArray) -> Fit | None:
    """K in m = K·δ²n/σ², on the cells whose margin, taken as δ, is positive."""
    ratios = np.log2(tau.m * tau.sigma**2 / (tau.where(tau > 0).astype(float) ** 2 * tau.n)).values
    if not (ratios := ratios[np.isfinite(ratios)]).size:
        return None
    return Fit((float(2 ** ratios.mean()),), _misfit(ratios - ratios.mean()))


def crossings(p_bar: xr.DataArray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (m, σ) along the contour p̄ = `level`, where it lies inside the grid."""
    p = p_bar.transpose("sigma", "m").values
    inside = (p[:, 0] < level) & (p[:, -1] >= level)
    p, log_m = p[inside], np.log2(p_bar.m.values)
    rows, after = np.arange(len(p)), (p >= level).argmax(axis=1)
    share = (level - p[rows, after - 1]) / (p[rows, after] - p[rows, after - 1])
    m = 2 ** (log_m[after - 1] + share * (log_m[after] - log_m[after - 1]))
    return m, p_bar.sigma.values[inside]


def iso_probability(
    ds: xr.Dataset, delta: float, constants: tuple[float, ...], sigma: np.ndarray, level: float
) -> np.ndarray:
    """m = c(r² + δ²)n/σ² + C·log(1/η), at η = 1 − level."""
    load = (sum(ds.attrs["radii"]) ** 2 + delta**2) * ds.n.item() / sigma**2
    return constants[0] * load - constants[1] * np.log1p(-level)


def fit_iso_probability(ds: xr.Dataset, delta: float) -> Fit | None:
    """(c, C), on the five contours of Figure 2b."""
    contours = {level: crossings(ds.p_bar.sel(delta=delta), level) for level in PROBABILITY_LEVELS}
    if sum(m.size for m, _ in contours.values()) < 3:
        return None

    def errors(logs: np.ndarray) -> np.ndarray:
        curves = [
            iso_probability(ds, delta, tuple(np.exp(logs)), sigma, level) / m
            for level, (m, sigma) in contours.items()
        ]
        return np.log2(np.concatenate(curves))

    from scipy.optimize import least_squares  # slow to import, and every figure loads this file

    best = least_squares(errors, np.zeros(2), bounds=(-60, 60))
    return Fit(tuple(np.exp(best.x).tolist()), _misfit(best.fun))


def critical_misfit(ds: xr.Dataset, delta: float, in_range_only: bool) -> float:
    """Of m*, which has nothing to fit, against the contour p̄ = ½."""
    m, sigma = crossings(ds.p_bar.sel(delta=delta), 0.5)
    balls = {"n": ds.n.item(), "sigma": sigma, "radii": ds.attrs["radii"], "delta": delta}
    errors = np.log2(critical_measurements(**balls) / m)
    return _misfit(errors[critical_applies(**balls)] if in_range_only else errors)
