"""Projected subgradient descent on min ‖b + Σ Kᵢuᵢ‖∞: the baseline method.

A subgradient of the norm is the row with the largest residual, with that residual's sign. Each step
moves against it, by a length that an optax schedule shrinks, and projects on the domains. The rows
that were used, weighted by their step lengths, average to the multipliers λ.

It converges slowly, and serves as a cross-check that shares no step with the other methods.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import peak
from .._jax.loops import varying
from .problem import Best, Problem


class _State(NamedTuple):
    points: list[Array]
    row_weights: Array  # each row's signed step lengths, summed since the average last restarted
    best: Best


def _domain_size(problem: Problem) -> Array:
    """About how far the largest domain reaches: its support along the diagonal."""
    diagonals = [jnp.ones_like(u) / u.size**0.5 for u in problem.starts]
    pairs = zip(problem.domains, diagonals, strict=True)
    return jnp.stack([domain.support(diagonal) for domain, diagonal in pairs]).max()


def solve(problem: Problem) -> Best:
    """Descend from `problem.starts`."""
    import optax  # slow to import, and only this method needs it

    matrices = problem.matrices()
    row_norms = jnp.linalg.norm(jnp.concatenate(matrices, axis=1), axis=1)
    domain_size = _domain_size(problem)
    # It takes the share of the steps that has been used, and falls from 0.3 to 0.0003.
    schedule = optax.exponential_decay(0.3, transition_steps=1, decay_rate=1e-3)

    def step(state: _State) -> _State:
        steps = state.best.steps
        residual = problem.residual(state.points)
        row = jnp.argmax(jnp.abs(residual))
        rate = jnp.where(steps == 0, 1, schedule(steps / problem.limits.max_steps))
        rate = rate.astype(problem.offset.dtype)
        length = jnp.sign(residual[row]) * rate / jnp.where(row_norms[row] > 0, row_norms[row], 1)

        # The average restarts at each power of two, which forgets the early, wild steps.
        is_power_of_two = steps & (steps - 1) == 0
        row_weights = jnp.where(is_power_of_two, 0, state.row_weights).at[row].add(length)
        dual = row_weights / jnp.sum(jnp.abs(row_weights))
        best = state.best.updated(problem.dual_value(dual), dual, peak(residual), state.points)

        pairs = zip(state.points, matrices, strict=True)
        points = problem.project([u - domain_size * length * matrix[row] for u, matrix in pairs])
        return _State(points, row_weights, best._replace(steps=steps + 1))

    def unfinished(state: _State) -> Array:
        return state.best.unfinished(problem)

    first = _State(problem.starts, 0 * problem.offset, Best.first(problem))
    return lax.while_loop(unfinished, step, varying(first, problem)).best
