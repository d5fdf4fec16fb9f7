"""The kernels' own tests, with their programs compiled for the card."""

import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from eclipses import test_eclipse, test_set_eclipse
from exact import rational
from margins import test_clearance, test_many, test_pairs, test_proof
from oracles import wide
from rehearsal.card import compiled_for_h100
from rehearsal.translation import rehearsed
from shapes import pair_problem, stack

import qeclipse_jax as qe
from qeclipse_jax._jax import programs
from qeclipse_jax.margins import calls

OPTIMISED = True


def rehearsed_program(function, static, *_):
    return rehearsed(partial(function, *static))


class OnTheCard(programs.Programs):
    def kept(self, _, *key):
        return super().kept(rehearsed_program, *key)


ON_THE_CARD = OnTheCard(32)


@pytest.fixture
def every_margin(monkeypatch):
    """Below the conversion of its arguments, so that `margin` still takes them as given."""
    monkeypatch.setattr(calls, "PROGRAMS", ON_THE_CARD)


@pytest.mark.parametrize("terms", ["one_sign", "pixels", "cancelling", "swallowed", "graded"])
def test_hostile_sums(terms, dtype, every_margin):
    test_proof.test_hostile_sums(getattr(test_proof, terms), 4096, 4, dtype)


def test_every_scale(dtype, every_margin):
    test_proof.test_every_scale(dtype)


def test_float64_input_with_x64_off(every_margin):
    test_proof.test_float64_input_with_x64_off()


def test_certificates_prove_their_brackets(dtype):
    test_proof.check_certificates(rehearsed(jax.vmap(test_proof.margin_by("dual"))), dtype)


def test_margins_of_a_hull_and_a_sparse_ball(monkeypatch):
    monkeypatch.setattr(test_pairs, "batched", rehearsed(jax.vmap(qe.margin)))
    test_pairs.test_every_pair_against_clarabel(("hull", "sparse"))
    test_pairs.test_every_pair_far_out_at_any_scale(("hull", "sparse"), "float32")


def test_eclipses_of_balls():
    cases = test_eclipse.draw_cases(400, 4, 4, "float32")
    verdicts = rehearsed(jax.vmap(qe.eclipse))(*cases)
    for case, verdict in test_eclipse.each((cases, verdicts)):
        if verdict.collided:
            test_eclipse.check_witness(*case, verdict)
        elif verdict.separated:
            assert test_eclipse.brute_force(*case, enough=2e-4) < 0
    assert (verdicts.separated | verdicts.collided).mean() > 0.99
    assert set(verdicts.reason.tolist()) >= set(qe.Reason) - {qe.Reason.UNDECIDED}


def test_eclipses_under_a_period_are_those_of_the_cpu():
    emb, a, b = test_eclipse.draw_cases(400, 12, 12, "float32")
    emb = replace(emb, quantiser=qe.quantisers.Modulo(1))
    on_the_card = rehearsed(jax.vmap(qe.eclipse))(emb, a, b)
    on_the_cpu = jax.jit(jax.vmap(qe.eclipse))(emb, a, b)
    assert not (on_the_card.separated & on_the_cpu.collided).any()
    assert not (on_the_card.collided & on_the_cpu.separated).any()
    assert (on_the_card.separated | on_the_card.collided).mean() > 0.99
    assert (on_the_card.reason == qe.Reason.BRANCHING).any()


def test_eclipses_of_a_hull_and_an_ellipsoid(monkeypatch):
    monkeypatch.setattr(test_set_eclipse, "batched", rehearsed(jax.vmap(qe.eclipse)))
    test_set_eclipse.test_against_brute_force(("hull", "ellipsoid"))


def test_clearances():
    rng, clearance = np.random.default_rng(0), rehearsed(test_clearance.value)
    for distance, delta in ((1, 0.0), (1, 0.3), (6, 0.3)):
        problem = pair_problem(("ball", "ball"), rng, 6, 12, distance)
        found = clearance(*problem, np.float32(delta))[1]
        assert found.converged
        assert test_clearance.grown_margin(*problem, float(found.lower) * (1 - 1e-5)) > delta
        assert test_clearance.grown_margin(*problem, float(found.upper)) <= delta + 1e-7


def test_separation_ratios():
    rng = np.random.default_rng(0)
    problems = [pair_problem(("ball", "ball"), rng, 6, 12, distance) for distance in (1, 3, 6)]
    found = rehearsed(jax.vmap(qe.separation_ratio))(*stack(problems))
    assert found.converged.all()
    for problem, lower, upper in zip(problems, *wide(found.lower, found.upper), strict=True):
        assert test_clearance.grown_margin(*problem, lower) > lower - 1e-7
        assert test_clearance.grown_margin(*problem, upper) < upper + 1e-7


def test_the_ratios_of_masked_hulls_and_a_margin_within_a_model_are_those_of_the_cpu():
    def brackets(phi, points):
        hulls = [qe.Hull(points, mask=np.arange(12) % 3 == label) for label in range(3)]
        ratios = qe.separation_ratio(phi, hulls)
        within = qe.margin(phi, qe.Intersection(qe.Ball(points[0], 1.0), qe.Box(2.5, np.inf)))
        return (ratios.pairwise, within.lower), (ratios.pairwise_upper, within.upper)

    phi, points = np.split(np.random.default_rng(0).random((18, 5), "f4"), [6])
    lower, upper = map(np.hstack, rehearsed(brackets)(phi, points + 2))
    cpu_lower, cpu_upper = map(np.hstack, jax.jit(brackets)(phi, points + 2))
    assert (lower <= cpu_upper).all() and (cpu_lower <= upper).all()
    assert np.allclose(lower, upper, rtol=1e-4)


def test_a_list_of_balls():
    classes = test_many.balls(test_many.CENTERS.astype("float32"), np.float32(0.4))
    result = rehearsed(qe.margin)(test_many.PHI, classes)
    assert result.converged and result.lower > 0
    test_many.check_certificates(test_many.PHI, classes, result)


def test_batches_call_only_batched_routines():
    """cuSOLVER takes the SVDs of a batch one at a time, if a side exceeds 32."""
    phi = np.random.default_rng(0).standard_normal((3, 16, 256), "f4")
    ball = qe.Ball(np.ones(256, "f4"), np.float32(1))
    low_rank = qe.LowRankBall(ball.center, ball.radius, rank=1, shape=(4, 64))
    for kernel, one in ((qe.clearance, ball), (qe.margin, low_rank)):
        batched = jax.vmap(kernel, (0, None))
        routines = re.findall(
            r"cusolver_([a-z]+)", compiled_for_h100(batched, (phi, one)).as_text()
        )
        assert routines and set(routines) <= {"potrf", "syevd"}
        assert rehearsed(batched)(phi, one).converged.all()


@pytest.mark.parametrize("ensemble", ["gaussian", "hadamard", "circulant"])
def test_codes(ensemble):
    """Cells this narrow are far below the rounding of a product in float32."""
    emb = qe.draw_embedding(jax.random.key(0), 12, 40, 2.0**-16, ensemble)
    x = np.random.default_rng(0).random((50, 40), "f4")
    positions = (rational(x) @ rational(emb.phi).T + rational(emb.dither)) * 2**16
    assert rehearsed(qe.Embedding.codes)(emb, x).tolist() == (positions // 1).tolist()
