"""Quantisers from outside the package, with public names only."""

from dataclasses import dataclass
from itertools import product
from operator import itemgetter

import jax
import numpy as np
import pytest
from brute_force import check_verdict, plain_codes, random_cases, share_a_code
from shapes import stack

import qeclipse_jax as qe
from qeclipse_jax.sensors.quantisers import Quantiser, Uniform

EDGES = (-1.5, -0.25, 0.0, 0.375, 2.0)  # a narrow cell beside a wide one


class Uneven(Quantiser):
    def edges(self):
        return EDGES


@dataclass(frozen=True)
class Wrapped(Quantiser):
    levels: int

    def period(self):
        return self.levels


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


def test_a_misspelt_method_is_not_taken_for_the_uniform_quantiser():
    class Misspelt(Quantiser):
        def edge(self):
            return [0.0]

    with pytest.raises(ValueError, match="Misspelt overrides none of edges"):
        qe.Embedding([[1.0]], [0.0], 1.0, quantiser=Misspelt()).codes([0.0])
