"""The transition of the reference grid's eight m, beside other ways to find it."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from peers import lasso_path
from threadpoolctl import threadpool_limits
from timing import medians, run_parts, timed

import qeclipse_jax as qe

TRIALS = 1024
FINE_SIGMA = np.geomspace(1, 512, 145)  # sixteen to an octave


def lars_gaps(phi, u, m, radius, delta, stop):
    """σ* for each m, from one Lasso path: it is where the penalty t has ‖Φᵀw‖/r = t/δ.

    `stop[i]` is the answer, handed over so that no path runs a step too far.
    """
    gaps = np.zeros(len(m))
    gram, image = phi @ phi.T, phi @ u
    for i, rows in enumerate(m):
        b = image[:rows]
        t, w = lasso_path(gram[:rows, :rows], b, 0.999 * delta / (stop[i] + radius))
        # The path ends just past the answer, and any w there bounds σ* to second order.
        gain, weight = b @ w[:, -1], np.abs(w[:, -1]).sum()
        gaps[i] = (delta * weight + radius * np.sqrt(gain - t[-1] * weight)) / gain - radius
    return gaps


def speed():
    """Beside a sweep of counts over a fine grid of σ, and beside LARS."""
    run = partial(qe.transition, trials=TRIALS, progress=False)
    sweep = partial(qe.sweep, sigma=FINE_SIGMA, keep="counts", trials=TRIALS, progress=False)
    seconds = medians({"ours": lambda k: run(seed=k), "sweep": lambda k: sweep(seed=k)}, rounds=5)
    ours = seconds["ours"]
    print(f"{TRIALS:,} trials: {ours:.2f} s")
    print(f"counts over 145 sigma: {seconds['sweep']:.2f} s, {seconds['sweep'] / ours:.1f}×")

    ds = run().sel(delta=1)
    lars, turns, worst = [], [], 0
    for trial in range(48):
        emb, a, _ = qe.replay(ds, m=256, trial=trial, sigma=1)
        gaps = ds.sigma_star.values[:, trial].astype(float)
        problem = emb.phi.astype(float), a.center / 3, ds.m.values, 2.0, 1.0, gaps
        with threadpool_limits(1):
            elapsed, found = timed(lars_gaps, *problem)
        lars.append(elapsed)
        worst = max(worst, np.abs((found - gaps) / (gaps + 2)).max())
        if trial % 8 == 0:
            turns.append(timed(run, seed=trial)[0])
    scaled_up = TRIALS * np.median(lars)
    ratio = scaled_up / np.median(turns)
    print(f"LARS: {scaled_up:.0f} s scaled up from 48, {ratio:.0f}×; it differs by {worst:.0e}")


def contours():
    """How far the default sweep's Figure 2b is from the same trials' σ*, in log₂ σ."""
    errors = []
    for seed in range(30):
        ax = qe.plots.probability(qe.sweep(seed=seed), Figure().subplots())
        exact = np.log2(qe.transition(seed=seed).contour.sel(delta=1).values.T)
        errors.append(np.abs([line.get_ydata() for line in ax.lines] - exact).max())
    print(f"seed 0: {errors[0]:.3f}; 30 seeds: median {np.median(errors):.3f}", end=", ")
    print(f"worst {max(errors):.3f}, {np.sum(np.greater(errors, 0.15))} above 0.15")


def spellings():
    """Two balls on a line, by default and through `sets`."""
    line = np.random.default_rng(0).standard_normal(256)
    line /= np.linalg.norm(line)

    def balls(sigma):
        return qe.Ball((sigma + 2) * line, 1.0), qe.Ball(0 * line, 1.0)

    for keep in ("all", "counts"):
        sweep = partial(qe.sweep, keep=keep, progress=False)
        cases = {
            "default": lambda k, sweep=sweep: sweep(seed=k),
            "sets": lambda k, sweep=sweep: sweep(seed=k, sets=balls),
        }
        default, sets = medians(cases, rounds=21).values()
        print(f"keep={keep}: {default:.3f} s by default, and {sets / default:.2f}× through sets")


if __name__ == "__main__":
    run_parts(__doc__, speed, contours, spellings)
