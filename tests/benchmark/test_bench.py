"""One proof judges every solver, and no solver's fault stops a benchmark."""

import json
import time
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from shapes import pair_problem

import qeclipse_jax as qe
from qeclipse_jax.benchmark import suites, summary
from qeclipse_jax.cli.main import run

SMALL = {"n": 6, "m": 4, "sigma": [4, 16], "sets": "ball", "batch": 1, "seconds": 1e-3}
slow = pytest.mark.slow


def exact(phi, a, b, tol):
    """A solver from outside, as far as the benchmark can tell."""
    found = qe.margin(phi, a, b)
    move = np.asarray(found.z) - (a.center - b.center)
    return found.dual, (a.center + move / 2, b.center - move / 2)


def boastful(phi, a, b, tol):
    """Its two points coincide, which would make the margin zero if they lay in the sets."""
    return np.ones(len(phi)), (a.center, a.center)


def raises(*_):
    raise RuntimeError("no licence")


def nonsense(*_):
    return "optimal"


def hangs(*_):
    while True:
        try:
            time.sleep(0.01)
        except Exception:
            continue


def only_boxes(*_):
    raise NotImplementedError


@pytest.mark.parametrize(
    "kinds",
    [
        ("ball", "hull"),
        *(pytest.param(k, marks=slow) for k in [("box", "ellipsoid"), ("sparse", "lowrank")]),
    ],
    ids="-".join,
)
def test_prove_is_tight_for_a_good_answer_and_true_for_any(kinds, x64):
    from qeclipse_jax.benchmark.conic import prepare

    rng = np.random.default_rng(0)
    problem = suites.Problem(*suites._in_float64(pair_problem(kinds, rng, 5, 8, 6)))
    truth = qe.margin(*problem)
    ((dual, points),) = prepare("CLARABEL", [problem], 1e-6)()
    good = qe.prove(*problem, dual=dual, points=points, tol=1e-5)
    assert good.converged and good.lower > 0
    for size in (0, 1e-3, 1e3, 1e300, np.nan):
        moved = [x + size * rng.standard_normal(8) for x in points]
        found = qe.prove(
            *problem, dual=dual + size * rng.standard_normal(5), points=moved, tol=1e-5
        )
        assert found.lower <= truth.upper and truth.lower <= found.upper < np.inf


def test_prove_refuses_other_shapes():
    with pytest.raises(ValueError, match="points must hold one of shape"):
        qe.prove(np.eye(2), qe.Ball([3, 1], 1), qe.Ball([0, 0], 1), points=[[1, 2]])


@pytest.fixture(scope="module")
def table():
    from qeclipse_jax.benchmark import entrants

    broken = qe.solvers.Solver("broken", raises)
    methods = ["auto", exact, boastful, raises, nonsense, hangs, only_boxes, broken]
    with pytest.MonkeyPatch.context() as patch:
        exact(*suites.own_suite(6, [4], [4], "ball", "gaussian").cases[0].problems[0], 0)
        patch.setattr(entrants, "_COMPILING", 0)
        return qe.bench(method=methods, **SMALL, time_limit=1.5).set_index("method", drop=False)


def test_each_solver_gets_the_gap_that_its_answer_proves(table):
    assert table.solver["auto"] == "dual" and "own:only_boxes" not in table.index
    for good in ("auto", "own:exact"):
        assert table.converged[good] == 1 and table.worst_gap[good] < 1e-4
        assert table.seconds_low[good] <= table.seconds[good] <= table.seconds_high[good]
    assert table.converged["own:boastful"] == table.failed["own:boastful"] == 0
    assert table.worst_gap["own:boastful"] > 0.1


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("raises", "no licence"),
        ("broken", "no licence"),
        ("nonsense", "must return"),
        ("hangs", "time limit"),
    ],
)
def test_a_fault_counts_as_a_failure(table, name, said):
    row = table.loc[f"own:{name}"]
    assert row.failed == 1 and row.converged == 0 and said in row.error


def test_what_is_unsolved_is_marked_and_never_wins(table):
    table = table.reset_index(drop=True)
    means = summary.geometric_means(table).set_index("method")
    assert means.seconds["own:boastful"] == pytest.approx(1.5) and means.solved["own:boastful"] == 0
    assert np.isinf(summary.ratios_to_best(table, 1e-5)["own:boastful"]).all(axis=None)
    for draw in (qe.plots.work_precision, lambda *both: qe.plots.throughput(*both, shared=False)):
        legend = draw(table, Figure().subplots()).get_legend()
        assert "not all solved" in [text.get_text() for text in legend.get_texts()]


def test_a_change_is_real_only_beyond_the_spread(table):
    old = table.loc[["auto"]].reset_index(drop=True)
    old = old.assign(seconds_low=0.9, seconds=1.0, seconds_high=1.2)
    times = ["seconds_low", "seconds", "seconds_high"]
    for factor, change in ((0.8, "within the spread"), (0.5, "faster"), (2, "slower")):
        new = old.assign(**(factor * old[times]))
        assert summary.compared(old, new).change.item() == change


def test_a_stopped_run_resumes(tmp_path):
    calls = []

    def stopped_once(phi, a, b, tol):
        calls.append(len(phi))
        if len(phi) == 5 and calls.count(5) == 1:
            raise KeyboardInterrupt
        return boastful(phi, a, b, tol)

    options = SMALL | {"m": [4, 5], "method": stopped_once, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        qe.bench(**options)
    saved = qe.load(tmp_path)
    assert saved.m.tolist() == [4] and not saved.attrs["finished"] and saved.attrs["cpu"]
    with pytest.raises(ValueError, match="unfinished benchmark whose threads is 1"):
        qe.bench(**options, threads=2)
    before = calls.count(4)
    whole = qe.bench(**options)
    assert calls.count(4) == before and whole.seconds[0] == saved.seconds[0]
    assert qe.load(tmp_path).equals(whole)


@slow
def test_the_command_takes_files_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "import dataclasses, qeclipse_jax as qe\n"
        "SHORT = dataclasses.replace(qe.solvers.SPLITTING, name='$short', max_steps=2)\n"
    )
    suite = ["--n=6", "--m=4", "--sigma=4,16", "--sets=box"]
    line = ["bench", *suite, "--method=dual,mine.py:SHORT,cvxpy:clarabel", "--batch=1", "--json"]
    assert run(line) == 0
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [row["solver"] for row in rows] == ["interior", "own:$short", "cvxpy:clarabel"]
    assert rows[0]["converged"] == rows[2]["converged"] == 1 > rows[1]["converged"]
    assert run(["bench", "--compare", "qeclipse-bench", "qeclipse-bench"]) == 0
    assert "within the spread" in capsys.readouterr().out
    assert run(["bench", "--method=cvxpy:nonesuch"]) == 2 and "[bench]" in capsys.readouterr().err
    assert (
        run(["sweep", "--n=6", "--m=2", "--sigma=9", "--trials=1", "--method=mine.py:SHORT"]) == 0
    )

    assert run(["bench", *suite, "--export=problems"]) == 0
    with np.load("problems/box-m-4-001.npz") as file:
        sets = [qe.Box(file[f"{name}_lower"], file[f"{name}_upper"]) for name in "ab"]
        found = qe.margin(file["phi"], *sets)
        assert (
            file["a_kind"] == "Box" and found.lower <= file["lower"] <= file["upper"] <= found.upper
        )


@pytest.mark.parametrize("name", ["sets", "hard"])
def test_a_suite_is_seeded(name):
    first, second = (suites.named_suite(name).cases[-1].problems[-1] for _ in range(2))
    assert np.array_equal(first.phi, second.phi) and first.distance == second.distance > 1


@pytest.mark.parametrize(
    "problems",
    [
        {"sets": "ellipsoid", "n": 10**6},
        {"sets": "hull", "n": 10**10, "m": 1},
        {"sets": "box", "n": 10**6, "m": 10**8},
    ],
    ids=str,
)
def test_a_suite_that_cannot_fit_is_refused_at_once(problems, tmp_path):
    with pytest.raises(ValueError, match=r"GiB.*smaller n"):
        qe.bench(**problems, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
