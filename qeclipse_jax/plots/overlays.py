"""The theory, drawn over Figure 2."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .._core.checks import warn_ignored
from ..theory import critical_applies, critical_measurements, fits

_RULE: dict = {"color": "#c2185b", "linestyle": "--", "linewidth": 1, "zorder": 2.8}
_CRITICAL: dict = {"color": "#ff7f0e", "linewidth": 2, "zorder": 2.9}


def _sigmas(values: xr.DataArray) -> np.ndarray:
    return np.geomspace(values.sigma.values[0], values.sigma.values[-1], 200)


def _curve(ax: Axes, m: np.ndarray, n: int, sigma: np.ndarray, **style: Any) -> None:
    x = np.log2(np.where(m > 0, m, np.nan) / n)
    view = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    ax.plot(x, np.log2(sigma), **style)
    ax.set(**view)


def check_theory(ds: xr.Dataset) -> None:
    """Refuse a sweep that the formulas do not describe. Call it before anything is drawn."""
    law = ds.attrs.get("ensemble", "gaussian")
    if law != "gaussian":
        raise ValueError(f"the theory is for Gaussian matrices, and this sweep's are {law}")
    if "radii" not in ds.attrs:
        raise ValueError("the theory is for balls that lie sigma apart, and this sweep has sets")
    if ds.m.size == 1 or ds.sigma.size == 1:
        raise ValueError(
            "the theory is drawn over a plane, which needs two m and two sigma or more"
        )


def level_curves(ax: Axes, tau: xr.DataArray) -> None:
    sigma, n, fit = _sigmas(tau), tau.n.item(), fits.fit_level_curves(tau)
    if fit is None:
        warn_ignored("theory", "no margin here is above zero, so there is no rule to fit")
        return
    top = int(np.log2(tau.max().item()))
    label = rf"$m = {fit.constants[0]:.3g}\,\delta^2 n/\sigma^2$, at "
    label += rf"$\log_2 \delta = {top - 8}, {top - 6}, \ldots, {top}$"
    for level in range(top - 8, top + 1, 2):
        _curve(ax, fit.constants[0] * 4.0**level * n / sigma**2, n, sigma, label=label, **_RULE)
        label = "_"


def transition(ax: Axes, ds: xr.Dataset, delta: float) -> None:
    sigma, n = _sigmas(ds.p_bar.sel(delta=delta)), ds.n.item()
    if fit := fits.fit_iso_probability(ds, delta):
        c, big_c = fit.constants
        label = rf"$m - {c:.3g}\,(r^2 + \delta^2)n/\sigma^2 = {big_c:.3g}\,\log(1/\eta)$"
        for level in fits.PROBABILITY_LEVELS:
            rows = fits.iso_probability(ds, delta, fit.constants, sigma, level)
            _curve(ax, rows, n, sigma, label=label, **_RULE)
            label = "_"
    balls = {"n": n, "sigma": sigma, "radii": ds.attrs["radii"], "delta": delta}
    rows, applies = critical_measurements(**balls), critical_applies(**balls)
    for where, dashes, label in (
        (applies, "-", "$m^*$"),
        (~applies, ":", "$m^*$, out of its range"),
    ):
        if where.any():
            _curve(ax, np.where(where, rows, 0), n, sigma, ls=dashes, label=label, **_CRITICAL)
