"""Draw the rows that keep K balls apart, beside the union bound from the exact linear law."""

import math

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe

N = 64
SIGMA = 4.0
DELTA = 1.0
ETA = 0.05
TRIALS = 4000
CLASSES = (2, 4, 8, 16, 32)
ROWS = np.arange(2, 47)
BALLS = {"n": N, "sigma": SIGMA, "radii": (1, 1)}


def rows_needed(ds, share):
    """The first m at which the share reaches 1 − η, and at which each end of its interval does."""
    names = (share, f"{share}_high", f"{share}_low")
    return [ds.m.where(ds[name] >= 1 - ETA).min().item() for name in names]


def draw_failures(ax, sweeps):
    pair_failure = 1 - qe.theory.linear_probability(m=ROWS, **BALLS)
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(sweeps)))
    for (count, ds), colour in zip(sweeps.items(), colours, strict=True):
        failure = (1 - ds.p_0).where(ds.p_0 < 1)
        ax.plot(ROWS, failure, "o", markersize=3.5, color=colour, label=f"$K$ = {count}")
        low = 1 - ds.p_0_high
        high = 1 - ds.p_0_low
        ax.fill_between(ROWS, low, high, where=ds.p_0 < 1, color=colour, alpha=0.2, linewidth=0)
        ax.plot(ROWS, math.comb(count, 2) * pair_failure, "--", color=colour, linewidth=1)
    ax.plot([], [], "--", color="0.3", linewidth=1, label="union bound")
    ax.axhline(ETA, color="0.6", linewidth=0.8, zorder=0)
    ax.set(yscale="log", ylim=(0.7 / TRIALS, 1.5), xlim=(0, 40))
    ax.set(xlabel="rows $m$", ylabel="probability that some pair eclipses")
    ax.set_title("With no quantiser", fontsize=10)
    ax.legend(fontsize=9)


def draw_rows(ax, sweeps):
    events = {
        "p_bar": (rf"every pair has $\tau > \delta = {DELTA:g}$", "#d1651a"),
        "p_0": (r"every pair has $\tau > 0$", "#1b6ca8"),
    }
    for share, (label, colour) in events.items():
        rows, low, high = np.transpose([rows_needed(ds, share) for ds in sweeps.values()])
        errors = [rows - low, high - rows]
        ax.errorbar(CLASSES, rows, errors, fmt="o-", color=colour, capsize=3, label=label)
        print(f"{share}: {rows}, from {low} to {high}")

    pairs = np.array([math.comb(count, 2) for count in CLASSES])
    bound = qe.theory.linear_measurements(**BALLS, eta=ETA / pairs)
    print(f"union bound: {bound}")
    ax.plot(CLASSES, bound, "k--x", linewidth=1, zorder=3, label=r"union bound for $\tau > 0$")
    ax.set_xscale("log", base=2)
    ax.set_xticks(CLASSES, map(str, CLASSES))
    ax.set(xlabel="classes $K$", ylabel="rows $m$", ylim=(0, None))
    ax.set_title(rf"Rows needed at $\eta$ = {ETA:g}", fontsize=10)
    ax.grid(alpha=0.25)
    ax.legend(fontsize=9, loc="lower right")


def findings_classes():
    grid = {"n": N, "m": ROWS, "sigma": SIGMA, "delta": DELTA, "trials": TRIALS, "keep": "counts"}
    sweeps = {count: qe.sweep(classes=count, **grid).squeeze() for count in CLASSES}
    for count, ds in sweeps.items():
        print(f"{count} classes: {ds.count_straddled.sum().item()} brackets straddled δ")

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_failures(left, sweeps)
    draw_rows(right, sweeps)
    settings = rf"$n$ = {N}, unit balls on a simplex, $\sigma$ = {SIGMA:g}, {TRIALS:,} trials"
    figure.suptitle(f"{settings}, 95% intervals", fontsize=10)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, findings_classes)
