"""Sweeps of balls against rational arithmetic, near ties and with the optimiser on.

The engine for balls has allowances for rounding beside those of `margins/proof.py`. Random inputs
never come near them, so each case here is built to give a false answer if its allowance is removed.
"""

from fractions import Fraction
from itertools import combinations, product

import numpy as np
import pytest
from exact import rational, root

import qeclipse_jax as qe

OPTIMISED = True


def interval(row, ball):
    """The middle of a ball's image under one row, and bounds on half of its length."""
    radius = Fraction(float(ball.radius))
    return row @ rational(ball.center), [radius * length for length in root(row @ row)]


def least_margin(row, balls):
    """Bounds on it that are closer than any rounding. Under one row it has a closed form."""
    pairs = list(combinations([interval(row, ball) for ball in balls], 2))

    def least(end):
        return min(abs(a - b) - a_reach[end] - b_reach[end] for (a, a_reach), (b, b_reach) in pairs)

    return max(least(1), 0), max(least(0), 0)


def beads(sigma, origin=0.0):
    """Equal gaps along one line, so that all neighbours tie under every Φ."""
    step = (sigma + 2) * np.array([0.7, -0.3, 0.2, 0.1])
    return [qe.Ball(origin + k * step, 0.05) for k in range(6)]


def one_bead_out_of_step(sigma):
    """The centres at σ = 1 are nearly a multiple of those at σ = 3, but one pair is nearer."""
    *others, last = beads(sigma)
    shrinkage = 1 - 5e-5 if sigma == 1 else 1
    return [*others, qe.Ball(shrinkage * last.center, last.radius)]


def uneven_beads_far_from_the_first_class(sigma):
    """Images are taken relative to the first centre, and their rounding exceeds the unevenness."""
    far = qe.Ball((sigma + 2) * np.full(4, 1e9 / 3), 0.05)
    stretched = [(1 + 1e-9 * k) * bead.center for k, bead in enumerate(beads(sigma))]
    return [far, *(qe.Ball(center, 0.05) for center in stretched)]


def two_beads_off_their_line(sigma):
    """They leave it by less than the tolerance, and by more than any rounding."""
    first, second, *_ = beads(sigma)
    swerve = np.array([3e-12, 0, 0, 0]) if sigma == 1 else 0
    return [first, qe.Ball(second.center + swerve, second.radius)]


@pytest.mark.parametrize(
    ("sets", "sigmas"),
    [
        pytest.param(one_bead_out_of_step, [1, 3], marks=pytest.mark.slow),
        (uneven_beads_far_from_the_first_class, [1]),
        (two_beads_off_their_line, [1, 3]),
    ],
)
def test_brackets_of_balls_hold_at_near_ties(sets, sigmas):
    ds = qe.sweep(sets=sets, m=1, sigma=sigmas, trials=24, dtype="float64")
    assert ds.converged.all() and (ds.lower > 0).mean() > 0.8
    for sigma, trial in product(sigmas, range(24)):
        emb, *balls = qe.replay(ds, m=1, sigma=sigma, trial=trial, sets=sets)
        low, high = least_margin(rational(emb.phi[0]), balls)
        entry = ds.sel(m=1, sigma=sigma, trial=trial)
        assert Fraction(entry.lower.item()) <= low and high <= Fraction(entry.upper.item())


def codes_reached(emb, ball):
    """Under one row and a period of 2."""
    middle, (_, reach) = interval(rational(emb.phi[0]), ball)
    dither, delta = Fraction(float(emb.dither[0])), Fraction(float(emb.delta))
    first, last = ((middle + sign * reach + dither) // delta for sign in (-1, 1))
    return {cell % 2 for cell in range(first, last + 1)}


@pytest.mark.slow
def test_verdicts_hold_for_the_replayed_balls_at_near_ties():
    """The balls lie 10⁵ cells out, where rounding a centre moves it by a hundredth of a cell."""
    sigma, trials = 6e5 + 1 / 16, 1500
    options = {"n": 2, "m": 1, "radii": (0.05, 0.05), "delta": 1.3, "quantiser": "modulo:1"}
    ds = qe.sweep(**options, sigma=sigma, trials=trials).squeeze(["m", "sigma", "delta"])
    assert ds.separated.mean() > 0.2 and ds.collided.mean() > 0.2
    for trial in np.flatnonzero((ds.separated | ds.collided).values):
        emb, a, b = qe.replay(ds, m=1, sigma=sigma, trial=trial)
        share_a_code = bool(codes_reached(emb, a) & codes_reached(emb, b))
        assert share_a_code == ds.collided.values[trial]
