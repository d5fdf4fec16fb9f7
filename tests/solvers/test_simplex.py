"""Pivots beside an independent linear program, on the inputs that trouble a simplex method."""

import jax
import numpy as np
import pytest
from scipy.optimize import linprog

import qeclipse_jax as qe
from qeclipse_jax._jax.fusion import place_of_largest

OPTIMISED = True
M, N, POINTS = 12, 16, 30
margin = jax.jit(qe.margin)

MATRICES = {
    "gaussian": lambda g: g,
    "signs": np.sign,
    "positive": np.abs,
    "repeated rows": lambda g: g[np.arange(len(g)) % 3],
    "zero rows": lambda g: g * (np.arange(len(g)) % 2)[:, None],
    "rank 2": lambda g: g[:, :2] @ g[:2],
    "identity": lambda g: np.eye(*g.shape),
}
CLOUDS = {
    "gaussian": lambda g: g,
    "binary": lambda g: (g > 0) * 1.0,
    "repeated": lambda g: g[np.arange(len(g)) % 4],
    "thin": lambda g: g * np.geomspace(1, 1e-8, g.shape[1]),
    "one point": lambda g: 0 * g,
}


def as_set(kind, center, cloud):
    if kind == "hull":
        return qe.Hull(center + cloud)
    return qe.Box(center - abs(cloud[0]), center + abs(cloud[0]))


def by_highs(phi, a, b):
    """The variables are the weights of a hull's points or a box's coordinates, and then t."""
    blocks, bounds, hulls = [], [], []
    for sign, one in (1, a), (-1, b):
        is_hull = isinstance(one, qe.Hull)
        blocks.append(sign * (phi @ one.points.T if is_hull else phi))
        own = [(0, 1)] * len(one.points) if is_hull else zip(one.lower, one.upper, strict=True)
        if is_hull:
            hulls.append(slice(len(bounds), len(bounds) + len(one.points)))
        bounds += own
    images, ones = np.hstack(blocks), np.ones((len(phi), 1))
    totals = np.zeros((len(hulls), len(bounds) + 1))
    for row, own in zip(totals, hulls, strict=True):
        row[own] = 1
    cost = np.append(np.zeros(len(bounds)), 1)
    rows = np.block([[images, -ones], [-images, -ones]])
    equations = totals, np.ones(len(hulls))
    return linprog(cost, rows, np.zeros(len(rows)), *equations, [*bounds, (0, None)]).fun


@pytest.mark.parametrize("kinds", [("hull", "hull"), ("box", "box"), ("hull", "box")])
def test_it_agrees_with_a_linear_program(kinds, x64):
    rng = np.random.default_rng(0)
    for matrix in MATRICES.values():
        for cloud in CLOUDS.values():
            for center in 0.25 * np.ones(N), 4 * np.eye(N)[0], 3 * rng.standard_normal(N):
                phi = matrix(rng.standard_normal((M, N)))
                a = as_set(kinds[0], center, cloud(rng.standard_normal((POINTS, N))))
                b = as_set(kinds[1], 0 * center, cloud(rng.standard_normal((POINTS, N))))
                found = margin(phi, a, b)
                assert found.converged
                assert found.lower - 1e-6 <= by_highs(phi, a, b) <= found.upper + 1e-6


@pytest.mark.cpu
def test_pivots_end_on_a_vertex(x64):
    """The central path would leave a trace of weight on every row."""
    rng = np.random.default_rng(1)
    clouds = rng.standard_normal((2, POINTS, N))
    found = margin(rng.standard_normal((M, N)), qe.Hull(5 + clouds[0]), qe.Hull(clouds[1]))
    assert found.converged and 0 < (abs(found.dual) > 1e-14).sum() < M / 2


@pytest.mark.slow
def test_a_batch_of_near_and_far_boxes_in_float32():
    """Those that nearly meet are finished by the central path."""
    rng = np.random.default_rng(2)
    phi, line = rng.standard_normal((48, 96), "f4"), rng.standard_normal(96, "f4")
    half = np.full(96, 0.5, "f4")
    boxes = [qe.Box(far * line - half, far * line + half) for far in (0.5, 1.5, 2, 4, 64)]
    origin = qe.Box(-half, half)
    stacked = jax.tree.map(lambda *sides: np.stack(sides), *boxes)
    found = jax.vmap(qe.margin, (None, 0, None))(phi, stacked, origin)
    expected = np.array([by_highs(phi.astype(float), box, origin) for box in boxes])
    assert found.converged.all() and expected[0] == 0 < expected[2]
    assert (found.lower - 1e-6 <= expected).all() and (expected <= found.upper + 1e-6).all()


def test_large_hulls_that_repeat_a_few_points(x64):
    """Every newcomer to a working set is then the same point, and many rounds gain nothing."""
    phi = np.vander(np.linspace(-1, 1, 6), 8)
    corners = np.vstack([np.eye(8), -np.eye(8)])
    for seed in range(40):
        rng = np.random.default_rng(seed)
        center = rng.standard_normal(8) * rng.choice([0, 0.1, 0.3, 1])
        a, b = corners[rng.integers(0, 16, (2, 1100))]
        found = margin(phi, qe.Hull(center + a), qe.Hull(b))
        expected = by_highs(phi, qe.Hull(center + corners), qe.Hull(corners))
        assert found.converged and found.lower - 1e-6 <= expected <= found.upper + 1e-6


@pytest.mark.parametrize("count", [1, 2, 63, 64, 65, 5000])
def test_the_place_of_the_largest(count, x64):
    sizes = np.exp(20 * np.random.default_rng(count).standard_normal(count))
    assert place_of_largest(sizes) == sizes.argmax()
    assert 0 <= place_of_largest(0 * sizes) < count
