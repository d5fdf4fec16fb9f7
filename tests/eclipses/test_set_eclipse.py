from itertools import combinations_with_replacement, product

import cvxpy as cp
import jax
import numpy as np
import pytest
from exact import rational
from oracles import exact_codes, solve, wide
from shapes import (
    KINDS,
    ROUNDS,
    centred,
    conic_point,
    distance_to,
    hostile_problem,
    pair_problem,
    stack,
    support,
)

import qeclipse_jax as qe

OPTIMISED = True
PAIRS = [("hull", "ellipsoid"), ("sparse", "cube"), ("ball", "ball")]
batched = jax.jit(jax.vmap(qe.eclipse))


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


@pytest.mark.parametrize("kinds", [PAIRS[0], pytest.param(PAIRS[1], marks=pytest.mark.slow)])
def test_against_brute_force(kinds):
    rng, cases = np.random.default_rng(0), []
    for _ in range(120):
        phi, a, b = pair_problem(kinds, rng, 3, 4, rng.uniform(1.5, 5))
        delta = np.float32(rng.uniform(2, 8))
        cases.append((qe.Embedding(phi, delta * rng.random(3, "float32"), delta), a, b))
    out = jax.device_get(batched(*stack(cases)))
    for i, (emb, a, b) in enumerate(cases):
        if out.separated[i]:
            assert depth_of_best_cell(emb, a, b) > emb.delta / 2
        elif out.collided[i]:
            assert np.array_equal(exact_codes(emb, out.x1[i]), exact_codes(emb, out.x2[i]))
            assert max(distance_to(out.x1[i], a), distance_to(out.x2[i], b)) < 1e-6
    assert (out.separated | out.collided).mean() > 0.85
    assert set(out.reason) >= {qe.Reason[name] for name in ("WITNESS", "MARGIN", "ROW", "BOUND")}


@pytest.mark.parametrize(
    "kinds", PAIRS if ROUNDS == 1 else list(combinations_with_replacement((*KINDS, "cube"), 2))
)
@pytest.mark.slow
def test_verdicts_far_out_at_any_scale(kinds, dtype):
    if dtype == "float64" and kinds != ("ball", "ball") and ROUNDS == 1:
        pytest.skip("each pair takes seconds to compile; more rounds run them all")
    rng, separated, collided = np.random.default_rng(1), 0, 0
    for _ in range(-(-ROUNDS // 10)):  # more rounds also run ten times as many kinds and dtypes
        cases = []
        for _ in range(120):
            phi, a, b = hostile_problem(kinds, rng, 3, 4, dtype)
            delta = (np.abs(phi).max() or 1) * centred(a, b)[2] * 10 ** rng.uniform(-0.5, 1)
            cells = (np.asarray(x, dtype) for x in (delta * rng.random(3), delta))
            cases.append((qe.Embedding(phi, *cells), a, b))
        out = jax.device_get(batched(*stack(cases)))
        for i, (emb, a, b) in enumerate(cases):
            phi, dither, delta = map(rational, (emb.phi, emb.dither, emb.delta))
            *near, unit = centred(a, b)
            origin = rational(np.atleast_2d(next(iter(vars(b).values())))[0])
            if out.collided[i]:
                points = rational([out.x1[i], out.x2[i]])
                assert not np.diff((points @ phi.T + dither) // delta, axis=0).any()
                room = 1e-7 + np.finfo(dtype).eps * float(np.abs(points).max()) / unit
                assert all(
                    distance_to((x - origin) / unit, one) <= room
                    for x, one in zip(points, near, strict=True)
                )
            elif out.separated[i]:
                # The origin is moved into the dither exactly, so that the conic solver can see.
                moved = qe.Embedding(
                    *wide(phi * unit / delta, (phi @ origin + dither) / delta % 1), 1.0
                )
                assert depth_of_best_cell(moved, *near) > 0.5 - 1e-8
        separated, collided = separated + out.separated.sum(), collided + out.collided.sum()
    assert separated > 10 and collided > 10
