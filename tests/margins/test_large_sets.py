"""Sets whose centres lie far from the solution, and hulls of very many points."""

import numpy as np
import pytest
from scipy.optimize import linprog

import qeclipse_jax as qe

ORIGIN = qe.Ball([0.0, 0.0], 1.0)
# Each has a margin of 2 under the identity matrix.
FAR = {
    "box": lambda far: (qe.Box([3, -far], [far, far]), ORIGIN),
    "slab": lambda far: (qe.Box([3, -far], [5, far]), ORIGIN),
    "two boxes": lambda far: (qe.Box([3, -far], [far, far]), qe.Box([-far, -far], [1, far])),
    "one box": lambda far: (qe.Box([2, -far], [far, far]),),
    "ball": lambda far: (qe.Ball([far + 3, 0], far), ORIGIN),
    "hull": lambda far: (qe.Hull([[3, -1], [3, 1], [far, 0]]), ORIGIN),
}


@pytest.mark.parametrize("name", FAR)
def test_converged_means_narrow_however_far_the_centre_is(name, dtype):
    for far in (1e2, 1e4, 1e6, 1e9):
        result = qe.margin(np.eye(2), *FAR[name](far))
        assert result.lower <= 2 <= result.upper
        assert not result.converged or result.upper - result.lower < 0.005
        assert result.converged or (name == "ball" and far > 1e2) or far > 1e6


@pytest.mark.parametrize("method", ["auto", "splitting"])
@pytest.mark.parametrize("name", ["box", "slab"])
def test_sides_that_stand_for_infinity(name, method):
    for far in (1e9, 1e15, 1e30):
        result = qe.margin(np.eye(2), *FAR[name](far), method=method)
        assert not result.converged or result.upper - result.lower < 0.005


def cloud_problem(seed, count, n):
    rng = np.random.default_rng(seed)
    clouds = [3 * rng.standard_normal(n) + rng.standard_normal((count, n)) for _ in range(2)]
    return [x.astype("f4") for x in (rng.standard_normal((n, n)), *clouds)]


def highs_margin(phi, a, b):
    images = np.hstack([phi @ a.T, -phi @ b.T])
    bound = -np.ones((len(phi), 1))
    owners = np.repeat(np.eye(2), [len(a), len(b)], axis=1)
    return linprog(
        np.append(np.zeros(images.shape[1]), 1),
        A_ub=np.block([[images, bound], [-images, bound]]),
        b_ub=np.zeros(2 * len(phi)),
        A_eq=np.pad(owners, ((0, 0), (0, 1))),
        b_eq=[1, 1],
    ).fun


@pytest.mark.parametrize("shape", ["normal", "overlapping", "repeated", "corners"])
def test_working_sets_find_the_margin_of_the_whole_hulls(shape):
    for seed in range(3):
        phi, a, b = cloud_problem(seed, 1500, 8)
        if shape == "overlapping":
            b += a.mean(axis=0) - b.mean(axis=0) + 0.5
        elif shape == "repeated":  # more copies of each point than a working set holds
            a, b = (np.resize(x[:5], x.shape) for x in (a, b))
        elif shape == "corners":  # hundreds of points tie
            phi, a, b = np.eye(8, dtype="f4"), np.sign(a - a.mean(axis=0)), np.round(b / 2) + 4
        result = qe.margin(phi, qe.Hull(a), qe.Hull(b))
        tau = highs_margin(*(x.astype(float) for x in (phi, a, b)))
        assert result.converged and result.lower - 1e-7 <= tau <= result.upper + 1e-7


@pytest.mark.slow
@pytest.mark.parametrize(("count", "problems"), [(20_000, 60), (100_000, 13)])
def test_large_hulls_converge(count, problems):
    for seed in range(problems):
        phi, a, b = cloud_problem(seed, count, 32)
        assert qe.margin(phi, qe.Hull(a), qe.Hull(b)).converged
