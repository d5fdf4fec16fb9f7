from itertools import product

import cvxpy as cp
import jax
import numpy as np
import pytest
from oracles import exact_codes, solve, wide
from shapes import conic_point, distance_to, pair_problem, stack, support

import qeclipse_jax as qe


def depth_of_best_cell(emb, a, b):
    """Below δ/2 exactly when some cell meets both classes: a conic solve for every cell."""
    phi, dither, delta = wide(emb.phi, emb.dither, emb.delta)
    ends = [[(s * support(one, s * row)) for row in phi] for one in (a, b) for s in (-1, 1)]
    cells = np.floor((np.array(ends) + dither) / delta)
    spans = map(np.arange, cells[::2].max(axis=0), cells[1::2].min(axis=0) + 1)
    aim, ((x1, first), (x2, second)) = cp.Parameter(len(phi)), map(conic_point, (a, b))
    worst = cp.norm(cp.hstack([phi @ x1 - aim, phi @ x2 - aim]), "inf")
    problem, best = cp.Problem(cp.Minimize(worst), first + second), np.inf
    for cell in product(*spans):
        aim.value = delta * (np.array(cell) + 0.5) - dither
        best = min(best, solve(problem))
    return best


@pytest.mark.parametrize("kinds", [("hull", "ellipsoid"), ("sparse", "cube")])
def test_against_brute_force(kinds):
    rng, cases = np.random.default_rng(0), []
    for _ in range(120):
        phi, a, b = pair_problem(kinds, rng, 3, 4, rng.uniform(1.5, 5))
        delta = np.float32(rng.uniform(2, 8))
        cases.append((qe.Embedding(phi, delta * rng.random(3, "float32"), delta), a, b))
    out = jax.device_get(jax.jit(jax.vmap(qe.eclipse))(*stack(cases)))
    for i, (emb, a, b) in enumerate(cases):
        if out.separated[i]:
            assert depth_of_best_cell(emb, a, b) > emb.delta / 2
        elif out.collided[i]:
            assert np.array_equal(exact_codes(emb, out.x1[i]), exact_codes(emb, out.x2[i]))
            assert max(distance_to(out.x1[i], a), distance_to(out.x2[i], b)) < 1e-6
    assert (out.separated | out.collided).mean() > 0.85
    assert set(out.reason) >= {qe.Reason[name] for name in ("WITNESS", "MARGIN", "ROW", "BOUND")}
