import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import solve, wide
from shapes import KINDS, center_of, centred, conic_point, hostile_problem, pair_problem, stack

import qeclipse_jax as qe

OPTIMISED = True
PAIRS = [
    ("ball", "ball"),
    ("hull", "box"),
    *(pytest.param((kind, kind), marks=pytest.mark.slow) for kind in KINDS[1:]),
    pytest.param(("cube", "ellipsoid"), marks=pytest.mark.slow),
]


def grown_margin(phi, a, b, t):
    """τ of the sets grown by t, from a conic solver."""
    (x1, first), (x2, second), c = conic_point(a), conic_point(b), center_of(a) - center_of(b)
    cost = cp.norm(wide(phi)[0] @ (c + t * (x1 - x2 - c)), "inf")
    return solve(cp.Problem(cp.Minimize(cost), first + second))


def value(phi, a, b, delta):
    result = qe.clearance(phi, a, b, delta=delta)
    return result.value, result


@pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
def test_against_a_conic_solver_and_finite_differences(kinds, x64):
    rng, step = np.random.default_rng(0), 1e-3
    run = jax.jit(jax.vmap(jax.grad(value, (0, 1, 2, 3), has_aux=True)))
    for distance, delta in ((1, 0.0), (1, 0.3), (6, 0.3)):
        problem = (*pair_problem(kinds, rng, 6, 12, distance, "float64"), np.float64(delta))
        way = jax.tree.map(lambda x: 0.1 * rng.standard_normal(x.shape) * (x != 0), problem)
        moved = [jax.tree.map(lambda x, d, s=s: x + s * d, problem, way) for s in (0, step, -step)]
        slopes, found = jax.device_get(run(*stack(moved)))
        lower, upper = found.lower[0], found.upper[0]
        assert found.converged[0] or "cube" in kinds
        assert grown_margin(*problem[:3], lower * (1 - 1e-5)) > delta + 1e-7
        assert grown_margin(*problem[:3], upper) <= delta + 1e-7
        assert (lower > 1) == (distance == 6)
        slope = sum(jax.tree.leaves(jax.tree.map(lambda g, d: np.sum(g[0] * d), slopes, way)))
        assert slope == pytest.approx(
            (found.value[1] - found.value[2]) / (2 * step), abs=2e-3 * lower
        )


@pytest.mark.parametrize("kinds", PAIRS[:2], ids="-".join)
@pytest.mark.slow
def test_far_out_at_any_scale(kinds):
    rng, run, seen = np.random.default_rng(0), jax.jit(value), 0
    for _ in range(24):
        phi, *sets = hostile_problem(kinds, rng, 6, 12, "float32")
        (a, b, unit), size = centred(*sets), float(np.abs(phi).max()) or 1
        delta = np.float32(0.01 * unit * size)
        found, phi = run(phi, *sets, delta)[1], wide(phi)[0] / size
        assert found.lower <= found.upper
        if 0 < found.lower < 1e3:
            assert grown_margin(phi, a, b, float(found.lower)) >= 0.01 - 1e-7
        if found.upper < 1e3:
            assert grown_margin(phi, a, b, float(found.upper)) <= 0.01 + 1e-7
        seen += bool(found.converged and 0 < found.lower < 1e3)
    assert seen >= 4


def test_closed_forms_and_edges():
    def at(center, radius, delta):
        return value(jnp.eye(2), qe.Ball(center, radius), None, delta)

    cases = {
        (3, 1, 4, 1): 0.5,
        (3, 4, 10, 0): 0.5,
        (3, 1, 4, 5): 0,  # the centres are within δ
        (0, 0, 1, 0): 0,
        (3, 1, 0, 1): np.inf,
        (3, 1, -1, 1): np.nan,
        (3, 1, 1, -1): np.nan,
        (np.nan, 1, 1, 1): np.nan,
    }
    table, exact = np.array(list(cases), "float32"), np.array(list(cases.values()))
    slopes, found = jax.vmap(jax.grad(at, has_aux=True))(table[:, :2], table[:, 2], table[:, 3])
    np.testing.assert_allclose(found.value, exact, rtol=1e-5)
    assert found.converged.tolist() == [True] * 5 + [False] * 3
    assert (found.lower[:5] <= exact[:5]).all() and (exact[:5] <= found.upper[:5]).all()
    np.testing.assert_allclose(slopes[:5], [[0.25, 0], [0.06, 0.08], *[[0, 0]] * 3], atol=1e-4)
    with pytest.raises(ValueError, match="delta"):
        at([3, 1], 1, -1)
    with pytest.raises(TypeError, match="first derivative"):
        jax.hessian(lambda center: at(center, 1, 1)[0])(jnp.ones(2))
