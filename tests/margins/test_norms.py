"""Margins in the 1-norm and the Euclidean norm."""

import math
from fractions import Fraction

import cvxpy as cp
import jax
import numpy as np
import pytest
from exact import rational
from oracles import solve
from shapes import conic_point, hostile_problem, pair_problem, stack, support

import qeclipse_jax as qe

DUAL_ORDER = {1: np.inf, 2: 2}


def margins(problems, norm, **options):
    def one(*problem):
        return qe.margin(*problem, norm=norm, **options)

    return jax.device_get(jax.jit(jax.vmap(one))(*stack(problems)))


@pytest.mark.parametrize(
    ("kinds", "norm"),
    [
        (("box", "hull"), 1),
        pytest.param(("sparse", "ellipsoid"), 2, marks=pytest.mark.slow),
        pytest.param(("cube", "ball"), 1, marks=pytest.mark.slow),
        pytest.param(("lowrank", "box"), 2, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_a_conic_solver_agrees_and_the_certificate_checks(kinds, norm, x64):
    rng = np.random.default_rng(0)
    problems = [pair_problem(kinds, rng, 10, 12, gap, "float64") for gap in (0.5, 2, 3, 6, 30)]
    found = margins(problems, norm)
    assert found.converged.all() and found.lower[0] == 0 < found.lower[-2]
    for k, (phi, a, b) in enumerate(problems):
        (x1, first), (x2, second) = conic_point(a), conic_point(b)
        exact = solve(cp.Problem(cp.Minimize(cp.norm(phi @ (x1 - x2), norm)), first + second))
        assert found.lower[k] == pytest.approx(exact, rel=1e-6, abs=1e-6)
        assert np.linalg.norm(phi @ found.z[k], norm) <= found.upper[k]
        assert np.linalg.norm(found.dual[k], DUAL_ORDER[norm]) <= 1 + 1e-12
        normal = found.dual[k] @ phi
        assert -support(a, -normal) - support(b, normal) >= found.lower[k]


@pytest.mark.slow
@pytest.mark.parametrize("norm", [1, 2])
def test_the_bracket_of_two_points_holds_in_exact_arithmetic(norm, x64):
    """Many rows of one sign, whose sum rounds by far more than a single row does."""
    rng = np.random.default_rng(1)
    problems = []
    for _ in range(40):
        phi, a, b = hostile_problem(("ball", "ball"), rng, 300, 2, "float64")
        problems.append((phi, qe.Ball(a.center, 0.0), qe.Ball(b.center, 0.0)))
    found = margins(problems, norm)
    assert found.converged.all()
    for k, (phi, a, b) in enumerate(problems):
        power = (abs(rational(phi) @ (rational(a.center) - rational(b.center))) ** norm).sum()
        assert Fraction(found.lower[k]) ** norm <= power <= Fraction(found.upper[k]) ** norm


@pytest.mark.slow
def test_the_derivative_and_the_least_of_many():
    # The nearest corner of the box to the origin is (2, 1), and the third class is further off.
    def least(lower):
        classes = [qe.Box(lower, [5.0, 5.0]), qe.Ball([0.0, 0.0], 1.0), qe.Ball([-9.0, 0.0], 1.0)]
        return qe.margin(np.eye(2), classes, norm=2).tau

    value, slope = jax.value_and_grad(least)(np.float32([2, 1]))
    assert value == pytest.approx(5**0.5 - 1, abs=1e-4)
    assert np.allclose(slope, np.array([2, 1]) / 5**0.5, atol=1e-3)


def test_an_outside_answer_is_proved_in_its_norm():
    out = qe.prove(np.eye(2), qe.Box([2, 1], [5, 5]), dual=[3, 3], points=[[2, 1]], norm=1)
    assert out.converged and out.lower <= 3 <= out.upper


def test_refusals():
    ball = qe.Ball([3.0, 1.0], 1.0)
    for norm in (0, 3, "1", True, None, -math.inf):
        with pytest.raises(ValueError, match=r"norm must be 1, 2 or math\.inf"):
            qe.margin(np.eye(2), ball, norm=norm)
    for method in (qe.solvers.DUAL, "subgradient"):
        with pytest.raises(ValueError, match="does not take norm=1"):
            qe.margin(np.eye(2), ball, norm=1, method=method)
