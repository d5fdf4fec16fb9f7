"""Learn Φ by ascending the smallest margin, with every row's norm held at √n.

The margin of the classes a and b is the largest value, over dual vectors λ with ‖λ‖₁ = 1, of

    λ·Φ(center_a − center_b) − reach(a, b) − reach(b, a),

where reach(a, b) is how far class a extends from its centre towards b along λ·Φ. So Φ and the dual
vectors of all pairs can climb together, and no solver runs inside the loop. Noise adds to each
reach. If Φ is to be rounded, the margins are those of the rounded rows, and the gradient passes
straight through the rounding.

The maxima over points and the minimum over pairs are softened, and harden as the steps go. Where
classes eclipse, the margin is flat at zero, so they start shrunk about their centres and grow back.
The result is only a proposal: its margins are certified like those of any other Φ.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ..._core.arrays import dot
from ..class_sets import ClassSet, stacked_axes
from .rounding import largest_integer, rounded

_ROUNDS = 15  # calls of the compiled loop, between which Python can take an interrupt
_STEPS_PER_ROUND = 100
_STEPS = _ROUNDS * _STEPS_PER_ROUND
_BLOCK_SIZE = 64  # points, all of one class
_OPTIMIZER = optax.adam(optax.cosine_decay_schedule(0.06, _STEPS, alpha=0.02), b2=0.99)


class AscentData(NamedTuple):
    """The classes in float32, in units of the spread of their centres.

    Classes differ in size, so their points are cut into blocks of one size. Repeated points fill a
    class's last block.
    """

    centers: Array  # (classes, n)
    blocks: Array  # (blocks, _BLOCK_SIZE, n): points less their class's centre
    block_classes: Array  # (blocks,)
    axes: Array  # of the balls or ellipsoids, and empty for hulls
    is_wanted: Array  # (classes, classes): the pairs to separate
    noise: Array | None  # (1,), or None if there is none

    @classmethod
    def from_sets(cls, sets: Sequence[ClassSet], is_wanted: np.ndarray) -> "AscentData":
        centers = np.stack([class_set.middle for class_set in sets])
        n = centers.shape[1]
        unit = np.linalg.norm(centers - centers.mean(axis=0), axis=1).mean() or 1
        noise = sets[0].noise
        blocks = []
        for class_set in sets:
            # The reach of a ball or an ellipsoid comes from its axes alone.
            offsets = class_set.points - class_set.middle if class_set.is_hull else np.zeros((1, n))
            shape = (math.ceil(len(offsets) / _BLOCK_SIZE), _BLOCK_SIZE, n)
            blocks.append(np.resize(offsets / unit, shape).astype("float32"))
        block_counts = [len(of_class) for of_class in blocks]
        on_host = (
            (centers / unit).astype("float32"),
            np.concatenate(blocks),
            np.repeat(np.arange(len(sets), dtype="int32"), block_counts),
            (stacked_axes(sets) / unit).astype("float32"),
            is_wanted,
            np.full(1, noise / unit, "float32") if noise else None,
        )
        return cls(*jax.device_put(on_host))


class _AscentVariables(NamedTuple):
    phi: Array  # (rows, n)
    raw_duals: Array  # (classes, classes, rows), before they are made antisymmetric and of norm 1


class _AscentState(NamedTuple):
    variables: _AscentVariables
    optimizer_state: Any


def ascend(data: AscentData, start: np.ndarray, m: int, weight_bits: int | None) -> np.ndarray:
    """The first `m` rows of `start`, improved. Its other rows only fill a compiled shape."""
    if not data.is_wanted.any():
        return start[:m]
    center_images = np.asarray(data.centers) @ start.T
    between_centers = center_images[:, None] - center_images[None]
    variables = _AscentVariables(
        phi=jax.device_put(start.astype("float32")),
        raw_duals=jax.device_put(between_centers.astype("float32")),
    )
    state = _AscentState(variables, _OPTIMIZER.init(variables))
    row_weights = (np.arange(len(start)) < m).astype("float32")
    for steps_done in range(0, _STEPS, _STEPS_PER_ROUND):
        state = _round(state, data, row_weights, np.int32(steps_done), weight_bits)
        jax.block_until_ready(state)

    phi = rounded(np.asarray(state.variables.phi, float)[:m], weight_bits)
    squared_norms = np.square(phi).sum(axis=1, keepdims=True)
    return rounded(phi * np.sqrt(phi.shape[1] / squared_norms), weight_bits)


@partial(jax.jit, static_argnames="weight_bits")
def _round(
    state: _AscentState,
    data: AscentData,
    row_weights: Array,
    steps_done: Array,
    weight_bits: int | None,
) -> _AscentState:
    def step(index: Array, state: _AscentState) -> _AscentState:
        progress = ((steps_done + index) / _STEPS).astype(row_weights.dtype)
        gradient = jax.grad(_loss)(state.variables, data, row_weights, progress, weight_bits)
        updates, optimizer_state = _OPTIMIZER.update(gradient, state.optimizer_state)
        variables = optax.apply_updates(state.variables, updates)
        n = variables.phi.shape[1]
        phi = _unit_rows(variables.phi) * n**0.5
        return _AscentState(variables._replace(phi=phi), optimizer_state)

    return lax.fori_loop(0, _STEPS_PER_ROUND, step, state)


def _loss(
    variables: _AscentVariables,
    data: AscentData,
    row_weights: Array,
    progress: Array,
    weight_bits: int | None,
) -> Array:
    """Minus the softened smallest margin. `progress` runs from 0 to 1 over the steps.

    `row_weights` is 1 for the rows that count, and 0 for those that fill the shape.
    """
    phi = variables.phi
    if weight_bits is not None:
        phi += lax.stop_gradient(_rounded_rows(phi, weight_bits) - phi)
    phi = _unit_rows(phi) * row_weights[:, None]
    duals = (variables.raw_duals - variables.raw_duals.swapaxes(0, 1)) * row_weights[None, None]
    duals /= jnp.abs(duals).sum(axis=2, keepdims=True) + 1e-9
    softness = 0.03 * 0.02**progress

    if data.axes.size == 0:
        reach = _reach_of_hulls(data, phi, duals, softness)
    else:
        reach = _reach_of_ellipsoids(data.axes, phi, duals)
    if data.noise is not None:  # a ball of that radius, for every class
        reach += _reach_of_ellipsoids(data.noise, phi, duals)
    center_images = dot(data.centers, phi.T)
    center_gaps = (duals * (center_images[:, None] - center_images[None])).sum(axis=2)
    class_size = jnp.minimum(0.3 + 1.4 * progress, 1)  # whole from half way on
    margins = center_gaps - class_size * (reach + reach.T)
    return softness * jax.nn.logsumexp(-margins / softness, where=data.is_wanted)


def _reach_of_hulls(data: AscentData, phi: Array, duals: Array, softness: Array) -> Array:
    """(classes, classes): a log-sum-exp over each class's points, gathered from its blocks."""
    class_count = len(duals)
    owners = data.block_classes
    reaches = -dot(dot(data.blocks, phi.T), duals[owners].swapaxes(1, 2))  # by block, point, class
    peaks = jax.ops.segment_max(lax.stop_gradient(reaches).max(axis=1), owners, class_count)
    exponents = (reaches - peaks[owners][:, None]) / softness
    terms = jnp.exp(jnp.maximum(exponents, -30))  # smaller terms are lost in a float32 sum
    sums = jax.ops.segment_sum(terms.sum(axis=1), owners, class_count)
    return peaks + softness * jnp.log(sums)


def _reach_of_ellipsoids(axes: Array, phi: Array, duals: Array) -> Array:
    """(classes, classes): the norm of λ·Φ·axes, kept off zero, where it has no gradient."""
    are_balls = axes.ndim == 1
    image_axes = phi[None] * axes[:, None, None] if are_balls else dot(phi[None], axes)
    return jnp.sqrt(jnp.square(dot(duals, image_axes)).sum(axis=2) + 1e-12)


def _rounded_rows(phi: Array, weight_bits: int) -> Array:
    """`rounding.rounded`, to float32's precision."""
    sizes = jnp.abs(phi)
    if weight_bits == 1:
        return jnp.where(phi < 0, -1, 1) * sizes.mean(axis=1, keepdims=True)
    scales = sizes.max(axis=1, keepdims=True) / largest_integer(weight_bits)
    return scales * jnp.round(phi / scales)


def _unit_rows(phi: Array) -> Array:
    return phi / jnp.linalg.norm(phi, axis=1, keepdims=True)
