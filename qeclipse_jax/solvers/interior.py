"""Mehrotra's predictor-corrector interior-point method, for the built-in sets.

It takes ten or twenty steps whatever the sets, each with one Cholesky factor of size about m. Every
iterate gives both bounds, and the best are kept, so a factor that rounding breaks does no harm.
"""

import operator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot, peak, select
from .._jax.kernels import largest, total
from .._jax.loops import varying
from .newton import Constants, Constraints, Iterate, fold, linearize
from .problem import Best, Problem

_PATIENCE = 10  # steps in a row that shrink neither gap by a tenth
_SHORT = 0.99  # of the way to the nearest constraint
_SET_SHARE = 0.2  # of the gap, for a set's constraint beside a row's; 1 takes a quarter more steps


class _State(NamedTuple):
    now: Iterate
    image: Array
    pulls: list[Array]
    best: Best
    idle: Array
    ridge: Array  # added to the normal equations' unit diagonal; it grows when their factor fails


class _Aim(NamedTuple):
    change: Constraints  # that is wanted in each product of a slack and its price
    squares: list[Array]  # the squared length that each set's step is expected to have
    reached: Iterate  # by the step towards the last aim


def _total(tree: Constraints) -> Array:
    return jax.tree.reduce(operator.add, jax.tree.map(total, tree))


def _gap(point: Iterate) -> Array:
    """The duality gap, if the point were feasible."""
    return _total(jax.tree.map(operator.mul, point.slack, point.price))


def _longest(values: Constraints, changes: Constraints) -> Array:
    """The longest step, up to 1, that keeps the values positive."""
    rates = jax.tree.map(lambda value, change: largest(-change / value), values, changes)
    return _SHORT / jnp.maximum(jax.tree.reduce(jnp.maximum, rates), _SHORT)


def _start(problem: Problem) -> tuple[Iterate, Constraints]:
    """A point on the central path, and each constraint's share of the gap along it."""
    b, domains = problem.offset, problem.domains
    x = [lift.domain.start(lift.axes.shape[-1], b.dtype) for lift in problem.lifts]
    # The gap that the largest row proves alone says how far above it t should start.
    top = jnp.where(jnp.arange(b.size) == jnp.argmax(jnp.abs(b)), jnp.sign(b), 0)
    t = peak(b) + jnp.clip(0.2 * (peak(b) - problem.dual_value(top)), 1e-4 * peak(b), peak(b) / 2)
    caps = [domain.caps(own) for domain, own in zip(domains, x, strict=True)]
    slack = Constraints(
        t - jnp.stack([b, -b]),
        [[w.limit - w.sign * own for w in d.walls()] for d, own in zip(domains, x, strict=True)],
        [[-cap.value for cap in own] for own in caps],
    )
    # A curved cap counts as many constraints, which keeps the path away from it.
    heavy = 0.1 * (2 * b.size + sum(w.size for w in jax.tree.leaves(slack.walls)))
    counts = [[jnp.asarray(max(heavy * c.curvature, 1), b.dtype) for c in own] for own in caps]
    walls, counts = jax.tree.map(
        lambda count: _SET_SHARE * count, (jax.tree.map(jnp.ones_like, slack.walls), counts)
    )
    share, level = (
        Constraints(jnp.ones_like(slack.rows), walls, counts),
        1 / total(1 / slack.rows),
    )
    return Iterate(x, t, slack, jax.tree.map(lambda w, s: level * w / s, share, slack)), share


def _advance(problem: Problem, state: _State, share: Constraints, constants: Constants) -> Iterate:
    now = state.now
    step = linearize(problem, now, state.image, state.pulls, constants, state.ridge)
    products = jax.tree.map(operator.mul, now.slack, now.price)
    gap = _total(products)

    def follow(move: Iterate) -> tuple[Iterate, Array]:
        primal, dual = _longest(now.slack, move.slack), _longest(now.price, move.price)
        x, t, slack = jax.tree.map(lambda old, change: old + primal * change, now[:3], move[:3])
        price = jax.tree.map(lambda old, change: old + dual * change, now.price, move.price)
        return Iterate(x, t, slack, price), primal

    def take(aim: _Aim, _: None) -> tuple[_Aim, None]:
        """Step towards one aim, and correct the aim for what that step leaves out."""
        move = step(aim.change, aim.squares)
        ahead, length = follow(move)
        level = (_gap(ahead) / gap) ** 3 * gap
        level = jnp.maximum(level, problem.target / 10) / _total(share)
        change = jax.tree.map(
            lambda w, product, ds, dz: level * w - product - length * ds * dz,
            *(share, products, move.slack, move.price),
        )
        return _Aim(change, [length**2 * total(dx * dx) for dx in move.x], ahead), None

    # The predictor and then the corrector. As a loop, they are compiled once.
    predictor = _Aim(jax.tree.map(operator.neg, products), [0 * now.t for _ in now.x], now)
    return lax.scan(take, predictor, length=2)[0].reached


def solve(problem: Problem) -> Best:
    start, share = _start(problem)
    constants = Constants.of(problem)

    def step(state: _State) -> _State:
        now = _advance(problem, state, share, constants)
        broken = ~jnp.isfinite(now.t + _gap(now))
        now = select(broken, state.now, now)
        dual = now.price.rows[0] - now.price.rows[1]
        pulls, raw = problem.backward(dual), [fold(x) for x in now.x]
        points = [domain.repair(u) for domain, u in zip(problem.domains, raw, strict=True)]
        reach = sum(
            domain.support_bound(-pull, prices)
            for domain, pull, prices in zip(problem.domains, pulls, now.price.caps, strict=True)
        )
        bound = (dot(dual, problem.offset) - reach) / total(jnp.abs(dual))
        image, value = (problem.offset + problem.forward(u) for u in (raw, points))
        best = state.best.updated(bound, dual, peak(value), points)
        closing = (_gap(now) < 0.9 * _gap(state.now)) & (_gap(now) > problem.target)
        idle = jnp.where(closing | (best.gap < 0.9 * state.best.gap), 0, state.idle + 1)
        ridge = jnp.where(broken, 4, 1) * state.ridge
        return _State(now, image, pulls, best._replace(steps=best.steps + 1), idle, ridge)

    def running(state: _State) -> Array:
        return state.best.unfinished(problem) & (state.idle < _PATIENCE)

    pulls = problem.backward(start.price.rows[0] - start.price.rows[1])
    best, ridge = Best.first(problem), jnp.asarray(jnp.finfo(start.t.dtype).eps)
    first = _State(start, problem.offset, pulls, best, best.steps, ridge)
    return lax.while_loop(running, step, varying(first, problem)).best
