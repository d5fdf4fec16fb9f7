"""The figure of `qeclipse bench`."""

import pandas as pd
from matplotlib.axes import Axes

from .canvas import logarithmic_x

_DASHES = ("-", "--", ":", "-.")


def throughput(table: pd.DataFrame, ax: Axes) -> Axes:
    """Margins a second against m. Each method and dtype has a colour, and each batch its dashes."""
    batches = sorted(table["batch"].unique(), reverse=True)  # so that the largest is a solid line
    for color, ((method, dtype), same_solver) in enumerate(table.groupby(["method", "dtype"])):
        for batch, rows in same_solver.groupby("batch"):
            ax.plot(
                rows["m"],
                rows["margins_per_second"],
                color=f"C{color}",
                linestyle=_DASHES[batches.index(batch) % len(_DASHES)],
                marker="o",
                markersize=4,
                label=f"{method}, {dtype}, batch {batch}",
            )
    logarithmic_x(ax)
    ax.set(yscale="log", xlabel="rows $m$", ylabel="margins a second")
    ax.set_title(f"Throughput on {table['device'].iloc[0]}, draws included", fontsize=10)
    ax.grid(alpha=0.25)
    ax.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
