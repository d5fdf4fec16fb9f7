import json

import numpy as np
import pytest
from shapes import conic_pair

import qeclipse_jax as qe
from qeclipse_jax.runs.storage.code import OwnCode
from qeclipse_jax.trials.describe import describe_sweep

GRID = {"m": [2, 6], "sigma": [1, 8], "trials": 12}
AXIS = np.eye(8)[0]


def boxes(sigma):
    return qe.Box(AXIS * (sigma + 2) - 1, AXIS * (sigma + 2) + 1), qe.Box([-1] * 8, [1] * 8)


def round_ellipsoids(sigma):
    return qe.Ellipsoid(AXIS * (sigma + 2), np.eye(8)), qe.Ball(0 * AXIS, 1)


@pytest.mark.slow
def test_sweep_resumes_and_replays(tmp_path):
    options = {**GRID, "sets": boxes, "delta": [1, 8], "eclipse": True, "out": tmp_path}
    qe.sweep(**options | {"trials": 5})
    ds = qe.sweep(**options)
    assert ds.identical(qe.load(tmp_path)) and ds.n == 8 and ds.converged.all()
    assert (ds.separated >= (ds.tau > ds.delta)).all() and not (ds.separated & ds.collided).any()
    assert ds.collided.any() and (ds.p_delta_min > ds.p_bar).any()
    for m, trial in ((2, 3), (6, 11)):
        emb, a, b = qe.replay(ds, m=m, sigma=8, trial=trial, sets=boxes)
        entry = ds.sel(m=m, sigma=8, trial=trial)
        assert entry.lower <= conic_pair(emb.phi, a, b) + 1e-8 <= entry.upper + 2e-8
    assert ds.attrs["method"] == "interior"
    together = qe.sweep(
        **options | {"out": None, "m": 6, "trials": 4, "eclipse": False}, vectorize=True
    ).squeeze("m")
    own = ds.sel(m=6, trial=range(4))
    np.testing.assert_allclose(together.tau, own.tau, atol=1e-3)
    assert together.tau.any() and together.converged.all()
    with pytest.raises(ValueError, match=r"sets \(Box/Box\) computes something else"):
        qe.sweep(**options | {"sets": lambda sigma: boxes(2 * sigma)})
    for wrong in (None, round_ellipsoids):
        with pytest.raises(ValueError, match=r"sets must be (what )?the sweep"):
            qe.replay(ds, m=2, sigma=8, trial=0, sets=wrong)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sets": boxes(1)}, "must be a function"),
        ({"sets": lambda sigma: boxes(sigma)[0]}, "must return two sets"),
        ({"sets": lambda s: boxes(s) if s > 1 else round_ellipsoids(s)}, "kinds or shapes"),
        ({"sets": lambda sigma: boxes(np.nan)}, "not finite"),
        ({"sets": boxes, "n": 9}, "its own n = 8"),
        ({"sets": boxes, "sampler": "reduced"}, "only for two balls"),
    ],
)
def test_bad_families(options, cause):
    with pytest.raises(ValueError, match=cause):
        qe.sweep(**GRID, **options)


@pytest.mark.slow
def test_sizing_agrees_with_the_exact_law():
    exact = qe.theory.linear_measurements(n=8, sigma=2, radii=(1, 1), eta=0.2)
    assert qe.min_measurements(*round_ellipsoids(2), delta=0, eta=0.2).estimate == exact
    assert "no embedding can" in qe.min_measurements(*round_ellipsoids(-1), delta=1).message
    general = qe.max_resolution(*round_ellipsoids(2), m=12, eta=0.5).estimate
    balls = qe.max_resolution(qe.Ball(4 * AXIS, 1), qe.Ball(0 * AXIS, 1), m=12, eta=0.5).estimate
    assert general == pytest.approx(balls, rel=0.1)


def low_rank(rank, shape=(2, 4), count=2):
    def sets(sigma):
        return [qe.LowRankBall(k * (sigma + 2) * AXIS, 1.0, rank, shape) for k in range(count)]

    return sets


@pytest.mark.parametrize("count", [2, 3])
def test_a_fingerprint_sees_the_rank_and_the_shape(count):
    kinds = [(1, (2, 4)), (2, (2, 4)), (1, (4, 2))]
    experiments = [describe_sweep(sets=low_rank(*kind, count), m=4, sigma=1) for kind in kinds]
    assert len({OwnCode.of(one).fingerprints["sets"] for one in experiments}) == 3


@pytest.mark.slow
def test_a_folder_that_did_not_record_the_rank_is_not_mixed(tmp_path):
    options = {"m": 4, "sigma": 1, "out": tmp_path}
    qe.sweep(sets=low_rank(1), trials=8, **options)
    ds = qe.load(tmp_path)
    (tmp_path / "settings.json").unlink()
    stored = json.loads(ds.attrs["settings"])
    del stored["fingerprints"]
    stored["sets"] = "LowRankBall/LowRankBall:0634d750e022b104:ed4b91501f62804c"
    old = ds.drop_vars(["noise", "bits", "seed", "trials", "other_settings"])
    old.assign_attrs(format_version=2, settings=json.dumps(stored)).to_netcdf(tmp_path / "sweep.nc")

    with pytest.raises(ValueError, match="so sets has changed"):
        qe.sweep(sets=low_rank(2), trials=9, **options)
    assert qe.sweep(sets=low_rank(1), trials=9, **options).trials == 9
