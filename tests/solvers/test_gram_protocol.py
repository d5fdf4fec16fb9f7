"""A solver that shares the Gram matrix, written with public names only."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qeclipse_jax as qe


class State(NamedTuple):
    w: jax.Array
    bounds: qe.solvers.Bounds
    best_lower: jax.Array
    open_gap: jax.Array
    steps: jax.Array


def start(shared, problem, previous, same_rows):
    w, bounds = problem.best_row(shared)
    return State(w, bounds, bounds.lower, problem.open_gap(bounds, 0), jnp.int32(0))


def step(shared, problem, old):
    """Coordinate descent: only the weight that would move furthest does."""
    lengths = jnp.where(problem.used(old.w.size), shared.inverse_diagonal, 0)
    moved = old.w + lengths * (shared.image - shared.rows.gram_product(old.w))
    shrinkage = lengths * problem.threshold(old.best_lower, old.bounds)
    moved -= jnp.clip(moved, -shrinkage, shrinkage)
    row = jnp.argmax(jnp.abs(moved - old.w))
    w = old.w.at[row].set(moved[row])

    gw = shared.rows.gram_product(w)
    bounds = problem.bounds(shared, gw, w @ gw, w @ shared.image, jnp.abs(w).sum())
    best_lower = jnp.maximum(old.best_lower, bounds.lower)
    new = State(w, bounds, best_lower, problem.open_gap(bounds, old.steps + 1), old.steps + 1)
    return jax.tree.map(lambda x, y: jnp.where(old.open_gap > 0, x, y), new, old)


COORDINATES = qe.solvers.Solver(
    "coordinates",
    qe.solvers.GramIteration(
        start=start,
        step=step,
        open_gap=lambda state: state.open_gap,
        least_norm=lambda state: state.bounds.norm,
        answer=lambda state: (state.w, state.steps),
    ),
)
GRID = {"n": 32, "m": [3, 8], "trials": 8}


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"vectorize": True}, marks=pytest.mark.slow),
        pytest.param({"classes": 4}, marks=pytest.mark.slow),
    ],
)
def test_it_runs_a_sweep(options):
    mine = qe.sweep(**GRID, **options, sigma=[2, 8], method=COORDINATES)
    ours = qe.sweep(**GRID, **options, sigma=[2, 8])
    assert COORDINATES.shares_gram and mine.converged.all() and (mine.steps != ours.steps).any()
    np.testing.assert_allclose(mine.tau, ours.tau, atol=1e-3)


def test_it_runs_a_transition():
    mine = qe.transition(**GRID, method=COORDINATES)
    assert mine.converged.all() and mine.attrs["method"] == "own:coordinates"
    np.testing.assert_allclose(mine.sigma_star, qe.transition(**GRID).sigma_star, rtol=1e-3)


@pytest.mark.cpu  # a kernel would trace the step once more, with padded rows
def test_balls_reach_it_however_they_arrive():
    """Every way traces its step, and forms the Gram matrix outside the loops over σ and pairs."""
    sizes = []

    def spy(shared, problem, state):
        sizes.append(shared.rows.gram.shape)
        return step(shared, problem, state)

    iteration = qe.solvers.GramIteration(**vars(COORDINATES.solve) | {"step": spy})
    solver = qe.solvers.Solver("spy", iteration)
    balls = [qe.Ball(4 * axis, 1.0) for axis in np.eye(3, 5)]
    jaxpr = jax.make_jaxpr(lambda phi: qe.margin(phi, balls, method=solver))(np.ones((7, 5)))
    assert sizes == [(7, 7)] * 2  # the first trace is for the solver's fingerprint
    before_the_loops, _, rest = str(jaxpr).partition("scan[")
    assert "f32[7,7] = dot_general" in before_the_loops and "f32[7,7] = dot_general" not in rest
