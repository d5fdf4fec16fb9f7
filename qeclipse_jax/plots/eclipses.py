"""Figures of the true eclipse."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..theory.sweeps import chosen, margin_separates, with_axes
from .canvas import axes_or_new, has_eclipses, margin_threshold, position, rows_axis, title
from .maps import legend, probability_map

_GREY = "0.35"
_ORANGE = "#d1651a"
_BLUE = "#1b6ca8"
_MAGENTA = "#c2185b"
_MOST_MARKED = 16  # points of a curve; any more, and their markers would hide it


def _with_eclipses(ds: xr.Dataset) -> xr.Dataset:
    if not has_eclipses(ds):
        raise ValueError("this sweep did not decide the eclipses; run it with eclipse=True")
    return with_axes(ds)


def _clearest_sigma(ds: xr.Dataset) -> float:
    """The σ at which p_δ lies furthest from both of its bounds, for a sweep at one δ."""
    lower_bound = ds.p_bar if margin_separates(ds) else xr.zeros_like(ds.p_bar)
    gap_above = (ds.p_0 - ds.p_delta_min).clip(0).sum("m")
    gap_below = (ds.p_delta_min - lower_bound).sum("m")
    return np.sqrt(gap_above * gap_below).idxmax().item()


def probabilities(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    sigma: float | None = None,
    delta: float | None = None,
) -> Axes:
    """The three probabilities of staying apart, against m.

    They are p₀, with no quantiser; p_δ, the share of trials that were proved apart; and its lower
    bound p̄_δ = P[τ > δ]. That last is left out for a quantiser under which τ > δ proves nothing.
    Under noise ε, it is P[τ > δ + 2ε].

    Args:
        ds: A sweep that was run with `eclipse=True`.
        ax: The axes to draw on. By default a new figure is made.
        sigma: One of the sweep's σ. By default it is where the three differ most.
        delta: One of the sweep's δ. By default it is the largest.

    Returns:
        The axes.
    """
    ds = _with_eclipses(ds)
    ds = ds.sel(delta=chosen(ds, "delta", delta, default=ds.delta.values[-1]))
    ds = ds.sel(sigma=chosen(ds, "sigma", sigma, default=_clearest_sigma(ds)))
    ax = axes_or_new(ax)
    m = ds.m.values

    dots: dict = {"marker": "o", "markersize": 3 if m.size <= _MOST_MARKED else 0}
    without = "no quantiser or noise" if "noise" in ds.attrs else "no quantiser"
    ax.plot(m, ds.p_0, "--", color=_GREY, label=f"$p_0$: {without}", **dots)
    ax.plot(m, ds.p_delta_min, color=_ORANGE, label=r"$p_\delta$: proved apart", **dots)
    if margin_separates(ds):
        label = rf"$\bar p_\delta$: $\tau > {margin_threshold(ds)}$"
        ax.plot(m, ds.p_bar, color=_BLUE, label=label, **dots)

    band: dict = {"color": _ORANGE, "linewidth": 0}
    ax.fill_between(m, ds.p_delta_min, ds.p_delta_max, alpha=0.6, label="undecided trials", **band)
    ax.fill_between(m, ds.p_delta_low, ds.p_delta_high, alpha=0.15, label="95% interval", **band)

    rows_axis(ax)
    title(ax, ds, rf"$\sigma = {ds.sigma.item():g}$, $\delta = {ds.delta.item():g}$")
    ax.legend(fontsize=8)
    return ax


def _half_contour(
    ax: Axes, share: xr.DataArray, label: str, *, color: str, dashes: str, width: float
) -> None:
    """The line on which `share` is one half, if there is one."""
    if 1 in share.shape or not share.min() < 0.5 < share.max():
        return
    x = position(share, "delta")
    y = position(share, "sigma")
    ax.contour(x, y, share, [0.5], colors=color, linestyles=dashes, linewidths=width)
    # A contour has no entry in the legend, so an empty line stands for it.
    ax.plot([], [], color=color, linestyle=dashes, linewidth=width, label=label)


def phase_diagram(ds: xr.Dataset, ax: Axes | None = None, *, m: int | None = None) -> Axes:
    """The proved share p_δ over log₂ δ and log₂ σ, with the line where p̄_δ is ½.

    Args:
        ds: A sweep that was run with `eclipse=True`.
        ax: The axes to draw on. By default a new figure is made.
        m: One of the sweep's m. By default it is the middle one.

    Returns:
        The axes.
    """
    ds = _with_eclipses(ds)
    ds = ds.sel(m=chosen(ds, "m", m, default=ds.m.values[ds.m.size // 2]))
    cells = ds[["p_delta_min", "p_delta_max", "p_delta_low", "p_delta_high", "p_bar"]]
    cells = cells.transpose("sigma", "delta")

    ax = axes_or_new(ax)
    title(ax, ds, f"No eclipse at $m = {ds.m.item()}$")
    probability_map(ax, cells.p_delta_min, cells.p_delta_low, cells.p_delta_high, r"p_\delta")
    if margin_separates(ds):
        label = r"$\bar p_\delta = 0.5$"
        _half_contour(ax, cells.p_bar, label, color=_ORANGE, dashes="--", width=1.5)
    # This one mostly lies on a contour of the map, and is wide so that it shows over that.
    label = r"$p_\delta = 0.5$, counting the undecided"
    _half_contour(ax, cells.p_delta_max, label, color=_MAGENTA, dashes=":", width=3)
    legend(ax, "lower right")
    return ax
