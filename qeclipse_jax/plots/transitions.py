"""The paper's Figure 2: the smallest margin, and the probability that the margin exceeds δ."""

import math

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes

from .._core.checks import check_flag, warn_ignored
from ..theory import sweeps
from . import overlays
from .bands import banded_contours
from .canvas import axes_or_new, margin_threshold, title
from .maps import contour_lines, legend, line, mark_missing, plane, probability_map
from .quantiles import filled_contours, sweep_contours

_ZERO_COLOR = "0.82"
_MOST_LEVELS = 16
_REFINEMENT = 6  # steps of the drawn map, for each step of the sweep's grid


def tau_min(
    ds: xr.Dataset, ax: Axes | None = None, *, quantile: float | None = None, theory: bool = False
) -> Axes:
    """Figure 2a: contours of log₂ τ_min over log₂(m/n) and log₂ σ. Grey marks τ = 0.

    τ_min is the least margin over the trials. A sweep with one m or one σ is drawn as a curve.

    Args:
        ds: A sweep, or a selection from one.
        ax: The axes to draw on. By default a new figure is made.
        quantile: A number from 0 to 1, to draw that quantile of τ in place of its minimum. The
            minimum falls as trials are added, and a quantile settles. It needs every trial kept.
        theory: Whether to add the paper's rule m = K·δ²n/σ², with K as `theory.fit` gives it.

    Returns:
        The axes.
    """
    sweeps.check_is_sweep(ds, "tau_min")
    ds = sweeps.with_axes(ds)
    theory = check_flag("theory", theory)
    if theory:
        sweeps.check_two_balls(ds)
    if quantile is None:
        values = ds.tau_min
        symbol = r"\tau_{\min}"
        heading = "Smallest margin"
    else:
        values = _margin_quantile(ds, quantile)
        symbol = rf"\tau_{{{quantile:g}}}"
        heading = f"{quantile:g}-quantile of the margin"
    values = values.transpose("sigma", "m")

    ax = axes_or_new(ax)
    title(ax, ds, heading)
    if 1 in values.shape:
        _margin_curve(ax, values, symbol)
    else:
        _margin_map(ax, values, symbol)
    if theory:
        overlays.level_curves(ax, ds, values.values)
        legend(ax)
    return ax


def _margin_quantile(ds: xr.Dataset, quantile: float) -> xr.DataArray:
    quantile = sweeps.checked_quantile(ds, quantile)
    # xarray's `quantile` drops the scalar coordinates.
    return ds.tau.quantile(quantile, "trial", skipna=False).assign_coords(n=ds.n)


def _mark_on_floor(ax: Axes, x: np.ndarray, marker: str, label: str) -> None:
    """Mark, just above the lower edge, the places that have no logarithm to draw."""
    if x.size == 0:
        return
    heights = np.full(x.size, 0.03)  # as a share of the axes' height
    ax.plot(x, heights, marker, color="0.4", label=label, transform=ax.get_xaxis_transform())
    ax.legend(loc="upper left")


def _margin_curve(ax: Axes, values: xr.DataArray, symbol: str) -> None:
    x = line(ax, values)
    tau = values.values.ravel()
    ax.plot(x, np.log2(np.where(tau > 0, tau, np.nan)), marker="o", markersize=4)
    ax.set_ylabel(rf"$\log_2 {symbol}$")
    _mark_on_floor(ax, x[tau == 0], "v", f"${symbol} = 0$")
    _mark_on_floor(ax, x[np.isnan(tau)], "x", "not computed")
    if not (tau > 0).any():
        ax.set_yticks([])


def _continued_below_zero(sigma: np.ndarray, tau: np.ndarray) -> np.ndarray:
    """τ over (σ, m), with each zero replaced by the negative number that the trend suggests.

    The edge of the region where τ = 0 then falls between the grid's points, as it really does.
    """
    slightly_negative = -1e-3 * np.max(tau, where=tau > 0, initial=1e-30)
    signed = np.where(tau == 0, slightly_negative, tau)
    for column in signed.T:
        first_positive = np.flatnonzero(column > 0)[:2]
        if len(first_positive) < 2:
            continue
        # τ is nearly linear in σ, so the line through its first two positive values is continued.
        relative_sigma = sigma / sigma[first_positive[0]]
        trend = np.polyfit(relative_sigma[first_positive], column[first_positive], deg=1)
        was_zero = column < 0
        column[was_zero] = np.minimum(np.polyval(trend, relative_sigma), column)[was_zero]
    return signed


def _subdivided(axis: np.ndarray) -> np.ndarray:
    """The axis with each of its steps cut into `_REFINEMENT` equal ones."""
    places = np.arange(_REFINEMENT * (len(axis) - 1) + 1) / _REFINEMENT
    return np.interp(places, np.arange(len(axis)), axis)


def _refined(x: np.ndarray, y: np.ndarray, tau: np.ndarray) -> tuple[np.ndarray, ...]:
    """The coordinates of a finer grid, and τ on it, continued below zero. Here y is log₂ σ."""
    fine_x = _subdivided(x)
    fine_y = _subdivided(y)
    # τ/σ varies far less than τ does, so it is what is interpolated.
    sigma = 2**y
    ratios = _continued_below_zero(sigma, tau) / sigma[:, None]
    fine_in_x = np.array([np.interp(fine_x, x, row) for row in ratios])
    fine_in_both = np.array([np.interp(fine_y, y, column) for column in fine_in_x.T]).T
    return fine_x, fine_y, fine_in_both * 2 ** fine_y[:, None]


def _log_levels(positive: np.ndarray) -> range:
    """Whole values of log₂ τ that span these margins."""
    top = int(np.floor(np.log2(positive.max()))) + 1
    # A margin barely above zero would otherwise spend most of the colours.
    bottom = int(np.floor(np.log2(np.quantile(positive, 0.03))))
    stride = math.ceil((top - bottom) / _MOST_LEVELS)
    return range(bottom, top + stride, stride)


def _margin_map(ax: Axes, values: xr.DataArray, symbol: str) -> None:
    tau = values.values.astype(float)
    x, y = plane(ax, values)
    x, y, smooth = _refined(x, y, tau)

    positive = tau[tau > 0]
    if positive.size:
        levels = _log_levels(positive)
        log_tau = np.log2(np.maximum(smooth, 2.0 ** (levels.start - 1)))
        colors = colormaps["viridis"](np.linspace(0.15, 1, len(levels)))
        bands = ax.contourf(x, y, log_tau, levels, colors=colors, extend="min")
        ax.figure.colorbar(bands, ax=ax, label=rf"$\log_2 {symbol}$")
        contour_lines(ax, x, y, log_tau, levels[1:])
    if (tau == 0).any():
        ax.contourf(x, y, smooth, [-np.inf, 0], colors=[_ZERO_COLOR], zorder=2.5)
        # A filled contour has no entry in the legend, so an empty patch stands for it.
        ax.fill([], [], facecolor=_ZERO_COLOR, edgecolor="0.4", label=f"${symbol} = 0$")
    ax.set(xlim=x[[0, -1]], ylim=y[[0, -1]])
    mark_missing(ax, tau)
    legend(ax)


def probability(
    ds: xr.Dataset, ax: Axes | None = None, *, delta: float | None = None, theory: bool = False
) -> Axes:
    """Figure 2b: contours of p̄_δ = P[τ > δ] over log₂(m/n) and log₂ σ.

    A transition's contours are drawn with their 95% intervals as bands, beside its `m_predicted`. A
    sweep's are estimated from where each trial's margin passes δ. If it kept only counts, they are
    interpolated between its grid points, which are marked. A sweep with one m or one σ is drawn as
    a curve, with 95% intervals. Under noise ε, the event is τ > δ + 2ε.

    Args:
        ds: A sweep or a transition, or a selection from one.
        ax: The axes to draw on. By default a new figure is made.
        delta: One of the sweep's δ. By default it is the smallest.
        theory: For two balls, whether to add the whole curve of m*, and for a sweep the paper's
            curves m − c(r² + δ²)n/σ² = C·log(1/η) with c and C as `theory.fit` gives them.

    Returns:
        The axes.
    """
    ds = sweeps.with_axes(ds)
    theory = check_flag("theory", theory)
    if theory and sweeps.is_transition(ds) and sweeps.has_sets(ds):
        theory = False  # the prediction that it holds is all that can be drawn without the sets
        if sweeps.PREDICTED not in ds or ds[sweeps.PREDICTED].isnull().all():
            warn_ignored("theory", "this transition holds no prediction that applies")
    if theory:
        sweeps.check_two_balls(ds)
        sweeps.check_papers_sensor(ds)
    delta = sweeps.chosen(ds, "delta", delta, default=ds.delta.values[0])
    at_delta = ds.sel(delta=delta)
    ax = axes_or_new(ax)
    title(ax, ds, rf"$P[\tau > {margin_threshold(ds)}]$ at $\delta = {delta:g}$")
    symbol = r"\bar p_\delta"
    if sweeps.is_transition(ds):
        keys = banded_contours(ax, ds, delta, symbol, predicts=not theory)
        if theory:
            overlays.critical_rows(ax, ds, delta)
        handles, labels = ax.get_legend_handles_labels()
        ax.legend([*handles, *keys.values()], [*labels, *keys], fontsize=8, framealpha=0.9)
        return ax
    if (contours := sweep_contours(at_delta)) is not None:
        filled_contours(ax, contours, ds.sigma.values, symbol)
    else:
        cells = at_delta[["p_bar", "p_bar_low", "p_bar_high"]].transpose("sigma", "m")
        probability_map(ax, cells.p_bar, cells.p_bar_low, cells.p_bar_high, symbol)
    if theory:
        overlays.equal_probability(ax, ds, delta)
        overlays.critical_rows(ax, ds, delta)
        legend(ax, "upper right")  # it is long, and p̄ is flat at many rows and a wide gap
    return ax
