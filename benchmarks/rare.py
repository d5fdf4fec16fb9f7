"""Rare events: their cost beside the reference grid, and how often their intervals cover."""

import math
from functools import partial
from itertools import product

import numpy as np
from scipy.special import betainc
from timing import medians, run_parts

import qeclipse_jax as qe

SEEDS = 200
# Subset simulation has no part in an interval, so a budget that cuts it short loses nothing here.
BRIEF = {"max_solves": 3000}
COVERED = []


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


def two(difference):
    difference = np.asarray(difference, float)
    return qe.Ball(difference, 0), qe.Ball(0 * difference, 0)


def cover(name, truth, *arguments, **options):
    """One line of the table. Its last figure says how far above the truth `high` usually is."""
    solve = partial(qe.failure_probability, *arguments, **options, progress=False)
    runs = [solve(seed=k) for k in range(SEEDS)]
    covered = np.mean([run.low <= truth <= run.high for run in runs])
    COVERED.append(covered)
    kinds = " or ".join(sorted({run.kind for run in runs}))
    excess = np.median([run.high for run in runs]) / truth
    print(f"| {name} | {truth:.2g} | {kinds} | {covered:.1%} | {excess:.3g} |", flush=True)


def by_plain_trials(trials, **grid):
    """A truth with no closed form. It is itself uncertain, by about the printed share."""
    ds = qe.sweep(**grid, trials=trials, keep="counts", seed=10**6, chunk=4096, progress=False)
    truth = 1 - (ds.p_delta_min if "p_delta_min" in ds else ds.p_bar).item()
    print(f"  (truth from {trials:,} plain trials, ± {(truth * trials) ** -0.5:.0%})")
    return truth


def narrow():
    """Importance sampling, and plain trials on both sides of where they give way to it."""
    for n, sigma, m in ((256, 16, 8), (256, 16, 21), (256, 16, 33), (32, 100, 24)):
        truth = betainc(m / 2, (n - m) / 2, (2 / (sigma + 2)) ** 2)
        cover(f"Gaussian, n = {n}, σ = {sigma}, m = {m}, δ = 0", truth, *balls(n, sigma), m, 0)
    cover("signs, two points, m = 4", 0.5**4, *two([1, 1]), 4, 1, ensemble="signs")
    cover("Gaussian, two points, m = 8, δ = 0.04", within(0.04) ** 8, *two([1]), 8, 0.04)


def narrow_quantised():
    unequal = qe.Ball(np.full(16, 1.5), 1.7), qe.Ball(np.zeros(16), 0.3)
    grid = {"n": 16, "sigma": 4, "radii": (1.7, 0.3)}
    truth = by_plain_trials(3 * 10**7, **grid, m=17, delta=1)
    cover("Gaussian, radii 1.7 and 0.3, δ = 1", truth, *unequal, 17, 1)


def true_eclipse():
    unequal = qe.Ball(np.full(16, 1.5), 1.7), qe.Ball(np.zeros(16), 0.3)
    grid = {"n": 16, "sigma": 4, "radii": (1.7, 0.3)}
    # Only a trial with τ <= δ can collide, so only those few are given a verdict.
    trials = 2 * 10**7
    ds = qe.sweep(**grid, m=13, delta=0.25, trials=trials, seed=10**6, chunk=4096, progress=False)
    failures = 0
    for trial in np.flatnonzero(ds.lower.values.ravel() <= 0.25):
        failures += not qe.eclipse(*qe.replay(ds, m=13, sigma=4, trial=trial)).separated
    print(f"  (truth from {trials:,} plain trials, ± {failures**-0.5:.0%})")
    truth = failures / trials
    name = "Gaussian, radii 1.7 and 0.3, a true eclipse, δ = 0.25"
    cover(name, truth, *unequal, 13, 0.25, eclipse=True, **BRIEF)


def flat_ellipsoid():
    """More rows than columns, at about the smallest δ that importance sampling takes."""
    truth = by_plain_trials(10**7, n=2, sigma=0.5, radii=(0.25, 0.25), m=5, delta=0.082)
    pair = qe.Ball([1, 0], 0.25), qe.Ball([0, 0], 0.25)
    cover("Gaussian, n = 2, m = 5, δ = 0.082", truth, *pair, 5, 0.082)


def within(size):
    """The chance that a standard normal number is within this of zero."""
    return math.erf(size / 2**0.5)


def one_row(ensemble, difference, delta):
    """The chance that a row of independent entries fails, by listing its values."""
    density = {"signs": 1, "sparse:0.25": 0.25}[ensemble]
    entries = {0: 1 - density, density**-0.5: density / 2, -(density**-0.5): density / 2}
    return sum(
        math.prod(map(entries.get, row))
        for row in product(entries, repeat=len(difference))
        if abs(np.dot(row, difference)) <= delta
    )


def exact_laws():
    """Two points, whose interval comes from independent blocks of rows or from one matrix."""
    spikes, axis, flat = np.r_[1, 1, np.zeros(6)], np.eye(8)[0], np.ones(8)
    cases = [
        ("signs", "flat", flat, 12, 1),
        ("signs", "two spikes", spikes, 30, 1),
        ("sparse:0.25", "axis", axis, 40, 1),
        ("sparse:0.25", "two spikes", spikes, 48, 1),
        ("sparse:0.25", "flat", flat, 12, 1),
    ]
    for ensemble, name, line, m, delta in cases:
        truth = one_row(ensemble, line, delta) ** m
        cover(f"{ensemble}, {name}", truth, *two(line), m, delta, ensemble=ensemble, **BRIEF)

    spikes = two(np.r_[1, 1, np.zeros(30)])
    for m in (7, 14):
        truth = math.comb(16, m) / math.comb(32, m)
        cover(f"Hadamard, two spikes, m = {m}", truth, *spikes, m, 1, ensemble="hadamard", **BRIEF)
    # Along an axis, the rows of a circulant matrix hold distinct taps.
    cover("circulant, axis", within(0.6) ** 24, *two(axis), 24, 0.6, ensemble="circulant", **BRIEF)
    truth = betainc(5 / 2, 3 / 2, (2 / 20) ** 2)
    cover(
        "orthogonal, two balls, δ = 0", truth, *balls(8, 18), 5, 0, ensemble="orthogonal", **BRIEF
    )

    share = within(1) - (2 / math.pi) ** 0.5 * (1 - math.exp(-0.5))  # E(1 − |g|)₊
    cover("Gaussian, a true eclipse", share**28, *two([1]), 28, 1, eclipse=True, **BRIEF)
    right_angle = qe.Ball([1, 0], 0), qe.Ball([0, 1], 0)
    cover(
        "Gaussian, clipped to a sign", 0.5**20, *right_angle, 20, 1, bits=1, dither=False, **BRIEF
    )


def plain_trials():
    """Problems with no closed form, near 10⁻⁵."""
    for ensemble, n, m, delta in (("hadamard", 32, 10, 0.5), ("circulant", 16, 5, 0.05)):
        flat = qe.Ball(np.ones(n), 0.16), qe.Ball(np.zeros(n), 0.04)
        grid = {"n": n, "sigma": n**0.5 - 0.2, "radii": (0.16, 0.04), "direction": "flat"}
        truth = by_plain_trials(3 * 10**6, **grid, m=m, delta=delta, ensemble=ensemble)
        cover(
            f"{ensemble}, flat, unequal radii", truth, *flat, m, delta, ensemble=ensemble, **BRIEF
        )


def box():
    pair = qe.Box(np.full(4, 1.0), np.full(4, 1.2)), qe.Ball(np.zeros(4), 0.2)
    truth = by_plain_trials(10**6, sets=lambda _: pair, sigma=1, m=7, delta=0.25)
    cover("Gaussian, a box", truth, *pair, 7, 0.25, **BRIEF)


if __name__ == "__main__":
    parts = narrow, narrow_quantised, flat_ellipsoid, exact_laws, plain_trials, true_eclipse, box
    run_parts(__doc__, cost, *parts)
    if COVERED:
        print(
            f"{len(COVERED)} settings: {np.mean(COVERED):.1%} in all, {min(COVERED):.1%} at least"
        )
