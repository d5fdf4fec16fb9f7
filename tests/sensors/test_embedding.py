import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import exact_codes
from scipy import stats

import qeclipse_jax as qe

KEY = jax.random.key(3)


def test_codes_and_signatures_follow_the_definition(x64):
    emb = qe.draw_embedding(KEY, 6, 5, 0.25)
    x = np.random.default_rng(0).standard_normal((3, 4, 5))
    assert emb.codes(x).dtype == np.int64
    np.testing.assert_array_equal(emb.codes(x), exact_codes(emb, x))
    np.testing.assert_array_equal(emb(x), 0.25 * exact_codes(emb, x))


@pytest.mark.parametrize(
    ("x", "delta", "code"), [(-0.1, 1, -1), (0, 1, 0), (41, 41, 1), (-3, 3, -1)]
)
def test_cells_are_closed_below(x, delta, code):
    emb = qe.Embedding([[1]], [0], delta)
    assert emb.codes([x]) == jax.jit(emb.codes)(jnp.array([x])) == code


def test_unresolvable_codes_are_an_error_or_the_sentinel():
    emb = qe.Embedding([[1.0]], [0.0], 1e-6)
    with pytest.raises(ValueError, match="2\\^23 cells"):
        emb.codes([1e6])
    x = jnp.array([[1e6], [jnp.nan], [2.5e-6]])
    assert jax.jit(emb.codes)(x).ravel().tolist() == [-(2**31), -(2**31), 2]
    assert np.isnan(jax.jit(emb.__call__)(x)).ravel().tolist() == [True, True, False]
    with jax.enable_x64(True):
        assert emb.codes([1e6 + 5e-7]) == 10**12


def test_draws_nest_and_depend_on_no_setting():
    big, small = qe.draw_embedding(KEY, 4000, 9, 4.0), qe.draw_embedding(KEY, 5, 9, 1.0)
    assert stats.kstest(big.dither / 4, "uniform").pvalue > 0.01
    np.testing.assert_allclose(big.phi[:5], small.phi, rtol=1e-6)
    np.testing.assert_array_equal(big.dither[:5], 4 * small.dither)
    with jax.enable_x64(True), jax.default_prng_impl("rbg"), jax.threefry_partitionable(False):
        other = qe.draw_embedding(jax.random.PRNGKey(3), 5, 9, 1.0)
    assert other.phi.dtype == np.float64
    np.testing.assert_allclose(np.asarray(other.phi), small.phi, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qe.draw_embedding(KEY, 2, 2, 0), "delta .* got 0"),
        (lambda: qe.draw_embedding(KEY, 2.5, 2, 1), "m .* got 2.5"),
        (lambda: qe.draw_embedding(0, 2, 2, 1), "key must be"),
        (lambda: qe.Embedding([[1]], [0], -2).codes([1]), "delta .* got -2"),
        (lambda: qe.Embedding([[1]], [0, 0], 1).codes([1]), r"dither has shape \(2,\)"),
        (lambda: qe.Embedding([[1]], [0], 1)([1, 2]), r"x has shape \(2,\)"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("delta", [0.1, 2.0, 30.0])
def test_distance_is_unbiased(delta):
    emb = qe.draw_embedding(jax.random.key(5), 200_000, 2, delta)
    codes = emb.codes([[5.0, 1.0], [2.0, 5.0], [5.0, 1.0]])
    assert emb.distance(codes[0], codes[1:]).tolist() == pytest.approx([5, 0], rel=0.02)


def test_distance_needs_codes():
    emb = qe.Embedding([[1.0]], [3e-7], 1e-6)
    lost = jax.jit(emb.codes)(np.array([1e6]))
    assert np.isnan(emb.distance(lost, lost))
    with pytest.raises(ValueError, match="codes1 must be 1 integers"):
        emb.distance([0.5], [1])
