"""Words for legends and titles: a user's own, or else the settings that set a sweep apart."""

import zlib
from collections.abc import Sequence
from typing import Any

import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from .._core.text import counted
from ..io.settings import settings_of
from .canvas import quantiser_name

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
    "distance",
    "delta",
)
# These only tell two runs of one question apart.
_RUN = ("seed", "trials", "sampler", "dtype", "method", "tol", "max_steps", "effort")


def checked_labels(labels: Any, count: int) -> list[str] | None:
    """A user's, one for each of so many datasets."""
    if labels is None:
        return None
    listed = [labels] if isinstance(labels, str) else [str(label) for label in labels]
    if len(listed) != count:
        raise ValueError(f"labels must have one for each of the {count}, and has {len(listed)}")
    return listed


def plain_legend(ax: Axes, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Matplotlib would read a label with two $ as mathematics, and drop one that starts with _."""
    legend = ax.legend(handles, [" "] * len(labels), fontsize=8, framealpha=0.9)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, usetex=False)


def shared_title(settings: list[dict[str, Any]]) -> str:
    """Words for what the sweeps have in common. A transition has no σ, and a series no one n."""
    first = settings[0]
    usual_names = "n", "sigma", "distance", "delta", "event"
    named = [name for name in usual_names if first[name] not in (None, ())]
    # These two are left unsaid only where they are the paper's.
    named += [name for name, usual in (("noise", 0), ("classes", 2)) if first[name] != usual]
    return _described(first, [name for name in named if not _differs(settings, name)])


def described_settings(ds: xr.Dataset) -> dict[str, Any]:
    """A sweep's settings, with its number of trials and the event that its curve shows."""
    settings = settings_of(ds)
    settings["distance"] = None  # between the centres, where a figure shows that in place of σ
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


def _differs(settings: list[dict[str, Any]], name: str) -> bool:
    first, *others = settings
    return any(other[name] != first[name] for other in others)


def default_labels(settings: list[dict[str, Any]]) -> list[str]:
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
    # Sets have no radii.
    return ", ".join(_words(name, settings[name]) for name in names if settings[name] != ())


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
