"""The kernels with Flax and Orbax themselves."""

import dataclasses
import importlib

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import serialization

import qeclipse_jax as qe

RNG = np.random.default_rng(0)
LABELS = np.arange(12) % 3
POINTS = RNG.standard_normal((12, 4), "f4") + 2 * np.eye(3, 4, dtype="f4")[LABELS]


@pytest.fixture
def nnx():
    if jax.__version_info__ >= (0, 12):  # Flax 0.12.12 imports a private name that this JAX lacks
        return pytest.importorskip("flax.nnx", exc_type=ImportError)
    return importlib.import_module("flax.nnx")


def test_both_bounds_have_the_derivative_and_a_parameter_gets_it(nnx):
    def bounds(radius, delta):
        ball = qe.Ball([3.0, 1.0], radius)
        tau = qe.margin(np.eye(2), ball)
        ratio = qe.separation_ratio(np.eye(2), ball, delta=delta)
        return jnp.stack([tau.lower, tau.upper, ratio.lower, ratio.upper])

    by_radius, by_delta = jax.jacrev(bounds, (0, 1))(nnx.Param(0.5), nnx.Param(1.0))
    assert np.allclose(by_radius[...], [-1, -1, -4 / 3, -4 / 3], rtol=1e-3)
    assert np.allclose(by_delta[...], [0, 0, -4 / 3, -4 / 3], rtol=1e-3)


@pytest.mark.slow
def test_an_nnx_model_trains_until_the_classes_share_no_signature(nnx):
    class Sensor(nnx.Module):
        def __init__(self, rngs):
            self.layer = nnx.Linear(4, 5, rngs=rngs)
            self.phi = nnx.Param(jax.random.normal(rngs.params(), (2, 5)))

        def __call__(self, points):
            return nnx.tanh(self.layer(points))

    def loss(model):
        hulls = [qe.Hull(model(POINTS), mask=label == LABELS) for label in range(3)]
        emb = qe.cover(model.phi, hulls, bits=2)
        return qe.separation_loss(emb.phi, hulls), emb.codes(model(POINTS))

    @nnx.jit
    def step(model, optimizer):
        (value, codes), slopes = nnx.value_and_grad(loss, has_aux=True)(model)
        optimizer.update(model, slopes)
        return value, codes

    model = Sensor(nnx.Rngs(0))
    first_phi = np.array(model.phi[...])
    optimizer = nnx.Optimizer(model, optax.adam(0.03), wrt=nnx.Param)
    (before, _), *_, (after, codes) = (step(model, optimizer) for _ in range(200))
    # The mean of ρ⁻⁴ over three pairs is then below 1/3, so that each ratio exceeds 1.
    assert before > 0 and after < np.log(1 / 3) and (model.phi[...] != first_phi).all()
    are_equal = (codes[:, None] == codes[None]).all(axis=-1)
    assert not (are_equal & (LABELS[:, None] != LABELS)).any()


def tree_of(seed):
    """An embedding with static fields and integer leaves, and sets that are nested or masked."""
    emb = qe.draw_embedding(jax.random.key(seed), 3, 4, 0.5, "circulant", bits=3)
    ball = qe.Ball(POINTS[seed], 1.0 + seed)
    within = qe.Intersection(ball, qe.Box(-1.0 - seed, np.inf))
    low_rank = qe.LowRankBall(POINTS[seed], 0.5, rank=1, shape=(2, 2))
    classes = [qe.Hull(POINTS, mask=seed == LABELS), qe.Union(within, low_rank), qe.Hull(POINTS)]
    return jax.tree.map(jnp.asarray, {"emb": emb, "classes": classes})


def through_orbax(tree, blank, folder):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder / "checkpoint", tree)
        checkpointer.wait_until_finished()
        return checkpointer.restore(folder / "checkpoint", blank)


def through_flax(tree, blank, _):
    """The manual's lines."""
    data = serialization.to_bytes(jax.tree.leaves(tree))
    leaves, structure = jax.tree.flatten(blank)
    return structure.unflatten(serialization.from_bytes(leaves, data))


@pytest.mark.parametrize("stored", [through_orbax, through_flax])
def test_an_embedding_and_sets_come_back_as_they_were_saved(stored, tmp_path):
    tree, blank = tree_of(0), tree_of(1)
    restored = stored(tree, blank, tmp_path)
    assert jax.tree.all(jax.tree.map(np.array_equal, restored, tree))
    codes = tree["emb"].codes(POINTS)
    assert (restored["emb"].codes(POINTS) == codes).all()
    assert (blank["emb"].codes(POINTS) != codes).any()


@pytest.mark.slow
def test_an_optimiser_leaves_the_signs_of_a_structured_matrix_as_the_manual_holds_them():
    def trained(hold):
        def loss(emb):
            emb = dataclasses.replace(emb, phi=hold(emb.phi))
            return (emb(POINTS, straight_through=True) ** 2).sum()

        optimizer = optax.adam(0.1)
        slopes = eqx.filter_jit(eqx.filter_grad(loss))(emb)
        updates, _ = optimizer.update(slopes, optimizer.init(slopes))
        return eqx.apply_updates(emb, updates)

    emb = qe.draw_embedding(jax.random.key(0), 3, 4, 0.5, "circulant")
    held = trained(lambda phi: dataclasses.replace(phi, signs=jax.lax.stop_gradient(phi.signs)))
    assert (held.phi.signs == emb.phi.signs).all() and (held.dither != emb.dither).all()
    assert (trained(lambda phi: phi).phi.signs != emb.phi.signs).any()
