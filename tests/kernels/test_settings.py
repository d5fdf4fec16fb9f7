"""Every kernel, and the work on the host, under the settings that JAX's users keep on."""

from contextlib import ExitStack
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import qeclipse_jax as qe

SETTINGS = {
    "x64": lambda: [jax.enable_x64(True)],
    "strict promotion": lambda: [
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
    ],
    "debug_nans": lambda: [jax.debug_nans(True)],
    "tracer leaks": lambda: [jax.checking_leaks()],
    "transfer guard": lambda: [jax.transfer_guard("disallow")],
    "mesh": lambda: [jax.set_mesh(jax.make_mesh((2,), ("devices",)))],
}


def on_device():
    rng = np.random.default_rng(0)
    phi, points = rng.standard_normal((2, 4, 3))
    embedding = qe.Embedding(phi, rng.random(4) / 2, 0.5)
    sets = qe.Ball(np.full(3, 4.0), 1.0), qe.Ball(np.zeros(3), 1.0), qe.Hull(points)
    return *jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), (embedding, *sets)), jax.random.key(
        0
    )


def encoding(emb, a, b, hull, key):
    drawn = qe.draw_embedding(key, 4, 3, emb.delta)
    codes = drawn.codes(a.center), drawn.codes(b.center)
    return drawn(a.center, straight_through=True), drawn.distance(*codes)


def margins(emb, a, b, hull, key):
    out = qe.margin(emb.phi, a, hull)
    return out.tau, qe.prove(emb.phi, a, b, dual=out.dual).lower


def growths(emb, a, b, hull, key):
    def loss(phi):
        return qe.separation_ratio(phi, [a, b], delta=0.5).value

    return jax.jit(jax.grad(loss))(emb.phi), qe.clearance(emb.phi, a, b).value


def eclipses(emb, a, b, hull, key):
    return qe.eclipse(emb, a, b).separated, qe.code_distance(emb, a, b, effort=0).lower


def grid(emb, a, b, hull, key):
    return qe.margin_grid(key, n=3, m=2, sigma=a.radius, trials=2, vectorize=True).tau


def sweep(*_):
    return qe.sweep(n=3, m=2, sigma=4, trials=2, dtype="float32").tau.values


CALLS = [encoding, margins, growths, eclipses, grid, sweep]


@cache
def usual(call):
    return jax.device_get(call(*on_device()))


def run_under(setting, call):
    with ExitStack() as stack:
        with jax.transfer_guard("allow"):
            arguments = on_device()
        for context in SETTINGS[setting]():
            stack.enter_context(context)
        before = dict(jax.config.values)
        result = call(*arguments)
        assert dict(jax.config.values) == before
    return jax.device_get(result)


@pytest.mark.slow
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_setting_changes_no_result(setting, call, small_heap):
    results = map(jax.tree.leaves, (run_under(setting, call), usual(call)))
    for found, expected in zip(*results, strict=True):
        assert np.any(expected) and np.allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_the_other_work_on_the_host_under_all_the_settings_at_once():
    balls = qe.Ball([4.0, 0, 0], 1.0), qe.Ball([0.0, 0, 0], 1.0)
    labels = np.arange(20) % 2
    points = np.random.default_rng(0).random((20, 3)) + 5 * labels[:, None]
    with ExitStack() as stack:
        for setting in ("strict promotion", "debug_nans", "transfer guard", "mesh"):
            for context in SETTINGS[setting]():
                stack.enter_context(context)
        rows = qe.min_measurements(*balls, delta=1.0, eta=0.3).m
        certificate = qe.certify(points, labels)
        assert (certificate.predict(certificate.encode(points)) == labels).all()
    assert rows == qe.min_measurements(*balls, delta=1.0, eta=0.3).m
