"""Several sweeps in one figure, each labelled by what sets it apart."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from ..experiments.storage.dataset import settings_of
from .canvas import axes_or_new, chosen, rows_axis, with_axes

# What changes the question, and then what only tells two runs of one question apart.
_QUESTION = ("event", "ensemble", "direction", "bits", "dither", "n", "radii", "sets")
_RUN = ("seed", "trials", "sampler", "dtype", "method", "tol", "max_steps", "effort")


def compare(
    sweeps: Sequence[xr.Dataset],
    ax: Axes | None = None,
    *,
    sigma: float | None = None,
    delta: float | None = None,
) -> Axes:
    """Each sweep's probability of staying apart against m, with its 95% interval.

    That is the proved p_δ where a sweep decided the eclipses, and otherwise P[τ > δ]. `delta`
    defaults to the smallest that they share, and `sigma` to where they differ most. If they share
    none, each takes its own smallest.
    """
    if isinstance(sweeps, xr.Dataset) or not sweeps:
        raise ValueError("sweeps must be a list of one sweep or more")
    facts = [vars(settings_of(ds)) | {"trials": ds.attrs["trials"]} for ds in sweeps]
    curves = [_curves(with_axes(ds)) for ds in sweeps]
    curves = _at(curves, "delta", delta, _shared(curves, "delta")[:1])
    sigmas = sorted(_shared(curves, "sigma"), key=lambda value: -_spread(curves, value))
    curves = _at(curves, "sigma", sigma, sigmas[:1])
    for own, curve in zip(facts, curves, strict=True):
        own |= {name: curve[name].item() for name in ("sigma", "delta")}
        own["event"] = "no eclipse" if own["eclipse"] else "τ > δ"

    ax, lines = axes_or_new(ax), []
    for index, curve in enumerate(curves):
        style: dict = {"marker": "osD^v"[index % 5], "markersize": 3.5 * (curve.m.size <= 24)}
        lines += ax.plot(curve.m, curve.share, ls=("-", "--", "-.")[index % 3], **style)
        band: dict = {"color": lines[-1].get_color(), "alpha": 0.18 if curve.m.size > 1 else 1}
        ax.fill_between(curve.m, curve.low, curve.high, lw=curve.m.size == 1, **band)
    rows_axis(ax)
    shared = [name for name in ("n", "sigma", "delta", "event") if not _differs(facts, name)]
    ax.set_title(", ".join(_said(name, facts[0][name]) for name in shared), fontsize=10)
    for text in ax.legend(lines, _labels(facts), fontsize=8).get_texts():
        text.set(parse_math=False, usetex=False)
    return ax


def _curves(ds: xr.Dataset) -> xr.Dataset:
    names = ("p_delta_min", "p_delta") if "p_delta_min" in ds else ("p_bar", "p_bar")
    return xr.Dataset(
        {"share": ds[names[0]], **{k: ds[f"{names[1]}_{k}"] for k in ("low", "high")}}
    )


def _shared(curves: list[xr.Dataset], name: str) -> list[float]:
    return reduce(np.intersect1d, [curve[name].values for curve in curves]).tolist()


def _at(curves: list[xr.Dataset], name: str, given: float | None, best: list[float]) -> list:
    values = [chosen(own, name, given, [*best, own[name].values[0]][0]) for own in curves]
    return [own.sel({name: value}) for own, value in zip(curves, values, strict=True)]


def _spread(curves: list[xr.Dataset], sigma: float) -> float:
    rows = np.unique(np.concatenate([curve.m.values for curve in curves]))
    shares = [np.interp(rows, curve.m, curve.share.sel(sigma=sigma)) for curve in curves]
    return float(np.ptp(shares, axis=0).sum() + np.ptp(shares, axis=1).mean())


def _differs(facts: list[dict[str, Any]], name: str) -> bool:
    return any(own[name] != facts[0][name] for own in facts)


def _labels(facts: list[dict[str, Any]]) -> list[str]:
    def labelled(names: list[str]) -> list[str]:
        return [", ".join(_said(name, own[name]) for name in names) for own in facts]

    names = [name for name in (*_QUESTION, "sigma", "delta") if _differs(facts, name)]
    if len(set(labelled(names))) < len(facts):
        names += [name for name in _RUN if _differs(facts, name)]
    labels = labelled(names)
    if len(set(labels)) == len(labels) and all(labels):
        return labels
    return [f"sweep {index + 1}: {label}".rstrip(": ") for index, label in enumerate(labels)]


def _said(name: str, value: Any) -> str:
    match name, value:
        case ("event" | "ensemble", _):
            return str(value)
        case "bits", _:
            return "unbounded" if value is None else f"{value} bit{'s' * (value > 1)}"
        case "dither", _:
            return "dither" if value else "no dither"
        case "sets", _:
            return "balls" if value is None else ":".join(value.split(":")[::2])[:-10]
        case _, tuple():
            numbers = [f"{x:.3g}" for x in value[:3]] + ["…"] * (len(value) > 3)
            return f"{name} = ({', '.join(numbers)})"
    symbol = {"sigma": "σ", "delta": "δ"}.get(name, name)
    return f"{symbol} = {value:g}" if isinstance(value, float) else f"{symbol} = {value}"
