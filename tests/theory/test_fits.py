import numpy as np
import pytest
import xarray as xr

import qeclipse_jax as qe

BALLS = {"radii": [1, 1], "trials": 1000}


def planted(trials, seed=0):
    """A sweep in which P[τ > 1] follows the rule with c = 2 and C = 30.

    Each trial has one random number, so its cells are as correlated as they can be.
    """
    axes = {"m": np.geomspace(8, 1024, 64), "sigma": [2.0, 4, 8], "delta": [1.0], "n": 100}
    ds = xr.Dataset(coords=axes, attrs=BALLS)
    extra_rows = xr.DataArray(np.random.default_rng(seed).exponential(30, trials), dims="trial")
    ds["tau"] = ds.m / (2 * (4 + 1) * 100 / ds.sigma**2 + extra_rows)
    ds["upper"] = ds.tau
    ds["tau_min"] = ds.tau.min("trial")
    ds["p_bar"] = (ds.tau > ds.delta).mean("trial")
    return ds


def test_the_planted_constants_are_found():
    ds = planted(1).drop_dims("trial")
    ds["tau_min"] = ds.sigma * np.sqrt(ds.m / 300)
    ds["p_bar"] = (1 - np.exp((2 * (4 + ds.delta**2) * 100 / ds.sigma**2 - ds.m) / 30)).clip(0)
    fit = qe.theory.fit(ds)
    assert fit.K.value == pytest.approx(3) and fit.K.misfit < 1e-9
    assert (fit.c.value, fit.C.value) == pytest.approx((2, 30), rel=0.01)
    assert fit.c.low is None and fit.confidence is None and 'keep="counts"' in fit.message


def test_intervals_are_as_wide_as_the_scatter_between_sweeps():
    """Resampling each cell by itself would make them several times too narrow."""
    fits = [qe.theory.fit(planted(200, seed), quantile=0.5, resamples=200) for seed in range(20)]
    for name in ("K", "c", "C"):
        constants = [getattr(fit, name) for fit in fits]
        scatter = np.std([np.log(one.value) for one in constants], ddof=1)
        reach = np.mean([np.log(one.high / one.value) for one in constants])
        assert 1.4 * scatter < reach < 3.5 * scatter
    assert sum(fit.C.low <= 30 <= fit.C.high for fit in fits) >= 17


def test_only_the_intervals_depend_on_the_seed():
    ds = planted(100)
    first, again, other = (qe.theory.fit(ds, resamples=200, seed=seed) for seed in (0, 0, 1))
    assert first == again and first.confidence == 0.95
    assert first.C.value == other.C.value and first.C.low != other.C.low
    assert qe.theory.fit(ds.drop_dims("trial")).C.value == first.C.value


def test_a_missing_interval_has_its_reason():
    ds = planted(100)
    least = qe.theory.fit(ds, resamples=200)
    assert least.K.low is None and "not valid for a minimum" in least.message
    extreme = qe.theory.fit(ds, quantile=0.01, resamples=200)
    assert extreme.K.low is None and "beyond this quantile" in extreme.message
    few = qe.theory.fit(ds.isel(trial=slice(50)))
    assert few.trials == 50 and few.c.low is None and "at least 100 trials" in few.message
    flat = qe.theory.fit(ds.assign(tau=0 * ds.tau))
    assert (flat.K, flat.c, flat.C, flat.confidence) == (None,) * 4


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"noise": 0.1}, "no noise"),
        ({"bits": 2}, "has bits"),
        ({"quantiser": "modulo:1"}, "another quantiser"),
        ({"classes": 4}, "4 classes"),
        ({"ensemble": "signs"}, "Gaussian"),
    ],
)
def test_other_experiments_are_refused(setting, words):
    with pytest.raises(ValueError, match=words):
        qe.theory.fit(planted(2).assign_attrs(setting))


def test_the_order_of_a_selection_changes_nothing():
    ds = planted(100)
    shuffled = ds.isel(m=np.random.default_rng(0).permutation(64), sigma=[2, 0, 1])
    assert qe.theory.fit(shuffled, resamples=200) == qe.theory.fit(ds, resamples=200)
    with pytest.raises(ValueError, match="has no trial"):
        qe.theory.fit(ds.isel(trial=slice(500, 600)))


def test_wide_brackets_earn_no_interval():
    ds = planted(100)
    fit = qe.theory.fit(ds.assign(upper=1.3 * ds.tau), quantile=0.5, resamples=200)
    assert fit.confidence is None and fit.message.count("the brackets are too wide") == 3
