"""The figure of `qeclipse bench`."""

import pandas as pd
from matplotlib.axes import Axes

_DASHES = ("-", "--", ":", "-.")


def throughput(table: pd.DataFrame, ax: Axes) -> Axes:
    batches = sorted(table["batch"].unique())
    for color, ((method, dtype), kind) in enumerate(table.groupby(["method", "dtype"])):
        for batch, rows in kind.groupby("batch"):
            dashes = _DASHES[batches[::-1].index(batch) % len(_DASHES)]
            label = f"{method}, {dtype}, batch {batch}"
            ax.plot(rows["m"], rows["margins_per_second"], f"C{color}o{dashes}", ms=4, label=label)
    ax.set_xscale("log", base=2)
    ax.set(yscale="log", xlabel="rows $m$", ylabel="margins a second")
    ax.set_title(f"Throughput on {table['device'].iloc[0]}, draws included", fontsize=10)
    ax.grid(alpha=0.25)
    ax.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
