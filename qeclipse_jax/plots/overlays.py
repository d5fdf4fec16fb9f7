"""The theory, drawn over Figure 2."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .._core.checks import warn_ignored
from ..theory import critical_applies, critical_measurements, fits
from .canvas import UNLABELLED

# The styles of a fitted rule, and of the critical number of rows m*.
_RULE: dict = {"color": "#c2185b", "linestyle": "--", "linewidth": 1, "zorder": 2.8}
_CRITICAL: dict = {"color": "#ff7f0e", "linewidth": 2, "zorder": 2.9}


def _fine_sigmas(values: xr.DataArray) -> np.ndarray:
    """Enough σ, over the sweep's range, for a smooth curve."""
    return np.geomspace(values.sigma.values[0], values.sigma.values[-1], 200)


def _draw_curve(ax: Axes, m: np.ndarray, n: int, sigma: np.ndarray, **style: Any) -> None:
    """Draw m against σ where m is positive, and keep the limits of the map."""
    x = np.log2(np.where(m > 0, m, np.nan) / n)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    ax.plot(x, np.log2(sigma), **style)
    ax.set(**limits)


def check_theory(ds: xr.Dataset) -> None:
    """Refuse a sweep that the formulas do not describe. Call it before anything is drawn."""
    ensemble = ds.attrs.get("ensemble", "gaussian")
    if ensemble != "gaussian":
        raise ValueError(f"the theory is for Gaussian matrices, and this sweep's are {ensemble}")
    if "radii" not in ds.attrs:
        raise ValueError("the theory is for balls that lie sigma apart, and this sweep has sets")
    if ds.m.size == 1 or ds.sigma.size == 1:
        raise ValueError(
            "the theory is drawn over a plane, which needs two m and two sigma or more"
        )


def level_curves(ax: Axes, tau: xr.DataArray) -> None:
    """Over Figure 2a, the paper's rule m = K·δ²n/σ² with K fitted, for five values of δ."""
    fit = fits.fit_level_curves(tau)
    if fit is None:
        warn_ignored("theory", "no margin here is above zero, so there is no rule to fit")
        return
    (constant,) = fit.constants
    sigma = _fine_sigmas(tau)
    n = tau.n.item()

    top = int(np.log2(tau.max().item()))
    label = rf"$m = {constant:.3g}\,\delta^2 n/\sigma^2$, at "
    label += rf"$\log_2 \delta = {top - 8}, {top - 6}, \ldots, {top}$"
    for log_delta in range(top - 8, top + 1, 2):
        rows = constant * 4.0**log_delta * n / sigma**2
        _draw_curve(ax, rows, n, sigma, label=label, **_RULE)
        label = UNLABELLED  # one entry in the legend serves all five


def transition(ax: Axes, ds: xr.Dataset, delta: float) -> None:
    """Over Figure 2b, m* and the paper's curves of equal probability, with fitted constants."""
    sigma = _fine_sigmas(ds.p_bar.sel(delta=delta))
    n = ds.n.item()

    fit = fits.fit_iso_probability(ds, delta)
    if fit is not None:
        c, big_c = fit.constants
        label = rf"$m - {c:.3g}\,(r^2 + \delta^2)n/\sigma^2 = {big_c:.3g}\,\log(1/\eta)$"
        for level in fits.PROBABILITY_LEVELS:
            rows = fits.iso_probability(ds, delta, fit.constants, sigma, level)
            _draw_curve(ax, rows, n, sigma, label=label, **_RULE)
            label = UNLABELLED

    balls = {"n": n, "sigma": sigma, "radii": ds.attrs["radii"], "delta": delta}
    critical = critical_measurements(**balls)
    applies = critical_applies(**balls)
    if applies.any():
        rows = np.where(applies, critical, 0)
        _draw_curve(ax, rows, n, sigma, linestyle="-", label="$m^*$", **_CRITICAL)
    if not applies.all():
        rows = np.where(applies, 0, critical)
        _draw_curve(ax, rows, n, sigma, linestyle=":", label="$m^*$, out of its range", **_CRITICAL)
