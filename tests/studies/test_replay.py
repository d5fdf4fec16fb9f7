from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from oracles import check_certificate, gap_scale

import qeclipse_jax as qe

OPTIMISED = True  # without the optimiser, two programs may round a draw differently
SMALL = {"n": 16, "m": [2, 8, 20], "sigma": [1, 8], "delta": [0.5, 4], "trials": 10, "seed": 4}


@pytest.mark.parametrize(
    "options",
    [{}, {"sampler": "reduced"}, {"sampler": "reduced", "n": 10**9, "sigma": [1e5, 8]}],
    ids=str,
)
@pytest.mark.slow
def test_replay(options, dtype):
    ds = qe.sweep(**SMALL | options, radii=(0.5, 1), dtype=dtype)
    for m, trial in ((8, 7), (20, 0)):
        entry = ds.sel(m=m, trial=trial).isel(sigma=-1)
        emb, a, b = qe.replay(ds, m=m, sigma=float(entry.sigma), trial=trial, delta=4)
        result = qe.margin(emb.phi, a, b)
        check_certificate(emb.phi, a.center - b.center, 1.5, result)
        assert abs(result.tau - entry.tau.item()) <= 2 * ds.tol * gap_scale(emb.phi, a.center)
        assert np.linalg.norm(a.center - b.center) == pytest.approx(entry.sigma.item() + 1.5)
        assert emb.delta == 4 and emb.phi.dtype == dtype and result.tau > 0


@pytest.mark.parametrize(
    ("name", "sigma"), [("sweep-1", 8), ("sweep-1-counts", 8), ("transition-2", None)]
)
def test_a_file_that_is_opened_in_chunks(name, sigma):
    file = Path(__file__).parents[1] / "stored" / f"{name}.nc"
    entry = {"m": 8, "sigma": sigma, "trial": 3}
    with xr.open_dataset(file, chunks={"m": 1}) as ds:
        emb, a, _ = qe.replay(ds, **entry)
        assert ds.chunks  # the caller's dataset has not been loaded
    loaded, loaded_a, _ = qe.replay(qe.load(file), **entry)
    np.testing.assert_array_equal(emb.phi, loaded.phi)
    np.testing.assert_array_equal(a.center, loaded_a.center)
