"""The cost and accuracy of `min_measurements`, and where m* holds. Takes a few minutes."""

import itertools

import numpy as np
from scipy.optimize import brentq
from timing import medians, run_parts

import qeclipse_jax as qe

SEEDS = 40


def balls(n, sigma):
    return qe.Ball(np.r_[sigma + 2, np.zeros(n - 1)], 1), qe.Ball(np.zeros(n), 1)


def cost():
    """One sizing, beside the reference sweep."""
    pair = balls(256, 4)
    cases = {
        "reference sweep": lambda seed: qe.sweep(seed=seed, progress=False),
        "size": lambda seed: qe.min_measurements(*pair, delta=1, seed=seed, progress=False),
    }
    print(", ".join(f"{name} {seconds:.3f} s" for name, seconds in medians(cases, 15).items()))


def coverage():
    """How often the simulated m is enough at δ = 0, where the exact answer is known."""
    print("| σ | exact m | median returned | seeds with at least the exact m |")
    for sigma in (1, 4, 16):
        exact = qe.theory.linear_measurements(n=256, sigma=sigma, radii=(1, 1), eta=0.05)
        pair = balls(256, sigma)
        found = [qe.min_measurements(*pair, 0, seed=k, progress=False).m for k in range(SEEDS)]
        enough = sum(m >= exact for m in found)
        print(f"| {sigma} | {exact} | {np.median(found):g} | {enough} of {SEEDS} |")


def delta_for(critical_rows, setting):
    """The δ at which m* is this many rows."""

    def excess(delta):
        return qe.theory.critical_measurements(**setting, delta=delta) - critical_rows

    return brentq(excess, 0, 6 * (setting["sigma"] + 2))


def critical():
    """m* against the simulated median of the rows needed, inside its range and outside."""
    print("n, w², m*, δ/|c|, simulated median, error, in range")
    grid = itertools.product((64, 256, 4096), (9, 26, 45, 100), (55, 120, 250))
    many_rows = [(64, 26, 1500), (256, 26, 1000), (4096, 26, 1000)]
    for n, width_squared, predicted in [*grid, *many_rows]:
        # Skip balls that nearly touch, and an m* that even δ = 0 would hardly reach.
        if width_squared > 0.75 * n or predicted < 1.1 * width_squared:
            continue
        distance = 2 * (n / width_squared) ** 0.5  # between the centres
        setting = {"n": n, "sigma": distance - 2, "radii": (1, 1)}
        delta = delta_for(predicted, setting)
        pair = balls(n, setting["sigma"])
        found = qe.min_measurements(*pair, delta, eta=0.5, trials=1000, progress=False)
        median = found.estimate - 0.5  # the crossing lies between that m and the one before
        error = predicted / median - 1
        applies = qe.theory.critical_applies(**setting, delta=delta)
        ratio = delta / distance
        print(f"{n} {width_squared} {predicted} {ratio:.2f} {median} {error:+.1%} {applies}")


if __name__ == "__main__":
    run_parts(__doc__, cost, coverage, critical)
