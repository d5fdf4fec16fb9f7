from itertools import product

import cvxpy as cp
import jax
import numpy as np
import pytest
from oracles import solve
from scipy.integrate import quad
from scipy.stats import norm
from shapes import conic_point, make

import qeclipse_jax as qe

OPTIMISED = True


def depth_in_best_cell(emb, a, b):
    """How far inside one cell both classes can get, by trying every cell. Negative if none."""
    m, half, depth = len(emb.dither), 2 ** (emb.bits - 1), cp.Variable()
    low, high, rules = cp.Parameter(m), cp.Parameter(m), []
    for x, inside in map(conic_point, (a, b)):
        position = (emb.phi @ x + emb.dither) / emb.delta
        rules += [*inside, position >= low + depth, position <= high - depth]
    problem, best = cp.Problem(cp.Maximize(depth), rules), -np.inf
    for cell in map(np.array, product(range(-half, half), repeat=m)):
        low.value = np.where(cell == -half, -1e3, cell)
        high.value = np.where(cell == half - 1, 1e3, cell + 1)
        best = max(best, solve(problem))
    return best


@pytest.mark.parametrize(
    ("kind", "bits", "m", "most_undecided"),
    [
        ("ball", 1, 4, 0),
        pytest.param("ball", 2, 3, 0, marks=pytest.mark.slow),
        pytest.param("box", 2, 3, 6, marks=pytest.mark.slow),
    ],
)
def test_verdicts_agree_with_brute_force(kind, bits, m, most_undecided):
    rng, verdicts = np.random.default_rng(bits), []
    for case in range(30):
        centers = rng.normal(0, 1.2, (2, 4)) + rng.normal(0, 2, 4) * (case % 3 == 0)
        a, b = (make(kind, rng, center) for center in centers)
        phi, dither = rng.standard_normal((m, 4)), 1.5 * rng.random(m) * (case % 2)
        emb = qe.Embedding(phi, dither, 1.5, bits)
        out = qe.eclipse(emb, a, b)
        depth = depth_in_best_cell(emb, a, b)
        assert not (out.separated and depth > 1e-6) and not (out.collided and depth < -1e-6)
        if out.collided:
            np.testing.assert_array_equal(emb.codes(out.x1), emb.codes(out.x2))
        verdicts.append((out.separated, out.collided))
    separated, collided = np.sum(verdicts, axis=0)
    assert min(separated, collided) >= 4 and 30 - separated - collided <= most_undecided


def test_a_wide_margin_does_not_separate_beyond_the_range():
    a, b = (
        qe.Ball(np.full(4, 100, "f4"), np.float32(1)),
        qe.Ball(np.full(4, 50, "f4"), np.float32(1)),
    )
    emb = qe.Embedding(np.eye(3, 4), np.zeros(3), 1.5, 2)
    assert qe.eclipse(emb, a, b).collided and emb.codes([1e30, -1e30, -0.1, 0]).tolist() == [
        1,
        -2,
        -1,
    ]
    assert len(jax.tree.leaves(emb)) == 3


@pytest.mark.slow
def test_one_undithered_bit_follows_the_law_of_the_angle():
    def points(angle):
        return qe.Ball([1, 0], 0), qe.Ball([3 * np.cos(angle), 3 * np.sin(angle)], 0)

    ds = qe.sweep(sets=points, sigma=[0.5, 2], m=[1, 4], bits=1, dither=False, trials=3000)
    exact = 1 - (1 - ds.sigma / np.pi) ** ds.m
    assert abs(ds.p_delta_min - exact).max() < 0.03 and not ds.count_undecided.any()


@pytest.mark.slow
def test_two_points_follow_the_exact_laws_as_the_range_widens():
    options = {"n": 4, "m": [1, 4], "sigma": 1, "radii": (0, 0), "delta": 2, "trials": 4000}
    share = 2 * quad(lambda g: (1 - g / 2) * norm.pdf(g), 0, 2)[0]
    wide, sign = qe.sweep(**options, bits=8), qe.sweep(**options, bits=1, dither=False)
    assert abs(wide.p_delta_min - (1 - share**wide.m)).max() < 0.025
    assert (sign.p_delta_min == 1).all()  # a sweep puts them either side of the origin
    emb, a, b = qe.replay(sign, m=4, sigma=1, trial=0)
    assert emb.bits == 1 and not emb.dither.any() and (a.center == -b.center).all()
