import jax
import jax.extend
import numpy as np
import pytest
from scipy import special, stats

from qeclipse_jax.sensors.random import draws
from qeclipse_jax.sensors.random.reduced import draw_reduced

WORDS = draws.seed_words(2**32 + 7)


def test_the_hash_is_threefry():
    rows, columns = np.random.default_rng(0).integers(2**32, size=(2, 50), dtype=np.uint32)
    words = jax.extend.random.threefry_2x32(WORDS, np.concatenate([rows, columns]))
    assert (draws.bits(jax.numpy.asarray(WORDS), rows, columns) == words[:50] ^ words[50:]).all()


def test_normals_are_the_quantiles_of_the_uniforms():
    normal, uniform = (
        np.asarray(jax.jit(draw, static_argnums=1)(WORDS, (2048, 1024)), float)
        for draw in (draws.normal, draws.uniform)
    )
    assert np.abs(normal).max() > 4.5
    np.testing.assert_allclose(normal, special.ndtri(uniform + 2.0**-25), rtol=1e-6)
    assert stats.kstest(normal.ravel(), "norm").pvalue > 0.01
    neighbours = [normal[1:] * normal[:-1], normal[:, 1:] * normal[:, :-1]]
    assert all(abs(pairs.mean()) < 4 / np.sqrt(pairs.size) for pairs in neighbours)


@pytest.mark.parametrize("n", [3, 5, 40, 10**9])
def test_reduced_draws_have_the_laws_of_bartlett_and_of_the_sphere(n):
    keys = jax.random.key_data(jax.random.split(jax.random.key(1), 4000))
    factor, v = jax.jit(jax.vmap(lambda words: draw_reduced(words, 4, n)))(keys)
    factor = np.asarray(factor, float)
    v = np.asarray(v, float)
    assert not np.triu(factor, 1).any()
    for j in range(min(4, n)):
        assert stats.kstest(factor[:, j, j] ** 2, stats.chi2(n - j).cdf).pvalue > 1e-3
        assert stats.kstest(v[:, j] ** 2, stats.beta(0.5, (n - 1) / 2).cdf).pvalue > 1e-3
    image = np.einsum("tij,tj->ti", factor, v)
    assert stats.kstest(image.ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(np.cov(image.T), np.eye(4), atol=0.08)
