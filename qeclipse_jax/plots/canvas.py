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

SIZE = (5.6, 4.3)
LABELS = {"m": r"$\log_2(m/n)$", "sigma": r"$\log_2 \sigma$", "delta": r"$\log_2 \delta$"}
SYMBOLS = {"m": "m", "sigma": r"\sigma", "delta": r"\delta"}


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt  # only here, so that the command needs no display backend

    return plt.subplots(figsize=SIZE, layout="constrained")[1]


def title(ax: Axes, ds: xr.Dataset, what: str) -> None:
    usual = {"ensemble": "gaussian", "direction": "random", "bits": None, "dither": 1}
    own = {name: ds.attrs.get(name, value) for name, value in usual.items()}
    words = {
        "ensemble": f"{str(own['ensemble']).replace('$', '')} rows",
        "direction": f"{own['direction']} direction",
        "bits": f"{own['bits']}-bit codes",
        "dither": "no dither",
    }
    sensor = ", ".join(words[name] for name in usual if own[name] != usual[name])
    first = f"{what}  ($n$ = {ds.n.item():,}, {ds.attrs['trials']:,} trials)"
    ax.set_title(f"{first}\n{sensor}".strip(), fontsize=10)


def rows_axis(ax: Axes) -> None:
    """For curves of a probability against m."""
    ax.set_xscale("log", base=2)
    ax.xaxis.set_major_formatter(ScalarFormatter())
    ax.set(xlabel="rows $m$", ylabel="probability of staying apart", ylim=(-0.03, 1.03))
    ax.grid(alpha=0.25)


def with_axes(ds: xr.Dataset) -> xr.Dataset:
    """Restore the dimensions that a selection such as `ds.sel(m=64)` has dropped."""
    return ds.expand_dims([name for name in LABELS if name in ds.coords and name not in ds.dims])


def position(values: xr.DataArray, name: str) -> np.ndarray:
    """Where the grid's points lie on the axis labelled `LABELS[name]`."""
    return np.log2(values[name].values / (values.n.item() if name == "m" else 1))


def chosen(ds: xr.Dataset, name: str, value: float | None, default: float) -> float:
    """The grid's own value for `value`, or `default` if none is given."""
    if value is None:
        return default
    check_rank(name, value, 0)
    axis = ds[name].values
    if not (matches := np.isclose(axis, value, rtol=1e-5, atol=0)).any():
        listed = ", ".join(f"{point:g}" for point in axis[:12]) + (", ..." * (axis.size > 12))
        raise ValueError(f"{name} = {value:g} is not in this sweep, which has {listed}")
    return axis[matches][0].item()


def save(draw: Callable[[Axes], object], path: Path, size: tuple[float, float] = SIZE) -> Path:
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
