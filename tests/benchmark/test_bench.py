"""One proof judges every solver, and no solver's fault stops a benchmark."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from shapes import pair_problem

import qeclipse_jax as qe
from qeclipse_jax.benchmark import conic, entrants, outside, suites, summary
from qeclipse_jax.benchmark.process import Failed, Process
from qeclipse_jax.cli.main import run

STORED = Path(__file__).parents[1] / "stored"
# One row has a closed form, so a solver's process compiles nothing.
SMALL = {"n": 6, "m": 1, "sigma": [4, 16], "sets": "ball"}
SMALL |= {"batch": 1, "instances": 3, "seconds": 1e-9}
slow = pytest.mark.slow


def exact(phi, a, b, tol):
    image = phi[0] @ (a.center - b.center)
    length = np.linalg.norm(phi)
    move = np.sign(image) * min(1, abs(image) / (2 * length)) * phi[0] / length
    return np.sign([image]), (a.center - move, b.center + move)


def boastful(phi, a, b, tol):
    """Its two points coincide, which would make the margin zero if they lay in the sets."""
    return np.ones(len(phi)), (a.center, a.center)


def raises(*_):
    raise RuntimeError("no [licence]")


def only_boxes(*_):
    raise NotImplementedError


def sleep_in_native_code():
    """It holds the interpreter's lock, so no other thread can run."""
    while True:
        ctypes.PyDLL(None).sleep(60)


class Unready:
    """Like an array of JAX's whose computation never ends."""

    def __array__(self, *_, **__):
        sleep_in_native_code()


@pytest.fixture
def here(monkeypatch):
    """Solvers run in this process, which saves the start of another, and lets a test watch them."""
    monkeypatch.setattr(Process, "start", lambda _: None)
    monkeypatch.setattr(outside, "deadline", lambda _: threading.Lock())

    def call(process, name, *arguments, limit):
        return getattr(process._resident, name)(*arguments)

    monkeypatch.setattr(Process, "call", call)


@pytest.fixture
def on_the_clock(here, monkeypatch):
    """The Φ of each problem that a function is given, under whether that was timed."""
    seen = {True: [], False: []}
    solve, take_turn = outside.Stopwatch.run, outside.Outside.run

    def solving(stopwatch, groups, *others):
        seen[False] += [problem.phi.tobytes() for group in groups for problem in group]
        return solve(stopwatch, groups, *others)

    def in_a_turn(entrant, drawn):
        before = len(seen[False])
        turn = take_turn(entrant, drawn)
        seen[True] += seen[False][before:]
        del seen[False][before:]
        return turn

    monkeypatch.setattr(outside.Stopwatch, "run", solving)
    monkeypatch.setattr(outside.Outside, "run", in_a_turn)
    return seen


@pytest.mark.parametrize(
    "kinds",
    [
        ("ball", "hull"),
        *(pytest.param(k, marks=slow) for k in [("box", "ellipsoid"), ("sparse", "lowrank")]),
    ],
    ids="-".join,
)
def test_prove_is_tight_for_a_good_answer_and_true_for_any(kinds, x64):
    rng = np.random.default_rng(0)
    problem = suites.Problem(*suites._in_float64(pair_problem(kinds, rng, 5, 8, 6)))
    truth = qe.margin(*problem)
    ((dual, points),) = conic.prepare("CLARABEL", [problem], 1e-8)().answers
    good = qe.prove(*problem, dual=dual, points=points, tol=1e-5)
    assert good.converged and good.lower > 0
    for size in (0, 1e-3, 1e3, 1e300, np.nan):
        moved = [x + size * rng.standard_normal(8) for x in points]
        found = qe.prove(
            *problem, dual=dual + size * rng.standard_normal(5), points=moved, tol=1e-5
        )
        assert found.lower <= truth.upper and truth.lower <= found.upper < np.inf


@slow
def test_a_point_just_outside_a_model_costs_no_more_than_its_distance(x64):
    """The model is long, so the way to its middle leaves the optimum far behind."""
    cut = qe.Intersection(qe.Ball(np.array([9.0, 0]), 4.0), qe.Box([8.99, -3], [9.01, 3]))
    phi, origin = np.array([[1.0, 1]]), qe.Ball(np.zeros(2), 0.0)
    found = qe.prove(phi, cut, origin, dual=[1.0], points=[[8.99 - 1e-6, -3], [0, 0]], tol=1e-6)
    assert found.lower <= 5.99 <= found.upper < 5.99 + 1e-6 and found.converged


def test_prove_refuses_other_shapes():
    with pytest.raises(ValueError, match="points must hold one of shape"):
        qe.prove(np.eye(2), qe.Ball([3, 1], 1), qe.Ball([0, 0], 1), points=[[1, 2]])


@pytest.fixture(scope="module")
def table():
    """From real processes. This module's functions, a closure and a lambda are all sent."""
    dual, points = np.zeros(1), np.zeros((2, 6))

    def untidy(phi, a, b, tol):
        """It returns the same buffers each time, and spoils its problem."""
        assert jax.config.jax_numpy_rank_promotion == "raise"  # as it is set for the tests
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        dual[:], points[:] = exact(phi, a, b, tol)
        phi *= 0
        a.center[:] = 0
        return dual, points

    lock = threading.Lock()
    methods = ["auto", untidy, boastful, lambda *_: lock]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "true")
        return qe.bench(method=methods, **SMALL, time_limit=30).set_index("method", drop=False)


def test_each_solver_gets_the_gap_that_its_answer_proves(table):
    assert table.solver["auto"] == "dual"
    for good in ("auto", "own:untidy"):
        assert table.converged[good] == 1 and table.worst_gap[good] < 1e-4
        assert table.seconds_low[good] <= table.seconds[good] <= table.seconds_high[good]
    assert table.converged["own:boastful"] == table.failed["own:boastful"] == 0
    assert table.worst_gap["own:boastful"] > 0.1


def test_every_row_rests_on_as_many_problems(table):
    # Three instances are rounded up to two for each σ.
    assert table.problems.tolist() == [12, 12, 12, 0] and table.rounds.tolist() == [3, 3, 3, 0]
    assert all(len(seconds) == 12 for seconds in table.problem_seconds)
    assert table.direct_seconds.notna().tolist() == [True, False, False, False]
    assert "cannot be sent" in table.error["own:<lambda>"]


def test_no_problem_is_timed_twice_and_all_solvers_get_the_same(on_the_clock, monkeypatch):
    ours = []
    as_usual = entrants.OnProblems._compiled

    def watched(entrant, problems):
        ours.extend(problem.phi.astype(float).tobytes() for problem in problems)
        return as_usual(entrant, problems)

    monkeypatch.setattr(entrants.OnProblems, "_compiled", watched)
    qe.bench(method=["auto", exact], **SMALL, tol=[1e-3, 1e-5])
    timed = on_the_clock[True].copy()
    assert len(set(timed)) == len(timed) == 24 and not set(timed) & set(on_the_clock[False])
    assert [phi for phi in ours if phi not in on_the_clock[False]] == timed

    for seed, shared in ((0, 12), (1, 0)):
        on_the_clock[True].clear()
        qe.bench(method=exact, **SMALL, seed=seed)
        assert len(set(on_the_clock[True]) & set(timed)) == shared


@slow
def test_a_grid_is_fresh_in_each_round_and_the_same_for_a_function(here, monkeypatch):
    ours, theirs = [], []
    as_usual = entrants.Runner.run

    def watched(runner, *arguments):
        for results in as_usual(runner, *arguments):
            ours.append(results["lower"].ravel())
            yield results

    def prepared(problems, tol):
        assert len(problems) == 2
        answers = [exact(*problem, tol) for problem in problems]
        theirs.append(
            [
                abs(phi[0] @ (x - y))
                for (phi, *_), (_, (x, y)) in zip(problems, answers, strict=True)
            ]
        )
        return lambda: answers

    prepared.prepares = True
    monkeypatch.setattr(entrants.Runner, "run", watched)
    monkeypatch.setattr("qeclipse_jax.runs.devices.core_count", lambda: 1)
    options = SMALL | {"sets": None, "sigma": [400, 1600]}
    assert qe.bench(method=["auto", prepared], **options).problems.tolist() == [12, 12]
    margins = np.concatenate(ours)
    assert len(set(margins)) == 12
    np.testing.assert_allclose(margins, np.ravel(theirs[-6:]), atol=0.05)


def test_the_setting_is_the_loosest_that_proves_the_gap(here):
    calls = []

    def sloppy(phi, a, b, tol):
        """It needs 10⁻⁶ while it warms up, and a later problem needs less."""
        calls.append(phi.tobytes())
        needed = 1e-7 if list(dict.fromkeys(calls))[9:10] == calls[-1:] else 1e-6
        return (exact if tol <= needed else boastful)(phi, a, b, tol)

    sloppy.version, sloppy.options = "2.1", {"presolve": False}
    table = qe.bench(method=[sloppy, exact, boastful], **SMALL)
    assert table.setting.tolist() == [1e-7, 1e-3, 1e-5] and table.converged.tolist() == [1, 1, 0]
    assert table.version[0] == "2.1" and json.loads(table.options[0]) == {"presolve": False}
    assert table.rounds.tolist() == [3, 3, 3] and len(set(calls)) == 4 * (1 + 2 + 3)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (lambda dual, points: "optimal", "it gave a str"),
        (lambda dual, points: {"dual": dual, "points": points}, "it gave a dict"),
        (lambda dual, points: (part for part in (dual, points)), "it gave a generator"),
        (lambda dual, points: (dual, points[0]), "but gave (1,) and (6,)"),
        (lambda dual, points: (np.nan * dual, points), "not finite"),
        (lambda dual, points: sys.exit("no more"), "SystemExit: no more"),
        (raises, "RuntimeError: no [licence]"),
    ],
)
def test_a_fault_counts_as_a_failure(here, answer, said):
    row = qe.bench(method=lambda *given: answer(*exact(*given)), **SMALL).iloc[0]
    assert row.failed == 1 and row.converged == row.problems == 0 and said in row.error


def test_a_solver_may_take_some_problems_or_none(here):
    def only_far(phi, a, b, tol):
        return (exact if np.linalg.norm(a.center) > 10 else only_boxes)(phi, a, b, tol)

    (row,) = qe.bench(method=[only_far, only_boxes], **SMALL).itertuples()
    assert row.failed == row.converged == 0.5 and row.problems == 6 and "not take" in row.error


@pytest.mark.slow
def test_an_error_leaves_the_process_to_the_solvers_other_rows():
    process = Process({"first": 1}, home="", threads=1, time_limit=60)
    process.start()
    try:
        process.call("update", {"warm": 2}, limit=60)
        with pytest.raises(Failed, match="KeyError"):
            process.call("pop", "missing", limit=60)
        assert process.call("pop", "warm", limit=60) == 2
    finally:
        process.stop()


def test_a_native_handle_that_cannot_be_sent_gets_its_remedy():
    lock = threading.Lock()
    (row,) = qe.bench(method=lambda *_: lock, **SMALL).itertuples()
    assert row.failed == 1 and "inside the solver" in row.error


def test_the_only_solver_shows_its_own_error(here, tmp_path, capsys):
    line = f"bench --n 6 --m 1 --sets ball --method {__file__}:raises --out {tmp_path}"
    assert run(line.split()) == 0
    assert "RuntimeError: no [licence]" in capsys.readouterr().out
    assert (tmp_path / "work_precision.png").exists()


@slow
def test_a_crash_or_an_endless_call_is_one_failed_row(monkeypatch):
    def faulty(phi, a, b, tol):
        if len(phi) == 2:
            signal.raise_signal(signal.SIGKILL)
        if len(phi) == 3:
            return Unready(), (a.center, b.center)
        if len(phi) == 4:
            signal.signal(signal.SIGALRM, signal.SIG_IGN)
            sleep_in_native_code()
        return boastful(phi, a, b, tol)

    monkeypatch.setattr(outside, "_COMPILING", 0)
    table = qe.bench(method=faulty, **SMALL | {"m": [2, 3, 4, 5]}, time_limit=1)
    late = "it passed the time limit of 1 s"
    assert table.error.tolist() == ["its process crashed: Killed", late, late, ""]
    assert table.failed.tolist() == [1, 1, 1, 0]


@slow
def test_a_users_solver_object_is_held_to_the_limit_too(monkeypatch):
    monkeypatch.setattr(entrants, "_COMPILING", 8)
    endless = qe.solvers.Solver("endless", lambda _: sleep_in_native_code())
    methods = [endless, qe.solvers.Solver("broken", raises)]
    table = qe.bench(method=methods, **SMALL, time_limit=0.01)
    assert "time limit" in table.error[0] and "no [licence]" in table.error[1]


STUCK = """
import ctypes, os, pathlib, signal, subprocess, sys
import qeclipse_jax as qe

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it

def stuck(*_):
    other = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
    pathlib.Path("new").write_text(f"{os.getpid()} {other.pid}")
    os.rename("new", "pids")
    ctypes.PyDLL(None).sleep(100)

qe.bench(method=stuck, n=6, m=1, sets="ball", time_limit=100)
"""


def comes_true(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_gone(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


@slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_script_leaves_no_process(number, tmp_path):
    (tmp_path / "script.py").write_text(STUCK)  # which has no main guard
    line = [sys.executable, "script.py"]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.DEVNULL) as script:
        try:
            assert comes_true((tmp_path / "pids").exists)
            script.send_signal(number)
            assert script.wait(30) == -number
        finally:
            script.kill()
    pids = (tmp_path / "pids").read_text().split()
    assert comes_true(lambda: all(map(is_gone, pids)), seconds=20)


def test_what_is_unsolved_is_marked_and_never_wins(table):
    table = table.reset_index(drop=True)
    means = summary.geometric_means(table).set_index("method")
    assert means.seconds["own:boastful"] == pytest.approx(30) and means.solved["own:boastful"] == 0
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


def test_a_report_of_the_last_release_compares(table):
    old = qe.load(STORED / "bench-2.json")
    new = table.loc[["auto"]].reset_index(drop=True).assign(**old[["case", "method", "m"]])
    assert old.problems.item() == 2 and set(old.columns) == set(new.columns)
    assert summary.compared(old, new).speedup.item() == old.seconds.item() / new.seconds.item()


def two_balls(sigma):
    return qe.Ball(np.full(6, sigma), 1.0), qe.Ball(np.zeros(6), 1.0)


CALLS = []


def stopping_once(phi, a, b, tol):
    CALLS.append(len(phi))
    if len(phi) == 2 and CALLS.count(2) == 1:
        raise KeyboardInterrupt
    return exact(phi, a, b, tol) if len(phi) == 1 else None


@dataclass
class Configured:
    """As a plain dataclass, it cannot be hashed."""

    version: int | None
    option: int = 0

    def __call__(self, *problem):
        return stopping_once(*problem)


def in_a_notebook(line):
    cell = {"stopping_once": stopping_once}
    exec(f"def solver(*problem):\n    {line}\n    return stopping_once(*problem)", cell)
    cell["solver"].version = 1
    return cell["solver"]


@pytest.mark.parametrize(
    ("first", "second", "problems", "is_kept"),
    [
        (Configured(1), Configured(1), {}, True),
        (Configured(1), Configured(2), {}, False),
        (Configured(1), Configured(1, option=1), {}, False),
        (Configured(None), Configured(None), {}, False),
        (in_a_notebook("x = 1"), in_a_notebook("x = 1"), {}, True),
        (in_a_notebook("x = 1"), in_a_notebook("x = 2"), {}, False),
        (Configured(1), Configured(1), {"sets": two_balls}, False),
        pytest.param(
            *[Configured(1)] * 2, {"ensemble": lambda _, m, n: np.ones((m, n))}, False, marks=slow
        ),
    ],
)
def test_a_stopped_run_keeps_only_what_cannot_have_changed(
    here, tmp_path, first, second, problems, is_kept
):
    CALLS.clear()
    options = SMALL | problems | {"m": [1, 2], "method": first, "out": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        qe.bench(**options)
    saved = qe.load(tmp_path)
    assert saved.m.tolist() == [1] and not saved.attrs["finished"] and saved.attrs["cpu"]
    with pytest.raises(ValueError, match="unfinished benchmark whose seed is 0"):
        qe.bench(**options, seed=1)
    before = CALLS.count(1)
    whole = qe.bench(**options | {"method": second})
    assert (CALLS.count(1) == before) == (whole.seconds[0] == saved.seconds[0]) == is_kept
    assert whole.m.tolist() == [1, 2] and qe.load(tmp_path).to_json() == whole.to_json()


@slow
@pytest.mark.parametrize("kind", ["hull", "box", "ellipsoid"])
def test_the_tuned_peers_prove_their_gaps(here, kind):
    import peers

    pytest.importorskip("highspy")
    methods = [peers.highs, peers.highs_growing, peers.clarabel]
    # At the first σ the images meet, and the margin is zero.
    options = SMALL | {"n": 24, "m": 20 if kind == "box" else 3, "sigma": [1e-3, 30], "sets": kind}
    table = qe.bench(method=methods, **options)
    assert table.converged.tolist() == ([1] if kind == "ellipsoid" else [1, 1, 1])


@slow
def test_the_command_takes_files_and_exports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "import dataclasses, qeclipse_jax as qe\n"
        "print('a banner')\n"
        "SHORT = dataclasses.replace(qe.solvers.SPLITTING, name='$short', max_steps=2)\n"
    )
    suite = ["--n=6", "--m=4", "--sigma=4,16", "--sets=box"]
    line = ["bench", *suite, "--method=dual,mine.py:SHORT,cvxpy:clarabel", "--batch=1", "--json"]
    line += ["--instances=2", "--seed=3", "--seconds=0.001"]
    assert run(line) == 0
    rows = json.loads(capsys.readouterr().out)["results"]
    assert [row["solver"] for row in rows] == ["interior", "own:$short", "cvxpy:clarabel"]
    assert rows[0]["converged"] == rows[2]["converged"] == 1 > rows[1]["converged"]
    assert json.loads(rows[2]["options"])["tol_feas"] == rows[2]["setting"]
    assert rows[2]["version"].startswith("clarabel ") and rows[2]["prepare_seconds"] > 0
    assert run(["bench", "--compare", "qeclipse-bench", "qeclipse-bench"]) == 0
    assert "within the spread" in capsys.readouterr().out
    assert run(["bench", "--method=cvxpy:nonesuch"]) == 2 and "[bench]" in capsys.readouterr().err
    assert (
        run(["sweep", "--n=6", "--m=2", "--sigma=9", "--trials=1", "--method=mine.py:SHORT"]) == 0
    )

    assert run(["bench", *suite, "--export=problems", "--instances=2"]) == 0
    with np.load("problems/box-m-4-001.npz") as file:
        sets = [qe.Box(file[f"{name}_lower"], file[f"{name}_upper"]) for name in "ab"]
        found = qe.margin(file["phi"], *sets)
        assert (
            file["a_kind"] == "Box" and found.lower <= file["lower"] <= file["upper"] <= found.upper
        )


@pytest.mark.parametrize("name", ["sets", "hard"])
def test_a_suite_is_seeded(name):
    first, second = (suites.named_suite(name).cases[-1].round(2, 0, 1).problems[-1] for _ in "12")
    assert np.array_equal(first.phi, second.phi) and first.distance == second.distance > 1


@pytest.mark.parametrize(
    "problems",
    [
        {"sets": "ellipsoid", "n": 10**6},
        {"sets": "hull", "n": 10**10, "m": 1},
        {"sets": "box", "n": 10**6, "m": 10**8},
        {"sets": "ellipsoid", "n": 10**4, "instances": 60_000},
    ],
    ids=str,
)
def test_a_suite_that_cannot_fit_is_refused_at_once(problems, tmp_path):
    with pytest.raises(ValueError, match=r"GiB.*smaller n"):
        qe.bench(**problems, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
