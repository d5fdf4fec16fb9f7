"""The fused kernel beside XLA's schedule."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from solvers.test_gram_protocol import COORDINATES, step

import qeclipse_jax as qe

# The interpreter takes a tenth of a second for a step, so the problems are few and small.
GRID = {"n": 64, "m": [5, 70], "sigma": [4, 32], "trials": 2, "vectorize": True}
PHIS = np.random.default_rng(0).standard_normal((2, 6, 10), "f4")
CENTERS = 2 + np.random.default_rng(1).standard_normal((3, 10), "f4")


@pytest.fixture
def both(device, with_kernel, monkeypatch):
    def run_both(run, schedule="fused", **options):
        fused = run(**options, device=device)
        with monkeypatch.context() as patch:
            patch.setenv("QECLIPSE_KERNEL", "0")
            by_xla = run(**options, device=device)
        assert (fused.attrs["schedule"], by_xla.attrs["schedule"]) == (schedule, "together")
        return fused, by_xla

    return run_both


def assert_agree(fused, by_xla):
    assert fused.converged.all() and by_xla.converged.all() and fused.steps.max() > 1
    assert (fused.lower <= by_xla.upper).all() and (by_xla.lower <= fused.upper).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sweep(both, dtype):
    assert_agree(*both(qe.sweep, **GRID, dtype=dtype))


def test_counts(both):
    fused, by_xla = both(qe.sweep, **GRID | {"trials": 4}, delta=[1, 40], keep="counts")
    assert not fused.count_unconverged.any() and len(np.unique(fused.count_above)) > 1
    assert fused.count_above.equals(by_xla.count_above)
    np.testing.assert_allclose(fused.tau_min, by_xla.tau_min, atol=1e-3)


def test_a_transition(both):
    fused, by_xla = both(qe.transition, n=64, m=[5, 12], delta=[1, 2], trials=2, vectorize=True)
    assert fused.converged.all()
    assert (fused.sigma_star_lower <= by_xla.sigma_star).all()
    assert (by_xla.sigma_star_lower <= fused.sigma_star).all()


def test_many_balls(both):
    assert_agree(*both(qe.sweep, **GRID | {"m": 6, "sigma": 16}, classes=3))


def test_a_users_method(both):
    assert_agree(*both(qe.sweep, **GRID | {"m": 3}, method=COORDINATES))


def sorting_step(shared, problem, old):
    return step(shared, problem, old._replace(w=old.w + 0 * jnp.sort(old.w)))


def own_vector_step(shared, problem, old):
    rows = shared.rows.phi.shape[0] if old.w.size < 64 else 3  # as if it had been made for m = 3
    return step(shared, problem, old._replace(w=old.w * np.ones(rows, "f4")))


@pytest.mark.parametrize("own_step", [sorting_step, own_vector_step])
def test_a_method_that_cannot_be_translated_is_left_to_xla(both, own_step):
    iteration = qe.solvers.GramIteration(**vars(COORDINATES.solve) | {"step": own_step})
    method = qe.solvers.Solver("untranslatable", iteration)
    assert_agree(*both(qe.sweep, "together", **GRID | {"m": 3}, method=method))


def test_a_changed_method_gets_a_new_kernel(with_kernel, device):
    stride = [1]

    def counting_step(shared, problem, old):
        return step(shared, problem, old)._replace(steps=old.steps + stride[0])

    iteration = qe.solvers.GramIteration(**vars(COORDINATES.solve) | {"step": counting_step})
    options = GRID | {"m": 3, "method": qe.solvers.Solver("counting", iteration), "device": device}
    once = qe.sweep(**options)
    stride[0] = 2
    assert once.steps.any() and (qe.sweep(**options).steps == 2 * once.steps).all()


def margin(phi, center):
    return qe.margin(phi, qe.Ball(center, 3.0)).bracket()


@pytest.mark.parametrize(
    ("outer", "inner", "arguments"),
    [
        ((0, None), (None, 0), (PHIS, CENTERS)),
        ((None, 0), (0, None), (PHIS, CENTERS)),
        ((None, 0), (None, 0), (PHIS[0], np.stack([CENTERS, CENTERS + 1]))),
    ],
    ids=["a G for each row", "a G for each column", "one G"],
)
def test_under_a_callers_jit_and_two_vmaps(with_kernel, outer, inner, arguments):
    def batched():
        return jax.jit(jax.vmap(jax.vmap(margin, inner), outer))

    with with_kernel():
        lowered = batched().lower(*arguments)
    assert "triton_kernel_call" in lowered.as_text() or "callback" in lowered.as_text()
    with jax.default_device(jax.devices("cpu")[0]):
        by_xla = batched()(*arguments)
    assert_agree(lowered.compile()(*arguments), by_xla)


def test_a_gradient_and_an_invalid_member(with_kernel):
    phis = PHIS.copy()
    phis[1, 0, 0] = np.nan

    def slopes():
        return jax.jit(jax.vmap(jax.value_and_grad(lambda phi: margin(phi, CENTERS[0]).tau)))(phis)

    with with_kernel():
        tau, slope = slopes()
    with jax.default_device(jax.devices("cpu")[0]):
        expected_tau, expected_slope = slopes()
    assert np.isnan(tau[1]) and tau[0] == pytest.approx(float(expected_tau[0]), rel=1e-4)
    np.testing.assert_allclose(slope[0], expected_slope[0], atol=1e-2)
