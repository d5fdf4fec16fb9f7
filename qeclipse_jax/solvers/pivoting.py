"""When a CPU solves hulls and boxes by the simplex method, in place of the central path.

At the sizes that are taken here, the path costs about as much as 200 pivots. Sets that lie apart
need a tenth of that, and sets that nearly meet may need thousands. Hulls under a few rows seldom
need so many, and are left to pivots alone. For the rest pivots get a trial, and the path finishes.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import sequential_vmap

from .._core.arrays import peak
from .._jax.loops import varying
from ..sets.base import Lift
from ..sets.box import Cube
from ..sets.domain import Domain
from ..sets.hull import Simplex
from .norms import MAX_NORM, Norm
from .problem import Best, Problem, first_with_prices
from .simplex import descend

_FEW_ROWS = 32
_MOST_ROWS = 256
_MOST_SIDES = 128  # of a box, since a pivot moves only one of them
_PIVOTS_ON_TRIAL = 80
_PIVOTS_PER_ROW = 32  # in one descent, besides one for each u. The limit ends any cycle
_PATIENCE = 3  # descents in a row that improve neither bound


class _State(NamedTuple):
    points: list[Array]  # where the next descent starts
    best: Best
    idle_descents: Array


def _first_guess(problem: Problem) -> _State:
    """From a λ that stresses the largest rows of b. A box starts at the corner that suits it."""
    dual = (problem.offset / peak(problem.offset)) ** 5
    dual /= problem.norm.dual(dual)
    best = first_with_prices(problem)
    best = best.updated(problem.dual_value(dual), dual, best.upper, best.points, best.prices)

    def first_point(domain: Domain, gradient: Array) -> Array:
        corner = jnp.where(gradient > 0, -1, 1).astype(gradient.dtype)
        return corner if isinstance(domain, Cube) else jnp.zeros_like(gradient)

    points = list(map(first_point, problem.domains, problem.backward(dual)))
    return _State(points, best, best.steps)


def _after_descent(problem: Problem, state: _State, most_pivots: Array | int) -> _State:
    most_pivots = jnp.minimum(most_pivots, problem.limits.max_steps - state.best.steps)
    raw, dual, pivots = descend(problem, state.points, most_pivots)
    points = [domain.repair(u) for domain, u in zip(problem.domains, raw, strict=True)]
    dual /= problem.norm.dual(dual)
    upper = problem.norm.value(problem.residual(points))
    best = state.best.updated(problem.dual_value(dual), dual, upper, points, state.best.prices)
    best = best._replace(steps=best.steps + pivots)
    # Repairing a hull's weights may spread a trace over all its points. Each would cost a pivot.
    starts = [jnp.where(old == 0, 0, new) for old, new in zip(raw, points, strict=True)]
    idle_descents = jnp.where(best.gap < state.best.gap, 0, state.idle_descents + 1)
    return _State(starts, best, idle_descents)


def _to_the_end(problem: Problem, is_unfinished: Callable[[Problem, Best], Array]) -> Best:
    longest = _PIVOTS_PER_ROW * len(problem.offset) + sum(map(len, problem.starts))

    def goes_on(state: _State) -> Array:
        return is_unfinished(problem, state.best) & (state.idle_descents < _PATIENCE)

    advance = partial(_after_descent, problem, most_pivots=longest)
    best = first_with_prices(problem)
    centers = list(map(jnp.zeros_like, problem.starts))
    first = _State(centers, best, best.steps)
    return lax.while_loop(goes_on, advance, varying(first, problem)).best


def _on_trial(
    problem: Problem,
    solve: Callable[[Problem], Best],
    is_unfinished: Callable[[Problem, Best], Array],
) -> Best:
    first = _first_guess(problem)
    # If the first λ does not separate the sets, they lie too near for a few pivots to do.
    is_promising = first.best.lower > 0
    pivots = jnp.where(is_promising & is_unfinished(problem, first.best), _PIVOTS_ON_TRIAL, 0)
    tried = _after_descent(problem, first, pivots).best

    def finish() -> Best:
        limits = problem.limits._replace(max_steps=problem.limits.max_steps - tried.steps)
        found = solve(problem._replace(limits=limits))
        best = tried.updated(found.lower, found.dual, found.upper, found.points, found.prices)
        return best._replace(steps=tried.steps + found.steps)

    return lax.cond(is_unfinished(problem, tried), finish, lambda: tried)


def _is_at_most(size: int, most: int) -> bool:
    return isinstance(size, int) and size <= most  # under `jax.export` it may be symbolic


def pivots_suffice(m: int, lifts: Sequence[Lift], norm: Norm) -> bool:
    """Whether pivots beat the central path on a CPU, however near the sets lie."""
    are_hulls = all(isinstance(lift.domain, Simplex) for lift in lifts)
    return are_hulls and norm == MAX_NORM and _is_at_most(m, _FEW_ROWS)


def _takes(problem: Problem) -> bool:
    def is_taken(lift: Lift) -> bool:
        if isinstance(lift.domain, Cube):
            return _is_at_most(lift.axes.shape[-1], _MOST_SIDES)
        return isinstance(lift.domain, Simplex) and isinstance(lift.axes.shape[-1], int)

    has_few_rows = _is_at_most(problem.offset.shape[0], _MOST_ROWS)
    return problem.norm == MAX_NORM and has_few_rows and all(map(is_taken, problem.lifts))


def pivots_first(
    problem: Problem,
    solve: Callable[[Problem], Best],
    is_unfinished: Callable[[Problem, Best], Array],
) -> Best:
    """What `solve(problem)` would find. It is handed whatever pivots would not solve sooner."""
    if not _takes(problem):
        return solve(problem)
    solve = jax.jit(partial(solve))  # so that it is traced once for both platforms
    if pivots_suffice(len(problem.offset), problem.lifts, problem.norm):
        on_cpu = partial(_to_the_end, is_unfinished=is_unfinished)
    else:
        on_cpu = partial(_on_trial, solve=solve, is_unfinished=is_unfinished)
    # Problems differ too much in their pivots to take them in lockstep. So a CPU solves a batch one
    # problem at a time, and a GPU, which gains only by lockstep, takes no pivots.
    return lax.platform_dependent(problem, cpu=sequential_vmap(on_cpu), default=solve)
