"""A sweep's own chunk, as it is compiled for the card, beside the CPU's sweep in float64."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from rehearsal.card import h100
from rehearsal.translation import rehearsed
from shapes import make, pair_problem

import qeclipse_jax as qe
from qeclipse_jax._jax.exported import traced_once
from qeclipse_jax._jax.options import compiler_options
from qeclipse_jax.runs import devices, runner
from qeclipse_jax.runs.program import run_chunk
from qeclipse_jax.sensors.ensembles import ENSEMBLES
from qeclipse_jax.theory import projections

pytestmark = pytest.mark.usefixtures("cache_folder")
GRID = {"n": 16, "m": [4, 12], "sigma": [1, 8], "delta": [1, 8], "trials": 32, "seed": 2}


def on_the_card(monkeypatch, run=qe.sweep, **options):
    def compile_chunk(observable, inputs, *_):
        def call(inputs, chunk):
            leaves, structure = jax.tree.flatten((inputs, chunk))

            def flat(*leaves):
                return run_chunk(observable, *jax.tree.unflatten(structure, leaves))

            stored = traced_once(flat, leaves, h100(), name=str(structure))
            assert stored is not flat
            return rehearsed(stored, compiler_options("gpu"))(*leaves)

        call.is_fused = False
        compiled_for.append(inputs)
        return call

    compiled_for = []
    with monkeypatch.context() as patch:
        patch.setattr(runner, "compile_chunk", compile_chunk)
        patch.setattr(devices, "local_devices", lambda _: jax.devices()[:1])
        ds = run(**options, vectorize=True, chunk=options["trials"])  # so it is called once
    assert compiled_for and all(inputs.vectorize for inputs in compiled_for)
    return ds


def assert_brackets_meet(card, cpu):
    assert card.converged.mean() > 0.97
    assert (card.lower <= cpu.upper).all() and (cpu.lower <= card.upper).all()


@pytest.mark.parametrize("ensemble", ENSEMBLES)
def test_each_ensemble_with_and_without_eclipse(ensemble, monkeypatch):
    options = GRID | {"ensemble": ensemble}
    cpu = qe.sweep(**options, eclipse=True, dtype="float64")
    assert_brackets_meet(on_the_card(monkeypatch, **options), cpu)

    card = on_the_card(monkeypatch, **options, eclipse=True)
    assert_brackets_meet(card, cpu)
    assert not (card.separated & cpu.collided).any() and not (card.collided & cpu.separated).any()
    assert (card.separated | card.collided).mean() > 0.98
    assert card.collided.any() and (card.separated & (card.upper < card.delta)).any()


def test_the_reference_grid_and_its_counts(monkeypatch):
    cpu = qe.sweep(trials=32, dtype="float64")
    assert_brackets_meet(on_the_card(monkeypatch, trials=32), cpu)
    counts = on_the_card(monkeypatch, trials=32, keep="counts")
    assert not counts.count_unconverged.any()
    for name in ("count_above", "count_positive"):  # their coordinates name different dtypes
        assert counts[name].variable.equals(cpu[name].variable)
    assert (abs(counts.tau_min - cpu.tau_min) < 4e-5 * (cpu.sigma + 2)).all()


def test_a_float64_sweep_brackets_the_orthogonal_rows_that_it_replays(monkeypatch, x64):
    options = GRID | {"ensemble": "orthogonal", "dtype": "float64", "direction": "axis"}
    card = on_the_card(monkeypatch, **options).sel(m=12, sigma=8)
    for trial in range(8):
        emb, a, b = qe.replay(card, m=12, sigma=8, trial=trial)
        replayed = qe.margin(emb.phi, a, b, tol=1e-12)
        assert card.lower[trial] <= np.array(replayed.upper)
        assert card.upper[trial] >= np.array(replayed.lower)


@pytest.mark.parametrize("options", [{}, {"ensemble": "hadamard", "m": [4, 64], "noise": 0.25}])
def test_a_transition(options, monkeypatch):
    card = on_the_card(monkeypatch, qe.transition, **options, trials=32)
    cpu = qe.transition(**options, trials=32, dtype="float64")
    assert card.converged.all()
    assert (card.sigma_star_lower <= cpu.sigma_star).all()
    assert (cpu.sigma_star_lower <= card.sigma_star).all()


@pytest.mark.parametrize(
    "kinds",
    [("box", "sparse"), ("lowrank", "cube"), ("ball", "ball"), ("hull", "hull", "hull")],
    ids="-".join,
)
def test_a_transition_of_sets(kinds, monkeypatch):
    rng = np.random.default_rng(0)
    sets = [make(kind, rng, rng.standard_normal(16)) for kind in kinds]
    options = {"sets": sets, "m": [4, 12], "trials": 8, "predict": False}
    card = on_the_card(monkeypatch, qe.transition, **options)
    cpu = qe.transition(**options)
    assert card.converged.all()
    assert (card.distance_star_lower <= cpu.distance_star).all()
    assert (cpu.distance_star_lower <= card.distance_star).all()


@pytest.mark.parametrize("kinds", [("hull", "sparse"), ("lowrank", "box")], ids="-".join)
def test_the_prediction_for_sets(kinds, monkeypatch):
    _, *sets = pair_problem(kinds, np.random.default_rng(0), m=1, n=16, distance=6)
    cpu = qe.theory.critical_measurements(sets=sets, delta=1)
    programs = {}

    def run(function, _, arguments):
        leaves, structure = jax.tree.flatten(arguments)

        def flat(*leaves):
            return function(*jax.tree.unflatten(structure, leaves))

        return programs.setdefault(function, rehearsed(flat, compiler_options("gpu")))(*leaves)

    monkeypatch.setattr(projections, "PROGRAMS", SimpleNamespace(run=run))
    assert qe.theory.critical_measurements(sets=sets, delta=1) == pytest.approx(cpu, rel=1e-2)
    assert len(programs) == 2


def test_two_balls_through_sets(monkeypatch):
    def sets(sigma):
        return qe.Ball(np.linspace(0, sigma, 16), 1), qe.Ball(np.zeros(16), 0.5)

    options = GRID | {"sets": sets}
    assert_brackets_meet(on_the_card(monkeypatch, **options), qe.sweep(**options, dtype="float64"))


def test_many_balls(monkeypatch):
    options = GRID | {"classes": 5}
    assert_brackets_meet(on_the_card(monkeypatch, **options), qe.sweep(**options, dtype="float64"))


def test_noise_and_a_period(monkeypatch):
    options = GRID | {"quantiser": "modulo:3", "noise": 0.25, "delta": [4, 8]}
    cpu = qe.sweep(**options, dtype="float64")
    card = on_the_card(monkeypatch, **options)
    assert not (card.separated & cpu.collided).any() and not (card.collided & cpu.separated).any()
    assert card.separated.any() and card.collided.any()


@pytest.mark.parametrize(
    "unformed",
    [
        {"n": 400, "m": 300, "sampler": "lazy"},
        *({"n": 8192, "m": 256, "ensemble": x} for x in ("hadamard", "circulant", "sparse:0.01")),
    ],
    ids=str,
)
def test_a_matrix_that_is_never_formed(unformed, monkeypatch):
    options = unformed | {"sigma": [4, 32], "trials": 4}
    card, cpu = on_the_card(monkeypatch, **options), qe.sweep(**options)
    assert card.converged.all() and card.tau.max() > 1
    if "sampler" in options:  # rounding may lead two lazy solves to reveal other matrices
        np.testing.assert_allclose(card.tau, cpu.tau, rtol=1e-3)
    else:
        assert_brackets_meet(card, cpu)
