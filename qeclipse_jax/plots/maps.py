"""A quantity over two axes of the grid: contours, or a curve where an axis has one point."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps, patheffects
from matplotlib.axes import Axes

from ..theory.fits import PROBABILITY_LEVELS
from .canvas import LABELS, SYMBOLS, position

HALO = [patheffects.withStroke(linewidth=2.5, foreground="white")]


def plane(ax: Axes, values: xr.DataArray) -> tuple[np.ndarray, np.ndarray]:
    """Label the axes for `values` over (y, x), and return the coordinates x and y."""
    y, x = map(str, values.dims)
    ax.set(xlabel=LABELS[x], ylabel=LABELS[y])
    return position(values, x), position(values, y)


def line(ax: Axes, values: xr.DataArray) -> np.ndarray:
    """The same for a plane with one row or one column: return the coordinate that varies."""
    fixed, free = sorted(map(str, values.dims), key=lambda name: values.sizes[name])
    ax.set_xlabel(f"{LABELS[free]},  at ${SYMBOLS[fixed]} = {values[fixed].item():g}$")
    ax.grid(alpha=0.25)
    return position(values, free)


def contour_lines(
    ax: Axes, x: np.ndarray, y: np.ndarray, z: np.ndarray, levels: Sequence[float]
) -> None:
    known = z[np.isfinite(z)]
    if inside := [level for level in levels if known.size and known.min() < level < known.max()]:
        lines = ax.contour(x, y, z, inside, colors="0.1", linewidths=0.7, linestyles="solid")
        # Stagger the labels along the lines, which crowd together at a sharp transition.
        paths = [max(segments, key=len) for segments in lines.allsegs]
        for index, (level, path) in enumerate(zip(inside, paths, strict=True)):
            run = np.r_[0, np.hypot(*np.diff(path, axis=0).T).cumsum()] if len(path) else [0]
            if run[-1] > 0:
                at = run[-1] * (0.2 + 0.15 * (index % 5))
                # A label on the frame would be cut in half, so it moves in.
                spot = [
                    np.clip(
                        np.interp(at, run, own), *np.interp([0.025, 0.975], [0, 1], ends[[0, -1]])
                    )
                    for own, ends in zip(path.T, (x, y), strict=True)
                ]
                style: dict = {"ha": "center", "va": "center", "fontsize": 8, "path_effects": HALO}
                ax.text(spot[0], spot[1], f"{level:g}".replace("-", "−"), clip_on=True, **style)


def mark_missing(ax: Axes, z: np.ndarray) -> None:
    """Hatch what was not computed."""
    if np.isnan(z).any():
        ax.patch.set(hatch="xx", edgecolor="0.6")
        ax.fill([], [], facecolor="white", edgecolor="0.6", hatch="xx", label="not computed")


def legend(ax: Axes, where: Any = "lower left") -> None:
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc=where, fontsize=8, framealpha=0.9)


def probability_map(
    ax: Axes, share: xr.DataArray, low: xr.DataArray, high: xr.DataArray, symbol: str
) -> None:
    """Draw `share`. The band from `low` to `high` shows only on a curve."""
    z = share.values
    if 1 in z.shape:
        x = line(ax, share)
        errors = np.abs([z - low.values, high.values - z]).reshape(2, -1)
        ax.errorbar(x, z.ravel(), errors, marker="o", markersize=4, capsize=2)
        ax.set(ylabel=f"${symbol}$", ylim=(-0.04, 1.04))
        return
    x, y = plane(ax, share)
    edges = (0, *PROBABILITY_LEVELS, 1)
    colors = colormaps["YlGnBu"](np.linspace(0.02, 0.72, len(edges) - 1))
    bands = ax.contourf(x, y, np.clip(z, 1e-9, 1 - 1e-9), edges, colors=colors)
    ax.figure.colorbar(bands, ax=ax, label=f"${symbol}$")
    contour_lines(ax, x, y, z, PROBABILITY_LEVELS)
    if np.ptp(z) == 0:
        text = f"${symbol} = {z.flat[0]:g}$ everywhere"
        ax.text(0.5, 0.5, text, transform=ax.transAxes, ha="center", path_effects=HALO)
    mark_missing(ax, z)
    legend(ax)
