"""The kernels inside other people's JAX code."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec
from jax.test_util import check_grads
from oracles import ball_problem

import qeclipse_jax as qe
from qeclipse_jax._jax.programs import Programs
from qeclipse_jax.margins import calls

PHI, CENTER, _ = ball_problem(np.random.default_rng(0), 6, 10, 5)
PHIS = np.random.default_rng(1).standard_normal((4, 6, 10)).astype("float32")
BALL = qe.Ball(CENTER, 2.0)


def mesh():
    return jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,))


def sharded(function):
    spec = PartitionSpec("i")
    return jax.jit(jax.shard_map(function, mesh=mesh(), in_specs=spec, out_specs=spec))


@pytest.mark.parametrize("method", ["dual", "subgradient"])
@pytest.mark.slow
def test_vmap_scan_and_shard_map(method, dtype):
    def tau(phi, ball=BALL):
        return qe.margin(phi, ball, method=method).tau

    phis, radii = PHIS.astype(dtype), np.array([2, 1], dtype)
    expected = np.array([[tau(phi, qe.Ball(CENTER, r)) for r in radii] for phi in phis])
    close = {"atol": 2e-4 if method == "dual" else 0.1}
    over_radii = jax.vmap(tau, (None, qe.Ball(None, 0)))
    nested = jax.vmap(over_radii, (0, None))(phis, qe.Ball(CENTER, radii))
    scanned = jax.lax.scan(lambda _, phi: (None, tau(phi)), None, phis)[1]
    by_radius = sharded(lambda r: tau(phis[0], qe.Ball(CENTER, r[0]))[None])(radii)
    assert nested.dtype == dtype
    np.testing.assert_allclose(nested, expected, **close)
    np.testing.assert_allclose(scanned, expected[:, 0], **close)
    np.testing.assert_allclose(sharded(jax.vmap(tau))(phis), expected[:, 0], **close)
    np.testing.assert_allclose(by_radius, expected[0], **close)


def test_derivatives_match_finite_differences(x64):
    @jax.jit
    def tau(phi, a, b):
        return qe.margin(phi, a, b, tol=1e-13).tau

    a, b = qe.Ball(CENTER.astype(float), np.array(5.0)), qe.Ball(np.full(10, 0.1), np.array(0.5))
    arguments = jax.tree.map(jnp.asarray, (PHI.astype(float), a, b))
    assert np.count_nonzero(qe.margin(*arguments).dual) > 1
    check_grads(tau, arguments, order=1, modes=("fwd", "rev"), eps=1e-6, atol=1e-6, rtol=1e-6)


def test_gradient_of_a_whole_ball():
    slope = jax.grad(lambda ball: qe.margin(jnp.eye(2), ball).tau)(qe.Ball([3.0, 1.0], 0.5))
    np.testing.assert_allclose([*slope.center, slope.radius], [1, 0, -1], atol=1e-6)


@pytest.mark.parametrize("method", ["dual", "subgradient"])
def test_invalid_entries_leave_the_others_alone(method):
    solve = jax.vmap(lambda phi, r: qe.margin(phi, qe.Ball(CENTER, r), method=method))
    phis, radii = PHIS.copy(), np.full(4, 2, "float32")
    clean = solve(PHIS, radii.copy())
    phis[0, 0, 0], phis[1, 2, 3], radii[2] = np.nan, np.inf, -1
    result = solve(phis, radii)
    assert np.isnan([result.tau[:3], result.lower[:3], result.upper[:3]]).all()
    assert not result.converged[:3].any() and not result.steps[:3].any()
    assert (result.tau[3], result.steps[3]) == (clean.tau[3], clean.steps[3])


def test_slow_lanes_in_a_narrowing_batch_spoil_no_other():
    rng = np.random.default_rng(0)
    phis, radii = rng.standard_normal((300, 6, 10), "f4"), rng.uniform(0, 4, 300).astype("f4")
    solve = jax.jit(jax.vmap(lambda phi, r: qe.margin(phi, qe.Ball(CENTER, r), max_steps=400)))
    clean, slow = solve(phis.copy(), radii), np.arange(300) % 7 == 0
    phis[slow] = phis[slow, :1] + 1e-3 * phis[slow]
    mixed = solve(phis, radii)
    assert clean.converged.all() and (mixed.steps[slow] == 400).any()
    assert (mixed.steps == clean.steps)[~slow].all() and mixed.converged[~slow].all()
    np.testing.assert_allclose(mixed.tau[~slow], clean.tau[~slow], atol=1e-5)


@pytest.mark.cpu
def test_new_values_compile_nothing(compilations, monkeypatch):
    monkeypatch.setattr(calls, "PROGRAMS", Programs(1))
    rng = np.random.default_rng(0)
    qe.margin(rng.random((3, 7)), qe.Ball(rng.random(7), 0.5), tol=1e-4, max_steps=7)
    first = len(compilations)
    for k in range(100):
        qe.margin(rng.random((3, 7)), qe.Ball(rng.random(7), k / 99), tol=1 / (k + 9), max_steps=k)
    assert first > 0 and len(compilations) == first


def grid(key, sigma=(1.0, 6.0), radii=(1.0, 0.5), **options):
    return qe.margin_grid(key, n=12, m=(3, 9), sigma=sigma, radii=radii, trials=3, **options)


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.slow
def test_grid_under_vmap_and_shard_map(vectorize):
    keys = jax.random.split(jax.random.key(0), 2)
    result = sharded(jax.vmap(lambda key: grid(key, vectorize=vectorize).tau))(keys)
    np.testing.assert_allclose(result, [grid(key).tau for key in keys], atol=2e-4)


@pytest.mark.slow
def test_grid_derivatives(x64):
    total = jax.jit(lambda *sizes: grid(jax.random.key(0), *sizes, tol=1e-13).tau.sum())
    sizes = jnp.array([1.0, 6.0]), jnp.array([1.0, 0.5])
    check_grads(total, sizes, order=1, eps=1e-6, atol=1e-5, rtol=1e-5)


def verdict(phi):
    return qe.eclipse(
        qe.Embedding(phi, np.full(6, 3.0), 15.0), BALL, qe.Ball(0 * CENTER, 1.0)
    ).reason


@pytest.mark.slow
def test_eclipse_under_shard_map():
    reasons = sharded(jax.vmap(verdict))(PHIS)
    assert (reasons != qe.Reason.UNDECIDED).all() and len(set(reasons.tolist())) > 1
    assert reasons.tolist() == [verdict(phi) for phi in PHIS]


KERNELS = {
    "dual": lambda phi: qe.margin(phi, BALL),
    "subgradient": lambda phi: qe.margin(phi, BALL, method="subgradient"),
    "tall": lambda phi: qe.margin(phi[:, :2], qe.Ball(CENTER[:2], 0.1)),
    "gradient": jax.grad(lambda phi: qe.margin(phi, BALL).tau),
    "codes": lambda phi: qe.draw_embedding(jax.random.key(0), 4, 10, 1.0).codes(phi),
    "eclipse": verdict,
    "grid": lambda phi: grid(jax.random.key(0), phi[0], vectorize=True),
    "reduced": lambda phi: grid(jax.random.key(0), phi[0], vectorize=True, sampler="reduced"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_cuda_export_has_no_callback_and_no_reduced_precision(name):
    text = jax.export.export(jax.jit(KERNELS[name]), platforms=["cuda"])(PHI).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    exact = "lhs_precision_type = f32, rhs_precision_type = f32, accumulation_type = f32"
    assert products and all(exact in line or "xf64>" in line for line in products)
    assert not re.search(r"custom_call @\w*callback|stablehlo\.(send|recv|outfeed)|f16|tf32", text)
