"""Draw the transitions of balls, sparse balls and low-rank balls at three n, with their widths."""

import math

import numpy as np
from matplotlib.figure import Figure
from saving import save_figures

import qeclipse_jax as qe

DIMENSIONS = (64, 256, 1024)
RATIOS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)
FITTED_RATIO = 1 / 4  # whose widths are drawn
SPARSITY, RANK, TRIALS = 4, 1, 200


def centers(n):
    """Only the line through them matters, and this one favours no coordinate."""
    return np.random.default_rng(0).standard_normal(n), np.zeros(n)


def sparse_balls(n):
    return [qe.SparseBall(center, 1.0, SPARSITY) for center in centers(n)]


def low_rank_balls(n):
    side = math.isqrt(n)
    return [qe.LowRankBall(center, 1.0, RANK, (side, side)) for center in centers(n)]


def scaling_study():
    classes = {
        "balls": None,
        f"sparsity {SPARSITY}": sparse_balls,
        f"rank {RANK}": low_rank_balls,
    }
    grid = {"n": DIMENSIONS, "ratio": RATIOS, "trials": TRIALS}
    runs = [qe.transition(sets=sets, **grid) for sets in classes.values()]
    for name, ds in zip(classes, runs, strict=True):
        print(f"{name}, with {ds.count_unconverged.sum().item()} unconverged")
        print(qe.theory.scaling(ds).round(3).to_string(index=False))
        print("medians", ds.contour.sel(level=0.5, ratio=FITTED_RATIO).values.ravel().round(2))
        errors = ds.m_predicted / ds.m - 1
        print(f"the prediction is off by {errors.min().item():+.1%} to {errors.max().item():+.1%}")

    figure = Figure(figsize=(11.5, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    qe.plots.contours(runs, left, labels=list(classes))
    left.set_ylim(top=left.get_ylim()[1] + 0.4)  # room for the legend
    qe.plots.widths([ds.sel(ratio=FITTED_RATIO) for ds in runs], right, labels=list(classes))
    return figure


if __name__ == "__main__":
    save_figures(__doc__, scaling_study)
