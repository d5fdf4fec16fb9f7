"""Several sweeps in one figure, each labelled by what sets it apart."""

import zlib
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from .._core.text import counted
from ..io.settings import settings_of
from ..runs.storage.gaps import shares_at
from ..theory.sweeps import chosen, is_transition, with_axes
from .canvas import axes_or_new, has_eclipses, quantiser_name, rows_axis

# The settings that change the question which a sweep answers.
_QUESTION = (
    "event",
    "ensemble",
    "direction",
    "bits",
    "quantiser",
    "dither",
    "noise",
    "n",
    "classes",
    "radii",
    "sets",
    "sigma",
    "delta",
)
# These only tell two runs of one question apart.
_RUN = ("seed", "trials", "sampler", "dtype", "method", "tol", "max_steps", "effort")

_USUAL_SIGMAS = (2.0 ** np.arange(-20, 21)).tolist()  # to choose from, for a transition
_MARKERS = "osD^v"
_DASHES = ("-", "--", "-.")
_MOST_MARKED = 24  # points of a curve; any more, and their markers would hide it


def compare(
    sweeps: Sequence[xr.Dataset],
    ax: Axes | None = None,
    *,
    sigma: float | None = None,
    delta: float | None = None,
) -> Axes:
    """Each sweep's probability of staying apart against m, with its 95% interval.

    That probability is the proved p_δ where a sweep decided the eclipses, and otherwise P[τ > δ],
    with twice any noise added to δ. The legend names the settings in which the sweeps differ.

    Args:
        sweeps: One sweep or more. A transition counts as a sweep that has every σ.
        ax: The axes to draw on. By default a new figure is made.
        sigma: The σ to draw. By default it is the shared one at which the sweeps differ most. If
            they share none, each takes its own smallest.
        delta: The δ to draw. By default it is the smallest that they share. If they share none,
            each takes its own smallest.

    Returns:
        The axes.
    """
    if isinstance(sweeps, xr.Dataset) or not sweeps:
        raise ValueError("sweeps must be a list of one sweep or more")
    sweeps = [with_axes(ds) for ds in sweeps]
    settings = [_settings(ds) for ds in sweeps]
    curves = [_probability(ds, sigma) for ds in sweeps]

    smallest_delta = min(_shared(curves, "delta"), default=None)
    curves = _selected(curves, "delta", delta, smallest_delta)
    clearest_sigma = max(_shared(curves, "sigma"), key=partial(_spread, curves), default=None)
    curves = _selected(curves, "sigma", sigma, clearest_sigma)
    for sweep_settings, curve in zip(settings, curves, strict=True):
        sweep_settings["sigma"] = curve.sigma.item()
        sweep_settings["delta"] = curve.delta.item()

    ax = axes_or_new(ax)
    lines = [_draw_curve(ax, curve, index) for index, curve in enumerate(curves)]
    rows_axis(ax)
    shared = [name for name in ("n", "sigma", "delta", "event") if not _differs(settings, name)]
    # The title leaves these two unsaid only where they are the paper's.
    for name, usual in (("noise", 0), ("classes", 2)):
        if not _differs(settings, name) and settings[0][name] != usual:
            shared.append(name)
    ax.set_title(_described(settings[0], shared), fontsize=10)
    # A label may hold the name of a user's function, which is not mathematics.
    for text in ax.legend(lines, _labels(settings), fontsize=8).get_texts():
        text.set(parse_math=False, usetex=False)
    return ax


def _settings(ds: xr.Dataset) -> dict[str, Any]:
    """A sweep's settings, with its number of trials and the event that its curve shows."""
    settings = settings_of(ds)
    settings["trials"] = ds.attrs["trials"]
    settings["classes"] = int(ds.attrs.get("classes", 2))
    settings["noise"] = float(ds.attrs.get("noise", 0))
    for name in ("sets", "ensemble"):  # two of a user's may share a name
        if name in settings["fingerprints"]:
            digits = zlib.crc32(settings["fingerprints"][name].encode())
            settings[name] += f":{digits:08x}"[:7]
    margin_event = "τ > δ + 2·noise" if settings["noise"] else "τ > δ"
    settings["event"] = "no eclipse" if settings["eclipse"] else margin_event
    return settings


def _probability(ds: xr.Dataset, sigma: float | None) -> xr.Dataset:
    """The share of trials that stayed apart, and the ends of its interval."""
    if is_transition(ds):
        ds = shares_at(ds, _USUAL_SIGMAS if sigma is None else [sigma])
    if has_eclipses(ds):
        return xr.Dataset({"share": ds.p_delta_min, "low": ds.p_delta_low, "high": ds.p_delta_high})
    return xr.Dataset({"share": ds.p_bar, "low": ds.p_bar_low, "high": ds.p_bar_high})


def _shared(curves: list[xr.Dataset], name: str) -> list[float]:
    """The values of a dimension that every sweep has."""
    return reduce(np.intersect1d, [curve[name].values for curve in curves]).tolist()


def _selected(
    curves: list[xr.Dataset], name: str, given: float | None, shared: float | None
) -> list[xr.Dataset]:
    """The curves at the `given` value of a dimension, else the `shared` one, else their first."""
    selected = []
    for curve in curves:
        default = curve[name].values[0] if shared is None else shared
        selected.append(curve.sel({name: chosen(curve, name, given, default)}))
    return selected


def _spread(curves: list[xr.Dataset], sigma: float) -> float:
    """How much there is to see at this σ."""
    rows = np.unique(np.concatenate([curve.m.values for curve in curves]))
    shares = [np.interp(rows, curve.m, curve.share.sel(sigma=sigma)) for curve in curves]
    between_curves = np.ptp(shares, axis=0).sum()
    along_curves = np.ptp(shares, axis=1).mean()  # this decides among equal curves
    return float(between_curves + along_curves)


def _draw_curve(ax: Axes, curve: xr.Dataset, index: int) -> Line2D:
    (line,) = ax.plot(
        curve.m,
        curve.share,
        linestyle=_DASHES[index % len(_DASHES)],
        marker=_MARKERS[index % len(_MARKERS)],
        markersize=3.5 if curve.m.size <= _MOST_MARKED else 0,
    )
    # At a single m the band has no width, so its outline is drawn, as an error bar.
    is_one_point = curve.m.size == 1
    ax.fill_between(
        curve.m,
        curve.low,
        curve.high,
        color=line.get_color(),
        alpha=1 if is_one_point else 0.18,
        linewidth=1 if is_one_point else 0,
    )
    return line


def _differs(settings: list[dict[str, Any]], name: str) -> bool:
    first, *others = settings
    return any(other[name] != first[name] for other in others)


def _labels(settings: list[dict[str, Any]]) -> list[str]:
    """A different label for each sweep, from as few kinds of setting as will do."""
    names = [name for name in _QUESTION if _differs(settings, name)]
    labels = [_described(sweep, names) for sweep in settings]
    if len(set(labels)) < len(labels):
        names += [name for name in _RUN if _differs(settings, name)]
        labels = [_described(sweep, names) for sweep in settings]
    if len(set(labels)) == len(labels) and all(labels):
        return labels
    return [f"sweep {number}: {label}".rstrip(": ") for number, label in enumerate(labels, start=1)]


def _described(settings: dict[str, Any], names: list[str]) -> str:
    """Words for the named settings of one sweep."""
    if settings["quantiser"] is not None:  # its `bits` is None, yet it need not be unbounded
        names = [name for name in names if name != "bits"]
    return ", ".join(_words(name, settings[name]) for name in names)


def _words(name: str, value: Any) -> str:
    if name in ("event", "ensemble"):
        return str(value)
    if name == "bits":
        return "unbounded" if value is None else counted(value, "bit")
    if name == "quantiser":
        return quantiser_name(value or "uniform")
    if name == "dither":
        return "dither" if value else "no dither"
    if name == "classes":
        return f"{value:,} classes"
    if name == "sets":
        return "balls" if value is None else value
    if isinstance(value, tuple):
        numbers = [f"{x:.3g}" for x in value[:3]]
        if len(value) > 3:
            numbers.append("…")
        return f"{name} = ({', '.join(numbers)})"
    symbol = {"sigma": "σ", "delta": "δ"}.get(name, name)
    return f"{symbol} = {value:g}" if isinstance(value, float) else f"{symbol} = {value}"
