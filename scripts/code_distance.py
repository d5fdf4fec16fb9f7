"""Draw the distance H between two balls' signatures, per row, beside the paper's estimate."""

import numpy as np
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe

N = 256
ROWS = [16, 32, 48, 64, 128, 256, 512]
SIGMAS = [2, 4, 8]
DELTA = 1.0
TRIALS = 24


def bracket(emb, a, b):
    found = qe.code_distance(emb, a, b)
    return {"least_cells": found.lower, "most_cells": found.upper}


def code_distance():
    ds = qe.sweep(n=N, m=ROWS, sigma=SIGMAS, delta=DELTA, trials=TRIALS, measure=bracket).squeeze()
    lower, upper = ds.least_cells, ds.most_cells
    print("The median of upper/lower, over the trials with a positive lower bound:")
    print((upper / lower.where(lower > 0)).median("trial").to_pandas().round(2))

    figure = Figure(figsize=(7.5, 4.2), layout="constrained")
    ax = figure.subplots()
    for index, sigma in enumerate(SIGMAS):
        colour = f"C{index}"
        ends = [end.sel(sigma=sigma).median("trial") / ds.m for end in (lower, upper)]
        ax.fill_between(ROWS, *ends, color=colour, alpha=0.35, label=rf"$\sigma$ = {sigma}")
        for end in ends:
            ax.plot(ROWS, end, "o-", color=colour, markersize=3, linewidth=1)
        ax.axhline(np.sqrt(2 / np.pi) * sigma / DELTA, color=colour, linestyle="--", linewidth=1)
    ax.plot(
        [], [], "--", color="0.3", linewidth=1, label=r"the paper's $\sqrt{2/\pi}\,\sigma/\delta$"
    )
    ax.set_xscale("log", base=2)
    ax.set(xlabel="rows $m$", ylabel="$H/m$, in cells")
    settings = rf"$n$ = {N}, $\delta$ = {DELTA:g}, {TRIALS} trials"
    ax.set_title(f"Unit balls, {settings}: the medians of the bracket's two ends", fontsize=10)
    ax.grid(alpha=0.25)
    ax.legend(fontsize=9, loc="upper left", bbox_to_anchor=(0, 0.93))
    return figure


if __name__ == "__main__":
    save_figures(__doc__, code_distance)
