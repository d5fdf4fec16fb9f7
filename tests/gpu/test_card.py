"""Whole sweeps on a real card, beside the CPU's in float64."""

import jax
import pytest

import qeclipse_jax as qe

OPTIMISED = True
pytestmark = pytest.mark.skipif(jax.config.jax_platforms == "cpu", reason="there is no GPU")


@pytest.mark.parametrize(
    "options",
    [
        {"trials": 512},
        {"n": 1024, "m": [300, 1024], "sigma": [1, 4], "trials": 16},
        {"n": 8192, "m": 256, "sigma": [4, 32], "trials": 16, "ensemble": "hadamard"},
        {"n": 8192, "m": 256, "sigma": [4, 32], "trials": 16, "ensemble": "sparse:0.01"},
    ],
    ids=str,
)
def test_brackets_are_true_and_repeat(options):
    card = qe.sweep(**options, device="gpu")
    cpu = qe.sweep(**options, device="cpu", dtype="float64")
    assert card.converged.mean() > 0.999
    assert (card.lower <= cpu.upper).all() and (cpu.lower <= card.upper).all()
    assert card.equals(qe.sweep(**options, device="gpu"))


def test_critical_gaps_agree_with_the_margins():
    gaps = qe.transition(trials=256, device="gpu").sel(delta=1)
    cpu = qe.sweep(trials=256, device="cpu", dtype="float64")
    assert gaps.converged.mean() > 0.999
    assert not ((cpu.sigma > gaps.sigma_star) & (cpu.upper < 1)).any()
    assert not ((cpu.sigma < gaps.sigma_star_lower) & (cpu.lower > 1)).any()
