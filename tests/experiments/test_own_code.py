"""A user's code is known by what it computes, in a process and in a folder."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qeclipse_jax as qe
from qeclipse_jax._jax import fingerprints
from qeclipse_jax._jax.fingerprints import Fingerprint, same_code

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
    monkeypatch.setattr(fingerprints, "__version__", "99")
    NOTEBOOK.chance = 0.1
    with pytest.raises(ValueError, match="come out otherwise now, so ensemble has changed"):
        qe.sweep(**options, ensemble=rewritten, trials=101)
    NOTEBOOK.chance = 0.0
    assert qe.sweep(**options, ensemble=rewritten, trials=101).trials == 101
    claim = json.loads((tmp_path / "settings.json").read_text())
    assert claim["settings"]["fingerprints"]["ensemble"].endswith("-99")


def test_a_file_ignores_the_last_bits_and_nothing_more():
    rng = np.random.default_rng(0)

    def text(matrix, chance):
        return Fingerprint.of(matrix, np.float32(chance)).text("float32")

    for _ in range(50):
        matrix = rng.standard_normal((100, 100), "f4")
        moved = matrix + rng.integers(-2, 3, matrix.shape).astype("f4") * np.spacing(matrix)
        assert Fingerprint.of(matrix) != Fingerprint.of(moved)
        assert same_code(text(matrix, 1e-9), text(moved, 1e-9))
        assert not same_code(text(matrix, 1e-9), text(matrix, 1.001e-9))
        assert not same_code(text(matrix, 1), text(matrix.T, 1))
        moved[3, 4] += 0.01
        assert not same_code(text(matrix, 1), text(moved, 1))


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
