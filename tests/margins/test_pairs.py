from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec
from oracles import gap_scale, wide
from shapes import (
    KINDS,
    ROUNDS,
    center_of,
    centred,
    conic_floor,
    conic_pair,
    distance_to,
    hostile_problem,
    make,
    pair_problem,
    stack,
    support,
)

import qeclipse_jax as qe
from qeclipse_jax._jax.batching import LARGE
from qeclipse_jax._jax.options import compiler_options

OPTIMISED = True
PAIRS = list(combinations_with_replacement((*KINDS, "cube"), 2))
QUICK = [("ball", "box"), ("hull", "sparse")]
EVERY_PAIR = [pytest.param(pair, marks=[pytest.mark.slow] * (pair not in QUICK)) for pair in PAIRS]
# With the options of a direct call, which compile twice as fast as the usual ones.
batched = jax.jit(jax.vmap(qe.margin), compiler_options=compiler_options(jax.default_backend()))


def check(phi, a, b, result, slack=2e-9):
    """Against Clarabel, and against the certificate recomputed in float64."""
    phi, dual, z = wide(phi, result.dual, result.z)
    scale, eps = gap_scale(phi, center_of(a) - center_of(b)), np.finfo(result.z.dtype).eps
    exact = conic_pair(phi, a, b)
    assert result.lower - slack * scale <= exact <= result.upper + slack * scale
    assert np.abs(dual).sum() <= 1 + 8 * eps
    proved = -support(a, -dual @ phi) - support(b, dual @ phi)
    allowance = 100 * eps * scale + 1e-11 * scale  # the second for worst-case sums in float64
    assert -1e-12 * scale <= proved - result.lower <= allowance
    assert np.abs(phi @ z).max() == pytest.approx(float(result.upper), abs=allowance)


def entries(result):
    result = jax.device_get(result)
    return [jax.tree.map(lambda x, i=i: x[i], result) for i in range(len(result.tau))]


@pytest.mark.parametrize("kinds", EVERY_PAIR, ids="-".join)
def test_every_pair_against_clarabel(kinds):
    rng = np.random.default_rng(0)
    problems = [pair_problem(kinds, rng, 12, 24, d) for d in (1, 2, 3, 4, 6, 30, 6, 6, 6)]
    problems[6][0][1:] = 0  # one row, and rows of zeros
    problems[7][0][6:] = problems[7][0][:6]
    problems[8][0][:] *= np.geomspace(1e-2, 1e2, 12, dtype="float32")[:, None]
    results = entries(batched(*stack(problems)))
    for problem, result in zip(problems, results, strict=True):
        check(*problem, result)
        assert result.converged
    assert distance_to(results[4].z, *problems[4][1:]) < 1e-5
    assert results[5].tau > 10


@pytest.mark.parametrize("kinds", EVERY_PAIR, ids="-".join)
def test_every_pair_far_out_at_any_scale(kinds, dtype):
    if dtype == "float64" and ROUNDS == 1 and PAIRS.index(kinds) % 5:
        pytest.skip("each pair takes seconds to compile; more rounds run them all")
    rng, converged = np.random.default_rng(PAIRS.index(kinds)), []
    for _ in range(ROUNDS):
        problems = [hostile_problem(kinds, rng, 12, 24, dtype) for _ in range(9)]
        for (phi, *sets), result in zip(problems, entries(batched(*stack(problems))), strict=True):
            (a, b, unit), size = centred(*sets), float(np.abs(phi).max()) or 1
            phi, dual = wide(phi)[0] / size, wide(result.dual)[0]
            lower, upper = float(result.lower) / (size * unit), float(result.upper) / (size * unit)
            proved = (-support(a, -dual @ phi) - support(b, dual @ phi)) / max(
                np.abs(dual).sum(), 1
            )
            assert lower <= max(proved + 1e-13, 0) and lower <= upper
            floor, value = conic_floor(phi, a, b)
            assert floor <= upper + 1e-13 and value <= floor + 1e-5
            converged.append(result.converged)
    # Far out, a user's own code rounds by more than float64's tolerance.
    assert np.mean(converged) > (0.1 if "cube" in kinds else 0.75)


@pytest.mark.slow
def test_thin_ellipsoids_and_equal_centres_converge():
    rng = np.random.default_rng(0)
    problems = [
        pair_problem(("ellipsoid", "ellipsoid"), rng, 12, 24, d)
        for d in (0, 0, 3, 3, 3, 3, 9, 9, 30)
    ]
    for _, *sets in problems:
        for one in sets:
            one.axes[:] *= np.resize([1e3, 1, 1e-3, 1e-6], 13) * (np.arange(13) < 4)
    results = batched(*stack(problems))
    assert results.converged.all() and not results.tau[:2].any() and results.tau[-1] > 0


@pytest.mark.parametrize("kinds", [("hull", "ellipsoid"), ("box", "sparse"), ("cube", "ball")])
@pytest.mark.slow
def test_float64_with_more_rows_than_columns(kinds, x64):
    rng = np.random.default_rng(1)
    for distance in (0.5, 3, 5, 20):
        problem = pair_problem(kinds, rng, 20, 6, distance, "float64")
        result = qe.margin(*problem)
        check(*problem, result)
        assert result.converged and result.z.dtype == "float64"


@pytest.mark.parametrize(
    "kinds",
    [
        ("hull", "ellipsoid"),
        *(
            pytest.param(kinds, marks=pytest.mark.slow)
            for kinds in [("box", "sparse"), ("box", "box"), ("cube", "ball")]
        ),
    ],
)
def test_derivatives(kinds, x64):
    """Along random directions in Φ and in every field of both sets."""
    rng = np.random.default_rng(2)
    problem = pair_problem(kinds, rng, 20, 6, 3.5, "float64")
    gradient = jax.grad(lambda p: qe.margin(*p).tau)(problem)
    leaves, tree = jax.tree.flatten(problem)
    for index, slope in enumerate(jax.tree.leaves(gradient)):
        way = rng.standard_normal(slope.shape)
        moved = (
            [*leaves[:index], leaves[index] + h * way, *leaves[index + 1 :]] for h in (1e-4, -1e-4)
        )
        ahead, behind = (qe.margin(*jax.tree.unflatten(tree, x)).tau for x in moved)
        assert np.sum(slope * way) == pytest.approx(
            float(ahead - behind) / 2e-4, rel=1e-3, abs=1e-3
        )


def test_derivative_at_a_flat_face_and_at_zero():
    # The nearest point is midway between two vertices, so each carries half of the derivative.
    def tau(points):
        return qe.margin(jnp.eye(2), qe.Hull(points)).tau

    both = jax.jit(lambda x: (jax.grad(tau)(x), jax.jacfwd(tau)(x)))
    for slope in both(jnp.array([[3.0, 1], [1, 3]])):
        np.testing.assert_allclose(slope, 0.25, atol=1e-3)
    assert not np.any(both(jnp.array([[3.0, 1], [-6, -2]])))


@pytest.mark.parametrize("rank", [1, 2])
def test_the_derivative_of_a_low_rank_support_where_singular_values_tie(rank):
    rng = np.random.default_rng(0)
    left, right = np.linalg.qr(rng.standard_normal((2, 200, 4, 4)))[0]
    values = 1 + np.geomspace(1e-9, 1, 200)[:, None, None] * rng.random((200, 1, 4))
    directions = np.float32(left * values @ right).reshape(200, 16)

    def support(radius, direction):
        return qe.LowRankBall(np.zeros(16, "f4"), radius, rank, (4, 4)).support(direction)

    with_slopes = jax.vmap(jax.value_and_grad(support, (0, 1)), (None, 0))
    reach, (by_radius, points) = jax.jit(with_slopes)(1.0, directions)
    np.testing.assert_allclose(by_radius, reach, rtol=1e-3)
    # The derivative in the direction is a point of the set.
    singular = np.linalg.svd(np.reshape(points, (200, 4, 4)), compute_uv=False)
    assert singular.sum(axis=1).max() < 1.001 * rank**0.5
    assert np.linalg.norm(singular, axis=1).max() < 1.001


@pytest.mark.parametrize("kind", [*KINDS, "cube"])
def test_support(kind):
    rng = np.random.default_rng(3)
    one = make(kind, rng, rng.standard_normal(9))
    directions = np.vstack([rng.standard_normal((5, 9)), np.ones(9), np.zeros(9), np.eye(9)[0]])
    expected = [support(one, d) for d in directions]
    np.testing.assert_allclose(jax.jit(jax.vmap(one.support))(directions), expected, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.slow
def test_known_answers_at_any_scale(scale):
    s = np.float32(scale)
    shapes = [
        qe.Box(s * np.array([2.5, 0]), s * np.array([3.5, 2])),
        qe.Ellipsoid(s * np.array([3, 1]), s * np.array([[0.5, 0], [0, 0]])),
        qe.SparseBall(s * np.array([3, 1]), s, 0.25),
    ]
    for one in shapes:
        for phi, expected in ((np.eye(2), 2.5 * s), (np.eye(2) / s, 2.5)):
            result = qe.margin(phi, one)
            assert result.converged and result.tau == pytest.approx(expected, rel=1e-5, abs=0)


def test_degenerate_boxes():
    cases = {
        0: (np.zeros((2, 2)), qe.Box([1, 1], [2, 2])),
        1: (np.eye(2), qe.Box([-1, -1], [1, 1])),
        2: (np.eye(2), qe.Box([0, -1], [2, 1])),
        3: ([[1, 1], [1, -1]], qe.Box([2, 1], [2, 1])),
    }
    results = [qe.margin(*case) for case in cases.values()]
    assert [r.tau for r in results] == [0, 0, 0, pytest.approx(3, rel=1e-5)]
    assert all(r.converged and np.isfinite(r.z).all() for r in results)


@pytest.mark.slow
def test_far_from_the_origin_and_cut_short():
    phi, a, b = pair_problem(("hull", "box"), np.random.default_rng(4), 12, 24, 6, "float64")
    near = qe.margin(phi, a, b)
    far = qe.margin(phi, *jax.tree.map(lambda x: x + 1e6, (a, b)))
    assert far.converged and far.tau == pytest.approx(float(near.tau), rel=1e-4)
    for options in ({"max_steps": 0}, {"max_steps": 1}, {"tol": 1e-12}):
        result = qe.margin(phi, a, b, **options)
        assert result.lower <= conic_pair(phi, a, b) <= result.upper
        assert not result.converged and result.steps < 60


@pytest.mark.parametrize("kinds", [("hull", "sparse"), ("cube", "ellipsoid")])
@pytest.mark.slow
def test_subgradient(kinds):
    problem = pair_problem(kinds, np.random.default_rng(5), 6, 12, 6)
    result = qe.margin(*problem, method="subgradient")
    check(*problem, result)
    assert result.upper < 1.05 * result.lower


@pytest.mark.parametrize("kinds", [("box", "sparse"), ("cube", "hull")])
@pytest.mark.slow
def test_shard_map_with_a_bad_entry(kinds):
    rng = np.random.default_rng(6)
    phi, a, b = stack([pair_problem(kinds, rng, 12, 24, 6) for _ in range(4)])
    mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,), devices=jax.devices("cpu"))
    spec = PartitionSpec("i")
    solve = jax.jit(jax.shard_map(jax.vmap(qe.margin), mesh=mesh, in_specs=spec, out_specs=spec))
    good = solve(phi, a, b)
    phi[1, 0, 0] = np.inf
    jax.tree.leaves(b)[-1][2] = -1 if kinds[1] == "sparse" else np.nan
    mixed = solve(phi, a, b)
    assert np.isnan(mixed.tau[1:3]).all() and mixed.converged.tolist() == [True, False, False, True]
    np.testing.assert_array_equal(mixed.tau[::3], good.tau[::3])


@pytest.mark.slow
def test_large_problems_under_nested_transforms():
    """A CPU solves these in turn, and any other device together."""
    rng = np.random.default_rng(7)
    phi, a, b = pair_problem(("box", "box"), rng, 32, LARGE // 32, 9)
    phis, shifts = np.stack([phi, phi[::-1] / 2]), np.array([0, 0.1, 0.2], "float32")

    def one(phi, shift):
        def solve(phi):
            result = qe.margin(phi, qe.Box(a.lower + shift, a.upper + shift), b)
            return result.tau, result

        return jax.grad(solve, has_aux=True)(phi)

    mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,), devices=jax.devices("cpu"))
    nested, spec = jax.vmap(jax.vmap(one, (None, 0)), (0, None)), PartitionSpec("i")
    sharded = jax.shard_map(nested, mesh=mesh, in_specs=(spec, PartitionSpec()), out_specs=spec)
    slopes, results = jax.device_get(jax.jit(sharded)(phis, shifts))
    for i, j in np.ndindex(2, 3):
        result = jax.tree.map(lambda x, at=(i, j): x[at], results)
        check(phis[i], qe.Box(a.lower + shifts[j], a.upper + shifts[j]), b, result)
        # τ is homogeneous in Φ.
        assert np.sum(slopes[i, j] * phis[i]) == pytest.approx(float(result.tau), rel=1e-3)
    assert results.converged.all() and results.tau.all()
    text = jax.export.export(jax.jit(nested), platforms=["cuda"])(phis, shifts).mlir_module()
    assert "tensor<2x3x32x32xf32>" in text


@pytest.mark.slow
@pytest.mark.parametrize("matrices_first", [False, True])
def test_large_balls_over_matrices_and_radii(matrices_first):
    """A CPU takes the matrices in turn, and the balls under each one together."""
    phi, a, b = pair_problem(("ball", "ball"), np.random.default_rng(9), 32, LARGE // 32, 9)
    phis, radii = np.stack([phi, phi[::-1] / 2]), np.array([0, 0.5, 1], "float32")
    axes = ((0, None), (None, 0)) if matrices_first else ((None, 0), (0, None))
    inner = jax.vmap(lambda phi, radius: qe.margin(phi, qe.Ball(a.center, radius), b), axes[1])
    results = jax.device_get(
        jax.jit(jax.vmap(inner, axes[0], int(not matrices_first)))(phis, radii)
    )
    assert results.converged.all() and results.tau.all()
    for i, j in np.ndindex(2, 3):
        result = jax.tree.map(lambda x, at=(i, j): x[at], results)
        check(phis[i], qe.Ball(a.center, radii[j]), b, result)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ball", "box"])
def test_large_problems_together_as_on_an_accelerator(monkeypatch, kind):
    taken = []

    def other_platform(*, cpu, default):
        taken.append(default)
        return default()

    monkeypatch.setattr(jax.lax, "platform_dependent", other_platform)
    phi, a, b = pair_problem((kind, kind), np.random.default_rng(8), 33, LARGE // 32, 9)
    phis = np.stack([phi, phi[::-1] / 2, 3 * phi])
    results = jax.device_get(jax.jit(jax.vmap(qe.margin, (0, None, None)))(phis, a, b))
    assert taken and results.converged.all() and results.tau.all()
    for i, one in enumerate(phis):
        check(one, a, b, jax.tree.map(lambda x, at=i: x[at], results))


class Bare:
    center, support, project = np.zeros(2), None, None


@pytest.mark.parametrize(
    ("one", "cause"),
    [
        (qe.Box([0, 2], [1, 1]), r"a.lower\[1\] = 2 is above"),
        (qe.Box([0, 0], [1]), "a.upper has shape"),
        (qe.Hull([1, 2]), "a.points must be a non-empty matrix"),
        (qe.Hull(np.zeros((4, 3))), "dimension 3"),
        (qe.Ellipsoid([0, 0], np.ones((3, 2))), "a.axes must have 2 rows"),
        (qe.SparseBall([0, 0], 1, 0), "a.sparsity must be"),
        (np.zeros((4, 2)), "must be a set"),
        (Bare(), "must be a pytree"),
    ],
)
def test_malformed_sets(one, cause):
    with pytest.raises(ValueError, match=cause):
        qe.margin(np.eye(2), one)
