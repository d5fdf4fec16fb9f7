"""The contours of p̄_δ, as quantiles of the σ at which each trial's margin passes the threshold.

A share of trials jumps from 0 to 1 within a step or two of a coarse grid, so contours that are
interpolated between shares can be far out. A margin is nearly linear in σ, and interpolates well.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap

from ..runs.confidence import quantile_rank
from ..theory.rules import PROBABILITY_LEVELS
from .canvas import LABELS, MOST_MARKED, position
from .maps import PROBABILITY_COLORS, PROBABILITY_EDGES, label_line

_PAST_THE_FRAME = 4  # in log₂ σ: where an infinite contour is drawn, out of sight


def crossings(sigma: np.ndarray, tau: np.ndarray, threshold: float) -> np.ndarray | None:
    """An estimate of the σ at which each τ, over (..., σ), passes the threshold.

    Returns:
        It lies in the step of the grid where τ passes, or beyond the grid's end if it never does.
        It is None if some τ is unknown, or falls back below the threshold as σ grows.
    """
    is_above = tau > threshold
    if np.isnan(tau).any() or (is_above[..., :-1] & ~is_above[..., 1:]).any():
        return None
    first_above = (~is_above).sum(axis=-1)

    # The fit goes through the points around that step. A margin of zero has been cut off there,
    # and does not lie on the curve, so the points then start after it.
    count = min(3, len(sigma))
    start = np.maximum(first_above - 1, (tau <= 0).sum(axis=-1)).clip(0, len(sigma) - count)
    places = start[..., None] + np.arange(count)
    near_tau = np.take_along_axis(tau, places, axis=-1).astype(float)

    # 1/σ is fitted as a polynomial in (τ − threshold)/σ. That is exact where τ is linear in σ, and
    # follows its bend near zero more closely than a polynomial in τ does.
    x = (near_tau - threshold) / sigma[places]
    y = 1 / sigma[places]
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.diff(y) / np.diff(x)
        inverse = y[..., -1] - x[..., -1] * slopes[..., -1]
        if count == 3:
            bend = (slopes[..., 1] - slopes[..., 0]) / (x[..., 2] - x[..., 0])
            inverse += np.where(near_tau[..., 0] > 0, bend * x[..., 1] * x[..., 2], 0)
        estimate = 1 / inverse

    ends = np.concatenate([[0], sigma, [np.inf]])
    before, after = ends[first_above], ends[first_above + 1]
    is_rising = near_tau[..., -1] > near_tau[..., -2]
    without_trend = np.where(first_above == 0, 0, after)
    return np.where(is_rising & (estimate > 0), estimate.clip(before, after), without_trend)


def sweep_contours(ds: xr.Dataset) -> xr.DataArray | None:
    """Over (level, m), for a sweep at one δ, unless it has to be drawn from its counts."""
    trials = ds.attrs["trials"]
    is_a_plane = ds.sizes["m"] > 1 and ds.sizes["sigma"] > 1
    if ds.sizes.get("trial") != trials or not is_a_plane or np.ptp(ds.p_bar.values) == 0:
        return None
    threshold = ds.delta.item() + 2 * ds.attrs.get("noise", 0)
    gaps = crossings(ds.sigma.values, ds.tau.transpose("trial", "m", "sigma").values, threshold)
    if gaps is None:
        return None
    ranks = [quantile_rank(level, trials) - 1 for level in PROBABILITY_LEVELS]
    coords = {"level": list(PROBABILITY_LEVELS), "m": ds.m.values, "n": ds.n.item()}
    return xr.DataArray(np.sort(gaps, axis=0)[ranks], coords, dims=("level", "m"))


def _heights(sigma: xr.DataArray, limits: Sequence[float]) -> np.ndarray:
    """log₂ σ. Matplotlib would leave out an infinite point, so it is put just out of the frame."""
    bottom, top = limits
    with np.errstate(divide="ignore"):
        heights = np.log2(sigma.values.clip(min=0))
    return heights.clip(bottom - _PAST_THE_FRAME, top + _PAST_THE_FRAME)


def filled_contours(ax: Axes, contours: xr.DataArray, sigma: np.ndarray, symbol: str) -> None:
    """Draw `sweep_contours`, over the range of these σ."""
    x = position(contours, "m")
    limits = np.log2(sigma[[0, -1]])
    heights = _heights(contours, limits)
    borders = [np.full_like(x, limits[0] - _PAST_THE_FRAME), *heights]
    for color, lower_border in zip(PROBABILITY_COLORS, borders, strict=True):
        ax.fill_between(x, lower_border, limits[1] + _PAST_THE_FRAME, color=color, linewidth=0)
    colors = ListedColormap(PROBABILITY_COLORS)
    scale = ScalarMappable(BoundaryNorm(PROBABILITY_EDGES, colors.N), colors)
    ax.figure.colorbar(scale, ax=ax, label=f"${symbol}$")

    ax.set(xlabel=LABELS["m"], ylabel=LABELS["sigma"], xlim=x[[0, -1]], ylim=limits)
    marker = "." if len(x) <= MOST_MARKED else ""
    for index, (level, y) in enumerate(zip(contours.level.values, heights, strict=True)):
        ax.plot(x, y, color="0.1", linewidth=0.7, marker=marker, markersize=3)
        # Finely enough to find where it leaves the frame.
        fine_x = np.linspace(x[0], x[-1], 200)
        path = np.column_stack([fine_x, np.interp(fine_x, x, y)])
        is_visible = (limits[0] <= path[:, 1]) & (path[:, 1] <= limits[1])
        label_line(ax, path[is_visible], level, index)
