"""Experiments with noise and with other quantisers, against the exact laws of two points."""

import numpy as np
import pytest
from scipy.stats import norm

import qeclipse_jax as qe

POINTS = qe.Ball(np.array([3.0, 0, 0]), 0.0), qe.Ball(np.zeros(3), 0.0)
GRID = {"n": 3, "m": [1, 2], "sigma": 3, "radii": (0, 0), "delta": 2, "progress": False}
GAPS = 3 * np.abs(norm.ppf((np.arange(20_000) + 0.5) / 20_000))  # quantiles of a row's |Φ(a − b)|


def agrees(share, chance, trials):
    return abs(share - chance) < 4 * np.sqrt(chance * (1 - chance) / trials)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "row_collides"),
    [
        ({"noise": 0.5}, np.clip(1 + (1 - GAPS) / 2, 0, 1)),
        ({"quantiser": qe.quantisers.Modulo(1)}, np.abs(GAPS / 2 % 2 - 1)),
    ],
)
def test_a_sweep_follows_the_exact_law_and_is_stored(settings, row_collides, tmp_path):
    ds = qe.sweep(eclipse=True, trials=2000, out=tmp_path, **GRID, **settings).squeeze()
    threshold = 2 + 2 * settings.get("noise", 0)
    row_is_within = 2 * norm.cdf(threshold / 3) - 1
    for m in (1, 2):
        assert agrees(1 - ds.p_bar.sel(m=m), row_is_within**m, 2000)
        assert agrees(1 - ds.p_delta_min.sel(m=m), row_collides.mean() ** m, 2000)
        assert agrees(1 - ds.p_delta_max.sel(m=m), row_collides.mean() ** m, 2000)
    assert qe.load(tmp_path).attrs["format_version"] == 5
    with pytest.raises(ValueError, match=f"{next(iter(settings))} is .* there"):
        qe.sweep(eclipse=True, trials=2000, out=tmp_path, **GRID)


@pytest.mark.slow
def test_noise_counts_twice_towards_delta():
    grid = {"n": 16, "m": [8, 16], "sigma": [2, 8], "trials": 40, "progress": False}
    plain = qe.sweep(delta=2, noise=0, **grid)
    noisy = qe.sweep(delta=1, noise=0.5, keep="counts", **grid)
    np.testing.assert_array_equal(noisy.count_above, plain.count_above)
    assert (plain.noise, noisy.noise) == (0, 0.5)


@pytest.mark.slow
def test_sizing_takes_noise_in_the_callers_unit():
    quiet = {"progress": False}
    plain = qe.max_resolution(*POINTS, m=8, eta=0.1, **quiet)
    noisy = qe.max_resolution(*POINTS, m=8, eta=0.1, noise=0.5, **quiet)
    assert noisy.delta == pytest.approx(plain.delta - 1, abs=1e-3)
    assert qe.max_resolution(*POINTS, m=8, eta=0.1, noise=plain.delta, **quiet).delta is None

    # With no quantiser, two points fail only through the noise.
    found = qe.failure_probability(*POINTS, m=3, delta=0, noise=0.75, confidence=0.999, **quiet)
    assert 0 < found.low <= (2 * norm.cdf(0.5) - 1) ** 3 <= found.high < 3 * found.low
