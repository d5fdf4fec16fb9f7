"""Brackets of balls against exact rational arithmetic, on sums whose errors do not cancel."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from exact import holds, proved_by, rational, root

import qeclipse_jax as qe
from qeclipse_jax._core.exact import as_given, normalised, rounded_down, rounded_up
from qeclipse_jax.margins.proof import Normal, ball_evidence, prove_bounds
from qeclipse_jax.solvers.center import CenterImage

OPTIMISED = True


def one_sign(rng, n, eps):
    return np.ones(n), np.full(n, rng.uniform(0.1, 1))


def pixels(rng, n, eps):
    return rng.random(n), np.round(255 * rng.random(n)) / 255


def cancelling(rng, n, eps):
    row, center = 1 + rng.random(n), np.sort(rng.standard_normal(n))
    return row, center - (1 - 10 ** rng.uniform(-9, -2)) * row * (row @ center) / (row @ row)


def swallowed(rng, n, eps):
    """Each accumulator of a vectorised sum takes a large term first, and then loses every other."""
    return np.ones(n), np.where(np.arange(n) < 64, 1, rng.choice([0.49, 0.51]) * eps)


def graded(rng, n, eps):
    return np.ones(n), np.geomspace(1, eps, n)[:: rng.choice([-1, 1])]


def check_one_row(row, center, radius):
    """Copies of one row have τ = |φ·c| − r|φ|."""
    result = qe.margin(np.stack([row, -row]), qe.Ball(center, radius))
    row, center, radius = map(rational, (row, center, radius))
    image, (short, long) = abs(row @ center), root(row @ row)
    assert holds(result, image - radius * long, image - radius * short)
    return result


@pytest.mark.parametrize("terms", [one_sign, pixels, cancelling, swallowed, graded])
@pytest.mark.parametrize(("n", "draws"), [(784, 12), (4096, 4)])
def test_hostile_sums(terms, n, draws, dtype):
    rng = np.random.default_rng(n)
    for k in range(draws):
        row, center = (x.astype(dtype) for x in terms(rng, n, np.finfo(dtype).eps))
        radius = k % 2 * rng.random() * abs(row @ center) / np.linalg.norm(row)
        assert check_one_row(row, center, np.array(radius, dtype)).converged


@pytest.mark.parametrize("terms", [one_sign, swallowed])
def test_a_hundred_thousand_terms(terms, dtype):
    row, center = terms(np.random.default_rng(0), 10**5, np.finfo(dtype).eps)
    assert check_one_row(row.astype(dtype), center.astype(dtype), 0.0).converged


def test_every_scale(dtype):
    """Subnormal inputs count too, and a τ that the dtype cannot hold is still enclosed."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    for k in range(400):
        powers = rng.integers(info.minexp - info.nmant, info.maxexp, 2)
        spread = rng.integers(0, [1, 30, info.maxexp][k % 3], (2, 6))
        row, center = np.ldexp(rng.uniform(-1, 1, (2, 6)), powers[:, None] - spread).astype(dtype)
        result = check_one_row(row, center[:], np.abs(center).max() * info.dtype.type(k % 2 / 4))
        representable = info.minexp + 60 < powers.sum() < info.maxexp - 4
        assert result.converged or k % 3 or not representable


def test_float64_input_with_x64_off():
    for row, center in ([1e300, 1.0], [3e-300, 1e-50]), ([1e-60, 0], [1e60, 1e200]):
        assert check_one_row(np.array(row), np.array(center), 0.0).lower.dtype == "float32"
    a, b = qe.Ball([1e15 + 3, 0.1], 0.1), qe.Ball([1e15, 0.1], 0.1)
    result, tau = qe.margin(np.eye(2), a, b), 3 - 2 * Fraction(0.1)
    assert result.converged and holds(result, tau, tau)


def margin_by(method):
    return lambda phi, *ball: qe.margin(phi, qe.Ball(*ball), method=method)


@pytest.mark.parametrize("method", ["dual", "subgradient"])
def test_certificates_prove_their_brackets(method, dtype):
    check_certificates(jax.vmap(margin_by(method)), dtype)


def check_certificates(solve, dtype):
    rng = np.random.default_rng(1)
    phis = rng.random((60, 5, 24)) - rng.choice([0, 0.5], (60, 1, 1))
    phis[::3, 1] = phis[::3, 0] + 1e-4 * phis[::3, 1]
    centers = rng.random((60, 24)) * 10 ** rng.uniform(-12, 12, (60, 1))
    radii = np.linalg.norm(centers, axis=1) * rng.uniform(0.05, 1.1, 60)
    problems = [x.astype(dtype) for x in (phis, centers, radii)]
    results = jax.device_get(solve(*problems))
    for i, problem in enumerate(zip(*problems, strict=True)):
        result = jax.tree.map(lambda x, i=i: x[i], results)
        assert holds(result, *proved_by(result, *map(rational, problem)))


def test_any_proposal_gives_a_true_bracket(x64):
    """Φ = I and Ball([1, 1], 1/2) have τ = 1 − √(1/8)."""
    center_image = CenterImage.of(jax.numpy.eye(2), jax.numpy.ones(2))
    used = np.ones(2, bool)
    low, high = (1 - x for x in reversed(root(Fraction(1, 8))))
    values = [0, 1, -1, 1e-300, 1e300, 1e308, np.inf, np.nan]
    for weights in np.array([[x, y] for x in values for y in values]):
        normal = Normal.of(center_image, used, jax.numpy.array(weights))
        evidence = ball_evidence(center_image, used, 0.5, normal)
        assert holds(prove_bounds(center_image, used, evidence, "float64"), low, high), weights


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.slow
def test_a_sweep_brackets_the_problems_that_it_replays(vectorize):
    ds = qe.sweep(n=3000, m=[1, 3], sigma=[1e-9, 60, 1e4 / 3], trials=3, vectorize=vectorize)
    for sigma in ds.sigma.values:
        for trial in range(3):
            emb, a, _ = qe.replay(ds, m=1, sigma=sigma, trial=trial)
            row, center = rational(emb.phi[0]), rational(a.center)
            ends = [abs(row @ center) - 2 * norm for norm in reversed(root(row @ row))]
            assert holds(ds.sel(m=1, sigma=sigma, trial=trial), *ends)


def test_normalising_and_rounding_are_exact_or_outward(dtype):
    info = np.finfo(dtype)
    for x in np.array([info.smallest_subnormal * 5, info.tiny, 1 / 3, info.max], dtype):
        with jax.enable_x64(True):
            value, exponent, _, _ = normalised(as_given(x))
            assert Fraction(float(value)) * Fraction(2) ** int(exponent) == Fraction(float(x))
            down, up = (np.asarray(f(value, exponent, dtype)) for f in (rounded_down, rounded_up))
        assert down < x <= up
