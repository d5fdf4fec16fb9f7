"""Solvers from outside the package, written with public names only."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import qeclipse_jax as qe
from qeclipse_jax.solvers import DUAL, INTERIOR, Best, Solver, iterate

# Under Φ = I, the nearest points of these sets have their two coordinates equal.
PHI = np.eye(2, dtype="float32")
BALL = qe.Ball(np.ones(2, "float32"), 0.5)
BALL_MARGIN = 1 - 8**-0.5
SEGMENT = qe.Hull(np.array([[3, 1], [1, 3]], "float32"))
SQUARE = qe.Box(-np.ones(2, "float32") / 2, np.ones(2, "float32") / 2)
SEGMENT_MARGIN = 1.5


def smoothed_descent(problem):
    """Projected gradient steps on a softmax of the residual, whose temperature falls."""
    curvature = sum((matrix**2).sum(axis=1) for matrix in problem.matrices()).max()

    def step(points, count):
        temperature = problem.scale / (count + 10)
        residual = problem.residual(points)
        weights = jax.nn.softmax(jnp.stack([residual, -residual]) / temperature, axis=None)
        dual = weights[0] - weights[1]
        pairs = zip(points, problem.backward(dual), strict=True)
        points = problem.project([u - temperature / curvature * slope for u, slope in pairs])
        return points, dual, points

    return iterate(problem, step, problem.starts)


SMOOTHED = Solver("smoothed", smoothed_descent, max_steps=5000)


def returning(**fields):
    """A solver that returns `Best.first` with these fields, each a function of the problem."""

    def solve(problem):
        return Best.first(problem)._replace(**{name: f(problem) for name, f in fields.items()})

    return Solver("faulty", solve)


def test_a_users_solver_brackets_a_margin_and_gives_its_derivative():
    def tau(points):
        result = qe.margin(PHI, qe.Hull(points), SQUARE, method=SMOOTHED, tol=1e-2)
        return result.tau, result

    gradient, result = jax.jit(jax.grad(tau, has_aux=True))(SEGMENT.points)
    assert result.converged and result.steps > 0
    assert result.lower <= SEGMENT_MARGIN <= result.upper
    # Moving the whole segment along the diagonal raises τ by as much.
    np.testing.assert_allclose(gradient.sum(axis=0), [0.5, 0.5], atol=0.02)


@pytest.mark.slow
def test_a_users_solver_runs_on_each_device_of_a_mesh():
    def solve(radius):
        ball = qe.Ball(BALL.center, radius[0])
        return qe.margin(PHI, ball, method=SMOOTHED, tol=1e-2).lower[None]

    mesh = jax.make_mesh((2,), ("x",), axis_types=(jax.sharding.AxisType.Auto,))
    spec = jax.sharding.PartitionSpec("x")
    radii = np.array([0.5, 1], "float32")
    lower = jax.jit(jax.shard_map(solve, mesh=mesh, in_specs=spec, out_specs=spec))(radii)
    np.testing.assert_allclose(lower, 1 - radii / 2**0.5, atol=1e-2)


def test_two_solvers_with_one_name_keep_their_own_programs():
    for steps in (3, 7):
        solver = returning(steps=lambda problem, steps=steps: steps)
        assert qe.margin(PHI, BALL, method=solver).steps == steps


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Diagonal:
    """The segment from (3, 1) to (1, 3). Its projection cancels badly for a point far away."""

    center: jax.Array

    def support(self, direction):
        return direction @ self.center + jnp.abs(direction[0] - direction[1])

    def project(self, point):
        offset = point - self.center
        return self.center + jnp.clip(offset - offset.mean(), -1, 1)


@pytest.mark.parametrize(
    "segment",
    [SEGMENT, pytest.param(Diagonal(np.full(2, 2, "float32")), marks=pytest.mark.slow)],
    ids=["hull", "own"],
)
def test_any_numbers_give_a_true_bracket(segment):
    values = [0, 1, -1, 1e-30, -40, 1e8, -3e15, 1e17, -1e25, 3e38, np.inf, -np.inf, np.nan]
    rng = np.random.default_rng(0)
    proposals = rng.choice(values, (400, 3, 2))
    # Far points with neighbouring floats as coordinates, whose mean is rounded. Beside them, no λ
    # and the square's nearest corner.
    far = -rng.uniform(1, 2, 200) * 2.0 ** rng.integers(0, 90, 200)
    proposals[::2, 0] = 0
    proposals[::2, 1] = np.stack([far, np.nextafter(far, -np.inf)], axis=1)
    proposals[::2, 2] = 1
    # The number of a proposal reaches the solver as its limit on the steps.
    solver = replace(
        returning(
            dual=lambda problem: jnp.asarray(proposals)[problem.limits.max_steps, 0],
            points=lambda problem: list(jnp.asarray(proposals)[problem.limits.max_steps, 1:]),
            lower=lambda problem: 100.0,
            upper=lambda problem: 100.0,
        ),
        float64=True,
    )

    def solve(number):
        # Its first row measures across the segment, and gives the same margin as Φ = I does.
        phi = np.array([[0.5, 0.5], [0.5, -0.5]], "float32")
        return qe.margin(phi, segment, SQUARE, method=solver, max_steps=number)

    result = jax.jit(jax.vmap(solve))(np.arange(len(proposals)))
    assert result.lower.max() <= SEGMENT_MARGIN <= result.upper.min()
    assert np.isfinite(result.z).all() and np.isfinite(result.dual).all()
    assert not result.converged.all()


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        (
            Solver("faulty", lambda problem: problem.starts),
            "'faulty' must return a qe.solvers.Best",
        ),
        (returning(dual=lambda p: p.offset[:, None]), r"'faulty' must give dual the shape \(2,\)"),
        (returning(dual=lambda p: None), "an array as dual, got NoneType"),
        (returning(dual=lambda p: 1j * p.offset), "real numbers as dual"),
        (returning(points=lambda p: p.starts[0]), "points as a list of length 1"),
        (returning(points=lambda p: None), "points as a list of length 1"),
        (returning(points=lambda p: [0.0]), r"points\[0\] the shape \(2,\), got \(\)"),
        (returning(steps=lambda p: p.offset), r"steps the shape \(\)"),
        (Solver("faulty", lambda p: iterate(p, lambda x, _: x, 0.0)), r"\(state, dual, points\)"),
        (smoothed_descent, r"wrap a function as Solver\(name, function\)"),
        (replace(SMOOTHED, takes=lambda kind: kind is qe.Hull), "'smoothed' does not take"),
    ],
)
def test_a_malformed_answer_is_refused_by_name(solver, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda phi: qe.margin(phi, BALL, method=solver), PHI)


def test_a_malformed_solver_is_refused():
    @dataclass
    class Unhashable:
        def __call__(self, problem):
            return Best.first(problem)

    for fields, message in [
        ({"name": "auto"}, "name must be"),
        ({"name": smoothed_descent}, "name must be"),
        ({"solve": "dual"}, "solve must be a function"),
        ({"solve": Unhashable()}, "solve must be hashable"),
        ({"max_steps": -1}, "max_steps must be at least 0"),
        ({"retries": "no"}, "retries must be True or False"),
    ]:
        with pytest.raises(ValueError, match=message):
            replace(SMOOTHED, **fields)


def test_abilities_go_with_the_method_and_not_with_the_name():
    assert replace(DUAL, name="mine").shares_gram
    assert not replace(INTERIOR, name="dual").shares_gram
    assert not replace(DUAL, solve=smoothed_descent).shares_gram
    with pytest.raises(ValueError, match="'dual' does not take these sets"):
        qe.margin(PHI, SEGMENT, SQUARE, method=DUAL)


def test_a_renamed_solver_is_the_same_program():
    phis = np.ones((2, 128, 64), "float32")  # large enough that a CPU chooses how to batch them

    def margins(method, centers):
        return jax.vmap(lambda c: qe.margin(phis[0], qe.Ball(c, 1.0), method=method))(centers)

    def grid(method, sigma):
        return qe.margin_grid(
            jax.random.key(0), n=8, m=[2, 4], sigma=sigma, trials=2, method=method
        )

    for function, argument in [(margins, phis[:, 0]), (grid, np.ones(2, "float32"))]:
        original, clone = (
            jax.jit(function, static_argnums=0).lower(method, argument).as_text()
            for method in ("dual", replace(DUAL, name="mine"))
        )
        assert original == clone


@pytest.mark.slow
def test_a_users_solver_runs_a_sweep():
    grid = {"n": 10, "m": [3, 6], "sigma": [2, 8], "trials": 4}
    mine = qe.sweep(**grid, method=SMOOTHED, tol=1e-2)
    exact = qe.sweep(**grid)
    assert mine.attrs["method"] == "own:smoothed" and mine.attrs["max_steps"] == 5000
    assert (mine.lower <= exact.upper).all() and (exact.lower <= mine.upper).all()
    assert mine.converged.mean() > 0.5 and (mine.steps != exact.steps).any()


@pytest.mark.slow
def test_a_renamed_solver_gives_the_same_sweep():
    grid = {"n": 16, "m": [4, 8, 12], "sigma": [1, 2], "delta": [2, 4], "trials": 12}
    original = qe.sweep(**grid, eclipse=True)
    clone = qe.sweep(**grid, eclipse=True, method=replace(DUAL, name="mine"))
    assert (original.attrs["method"], clone.attrs["method"]) == ("dual", "own:mine")
    assert original.collided.any() and original.separated.any()
    # The steps and the verdicts are the same too.
    xr.testing.assert_equal(*(ds.drop_vars("other_settings") for ds in (original, clone)))
