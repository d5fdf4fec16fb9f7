"""The figures of a benchmark."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ..benchmark.summary import ratios_to_best
from .canvas import axes_or_new, logarithmic_x

_MARKERS = "osD^v<>ph"
_DASHES = ("-", "--", ":", "-.")
_LEAST_GAP = 1e-16


def _solvers(table: pd.DataFrame) -> dict[tuple[str, str], dict[str, str]]:
    """For each method and dtype, a style that is the same in every figure of one report."""
    pairs = list(dict.fromkeys(zip(table["method"], table["dtype"], strict=True)))
    methods = [method for method, _ in pairs]
    return {
        (method, dtype): {
            "label": f"{method}, {dtype}" if methods.count(method) > 1 else method,
            "color": f"C{index}",
            "marker": _MARKERS[index % len(_MARKERS)],
        }
        for index, (method, dtype) in enumerate(pairs)
    }


def _curve(ax: Axes, x: pd.Series, y: pd.Series, is_solved: pd.Series, **style: Any) -> None:
    """A point at which some problems were not solved is hollow."""
    ax.plot(x, y, markersize=5, linewidth=1.2, **style)
    hollow = {"color": style["color"], "marker": style["marker"], "markerfacecolor": "white"}
    ax.plot(x[~is_solved], y[~is_solved], linestyle="", markersize=5, **hollow)


def _legend(ax: Axes, has_unsolved: bool) -> None:
    if has_unsolved:
        ax.plot([], [], "o", color="0.3", markerfacecolor="white", label="not all solved")
    ax.grid(alpha=0.25)
    if ax.get_legend_handles_labels()[0]:
        legend = ax.legend(fontsize=7, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.2))
        for text in legend.get_texts():
            text.set(parse_math=False)  # a user's name is not mathematics


def work_precision(table: pd.DataFrame, ax: Axes | None = None, *, case: str | None = None) -> Axes:
    """The time for one margin against the gap that was proved, with a point for each tolerance.

    Args:
        table: what `bench` or `load` returned.
        ax: the axes to draw on. By default a new figure is made.
        case: the case to draw, by default the first. Independent problems are shown as they are
            solved in the smallest batch, and a grid in the largest.

    Returns:
        The axes.
    """
    cases = list(table["case"].unique())
    case = cases[0] if case is None else case
    if case not in cases:
        raise ValueError(f"case must be one of {cases}, got {case!r}")
    ax = axes_or_new(ax)
    rows = table[table["case"] == case]
    is_shared = rows["shared"].all()
    for (method, dtype), style in _solvers(table).items():
        own = rows[(rows["method"] == method) & (rows["dtype"] == dtype)]
        own = own[own["batch"] == (own["batch"].max() if is_shared else own["batch"].min())]
        drawable = own[np.isfinite(own["worst_gap"])].sort_values("tol")
        if drawable.empty and not own.empty:
            style = style | {"label": f"{style['label']} (failed)"}
        elif own.empty:
            continue
        gaps = drawable["worst_gap"].clip(lower=_LEAST_GAP)
        _curve(ax, gaps, drawable["seconds"], drawable["converged"] == 1, **style)
        ax.vlines(gaps, drawable["seconds_low"], drawable["seconds_high"], color=style["color"])
    if np.isfinite(rows["worst_gap"]).any():  # a logarithmic axis needs a point
        ax.set(xscale="log", yscale="log")
    ax.set(xlabel="worst proved gap / ‖c‖", ylabel="seconds a margin")
    ax.invert_xaxis()
    kind = "one Φ for each grid" if is_shared else "independent problems"
    ax.set_title(f"{case} ({kind})", fontsize=9, parse_math=False)
    _legend(ax, bool((rows["converged"] < 1).any()))
    return ax


def performance_profile(
    table: pd.DataFrame, ax: Axes | None = None, *, tol: float | None = None
) -> Axes:
    """The share of the independent problems that each solver solved within a factor of the fastest.

    Args:
        table: what `bench` or `load` returned, with rows for a batch of 1.
        ax: the axes to draw on. By default a new figure is made.
        tol: one of its tolerances, by default the tightest.

    Returns:
        The axes.
    """
    tol = table["tol"].min() if tol is None else tol
    ratios = ratios_to_best(table, tol)
    if ratios.empty:
        raise ValueError(f"no independent problem was solved one at a time at tol = {tol:g}")
    ax = axes_or_new(ax)
    end = 2 * np.max(ratios.to_numpy(), where=np.isfinite(ratios.to_numpy()), initial=1)
    styles = _solvers(table)
    for solver, column in ratios.items():
        factors = np.concatenate([[1], np.sort(column[np.isfinite(column)]), [end]])
        shares = [(column <= factor).mean() for factor in factors]
        style = styles[solver]
        ax.step(factors, shares, where="post", color=style["color"], label=style["label"])
    ax.set(xscale="log", xlim=(1, end), ylim=(-0.03, 1.03))
    ax.set(xlabel="times as long as the fastest solver", ylabel="share of problems solved")
    ax.set_title(f"Performance profile at tol = {tol:g}", fontsize=9)
    _legend(ax, has_unsolved=False)
    return ax


def throughput(table: pd.DataFrame, ax: Axes | None = None, *, shared: bool = True) -> Axes:
    """Margins a second against the size of a batch, at each solver's tightest tolerance.

    Args:
        table: what `bench` or `load` returned.
        ax: the axes to draw on. By default a new figure is made.
        shared: draw the grids, whose margins share one Φ, or else the independent problems.

    Returns:
        The axes.
    """
    ax = axes_or_new(ax)
    rows = table[table["shared"] == shared]
    cases = list(rows["case"].unique())
    for (method, dtype), style in _solvers(table).items():
        own = rows[(rows["method"] == method) & (rows["dtype"] == dtype)]
        for case, one in own[own["tol"] == own["tol"].min()].groupby("case", sort=False):
            label = style["label"] if len(cases) == 1 else f"{style['label']}: {case}"
            dashed = style | {
                "label": label,
                "linestyle": _DASHES[cases.index(case) % len(_DASHES)],
            }
            _curve(ax, one["batch"], one["margins_per_second"], one["converged"] == 1, **dashed)
    if any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
        logarithmic_x(ax)
        ax.set_yscale("log")
    ax.set_ylabel("margins a second")
    ax.set_xlabel("trials in one call" if shared else "problems in one call")
    ax.set_title("Grids that share one Φ" if shared else "Independent problems", fontsize=9)
    _legend(ax, bool((rows["converged"] < 1).any()))
    return ax
