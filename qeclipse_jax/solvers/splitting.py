"""Restarted Halpern primal-dual splitting, for sets that are known only by their projections.

The margin is the value of the saddle-point problem

    τ = min over u, max over ‖λ‖₁ <= 1, of λᵀ(b + Σ Kᵢuᵢ).

Another norm has the ball of its dual norm in place of the ℓ₁ ball.

The solutions are the fixed points of the Chambolle-Pock step T, which maps y = (u, λ) to

    u' = the projection on the domains of u − s·Kᵀλ,
    λ' = the projection on the ℓ₁ ball of λ + s'·(b + K(2u' − u)),

for step lengths s and s'. Halpern's iteration reflects that step, and leans back towards an anchor
y₀ by a share that shrinks with the number k of steps since the anchor was set:

    y ← (1 − β)(2T(y) − y) + β·y₀,   where β = 1/(k + 2).

When T(y) − y has shrunk enough, the anchor moves up to T(y). The two step lengths are then
rebalanced, by how far u and λ have each travelled since the last restart.

For a set within signal models, u ranges over the uncut set, and the models' prices join λ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot, norm, peak, select
from .._jax.fusion import largest, total
from .._jax.linalg import eigh
from .._jax.loops import varying
from ..sets.within import Within
from .problem import Best, Problem, has_models, no_prices

_BLOCK = 16  # steps between looks at the bounds
_ENOUGH_DECAY = 0.2  # of T(y) − y, for a restart
_LONGEST_EPOCH = 0.36  # the share of all steps so far after which a restart comes anyway


class _PrimalDual(NamedTuple):
    points: list[Array]
    dual: Array
    prices: list[Array | None]


class _StepLengths(NamedTuple):
    primal: list[Array]  # one for each set
    dual: Array  # one for each row
    prices: list[Array | None]  # one for each set within signal models


class _State(NamedTuple):
    now: _PrimalDual
    anchor: _PrimalDual
    age: Array  # steps since the anchor moved
    first_stride: Array  # the size of T(y) − y in the first block after that
    balance: Array  # multiplies the dual step lengths, and divides the primal ones
    best: Best


def _step_lengths(problem: Problem) -> _StepLengths:
    """Lengths such that K, scaled by their roots, has a norm just under 1, as T requires."""
    matrices = problem.matrices()
    sizes = [norm(matrix) for matrix in matrices]
    set_scales = [jnp.where(size > 0, 1 / size, 1) for size in sizes]
    pairs = zip(set_scales, matrices, strict=True)
    whole = jnp.concatenate([scale * matrix for scale, matrix in pairs], axis=1)

    row_squares = jnp.sum(whole * whole, axis=1)
    row_lengths = 1 / jnp.fmax(row_squares, 1e-8 * largest(row_squares) + 1e-30)
    scaled = whole * jnp.sqrt(row_lengths)[:, None]

    # Both Gram matrices have the squared norm as their largest eigenvalue, so take the smaller.
    m, k = scaled.shape
    gram = dot(scaled, scaled.T) if m <= k else dot(scaled.T, scaled)
    eigenvalues, _ = eigh(gram)
    squared_norm = 1.01 * jnp.maximum(eigenvalues[-1], 1)
    if has_models(problem.lifts):  # the prices take the other half of what is stable
        squared_norm *= 2
    primal = [scale * scale for scale in set_scales]
    prices = [
        domain.price_length(length) / 2 if isinstance(domain, Within) else None
        for domain, length in zip(problem.domains, primal, strict=True)
    ]
    return _StepLengths(primal, row_lengths / squared_norm, prices)


def _chambolle_pock(
    problem: Problem, lengths: _StepLengths, balance: Array, now: _PrimalDual
) -> _PrimalDual:
    """T(y)."""
    points = []
    prices = []
    gradients = problem.backward(now.dual)
    parts = zip(problem.domains, now.points, now.prices, lengths.primal, gradients, strict=True)
    for domain, u, own_prices, length, gradient in parts:
        if isinstance(domain, Within):
            assert own_prices is not None
            u, own_prices = domain.half_step(u, own_prices, gradient, length / balance)
        else:
            u = domain.project(u - length / balance * gradient)
        points.append(u)
        prices.append(own_prices)
    extrapolated = [2 * new - old for new, old in zip(points, now.points, strict=True)]
    ascended = now.dual + balance * lengths.dual * problem.residual(extrapolated)
    return _PrimalDual(points, problem.norm.dual_step(ascended, lengths.dual, balance), prices)


def _bounded(problem: Problem, best: Best, new: _PrimalDual) -> Best:
    """`best`, updated by the result of a plain step."""
    points = list(new.points)
    prices = list(new.prices)
    gradients = problem.backward(new.dual)
    for index, domain in enumerate(problem.domains):
        if (own := prices[index]) is not None:
            points[index] = domain.repair(points[index])
            prices[index] = own / norm(gradients[index])
    lower = problem.dual_value(new.dual, prices) / problem.norm.dual(new.dual)
    upper = problem.norm.value(problem.residual(points))
    return best.updated(lower, new.dual, upper, points, prices)


def _distances(lengths: _StepLengths, one: _PrimalDual, other: _PrimalDual) -> tuple[Array, Array]:
    """Between the points and between the multipliers, in the norms of the step lengths."""
    parts = zip(one.points, other.points, lengths.primal, strict=True)
    primal_square = sum(total((u - v) ** 2) / length for u, v, length in parts)
    dual_square = total((one.dual - other.dual) ** 2 / lengths.dual)
    of_prices = jax.tree.map(
        lambda x, y, length: total((x - y) ** 2) / length, one.prices, other.prices, lengths.prices
    )
    dual_square = sum(jax.tree.leaves(of_prices), dual_square)
    return jnp.sqrt(primal_square), jnp.sqrt(dual_square)


def _rebalanced(balance: Array, primal_distance: Array, dual_distance: Array) -> Array:
    """Halfway to the ratio of the distances, on a log scale, and by at most a factor of 4."""
    both_moved = (primal_distance > 0) & (dual_distance > 0)
    factor = jnp.clip(jnp.sqrt(dual_distance / primal_distance / balance), 0.25, 4)
    factor_otherwise = jnp.where(dual_distance > 0, 4, 1)
    return jnp.where(both_moved, balance * factor, factor_otherwise * balance)


def solve(problem: Problem) -> Best:
    """Iterate from `problem.starts` and λ = 0."""
    with jax.enable_x64(True):  # in which the projection on a low-rank ball keeps its digits
        return _iterated(problem)


def _iterated(problem: Problem) -> Best:
    lengths = _step_lengths(problem)

    def block(state: _State) -> _State:
        """Some Halpern steps and then a plain one, whose result is feasible and gives bounds."""
        count = jnp.minimum(_BLOCK, problem.limits.max_steps - state.best.steps)

        def halpern(k: Array, now: _PrimalDual) -> _PrimalDual:
            beta = 1 / (state.age + k + 2).astype(lengths.dual.dtype)
            return jax.tree.map(
                lambda new, old, anchor: (1 - beta) * (2 * new - old) + beta * anchor,
                _chambolle_pock(problem, lengths, state.balance, now),
                now,
                state.anchor,
            )

        now = lax.fori_loop(0 * count, count - 1, halpern, state.now)
        age = state.age + count - 1
        new = _chambolle_pock(problem, lengths, state.balance, now)

        best = _bounded(problem, state.best, new)
        best = best._replace(steps=best.steps + count)

        primal_stride, dual_stride = _distances(lengths, new, now)
        stride = jnp.sqrt(state.balance * primal_stride**2 + dual_stride**2 / state.balance)
        first_stride = jnp.where(state.age == 0, stride, state.first_stride)
        restart = (stride < _ENOUGH_DECAY * first_stride) | (age > _LONGEST_EPOCH * best.steps)

        balance = _rebalanced(state.balance, *_distances(lengths, new, state.anchor))
        restarted = _State(new, new, 0 * age, first_stride, balance, best)
        continued = _State(now, state.anchor, age, first_stride, state.balance, best)
        return select(restart, restarted, continued)

    def unfinished(state: _State) -> Array:
        return state.best.unfinished(problem)

    prices = no_prices(problem.lifts)
    best = Best.first(problem)._replace(prices=prices)
    start = _PrimalDual(problem.starts, best.dual, prices)
    first = _State(
        now=start,
        anchor=start,
        age=best.steps,
        first_stride=best.upper,  # any number, since the first block sets it
        balance=1 / peak(problem.offset * lengths.dual),  # so that λ's first step has a size of 1
        best=best,
    )
    return lax.while_loop(unfinished, block, varying(first, problem)).best
