import numpy as np
import pytest
import xarray as xr

from qeclipse_jax.theory import fits


def test_fits_recover_planted_constants():
    axes = {"m": np.geomspace(1, 4096, 400), "sigma": [2.0, 4, 8], "delta": [1.0], "n": 100}
    ds = xr.Dataset(coords=axes, attrs={"radii": [1, 1]})
    fit = fits.fit_level_curves(ds.sigma * np.sqrt(ds.m / 300))
    assert fit.constants == pytest.approx((3,)) and fit.misfit < 1e-9
    ds["p_bar"] = (1 - np.exp((2 * (4 + ds.delta**2) * 100 / ds.sigma**2 - ds.m) / 30)).clip(0)
    assert fits.fit_iso_probability(ds, 1).constants == pytest.approx((2, 30), rel=0.01)
