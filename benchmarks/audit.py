"""Audit float32 brackets of balls against float64 NumPy. The exit status is 1 if any fails.

A bracket passes only if it contains the one that its own λ and z prove in float64, which implies
that it contains τ. Half of the problems are ill-conditioned. Ten million take a few minutes.
"""

import argparse
import sys

import jax
import numpy as np
from timing import start

import qeclipse_jax as qe

RADII = 50  # for each matrix and centre
SLACK = 1e-13  # of |Φ||c|, for the float64 side's own rounding


def gaussian(rng, count):
    return rng.standard_normal((count, 12, 24)), rng.standard_normal((count, 24))


def one_sign(rng, count):
    return rng.random((count, 6, 48)), rng.random((count, 48))


def long_sums(rng, count):
    return 1 + rng.random((count, 2, 1)) * np.ones(4096), rng.random((count, 1)) * np.ones(4096)


def any_scale(rng, count):
    phi, center = gaussian(rng, count)
    scales = 10 ** rng.uniform(-15, 15, (2, count, 1))
    return phi * (scales[0] * 10 ** rng.uniform(-3, 3, (count, 12)))[..., None], center * scales[1]


def nearly_parallel(rng, count):
    rows = rng.standard_normal((count, 4, 8)) * 10 ** rng.uniform(-6, -2, (count, 1, 1))
    return rows + rng.standard_normal((count, 1, 8)), rng.standard_normal((count, 8))


def nearly_singular(rng, count):
    axes = rng.standard_normal((count, 8, 8)) * np.geomspace(1, 1e-5, 8)
    return axes @ rng.standard_normal((count, 8, 8)), rng.standard_normal((count, 8))


def cancelling(rng, count):
    phi, center = one_sign(rng, count)
    seen = (np.linalg.pinv(phi) @ (phi @ center[..., None]))[..., 0]
    return phi, center - (1 - 10 ** rng.uniform(-8, -2, (count, 1))) * seen


SHARES = {
    gaussian: 0.19,
    one_sign: 0.15,
    long_sums: 0.01,
    any_scale: 0.15,
    nearly_parallel: 0.2,
    nearly_singular: 0.15,
    cancelling: 0.15,
}


@jax.jit
@jax.vmap
def solve(phi, center, radii):
    return jax.vmap(lambda radius: qe.margin(phi, qe.Ball(center, radius), max_steps=150))(radii)


def audit(rng, draw, count):
    """How many of `count`·RADII brackets fail, and how many converged."""
    phi, center = (x.astype("f4").astype(float) for x in draw(rng, count))
    # Half of the radii lie close to the one at which the ball touches the kernel of Φ.
    touching = np.linalg.norm(np.linalg.pinv(phi) @ (phi @ center[..., None]), axis=1)
    shape = count, RADII // 2
    near = 1 + rng.choice([-1, 1], shape) * 10 ** rng.uniform(-7, -1, shape)
    radii = (touching * np.hstack([rng.random(shape), near])).astype("f4").astype(float)
    out = jax.device_get(solve(phi.astype("f4"), center.astype("f4"), radii.astype("f4")))

    dual, center = out.dual.astype(float), center[:, None]
    normal, move = dual @ phi, out.z - center
    low = (normal * center).sum(2) - radii * np.linalg.norm(normal, axis=2)
    low /= np.maximum(np.abs(dual).sum(2), 1)
    move *= (radii / np.maximum(np.linalg.norm(move, axis=2), radii))[..., None]
    high = np.abs((center + move) @ phi.mT).max(2)
    slack = SLACK * (np.abs(center) @ np.abs(phi).mT).max(2)
    holds = (out.lower <= np.maximum(low + slack, 0)) & (out.upper >= high - slack)
    return np.array([holds.size, (~holds).sum(), out.converged.sum()])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brackets", type=float, default=1e7)
    wanted, rng, totals = parser.parse_args().brackets, np.random.default_rng(0), 0
    start()
    for draw, share in SHARES.items():
        count = 20 if draw is long_sums else 200
        rounds = int(np.ceil(share * wanted / (count * RADII)))
        found = sum(audit(rng, draw, count) for _ in range(rounds))
        print(
            f"{draw.__name__}: {found[1]} of {found[0]:,} fail; {found[2] / found[0]:.1%} converge"
        )
        totals += found
    print(f"in all: {totals[1]} of {totals[0]:,} fail")
    return int(totals[1] > 0)


if __name__ == "__main__":
    sys.exit(main())
