"""Figures of the true eclipse."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .canvas import axes_or_new, chosen, position, rows_axis, title, with_axes
from .maps import legend, probability_map

_ACCENT = "#d1651a"


def _with_eclipses(ds: xr.Dataset) -> xr.Dataset:
    if "p_delta_min" not in ds:
        raise ValueError("this sweep did not decide the eclipses; run it with eclipse=True")
    return with_axes(ds)


def probabilities(
    ds: xr.Dataset,
    ax: Axes | None = None,
    *,
    sigma: float | None = None,
    delta: float | None = None,
) -> Axes:
    """p̄_δ, the bracket on p_δ and p₀ against m.

    `delta` defaults to the largest, and `sigma` to where the three differ most.
    """
    ds = _with_eclipses(ds)
    ds = ds.sel(delta=chosen(ds, "delta", delta, ds.delta.values[-1]))
    p_bar = ds.p_bar * ("bits" not in ds.attrs)  # with a finite range, τ > δ keeps nothing apart
    apart = np.sqrt((ds.p_0 - ds.p_delta_min).clip(0).sum("m") * (ds.p_delta_min - p_bar).sum("m"))
    ds = ds.sel(sigma=chosen(ds, "sigma", sigma, apart.idxmax().item()))
    ax, m = axes_or_new(ax), ds.m.values
    dots: dict = {"marker": "o", "markersize": 3 if m.size <= 16 else 0}
    ax.plot(m, ds.p_0, "--", color="0.35", label="$p_0$: no quantiser", **dots)
    ax.plot(m, ds.p_delta_min, color=_ACCENT, label=r"$p_\delta$: proved apart", **dots)
    if "bits" not in ds.attrs:
        ax.plot(m, ds.p_bar, color="#1b6ca8", label=r"$\bar p_\delta$: $\tau > \delta$", **dots)
    bands = (("min", "max", 0.6, "undecided trials"), ("low", "high", 0.15, "95% interval"))
    for low, high, alpha, label in bands:
        edges = ds[f"p_delta_{low}"], ds[f"p_delta_{high}"]
        ax.fill_between(m, *edges, color=_ACCENT, alpha=alpha, lw=0, label=label)
    rows_axis(ax)
    title(ax, ds, rf"$\sigma = {ds.sigma.item():g}$, $\delta = {ds.delta.item():g}$")
    ax.legend(fontsize=8)
    return ax


def phase_diagram(ds: xr.Dataset, ax: Axes | None = None, *, m: int | None = None) -> Axes:
    """The proved share p_δ over log₂ δ and log₂ σ, with the line where p̄_δ is ½.

    `m` defaults to the middle of the sweep's.
    """
    ds = _with_eclipses(ds)
    ds = ds.sel(m=chosen(ds, "m", m, ds.m.values[ds.m.size // 2]))
    cells = ds[["p_delta_min", "p_delta_max", "p_delta_low", "p_delta_high", "p_bar"]]
    cells = cells.transpose("sigma", "delta")
    ax = axes_or_new(ax)
    title(ax, ds, f"No eclipse at $m = {ds.m.item()}$")
    probability_map(ax, cells.p_delta_min, cells.p_delta_low, cells.p_delta_high, r"p_\delta")
    lines = (
        (cells.p_bar, "--", _ACCENT, 1.5, r"$\bar p_\delta = 0.5$"),
        # This one mostly lies on a contour, and must show over it.
        (cells.p_delta_max, ":", "#c2185b", 3, r"$p_\delta = 0.5$, counting the undecided"),
    )
    for share, dashes, color, width, label in lines["bits" in ds.attrs :]:
        if 1 not in share.shape and share.min() < 0.5 < share.max():
            x, y = position(share, "delta"), position(share, "sigma")
            ax.contour(x, y, share, [0.5], colors=color, linestyles=dashes, linewidths=width)
            ax.plot([], [], color=color, ls=dashes, lw=width, label=label)
    legend(ax, "lower right")
    return ax
