"""What the figures share: axes, choosing a slice of the grid, and saving."""

import io
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import ScalarFormatter

from .._core.checks import check_rank
from ..io.files import write_atomically

SIZE = (5.6, 4.3)  # inches
# For each dimension of a sweep, the label of an axis that runs along it, and its symbol.
LABELS = {"m": r"$\log_2(m/n)$", "sigma": r"$\log_2 \sigma$", "delta": r"$\log_2 \delta$"}
SYMBOLS = {"m": "m", "sigma": r"\sigma", "delta": r"\delta"}
UNLABELLED = "_"  # matplotlib leaves a line with this label out of the legend

_MOST_LISTED = 12  # values of an axis, in an error message


def axes_or_new(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # only here, so that the command needs no display backend

    _, ax = plt.subplots(figsize=SIZE, layout="constrained")
    return ax


def has_eclipses(ds: xr.Dataset) -> bool:
    """Whether the sweep decided the true eclipses, and not only the margins."""
    return "p_delta_min" in ds


def margin_separates(ds: xr.Dataset) -> bool:
    """Whether τ > δ keeps the classes apart, as it does under the unbounded uniform quantiser."""
    return "bits" not in ds.attrs and "quantiser" not in ds.attrs


def quantiser_name(text: str) -> str:
    """A few words for a quantiser, from the text that a sweep stores."""
    if text.startswith("custom:"):  # the rest describes all its cells
        return "own quantiser"
    return f"{text} quantiser"


def _sensor(ds: xr.Dataset) -> str:
    """Words for each way in which the sweep's sensor differs from the paper's."""
    words = []
    ensemble = ds.attrs.get("ensemble", "gaussian")
    if ensemble != "gaussian":
        name = str(ensemble).replace("$", "")  # matplotlib would read mathematics between two
        words.append(f"{name} rows")
    direction = ds.attrs.get("direction", "random")
    if direction != "random":
        words.append(f"{direction} direction")
    if "bits" in ds.attrs:
        words.append(f"{ds.attrs['bits']}-bit codes")
    if "quantiser" in ds.attrs:
        words.append(quantiser_name(ds.attrs["quantiser"]))
    if not ds.attrs.get("dither", True):
        words.append("no dither")
    return ", ".join(words)


def title(ax: Axes, ds: xr.Dataset, what: str) -> None:
    """Title the axes with `what`, and with the settings of the sweep."""
    heading = f"{what}  ($n$ = {ds.n.item():,}, {ds.attrs['trials']:,} trials)"
    ax.set_title(f"{heading}\n{_sensor(ds)}".strip(), fontsize=10)


def rows_axis(ax: Axes) -> None:
    """Set up the axes for curves of a probability against m."""
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.set(xlabel="rows $m$", ylabel="probability of staying apart", ylim=(-0.03, 1.03))
    ax.grid(alpha=0.25)


def with_axes(ds: xr.Dataset) -> xr.Dataset:
    """Restore the dimensions that a selection such as `ds.sel(m=64)` has dropped."""
    dropped = [name for name in LABELS if name in ds.coords and name not in ds.dims]
    return ds.expand_dims(dropped)


def position(values: xr.DataArray, name: str) -> np.ndarray:
    """Where the grid's points lie on the axis labelled `LABELS[name]`."""
    unit = values.n.item() if name == "m" else 1
    return np.log2(values[name].values / unit)


def chosen(ds: xr.Dataset, name: str, value: float | None, default: float) -> float:
    """The grid's own value for `value` along the dimension `name`, or `default` for None."""
    if value is None:
        return default
    check_rank(name, value, 0)
    axis = ds[name].values
    matches = axis[np.isclose(axis, value, rtol=1e-5, atol=0)]
    if matches.size == 0:
        listed = ", ".join(f"{point:g}" for point in axis[:_MOST_LISTED])
        if axis.size > _MOST_LISTED:
            listed += ", ..."
        raise ValueError(f"{name} = {value:g} is not in this sweep, which has {listed}")
    return matches[0].item()


def save(draw: Callable[[Axes], object], path: Path, size: tuple[float, float] = SIZE) -> Path:
    """Call `draw` on the axes of a new figure, and write it in the format that `path` ends with."""
    figure = Figure(figsize=size, dpi=160, layout="constrained")
    draw(figure.subplots())
    # Left to `savefig`, the layout would cost one more drawing.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    image = io.BytesIO()
    # matplotlib's default is Type 3 fonts, which journals refuse. Type 42 is TrueType.
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=path.suffix[1:], dpi=figure.dpi)
    write_atomically(path, image.getvalue())
    return path
