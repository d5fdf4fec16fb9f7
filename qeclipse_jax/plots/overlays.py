"""The theory, drawn over Figure 2."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .._core.checks import warn_ignored
from ..theory import critical_applies, critical_measurements, rules
from ..theory.sweeps import margin_separates
from .canvas import UNLABELLED
from .maps import HALO, point_along

# The styles of a fitted rule, and of the critical number of rows m*.
_RULE: dict = {"color": "#c2185b", "linestyle": "--", "linewidth": 1, "zorder": 2.8}
_CRITICAL: dict = {"color": "#ff7f0e", "linewidth": 2, "zorder": 2.9}
_NAME: dict = {"color": _RULE["color"], "fontsize": 8, "path_effects": HALO, "zorder": 3}
_DASHES = ((0, (1, 1.5)), (0, (3, 2)), (0, (5, 1.5, 1, 1.5)), (0, (9, 2)), "-")  # for each η


def _fine_sigmas(ax: Axes) -> np.ndarray:
    """Enough σ, over the range of the map, for a smooth curve."""
    return 2 ** np.linspace(*ax.get_ylim(), 200)


def _draw_curve(ax: Axes, m: np.ndarray, n: int, sigma: np.ndarray, **style: Any) -> None:
    """Draw m against σ where m is positive, and keep the limits of the map."""
    x = np.log2(np.where(m > 0, m, np.nan) / n)
    limits = {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    ax.plot(x, np.log2(sigma), **style)
    ax.set(**limits)


def _name_curve(
    ax: Axes, m: np.ndarray, n: int, sigma: np.ndarray, text: str, along: float
) -> None:
    """Write `text` at the share `along` of a curve's visible part, from its top, if it has one."""
    x = np.log2(m / n)
    left, right = ax.get_xlim()
    is_visible = (left <= x) & (x <= right)
    from_top = np.column_stack([x, np.log2(sigma)])[is_visible][::-1]
    point = point_along(from_top, along)
    if point is None:
        return
    label_x, _ = point
    # The text reaches towards the middle, so that the frame does not cut it.
    alignment = "left" if label_x < (left + right) / 2 else "right"
    ax.annotate(text, point, ha=alignment, va="center", **_NAME)


def level_curves(ax: Axes, ds: xr.Dataset, tau: np.ndarray) -> None:
    """Over Figure 2a, the paper's rule m = K·δ²n/σ² with K fitted, for five values of δ."""
    constant = rules.fit_level_curves(ds, tau).K
    if np.isnan(constant):
        warn_ignored("theory", "no margin here is above zero, so there is no rule to fit")
        return
    sigma = _fine_sigmas(ax)
    n = ds.n.item()

    # The margins do not depend on the sensor, but only the paper's lets a margin stand for δ.
    stands_for_delta = margin_separates(ds) and "noise" not in ds.attrs
    symbol = r"\delta" if stands_for_delta else r"\tau"
    label = rf"$m = {constant:.3g}\,{symbol}^2 n/\sigma^2$"
    top = int(np.log2(np.nanmax(tau)))
    for log_delta in range(top - 8, top + 1, 2):
        rows = constant * 4.0**log_delta * n / sigma**2
        _draw_curve(ax, rows, n, sigma, label=label, **_RULE)
        _name_curve(ax, rows, n, sigma, rf"${symbol} = 2^{{{log_delta}}}$", along=0.95)
        label = UNLABELLED  # one entry in the legend serves all five


def equal_probability(ax: Axes, ds: xr.Dataset, delta: float) -> None:
    """Over Figure 2b, the paper's curves of equal probability, with fitted constants."""
    sigma = _fine_sigmas(ax)
    n = ds.n.item()

    fit = rules.fit_equal_probability(ds, delta, rules.over_grid(ds.p_bar.sel(delta=delta)))
    if not np.isnan(fit.c):
        label = rf"$m - {fit.c:.3g}\,(r^2 + \delta^2)n/\sigma^2 = {fit.C:.3g}\,\log(1/\eta)$"
        geometry = rules.geometry_term(ds, delta, sigma)
        # The curves run together at a sharp transition, where a name beside one would fit any.
        # So each has its own dashes, and its η is in the legend.
        ax.plot([], [], linestyle="none", label=label)
        for level, dashes in zip(rules.PROBABILITY_LEVELS, _DASHES, strict=True):
            rows = fit.c * geometry - fit.C * np.log1p(-level)
            style = _RULE | {"linestyle": dashes}
            _draw_curve(ax, rows, n, sigma, label=rf"$\eta = {1 - level:.2g}$", **style)


def critical_rows(ax: Axes, ds: xr.Dataset, delta: float) -> None:
    """Over Figure 2b, the predicted number of rows m* at which p̄_δ is a half."""
    sigma = _fine_sigmas(ax)
    n = ds.n.item()
    balls = {"n": n, "sigma": sigma, "radii": ds.attrs["radii"], "delta": delta}
    critical = critical_measurements(**balls)
    applies = critical_applies(**balls)
    if applies.any():
        rows = np.where(applies, critical, 0)
        _draw_curve(
            ax,
            rows,
            n,
            sigma,
            linestyle="-",
            label=r"prediction $m^*$, for $\eta = 0.5$",
            **_CRITICAL,
        )
    if not applies.all():
        rows = np.where(applies, 0, critical)
        _draw_curve(ax, rows, n, sigma, linestyle=":", label="$m^*$, out of its range", **_CRITICAL)
