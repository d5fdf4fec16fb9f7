"""What the figures share: axes, words for a sweep's settings, and saving."""

import io
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FormatStrFormatter, MaxNLocator

from ..io.overwriting import FIGURE, FIGURE_MARK, write_output

SIZE = (5.6, 4.3)  # inches
# For each dimension of a sweep, the label of an axis that runs along it, and its symbol.
LABELS = {
    "m": r"$\log_2(m/n)$",
    "sigma": r"$\log_2 \sigma$",
    "delta": r"$\log_2 \delta$",
    "distance": r"$\log_2$ of the distance between the centres",
}
SYMBOLS = {"m": "m", "sigma": r"\sigma", "delta": r"\delta"}
UNLABELLED = "_"  # matplotlib leaves a line with this label out of the legend
MARKERS = "osD^v"
DASHES = ("-", "--", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 3)))
MOST_MARKED = 32  # points of a curve; any more, and their markers would hide it

_LONGEST_QUANTISER = 32  # characters; a longer list of edges is only counted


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


def margin_threshold(ds: xr.Dataset) -> str:
    """What τ must exceed in the event that `p_bar` counts, as mathematics."""
    return r"\delta + 2\varepsilon" if "noise" in ds.attrs else r"\delta"


def quantiser_name(text: str) -> str:
    """A few words for a quantiser, from the text that a sweep stores."""
    if text.startswith("custom:"):  # the rest describes all its cells
        return "own quantiser"
    if text.startswith("edges:") and len(text) > _LONGEST_QUANTISER:
        return f"quantiser of {text.count(',') + 1} edges"
    return f"{text} quantiser"


def _departures(ds: xr.Dataset) -> str:
    """Words for each way in which the sweep's experiment differs from the paper's."""
    words = []
    if ds.attrs.get("classes", 2) > 2:
        words.append(f"all pairs of {ds.attrs['classes']:,} classes")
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
    if "noise" in ds.attrs:
        words.append(rf"noise $\varepsilon$ = {ds.attrs['noise']:g}")
    return ", ".join(words)


def title(ax: Axes, ds: xr.Dataset, what: str) -> None:
    """Title the axes with `what`, and with the settings of the sweep."""
    heading = f"{what}  ($n$ = {ds.n.item():,}, {ds.attrs['trials']:,} trials)"
    ax.set_title(f"{heading}\n{_departures(ds)}".strip(), fontsize=10)


def logarithmic_x(ax: Axes) -> None:
    """Put what has been drawn on a logarithmic x axis, whose ticks are plain numbers."""
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(FormatStrFormatter("%.7g"))
    low, high = ax.get_xlim()
    if high < 4 * low:  # so narrow a range may hold only one power of two, or none
        ax.xaxis.set_major_locator(MaxNLocator(nbins=8, integer=True))


def rows_axis(ax: Axes) -> None:
    """Set up the axes for curves of a probability against m."""
    logarithmic_x(ax)
    ax.set(xlabel="rows $m$", ylabel="probability of staying apart", ylim=(-0.03, 1.03))
    ax.grid(alpha=0.25)


def position(values: xr.DataArray, name: str) -> np.ndarray:
    """Where the grid's points lie on the axis labelled `LABELS[name]`."""
    unit = values.n.item() if name == "m" else 1
    return np.log2(values[name].values / unit)


def save(
    draw: Callable[[Axes], object],
    path: Path,
    size: tuple[float, float] = SIZE,
    *,
    overwrite: bool = False,
) -> Path:
    """Call `draw` on the axes of a new figure, and write it in the format that `path` ends with."""
    return save_panels([draw], path, size, overwrite=overwrite)


def save_panels(
    draws: Sequence[Callable[[Axes], object]],
    path: Path,
    size: tuple[float, float] = SIZE,
    *,
    overwrite: bool = False,
) -> Path:
    """The same with a panel of this size for each of the `draws`, in rows of up to three."""
    rows = math.ceil(len(draws) / 3)
    columns = math.ceil(len(draws) / rows)
    figure = Figure(figsize=(columns * size[0], rows * size[1]), dpi=160, layout="constrained")
    for index, draw in enumerate(draws, start=1):
        draw(figure.add_subplot(rows, columns, index))
    # Left to `savefig`, the layout would cost one more drawing.
    ConstrainedLayoutEngine().execute(figure)
    figure.set_layout_engine(None)
    image = io.BytesIO()
    # matplotlib's default is Type 3 fonts, which journals refuse. Type 42 is TrueType.
    # With a fixed salt and no date, the same figure has the same bytes, and so replaces nothing.
    kind = path.suffix[1:]
    no_date = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}.get(kind, {})
    with rc_context({"pdf.fonttype": 42, "svg.hashsalt": FIGURE_MARK}):
        metadata = {"Creator": FIGURE_MARK, **no_date}
        figure.savefig(image, format=kind, dpi=figure.dpi, metadata=metadata)
    write_output(path, image.getvalue(), FIGURE, overwrite)
    return path
