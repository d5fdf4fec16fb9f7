"""The cost and accuracy of `min_measurements`, and where m* holds. Takes a few minutes."""

import itertools

import numpy as np
from scipy.optimize import brentq
from timing import medians, run_parts

import qeclipse_jax as qe


def balls(n, sigma):
    return qe.Ball(np.r_[sigma + 2, np.zeros(n - 1)], 1), qe.Ball(np.zeros(n), 1)


def cost():
    pair = balls(256, 4)
    cases = {
        "reference sweep": lambda seed: qe.sweep(seed=seed, progress=False),
        "size": lambda seed: qe.min_measurements(*pair, delta=1, seed=seed, progress=False),
    }
    print(", ".join(f"{name} {seconds:.3f} s" for name, seconds in medians(cases, 15).items()))


def coverage():
    print("| σ | exact m | median returned | seeds with at least the exact m |")
    for sigma in (1, 4, 16):
        exact = qe.theory.linear_measurements(n=256, sigma=sigma, radii=(1, 1), eta=0.05)
        options = {"delta": 0, "progress": False}
        found = [qe.min_measurements(*balls(256, sigma), seed=k, **options).m for k in range(40)]
        print(
            f"| {sigma} | {exact} | {np.median(found):g} | {sum(m >= exact for m in found)} of 40 |"
        )


def critical():
    print("n, w², m*, δ/|c|, simulated median, error, in range")
    spread = itertools.product((64, 256, 4096), (9, 26, 45, 100), (55, 120, 250))
    for n, square, target in [*spread, (64, 26, 1500), (256, 26, 1000), (4096, 26, 1000)]:
        if square > 0.75 * n or target < 1.1 * square:
            continue
        setting = {"n": n, "sigma": 2 * (n / square) ** 0.5 - 2, "radii": (1, 1)}

        def excess(delta, setting=setting, target=target):
            return qe.theory.critical_measurements(**setting, delta=delta) - target

        delta = brentq(excess, 0, 6 * (setting["sigma"] + 2))
        options = {"delta": delta, "eta": 0.5, "trials": 1000, "progress": False}
        median = qe.min_measurements(*balls(n, setting["sigma"]), **options).estimate - 0.5
        applies = qe.theory.critical_applies(**setting, delta=delta)
        ratio = delta / (setting["sigma"] + 2)
        print(f"{n} {square} {target} {ratio:.2f} {median} {target / median - 1:+.1%} {applies}")


if __name__ == "__main__":
    run_parts(__doc__, cost, coverage, critical)
