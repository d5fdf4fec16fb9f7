"""Eclipses with noise before the quantiser, and the exact laws for two points."""

from operator import itemgetter

import jax
import numpy as np
import pytest
from brute_force import check_verdict, random_cases
from scipy.stats import norm
from shapes import stack

import qeclipse_jax as qe
from qeclipse_jax.sensors.quantisers import Edges, Modulo, Uniform

UNEVEN = Edges([-1.5, -0.25, 0.0, 0.375, 2.0])


@jax.jit
def decide_each(cases, noises):
    """One at a time, since in a batch every search would wait for the longest."""
    return jax.lax.map(lambda pair: qe.eclipse(*pair[0], noise=pair[1]), (cases, noises))


@pytest.mark.parametrize(
    ("kind", "quantiser", "m", "n"),
    [
        ("ball", Uniform(), 4, 2),
        ("ball", Uniform(2), 5, 3),
        ("ball", UNEVEN, 5, 3),
        ("ball", Modulo(2), 4, 2),
        ("box", UNEVEN, 3, 3),
        ("box", Modulo(2), 3, 2),
    ],
)
@pytest.mark.slow
def test_verdicts_agree_with_brute_force(kind, quantiser, m, n):
    """Each case is checked just below and just above the noise at which its verdict turns."""
    cases = random_cases(kind, quantiser, m, n, count=120)
    stacked = stack(cases)
    low = np.zeros(len(cases), "float32")
    high = low + 16
    for _ in range(12):
        middle = (low + high) / 2
        is_separated = decide_each(stacked, middle).separated
        low = np.where(is_separated, middle, low)
        high = np.where(is_separated, high, middle)

    turns = low > 0
    reasons = set()
    for noises in (low, high):
        outs = jax.device_get(decide_each(stacked, noises))
        for reason in qe.Reason:
            for index in np.flatnonzero(turns & (outs.reason == reason))[:8]:
                out = jax.tree.map(itemgetter(index), outs)
                check_verdict(*cases[index], out, float(noises[index]))
                reasons.add(reason.name)
    assert reasons >= {"WITNESS", "ROW", "BOUND"}
    assert outs.collided[turns].mean() > (0.95 if kind == "ball" else 0.5)


@pytest.mark.parametrize(
    ("quantiser", "sigma", "noise"),
    [(Uniform(), 2.0, 0.3), (Uniform(), 9.0, 1.5), (Modulo(1), 0.7, 0.0), (Modulo(2), 3.0, 0.0)],
)
@pytest.mark.slow
def test_two_points_follow_the_exact_laws(quantiser, sigma, noise):
    """On a grid of the Gaussian's quantiles and the dither's, so with no sampling error."""
    g = norm.ppf((np.arange(400) + 0.5) / 400)
    if quantiser.period() is None:
        chance = np.clip(1 + 2 * noise - sigma * np.abs(g), 0, 1).mean()
    else:
        wraps = quantiser.period() * np.arange(-20, 21)[:, None]
        chance = np.maximum(1 - np.abs(sigma * g - wraps), 0).sum(axis=0).mean()

    def decide(row, dither):
        emb = qe.Embedding(row[None, None], dither[None], 1.0, quantiser=quantiser)
        return qe.eclipse(emb, qe.Ball([sigma], 0.0), qe.Ball([0.0], 0.0), noise=noise, effort=0)

    rows, dithers = np.meshgrid(g, (np.arange(50) + 0.5) / 50)
    out = jax.jit(jax.vmap(decide))(*np.float32([rows.ravel(), dithers.ravel()]))
    assert np.mean(out.collided) == pytest.approx(chance, abs=2e-3)
    assert np.mean(out.separated) == pytest.approx(1 - chance, abs=2e-3)


def check_witness(emb, out, noise):
    assert out.collided
    assert out.noise1.shape == out.noise2.shape == np.shape(emb.dither)
    assert np.abs(np.array([out.noise1, out.noise2], float)).max() <= noise
    first = emb.codes(out.x1, noise=out.noise1)
    np.testing.assert_array_equal(first, emb.codes(out.x2, noise=out.noise2))


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1.0, 2.0**-60, 2.0**60])
@pytest.mark.parametrize(
    ("quantiser", "delta"),
    [(Uniform(), 1.0), (Uniform(), 4.0), (Uniform(1), 1e-9), (Uniform(1), 1e9)],
)
def test_the_least_noise_that_joins_two_intervals(quantiser, delta, scale):
    """They are [−3.5, −2.5] and [2.5, 3.5]. A row of zeros has its dither on an edge."""
    emb = qe.Embedding([[scale], [0.0]], [0.0, 0.0], delta * scale, quantiser=quantiser)
    a = qe.Ball([3.0], 0.5)
    b = qe.Ball([-3.0], 0.5)
    least_noise = 2.5  # which brings both to the edge at zero
    assert qe.eclipse(emb, a, b, noise=0.999 * least_noise * scale).separated
    assert not qe.eclipse(emb, a, b, noise=least_noise * (1 + 1e-12) * scale).separated
    for noise in (1.001 * least_noise * scale, 1e4 * scale):
        check_witness(emb, qe.eclipse(emb, a, b, noise=noise), noise)


def test_the_margin_must_exceed_delta_and_twice_the_noise():
    emb = qe.Embedding([[1.0]], [0.5], 1.0)
    a = qe.Ball([3.0], 0.5)
    b = qe.Ball([-3.0], 0.5)
    assert qe.eclipse(emb, a, b, noise=1.99).reason == qe.Reason.MARGIN
    assert qe.eclipse(emb, a, b, noise=2.01).reason != qe.Reason.MARGIN
    check_witness(emb, qe.eclipse(emb, a, b, noise=2.1), 2.1)  # which float32 cannot hold
    check_witness(emb, qe.eclipse(emb, a, b, noise=1e300), 1e300)


def test_no_noise_and_bad_noise():
    emb = qe.Embedding([[1.0], [2.0]], [0.0, 0.0], 8.0)
    a = qe.Ball([1.0], 0.5)
    b = qe.Ball([3.0], 0.5)
    plain = qe.eclipse(emb, a, b)
    assert plain.noise1 is None
    check_witness(emb, qe.eclipse(emb, a, b, noise=0), 0)
    check_witness(emb, qe.eclipse(emb, a, b, noise=1e-60), 1e-60)

    def program(**options):
        return jax.jit(lambda emb: qe.eclipse(emb, a, b, **options).reason).lower(emb).as_text()

    assert program(noise=0.0) == program()
    for noise in (-0.1, np.inf, np.nan, [0.1, 0.1]):
        with pytest.raises(ValueError, match="noise must be"):
            qe.eclipse(emb, a, b, noise=noise)
    with pytest.raises(ValueError, match="not a bound"):
        emb.codes([1.0], noise=0.1)
    assert emb([[1.0], [3.0]], noise=[6.0, -3.0]).tolist() == [[0, -8], [8, 0]]


@pytest.mark.slow
def test_a_traced_bound_of_zero_changes_nothing_and_a_bad_one_decides_nothing():
    cases = stack(random_cases("ball", Uniform(), 4, 2, count=120))
    plain = jax.jit(lambda: jax.lax.map(lambda case: qe.eclipse(*case), cases))()
    zeros = np.zeros(120, "float32")
    np.testing.assert_array_equal(decide_each(cases, zeros).reason, plain.reason)
    for noise in (-1e-30, np.nan, np.inf):
        assert not decide_each(cases, zeros + noise).reason.any()
