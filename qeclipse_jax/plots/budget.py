"""The figure of the sensors that `min_bits` tried."""

from matplotlib.axes import Axes

from ..studies.sizing.bits import Bits
from .canvas import axes_or_new, logarithmic_x


def trade_off(found: Bits, ax: Axes | None = None) -> Axes:
    """The bits of a signature against δ, for each width of code. A star marks the choice.

    Args:
        found: What `min_bits` returned.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    ax = axes_or_new(ax)
    for bits, tried in found.table.dropna().groupby("bits"):
        ax.plot(tried.delta, tried.total, "o-", ms=4, label=f"{bits}-bit codes, estimated")
    if found.delta is None or found.total is None:
        ax.set_title("No setting is shown to separate the classes", fontsize=10)
    else:
        ax.plot(found.delta, found.total, "k*", ms=13, label="confirmed on fresh trials")
        sensor = rf"$m$ = {found.m}, {found.bits}-bit codes, $\delta$ = {found.delta:g}"
        ax.set_title(f"{found.total:,} bits: {sensor}", fontsize=10)
        ax.legend(fontsize=8)
    logarithmic_x(ax)
    ax.set(xlabel=r"resolution $\delta$", ylabel="bits in a signature", ylim=(0, None))
    ax.grid(alpha=0.25)
    return ax
