"""Files in each format version, as they were written. Add to them, and never write them again."""

import shutil
from pathlib import Path

import numpy as np

import qeclipse_jax as qe

STORED = Path(__file__).parent / "stored"


def test_sweep_1_replays_and_grows(tmp_path):
    ds = qe.load(shutil.copy(STORED / "sweep-1.nc", tmp_path / "sweep.nc"))
    grid = {"n": 16, "m": [2, 8], "sigma": [1, 8], "delta": [1, 16], "eclipse": True}
    fresh = qe.sweep(**grid, trials=6)
    assert set(ds) == set(fresh) and qe.replay(ds, m=8, sigma=8, trial=3)[0].phi.shape == (8, 16)
    np.testing.assert_allclose(ds.tau, fresh.tau[..., :4], atol=1e-3)
    np.testing.assert_array_equal(ds.collided, fresh.collided[..., :4])
    np.testing.assert_array_equal(qe.sweep(**grid, trials=6, out=tmp_path).p_bar, fresh.p_bar)


def test_certificate_1():
    cert = qe.load(STORED / "certificate-1.npz")
    x = np.array([[0, 1, 0, 1, 9, 8, 9, 8], [0, 1, 1, 0, 9, 8, 8, 9]]).T
    assert cert.encode(x).tolist() == [[0], [0], [0], [0], [1], [1], [1], [1]]
    assert cert.verify(x, list("aaaabbbb")) and cert.bits == cert.table.bits.min()
    assert cert.columns == ("u", "v") and len(cert.holdout.rows) == 2
