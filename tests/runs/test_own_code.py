"""A user's code is known by what it computes, in a process and in a folder."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qeclipse_jax as qe
from qeclipse_jax._jax.fingerprints import Fingerprint
from qeclipse_jax.runs.runner import Runner
from qeclipse_jax.runs.storage import code
from qeclipse_jax.runs.storage.last_bits import differ_by_rounding, digest, last_bits
from qeclipse_jax.trials.describe import describe_sweep

GRID = {"n": 4, "m": 4, "sigma": 50, "progress": False}
NOTEBOOK = SimpleNamespace()  # the globals that the code below reads


@pytest.fixture(autouse=True)
def first_values():
    vars(NOTEBOOK).update(chance=0.0, radius=0.5, steps=3, edge=0.5, gain=1.0)


def flaky(key, m, n):
    matrix_key, fault_key = jax.random.split(key)
    works = jax.random.uniform(fault_key) >= NOTEBOOK.chance
    return jnp.where(works, jax.random.normal(matrix_key, (m, n)), 0)


@dataclass(frozen=True)
class Amplified(qe.ensembles.Ensemble):
    name = "amplified"

    def draw(self, words, m, n):
        return NOTEBOOK.gain * qe.ensembles.normal_draws(words, m, n)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Round:
    center: jax.Array

    def support(self, direction):
        return direction @ self.center + NOTEBOOK.radius * jnp.linalg.norm(direction)

    def project(self, x):
        offset = x - self.center
        return self.center + offset / jnp.maximum(jnp.linalg.norm(offset) / NOTEBOOK.radius, 1)


def round_and_point(sigma):
    return Round(np.array([sigma, 0.0, 0, 0])), qe.Ball(np.zeros(4), 0.0)


def counting(problem):
    return qe.solvers.Best.first(problem)._replace(steps=jnp.int32(NOTEBOOK.steps))


def counting_answer(state):
    weights, _ = qe.solvers.DUAL.solve.answer(state)
    return weights, jnp.int32(NOTEBOOK.steps)


COUNTING = qe.solvers.Solver("mine", counting)
COUNTING_GRAM = qe.solvers.Solver("mine", replace(qe.solvers.DUAL.solve, answer=counting_answer))


class Ternary(qe.quantisers.Quantiser):
    def edges(self):
        return [-NOTEBOOK.edge, NOTEBOOK.edge]


@pytest.mark.slow
def test_a_sensor_that_starts_to_fail():
    balls = qe.Ball(np.full(4, 50.0), 1), qe.Ball(np.zeros(4), 1)
    ask = {"m": 4, "delta": 1, "ensemble": flaky, "trials": 2000, "progress": False}
    assert qe.failure_probability(*balls, **ask).high < 0.002
    NOTEBOOK.chance = 0.1
    found = qe.failure_probability(*balls, **ask)
    assert 0.07 < found.low < 0.1 < found.high < 0.13


def test_a_subclass_of_ensemble_is_drawn_anew():
    before = qe.draw_embedding(jax.random.key(0), 3, 4, 1.0, Amplified()).phi
    NOTEBOOK.gain = 2.0
    after = qe.draw_embedding(jax.random.key(0), 3, 4, 1.0, Amplified()).phi
    np.testing.assert_array_equal(after, 2 * before)


def test_a_set_that_grows():
    ball = Round(np.array([3.25, 0.0]))
    key = jax.random.key(0)
    assert qe.margin(np.eye(2), ball).tau == pytest.approx(2.75, rel=1e-4)
    width = qe.theory.mean_width(key, ball).value
    NOTEBOOK.radius = 3.0
    assert qe.margin(np.eye(2), ball).tau == pytest.approx(0.25, abs=1e-4)
    assert qe.theory.mean_width(key, ball).value == pytest.approx(6 * float(width), rel=1e-4)


@pytest.mark.slow
def test_a_set_that_grows_in_a_list_and_in_sweeps(tmp_path):
    classes = [*round_and_point(4), Round(np.full(4, 99.0))]
    runs = []
    for NOTEBOOK.radius in (0.5, 3.0):
        assert qe.margin(np.eye(4), classes).tau == pytest.approx(4 - NOTEBOOK.radius, abs=1e-3)
        out = tmp_path / str(NOTEBOOK.radius)
        runs.append(qe.sweep(**GRID, sets=round_and_point, trials=3, out=out))
    assert (runs[1].upper < runs[0].lower).all()


@pytest.mark.parametrize("solver", [COUNTING, COUNTING_GRAM])
def test_a_solver_that_changes(solver):
    for NOTEBOOK.steps in (3, 5):
        assert qe.margin(np.eye(2), qe.Ball([3.0, 1], 1), method=solver).steps == NOTEBOOK.steps


def test_a_gram_iteration_that_changes_between_sweeps():
    for NOTEBOOK.steps in (3, 5):
        assert (qe.sweep(**GRID, trials=2, method=COUNTING_GRAM).steps == NOTEBOOK.steps).all()


def test_a_quantiser_that_changes():
    emb = qe.Embedding([[1.0]], [0.0], 1.0, quantiser=Ternary())
    assert emb.codes([1.0]) == 2
    NOTEBOOK.edge = 1.5
    assert emb.codes([1.0]) == 1


CHANGES = {
    "ensemble": ({"ensemble": flaky}, "chance", 1e-9),
    "subclass": ({"ensemble": Amplified()}, "gain", 1.001),
    "sets": ({"sets": round_and_point, "method": COUNTING}, "radius", 0.501),
    "method": ({"method": COUNTING}, "steps", 4),
    "gram": ({"method": COUNTING_GRAM}, "steps", 4),
    "quantiser": ({"quantiser": Ternary()}, "edge", 0.6),
    "measure": ({"measure": lambda emb, a, b: {"x": NOTEBOOK.gain * emb.delta}}, "gain", 1.001),
}


@pytest.mark.parametrize(
    "kind", ["ensemble", *(pytest.param(k, marks=pytest.mark.slow) for k in list(CHANGES)[1:])]
)
def test_a_folder_holds_one_version_of_the_code(kind, tmp_path):
    options, name, value = CHANGES[kind]
    qe.sweep(**GRID, **options, trials=2, out=tmp_path)
    assert qe.sweep(**GRID, **options, trials=3, out=tmp_path).trial.size == 3
    setattr(NOTEBOOK, name, value)
    with pytest.raises(ValueError, match="holds another sweep"):
        qe.sweep(**GRID, **options, trials=4, out=tmp_path)
    assert qe.load(tmp_path).trial.size == 3


@pytest.mark.parametrize("keep", ["all", pytest.param("counts", marks=pytest.mark.slow)])
def test_after_an_upgrade_the_saved_trials_vouch_for_the_code(keep, tmp_path, monkeypatch):
    def rewritten(key, m, n):  # as another version of JAX might trace it
        return flaky(key, m, n) + 0

    rewritten.__name__ = flaky.__name__
    options = GRID | {"out": tmp_path, "keep": keep}
    qe.sweep(**options, ensemble=flaky, trials=100)
    monkeypatch.setattr(code, "__version__", "99")
    NOTEBOOK.chance = 0.1
    with pytest.raises(ValueError, match="come out otherwise now, so ensemble has changed"):
        qe.sweep(**options, ensemble=rewritten, trials=101)
    NOTEBOOK.chance = 0.0
    assert qe.sweep(**options, ensemble=rewritten, trials=101).trials == 101
    claim = json.loads((tmp_path / "settings.json").read_text())
    assert claim["settings"]["fingerprints"]["ensemble"].endswith("-99")


@pytest.mark.slow
def test_after_an_upgrade_every_saved_trial_is_checked(tmp_path, monkeypatch):
    options = GRID | {"out": tmp_path, "ensemble": flaky}
    NOTEBOOK.chance = 0.002
    faulty = np.flatnonzero(qe.sweep(**GRID, ensemble=flaky, trials=900).tau == 0)
    assert 128 < faulty[0] < 900  # so that the first trials show no change
    NOTEBOOK.chance = 0.0
    qe.sweep(**options, trials=900)
    monkeypatch.setattr(code, "__version__", "99")
    NOTEBOOK.chance = 0.002
    with pytest.raises(ValueError, match="come out otherwise now"):
        qe.sweep(**options, trials=900)


def nudged(array, ulps):
    return (array.view(f"i{array.itemsize}") + ulps).astype(f"i{array.itemsize}").view(array.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_file_ignores_the_last_bits_of_each_entry_and_nothing_more(dtype):
    rng = np.random.default_rng(0)
    stored = (rng.standard_normal(300) * 10.0 ** rng.integers(-30, 30, 300)).astype(dtype)
    special = np.array([0, np.inf, -np.inf, np.nan, 3], dtype)
    there = digest([stored, special]), last_bits([stored, special], dtype)

    def is_same(*arrays):
        return differ_by_rounding(arrays, dtype, *there, most=np.inf)

    moved = nudged(stored, rng.integers(-7, 8, 300))
    assert is_same(moved, special)
    for entry in range(300):
        for ulps in (-16, 16, 32, 2**20):
            edited = moved.copy()
            edited[entry] = nudged(stored, ulps)[entry]
            assert not is_same(edited, special)
    assert not is_same(stored[::-1], special)
    assert not is_same(stored, np.nan_to_num(special, nan=np.nan))
    assert not is_same(stored, np.array([0, np.inf, -np.inf, np.nan, 3 + 1e-9]))


def in_a_box(low):
    model = qe.Box([low, -1e9], np.inf)
    return qe.Intersection(qe.Ball([3.0, 0], 2), model), qe.Ball([0.0, 0], 1)


def far_pair(distance, dtype=float):
    return [qe.Ball(np.array([x, 0], dtype), 1) for x in (0, 1e6, 1e6 + distance)]


def huge_pair(radius):
    return qe.Ball([0.0, 0], radius), qe.Ball([2e6 + 1, 0], 1e6)


def with_a_far_point(height):
    return qe.Hull([[3.0, height], [1e12, 0]]), qe.Ball([0.0, 0], 1)


def is_same_sweep(before, after):
    stored, given = (
        code.OwnCode.of(describe_sweep(sets=lambda _, sets=sets: sets, m=4, sigma=1))
        for sets in (before, after)
    )
    return given.compared(stored.stamp)["sets"]


@pytest.mark.parametrize(
    ("sets", "before", "after"),
    [
        (in_a_box, 3, 0),
        (far_pair, 3, 2),
        (partial(far_pair, dtype="float32"), 2.0625, 2),  # which are neighbours in float32
        (huge_pair, 1e6 + 0.5, 1e6 + 1),
        (with_a_far_point, 1e-9, 2e-9),
        (with_a_far_point, 1, 1 + 1e-9),
    ],
)
def test_no_large_number_hides_an_edit_of_a_set(sets, before, after):
    assert is_same_sweep(sets(before), sets(after)) is False
    assert is_same_sweep(sets(before), sets(before))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_shards_whose_last_bits_differ_are_assembled(dtype, tmp_path):
    def sets(ulps):
        center = nudged(np.array([3, 0.1, -2, 1e-9], dtype), ulps)
        return lambda _: (qe.Ball(center, 1.0), qe.Ball(np.zeros(4), 1.0))

    options = GRID | {"out": tmp_path, "trials": 4}
    first = qe.sweep(**options, sets=sets(0), shard=(0, 2))
    qe.sweep(**options, sets=sets(3), shard=(1, 2))
    parts = {file: file.stat().st_mtime_ns for file in (tmp_path / "parts").iterdir()}
    qe.sweep(**options, sets=sets(-2), shard=(1, 2))  # it finds its trials, and saves none
    assert parts == {file: file.stat().st_mtime_ns for file in (tmp_path / "parts").iterdir()}
    assert qe.sweep(**options, sets=sets(-2)).settings == first.settings

    entry = {"m": 4, "sigma": 50, "trial": 3}
    assert qe.replay(qe.load(tmp_path), **entry, sets=sets(1))[1].radius == 1
    with pytest.raises(ValueError, match="computes something else"):
        qe.replay(qe.load(tmp_path), **entry, sets=sets(32))
    with pytest.raises(ValueError, match="computes something else"):
        qe.sweep(**options, sets=sets(32))


def on_the_host(key, m, n):
    chance = NOTEBOOK.chance  # the callback captures it, so a program that is reused has the old

    def draw(matrix, fault):
        return np.where(fault >= chance, matrix, 0).astype("float32")

    matrix_key, fault_key = jax.random.split(key)
    matrix = jax.random.normal(matrix_key, (m, n))
    fault = jax.random.uniform(fault_key)
    return jax.pure_callback(draw, matrix, matrix, fault, vmap_method="sequential")


@pytest.mark.slow
def test_a_callback_is_reused_only_under_a_version(tmp_path, monkeypatch):
    options = GRID | {"out": tmp_path, "ensemble": on_the_host}
    with pytest.raises(ValueError, match="could never be assembled"):
        qe.sweep(**options, trials=40, shard=(0, 2))
    assert qe.sweep(**options, trials=40).p_bar == 1
    NOTEBOOK.chance = 0.1
    with pytest.raises(ValueError, match=r"cannot be read.*`version`"):
        qe.sweep(**options, trials=41)

    monkeypatch.setattr(on_the_host, "version", 1, raising=False)
    written_in_jax = qe.sweep(**GRID, ensemble=flaky, trials=41).p_bar
    assert written_in_jax < 1
    qe.sweep(**options, trials=40, overwrite=True)
    assert qe.sweep(**options, trials=41).p_bar == written_in_jax
    on_the_host.version = 2
    with pytest.raises(ValueError, match="another version"):
        qe.sweep(**options, trials=42)


def test_a_callback_runs_on_one_cpu_device():
    """On two devices and two cores, a callback that is given a large Φ never returns."""

    def device_count(ensemble):
        runner = Runner.of(describe_sweep(n=8, m=2, sigma=2, ensemble=ensemble), trials=8)
        return len(runner.placement.devices)

    assert (device_count(flaky), device_count(on_the_host)) == (2, 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RoundOnTheHost(Round):
    def support(self, direction):
        radius = NOTEBOOK.radius
        length = jnp.linalg.norm(direction)
        reach = jax.pure_callback(lambda x: radius * x, length, length, vmap_method="expand_dims")
        return direction @ self.center + reach


def calling_back(problem):
    steps = jax.pure_callback(partial(np.int32, NOTEBOOK.steps), jnp.int32(0))
    return qe.solvers.Best.first(problem)._replace(steps=steps)


def test_a_set_or_a_solver_with_a_callback_needs_a_version(monkeypatch):
    def sets(sigma):
        return [RoundOnTheHost(np.array([k * sigma, 0.0])) for k in range(3)]

    def unversioned(**own):
        experiment = describe_sweep(m=2, sigma=[2, 3], **own)
        experiment.inputs()  # which stacks the sets of both σ, and so needs them to be alike
        return code.OwnCode.of(experiment).unversioned

    solver = qe.solvers.Solver("mine", calling_back)
    assert unversioned(sets=sets) == ["sets"] and unversioned(method=solver) == ["method"]
    monkeypatch.setattr(RoundOnTheHost, "version", "a", raising=False)
    monkeypatch.setattr(calling_back, "version", 0, raising=False)
    assert unversioned(sets=sets) == unversioned(method=solver) == []


@pytest.mark.parametrize(
    "make",
    [
        float,
        str,
        partial(np.full, 2),
        jax.random.key,
        lambda k: {"k": [k]},
        lambda k: pd.Series([k]),
    ],
)
def test_a_callback_counts_by_what_it_has_captured(make):
    def fingerprint(captured):
        def call(x):
            return jax.pure_callback(lambda y: (captured, y)[1], x, x)

        return Fingerprint.of(jax.make_jaxpr(call)(jnp.ones(2)))

    one = make(1)
    assert len({fingerprint(one), fingerprint(one), fingerprint(make(2))}) == 2


def test_a_program_is_not_reused_after_its_callback_has_changed():
    solver = qe.solvers.Solver("mine", calling_back)
    for NOTEBOOK.steps in (3, 5):
        assert qe.margin(np.eye(2), qe.Ball([3.0, 1], 1), method=solver).steps == NOTEBOOK.steps


ON_ANOTHER_MACHINE = """
import sys, jax, qeclipse_jax as qe
mixing = jax.random.normal(jax.random.key(1), (64, 64)) / 8
ensemble = lambda key, m, n: jax.random.normal(key, (m, n)) @ mixing
sets = lambda sigma: (qe.Ball(sigma * mixing[0], 1.0), qe.Ball(mixing[1], 1.0))
own = {"ensemble": ensemble, "sets": sets}
ds = qe.sweep(**own, m=32, sigma=9, trials=int(sys.argv[2]), out=sys.argv[1])
qe.replay(ds, **own, m=32, sigma=9, trial=0)
"""


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it names x86's instruction sets")
@pytest.mark.slow
def test_a_folder_resumes_and_replays_on_another_instruction_set(tmp_path):
    for trials, flags in (("2", ""), ("4", "--xla_cpu_max_isa=AVX")):
        command = [sys.executable, "-c", ON_ANOTHER_MACHINE, tmp_path, trials]
        subprocess.run(command, env=os.environ | {"XLA_FLAGS": flags}, check=True)
    assert qe.load(tmp_path).trial.size == 4


def test_a_matrix_is_no_ensemble():
    with pytest.raises(ValueError, match=r"lambda key, m, n: phi\[:m\]"):
        qe.sweep(**GRID, ensemble=np.eye(4))
