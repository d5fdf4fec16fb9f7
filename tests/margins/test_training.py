"""What a training loop needs: masks, every pair's ratio, and no gradient that is silently zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec
from optax.projections import projection_l1_ball
from shapes import Cube

import qeclipse_jax as qe

RNG = np.random.default_rng(0)
PHI = np.float32(RNG.standard_normal((8, 5)))
LABELS = np.array([0, 1, 3, 1, 0, 3, 3, 9, 1, 0, 0, 9])  # 2 is absent, and 9 marks padding
POINTS = np.float32(RNG.standard_normal((12, 5)) + LABELS[:, None])


def masked(points):
    return [qe.Hull(points, mask=label == LABELS) for label in range(4)]


def test_masked_rows_change_nothing_and_an_absent_class_spoils_no_other():
    def loss(phi, points):
        out = qe.separation_ratio(phi, masked(points), delta=1.0)
        return (1 / out.pairwise).sum(), out

    gradient = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    slopes, out = gradient(PHI, POINTS)
    for padding in (np.nan, 1e30):
        same = gradient(PHI, np.where(LABELS[:, None] == 9, np.float32(padding), POINTS))
        assert jax.tree.all(jax.tree.map(np.array_equal, same, (slopes, out)))
    assert not slopes[1][LABELS == 9].any() and slopes[1][LABELS != 9].any(axis=1).all()

    pairs = np.transpose(np.triu_indices(4, 1))
    has_absent = (pairs == 2).any(axis=1)
    assert np.isposinf(out.pairwise[has_absent]).all() and out.converged
    assert out.value == out.pairwise.min() and (out.pair == pairs[out.pairwise.argmin()]).all()
    for pair, ratio in zip(pairs[~has_absent], out.pairwise[~has_absent], strict=True):
        alone = qe.separation_ratio(PHI, *(qe.Hull(POINTS[label == LABELS]) for label in pair))
        assert alone.converged and np.isclose(ratio, alone.value, rtol=1e-5)

    # The gradient in Φ and in the points, along one direction of both.
    steps = 1e-3 * np.float32(RNG.standard_normal((20, 5)))
    up, down = (gradient(PHI + s[:8], POINTS + s[8:])[1].pairwise for s in (steps, -steps))
    change = (1 / up - 1 / down).sum() / 2
    assert change == pytest.approx(np.vdot(np.vstack(slopes), steps), rel=0.05)


@pytest.mark.slow
def test_a_mask_in_the_other_kernels():
    first, second, absent, _ = masked(np.where(LABELS[:, None] == 9, np.nan, POINTS))
    cut = [qe.Hull(POINTS[label == LABELS]) for label in (0, 1)]
    assert np.allclose(first.center, cut[0].center)
    assert np.isclose(qe.margin(PHI, first, second).tau, qe.margin(PHI, *cut).tau, rtol=1e-5)
    assert qe.margin(PHI, first, absent).lower == np.inf and absent.support(PHI[0]) == -np.inf
    assert qe.eclipse(qe.Embedding(PHI, np.full(8, 50.0), 100.0), first, absent).separated
    least = qe.margin(PHI, [absent, cut[0], second])
    assert least.pair.tolist() == [1, 2] and least.converged


def test_a_mask_that_is_not_one_is_refused():
    for mask, message in (([True, False], "must have shape"), (LABELS, "not indices")):
        with pytest.raises(ValueError, match=message):
            qe.margin(PHI, qe.Hull(POINTS, mask))


@pytest.mark.slow
def test_the_linear_program_agrees_with_newtons_method_on_degenerate_hulls(x64):
    """Thin, flat or tied hulls, far from the origin, with more rows than dimensions, at any δ."""
    rng = np.random.default_rng(1)
    widths = 10 ** rng.uniform(-5, 0, (60, 2, 1, 3)) * rng.choice([0, 1, 1, 1], (60, 2, 1, 1))
    points = rng.standard_normal((60, 2, 1, 3)) + widths * rng.integers(-2, 3, (60, 2, 6, 3))
    phi = rng.random((60, 12, 3)) * 10 ** rng.uniform(-3, 4, (60, 1, 1))

    def ratio(phi, points, delta):
        return qe.separation_ratio(phi, *map(qe.Hull, points + 1000), delta)

    direct = jax.vmap(lambda *problem: ratio(*problem, 1.0))(phi, points)
    newton = jax.vmap(ratio)(phi, points, np.ones(60))  # a traced δ might be 0
    assert direct.converged.all() and newton.converged.all()
    assert (direct.lower <= newton.upper).all() and (newton.lower <= direct.upper).all()


@pytest.mark.slow
def test_unions_and_several_kinds_in_a_list():
    def clearances(radius, **options):
        union = qe.Union(qe.Ball([-9.0], 1.0), qe.Box([4.0], [6.0]))
        return qe.clearance(
            [[1.0]], [union, qe.Ball([0.0], radius), qe.Ball([20.0], 2.0)], **options
        )

    values, slopes = jax.jvp(lambda radius: clearances(radius).pairwise, (1.0,), (1.0,))
    assert np.allclose(values, [5 / 2, 15 / 3, 20 / 3], rtol=1e-5)
    assert np.allclose(slopes, [-5 / 4, 0, -20 / 9], rtol=1e-4)


@pytest.mark.slow
def test_more_pairs_than_one_batch_holds():
    places = np.arange(24.0) ** 2
    out = qe.separation_ratio([[1.0]], [qe.Ball([x], 0.25) for x in places], delta=1.0)
    first, second = np.triu_indices(24, 1)
    assert np.allclose(out.pairwise, (places[second] - places[first]) / 1.5, rtol=1e-5)


@pytest.mark.slow
def test_the_method_and_its_steps_are_heeded():
    sets = qe.Box(np.full(5, 3.0), np.full(5, 4.0)), qe.Hull(POINTS[:5])
    few, enough = (
        qe.separation_ratio(PHI, *sets, method="splitting", max_steps=k) for k in (1, 9999)
    )
    assert enough.converged and not few.converged and few.lower <= enough.lower <= few.upper
    with pytest.raises(ValueError, match="does not take these sets"):
        qe.clearance(PHI, list(sets), method=qe.solvers.DUAL)


@pytest.mark.slow
def test_shard_map_does_not_hang_on_a_large_batch_of_factorisations():
    def ratios(points):
        return jax.vmap(lambda own: qe.separation_ratio(PHI, *map(qe.Hull, own)).value)(points)

    points = np.tile(POINTS.reshape(2, 6, 5), (2000, 1, 1, 1))
    mesh = jax.make_mesh((2,), ("batch",), axis_types=(AxisType.Auto,))
    cut = PartitionSpec("batch")
    found = jax.jit(jax.shard_map(ratios, mesh=mesh, in_specs=cut, out_specs=cut))(points)
    assert np.allclose(found, qe.separation_ratio(PHI, *map(qe.Hull, points[0])).value, rtol=1e-5)


@pytest.mark.parametrize("ensemble", ["gaussian", "hadamard"])
def test_straight_through_has_the_signature_and_the_derivative_of_the_image(ensemble):
    emb = qe.draw_embedding(jax.random.key(0), 4, 5, 0.3, ensemble, bits=3)
    tangent = POINTS[::-1]
    value, slope = jax.jvp(lambda x: emb(x, straight_through=True), (POINTS,), (tangent,))
    assert (value == emb(POINTS)).all()
    assert np.allclose(slope, tangent @ np.asarray(emb.phi).T, atol=1e-4)


def projected_ascent(problem):
    def step(state, count):
        points, dual = state
        dual = projection_l1_ball(dual + 0.1 * problem.residual(points))
        gradients = problem.backward(dual)
        points = problem.project([u - 0.1 * g for u, g in zip(points, gradients, strict=True)])
        return (points, dual), dual, points

    return qe.solvers.iterate(problem, step, (problem.starts, 0 * problem.offset))


@pytest.mark.slow
def test_a_users_solver_can_call_optax_in_float32():
    solver = qe.solvers.Solver("ascent", projected_ascent)

    def solve(center):
        return qe.margin(np.eye(2), Cube(center, 0.5), method=solver, tol=1e-2)

    out = jax.vmap(solve)(jnp.array([[3.0, 1.0], [1.0, 2.0]]))
    assert out.converged.all() and np.allclose(out.tau, [2.5, 1.5], atol=0.03)
