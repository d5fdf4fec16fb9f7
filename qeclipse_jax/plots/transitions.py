"""The paper's Figure 2: the smallest margin, and the probability that the margin exceeds δ."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes

from .._core.checks import check_flag, check_rank
from . import overlays
from .canvas import axes_or_new, chosen, title, with_axes
from .maps import contour_lines, legend, line, mark_missing, plane, probability_map

_ZERO_COLOR = "0.82"
_MOST_LEVELS = 16


def tau_min(
    ds: xr.Dataset, ax: Axes | None = None, *, quantile: float | None = None, theory: bool = False
) -> Axes:
    """Figure 2a: contours of log₂ τ_min over log₂(m/n) and log₂ σ. Grey marks τ = 0.

    τ_min falls as trials are added. A `quantile` of τ, between 0 and 1, settles instead.
    `theory` adds the paper's rule m = K·δ²n/σ², with K fitted.
    """
    ds = with_axes(ds)
    theory = check_flag("theory", theory)
    if theory:
        overlays.check_theory(ds)
    if quantile is not None:
        check_rank("quantile", quantile, 0)
    if quantile is None:
        values, symbol, what = ds.tau_min, r"\tau_{\min}", "Smallest margin"
    elif not 0 <= quantile <= 1:
        raise ValueError(f"quantile must lie between 0 and 1, got {quantile:g}")
    elif "tau" not in ds:
        raise ValueError("a quantile needs every trial, and this sweep kept only counts")
    else:
        values = ds.tau.quantile(quantile, "trial", skipna=False).assign_coords(n=ds.n)
        symbol, what = rf"\tau_{{{quantile:g}}}", f"{quantile:g}-quantile of the margin"
    values = values.transpose("sigma", "m")
    ax = axes_or_new(ax)
    title(ax, ds, what)
    (_margin_curve if 1 in values.shape else _margin_map)(ax, values, symbol)
    if theory:
        overlays.level_curves(ax, values)
        legend(ax)
    return ax


def _margin_curve(ax: Axes, values: xr.DataArray, symbol: str) -> None:
    x, tau = line(ax, values), values.values.ravel()
    ax.plot(x, np.log2(np.where(tau > 0, tau, np.nan)), marker="o", markersize=4)
    ax.set_ylabel(rf"$\log_2 {symbol}$")
    marks = ((tau == 0, "v", f"${symbol} = 0$"), (np.isnan(tau), "x", "not computed"))
    for where, marker, label in marks:
        if where.any():
            floor = np.full(where.sum(), 0.03)
            ax.plot(
                x[where], floor, marker, c="0.4", label=label, transform=ax.get_xaxis_transform()
            )
            ax.legend(loc="upper left")
    if not (tau > 0).any():
        ax.set_yticks([])


def _refined(x: np.ndarray, y: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, ...]:
    """τ on a finer grid, continued below zero so that its edge falls between the grid's points."""
    sigma, signed = 2**y, np.where(tau == 0, -1e-3 * np.max(tau, where=tau > 0, initial=1e-30), tau)
    for column in signed.T:
        known, zero = np.flatnonzero(column > 0)[:2], column < 0
        if len(known) == 2:  # τ is nearly linear in σ
            line = np.polyval(
                np.polyfit(sigma[known] / sigma[known[0]], column[known], 1),
                sigma / sigma[known[0]],
            )
            column[zero] = np.minimum(line, column)[zero]
    fine = [np.interp(np.arange(6 * len(own) - 5) / 6, range(len(own)), own) for own in (x, y)]
    rows = np.array([np.interp(fine[0], x, row) for row in signed / sigma[:, None]])
    ratios = np.array([np.interp(fine[1], y, column) for column in rows.T]).T
    return *fine, ratios * 2 ** fine[1][:, None]


def _margin_map(ax: Axes, values: xr.DataArray, symbol: str) -> None:
    (x, y), tau = plane(ax, values), values.values.astype(float)
    x, y, smooth = _refined(x, y, tau)
    if (positive := tau[tau > 0]).size:
        top = int(np.floor(np.log2(positive.max()))) + 1
        # A margin barely above zero would otherwise spend most of the colours.
        bottom = int(np.floor(np.log2(np.quantile(positive, 0.03))))
        levels = range(bottom, top + (stride := -(-(top - bottom) // _MOST_LEVELS)), stride)
        height = np.log2(np.maximum(smooth, 2.0 ** (bottom - 1)))
        colors = colormaps["viridis"](np.linspace(0.15, 1, len(levels)))
        bands = ax.contourf(x, y, height, levels, colors=colors, extend="min")
        ax.figure.colorbar(bands, ax=ax, label=rf"$\log_2 {symbol}$")
        contour_lines(ax, x, y, height, [level for level in levels if level >= bottom + 1])
    if (tau == 0).any():
        ax.contourf(x, y, smooth, [-np.inf, 0], colors=[_ZERO_COLOR], zorder=2.5)
        ax.fill([], [], facecolor=_ZERO_COLOR, edgecolor="0.4", label=f"${symbol} = 0$")
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    mark_missing(ax, tau)
    legend(ax)


def probability(
    ds: xr.Dataset, ax: Axes | None = None, *, delta: float | None = None, theory: bool = False
) -> Axes:
    """Figure 2b: contours of p̄_δ = P[τ > δ] over log₂(m/n) and log₂ σ.

    `delta` is one of the sweep's, and defaults to the smallest. `theory` adds m*, and the paper's
    curves m − c(r² + δ²)n/σ² = C·log(1/η) with c and C fitted.
    """
    ds = with_axes(ds)
    theory = check_flag("theory", theory)
    if theory:
        overlays.check_theory(ds)
        if "bits" in ds.attrs:
            raise ValueError("the theory is for an unbounded range, and this sweep has bits")
    delta = chosen(ds, "delta", delta, ds.delta.values[0])
    cells = ds[["p_bar", "p_bar_low", "p_bar_high"]].sel(delta=delta).transpose("sigma", "m")
    ax = axes_or_new(ax)
    title(ax, ds, rf"$P[\tau > \delta]$ at $\delta = {delta:g}$")
    probability_map(ax, cells.p_bar, cells.p_bar_low, cells.p_bar_high, r"\bar p_\delta")
    if theory:
        overlays.transition(ax, ds, delta)
        legend(ax)
    return ax
