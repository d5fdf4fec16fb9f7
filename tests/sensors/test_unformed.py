"""Hadamard, circulant and sparse matrices, solved through their products alone."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from scipy import sparse

import qeclipse_jax as qe
from qeclipse_jax.kernels import arguments
from qeclipse_jax.sensors.matrices import Matrix, as_operator
from qeclipse_jax.trials import experiment

LAWS = [qe.ensembles.Hadamard(), qe.ensembles.Circulant(), qe.ensembles.Sparse(0.05)]
WORDS = np.array([1, 2], np.uint32)


@pytest.fixture
def never_formed(monkeypatch):
    """Small matrices count as large."""

    def refuse(*_):
        raise AssertionError("the matrix was formed")

    def start():
        monkeypatch.setattr(experiment, "MOST_FORMED", 0)
        monkeypatch.setattr(arguments, "MOST_FORMED", 0)
        monkeypatch.setattr(Matrix, "todense", refuse)

    return start


@pytest.mark.parametrize("law", LAWS, ids=str)
@pytest.mark.parametrize("shape", [(40, 64), (50, 21)], ids=str)
def test_products_are_those_of_the_matrix_that_is_drawn(law, shape, x64):
    @jax.jit
    def products(x, w):
        phi = law.operator(WORDS, *shape).astype(float)
        return phi.image(x), phi.combination(w), phi.row_norms(), phi.spread(x)

    formed = np.asarray(law.draw(WORDS, *shape), float)
    rng = np.random.default_rng(0)
    w, x = map(rng.standard_normal, shape)
    image, combination, norms, spread = products(x, w)
    np.testing.assert_allclose(image, formed @ x, atol=1e-5)
    np.testing.assert_allclose(combination, w @ formed, atol=1e-5)
    np.testing.assert_allclose(norms, np.linalg.norm(formed, axis=1), rtol=1e-6)
    assert (spread >= (1 - 1e-6) * np.abs(formed) @ np.abs(x)).all()


@pytest.mark.parametrize("n", [256, 300])
def test_a_fast_convolution_errs_within_its_allowance(n, x64):
    """Taps of one sign make the spectrum as uneven as it can be."""
    phi = qe.ensembles.Circulant().draw(WORDS, n, n).astype(float)
    phi = replace(phi, taps=jnp.abs(phi.taps), signs=jnp.ones_like(phi.signs))
    formed = np.asarray(phi, np.longdouble)
    x = np.linspace(1, 2, n)
    allowed = phi.extra_roundings() * 2.0**-52 * float(phi.row_norms()[0]) * np.linalg.norm(x)
    for found, exact in ((phi.image(x), formed @ x), (phi.combination(x), x @ formed)):
        assert 0 < np.linalg.norm(np.asarray(found) - exact) < allowed


def matrices():
    for name in ("hadamard", "circulant"):
        yield qe.draw_embedding(jax.random.key(0), 20, 24, 1.0, name).phi
    entries = sparse.random_array((20, 24), density=0.3, rng=0).tocoo()
    # Each entry is listed twice, in halves.
    places = [np.tile(index, 2) for index in entries.coords]
    halves = np.tile(entries.data / 2, 2).astype("f4")
    yield sparse.coo_array((halves, places), shape=(20, 24))
    yield BCOO((jnp.asarray(halves), jnp.stack(places, axis=1)), shape=(20, 24))


@pytest.mark.slow
@pytest.mark.parametrize("index", range(4))
def test_kernels_agree_with_the_formed_matrix(index, never_formed):
    phi = list(matrices())[index]
    formed = np.asarray(phi.todense())
    far = np.full(24, 1e6)
    balls = qe.Ball(far + np.linspace(0, 2, 24), 1.0), qe.Ball(far, 0.5)

    def slope(phi):
        return jax.grad(lambda c: qe.margin(phi, qe.Ball(c, 1.5)).tau)(jnp.linspace(0, 2, 24))

    kernels = qe.margin, qe.separation_ratio
    expected = [kernel(formed, *balls) for kernel in kernels]
    expected_slope = slope(formed)
    never_formed()
    for kernel, other in zip(kernels, expected, strict=True):
        found = kernel(phi, *balls)
        assert found.converged and 0 < found.lower <= other.upper and other.lower <= found.upper
    np.testing.assert_allclose(slope(phi), expected_slope, atol=5e-3)


def test_a_sparse_matrix_of_zeros():
    assert as_operator(sparse.csr_array((3, 4))).image(jnp.ones(4)).tolist() == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("law", LAWS, ids=str)
def test_experiments_agree_with_the_formed_matrix(law, never_formed):
    options = {"n": 3000, "m": [40, 100], "trials": 4, "ensemble": law}
    swept = options | {"sigma": [8, 30]}
    sweep, gaps = qe.sweep(**swept), qe.transition(**options)
    formed, _, _ = qe.replay(sweep, m=40, sigma=8, trial=1)
    never_formed()
    found = qe.sweep(**swept)
    assert found.converged.all() and not found.upper.equals(sweep.upper)
    assert (found.lower <= sweep.upper).all() and (sweep.lower <= found.upper).all()
    assert qe.sweep(**swept, keep="counts").count_above.equals(sweep.count_above)
    np.testing.assert_allclose(qe.transition(**options).sigma_star, gaps.sigma_star, rtol=3e-4)
    assert formed.phi.shape == (40, 3000)
