"""Learn Φ by ascending the smallest margin, with every row's norm held at √n.

A margin is a maximum over its dual vector, so Φ and the dual vectors of all pairs climb together,
and no solver runs inside the loop. The minima over points and over pairs are softened, and harden
as the steps go. Where classes eclipse, the margin is flat at zero, so they start shrunk about their
centres and grow back. The result is only a proposal: its margins are certified like any other's.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from .._core.arrays import dot
from .bodies import Body, stacked_axes

_ROUNDS, _STEPS = 15, 100
_BLOCK = 64  # points of one class
_OPTIMIZER = optax.adam(optax.cosine_decay_schedule(0.06, _ROUNDS * _STEPS, alpha=0.02), b2=0.99)


class Lesson(NamedTuple):
    """The classes in float32, in units of their spread."""

    centers: Array  # (classes, n)
    blocks: Array  # (blocks, _BLOCK, n): points less their centre
    owners: Array  # the class of each block
    axes: Array  # of the balls or ellipsoids
    wanted: Array  # (classes, classes): the pairs to separate

    @classmethod
    def of(cls, bodies: Sequence[Body], wanted: np.ndarray) -> "Lesson":
        centers = np.stack([body.middle for body in bodies])
        unit, n = np.linalg.norm(centers - centers.mean(axis=0), axis=1).mean() or 1, len(centers.T)
        blocks = []
        for body, center in zip(bodies, centers, strict=True):
            points = body.points - center if body.center is None else np.zeros((1, n))
            shape = (-(-len(points) // _BLOCK), _BLOCK, n)
            blocks.append(np.resize(points / unit, shape).astype("float32"))
        axes = (stacked_axes(bodies) / unit).astype("float32")
        owners = np.repeat(np.arange(len(bodies), dtype="int32"), list(map(len, blocks)))
        scaled = (centers / unit).astype("float32")
        return cls(*jax.device_put((scaled, np.concatenate(blocks), owners, axes, wanted)))


def _unit_rows(phi: Array) -> Array:
    return phi / jnp.linalg.norm(phi, axis=1, keepdims=True)


def _objective(params: tuple[Array, Array], lesson: Lesson, live: Array, progress: Array) -> Array:
    phi = _unit_rows(params[0]) * live[:, None]
    duals = (params[1] - params[1].swapaxes(0, 1)) * live[None, None]
    duals /= jnp.abs(duals).sum(axis=2, keepdims=True) + 1e-9
    softness, count = 0.03 * 0.02**progress, len(duals)

    # How far class a reaches back from its centre along the normal of the pair (a, b).
    if lesson.axes.size == 0:
        scores = -dot(dot(lesson.blocks, phi.T), duals[lesson.owners].swapaxes(1, 2))
        top = jax.ops.segment_max(lax.stop_gradient(scores).max(axis=1), lesson.owners, count)
        terms = jnp.exp(jnp.maximum((scores - top[lesson.owners][:, None]) / softness, -30))
        sums = jax.ops.segment_sum(terms.sum(axis=1), lesson.owners, count)
        reach = top + softness * jnp.log(sums)
    else:
        axes = lesson.axes
        images = phi[None] * axes[:, None, None] if axes.ndim == 1 else dot(phi[None], axes)
        reach = jnp.sqrt(jnp.square(dot(duals, images)).sum(axis=2) + 1e-12)
    middles = dot(lesson.centers, phi.T)
    gaps = (duals * (middles[:, None] - middles[None])).sum(axis=2)
    margins = gaps - jnp.minimum(0.3 + 1.4 * progress, 1) * (reach + reach.T)
    return softness * jax.nn.logsumexp(-margins / softness, where=lesson.wanted)


@jax.jit
def _round(state: tuple, lesson: Lesson, live: Array, done: Array) -> tuple:
    def step(k: Array, state: tuple) -> tuple:
        params, memory = state
        progress = ((done + k) / (_ROUNDS * _STEPS)).astype(live.dtype)
        slopes = jax.grad(_objective)(params, lesson, live, progress)
        updates, memory = _OPTIMIZER.update(slopes, memory)
        phi, duals = optax.apply_updates(params, updates)
        return (_unit_rows(phi) * phi.shape[1] ** 0.5, duals), memory

    return lax.fori_loop(0, _STEPS, step, state)


def learned(lesson: Lesson, start: np.ndarray, m: int) -> np.ndarray:
    """The first `m` rows of `start`, improved. Its other rows only fill a shape."""
    if not lesson.wanted.any():
        return start[:m]
    middles = np.asarray(lesson.centers) @ start.T
    params = jax.device_put(
        (start.astype("float32"), (middles[:, None] - middles[None]).astype("float32"))
    )
    state, live = (params, _OPTIMIZER.init(params)), (np.arange(len(start)) < m).astype("float32")
    for index in range(_ROUNDS):
        state = jax.block_until_ready(_round(state, lesson, live, np.int32(index * _STEPS)))
    phi = np.asarray(state[0][0], float)[:m]
    return phi * np.sqrt(phi.shape[1] / np.square(phi).sum(axis=1, keepdims=True))
