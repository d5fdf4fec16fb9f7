"""Projected subgradient descent on min |b + Ku|∞ over a convex set of u: the baseline method.

Each step moves against the row with the largest residual, by a length that an optax schedule
shrinks, and projects. The rows that were used, weighted by their step lengths, average to a dual
vector. It converges slowly, and serves as a cross-check that shares no step with the other methods.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import dot, peak, select


class _State(NamedTuple):
    u: Array
    visits: Array  # signed step lengths of each row, since the average was last restarted
    lower: tuple[Array, Array]  # the best bound, and its multipliers
    upper: tuple[Array, Array]  # the best value, and its u
    steps: Array


def descend(
    matrix: Array,
    offset: Array,
    start: Array,
    *,
    project: Callable[[Array], Array],
    dual_value: Callable[[Array], Array],
    reach: Array,
    target: Array,
    max_steps: Array,
) -> tuple[Array, Array, Array]:
    """Return the best multipliers, the best u and the steps taken.

    `dual_value(λ)` is min λᵀ(b + Ku) over the set, and `reach` is the length of the first step.
    """
    import optax  # slow to import, and only this method needs it

    norms = jnp.sqrt(jnp.sum(matrix * matrix, axis=1))
    schedule = optax.exponential_decay(0.3, transition_steps=1, decay_rate=1e-3)

    def step(s: _State) -> _State:
        residual = offset + dot(matrix, s.u)
        row = lax.argmax(jnp.abs(residual), 0, jnp.int32)
        rate = jnp.where(s.steps == 0, 1, schedule(s.steps / max_steps)).astype(offset.dtype)
        length = jnp.sign(residual[row]) * rate / jnp.where(norms[row] > 0, norms[row], 1)
        # The average restarts at each power of two, which forgets the early, wild steps.
        visits = jnp.where(s.steps & (s.steps - 1) == 0, 0, s.visits).at[row].add(length)
        dual = visits / jnp.sum(jnp.abs(visits))
        bound, value = dual_value(dual), peak(residual)
        return _State(
            u=project(s.u - reach * length * matrix[row]),
            visits=visits,
            lower=select(bound > s.lower[0], (bound, dual), s.lower),
            upper=select(value < s.upper[0], (value, s.u), s.upper),
            steps=s.steps + 1,
        )

    def running(s: _State) -> Array:
        return (s.upper[0] - s.lower[0] > target) & (s.steps < max_steps)

    value = peak(offset + dot(matrix, start))
    zero = 0 * (value + reach + target + max_steps.astype(offset.dtype))
    u, nothing = start + zero, 0 * offset + zero
    first = _State(u, nothing, (zero, nothing), (value + zero, u), zero.astype(jnp.int32))
    end = lax.while_loop(running, step, first)
    return end.lower[1], end.upper[1], end.steps
