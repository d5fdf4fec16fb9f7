"""Restarted Halpern primal-dual steps, for sets that are known only by their projections.

The saddle point of λᵀ(b + Σ Kᵢuᵢ) over |λ|₁ <= 1 is a fixed point of the Chambolle-Pock step. Each
iterate reflects that step and leans back towards an anchor. When the step has shrunk enough, the
anchor moves up, and the primal and dual step lengths are rebalanced by how far each has travelled.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import bisect, dot, norm, peak, select, soft
from .._jax.kernels import largest, total
from .._jax.loops import varying
from .problem import Best, Problem

_BLOCK = 16  # steps between looks at the bounds


class _Pair(NamedTuple):
    points: list[Array]
    dual: Array


class _State(NamedTuple):
    now: _Pair
    anchor: _Pair
    age: Array  # steps since the anchor moved
    first_stride: Array
    balance: Array
    best: Best


def _step_lengths(problem: Problem) -> tuple[list[Array], Array]:
    """For each set and each row, such that the scaled K has a norm just under 1."""
    matrices = problem.matrices()
    sizes = [norm(matrix) for matrix in matrices]
    columns = [jnp.where(size > 0, 1 / size, 1) for size in sizes]
    whole = jnp.concatenate([c * matrix for c, matrix in zip(columns, matrices, strict=True)], 1)
    squares = jnp.sum(whole * whole, axis=1)
    rows = 1 / jnp.fmax(squares, 1e-8 * largest(squares) + 1e-30)
    scaled = whole * jnp.sqrt(rows)[:, None]
    small = dot(scaled, scaled.T) if len(rows) <= whole.shape[1] else dot(scaled.T, scaled)
    top = 1.01 * jnp.maximum(jnp.linalg.eigvalsh(small)[-1], 1)
    return [c * c for c in columns], rows / top


def solve(problem: Problem) -> Best:
    primal, rows = _step_lengths(problem)

    def chambolle_pock(now: _Pair, balance: Array) -> _Pair:
        parts = zip(problem.domains, now.points, primal, problem.backward(now.dual), strict=True)
        points = [domain.project(u - size / balance * pull) for domain, u, size, pull in parts]
        beyond = [2 * new - old for new, old in zip(points, now.points, strict=True)]
        dual = now.dual + balance * rows * (problem.offset + problem.forward(beyond))
        top = peak(dual / rows)
        level = bisect(lambda level: total(jnp.abs(soft(dual, level * rows))) > 1, 0 * top, top)
        return _Pair(points, soft(dual, level * rows))

    def travel(one: _Pair, other: _Pair) -> tuple[Array, Array]:
        parts = zip(one.points, other.points, primal, strict=True)
        moved = sum(total((u - v) ** 2) / size for u, v, size in parts)
        return jnp.sqrt(moved), jnp.sqrt(total((one.dual - other.dual) ** 2 / rows))

    def block(s: _State) -> _State:
        count = jnp.minimum(_BLOCK, problem.limits.max_steps - s.best.steps)

        def halpern(k: Array, now: _Pair) -> _Pair:
            pull = 1 / (s.age + k + 2).astype(rows.dtype)
            return jax.tree.map(
                lambda new, old, anchor: (1 - pull) * (2 * new - old) + pull * anchor,
                *(chambolle_pock(now, s.balance), now, s.anchor),
            )

        now = lax.fori_loop(0 * count, count - 1, halpern, s.now)
        new = chambolle_pock(now, s.balance)
        bound = problem.dual_value(new.dual) / total(jnp.abs(new.dual))
        value = peak(problem.offset + problem.forward(new.points))
        best = s.best.updated(bound, new.dual, value, new.points)
        best, age = best._replace(steps=best.steps + count), s.age + count - 1

        du, dl = travel(new, now)
        stride = jnp.sqrt(s.balance * du**2 + dl**2 / s.balance)
        first = jnp.where(s.age == 0, stride, s.first_stride)
        restart = (stride < 0.2 * first) | (age > 0.36 * best.steps)
        du, dl = travel(new, s.anchor)
        balance = s.balance * jnp.clip(jnp.sqrt(dl / du / s.balance), 0.25, 4)
        balance = jnp.where((du > 0) & (dl > 0), balance, jnp.where(dl > 0, 4, 1) * s.balance)
        return select(
            restart,
            _State(new, new, 0 * age, first, balance, best),
            _State(now, s.anchor, age, first, s.balance, best),
        )

    best = Best.first(problem)
    start = _Pair(problem.starts, best.dual)
    first = _State(start, start, best.steps, best.upper, 1 / peak(problem.offset * rows), best)
    return lax.while_loop(lambda s: s.best.unfinished(problem), block, varying(first, problem)).best
