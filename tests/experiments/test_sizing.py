import math

import numpy as np
import pytest
import xarray as xr

import qeclipse_jax as qe
from qeclipse_jax.experiments.confidence import allowed_failures
from qeclipse_jax.theory import fits

OPTIMISED = True


def balls(n, sigma):
    return qe.Ball(np.r_[sigma + 2, np.zeros(n - 1)], 1), qe.Ball(np.zeros(n), 1)


@pytest.mark.parametrize(("sigma", "exact"), [(4, 42), (16, 9)])
def test_covers_the_exact_linear_answer(sigma, exact):
    found = [qe.min_measurements(*balls(256, sigma), delta=0, seed=k) for k in range(40)]
    rows = np.array([answer.m for answer in found])
    assert (rows >= exact).mean() >= 0.95
    assert abs(np.median(rows) - exact) <= max(0.1 * exact, 2)
    assert all(answer.estimate <= answer.m for answer in found)


@pytest.mark.parametrize(("eta", "confidence"), [(0.05, 0.95), (0.5, 0.8), (0.001, 0.99)])
def test_order_statistic_has_its_confidence(eta, confidence):
    trials, allowed = allowed_failures(eta, confidence, None)
    chances = [
        math.comb(trials, k) * eta**k * (1 - eta) ** (trials - k) for k in range(allowed + 2)
    ]
    assert sum(chances[:-1]) <= 1 - confidence < sum(chances)


@pytest.mark.slow
def test_more_rows_than_columns_agree_with_a_sweep():
    m = qe.min_measurements(*balls(8, 1), 1.5, 0.2).m
    shares = qe.sweep(n=8, m=[int(0.7 * m), m], sigma=1, delta=1.5, trials=2000, seed=9).p_bar
    assert m > 8 and shares[0] < 0.8 < shares[1]


@pytest.mark.slow
def test_the_true_eclipse_needs_fewer_rows():
    pair, options = balls(32, 16), {"eta": 0.2}
    linear, margin = (qe.min_measurements(*pair, delta=delta, **options).m for delta in (0, 32))
    true = qe.min_measurements(*pair, delta=32, eclipse=True, **options).m
    idle = qe.min_measurements(*pair, delta=32, eclipse=True, effort=0, **options)
    assert linear < true < margin / 2 and true <= idle.m and idle.unresolved > 0


@pytest.mark.slow
def test_critical_is_near_the_median():
    median = qe.min_measurements(*balls(256, 2), delta=1, eta=0.5, trials=1000).estimate
    predicted = qe.theory.critical_measurements(n=256, sigma=2, radii=(1, 1), delta=1)
    assert predicted == pytest.approx(median, rel=0.05)


@pytest.mark.slow
def test_no_answer_is_said():
    capped = qe.min_measurements(*balls(256, 4), delta=1, max_m=20)
    assert capped.m is None and capped.estimate is None and "max_m = 20" in capped.message
    assert "no embedding can" in qe.min_measurements(*balls(8, -1), delta=1).message
    assert qe.max_resolution(*balls(256, 4), m=10).delta is None
    with pytest.raises(ValueError, match="too small to simulate"):
        qe.min_measurements(*balls(8, 1), delta=1, eta=1e-9, trials=10**6)
    with pytest.raises(ValueError, match="trials must be at least 59"):
        qe.min_measurements(*balls(8, 1), delta=1, trials=58)


def test_max_resolution_is_the_converse():
    pair = balls(256, 4)
    answer = qe.max_resolution(*pair, 60)
    assert 0 < answer.delta <= answer.estimate
    assert qe.min_measurements(*pair, delta=0.999 * answer.delta).m <= 60
    assert qe.min_measurements(*pair, delta=1.001 * answer.delta).m > 60


def test_fits_recover_planted_constants():
    axes = {"m": np.geomspace(1, 4096, 400), "sigma": [2.0, 4, 8], "delta": [1.0], "n": 100}
    ds = xr.Dataset(coords=axes, attrs={"radii": [1, 1]})
    fit = fits.fit_level_curves(ds.sigma * np.sqrt(ds.m / 300))
    assert fit.constants == pytest.approx((3,)) and fit.misfit < 1e-9
    ds["p_bar"] = (1 - np.exp((2 * (4 + ds.delta**2) * 100 / ds.sigma**2 - ds.m) / 30)).clip(0)
    assert fits.fit_iso_probability(ds, 1).constants == pytest.approx((2, 30), rel=0.01)
