"""A transition's contour in the band of its interval, over log₂(m/n) and the log₂ of a length.

No limit of the axes is set, so nothing is cropped, however many are drawn. What has no logarithm to
draw is marked instead: an interval with no end, and a contour that is zero or infinite.
"""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps, markers
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ..runs.storage.gaps import with_contours
from ..theory.sweeps import PREDICTED, has_sets
from .canvas import LABELS, MOST_MARKED, position

Keys = dict[str, Artist]  # for a legend: each text, with what stands beside it
_PREDICTION: dict[str, Any] = {"linestyle": ":", "marker": "x", "markersize": 5, "linewidth": 1.2}
_NEAR_THE_FRAME = 0.02  # of the axes' height
_GREY = "0.3"


def at_level(ds: xr.Dataset, level: float) -> xr.Dataset:
    """A transition's contour at any level, which its trials give if it is not one of its own."""
    is_own = np.isclose(ds.level, level, rtol=1e-9, atol=0)
    if is_own.any():
        return ds.isel(level=is_own.argmax())
    return with_contours(ds.transpose("m", "delta", ...), [level]).isel(level=0)


def _heights(lengths: xr.DataArray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log2(lengths.values.astype(float).clip(min=0))


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


def draw_contour(ax: Axes, ds: xr.Dataset, color: Any, **style: Any) -> tuple[Line2D, Keys]:
    """For one level and one δ. It returns the line, and the keys to the band and to any marks."""
    x = position(ds.contour, "m")
    middle, low, high = (_heights(ds[f"contour{end}"]) for end in ("", "_low", "_high"))
    style = {"marker": "o", "markersize": 2.5 if len(x) <= MOST_MARKED else 0} | style
    (line,) = ax.plot(x, _finite(middle), color=color, linewidth=1.2, **style)

    # Where an interval has no end, its band stops at the contour, or it would flood the figure.
    bottom, top = (_finite(np.where(np.isfinite(end), end, middle)) for end in (low, high))
    ax.fill_between(x, bottom, top, color=color, alpha=0.2, linewidth=0)
    has_band = np.pad(~np.isnan(top - bottom), 1)
    is_alone = has_band[1:-1] & ~has_band[:-2] & ~has_band[2:]
    if is_alone.any():  # a band would have no width
        ax.vlines(x[is_alone], bottom[is_alone], top[is_alone], color=color, alpha=0.4, linewidth=6)
    keys: Keys = {"95% interval": Patch(color="0.5", alpha=0.3, linewidth=0)}

    def mark(where: np.ndarray, y: Any, marker: Any, text: str, **options: Any) -> None:
        if where.any():
            heights = np.broadcast_to(y, x.shape)[where]
            ax.scatter(x[where], heights, s=30, color=color, marker=marker, zorder=3, **options)
            keys[text] = Line2D([], [], color=_GREY, marker=marker, linestyle="none")

    is_drawn = np.isfinite(middle)
    mark(is_drawn & (high == np.inf), middle, markers.CARETUPBASE, "interval with no upper end")
    mark(is_drawn & (low == -np.inf), middle, markers.CARETDOWNBASE, "interval with no lower end")
    on_frame = {"transform": ax.get_xaxis_transform(), "facecolor": "none"}
    mark(middle == np.inf, 1 - _NEAR_THE_FRAME, "D", "no gap was shown to do", **on_frame)
    mark(middle == -np.inf, _NEAR_THE_FRAME, "s", "any gap will do", **on_frame)
    mark(np.isnan(middle), _NEAR_THE_FRAME, "X", "not computed", **on_frame)
    ax.update_datalim(np.column_stack([x, 0 * x]), updatey=False)  # for the marks on the frame
    return line, keys


def draw_prediction(ax: Axes, median: xr.Dataset, color: Any) -> Keys:
    """The predicted rows at each height of the contour at ½, wherever the prediction applies."""
    if PREDICTED not in median or median[PREDICTED].isnull().all():
        return {}
    known = median.dropna("m", subset=[PREDICTED])
    x = np.log2(known[PREDICTED].values / known.n.item())
    ax.plot(x, _heights(known.contour), color=color, zorder=2.5, **_PREDICTION)
    return {"prediction for a chance of ½": Line2D([], [], color=_GREY, **_PREDICTION)}


def label_axes(ax: Axes, in_distance: bool) -> None:
    ax.set(xlabel=LABELS["m"], ylabel=LABELS["distance" if in_distance else "sigma"])
    ax.grid(alpha=0.25)


def banded_contours(ax: Axes, ds: xr.Dataset, delta: float, symbol: str, predicts: bool) -> Keys:
    """Draw every contour of a transition at this δ, with a label on each."""
    at_delta = ds.sel(delta=delta)
    colors = colormaps["viridis"](np.linspace(0.85, 0, ds.sizes["level"]))
    keys: Keys = {}
    for index in reversed(range(ds.sizes["level"])):  # so that the legend runs as the lines do
        label = f"${symbol} = {ds.level.values[index]:g}$"
        _, own_keys = draw_contour(ax, at_delta.isel(level=index), colors[index], label=label)
        keys |= own_keys
    if predicts and PREDICTED in ds and (0.5 in ds.level or "trial" in ds.dims):
        keys |= draw_prediction(ax, at_level(ds, 0.5).sel(delta=delta), "black")
    label_axes(ax, has_sets(ds))
    return keys
