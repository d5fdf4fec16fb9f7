"""The distance between two classes' codes."""

from itertools import product

import jax
import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from shapes import stack

import qeclipse_jax as qe


def exact_for_boxes(emb, a, b, shrink):
    """H by integer programming, with each cell narrowed on both sides by `shrink`."""
    phi, dither = np.float64(emb.phi) / emb.delta, np.float64(emb.dither) / emb.delta
    m, n = phi.shape
    one, none, blank = np.eye(m), np.zeros((m, m)), np.zeros((m, n))
    # The variables are x₁, x₂, their two codes, and the sizes of the codes' differences.
    in_cells = np.block([[phi, blank, -one, none, none], [blank, phi, none, -one, none]])
    sizes = np.block([[blank, blank, one, -one, one], [blank, blank, -one, one, one]])
    offset = np.tile(dither, 2)
    free = np.full(3 * m, np.inf)
    found = milp(
        np.r_[np.zeros(2 * n + 2 * m), np.ones(m)],
        constraints=[
            LinearConstraint(in_cells, shrink - offset, 1 - shrink - offset),
            LinearConstraint(sizes, 0),
        ],
        integrality=np.r_[np.zeros(2 * n), np.ones(2 * m), np.zeros(m)],
        bounds=Bounds(np.r_[a.lower, b.lower, -free], np.r_[a.upper, b.upper, free]),
    )
    return round(found.fun)


def random_embedding(rng, m, n):
    delta = np.float32(rng.choice([0.3, 1, 4]))
    phi, dither = np.float32(rng.standard_normal((m, n))), np.float32(delta * rng.random(m))
    return qe.Embedding(phi, dither, delta)


@pytest.mark.slow
def test_boxes_in_up_to_three_dimensions_against_integer_programming():
    rng = np.random.default_rng(0)
    problems = []
    for used, gap, _ in product((1, 2, 3), (0.5, 2, 5), range(6)):
        is_used = np.arange(3) < used
        corners = is_used * (100 + gap * rng.standard_normal((2, 3)))
        boxes = [qe.Box(np.float32(x), np.float32(x + is_used * rng.random(3))) for x in corners]
        problems.append((random_embedding(rng, 6, 3), *boxes))

    def both(*problem):
        return qe.code_distance(*problem), qe.eclipse(*problem)

    found, verdict = jax.device_get(jax.jit(jax.vmap(both))(*stack(problems)))
    assert found.lower.dtype == found.upper.dtype == np.int32
    assert (found.lower[verdict.separated] > 0).all() and verdict.separated.any()
    assert (found.upper[verdict.collided] == 0).all() and verdict.collided.any()
    least = np.array([exact_for_boxes(*problem, shrink=1e-5) for problem in problems])
    assert (found.lower <= least).all() and (least <= found.upper).all()
    assert (found.upper == least).mean() > 0.7
    for k, (emb, a, b) in enumerate(problems):
        assert np.abs(emb.codes(found.x1[k]) - emb.codes(found.x2[k])).sum() == found.upper[k]
        for x, box in ((found.x1[k], a), (found.x2[k], b)):
            assert (box.lower <= x).all() and (x <= box.upper).all()


@pytest.mark.slow
def test_as_a_measure_beside_every_cell_of_two_discs():
    def bracket(emb, a, b):
        found = qe.code_distance(emb, a, b)
        return {"least": found.lower, "most": found.upper}

    ds = qe.sweep(n=2, m=8, sigma=[0.1, 3], delta=[0.5, 3], trials=6, measure=bracket)
    grid = np.stack(np.meshgrid(*2 * [np.linspace(-1, 1, 300)]), axis=-1).reshape(-1, 2)
    disc = grid[np.linalg.norm(grid, axis=1) < 1]
    for sigma, delta, trial in product([0.1, 3], [0.5, 3], range(6)):
        entry = {"m": 8, "sigma": sigma, "delta": delta, "trial": trial}
        emb, *balls = qe.replay(ds, **entry)
        images = [(ball.center + disc) @ emb.phi.T + emb.dither[None] for ball in balls]
        first, second = (np.unique(np.floor(image / delta), axis=0) for image in images)
        sampled = np.abs(first[:, None] - second[None]).sum(axis=-1).min()
        assert ds.least.sel(entry) <= sampled <= ds.most.sel(entry) + 1
    assert ds.least.sel(sigma=3, delta=0.5).min() > 10


@pytest.mark.slow
def test_ties_and_invalid_input_give_true_bounds():
    emb = qe.Embedding(np.eye(2), [0.0, 0.0], 1.0)
    # Only the very corner of the first box has the codes (1, 1), so H is 4.
    found = qe.code_distance(emb, qe.Box([0, 0], [1, 1]), qe.Box([3, 3], [4, 4]))
    assert 0 < found.lower <= 4 <= found.upper <= 6
    found = qe.code_distance(emb, qe.Box([0, np.nan], [1, 1]), qe.Box([3, 3], [4, 4]))
    assert (found.lower, found.upper) == (0, 2**31 - 1) and np.isnan(found.x1).all()


@pytest.mark.parametrize(
    "quantiser", [qe.quantisers.Uniform(3), qe.quantisers.Modulo(3), qe.quantisers.Edges([0, 1, 5])]
)
def test_a_quantiser_that_hides_distances_is_refused(quantiser):
    emb = qe.Embedding(np.eye(2), [0.0, 0.0], 1.0, quantiser=quantiser)
    with pytest.raises(ValueError, match="code_distance needs"):
        qe.code_distance(emb, qe.Ball([0, 0], 1), qe.Ball([5, 0], 1))
