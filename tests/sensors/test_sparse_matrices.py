"""A sparse Φ: its duplicates are summed exactly, and its products repeat on a GPU."""

import re
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import holds, rational
from jax.experimental import sparse as jax_sparse
from scipy import sparse

import qeclipse_jax as qe
from qeclipse_jax.kernels import arguments
from qeclipse_jax.sensors.matrices import formed
from qeclipse_jax.sensors.matrices.scatter import sums_at
from qeclipse_jax.trials import experiment

BALL = qe.Ball([5.0, 3.0], 1.0)
ZEROS, ONES = np.zeros(3, "i4"), np.ones(3, "i4")
ONE_ROW = np.array([0, 3], "i4")
PLACES = np.stack([ZEROS, ONES], axis=1)
SHAPE = {"shape": (1, 2)}
# Each lists its three terms in the second of two entries.
FORMATS = {
    "coo": lambda terms: sparse.coo_array((terms, (ZEROS, ONES)), **SHAPE),
    "csr": lambda terms: sparse.csr_matrix((terms, ONES, ONE_ROW), **SHAPE),
    "BCOO": lambda terms: jax_sparse.BCOO((terms, PLACES), **SHAPE),
    "unique": lambda terms: jax_sparse.BCOO((terms, PLACES), **SHAPE, unique_indices=True),
    "batched": lambda terms: jax_sparse.BCOO((terms[None], ONES[None, :, None]), **SHAPE),
    "BCSR": lambda terms: jax_sparse.BCSR((terms, ONES, ONE_ROW), **SHAPE),
    "COO": lambda terms: jax_sparse.COO((terms, ZEROS, ONES), **SHAPE),
    "CSR": lambda terms: jax_sparse.CSR((terms, ONES, ONE_ROW), **SHAPE),
    "CSC": lambda terms: jax_sparse.CSC((terms, ZEROS, np.array([0, 0, 3], "i4")), **SHAPE),
}
CANCELLING = np.float32([2**30, 1, -(2**30)])


@pytest.mark.parametrize("name", FORMATS)
def test_duplicates_that_cancel_leave_their_exact_sum(name):
    phi = FORMATS[name](CANCELLING)
    margin = qe.margin(phi, BALL)
    assert margin.converged and holds(margin, 2, 2)
    emb = qe.Embedding(phi, [0.5], 1.0)
    assert emb.codes(BALL.center).tolist() == [3]
    assert qe.eclipse(emb, BALL, qe.Ball([0.0, 0.0], 0.0)).separated


@pytest.mark.parametrize(
    ("terms", "total"),
    [
        (np.array([2.0**200, 1, -(2.0**200)]), 1),
        (np.int8([100, 100, 100]), 300),
        (np.float32([2.0**-140, 2.0**-141, 1]), 1),
        (np.float32([2.0**-140, 2.0**-141, 0]), 3 * 2.0**-141),
    ],
)
def test_duplicates_of_any_dtype_and_size_are_summed_in_full(terms, total):
    assert np.asarray(formed(FORMATS["coo"](terms))).tolist() == [[0, total]]


def test_indices_that_are_not_integers_are_refused():
    phi = jax.tree.map(lambda x: 1.5 * x, FORMATS["BCOO"](CANCELLING))
    with pytest.raises(ValueError, match="must be integers, got float32"):
        qe.margin(phi, BALL)


def test_a_sum_is_right_to_two_roundings_or_else_nan():
    rng = np.random.default_rng(0)
    halves = rng.standard_normal((400, 4)) * 2.0 ** rng.choice([0, 0, 40, 200, -1060], (400, 4))
    terms = rng.permuted(np.hstack([halves, -halves[:, 1:]]), axis=1)
    rows = np.repeat(np.arange(400), 7)
    found = np.asarray(formed(sparse.coo_array((terms.ravel(), (rows, 0 * rows)))))[:, 0]
    is_known = ~np.isnan(found)
    assert 200 < is_known.sum() < 400
    exact = rational(halves[is_known, 0])
    assert (abs(rational(found[is_known]) - exact) <= abs(exact) * Fraction(2.0**-52)).all()


@pytest.mark.slow
@pytest.mark.parametrize("most_formed", [0, 2], ids=["unformed", "formed"])
def test_each_duplicate_has_its_entrys_derivative(most_formed, monkeypatch):
    monkeypatch.setattr(arguments, "MOST_FORMED", most_formed)

    def tau(terms, places, center):
        return qe.margin(jax_sparse.BCOO((terms, places), **SHAPE), qe.Ball(center, 1.0)).tau

    with_slopes = jax.jit(jax.value_and_grad(tau, argnums=(0, 2)))
    value, (in_terms, in_center) = with_slopes(CANCELLING, PLACES, np.float32(BALL.center))
    np.testing.assert_allclose([value, *in_terms, *in_center], [2, 2, 2, 2, 0, 1], atol=1e-4)


def float_scatter_adds(lowered):
    bodies = re.findall(r'"stablehlo\.scatter".*?\}\) :', lowered.as_text(), re.DOTALL)
    return [body for body in bodies if re.search(r"stablehlo\.add .*tensor<f\d+>", body)]


@pytest.mark.slow
def test_a_sparse_sweep_adds_no_floats_by_scatter_on_a_gpu(monkeypatch):
    monkeypatch.setattr(experiment, "MOST_FORMED", 0)

    @jax.jit
    def grid(key):
        return qe.margin_grid(
            key, n=3000, m=8, sigma=4.0, trials=2, ensemble="sparse", vectorize=True
        )

    traced = grid.trace(jax.random.key(0))
    assert float_scatter_adds(traced.lower(lowering_platforms=("cpu",)))
    assert not float_scatter_adds(traced.lower(lowering_platforms=("cuda",)))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *given, cpu, default: default(*given))


@pytest.mark.parametrize("count", [7, 5000])
def test_a_gpus_sums_are_accurate_and_the_same_in_any_order(count, dtype, as_on_a_gpu):
    rng = np.random.default_rng(1)
    places = np.repeat(np.arange(6, dtype="i4"), count)  # the last is out of range
    terms = rng.standard_normal((6, count)) * 10 ** rng.uniform(-6, 0, (6, count))
    terms[0] = np.nextafter(2, 0, dtype=dtype)  # the largest digits that there are
    terms[1] *= 1e-20
    terms[2] = 0
    terms = terms.astype(dtype).ravel()
    add = jax.jit(lambda terms, places: sums_at(terms, places, 5, count))

    found = add(terms, places)
    order = rng.permutation(len(terms))
    np.testing.assert_array_equal(add(terms[order], places[order]), found)
    by_place = rational(terms).reshape(6, count)[:5]
    allowed = (count + 4) * Fraction(float(np.finfo(dtype).eps)) / 2 * abs(by_place).max(axis=1)
    allowed += Fraction(float(np.finfo(dtype).eps)) * abs(by_place).sum(axis=1)
    assert (abs(rational(found) - by_place.sum(axis=1)) <= allowed).all()

    terms[0], terms[count] = np.nan, np.inf
    assert np.isnan(add(terms, places)).tolist() == [True, True, False, False, False]


def test_a_gpus_sums_have_a_derivative(as_on_a_gpu):
    def weighted(terms):
        return sums_at(terms, jnp.array([1, 0, 1, 2]), 2, 2) @ jnp.array([3.0, 5.0])

    assert jax.jit(jax.grad(weighted))(jnp.ones(4)).tolist() == [5, 3, 5, 0]
