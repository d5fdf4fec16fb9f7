"""Figures of a scaling study: any transitions on shared axes, and their widths against n."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._core.arrays import evenly_spaced
from .._core.checks import check_probability, check_rank
from ..io.settings import each_n
from ..theory import exponents
from ..theory.bootstrap import Bootstrap
from ..theory.sweeps import chosen, has_sets, is_transition, with_axes
from .bands import Keys, at_level, draw_contour, draw_prediction, label_axes
from .canvas import DASHES, MARKERS, axes_or_new, logarithmic_x
from .labels import checked_labels, default_labels, described_settings, plain_legend, shared_title

_MOST_WIDTHS = 6  # curves of one transition; beyond this many, evenly spaced ratios are drawn


def _listed(transitions: Any) -> list[xr.Dataset]:
    listed = [transitions] if isinstance(transitions, xr.Dataset) else list(transitions)
    if not listed or not all(isinstance(ds, xr.Dataset) and is_transition(ds) for ds in listed):
        raise ValueError("transitions must be a result of transition, or a list of one or more")
    return listed


def _deltas(firsts: list[xr.Dataset], delta: float | None) -> list[float]:
    """For each: the given δ, else the smallest that all share, else its own smallest."""
    shared = set.intersection(*(set(ds.delta.values.tolist()) for ds in firsts))
    return [chosen(ds, "delta", delta, min(shared or ds.delta.values.tolist())) for ds in firsts]


def _settings(firsts: list[xr.Dataset], deltas: list[float], **same: Any) -> list[dict[str, Any]]:
    pairs = zip(firsts, deltas, strict=True)
    return [described_settings(ds) | {"delta": delta} | same for ds, delta in pairs]


def contours(
    transitions: xr.Dataset | Sequence[xr.Dataset],
    ax: Axes | None = None,
    *,
    labels: Sequence[str] | None = None,
    level: float = 0.5,
    delta: float | None = None,
) -> Axes:
    """One contour of each transition, with its 95% interval, over log₂(m/n).

    A transition over several n has a curve for each. If any has `sets`, the heights are distances
    between centres, so two balls are drawn at σ + r₁ + r₂. At the level ½, each `m_predicted` is
    drawn too. A mark stands for an interval with no end, and for a contour that is 0 or infinite.

    Args:
        transitions: One transition, or a list of them.
        ax: The axes to draw on. By default a new figure is made.
        labels: A name for each, which is shown as plain text. By default the legend names the
            settings in which they differ.
        level: The probability of staying apart. It need not be one that they were run with.
        delta: The δ to draw. By default it is the smallest that they share. If they share none,
            each takes its own smallest.

    Returns:
        The axes.
    """
    parts = [[with_axes(part) for part in each_n(ds)] for ds in _listed(transitions)]
    check_rank("level", level, 0)
    check_probability("level", level)
    firsts = [own[0] for own in parts]
    deltas = _deltas(firsts, delta)
    in_distance = any(map(has_sets, firsts))
    dimensions = sorted({part.n.item() for own in parts for part in own})
    has_key_to_n = any(len(own) > 1 for own in parts)
    settings = _settings(firsts, deltas, **({"n": None} if has_key_to_n else {}))
    names = checked_labels(labels, len(parts))
    if names is None and len(parts) > 1:
        names = default_labels(settings)

    def style(index: int, n: int) -> dict[str, Any]:
        """Colours tell the transitions apart, or else the n of a single one."""
        place = dimensions.index(n)
        if not has_key_to_n:
            return {"color": f"C{index}", "marker": MARKERS[index % len(MARKERS)]}
        if len(parts) == 1:
            return {"color": colormaps["viridis"](0.85 * (1 - place / (len(dimensions) - 1)))}
        dashes = DASHES[(len(dimensions) - 1 - place) % len(DASHES)]  # the largest n is solid
        return {"color": f"C{index}", "linestyle": dashes, "marker": MARKERS[place % len(MARKERS)]}

    ax = axes_or_new(ax)
    lines = []
    keys: Keys = {}
    for index, (own, own_delta) in enumerate(zip(parts, deltas, strict=True)):
        for part in own:
            curve = at_level(part, level).sel(delta=own_delta)
            if in_distance and not has_sets(part):
                ends = ["contour", "contour_low", "contour_high"]
                curve = curve.assign(curve[ends] + sum(part.attrs["radii"]))
            line, own_keys = draw_contour(ax, curve, **style(index, part.n.item()))
            keys |= own_keys
            if level == 0.5:
                keys |= draw_prediction(ax, curve, line.get_color())
        lines.append(line)

    if has_key_to_n:
        grey: dict[str, Any] = {} if len(parts) == 1 else {"color": "0.3"}
        by_n = {
            f"n = {n:,}": Line2D([], [], markersize=3, **style(0, n) | grey) for n in dimensions
        }
        keys = by_n | keys
        lines = [Line2D([], [], color=line.get_color(), linewidth=3) for line in lines]
    named = [] if names is None else lines
    label_axes(ax, in_distance)
    ax.set_title(f"Chance of {level:g}: {shared_title(settings)}", fontsize=10)
    plain_legend(ax, [*named, *keys.values()], [*(names or []), *keys])
    return ax


def widths(
    transitions: xr.Dataset | Sequence[xr.Dataset],
    ax: Axes | None = None,
    *,
    labels: Sequence[str] | None = None,
    delta: float | None = None,
) -> Axes:
    """The width of each transition against n, with the power law that `theory.scaling` fits to it.

    There is a curve for each ratio m/n, or for six evenly spaced ones. The bars and the exponent's
    interval are at a nominal 95%. With too few n or trials for a fit, the widths are drawn alone.

    Args:
        transitions: One transition over several n, or a list of them.
        ax: The axes to draw on. By default a new figure is made.
        labels: A name for each, as for `contours`.
        delta: The δ to draw, as for `contours`.

    Returns:
        The axes.
    """
    listed = _listed(transitions)
    if any(len(each_n(ds)) < 2 for ds in listed):
        raise ValueError("the width is drawn against n, so each transition needs several n")
    firsts = [with_axes(each_n(ds)[0]) for ds in listed]
    deltas = _deltas(firsts, delta)
    settings = _settings(firsts, deltas, n=None)
    names = checked_labels(labels, len(listed))
    if names is None:
        names = default_labels(settings) if len(listed) > 1 else [""]

    ax = axes_or_new(ax)
    handles: list[Any] = []
    texts = []
    obstacles = []
    for ds, name, own_delta in zip(listed, names, deltas, strict=True):
        axis = exponents.rows_axis(ds)
        shown = ds.sel(delta=own_delta) if "delta" in ds.dims else ds
        if axis in ds.dims:
            shown = shown.isel({axis: evenly_spaced(ds.sizes[axis], _MOST_WIDTHS)})
        obstacle = exponents.obstacle(ds)
        obstacles.append(obstacle)
        for (rows, _), law in exponents.power_laws(shown, Bootstrap.usual()).items():
            handles.append(_draw_widths(ax, np.sort(ds.n.values), law, len(handles), not obstacle))
            words = [name, f"{'m/n' if axis == 'ratio' else 'm'} = {rows:.4g}"]
            texts.append(", ".join(filter(None, words)) + ("" if obstacle else _in_words(law)))

    ax.set_yscale("log")
    logarithmic_x(ax)
    ax.set(xlabel="dimension $n$", ylabel="width between the quartiles")
    ax.grid(alpha=0.25)
    no_fits = [f"No fit: {reason}" for reason in filter(None, obstacles)]
    heading = f"Width, and its power of n: {shared_title(settings)}"
    ax.set_title("\n".join([heading, *no_fits[:1]]), fontsize=9 if no_fits else 10)
    plain_legend(ax, handles, texts)
    return ax


def _draw_widths(
    ax: Axes, n: np.ndarray, law: exponents.PowerLaw, index: int, has_fit: bool
) -> Line2D:
    """A width or an end with no logarithm is left out."""
    ends = np.array([law.widths, law.widths_low, law.widths_high])
    middle, low, high = np.where(np.isfinite(ends) & (ends > 0), ends, np.nan)
    color = f"C{index}"
    (points,) = ax.plot(n, middle, MARKERS[index % len(MARKERS)], color=color, markersize=4)
    ax.update_datalim(np.column_stack([n, n]), updatey=False)
    if has_fit:
        ax.vlines(n, low, high, color=color, alpha=0.5, linewidth=1.5)
        fitted = np.exp(law.intercept) * n.astype(float) ** law.exponent
        ax.plot(n, fitted, "-" if law.fits else ":", color=color, linewidth=1)
    return points


def _in_words(law: exponents.PowerLaw) -> str:
    if np.isnan(law.exponent):
        return ": no exponent"
    text = f": {law.exponent:.2f} [{law.low:.2f}, {law.high:.2f}]".replace("-", "−")
    return text if law.fits else f"{text}, a bad fit"
