"""Drafts, padding and the bounded store of programs. `benchmarks/latency.py` has the timings."""

import gc
import io
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import exact_codes
from rich.console import Console
from shapes import pair_problem

import qeclipse_jax as qe
from qeclipse_jax._core import progress
from qeclipse_jax._jax import programs

PAIRS = [
    ("ball", "ball"),
    ("hull", "hull"),
    *(
        pytest.param(kinds, marks=pytest.mark.slow)
        for kinds in [("box", "ellipsoid"), ("sparse", "hull"), ("lowrank", "cube")]
    ),
]


def test_other_shapes_and_dtypes_compile_nothing(compilations):
    rng = np.random.default_rng(0)

    def solve(m, n, dtype):
        phi, center = rng.random((m, n)).astype(dtype), 1 + rng.random(n)
        clouds = [qe.Hull(rng.random((rng.integers(1, 65), n)) + shift) for shift in (0, 2)]
        for result in (qe.margin(phi, qe.Ball(center, 0.5)), qe.margin(phi, *clouds)):
            assert result.converged and (result.z.shape, result.dual.shape) == ((n,), (m,))

    solve(6, 10, "float32")
    compilations.clear()
    for m, n in [(1, 10), (5, 10), (32, 64), (7, 1), (17, 20)]:
        solve(m, n, "float64" if m % 2 else "float32")
    assert not compilations


def test_drawing_fewer_rows_compiles_nothing(compilations):
    key = jax.random.key(0)
    whole = jax.device_get(qe.draw_embedding(key, 64, 9, 0.5))
    compilations.clear()
    for m in (1, 17, 63):
        part = qe.draw_embedding(key, m, 9, 0.5)
        np.testing.assert_array_equal(part.phi, whole.phi[:m])
        np.testing.assert_array_equal(part.dither, whole.dither[:m])
    assert not compilations


@pytest.mark.parametrize("kinds", PAIRS, ids="-".join)
def test_padding_shows_in_no_margin(kinds):
    for distance in (1, 6):
        problem = pair_problem(kinds, np.random.default_rng(0), 5, 8, distance)
        padded = qe.margin(*problem)
        exact = jax.jit(qe.margin)(*problem)
        assert jax.tree.map(jax.typeof, padded).z == jax.tree.map(jax.typeof, exact).z
        assert padded.dual.shape == (5,) and padded.converged == exact.converged
        assert padded.lower <= exact.upper and exact.lower <= padded.upper
        assert np.abs(problem[0] @ padded.z).max() == pytest.approx(float(padded.upper), abs=1e-4)


@pytest.mark.parametrize("kinds", PAIRS[:2], ids="-".join)
@pytest.mark.parametrize("m", [3, 12])
@pytest.mark.slow
def test_padding_moves_no_centre_and_keeps_a_clearance_tight(kinds, m):
    for seed in range(30):
        problem = pair_problem(kinds, np.random.default_rng(seed), m, 8, 2)
        padded = qe.clearance(*problem)
        exact = jax.jit(qe.clearance)(*problem)
        assert padded.converged and exact.converged
        assert padded.value == pytest.approx(float(exact.value), rel=1e-4)


@pytest.mark.parametrize("kinds", PAIRS[:2], ids="-".join)
@pytest.mark.slow
def test_a_search_in_stages_agrees_with_the_whole_program(kinds):
    rng, whole, searched = np.random.default_rng(0), jax.jit(qe.eclipse), 0
    for _ in range(150):
        phi, a, b = pair_problem(kinds, rng, 3, 4, rng.uniform(1.5, 5))
        emb = qe.Embedding(phi, 4 * rng.random(3, "float32"), np.float32(4))
        staged, other = qe.eclipse(emb, a, b), whole(emb, a, b)
        assert not (staged.separated & other.collided) and not (staged.collided & other.separated)
        assert staged.x1.shape == (4,)
        if staged.collided:
            assert (exact_codes(emb, staged.x1) == exact_codes(emb, staged.x2)).all()
        searched += bool(staged.reason > 0 == qe.eclipse(emb, a, b, effort=0).reason)
    assert searched > 3


def test_a_tight_tolerance_is_met_as_without_padding(x64):
    assert qe.margin(np.eye(2), qe.Ball([3.0, 1.0], 0.5), tol=2e-13).converged


def test_the_same_call_gives_the_same_bits(compilations):
    problem = pair_problem(("ball", "ball"), np.random.default_rng(0), 40, 50, 6)
    first = qe.margin(*problem)
    compilations.clear()
    for _ in range(1000):
        assert qe.margin(*problem).upper.item() == first.upper.item()
    assert not compilations


@pytest.mark.slow
def test_the_lengths_of_chunks_change_no_bit_of_the_counts():
    options = {"n": 32, "m": [8, 32], "trials": 300, "keep": "counts", "dtype": "float64"}
    first, *others = (qe.sweep(**options, chunk=chunk) for chunk in (None, None, 3))
    assert all(map(first.equals, others))


def test_constants_inside_jit_and_arrays_on_another_device():
    ball = qe.Ball([3.0, 1.0], 0.5)
    assert jax.jit(lambda: qe.margin(np.eye(2), ball).tau)() == pytest.approx(2.5, rel=1e-5)
    second = jax.devices()[1]
    result = qe.margin(jax.device_put(np.eye(2), second), ball)
    assert result.tau.device == result.z.device == second


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it counts Linux's mappings")
@pytest.mark.slow
def test_programs_that_are_dropped_free_their_mappings():
    def mappings():
        gc.collect()
        return len(Path("/proc/self/maps").read_bytes().splitlines())

    def growth(store, lengths):
        before = mappings()
        for length in lengths:
            store.run(jnp.cumsum, (), (np.ones(length, "f4"),))
        return mappings() - before

    small, large = programs.Programs(2), programs.Programs(20)
    growth(small, range(40, 44))
    assert growth(small, range(44, 56)) < growth(large, range(56, 68)) / 2


def test_a_progress_display_says_when_it_compiles(monkeypatch):
    screen = io.StringIO()
    console = Console(file=screen, force_terminal=True, force_interactive=True, width=100)
    monkeypatch.setattr(progress, "Console", lambda **_: console)
    options = {"n": 7, "m": 3, "sigma": 2, "trials": 2}
    qe.sweep(**options)
    first = screen.tell()
    qe.sweep(**options)
    assert "trials (compiling)" in screen.getvalue()[:first]
    assert "trials" in screen.getvalue()[first:] and "compiling" not in screen.getvalue()[first:]
