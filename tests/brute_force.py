"""Eclipses under any quantiser and any noise, decided by trying every cell."""

from functools import cache
from itertools import pairwise, product

import cvxpy as cp
import numpy as np
from oracles import solve, wide
from shapes import conic_point, distance_to, make, support

import qeclipse_jax as qe


def plain_codes(quantiser, positions):
    """The definition, written without the package."""
    if quantiser.edges() is not None:
        return np.searchsorted(quantiser.edges(), positions, side="right")
    if quantiser.period() is not None:
        return np.floor(positions) % quantiser.period()
    return np.clip(np.floor(positions), *quantiser.cell_range() or (-np.inf, np.inf))


def plain_cells(quantiser, low, high):
    """The two edges of every cell that meets the positions from `low` to `high`."""
    if quantiser.edges() is not None:
        edges = [-1e3, *quantiser.edges(), 1e3]
    elif quantiser.cell_range() is not None:
        first, last = quantiser.cell_range()
        edges = [-1e3, *range(first + 1, last + 1), 1e3]
    else:
        edges = np.arange(np.floor(low), np.floor(high) + 2)
    cells = pairwise(edges)
    return [(lower, upper) for lower, upper in cells if upper >= low and lower <= high]


def share_a_code(emb, a, b, noise=0.0):
    """Whether both classes reach cells of one code, by a conic solve for each cell."""
    phi, dither = (x / float(emb.delta) for x in wide(emb.phi, emb.dither))
    play = noise / float(emb.delta)
    cell_edges = cp.Parameter((2, len(phi)))
    depth = cp.Variable()

    def cells_by_code(one):
        rows = [
            plain_cells(
                emb.quantiser, shift - support(one, -row) - play, shift + support(one, row) + play
            )
            for row, shift in zip(phi, dither, strict=True)
        ]
        found = {}
        for cell in product(*rows):
            code = plain_codes(emb.quantiser, np.mean(cell, axis=1))
            found.setdefault(tuple(code), []).append(np.transpose(cell))
        return found

    @cache
    def depth_problem(index):
        x, inside = conic_point((a, b)[index])
        added = cp.Variable(len(phi))
        position = phi @ x + dither + added
        in_cell = [position >= cell_edges[0] + depth, position <= cell_edges[1] - depth]
        return cp.Problem(cp.Maximize(depth), [*inside, *in_cell, cp.abs(added) <= play])

    def reaches(index, cell):
        cell_edges.value = cell
        return solve(depth_problem(index)) > 1e-7

    first = cells_by_code(a)
    second = cells_by_code(b)
    return any(
        any(reaches(0, cell) for cell in first[code])
        and any(reaches(1, cell) for cell in second[code])
        for code in first.keys() & second.keys()
    )


def check_verdict(emb, a, b, out, noise=0.0):
    if out.separated:
        assert not share_a_code(emb, a, b, noise)
    if out.collided:
        phi, dither, delta, points = wide(emb.phi, emb.dither, emb.delta, [out.x1, out.x2])
        added = np.array([out.noise1, out.noise2], float) if noise else 0.0
        assert np.abs(added).max() <= noise
        first, second = plain_codes(emb.quantiser, (points @ phi.T + added + dither) / delta)
        assert (first == second).all()
        assert max(distance_to(out.x1, a), distance_to(out.x2, b)) < 1e-6


def random_cases(kind, quantiser, m, n, count):
    """Sets of about a cell's size, a few cells apart."""
    rng = np.random.default_rng(0)
    cases = []
    for _ in range(count):
        center = rng.normal(0, 1.5, n)
        a = make(kind, rng, center)
        b = make(kind, rng, center + rng.normal(0, 2, n))
        delta = np.float32(rng.uniform(1, 4))
        phi = rng.standard_normal((m, n), "float32")
        emb = qe.Embedding(phi, delta * rng.random(m, "float32"), delta, quantiser=quantiser)
        cases.append((emb, a, b))
    return cases
