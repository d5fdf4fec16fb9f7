"""A quantity over two axes of the grid: contours, or a curve where an axis has one point."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes

from ..theory.rules import PROBABILITY_LEVELS
from .canvas import LABELS, SYMBOLS, position

HALO = [patheffects.withStroke(linewidth=2.5, foreground="white")]  # keeps text legible on a map
PROBABILITY_EDGES = (0, *PROBABILITY_LEVELS, 1)
PROBABILITY_COLORS = colormaps["YlGnBu"](np.linspace(0.02, 0.72, len(PROBABILITY_EDGES) - 1))


def plane(ax: Axes, values: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Label the axes for `values` over (y, x), and return the coordinates x and y."""
    y_name, x_name = map(str, values.dims)
    ax.set(xlabel=LABELS[x_name], ylabel=LABELS[y_name])
    return position(values, x_name), position(values, y_name)


def line(ax: Axes, values: xr.DataArray) -> np.ndarray:
    """Label the axes for a plane with one row or column, and return the coordinate that varies."""
    fixed, free = sorted(map(str, values.dims), key=lambda name: values.sizes[name])
    ax.set_xlabel(f"{LABELS[free]},  at ${SYMBOLS[fixed]} = {values[fixed].item():g}$")
    ax.grid(alpha=0.25)
    return position(values, free)


def point_along(path: np.ndarray, share: float) -> tuple[float, float] | None:
    """The point at this share of the length of a path of (x, y) rows. None if it has no length."""
    if len(path) == 0:
        return None
    x, y = path.T
    distance = np.concatenate([[0], np.hypot(np.diff(x), np.diff(y)).cumsum()])
    length = distance[-1]
    if not length > 0:
        return None
    return np.interp(length * share, distance, x), np.interp(length * share, distance, y)


def _off_the_frame(coordinate: float, limits: tuple[float, float]) -> float:
    """A label on the frame would be cut in half, so it moves in."""
    least, most = np.interp([0.025, 0.975], [0, 1], limits)
    return np.clip(coordinate, least, most)


def label_line(ax: Axes, path: np.ndarray, level: float, index: int) -> None:
    """Write its level on the `index`-th contour, whose path has (x, y) rows."""
    # Stagger the labels along the lines, which crowd together at a sharp transition.
    point = point_along(path, share=0.2 + 0.15 * (index % 5))
    if point is None:
        return
    x, y = point
    ax.text(
        _off_the_frame(x, ax.get_xlim()),
        _off_the_frame(y, ax.get_ylim()),
        f"{level:g}".replace("-", "−"),
        ha="center",
        va="center",
        fontsize=8,
        path_effects=HALO,
        clip_on=True,
    )


def contour_lines(
    ax: Axes, x: np.ndarray, y: np.ndarray, z: np.ndarray, levels: Sequence[float]
) -> None:
    """Draw and label the contours of z, at those of the `levels` that it crosses."""
    known = z[np.isfinite(z)]
    if known.size == 0:
        return
    crossed = [level for level in levels if known.min() < level < known.max()]
    if not crossed:
        return

    contours = ax.contour(x, y, z, crossed, colors="0.1", linewidths=0.7, linestyles="solid")
    for index, (level, segments) in enumerate(zip(crossed, contours.allsegs, strict=True)):
        label_line(ax, max(segments, key=len), level, index)


def mark_missing(ax: Axes, z: np.ndarray) -> None:
    """Hatch what was not computed."""
    if np.isnan(z).any():
        ax.patch.set(hatch="xx", edgecolor="0.6")
        ax.fill([], [], facecolor="white", edgecolor="0.6", hatch="xx", label="not computed")


def legend(ax: Axes, where: Any = "lower left") -> None:
    """Add a legend, unless there is nothing to put in it."""
    handles, _ = ax.get_legend_handles_labels()
    if handles:
        ax.legend(loc=where, fontsize=8, framealpha=0.9)


def _probability_curve(
    ax: Axes, share: xr.DataArray, low: xr.DataArray, high: xr.DataArray, symbol: str
) -> None:
    x = line(ax, share)
    y = share.values.ravel()
    errors = np.abs([y - low.values.ravel(), high.values.ravel() - y])
    ax.errorbar(x, y, errors, marker="o", markersize=4, capsize=2)
    ax.set(ylabel=f"${symbol}$", ylim=(-0.04, 1.04))


def _mark_grid_points(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Shares are known only there, and a contour may lie anywhere between two of them."""
    size = min(2.5, 60 / max(len(x), len(y)))  # in points
    across, up = np.meshgrid(x, y)
    style: dict = {"color": "0.25", "markersize": size, "markeredgewidth": 0, "clip_on": False}
    label = "grid points; contours are interpolated"
    ax.plot(across.ravel(), up.ravel(), "o", label=label, scalex=False, scaley=False, **style)


def probability_map(
    ax: Axes, share: xr.DataArray, low: xr.DataArray, high: xr.DataArray, symbol: str
) -> None:
    """Draw the probability `share`. Its interval, from `low` to `high`, shows only on a curve."""
    if 1 in share.shape:
        _probability_curve(ax, share, low, high, symbol)
        return

    x, y = plane(ax, share)
    z = share.values
    # A value on the outermost edge might be left out of every band.
    inside = np.clip(z, 1e-9, 1 - 1e-9)
    bands = ax.contourf(x, y, inside, PROBABILITY_EDGES, colors=PROBABILITY_COLORS)
    ax.figure.colorbar(bands, ax=ax, label=f"${symbol}$")
    contour_lines(ax, x, y, z, PROBABILITY_LEVELS)
    _mark_grid_points(ax, x, y)
    if np.ptp(z) == 0:
        text = f"${symbol} = {z.flat[0]:g}$ everywhere"
        ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", path_effects=HALO)
    mark_missing(ax, z)
    legend(ax)
