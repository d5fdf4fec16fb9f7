"""Solve a problem with large hulls on a few of their points at a time.

Only about m points of a hull touch the solution. The others cost time, and the interior-point
method must keep clear of a wall for each, so that among many thousands it stalls. So each *round*
solves the problem on a *working set* of each hull's points. Its answer is a point of the whole
hull, and its λ gives a lower bound for the whole hull too. The points that lie lowest along that λ
then take the place of those with the least weight. The upper bound never rises, since the points
that gave it stay.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot
from .._jax.loops import varying
from ..sets.base import Lift, Rows
from ..sets.hull import Simplex
from .problem import Best, Problem, first_with_prices

_LEAST_SIZE = 128  # points in a working set
LARGEST_WHOLE = 1024  # a hull with more points is solved in rounds, if it fills a few working sets
_PATIENCE = 8  # rounds in a row that improve neither bound


class _Round(NamedTuple):
    members: dict[int, Array]  # for the index of each large hull, the points that take part
    best: Best
    idle_rounds: Array


def on_working_sets(
    problem: Problem,
    solve: Callable[[Problem], Best],
    is_unfinished: Callable[[Problem, Best], Array],
) -> Best:
    """What `solve(problem)` would find. A problem with no large hull is simply handed to it."""
    m = len(problem.offset)
    large = [index for index, lift in enumerate(problem.lifts) if _is_large(m, lift)]
    if not large:
        return solve(problem)
    # Only a working set's image is formed. The whole hull meets just one vector in each round.
    images = [None if index in large else image for index, image in enumerate(problem.images)]
    problem = problem._replace(images=images)

    def advance(state: _Round) -> _Round:
        steps_left = problem.limits.max_steps - state.best.steps
        # A part's margin is larger than the whole's, so it cannot tell when enough is known.
        limits = problem.limits._replace(max_steps=steps_left, wanted=None)
        part = solve(_restricted(problem._replace(limits=limits), state.members))

        points = list(part.points)
        for index, members in state.members.items():
            points[index] = jnp.zeros_like(problem.starts[index]).at[members].set(points[index])
        dual = part.dual / problem.norm.dual(part.dual)
        lower = problem.dual_value(dual, part.prices)
        best = state.best.updated(lower, dual, part.upper, points, part.prices)
        best = best._replace(steps=best.steps + part.steps)

        scores = problem.backward(dual)
        renewed = {i: _renewed(old, scores[i], part.points[i]) for i, old in state.members.items()}
        idle_rounds = jnp.where(best.gap < state.best.gap, 0, state.idle_rounds + 1)
        # If the working sets meet, there is no λ to choose new points by, and no need.
        idle_rounds = jnp.where(part.lower > 0, idle_rounds, _PATIENCE)
        return _Round(renewed, best, idle_rounds)

    def goes_on(state: _Round) -> Array:
        return is_unfinished(problem, state.best) & (state.idle_rounds < _PATIENCE)

    scores = problem.backward(problem.offset)  # along the line between the centres' images
    # The bound at the centres would cost a pass over every point, and the first round betters it.
    unknown = jnp.full_like(problem.scale, jnp.inf)
    best = first_with_prices(problem)._replace(upper=unknown)
    members = {index: _lowest(scores[index], _room(m)) for index in large}
    first = _Round(members, best, best.steps)
    return lax.while_loop(goes_on, advance, varying(first, problem)).best


def _room(m: int) -> int:
    """At most m + 1 points of a hull carry the solution. Three quarters of a working set stay."""
    return 3 * m + _LEAST_SIZE


def _is_large(m: int, lift: Lift) -> bool:
    count = lift.axes.shape[-1]
    is_known = isinstance(count, int) and isinstance(m, int)  # not so under `jax.export`
    is_hull = isinstance(lift.domain, Simplex)
    return is_hull and is_known and count > max(LARGEST_WHOLE, 2 * _room(m))


def _restricted(problem: Problem, members_by_index: dict[int, Array]) -> Problem:
    """With each large hull cut down to its working set, and centred on the mean of that."""
    offset = problem.offset
    lifts = list(problem.lifts)
    images = list(problem.images)
    starts = list(problem.starts)
    for index, members in members_by_index.items():
        points = lifts[index].axes.T[members]
        image = lifts[index].gain * dot(problem.phi, points.T)
        mean = image.mean(axis=1)
        offset += mean
        images[index] = image - mean[:, None]
        # A solver reads the image, and of the axes only their shape.
        lifts[index] = lifts[index]._replace(
            stored_axes=Rows(points), domain=Simplex(jnp.ones(len(members), bool))
        )
        starts[index] = jnp.full(len(members), 1 / len(members), offset.dtype)
    return problem._replace(offset=offset, lifts=lifts, images=images, starts=starts)


def _renewed(members: Array, scores: Array, weights: Array) -> Array:
    """The three quarters of the members with the most weight stay, and the lowest others join."""
    _, heaviest = lax.top_k(weights, 3 * len(members) // 4)
    staying = members[heaviest]
    joining = _lowest(scores.at[staying].set(jnp.inf), len(members) - len(staying))
    # Of the points with no weight the first ones stay, so two lots of newcomers cannot take turns.
    return jnp.concatenate([joining, staying])


def _lowest(scores: Array, count: int) -> Array:
    """A CPU selects far faster among float32 numbers. The shift keeps the digits that count."""
    _, indices = lax.top_k((scores.min() - scores).astype(jnp.float32), count)
    return indices
