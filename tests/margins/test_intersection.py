"""Sets within a signal model."""

from fractions import Fraction

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import solve
from shapes import Cube, center_of, conic_pair, conic_point, distance_to, pair_problem, stack

import qeclipse_jax as qe

ORTHANT = qe.Box(0.0, np.inf)
MODELS = {
    "ball": lambda center: qe.Ball(center, 0.7),
    "l1": lambda center: qe.SparseBall(center, 1.5, 1.0),
    "lowrank": lambda center: qe.LowRankBall(center, 0.7, 1, (4, 3)),
    "two": lambda center: qe.Intersection(
        qe.Box(center - 0.15, np.inf), qe.SparseBall(center, 1.0, 4.0)
    ),
}


def problems_within(kind, model, gaps):
    rng = np.random.default_rng(0)
    problems = []
    for gap in gaps:
        phi, a, b = pair_problem((kind, "ball"), rng, 8, 12, gap, "float64")
        nearby = center_of(a) + 0.1 * rng.standard_normal(12)
        problems.append((phi, qe.Intersection(a, MODELS[model](nearby)), b))
    return problems


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("box", "l1"),
        pytest.param("hull", "two", marks=pytest.mark.slow),
        pytest.param("ellipsoid", "lowrank", marks=pytest.mark.slow),
    ],
)
def test_a_conic_solver_agrees(kind, model, x64):
    problems = problems_within(kind, model, gaps=(0.5, 2, 3, 6, 30))
    found = jax.device_get(jax.jit(jax.vmap(qe.margin))(*stack(problems)))
    assert found.converged.all()
    for k, (phi, a, b) in enumerate(problems):
        assert found.lower[k] == pytest.approx(conic_pair(phi, a, b), rel=1e-6, abs=1e-6)
        assert distance_to(found.z[k], a, b) < 1e-7
    phi, a, b = problems[-1]
    assert found.lower[-1] > conic_pair(phi, a.a, b) + 0.1  # so the model does matter


@pytest.mark.slow
def test_brackets_hold_exactly_at_any_scale_and_origin_and_after_any_steps(dtype):
    """Two boxes meet in a box, whose margin under one row has a closed form."""
    rng = np.random.default_rng(0)
    problems = []
    for _ in range(60):
        scale, origin = 10 ** rng.uniform(-12, 12), 10 ** rng.uniform(0, 4) * rng.random(5)
        lower, side = scale * (origin + rng.random((2, 5)) * [[0.1], [1]])
        side = np.where(rng.random(5) < 0.2, -np.inf, side)
        box = qe.Intersection(qe.Box(lower, lower + 2 * scale), qe.Box(side, np.inf))
        problem = rng.random((1, 5)), box, qe.Ball(scale * (origin - rng.random(5)), 0.0)
        problems.append(jax.tree.map(lambda x: np.asarray(x, dtype), problem))
    solve_all = jax.jit(jax.vmap(lambda p, steps: qe.margin(*p, max_steps=steps), (0, None)))
    for steps in (0, 2, 100):
        found = jax.device_get(solve_all(stack(problems), steps))
        for k, (phi, box, point) in enumerate(problems):
            terms = zip(phi[0], np.maximum(box.a.lower, box.k.lower), point.center, strict=True)
            exact = sum(
                row * (x - y) for row, x, y in (map(Fraction, map(float, t)) for t in terms)
            )
            assert Fraction(float(found.lower[k])) <= exact <= Fraction(float(found.upper[k]))
    assert found.converged.all()


@pytest.mark.slow
def test_the_derivative_in_every_field(x64):
    (problem,) = problems_within("ball", "two", gaps=[4])
    problem = jax.tree.map(jnp.asarray, problem)
    tau = jax.jit(jax.value_and_grad(lambda problem: qe.margin(*problem).tau))
    _, slope = tau(problem)
    assert np.abs(slope[1].k.a.lower).max() > 0.01 and abs(slope[1].k.k.sparsity) > 0.01

    rng = np.random.default_rng(1)
    leaves, structure = jax.tree.flatten(problem)
    for index, gradient in enumerate(jax.tree.leaves(slope)):
        step = 1e-4 * rng.standard_normal(gradient.shape)
        moved = [[*leaves[:index], leaves[index] + s, *leaves[index + 1 :]] for s in (step, -step)]
        up, down = (tau(structure.unflatten(one))[0] for one in moved)
        assert (up - down) / 2 == pytest.approx(np.vdot(gradient, step), abs=3e-8)


def disc_within(side):
    return qe.Intersection(qe.Ball(jnp.array([3.0, 0.0]), 1.0), qe.Box(side, jnp.full(2, np.inf)))


def test_an_empty_one_is_refused_or_nan_and_a_thin_one_is_never_false():
    with pytest.raises(ValueError, match=r"a is empty: no point of a\.a lies in a\.k"):
        qe.margin(np.eye(2), disc_within(jnp.array([3.8, 0.8])))

    sides = jnp.array([[3.8, 0.8], [9, 0], [np.inf, 0], [np.nan, 0], [4, -1], [2.5, -1]])
    found = jax.vmap(lambda side: qe.margin(jnp.eye(2), disc_within(side)))(sides)
    assert np.isnan(found.lower[:4]).all() and not found.converged[:4].any()
    assert 3.9 < found.lower[4] <= 4 <= found.upper[4]  # the one point (4, 0)
    assert found.converged[5] and found.lower[5] <= 2.5 <= found.upper[5]


def test_refusals():
    ball = qe.Ball([3.0, 0.0], 1.0)
    for message, one in {
        r"infinite side.*Intersection\(the_set, the_box\)": qe.Box([0, 0], [1, np.inf]),
        r"a\.a has an infinite side": qe.Intersection(ORTHANT, ball),
        r"a\.a must be a built-in": qe.Intersection(Cube(np.zeros(2), 1.0), ball),
        r"a\.k must be a Ball.*got Hull": qe.Intersection(ball, qe.Hull(np.eye(2))),
        r"a\.k has dimension 3": qe.Intersection(ball, qe.Ball(np.zeros(3), 1.0)),
        r"a\.k\.lower must be a scalar or": qe.Intersection(ball, qe.Box(np.zeros(3), 1.0)),
        r"a\.k\.lower\[0\] = 1 is above": qe.Intersection(ball, qe.Box(1.0, 0.0)),
    }.items():
        with pytest.raises(ValueError, match=message):
            qe.margin(np.eye(2), one)


@pytest.mark.slow
def test_support_centre_and_an_outside_answer(x64):
    ((phi, a, _),) = problems_within("ellipsoid", "ball", gaps=[4])
    x, inside = conic_point(a)
    largest = solve(cp.Problem(cp.Maximize(phi[0] @ x), inside))
    assert a.support(phi[0]) == pytest.approx(largest, abs=1e-6)
    assert distance_to(a.center, a) < 1e-8

    # The point lies outside the model and is moved in, and the prices are found by a search.
    within = qe.Intersection(qe.Ball([3.0, 0.0], 1.0), qe.Box([2.5, -9], np.inf))
    out = qe.prove(np.eye(2), within, dual=[1, 0], points=[[2.0, 0.0]])
    assert out.converged and out.lower <= 2.5 <= out.upper


@pytest.mark.slow
def test_points_with_a_coordinate_that_is_always_zero_keep_their_interior():
    hull = qe.Hull([[1.0, -1, 0], [3, 1, 0], [4, -1, 0]])
    out = qe.margin(np.eye(3), qe.Intersection(hull, ORTHANT))
    assert out.converged and out.lower <= 2 <= out.upper


@pytest.mark.slow
def test_the_separation_ratio():
    def ratios(sides):
        out = jax.vmap(lambda side: qe.separation_ratio(jnp.eye(2), disc_within(side)))(sides)
        return out.value.sum(), out

    sides = jnp.array([[2.5, -9], [3.5, -9]])
    slopes, found = jax.grad(ratios, has_aux=True)(sides)
    # The centre is 3 from the origin, and the set reaches 3 − side towards it.
    assert found.converged.all() and found.lower[0] <= 3 / 1.5 <= found.upper[0]
    assert slopes[0, 0] == pytest.approx(3 / 1.5**2, rel=1e-3)
    # Beyond the ball's centre, the set's own lies on the side, and moves with it.
    assert found.lower[1] == pytest.approx(3.5, rel=1e-4)
    assert slopes[1, 0] == pytest.approx(1, rel=1e-3)


@pytest.mark.slow
def test_the_derivative_of_a_centre_that_a_search_finds(x64):
    rng = np.random.default_rng(0)
    center, direction, aside = rng.standard_normal((3, 12))
    a = qe.SparseBall(center, 1.0, 1.5)
    one = jax.tree.map(jnp.asarray, qe.Intersection(a, MODELS["lowrank"](center + 0.3 * aside)))
    along = jax.jit(jax.value_and_grad(lambda one: direction @ one.center))
    value, slope = along(one)
    assert abs(value - direction @ center_of(a)) > 0.01

    leaves, structure = jax.tree.flatten(one)
    for index, gradient in enumerate(jax.tree.leaves(slope)):
        step = 1e-6 * rng.standard_normal(gradient.shape)
        moved = [[*leaves[:index], leaves[index] + s, *leaves[index + 1 :]] for s in (step, -step)]
        up, down = (along(structure.unflatten(own))[0] for own in moved)
        assert (up - down) / 2 == pytest.approx(np.vdot(gradient, step), abs=1e-11)


def two_balls(sigma, model=ORTHANT):
    first, second = (qe.Ball(row, 1.0) for row in (sigma + 2) * np.eye(2, 6))
    return qe.Intersection(first, model), second


@pytest.mark.slow
def test_a_sweep_is_stored_and_its_collisions_lie_in_both_sets(tmp_path):
    qe.sweep(sets=two_balls, m=2, sigma=0.5, delta=1.5, trials=12, out=tmp_path)
    ds = qe.load(tmp_path)
    assert ds.converged.all()

    entry = {"m": 2, "sigma": 0.5, "delta": 1.5}
    decide = jax.jit(qe.eclipse)
    collisions = 0
    for trial in range(12):
        emb, a, b = qe.replay(ds, **entry, trial=trial, sets=two_balls)
        tau = ds.tau.sel(trial=trial).item()
        assert tau == pytest.approx(conic_pair(emb.phi, a, b), abs=1e-4)
        verdict = decide(emb, a, b)
        if verdict.collided:
            collisions += 1
            assert (emb.codes(verdict.x1) == emb.codes(verdict.x2)).all()
            assert verdict.x1.min() >= 0
            assert np.linalg.norm(np.float64(verdict.x1) - a.a.center) <= 1
    assert collisions > 3

    with pytest.raises(ValueError, match="sets"):
        qe.replay(ds, **entry, trial=0, sets=lambda sigma: two_balls(sigma, qe.Box(-0.1, np.inf)))
