"""The separation ratio ρ: grown by t, the sets have a margin above t·δ exactly when t < ρ."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import rational, root
from margins.test_clearance import PAIRS, grown_margin
from oracles import wide
from shapes import centred, hostile_problem, pair_problem, stack

import qeclipse_jax as qe

OPTIMISED = True


def value(phi, a, b, delta):
    result = qe.separation_ratio(phi, a, b, delta)
    return result.value, result


@pytest.mark.parametrize(
    "kinds", [PAIRS[0], pytest.param(PAIRS[1], marks=pytest.mark.slow), *PAIRS[2:]], ids="-".join
)
def test_against_a_conic_solver_and_finite_differences(kinds, x64):
    rng, step = np.random.default_rng(0), 1e-3
    run = jax.jit(jax.vmap(jax.grad(value, (0, 1, 2, 3), has_aux=True)))
    for distance, delta in ((1, 0.0), (1, 0.3), (1, 100.0), (6, 0.3)):
        problem = (*pair_problem(kinds, rng, 6, 12, distance, "float64"), np.float64(delta))
        way = jax.tree.map(lambda x: 0.1 * rng.standard_normal(x.shape) * (x != 0), problem)
        moved = [jax.tree.map(lambda x, d, s=s: x + s * d, problem, way) for s in (0, step, -step)]
        slopes, found = jax.device_get(run(*stack(moved)))
        lower, upper = found.lower[0], found.upper[0]
        assert found.converged[0] or "cube" in kinds
        assert grown_margin(*problem[:3], lower * (1 - 1e-5)) > lower * (1 - 1e-5) * delta + 1e-7
        assert grown_margin(*problem[:3], upper) <= upper * delta + 1e-7
        assert lower > 0 and (lower > 1) == (distance == 6)
        slope = sum(jax.tree.leaves(jax.tree.map(lambda g, d: np.sum(g[0] * d), slopes, way)))
        difference = (found.value[1] - found.value[2]) / (2 * step)
        assert slope == pytest.approx(difference, abs=2e-3 * lower)


@pytest.mark.parametrize("kinds", PAIRS[:2], ids="-".join)
@pytest.mark.slow
def test_far_out_at_any_scale(kinds):
    rng, run, converged = np.random.default_rng(0), jax.jit(value), 0
    for _ in range(24):
        phi, *sets = hostile_problem(kinds, rng, 6, 12, "float32")
        (a, b, unit), size = centred(*sets), float(np.abs(phi).max()) or 1
        found, phi = run(phi, *sets, np.float32(0.01 * unit * size))[1], wide(phi)[0] / size
        lower, upper = float(found.lower), float(found.upper)
        assert grown_margin(phi, a, b, lower) >= 0.01 * lower - 1e-7
        assert upper == np.inf or grown_margin(phi, a, b, upper) <= 0.01 * upper + 1e-7
        converged += bool(found.converged)
    assert converged >= 20


@pytest.mark.parametrize("terms", ["one sign", "cancelling"])
def test_one_row_in_exact_arithmetic(terms, x64):
    """Under one row, ρ = |φᵀc|/(δ + r‖φ‖)."""
    rng = np.random.default_rng(1)
    for radius, delta in ((0, 1e-9), (1e-9, 1e-9), (1, 1), (1e6, 1e-3), (0.1, 1e9)):
        row, center = 1 + rng.random((2, 64))
        if terms == "cancelling":
            center[-1] = (1e-7 - row[:-1] @ center[:-1]) / row[-1]
        found = qe.separation_ratio(row[None], qe.Ball(center, radius), delta=delta)
        image = abs(rational(row) @ rational(center))
        lengths = root(rational(row) @ rational(row))
        high, low = (image / (Fraction(delta) + Fraction(radius) * length) for length in lengths)
        assert 0 < Fraction(float(found.lower)) <= low and high <= Fraction(float(found.upper))
        assert found.converged or terms == "cancelling"


def test_closed_forms_and_edges():
    def at(center, radius, delta):
        return value(jnp.eye(2), qe.Ball(center, radius), None, delta)

    cases = {
        (3, 0, 4, 1): 0.6,
        (3, 4, 10, 0): 0.5,  # the clearance
        (3, 1, 1, 5): 0.5,  # the centres are within δ, where the clearance is 0
        (3, 1, 0, 1): 3,  # two points, where it is infinite
        (0, 0, 1, 1): 0,
        (3, 1, 0, 0): np.inf,
        (3, 1, -1, 1): np.nan,
        (3, 1, 1, -1): np.nan,
        (np.nan, 1, 1, 1): np.nan,
    }
    table, exact = np.array(list(cases), "float32"), np.array(list(cases.values()))
    slopes, found = jax.vmap(jax.grad(at, has_aux=True))(table[:, :2], table[:, 2], table[:, 3])
    np.testing.assert_allclose(found.value, exact, rtol=1e-5)
    assert found.converged.tolist() == [True] * 6 + [False] * 3
    assert (found.lower[:6] <= exact[:6]).all() and (exact[:6] <= found.upper[:6]).all()
    expected = [[0.2, 0], [0.06, 0.08], [1 / 6, 0], [1, 0], [0, 0], [0, 0]]
    np.testing.assert_allclose(slopes[:6], expected, atol=1e-4)
    with pytest.raises(ValueError, match="delta"):
        at([3, 1], 1, -1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "point",
    [
        lambda x: qe.Ball(x, 0.0),
        lambda x: qe.Hull(x[None]),
        pytest.param(
            lambda x: qe.Hull(jnp.stack([jnp.full(2, np.nan), x]), mask=np.array([False, True])),
            marks=pytest.mark.slow,
        ),
        pytest.param(lambda x: qe.Ellipsoid(x, np.zeros((2, 2), "f4")), marks=pytest.mark.slow),
    ],
    ids=["ball", "hull", "masked hull", "ellipsoid"],
)
def test_a_huge_ratio_keeps_its_derivative_in_a_point(point):
    """Between two points it is |Φ(x − y)|/δ."""
    phi = np.float32([[1, 0.3]])

    def ratio(x):
        return qe.separation_ratio(phi, point(x), point(jnp.zeros(2)), 1e-8).value

    slope = jax.jit(jax.grad(ratio))(jnp.array([1, 0.5]))
    np.testing.assert_allclose(slope, phi[0] / 1e-8, rtol=1e-4)


def test_flat_hulls_have_a_finite_ratio():
    rng = np.random.default_rng(2)
    hulls = [qe.Hull(rng.standard_normal((3, 16))) for _ in range(2)]
    phi = rng.standard_normal((8, 16))
    found = qe.separation_ratio(phi, *hulls, delta=1.0)
    assert found.converged
    ratio = float(found.value)
    assert grown_margin(phi, *hulls, ratio) == pytest.approx(ratio, rel=1e-4)


def test_two_balls_take_one_run_of_their_solver():
    def loops(jaxpr):
        """The loops of unknown length, each as the list of those inside it."""
        found = []
        for equation in jaxpr.eqns:
            inner = [
                x for own in jax.extend.core.jaxprs_in_params(equation.params) for x in loops(own)
            ]
            found += [inner] if equation.primitive.name == "while" else inner
        return found

    program = jax.make_jaxpr(qe.separation_ratio)(np.eye(3), qe.Ball(np.ones(3), 0.5))
    assert loops(program.jaxpr) == [[]]


@pytest.mark.parametrize("kernel", [qe.separation_ratio, qe.clearance])
@pytest.mark.parametrize(("gain", "size"), [(0, 1), (1, 0), (1e-200, 1e-200)])
def test_images_that_vanish_beside_delta_converge_to_zero(kernel, gain, size):
    balls = qe.Ball([3 * size, size], size), qe.Ball([0, 0], size)
    out = kernel(gain * np.eye(2), *balls, delta=1.0)
    assert out.converged and out.lower == 0
    is_positive = gain > 0 and size > 0 and kernel is qe.separation_ratio
    assert out.upper == (np.finfo("float32").tiny if is_positive else 0)
