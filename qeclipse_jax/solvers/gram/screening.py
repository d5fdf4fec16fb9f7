"""A few steps for a batch of balls with different centres, to show that their margins are large."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import soft
from ..._jax.loops import varying
from .rows import Rows


class _Descent(NamedTuple):
    """Each array has a row for each problem."""

    w: Array
    gw: Array
    curvature: Array  # of the last move, relative to the diagonal of G
    best: Array  # the w with the greatest estimate
    estimate: Array
    steps: Array


def multipliers_above(
    rows: Rows, images: Array, radii: Array, level: Array, used: Array, most_steps: Array
) -> tuple[Array, Array]:
    """For a batch of balls, multipliers that aim to show τ > `level`, and the bounds they promise.

    If τ > t, the solution of the Lasso problem of `problems.py` at the threshold t shows it.
    These are proximal gradient steps on that problem, with Barzilai and Borwein's step lengths.
    Few balls are near the level, so the first step usually does it.
    """
    dtype = rows.phi.dtype
    unit = jnp.abs(images).max(axis=1, keepdims=True)
    unit = jnp.where(unit > 0, unit, 1)
    b = (images / unit).astype(dtype)
    radius = (radii[:, None] / unit).astype(dtype)
    aim = (jnp.maximum(level, 0) / unit).astype(dtype)
    threshold = jnp.minimum(aim, 0.99)  # from 1 on, the solution is zero
    diagonal = rows.norms[None] ** 2
    inverse_diagonal = jnp.where(used[None] & (diagonal > 0), 1 / diagonal, 0)
    summed = partial(jnp.sum, axis=1, keepdims=True)

    def step(old: _Descent) -> _Descent:
        lengths = inverse_diagonal / old.curvature
        w = soft(old.w + (b - old.gw) * lengths, threshold * lengths)
        gw = rows.gram_product(w)
        estimate = (summed(w * b) - radius * jnp.sqrt(summed(w * gw))) / summed(jnp.abs(w))
        move = w - old.w
        curvature = summed(move * (gw - old.gw)) / summed(move * move * diagonal)
        is_better = estimate > old.estimate  # which a NaN never is
        return _Descent(
            w=w,
            gw=gw,
            curvature=jnp.fmax(curvature, 0.1),
            best=jnp.where(is_better, w, old.best),
            estimate=jnp.where(is_better, estimate, old.estimate),
            steps=old.steps + 1,
        )

    def is_unfinished(state: _Descent) -> Array:
        return (state.estimate <= aim).any() & (state.steps < most_steps)

    zeros = jnp.zeros_like(b)
    ones = jnp.ones_like(aim)
    start = _Descent(zeros, zeros, ones, zeros, estimate=-jnp.inf * ones, steps=jnp.int32(0))
    end = lax.while_loop(is_unfinished, step, varying(start, (rows, b, radius, aim, most_steps)))
    return end.best.astype(float), (end.estimate * unit)[:, 0]
