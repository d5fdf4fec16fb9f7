"""Rare events: their cost beside the reference grid, and how often their intervals cover."""

import math

import numpy as np
from scipy.special import betainc
from timing import medians, run_parts

import qeclipse_jax as qe

SEEDS = 200


def balls(n, sigma, radius=1):
    return qe.Ball((sigma + 2 * radius) * np.eye(1, n)[0], radius), qe.Ball(np.zeros(n), radius)


def cost():
    pair, far = balls(256, 4), balls(10**6, 6 * (10**6 / 256) ** 0.5 - 2)
    settings = {
        "δ = 0, m = 54": (*pair, 54, 0),
        "δ = 0, m = 68": (*pair, 68, 0),
        "δ = 0, m = 79": (*pair, 79, 0),
        "δ = 0, m = 89": (*pair, 89, 0),
        "δ = 1, m = 108": (*pair, 108, 1),
        "δ = 0, m = 79, n = 10⁶": (*far, 79, 0),
    }
    found = {}

    def case(name, function, *arguments):
        return lambda seed: found.update({name: function(*arguments, seed=seed)})

    cases = {name: case(name, qe.failure_probability, *own) for name, own in settings.items()}
    for delta, eta in ((0, 1e-9), (0, 1e-3), (1, 1e-3)):
        name = f"sizing at δ = {delta}, η = {eta:g}"
        cases[name] = case(name, qe.min_measurements, *pair, delta, eta)
    seconds = medians(cases | {"grid": lambda seed: qe.sweep(seed=seed)}, 3)
    for name, result in found.items():
        print(f"{name}: {seconds[name]:.2f} s, {seconds[name] / seconds['grid']:.1f} grids")
        print("   ", result.message)


def cover(name, truth, *arguments, **options):
    runs = [qe.failure_probability(*arguments, seed=k, **options) for k in range(SEEDS)]
    covered = np.mean([run.low <= truth <= run.high for run in runs])
    mean, solves = np.mean([(run.estimate / truth, run.solves) for run in runs], axis=0)
    methods = " or ".join(sorted({run.method for run in runs}))
    print(
        f"| {name} | {truth:.2g} | {methods} | {covered:.1%} | {mean:.3f} | {solves:,.0f} |",
        flush=True,
    )


def beta_law():
    for sigma, m in ((16, 14), (16, 21), (16, 27), (16, 33), (4, 80)):
        truth = betainc(m / 2, (256 - m) / 2, (2 / (sigma + 2)) ** 2)
        cover(f"n = 256, σ = {sigma}, m = {m}, δ = 0", truth, *balls(256, sigma), m, 0)


def two_points():
    """One unit apart."""
    pair = balls(1, 1, radius=0)
    for m, delta in ((3, 0.125), (6, 0.04), (8, 0.04), (36, 1)):
        truth, options = math.erf(delta / 2**0.5) ** m, {"rel_error": 0.1 if m < 10 else 0.2}
        cover(f"two points, m = {m}, δ = {delta}", truth, *pair, m, delta, **options)
    share = math.erf(0.5**0.5) - (2 / math.pi) ** 0.5 * (1 - math.exp(-0.5))  # E(1 − |g|)₊
    for m in (7, 28):
        name = f"two points, a true eclipse, m = {m}, δ = 1"
        cover(name, share**m, *pair, m, 1, eclipse=True, rel_error=0.2)


def plain_trials():
    """The truth is from 10⁷ trials, and is itself uncertain by about 3%."""
    for m, ensemble, error in ((23, "gaussian", 0.1), (22, "signs", 0.2)):
        law = {"ensemble": ensemble, "direction": "flat", "keep": "counts", "seed": 10**6}
        ds = qe.sweep(n=16, m=m, sigma=4, delta=2, trials=10**7, **law)
        pair = qe.Ball(np.full(16, 1.5), 1), qe.Ball(np.zeros(16), 1)
        name, truth = f"{ensemble}, n = 16, σ = 4, m = {m}, δ = 2", 1 - ds.p_bar.item()
        cover(name, truth, *pair, m, 2, ensemble=ensemble, rel_error=error)


if __name__ == "__main__":
    run_parts(__doc__, cost, beta_law, two_points, plain_trials)
