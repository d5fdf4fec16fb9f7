"""Projected subgradient descent on min |b + Ku|∞ over a convex set of u: the baseline method.

Each step moves against the row with the largest residual, by a length that an optax schedule
shrinks, and projects. The rows that were used, weighted by their step lengths, average to a dual
vector. It converges slowly, and serves as a cross-check that shares no step with the other methods.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import peak
from .._jax.loops import varying
from .problem import Best, Problem


class _State(NamedTuple):
    points: list[Array]
    visits: Array  # signed step lengths of each row, since the average was last restarted
    best: Best


def solve(problem: Problem) -> Best:
    import optax  # slow to import, and only this method needs it

    matrices, domains, dtype = problem.matrices(), problem.domains, problem.offset.dtype
    norms = jnp.linalg.norm(jnp.concatenate(matrices, axis=1), axis=1)
    ones = [jnp.ones_like(u) / u.size**0.5 for u in problem.starts]
    reach = jnp.stack([domain.support(v) for domain, v in zip(domains, ones, strict=True)]).max()
    schedule = optax.exponential_decay(0.3, transition_steps=1, decay_rate=1e-3)

    def step(s: _State) -> _State:
        steps, residual = s.best.steps, problem.offset + problem.forward(s.points)
        row = jnp.argmax(jnp.abs(residual))
        rate = jnp.where(steps == 0, 1, schedule(steps / problem.limits.max_steps)).astype(dtype)
        length = jnp.sign(residual[row]) * rate / jnp.where(norms[row] > 0, norms[row], 1)
        # The average restarts at each power of two, which forgets the early, wild steps.
        visits = jnp.where(steps & (steps - 1) == 0, 0, s.visits).at[row].add(length)
        dual = visits / jnp.sum(jnp.abs(visits))
        best = s.best.updated(problem.dual_value(dual), dual, peak(residual), s.points)
        parts = zip(domains, s.points, matrices, strict=True)
        points = [domain.project(u - reach * length * matrix[row]) for domain, u, matrix in parts]
        return _State(points, visits, best._replace(steps=steps + 1))

    first = varying(_State(problem.starts, 0 * problem.offset, Best.first(problem)), problem)
    return lax.while_loop(lambda s: s.best.unfinished(problem), step, first).best
