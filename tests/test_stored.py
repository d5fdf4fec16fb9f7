"""Files in each format version, as they were written. Add to them, and never write them again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from stored.cases import (
    CERTIFICATES,
    FINISHED_4,
    LABELS,
    MIXED_LABELS,
    MIXED_POINTS,
    POINTS,
    SWEEP_3,
    SWEEPS,
    TRANSITIONS,
    UNFINISHED,
    in_a_box,
)

import qeclipse_jax as qe
from qeclipse_jax.classify.files.signatures import read_signatures

STORED = Path(__file__).parent / "stored"


def assert_holds_all_of(ds, name):
    stored = xr.load_dataset(STORED / f"{name}.nc")
    assert all(ds.variables[key].identical(value) for key, value in stored.variables.items())
    assert ds.format_version == 5
    for key in stored.attrs.keys() - {"format_version", "settings", "sets", "measure", "method"}:
        np.testing.assert_equal(ds.attrs[key], stored.attrs[key])


@pytest.mark.slow
def test_a_sweep_with_a_users_objects_grows(tmp_path):
    shutil.copy(STORED / "sweep-3.nc", tmp_path / "sweep.nc")
    other = SWEEP_3 | {"measure": lambda *entry: dict.fromkeys(SWEEP_3["measure"](*entry), 1)}
    with pytest.raises(ValueError, match="measure has changed"):
        qe.sweep(**other, trials=6, out=tmp_path)
    assert qe.sweep(**SWEEP_3, trials=6, out=tmp_path).trials == 6


@pytest.mark.parametrize("name", SWEEPS)
def test_a_sweep_opens_whole(name):
    ds = qe.load(STORED / f"{name}.nc")
    assert_holds_all_of(ds, name)
    assert ds.tau_min.max() > 1


@pytest.mark.parametrize("name", SWEEPS)
@pytest.mark.slow
def test_a_sweep_replays_and_grows(name, tmp_path):
    file, options = shutil.copy(STORED / f"{name}.nc", tmp_path / "sweep.nc"), SWEEPS[name]
    ds, fresh = qe.load(file), qe.sweep(**options, trials=4)
    assert set(ds) == set(fresh) and set(ds.attrs) <= set(fresh.attrs)
    # The other settings hold fingerprints, which name the versions that made them.
    compared = (x.drop_vars(["steps", "other_settings"], errors="ignore") for x in (ds, fresh))
    xr.testing.assert_allclose(*compared, atol=1e-3)
    emb, a, b = qe.replay(ds, m=8, sigma=8, trial=3, sets=options.get("sets"))
    assert emb.phi.shape == (8, len(a.center)) and b.radius == 1
    grown = qe.sweep(**options, trials=6, out=tmp_path)
    compared = (x.p_bar.drop_vars("other_settings") for x in (grown, qe.sweep(**options, trials=6)))
    xr.testing.assert_equal(*compared)


def test_a_sweep_with_a_users_objects_opens_and_replays_without_them():
    ds = qe.load(STORED / "sweep-3.nc")
    assert_holds_all_of(ds, "sweep-3")
    assert ds.method == "own:mine"
    for trial in range(4):
        entry = {"m": 8, "sigma": 8, "delta": 16, "trial": trial}
        for name, value in SWEEP_3["measure"](*qe.replay(ds, **entry)).items():
            assert ds[name].sel(entry) == np.asarray(value)


@pytest.mark.parametrize("name", UNFINISHED)
def test_an_unfinished_folder_resumes(name, tmp_path):
    folder = shutil.copytree(STORED / name, tmp_path / name)
    with np.load(next(folder.glob("parts/*.npz"))) as part:
        saved = np.moveaxis(part["entry_lower"], 0, -1)
    resumed = qe.sweep(**UNFINISHED[name], trials=6, out=folder)
    np.testing.assert_array_equal(resumed.lower[..., 3:], saved)
    np.testing.assert_allclose(resumed.tau, qe.sweep(**UNFINISHED[name], trials=6).tau, atol=1e-3)


@pytest.mark.slow
def test_a_released_folder_is_refused_after_an_edit_that_its_sums_miss(tmp_path, monkeypatch):
    options = FINISHED_4 | {"out": shutil.copytree(STORED / "finished-4", tmp_path / "out")}
    with pytest.raises(ValueError, match=r"run again.*so sets has changed"):
        qe.sweep(**options, sets=in_a_box(0), trials=4)
    assert qe.sweep(**options, sets=in_a_box(3), trials=4).identical(qe.load(STORED / "finished-4"))
    monkeypatch.delattr("qeclipse_jax.runs.repeating.progress_bar")  # once is enough
    assert qe.sweep(**options, sets=in_a_box(3), trials=6).p_bar == 1
    with pytest.raises(ValueError, match="computes something else"):
        qe.sweep(**options, sets=in_a_box(0), trials=6)


@pytest.mark.parametrize("name", CERTIFICATES)
def test_a_certificate_is_written_as_it_was_read(name, tmp_path):
    cert = qe.load(STORED / f"{name}.npz")
    assert cert.verify(POINTS, LABELS) and cert.classify(cert.encode(POINTS)).tolist() == LABELS
    check_written_as_read(name, tmp_path)


def test_a_released_certificate_may_lose_most_of_a_class(tmp_path):
    cert = qe.load(STORED / "certificate-2-lossy.npz")
    assert np.take(MIXED_LABELS, cert.left_out).tolist() == ["c", "c", "a"] and cert.lost is None
    assert cert.certified and cert.verify(MIXED_POINTS, MIXED_LABELS)
    assert str(cert).startswith("Certified")
    check_written_as_read("certificate-2-lossy", tmp_path)


def test_certificate_3(tmp_path):
    cert = qe.load(STORED / "certificate-3.npz")
    labels = np.array(MIXED_LABELS)
    assert cert.verify(MIXED_POINTS[labels != "c"], labels[labels != "c"])
    assert cert.noise == 0.25 and cert.phi_integers.tolist() == [[-7, -7]]
    assert cert.lost.tolist() == [1, 0] and cert.zero_weight_rows.tolist() == [1]
    assert cert.holdout.groups.max() == 1 and 0 < cert.holdout.low < 0.05**0.5
    check_written_as_read("certificate-3", tmp_path)


def check_written_as_read(name, tmp_path):
    qe.load(STORED / f"{name}.npz").save(tmp_path / "again.npz")
    files = [dict(np.load(file)) for file in (STORED / f"{name}.npz", tmp_path / "again.npz")]
    headers = [
        json.loads(file.pop("header").item()) | {"qeclipse_jax_version": 0, "format_version": 0}
        for file in files
    ]
    np.testing.assert_equal(*files)
    assert headers[0] == headers[1]


@pytest.mark.parametrize("name", ["bench-1.json", "bench-2.json", "bench-3.json"])
def test_a_bench_report_opens_whole(name):
    stored = json.loads((STORED / name).read_text())
    table = qe.load(STORED / name)
    for row, loaded in zip(stored.pop("results"), table.to_dict("records"), strict=True):
        assert all(np.isnan(loaded[k]) if x is None else loaded[k] == x for k, x in row.items())
    assert (stored | {"format_version": 3}).items() <= table.attrs.items()


@pytest.mark.parametrize("name", TRANSITIONS)
def test_a_transition_opens_replays_and_grows(name, tmp_path):
    ds = qe.load(shutil.copy(STORED / f"{name}.nc", tmp_path / "transition.nc"))
    assert ds.identical(xr.load_dataset(STORED / f"{name}.nc").assign_attrs(format_version=2))
    emb, a, b = qe.replay(ds, m=8, delta=16, trial=3)
    assert qe.margin(emb.phi, a, b).tau == pytest.approx(16.5, rel=1e-3)
    grown = qe.transition(**TRANSITIONS[name], trials=6, out=tmp_path)
    np.testing.assert_array_equal(grown.sigma_star[..., :4], ds.sigma_star)


@pytest.mark.parametrize("name", ["signatures-1.csv", "signatures-1.sig"])
def test_signatures_1(name):
    cert = qe.load(STORED / "certificate-2.npz")
    (packed,) = read_signatures(STORED / name, cert)
    assert cert.classify(cert.unpack(packed)).tolist() == LABELS


def test_certificate_1():
    cert = qe.load(STORED / "certificate-1.npz")
    x = np.array([[0, 1, 0, 1, 9, 8, 9, 8], [0, 1, 1, 0, 9, 8, 8, 9]]).T
    assert cert.encode(x).tolist() == [[0], [0], [0], [0], [1], [1], [1], [1]]
    assert cert.verify(x, list("aaaabbbb")) and cert.bits == cert.table.bits.min()
    assert cert.columns == ("u", "v") and len(cert.holdout.rows) == 2
