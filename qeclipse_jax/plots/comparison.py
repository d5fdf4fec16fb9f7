"""Several sweeps in one figure, each labelled by what sets it apart."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ..io.settings import each_n
from ..runs.storage.gaps import shares_at
from ..theory.sweeps import chosen, has_sets, is_transition, with_axes
from .canvas import DASHES, MARKERS, MOST_MARKED, axes_or_new, has_eclipses, rows_axis
from .labels import checked_labels, default_labels, described_settings, plain_legend, shared_title

_USUAL_SIGMAS = 2.0 ** np.arange(-20, 21)  # to choose from, if all are transitions


def compare(
    sweeps: Sequence[xr.Dataset],
    ax: Axes | None = None,
    *,
    labels: Sequence[str] | None = None,
    sigma: float | None = None,
    delta: float | None = None,
) -> Axes:
    """Each sweep's probability of staying apart against m, with its 95% interval.

    That probability is the proved p_δ where a sweep decided the eclipses, and otherwise P[τ > δ],
    with twice any noise added to δ. One over several n has a curve for each.

    Args:
        sweeps: One sweep or more. A transition counts as a sweep that has every σ. If one of
            those has `sets`, σ is the distance between the centres, for any balls too.
        ax: The axes to draw on. By default a new figure is made.
        labels: A name for each sweep, which is shown as plain text. By default the legend names the
            settings in which they differ.
        sigma: The σ to draw. By default it is the shared one at which the sweeps differ most. If
            they share none, each takes its own smallest.
        delta: The δ to draw. By default it is the smallest that they share. If they share none,
            each takes its own smallest.

    Returns:
        The axes.
    """
    if isinstance(sweeps, xr.Dataset) or not sweeps:
        raise ValueError("sweeps must be a list of one sweep or more")
    names = checked_labels(labels, len(sweeps))
    if names is not None:
        names = [
            f"{name}, n = {part.n.item():,}" if ds.sizes.get("n", 1) > 1 else name
            for name, ds in zip(names, sweeps, strict=True)
            for part in each_n(ds)
        ]
    sweeps = [with_axes(part) for ds in sweeps for part in each_n(ds)]
    settings = [described_settings(ds) for ds in sweeps]
    in_distance = any(is_transition(ds) and has_sets(ds) for ds in sweeps)
    # Balls' centres are further apart than their gap by their radii. Sets have none.
    offsets = [sum(own["radii"]) if in_distance else 0 for own in settings]
    curves = _probabilities(sweeps, offsets, sigma)

    smallest_delta = min(_shared(curves, "delta"), default=None)
    curves = _selected(curves, "delta", delta, smallest_delta)
    clearest_sigma = max(_shared(curves, "sigma"), key=partial(_spread, curves), default=None)
    curves = _selected(curves, "sigma", sigma, clearest_sigma)
    for sweep_settings, curve in zip(settings, curves, strict=True):
        sweep_settings["sigma"] = None
        sweep_settings["distance" if in_distance else "sigma"] = curve.sigma.item()
        sweep_settings["delta"] = curve.delta.item()

    ax = axes_or_new(ax)
    lines = [_draw_curve(ax, curve, index) for index, curve in enumerate(curves)]
    rows_axis(ax)
    ax.set_title(shared_title(settings), fontsize=10)
    plain_legend(ax, lines, names or default_labels(settings))
    return ax


def _probabilities(
    sweeps: list[xr.Dataset], offsets: list[float], sigma: float | None
) -> list[xr.Dataset]:
    """Each over its own σ plus its offset. A transition gets every σ that may be drawn."""
    pairs = list(zip(sweeps, offsets, strict=True))
    of_sweeps = [ds.sigma.values + offset for ds, offset in pairs if not is_transition(ds)]
    wanted = np.unique(np.hstack(of_sweeps or [_USUAL_SIGMAS]) if sigma is None else sigma)

    def curve(ds: xr.Dataset, offset: float) -> xr.Dataset:
        if is_transition(ds):
            return _probability(shares_at(ds, list(wanted - offset))).assign_coords(sigma=wanted)
        return _probability(ds).assign_coords(sigma=ds.sigma + offset)

    return [curve(ds, offset) for ds, offset in pairs]


def _probability(ds: xr.Dataset) -> xr.Dataset:
    """The share of trials that stayed apart, and the ends of its interval."""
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
        linestyle=DASHES[index % len(DASHES)],
        marker=MARKERS[index % len(MARKERS)],
        markersize=3.5 if curve.m.size <= MOST_MARKED else 0,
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
