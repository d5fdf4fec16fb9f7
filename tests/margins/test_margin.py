"""The margin of balls: right values, true brackets, and hard inputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import (
    ball_points,
    ball_problem,
    check_certificate,
    conic_margin,
    exact_codes,
    gap_scale,
)

import qeclipse_jax as qe

OPTIMISED = True
EYE, CASE_A = np.eye(2, dtype="float32"), qe.Ball([3, 1], 0.5)
METHODS = ["dual", "subgradient"]


def agrees_with_clarabel(phi, center, radius, converged=True, **options):
    result = qe.margin(phi, qe.Ball(center, radius), **options)
    check_certificate(phi, center, radius, result)
    scale, truth = gap_scale(phi, center), conic_margin(phi, center, radius)
    assert result.lower - 1e-8 * scale <= truth <= result.upper + 1e-8 * scale
    if converged:
        tol = 1e-5 if result.tau.dtype == np.float32 else 1e-9
        assert result.converged and result.upper - result.lower <= 1.0001 * tol * scale
    return result


@pytest.mark.parametrize(
    ("m", "sigmas"),
    [
        (2, [1, 16, 512]),
        (32, [1, 4, 64]),
        pytest.param(128, [1, 2], marks=pytest.mark.slow),
        pytest.param(256, [1], marks=pytest.mark.slow),
    ],
)
def test_reference_regimes(m, sigmas, dtype):
    for sigma in sigmas:
        agrees_with_clarabel(
            *ball_problem(np.random.default_rng(sigma), m, 256, sigma, dtype=dtype)
        )


@pytest.mark.parametrize(("m", "n"), [(1, 6), (5, 1), (12, 8), (60, 8)])
@pytest.mark.slow
def test_odd_shapes(m, n, dtype):
    for seed in range(4):
        agrees_with_clarabel(
            *ball_problem(np.random.default_rng(seed), m, n, 2.0**seed, dtype=dtype)
        )


@pytest.mark.parametrize("kind", ["zero", "repeated", "scaled"])
def test_odd_rows(kind, dtype):
    for seed in range(4):
        phi, center, radius = ball_problem(np.random.default_rng(seed), 12, 8, 1, dtype=dtype)
        if kind == "scaled":
            phi *= np.geomspace(1e-2, 1e2, 12)[:, None]
        else:
            phi[:6] = 0 if kind == "zero" else phi[6:]
        agrees_with_clarabel(phi, center, radius)


def test_subgradient_closes_in_from_both_sides():
    for sigma in (0.3, 4, 30):
        phi, center, radius = ball_problem(np.random.default_rng(1), 12, 32, sigma)
        result = agrees_with_clarabel(phi, center, radius, converged=False, method="subgradient")
        assert result.upper - result.lower < 0.01 * gap_scale(phi, center)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("s", [1e-12, 1e-6, 1, 1e6, 1e12])
def test_scale(s, method):
    for phi, ball in ((s * EYE, CASE_A), (EYE, qe.Ball([3 * s, s], s / 2))):
        result = qe.margin(phi, ball, method=method)
        assert result.converged and result.tau == pytest.approx(2.5 * s, rel=1e-5, abs=0)


def test_closed_forms():
    assert qe.margin([[1, 1], [1, -1]], qe.Ball([2, 1], 0)).tau == pytest.approx(3, rel=1e-5)
    far = qe.Ball(np.array([1e9 + 3, 1]), 0.2), qe.Ball(np.array([1e9, 0]), 0.3)
    assert qe.margin(EYE, *far).tau == pytest.approx(2.5, rel=1e-5)
    lopsided = qe.margin([[1e-25, 0], [0, 1]], qe.Ball([3, 0], 1))
    assert lopsided.lower <= 2e-25 <= lopsided.upper


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("kind", [list, int, np.float16, np.float32, np.float64])
def test_input_types(kind, x64):
    convert = (lambda x: x) if kind is list else (lambda x: np.array(x, kind))
    with jax.enable_x64(x64):
        tau = qe.margin(convert([[1, 0], [0, 1]]), qe.Ball(convert([3, 1]), 0.5)).tau
        assert tau.dtype == ("float64" if x64 and kind in (list, int, np.float64) else "float32")
        assert tau == pytest.approx(2.5, rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("phi", "center", "radius"),
    [
        (0 * EYE, [3, 1], 0.5),
        (EYE, [0, 0], 0),
        (EYE, [0, 0], 1),
        ([[1, -3], [2, -6]], [3, 1], 0.5),
        (EYE, [3, 4], 5),
        (EYE, [3e-20, 1e-20], 1e30),
    ],
)
def test_zero_margins_are_exact_and_flat(phi, center, radius, method):
    phi, ball = jnp.array(phi, float), qe.Ball(jnp.array(center, float), float(radius))
    result = qe.margin(phi, ball, method=method)
    assert result.tau == 0 and result.converged and np.isfinite(result.z).all()
    slopes = jax.grad(lambda *args: qe.margin(*args, method=method).tau, (0, 1))(phi, ball)
    assert all((leaf == 0).all() for leaf in jax.tree.leaves(slopes))


def nearly_parallel(rng, distance):
    phi, center, _ = ball_problem(rng, 2, 8, 1)
    phi[1] = phi[0] + distance * rng.standard_normal(8)
    # Put the ball's edge close to the kernel, where cancellation can fake a separation.
    reach = np.linalg.norm(np.linalg.pinv(phi.astype(float)) @ (phi.astype(float) @ center))
    return phi, center, reach * rng.uniform(0.7, 1.3)


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: nearly_parallel(rng, 1e-3),
        lambda rng: nearly_parallel(rng, 3e-4),
        lambda rng: ball_problem(rng, 8, 8, -1e-4),
        lambda rng: ball_problem(rng, 8, 8, 1e-3),
        lambda rng: ball_problem(rng, 8, 8, 10 ** rng.uniform(-2, 4), 10 ** rng.uniform(-3, 3)),
    ],
    ids=["rows 1e-3 apart", "rows 3e-4 apart", "overlap 1e-4", "sigma 1e-3", "any size"],
)
@pytest.mark.slow
def test_brackets_stay_true_when_ill_conditioned(draw):
    rng = np.random.default_rng(0)
    problems = [np.array(x, "float32") for x in zip(*(draw(rng) for _ in range(2000)), strict=True)]
    results = jax.device_get(jax.vmap(qe.margin)(problems[0], qe.Ball(*problems[1:])))
    for i, problem in enumerate(zip(*problems, strict=True)):
        check_certificate(*problem, jax.tree.map(lambda x, i=i: x[i], results))


def test_a_direct_call_finishes_where_the_dual_method_stalls():
    rng = np.random.default_rng(0)
    problems = [ball_problem(rng, 32, 32, 0.003) for _ in range(20)]
    stalled = 0
    for phi, center, radius in problems:
        by_dual = qe.margin(phi, qe.Ball(center, radius), method="dual")
        if not by_dual.converged:
            assert agrees_with_clarabel(phi, center, radius).steps > by_dual.steps
            stalled += 1
    assert stalled >= 3


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{"max_steps": 0}, {"max_steps": 1}, {"tol": 1e-12}])
def test_cut_short(options, method):
    problem = ball_problem(np.random.default_rng(0), 12, 32, 4)
    result = agrees_with_clarabel(*problem, converged=False, method=method, **options)
    assert not result.converged and result.steps <= options.get("max_steps", 4000)


def test_no_signature_is_shared_above_delta():
    rng = np.random.default_rng(0)
    a, b = qe.Ball(np.array([2.5, 0, 0]), 1), qe.Ball(np.zeros(3), 0.5)
    shared = {True: [], False: []}
    for seed in range(60):
        emb = qe.draw_embedding(jax.random.key(seed), 2, 3, 0.6)
        first, second = ({*map(tuple, exact_codes(emb, ball_points(rng, s, 1000)))} for s in (a, b))
        shared[bool(qe.margin(emb.phi, a, b).tau > 0.6)].append(bool(first & second))
    assert len(shared[True]) > 10 and not any(shared[True]) and any(shared[False])


def test_invariances():
    rng = np.random.default_rng(5)
    for _ in range(20):
        phi, center, radius = ball_problem(rng, 12, 32, rng.uniform(2, 20))
        turn, shift = np.linalg.qr(rng.standard_normal((32, 32)))[0], rng.standard_normal(32)
        twin = rng.choice([-1, 1], (12, 1)) * rng.permutation(phi) @ turn.T
        pair = qe.Ball(shift, 0.5), qe.Ball(turn @ center + shift, radius - 0.5)
        tau = qe.margin(phi, qe.Ball(center, radius)).tau
        assert abs(qe.margin(twin, *pair).tau - tau) < 2e-5 * gap_scale(phi, center)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.ones((2, 3)), CASE_A), {}, "a has dimension 2, but phi has 3"),
        ((np.ones(2), CASE_A), {}, r"phi must be .* \(2,\)"),
        ((np.ones((0, 2)), CASE_A), {}, r"phi must be .* \(0, 2\)"),
        ((1j * EYE, CASE_A), {}, "must be real"),
        ((EYE, CASE_A, qe.Ball([0, 0], -1)), {}, "b.radius .* got -1"),
        ((EYE, CASE_A), {"method": "fast"}, "method .* 'fast'"),
        ((EYE, CASE_A), {"tol": 0}, "tol .* got 0"),
        ((EYE, CASE_A), {"max_steps": -1}, "max_steps .* got -1"),
    ],
)
def test_bad_arguments_are_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        qe.margin(*arguments, **options)
