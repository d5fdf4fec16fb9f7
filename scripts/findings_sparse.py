"""Draw the transition of two sparse clusters, as unions and as their convex stand-ins."""

import itertools
import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from saving import save_figures

import qeclipse_jax as qe

SIZES = ((32, 1), (12, 2))  # n, and the sparsity s
SIGMA = 0.25  # the gap between the whole balls
DELTA = 0.25
ETA = 0.05
TRIALS = 200
ROWS = np.arange(1, 13)


def sparse_union(center, sparsity):
    """The points within 1 of the centre that differ from it in at most `sparsity` coordinates."""
    identity = np.eye(center.size)
    supports = itertools.combinations(range(center.size), sparsity)
    return qe.Union(*(qe.Ellipsoid(center, identity[:, support]) for support in supports))


def relaxation(center, sparsity):
    return qe.SparseBall(center, 1.0, sparsity)


def sweep_of(cluster, n, sparsity):
    """With one seed, both kinds of cluster meet the same matrices."""
    direction = np.random.default_rng(0).standard_normal(n)
    direction /= np.linalg.norm(direction)

    def sets(sigma):
        return cluster((sigma + 2) * direction, sparsity), cluster(np.zeros(n), sparsity)

    grid = {"m": ROWS, "sigma": SIGMA, "delta": DELTA, "trials": TRIALS}
    return qe.sweep(sets=sets, **grid, keep="counts").squeeze()


def draw(ax, n, sparsity):
    kinds = (
        (sparse_union, f"union of {math.comb(n, sparsity)} pieces", "#1b6ca8"),
        (relaxation, "SparseBall", "#d1651a"),
    )
    for cluster, name, colour in kinds:
        ds = sweep_of(cluster, n, sparsity)
        ax.plot(ROWS, ds.p_0, "--", color=colour, label=rf"{name}: $\tau > 0$")
        ax.plot(ROWS, ds.p_bar, "o-", markersize=4, color=colour, label=rf"{name}: $\tau > \delta$")
        ax.fill_between(ROWS, ds.p_bar_low, ds.p_bar_high, color=colour, alpha=0.2, linewidth=0)
        first = [ds.m.where(share >= 1 - ETA).min().item() for share in (ds.p_0, ds.p_bar)]
        print(f"n = {n}, s = {sparsity}, {name}: rows for τ > 0 and for τ > δ are {first};")
        print(f"  {ds.count_straddled.sum().item()} brackets straddled δ")

    ax.axhline(1 - ETA, color="0.6", linewidth=0.8, zorder=0)
    ax.set(xlabel="rows $m$", ylabel="probability of staying apart", ylim=(-0.03, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_title(f"$n$ = {n}, $s$ = {sparsity}", fontsize=10)
    ax.grid(alpha=0.25)
    ax.legend(fontsize=9, loc="lower right")


def findings_sparse():
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for ax, (n, sparsity) in zip(figure.subplots(1, len(SIZES)), SIZES, strict=True):
        draw(ax, n, sparsity)
    settings = rf"Unit radii, centres {SIGMA + 2:g} apart, $\delta$ = {DELTA:g}, {TRIALS} trials"
    figure.suptitle(f"{settings}, 95% intervals", fontsize=10)
    return figure


if __name__ == "__main__":
    save_figures(__doc__, findings_sparse)
