"""Mehrotra's predictor-corrector interior-point method, for the built-in sets.

With the norm as a variable t, the margin problem is

    min t   subject to   ±(b + Kx) <= t,   and the constraints of each domain.

`objectives.py` has the other norms. A domain has *walls*, which bound each variable, and *caps*,
which bound them together (see `sets/domain.py`). Every constraint has a slack s > 0 and a
multiplier z > 0. On the *central path* each product s·z is a fixed share of the duality gap, and
the path leads to the solution as that gap falls to 0. Each step solves one Newton system (see
`newton.py`) for two aims:

1. The predictor aims at products of 0. How near it gets says how far the gap can fall.
2. The corrector aims at the central path at that gap, and allows for the terms of second order that
   the predictor showed.

It takes ten or twenty steps whatever the sets, each with one Cholesky factor of size about m. Every
iterate gives both bounds, and the best are kept, so a factor that rounding breaks does no harm.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from .._core.arrays import Tree, dot, norm, select
from .._jax.fusion import sums_and_maxima, total
from .._jax.loops import varying
from .newton import Constants, Constraints, Iterate, NewtonSystem
from .objectives import objective_of
from .pivoting import pivots_first
from .problem import Best, Problem, first_with_prices, no_prices
from .ties import Blocks
from .working_set import on_working_sets

_PATIENCE = 10  # steps in a row that shrink neither gap by a tenth
_SHARE_OF_MARGIN = 1e-4
_FINEST_TOL = 1e-11
_STEP_SHARE = 0.99  # of the way to the nearest constraint
_SET_SHARE = 0.2  # of the gap, for a set's constraint beside a row's; 1 takes a quarter more steps


class _Packed(NamedTuple):
    """An `Iterate` in a few vectors. An operation on all of one is a single kernel to compile."""

    variables: Array  # x and t
    slack: Array
    multiplier: Array
    prices: list[Array]

    @classmethod
    def of(cls, point: Iterate) -> "_Packed":
        parts = (point.x, point.t), point.slack, point.multiplier
        variables, slack, multiplier = (ravel_pytree(part)[0] for part in parts)
        return cls(variables, slack, multiplier, point.prices)

    def unpacked(self, like: Iterate) -> Iterate:
        x, t = _shaped(self.variables, like=(like.x, like.t))
        slack, multiplier = (_shaped(own, like.slack) for own in (self.slack, self.multiplier))
        return Iterate(x, t, slack, multiplier, self.prices)

    @property
    def gap(self) -> Array:
        """The duality gap, if the point were feasible."""
        return total(self.slack * self.multiplier)


def _shaped(vector: Array, like: Tree) -> Tree:
    _, unravel = ravel_pytree(like)
    return unravel(vector)


class _State(NamedTuple):
    now: _Packed
    residual: Array  # b + Kx
    gradients: list[Array]  # Kᵢᵀλ for each set
    best: Best
    idle_steps: Array
    ridge: Array  # added to the normal equations' unit diagonal; it grows when their factor fails


class _Aim(NamedTuple):
    change: Array  # that is wanted in each product s·z
    squared_lengths: list[Array]  # that each block's step is expected to have
    reached: _Packed  # by the step towards the last aim


def _dual(problem: Problem, point: Iterate) -> Array:
    return objective_of(problem).dual(point.t, point.multiplier.rows)


def _target_gap(problem: Problem, point: Iterate) -> Array:
    """The duality gap at which the bounds should meet their target."""
    return problem.target * objective_of(problem).gap_per_length(point.t)


def _start(problem: Problem, blocks: Blocks) -> tuple[Iterate, Array]:
    """A point on the central path, and each constraint's share of the gap along it."""
    b = problem.offset
    x = [domain.start(k, b.dtype) for domain, k in zip(blocks.domains, blocks.sizes, strict=True)]

    # The rows' slacks follow the gap that is left by the λ that suits the centres.
    first_lower = problem.dual_value(problem.norm.subgradient(b), no_prices(problem.lifts))
    first_gap = problem.norm.value(b) - first_lower
    t, row_slack, product = objective_of(problem).start(problem, b, first_gap)

    sets = list(zip(blocks.domains, x, strict=True))
    caps = [domain.caps(own) for domain, own in sets]
    slack = Constraints(
        rows=row_slack,
        walls=[[wall.limit - wall.sign * own for wall in domain.walls()] for domain, own in sets],
        caps=[[-cap.value for cap in own] for own in caps],
    )

    # A curved cap counts as a tenth of all the flat constraints, which keeps the path away from it.
    flat_count = 2 * b.size + sum(wall.size for wall in jax.tree.leaves(slack.walls))
    cap_counts = [
        [jnp.asarray(max(0.1 * flat_count * cap.curvature, 1), b.dtype) for cap in own]
        for own in caps
    ]
    share = Constraints(
        rows=jax.tree.map(jnp.ones_like, slack.rows),
        walls=jax.tree.map(lambda wall: _SET_SHARE * jnp.ones_like(wall), slack.walls),
        caps=jax.tree.map(lambda count: _SET_SHARE * count, cap_counts),
    )
    multiplier = jax.tree.map(lambda own, s: product * own / s, share, slack)
    prices = [tie.within.no_prices() for tie in blocks.ties]
    return Iterate(x, t, slack, multiplier, prices), ravel_pytree(share)[0]


def _follow(now: _Packed, direction: _Packed) -> tuple[_Packed, Array]:
    """Go as far as the slacks and the multipliers each allow. Also the slacks' step length."""
    falls = [-direction.slack / now.slack, -direction.multiplier / now.multiplier]
    # Each is the longest step, up to 1, that keeps the values positive.
    primal_length, dual_length = (
        _STEP_SHARE / jnp.maximum(fastest, _STEP_SHARE) for fastest in sums_and_maxima([], falls)
    )
    lengths = _Packed(primal_length, primal_length, dual_length, [dual_length] * len(now.prices))
    reached = jax.tree.map(lambda old, length, rate: old + length * rate, now, lengths, direction)
    return reached, primal_length


def _tightened(problem: Problem, best: Best) -> Problem:
    """In float64, with a tolerance that is small beside τ too, down to where the sets meet.

    The caller's is relative to the centres' distance, which can dwarf τ. Each further step gains
    two digits, so this costs little.
    """
    tol = problem.limits.tol
    if tol.dtype != jnp.float64:
        return problem
    beside_margin = _SHARE_OF_MARGIN * best.upper / problem.scale
    tighter = jnp.fmin(tol, jnp.fmax(beside_margin, _FINEST_TOL))
    return problem._replace(limits=problem.limits._replace(tol=tighter))


def _predict_and_correct(
    problem: Problem, state: _State, now: Iterate, share: Array, constants: Constants
) -> _Packed:
    system = NewtonSystem(problem, now, state.residual, state.gradients, constants, state.ridge)
    products = state.now.slack * state.now.multiplier
    gap = state.now.gap
    least_gap = _target_gap(problem, now) / 10

    def take(aim: _Aim, _: None) -> tuple[_Aim, None]:
        """Step towards one aim, and correct the aim for what that step leaves out."""
        direction = system.direction(_shaped(aim.change, now.slack), aim.squared_lengths)
        packed = _Packed.of(direction)
        reached, length = _follow(state.now, packed)
        # Mehrotra's rule. A gap far below the target would only spoil the system's condition.
        next_gap = jnp.maximum((reached.gap / gap) ** 3 * gap, least_gap)
        second_order = length * packed.slack * packed.multiplier
        change = next_gap / total(share) * share - products - second_order
        squared_lengths = [length**2 * total(dx * dx) for dx in direction.x]
        return _Aim(change, squared_lengths, reached), None

    predictor = _Aim(-products, [0 * gap for _ in now.x], state.now)
    # As two turns of a loop, the predictor and the corrector are compiled once.
    last, _ = lax.scan(take, predictor, length=2)
    return last.reached


def is_unfinished(problem: Problem, best: Best) -> Array:
    return best.unfinished(_tightened(problem, best))


def solve(problem: Problem) -> Best:
    """Follow the central path, unless pivots are faster. A large hull is solved in parts."""
    solve_part = partial(pivots_first, solve=_follow_path, is_unfinished=is_unfinished)
    return on_working_sets(problem, solve_part, is_unfinished)


def _follow_path(problem: Problem) -> Best:
    """Follow the central path from the centres of the sets."""
    constants = Constants.of(problem)
    blocks = constants.blocks
    start, share = _start(problem, blocks)

    def step(state: _State) -> _State:
        aimed = _tightened(problem, state.best)
        packed = _predict_and_correct(aimed, state, state.now.unpacked(start), share, constants)
        # If rounding broke the factor, stay put, and try again with a larger ridge.
        is_broken = ~jnp.isfinite(total(packed.variables) + packed.gap)
        packed = select(is_broken, state.now, packed)
        now = packed.unpacked(start)
        ridge = jnp.where(is_broken, 4, 1) * state.ridge

        dual = _dual(problem, now)
        gradients = problem.backward(dual)
        parts = zip(blocks.domains, gradients, now.multiplier.caps, strict=False)
        supports = [domain.support_bound(-gradient, caps) for domain, gradient, caps in parts]
        prices = no_prices(problem.lifts)
        for tie, own in zip(blocks.ties, now.prices, strict=True):
            gradient = gradients[tie.owner]
            prices[tie.owner] = own / norm(gradient)
            supports[tie.owner] = tie.support(-gradient, own, now.multiplier.caps)
        at_center = dot(dual, problem.offset) - problem.norm.cost(dual)
        lower = (at_center - sum(supports)) / problem.norm.dual(dual)

        # The iterate may lie a little outside a curved cap, so the bound uses repaired points.
        raw = blocks.points(now.x)
        points = [domain.repair(u) for domain, u in zip(problem.domains, raw, strict=True)]
        residual = problem.residual(raw)
        upper = problem.norm.value(problem.residual(points))
        best = state.best.updated(lower, dual, upper, points, prices)
        best = best._replace(steps=best.steps + 1)

        gap = packed.gap
        path_advanced = (gap < 0.9 * state.now.gap) & (gap > _target_gap(aimed, now))
        bounds_advanced = best.gap < 0.9 * state.best.gap
        idle_steps = jnp.where(path_advanced | bounds_advanced, 0, state.idle_steps + 1)
        return _State(packed, residual, gradients, best, idle_steps, ridge)

    def unfinished(state: _State) -> Array:
        return is_unfinished(problem, state.best) & (state.idle_steps < _PATIENCE)

    # A set within signal models starts from the centre of the uncut one, which is not its own.
    residual = problem.residual(blocks.points(start.x)) if blocks.ties else problem.offset
    best = first_with_prices(problem)
    first = _State(
        now=_Packed.of(start),
        residual=residual,
        gradients=problem.backward(_dual(problem, start)),
        best=best,
        idle_steps=best.steps,
        ridge=jnp.asarray(jnp.finfo(start.t.dtype).eps),
    )
    return lax.while_loop(unfinished, step, varying(first, problem)).best
