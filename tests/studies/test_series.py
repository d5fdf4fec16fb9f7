"""Several n in one call, and in one folder."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import qeclipse_jax as qe
from qeclipse_jax.plots.canvas import save
from qeclipse_jax.runs import job
from qeclipse_jax.runs.runner import Runner

# Every call gives n = 8 the rows 2 and 4, and n = 16 the rows 4 and 8, so there are two programs.
STUDY = {"n": [8, 16], "ratio": [0.25, 0.27, 0.5], "trials": 6}
slow = pytest.mark.slow


@pytest.fixture
def trials_run(monkeypatch):
    """The n and the number of each trial that is run."""
    seen = []
    real_run = Runner.run

    def run(runner, spans, digest):
        seen.extend((runner.inputs.law.n, trial) for span in spans for trial in span)
        return real_run(runner, spans, digest)

    monkeypatch.setattr(Runner, "run", run)
    return seen


def test_each_n_has_the_trials_of_a_call_with_that_n_alone():
    ds = qe.transition(**STUDY)
    assert ds.sigma_star.dims == ("n", "ratio", "delta", "trial")
    assert ds.m.dims == ("n", "ratio") and ds.m.values.tolist() == [[2, 2, 4], [4, 4, 8]]
    for n in STUDY["n"]:
        alone = qe.transition(n=n, m=[n // 4, n // 2], trials=6)
        np.testing.assert_array_equal(ds.sigma_star.sel(n=n), alone.sigma_star[[0, 0, 1]])
        np.testing.assert_array_equal(ds.contour.sel(n=n), alone.contour[[0, 0, 1]])

    xr.testing.assert_equal(qe.transition(**STUDY | {"n": [16]}), ds.sel(n=[16]))
    xr.testing.assert_equal(qe.transition(**STUDY | {"n": 16}), ds.sel(n=16))
    xr.testing.assert_equal(qe.transition(**STUDY | {"n": np.array([16.0, 8, 8])}), ds)


def test_an_entry_is_replayed_however_it_is_named():
    ds = qe.transition(**STUDY)
    named = [
        qe.replay(ds, n=16, ratio=0.5, trial=1),
        qe.replay(ds, n=16, m=8, trial=1),
        qe.replay(ds.sel(n=16), m=8, trial=1),
        qe.replay(ds.sel(n=[16], ratio=0.5), ratio=0.5, trial=1),
    ]
    for emb, a, b in named:
        assert emb.phi.shape == (8, 16)
        assert np.linalg.norm(a.center - b.center) - 2 == pytest.approx(ds.sigma_star[1, 2, 0, 1])
    with pytest.raises(ValueError, match="several n"):
        qe.replay(ds, ratio=0.5, trial=1)


def test_one_folder_resumes_shards_and_takes_more_n(tmp_path, trials_run, monkeypatch):
    whole = qe.transition(**STUDY)
    trials_run.clear()
    qe.transition(**STUDY | {"n": [16], "trials": 2}, out=tmp_path)
    assert qe.load(tmp_path).n.values.tolist() == [16]
    qe.transition(**STUDY, out=tmp_path, shard=(1, 2))

    totals = []
    real_bar = job.progress_bar
    monkeypatch.setattr(
        job, "progress_bar", lambda *x, **k: totals.append(x[1]) or real_bar(*x, **k)
    )
    xr.testing.assert_equal(qe.transition(**STUDY, out=tmp_path), whole)
    assert totals == [3 + 2]
    assert sorted(trials_run) == [(n, trial) for n in (8, 16) for trial in range(6)]
    xr.testing.assert_equal(qe.load(tmp_path), whole)

    table = pd.read_csv(tmp_path / "summary.csv").set_index(["n", "ratio", "level"])
    assert len(table) == 2 * 3 * 5
    assert table.contour[16, 0.27, 0.5] == pytest.approx(whole.contour[1, 1, 0, 1].item())


def test_a_folder_of_one_n_is_kept_when_more_are_added(tmp_path, trials_run):
    qe.transition(n=16, m=[4, 8], trials=6, out=tmp_path)
    with pytest.raises(ValueError, match="seed is 0 there"):
        qe.transition(**STUDY, out=tmp_path, seed=1)
    assert qe.load(tmp_path).n == 16
    trials_run.clear()
    qe.transition(**STUDY, out=tmp_path)
    assert {n for n, _ in trials_run} == {8} and qe.load(tmp_path).sizes["n"] == 2


def test_a_folder_loses_nothing_without_overwrite(tmp_path):
    qe.transition(**STUDY | {"n": [16]}, out=tmp_path, shard=(0, 2))
    with pytest.raises(ValueError, match="unfinished"):
        qe.load(tmp_path)
    with pytest.raises(ValueError, match="seed is 0 there"):
        qe.transition(**STUDY, out=tmp_path, seed=1)
    ds = qe.transition(**STUDY, out=tmp_path)  # the refusal left no claim on n = 8

    for changes, cause in [
        ({"n": [16]}, "holds n = 8 too"),
        ({"trials": 4}, "already holds 6 trials"),
        ({"ratio": 0.5}, "m is 2,4 there and 4 here"),
        ({"n": 16, "ratio": None, "m": [4, 8]}, "over a list of n"),
    ]:
        with pytest.raises(ValueError, match=cause):
            qe.transition(**STUDY | changes, out=tmp_path)
    with pytest.raises(ValueError, match="holds a transition"):
        qe.sweep(**STUDY, out=tmp_path)
    xr.testing.assert_identical(qe.load(tmp_path), ds)

    qe.transition(**STUDY, out=tmp_path, seed=1, overwrite=True, shard=(0, 2))
    with pytest.raises(ValueError, match="unfinished"):  # and not the old result
        qe.load(tmp_path)
    assert qe.transition(**STUDY, out=tmp_path, seed=1).equals(qe.load(tmp_path))
    shutil.rmtree(tmp_path / "n=8")
    with pytest.raises(ValueError, match="has lost its part"):
        qe.transition(**STUDY, out=tmp_path)


def test_a_users_file_is_never_replaced(tmp_path):
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(ValueError, match="never replaced"):
        qe.transition(**STUDY, out=tmp_path, overwrite=True)
    assert [file.name for file in tmp_path.iterdir()] == ["summary.csv"]


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


ALONE = {"n": 16, "m": [4, 8], "trials": 6}


@pytest.mark.parametrize("first", [ALONE, STUDY | {"n": [16]}])
@pytest.mark.parametrize("changes", [{}, {"seed": 1, "overwrite": True}])
def test_a_refusal_at_one_n_changes_nothing_of_the_others(first, changes, tmp_path):
    qe.transition(**first, out=tmp_path)
    (tmp_path / "n=8").mkdir()
    (tmp_path / "n=8/summary.csv").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="never replaced"):
        qe.transition(**STUDY, **changes, out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("run", "options", "cause"),
    [
        (qe.transition, ALONE, "over a list of n"),
        (qe.transition, STUDY | {"n": [16]}, "holds n = 8 too"),
        (qe.sweep, STUDY | {"n": [32]}, "holds n = 8 too"),
    ],
)
def test_an_unfinished_study_keeps_its_folder(run, options, cause, tmp_path):
    qe.transition(**STUDY, out=tmp_path, shard=(0, 2))
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=cause):
        run(**options, out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("between", [ALONE, STUDY | {"n": [16]}])
def test_what_overwrite_discards_never_comes_back(between, tmp_path, trials_run):
    qe.transition(**STUDY, out=tmp_path)
    (tmp_path / "n=8/notes.txt").write_text("mine")
    qe.transition(**between, seed=1, out=tmp_path, overwrite=True)
    trials_run.clear()
    qe.transition(**STUDY, seed=1, out=tmp_path)
    assert trials_run == [(8, trial) for trial in range(6)]
    assert (tmp_path / "n=8/notes.txt").read_text() == "mine"


def test_a_study_of_the_users_own_is_not_taken_for_a_part(tmp_path):
    theirs = qe.transition(**ALONE, out=tmp_path / "n=16")
    for seed in (0, 1):
        qe.transition(**ALONE, seed=seed, out=tmp_path, overwrite=seed == 1)
    xr.testing.assert_identical(qe.load(tmp_path / "n=16"), theirs)


def test_a_linked_part_is_left_whole_when_its_n_is_dropped(tmp_path):
    theirs = qe.transition(**ALONE, out=tmp_path / "elsewhere")
    (tmp_path / "study").mkdir()
    (tmp_path / "study/n=16").symlink_to(tmp_path / "elsewhere")
    qe.transition(**STUDY, out=tmp_path / "study")
    qe.transition(**STUDY | {"n": [8]}, out=tmp_path / "study", overwrite=True)
    qe.transition(**STUDY | {"n": [8]}, out=tmp_path / "study")
    xr.testing.assert_identical(qe.load(tmp_path / "elsewhere"), theirs)


def test_a_figure_lasts_as_long_as_the_result_that_it_shows(tmp_path):
    qe.transition(**STUDY, out=tmp_path)
    ours = save(lambda ax: None, tmp_path / "transition_fig2b_n8.png")
    users = tmp_path / "transition_fig2b_n16.png"
    users.write_text("mine")
    linked = save(lambda ax: None, tmp_path / "for_the_paper.png")
    (tmp_path / "transition_width.png").symlink_to(linked)
    qe.transition(**STUDY, out=tmp_path)
    assert ours.exists()
    qe.transition(**STUDY | {"trials": 7}, out=tmp_path)
    assert not ours.exists() and users.read_text() == "mine" and linked.read_bytes()


def balls(radius):
    return lambda sigma, n: (qe.Ball(np.full(n, sigma), radius), qe.Ball(np.zeros(n), 1.0))


@slow
def test_a_sweep_of_sets_that_depend_on_n(tmp_path):
    options = STUDY | {"sigma": [1, 4], "out": tmp_path}
    ds = qe.sweep(sets=balls(1.0), **options)
    assert ds.tau.dims == ("n", "ratio", "sigma", "trial")
    alone = qe.sweep(sets=balls(1.0), n=16, m=[4, 8], sigma=[1, 4], trials=6)
    np.testing.assert_array_equal(ds.tau.sel(n=16, ratio=[0.25, 0.5]), alone.tau)
    entry = {"n": 16, "ratio": 0.5, "sigma": 4, "trial": 2}
    emb, a, b = qe.replay(qe.load(tmp_path), **entry, sets=balls(1.0))
    assert qe.margin(emb.phi, a, b).tau == pytest.approx(ds.tau.sel(entry).item(), rel=1e-4)
    # Another machine's rounding is forgiven at each n, and an edit at none.
    qe.replay(qe.load(tmp_path), **entry, sets=balls(1 + 2.0**-23))
    with pytest.raises(ValueError, match="computes something else"):
        qe.sweep(sets=balls(1.5), **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"n": [8, 64], "ratio": 1 / 32}, "no rows at n = 8; it must be at least 1/16"),
        ({"m": 4, "ratio": 0.5}, "only one of the two"),
        ({"n": []}, "n needs at least one value"),
        ({"n": [8, 16.5]}, "n must be a whole number"),
        ({"ratio": []}, "ratio needs at least one value"),
        ({"ratio": -1}, "ratio must be finite and positive"),
        ({"ratio": 1e300}, "m must be at most"),
        ({"n": [8, 10**9], "ratio": 0.25}, "would take"),
    ],
)
@pytest.mark.parametrize("run", [qe.sweep, qe.transition])
def test_refusals_come_before_any_work(run, options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        run(**options, out=tmp_path)
    assert not list(tmp_path.iterdir())
