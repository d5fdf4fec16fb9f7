"""Quantisers from outside the package, with public names only."""

import pickle
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from operator import itemgetter

import cvxpy as cp
import jax
import numpy as np
import pytest
from oracles import solve, wide
from shapes import conic_point, distance_to, make, stack, support

import qeclipse_jax as qe
from qeclipse_jax.quantisers import Quantiser, Uniform

EDGES = (-1.5, -0.25, 0.0, 0.375, 2.0)  # a narrow cell beside a wide one


class Uneven(Quantiser):
    def edges(self):
        return EDGES


@dataclass(frozen=True)
class Wrapped(Quantiser):
    levels: int

    def period(self):
        return self.levels


def plain_codes(quantiser, positions):
    """The definition, written without the package."""
    if isinstance(quantiser, Wrapped):
        return np.floor(positions) % quantiser.levels
    return np.searchsorted(quantiser.edges(), positions, side="right")


def plain_cells(quantiser, low, high):
    """The two edges of every cell that meets the positions from `low` to `high`."""
    if isinstance(quantiser, Wrapped):
        edges = np.arange(np.floor(low), np.floor(high) + 2)
    else:
        edges = np.array([-1e3, *EDGES, 1e3])
    cells = pairwise(edges)
    return [(lower, upper) for lower, upper in cells if upper >= low and lower <= high]


def share_a_code(emb, a, b):
    """Whether both classes reach cells of one code, by a conic solve for each cell."""
    phi, dither = (x / float(emb.delta) for x in wide(emb.phi, emb.dither))
    cell_edges = cp.Parameter((2, len(phi)))
    depth = cp.Variable()

    def cells_by_code(one):
        rows = [
            plain_cells(emb.quantiser, shift - support(one, -row), shift + support(one, row))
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
        position = phi @ x + dither
        in_cell = [position >= cell_edges[0] + depth, position <= cell_edges[1] - depth]
        return cp.Problem(cp.Maximize(depth), inside + in_cell)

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


def check_verdict(emb, a, b, out):
    if out.separated:
        assert not share_a_code(emb, a, b)
    if out.collided:
        phi, dither, delta, points = wide(emb.phi, emb.dither, emb.delta, [out.x1, out.x2])
        first, second = plain_codes(emb.quantiser, (points @ phi.T + dither) / delta)
        assert (first == second).all()
        assert max(distance_to(out.x1, a), distance_to(out.x2, b)) < 1e-6


class Companded(Quantiser):
    """So many edges that a cell is found by bisection."""

    def edges(self):
        return np.sinh(np.linspace(-2, 2, 63))


@pytest.mark.parametrize("quantiser", [Uneven(), Companded(), Wrapped(3)])
def test_codes_follow_the_definition(quantiser):
    x = np.r_[EDGES, np.nextafter(EDGES, -9) - 1e-300, np.linspace(-7, 7, 57)]
    emb = qe.Embedding([[2.0]], [0.0], 2.0, quantiser=quantiser)
    expected = plain_codes(quantiser, x)
    np.testing.assert_array_equal(quantiser.code(x), expected)
    np.testing.assert_array_equal(emb.codes(x[:, None])[:, 0], expected)
    np.testing.assert_array_equal(emb(x[:, None])[:, 0], 2 * expected)
    with pytest.raises(ValueError, match="x is not finite"):
        emb.codes(np.full((len(x), 1), np.inf))
    with pytest.raises(ValueError, match=f"distance needs .*{type(quantiser).__name__}"):
        emb.distance([0], [1])
    assert not quantiser.separates(1e6)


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


@pytest.mark.parametrize(
    ("kind", "quantiser", "m", "n", "count"),
    [
        ("ball", Uneven(), 5, 3, 450),
        ("ball", Wrapped(3), 4, 2, 120),
        pytest.param("ball", Wrapped(2), 5, 3, 1500, marks=pytest.mark.slow),
        pytest.param("box", Uneven(), 3, 3, 450, marks=pytest.mark.slow),
        pytest.param("box", Wrapped(3), 3, 3, 450, marks=pytest.mark.slow),
    ],
)
def test_verdicts_agree_with_brute_force(kind, quantiser, m, n, count):
    """Up to 20 cases are checked for each reason."""
    cases = random_cases(kind, quantiser, m, n, count)
    # One at a time, since in a batch every search would wait for the longest.
    decide = jax.jit(lambda cases: jax.lax.map(lambda case: qe.eclipse(*case), cases))
    outs = jax.device_get(decide(stack(cases)))
    for reason in qe.Reason:
        for index in np.flatnonzero(outs.reason == reason)[:20]:
            out = jax.tree.map(itemgetter(index), outs)
            check_verdict(*cases[index], out)

    found = {qe.Reason(reason).name for reason in outs.reason} - {"UNDECIDED"}
    undecided = np.mean(outs.reason == qe.Reason.UNDECIDED)
    if kind == "ball":
        assert found == {"WITNESS", "ROW", "BOUND", "BRANCHING"}
        assert undecided == 0
    else:
        assert found == {"WITNESS", "ROW", "BOUND"}
        assert undecided < 0.15


@pytest.mark.parametrize("quantiser", [Uneven(), Wrapped(2)])
@pytest.mark.slow
def test_a_sweep_agrees_with_brute_force(quantiser):
    ds = qe.sweep(n=3, m=[2, 5], sigma=1, delta=[2, 4], trials=12, quantiser=quantiser)
    for m, delta, trial in product(ds.m.values, ds.delta.values, ds.trial.values):
        entry = ds.sel(m=m, sigma=1, delta=delta, trial=trial)
        case = qe.replay(ds, m=m, sigma=1, delta=delta, trial=trial, quantiser=quantiser)
        assert entry.collided == share_a_code(*case)
        assert entry.separated != entry.collided
    assert ds.collided.any()
    assert ds.separated.any()

    # Without the class, the replayed embedding has the same codes.
    emb, _, _ = qe.replay(ds, m=2, sigma=1, delta=2, trial=0)
    positions = np.linspace(-4, 4, 65)
    np.testing.assert_array_equal(emb.quantiser.code(positions), quantiser.code(positions))


def test_bits_stand_for_the_uniform_quantiser():
    x = [[-9.0], [0.5], [9.0]]
    by_object = qe.Embedding([[1.0]], [0.0], 1.0, quantiser=Uniform(2))
    assert by_object.bits == 2
    assert by_object.codes(x).tolist() == [[-2], [0], [1]]
    assert Uniform().separates([1.0, 1.01]).tolist() == [False, True]
    with pytest.raises(ValueError, match="bits=3 stands for Uniform"):
        qe.Embedding([[1.0]], [0.0], 1.0, 3, quantiser=Uniform(2)).codes(x)
    with pytest.raises(ValueError, match=r"quantiser is Uneven\(\)"):
        qe.draw_embedding(jax.random.key(0), 1, 1, 1.0, bits=3, quantiser=Uneven())
    with pytest.raises(ValueError, match=r"write Uneven\(\)"):
        qe.draw_embedding(jax.random.key(0), 1, 1, 1.0, quantiser=Uneven)

    # Earlier releases pickled an embedding without the field.
    old = qe.Embedding([[1.0]], [0.0], 1.0, bits=2)
    del vars(old)["quantiser"]
    assert pickle.loads(pickle.dumps(old)).codes(x).tolist() == [[-2], [0], [1]]


def test_jit_tells_apart_two_quantisers_of_one_plain_class():
    class Threshold(Quantiser):
        def __init__(self, at):
            self.at = at

        def edges(self):
            return [self.at]

    codes = jax.jit(qe.Embedding.codes)
    x = np.ones(1)
    below, above = (qe.Embedding(np.eye(1), 0 * x, 1.0, quantiser=Threshold(at)) for at in (0, 2))
    assert codes(below, x) == 1
    assert codes(above, x) == 0


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"edges": lambda _: [1, 0]}, r"edges\(\) must ascend"),
        ({"edges": lambda _: [0, np.inf]}, r"edges\(\) must be finite"),
        ({"edges": lambda _: []}, r"edges\(\) must be a list of 1 to 4,095"),
        ({"edges": (0, 1)}, "edges must be a method"),
        ({"edges": lambda _: [0], "cell_range": lambda _: (0, 2)}, r"cell_range\(\) holds 3 cells"),
        ({"cell_range": lambda _: (1, 0)}, r"cell_range\(\) must ascend"),
        ({"period": lambda _: 2.5}, r"period\(\) must be a whole number"),
        ({"period": lambda _: 2, "edges": lambda _: [0]}, r"period\(\) cannot go with edges"),
        ({"cell": lambda _, x: np.round(x)}, r"cell\(.*\) is .* make it"),
        ({"code": lambda _, x: np.floor(x) % 2}, r"code\(.*\) is .* make it"),
        ({"period": lambda _: 2, "separates": lambda _, gap: gap > 1}, r"separates\(1.5\) is True"),
        ({"__hash__": None}, "must be hashable"),
    ],
)
def test_a_wrong_quantiser_is_refused_by_name(methods, message):
    quantiser = type("Mine", (Quantiser,), methods)()
    with pytest.raises(ValueError, match=f"Mine.{message}"):
        qe.Embedding([[1.0]], [0.0], 1.0, quantiser=quantiser).codes([0.0])
