"""Draw the transition for sparse clusters against their sparsity, beside that of balls."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe

N, SIGMA, DELTA, TRIALS = 256, 2.0, 0.5, 200
SPARSITIES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
ROWS = (1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 72, 80, 88, 96, 112, 128)


def clusters(sparsity):
    """Two unit clusters whose enclosing balls are σ apart, along a fixed dense direction."""
    direction = np.random.default_rng(0).standard_normal(N)
    direction /= np.linalg.norm(direction)
    return lambda sigma: (
        qe.SparseBall((sigma + 2) * direction, 1.0, sparsity),
        qe.SparseBall(0 * direction, 1.0, sparsity),
    )


def crossing(curve, level):
    """No rows separate nothing, and rows nest, so the curve rises from (0, 0)."""
    return np.interp(level, [0, *curve], [0, *ROWS], right=np.nan)


def sparse_transition():
    grid = {"m": ROWS, "sigma": SIGMA, "delta": DELTA, "trials": TRIALS}
    balls = qe.sweep(n=N, **grid).p_bar.values.ravel()
    curves = [qe.sweep(sets=clusters(s), **grid).p_bar.values.ravel() for s in SPARSITIES]

    figure = Figure(figsize=(11, 4.1), layout="constrained")
    left, right = figure.subplots(1, 2)
    colours = colormaps["viridis"](np.linspace(0, 0.92, len(curves)))
    for s, curve, colour in zip(SPARSITIES, curves, colours, strict=True):
        left.plot(ROWS, curve, color=colour, label=f"$s$ = {s}")
    left.plot(ROWS, balls, "k--", label="balls")
    left.set(xlabel="rows $m$", ylabel=r"$\bar p_\delta$", xlim=(0, ROWS[-1]))
    left.legend(fontsize=9, loc="lower right")

    low, middle, high = ([crossing(c, p) for c in (*curves, balls)] for p in (0.05, 0.5, 0.95))
    right.axhspan(low[-1], high[-1], color="0.9")
    right.axhline(middle[-1], color="k", linestyle="--", label="balls")
    right.fill_between(SPARSITIES, low[:-1], high[:-1], alpha=0.25, linewidth=0)
    right.plot(SPARSITIES, middle[:-1], "o-", label="sparse clusters")
    right.set_xscale("log", base=2)
    right.set_xticks(SPARSITIES, map(str, SPARSITIES))
    right.set(xlabel="sparsity $s$", ylabel=r"$m$ at $\bar p_\delta = 0.5$ (band: 0.05 to 0.95)")
    right.set_ylim(bottom=0)
    right.legend(fontsize=9, loc="lower right")
    figure.suptitle(
        rf"$n$ = {N}, unit radii, $\sigma$ = {SIGMA:g}, $\delta$ = {DELTA:g}, {TRIALS} trials",
        fontsize=10,
    )
    return figure


if __name__ == "__main__":
    save_figures(__doc__, sparse_transition)
