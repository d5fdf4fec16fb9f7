"""Saving, resuming and sharding."""

import errno
import math
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import pandas as pd
import pytest
from oracles import same_sweep

import qeclipse_jax as qe
from qeclipse_jax.runs.storage import folder as storage
from qeclipse_jax.runs.storage.kinds import KINDS

SMALL = {"n": 16, "m": [2, 8, 20], "sigma": [1, 8], "delta": [0.5, 4], "trials": 30}


@pytest.fixture(params=["all", "counts"])
def options(request):
    return SMALL | {"keep": request.param}


@pytest.fixture
def solved(monkeypatch):
    """The trials that have been computed."""
    trials = []
    kind = KINDS["sweep"]

    def spy(experiment, span, entries):
        trials.extend(span)
        return kind.tally(experiment, span, entries)

    monkeypatch.setitem(KINDS, "sweep", kind._replace(tally=spy))
    return trials


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_round_trip(options, tmp_path):
    ds = qe.sweep(**options, out=tmp_path)
    assert qe.load(tmp_path).equals(ds) and qe.load(tmp_path / "sweep.nc").format_version == 5
    assert qe.replay(qe.load(tmp_path), m=2, sigma=1, trial=29)[0].phi.shape == (2, 16)
    table = pd.read_csv(tmp_path / "summary.csv").set_index(["m", "sigma", "delta"])
    assert table.p_bar.values == pytest.approx(ds.p_bar.values.ravel())


def test_more_trials_reuse_the_finished_ones(options, tmp_path, solved):
    qe.sweep(**options | {"trials": 12}, out=tmp_path)
    qe.sweep(**options, out=tmp_path, shard=(1, 2))
    qe.sweep(**options, out=tmp_path, shard=(0, 2))
    results = [qe.sweep(**options, out=tmp_path) for _ in range(2)]
    assert sorted(solved) == list(range(30))
    assert all(same_sweep(ds, qe.sweep(**options)) for ds in [*results, qe.load(tmp_path)])


def test_lost_damaged_and_overlapping_parts(options, tmp_path, solved, monkeypatch):
    # So that each shard saves one part, however long it takes to compile.
    monkeypatch.setattr(storage, "SAVE_SECONDS", math.inf)
    for shard in [(i, 5) for i in range(5)]:
        qe.sweep(**options, out=tmp_path, shard=shard)
    with pytest.raises(ValueError, match="unfinished"):
        qe.load(tmp_path)
    parts = sorted((tmp_path / "parts").iterdir())
    parts[0].unlink()
    parts[2].write_bytes(parts[2].read_bytes()[:500])
    parts[4].write_bytes(parts[3].read_bytes())
    qe.sweep(**options, out=tmp_path, shard=(2, 6))
    solved.clear()
    ds = qe.sweep(**options, out=tmp_path)
    assert sorted(solved) == [*range(6), *range(12, 18), *range(24, 30)]
    assert same_sweep(ds, qe.sweep(**options))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"sigma": [1, 9]}, "sigma is 1,8 there and 1,9 here"),
        ({"trials": 5}, "already holds 30 trials"),
    ],
)
def test_other_settings_are_refused(change, message, tmp_path):
    qe.sweep(**SMALL, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=message):
        qe.sweep(**SMALL | change, out=tmp_path)
    assert contents(tmp_path) == before
    qe.sweep(**SMALL | change, out=tmp_path, overwrite=True)
    assert qe.load(tmp_path).equals(qe.sweep(**SMALL | change))


def test_foreign_and_future_files_are_refused(tmp_path):
    file = tmp_path / "sweep.nc"
    qe.sweep(**SMALL).assign_attrs(format_version=99).to_netcdf(file, engine="h5netcdf")
    with pytest.raises(ValueError, match="upgrade"):
        qe.load(file)
    file.write_text("someone's notes")
    with pytest.raises(ValueError, match="not a saved sweep"):
        qe.sweep(**SMALL, out=tmp_path)
    assert file.read_text() == "someone's notes"


def test_a_full_disk_loses_nothing_saved(options, tmp_path, monkeypatch, solved):
    room = iter(range(4))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(storage, "SAVE_SECONDS", -1)
        patch.setattr(os, "fsync", fsync)
        qe.sweep(**options, out=tmp_path, chunk=1)
    solved.clear()
    ds = qe.sweep(**options, out=tmp_path)
    saved = 3 * jax.local_device_count()  # in three parts, after the claim
    assert sorted(solved) == list(range(saved, 30)) and same_sweep(ds, qe.sweep(**options))
    assert not list(tmp_path.rglob("*.tmp"))


def test_runs_that_race_leave_one_whole_result(options, tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "SAVE_SECONDS", -1)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: qe.sweep(**options, out=tmp_path), range(3)))
    assert all(same_sweep(ds, qe.sweep(**options)) for ds in [*results, qe.load(tmp_path)])
