import jax
import numpy as np
import pytest
from scipy import stats

import qeclipse_jax as qe

OPTIMISED = True
KEY = jax.random.key(11)
M, SIGMA, N, TRIALS = (2, 5, 12, 24, 30), (0.5, 2.0, 8.0), 24, 3000


@pytest.fixture(scope="module")
def margins():
    options = {"n": N, "m": M, "sigma": SIGMA, "trials": TRIALS}
    return {
        "dense": qe.margin_grid(KEY, **options),
        "reduced": qe.margin_grid(jax.random.key(12), **options, sampler="reduced"),
    }


def assert_beta_law(tau, m, n, sigma):
    law = stats.beta(m / 2, (n - m) / 2).sf((2 / (sigma + 2)) ** 2) if m < n else 1
    assert stats.binomtest(int((tau > 0).sum()), tau.size, law).pvalue > 1e-3


@pytest.mark.parametrize("sampler", ["dense", "reduced"])
def test_share_of_positive_margins_follows_the_beta_law(margins, sampler):
    result = margins[sampler]
    assert result.converged.mean() >= 0.999
    assert (result.upper[1:] >= result.lower[:-1]).all()
    for i, j in np.ndindex(len(M), len(SIGMA)):
        assert_beta_law(result.tau[i, j], M[i], N, SIGMA[j])


def test_reduced_and_dense_margins_have_one_law(margins):
    for cell in np.ndindex(len(M), len(SIGMA)):
        assert (
            stats.ks_2samp(
                margins["dense"].tau[cell], margins["reduced"].tau[cell], method="asymp"
            ).pvalue
            > 1e-3
        )


def test_a_billion_dimensions():
    result = qe.margin_grid(KEY, n=10**9, m=(4, 16), sigma=2e4, trials=TRIALS, sampler="reduced")
    assert result.converged.all()
    assert_beta_law(result.tau[0], 4, 10**9, 2e4)
    assert_beta_law(result.tau[1], 16, 10**9, 2e4)


def test_order_is_kept_and_invalid_traced_sigma_is_nan(margins):
    grid = jax.jit(lambda sigma: qe.margin_grid(KEY, n=N, m=(12, 2, 12), sigma=sigma, trials=4))
    result = grid(np.array([8, -1, np.nan, 0.5], "float32"))
    assert np.isnan(result.tau[:, 1:3]).all() and not result.converged[:, 1:3].any()
    expected = np.asarray(margins["dense"].tau)[np.ix_([2, 0, 2], [2, 0], range(4))]
    np.testing.assert_allclose(result.tau[:, ::3], expected, atol=3e-4)
