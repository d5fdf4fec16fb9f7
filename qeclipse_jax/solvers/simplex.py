"""The primal simplex method, for hulls and boxes.

With every set's u in one vector, and with the residual r and each hull's total weight as further
variables, the margin problem is the linear program

    min t   subject to   r = b + Ku,   −t <= r <= t,   and bounds on each u and each total.

The *basis* holds t and the variables that the equations determine. All others are held still, or
follow ±t if they are active rows. A *pivot* moves the held variable along which t falls fastest,
until one of the basis meets a bound and is held in its place. That costs one product with K, and it
takes a few pivots for each row that is active in the end. Classes that lie apart have few such
rows, so this is far less work than following the central path.

A *descent* may start from any point of the sets, since a variable can be held between its bounds
too. So if rounding has spoilt a basis, another descent starts where that one ended, and nothing is
ever factorised. `pivoting.py` decides when to descend.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import cast, dot, peak
from .._jax.fusion import materialised, place_of_largest
from .._jax.loops import varying
from ..sets.hull import Simplex
from .problem import Problem

# These three are in units of the problem's scale.
_LEAST_SLOPE = 1e-12  # that is worth a pivot
_LEAST_LEVEL = 2e-12  # of t, below which the sets meet
_OVERSHOOT = 1e-12  # of a bound, so that among variables with no room the fastest one leaves
_LEAST_RATE = 1e-12  # beside the fastest. A lower one may be all rounding, and would ruin the basis

# A variable's least value, its greatest, and how fast both move outward with t.
_SIDE = (-1, 1, 0)
_WEIGHT = (0, np.inf, 0)
_ROW = (0, 0, 1)
_TOTAL = (-np.inf, 1, 0)
_LEVEL = (0, np.inf, 0)


class _Program(NamedTuple):
    """The variables are every u, then r, then each hull's total. The scale is their unit."""

    equations: Array  # its product with the variables is constant
    bounds: Array  # a column for each variable

    @classmethod
    def of(cls, problem: Problem) -> "_Program":
        m = len(problem.offset)
        sizes = [len(u) for u in problem.starts]
        is_hull = [isinstance(domain, Simplex) for domain in problem.domains]
        hulls = sum(is_hull)
        images = jnp.concatenate(problem.matrices(), axis=1).astype(float) / problem.scale
        belongs = np.repeat(np.eye(len(sizes)), sizes, axis=1)[is_hull]
        equations = jnp.hstack([jnp.concatenate([images, belongs]), -jnp.eye(m + hulls)])
        kinds = [*(_WEIGHT if own else _SIDE for own in is_hull), _ROW, _TOTAL]
        return cls(equations, jnp.asarray(np.repeat(kinds, [*sizes, m, hulls], axis=0).T))


class _Basis(NamedTuple):
    """It has a slot for each equation, one of which is vacant, and a last slot for t."""

    members: Array  # the variable in each slot
    values: Array  # and its value
    bounds: Array  # and its bounds, as in `_Program`
    inverse: Array  # its product with a held variable's column is the members' rates with that one
    vacant: Array
    # Where each variable is held: −1 at its least, 1 at its greatest, or 0 where it started.
    sides: Array  # NaN for a member

    @property
    def level(self) -> Array:
        return self.values[-1]

    @property
    def multipliers(self) -> Array:
        """Of the equations. The first m are λ."""
        return self.inverse[-1]


class _Entering(NamedTuple):
    variable: Array
    way: Array  # 1 if it should rise and −1 if it should fall, or 0 if the basis is optimal


def _first_basis(program: _Program, start: Array, m: int) -> _Basis:
    """Every u is held where it starts, and t is as low as the largest row lets it be."""
    size, count = program.equations.shape
    first = count - size
    residual = start[first : first + m]
    top = place_of_largest(jnp.abs(residual))
    side = jnp.sign(residual[top])

    least, greatest, _ = program.bounds
    sides = jnp.where(start <= least, -1.0, jnp.where(start >= greatest, 1.0, 0.0))
    variables = np.arange(count)
    sides = jnp.where(variables == first + top, side, jnp.where(variables < first, sides, np.nan))
    multipliers = jnp.where(np.arange(size) == top, side, 0)
    return _Basis(
        members=jnp.arange(first, count + 1),
        values=jnp.append(start[first:], side * residual[top]),
        bounds=jnp.column_stack([program.bounds[:, first:], np.array(_LEVEL)]),
        inverse=jnp.vstack([np.eye(size), multipliers]),
        vacant=top,
        sides=sides,
    )


def _entering(program: _Program, basis: _Basis) -> _Entering:
    """Dantzig's rule."""
    slopes = dot(basis.multipliers, program.equations)
    gains = jnp.where(basis.sides == 0, jnp.abs(slopes), basis.sides * slopes)
    gains = jnp.where(gains > _LEAST_SLOPE, gains, 0)  # which also drops the members' NaN
    variable = place_of_largest(gains)
    return _Entering(variable, jnp.where(gains[variable] > 0, -jnp.sign(slopes[variable]), 0))


def _held_value(bounds: Array, side: Array, start: Array, level: Array) -> Array:
    least, greatest, reach = bounds
    at_bound = jnp.where(side > 0, greatest, least) + side * reach * level
    return jnp.where(side == 0, start, at_bound)


def _pivot(program: _Program, start: Array, basis: _Basis, entering: _Entering) -> _Basis:
    # The entering variable takes the vacant slot first, since it may meet its own other bound.
    variable, way = entering
    side = basis.sides[variable]
    own_bounds = program.bounds[:, variable]
    rate_with_level = side * own_bounds[2]
    is_vacant = np.arange(len(basis.members)) == basis.vacant
    members = jnp.where(is_vacant, variable, basis.members)
    own_value = _held_value(own_bounds, side, start[variable], basis.level)
    values = jnp.where(is_vacant, own_value, basis.values)
    bounds = jnp.where(is_vacant[None], own_bounds[:, None], basis.bounds)
    # The rows that are read from the inverse are stored apart, so that it can change in place.
    own_row = materialised(rate_with_level * basis.multipliers)
    inverse = jnp.where(is_vacant[:, None], own_row[None], basis.inverse)

    rates = way * dot(basis.inverse, program.equations[:, variable])
    level_rate = rates[-1]
    rates = jnp.where(is_vacant, way + rate_with_level * level_rate, rates)

    # The ratio test: how fast each member closes on each of its bounds, and the room that it has.
    least, greatest, reach = bounds
    closing = jnp.stack([-rates, rates]) - (reach * level_rate)[None]
    room = jnp.stack([values - least, greatest - values]) + (reach * basis.level)[None]
    room = jnp.maximum(room, 0)
    urgency = jnp.where(closing > _LEAST_RATE * peak(rates), closing / (room + _OVERSHOOT), 0)
    met = place_of_largest(urgency.ravel())  # among the lower bounds, and then the upper ones
    is_upper = met >= len(members)
    slot = jnp.where(is_upper, met - len(members), met)
    met_side = jnp.where(is_upper, 1.0, -1.0)
    met_rate = closing.ravel()[met]
    length = room.ravel()[met] / met_rate

    leaving_row = met_side * inverse[slot] - reach[slot] * basis.multipliers
    pivot_row = materialised(leaving_row / met_rate)
    variables = np.arange(len(basis.sides))
    sides = jnp.where(variables == variable, np.nan, basis.sides)
    return _Basis(
        members=members,
        values=values + length * rates,
        bounds=bounds,
        inverse=inverse - jnp.outer(rates, pivot_row),
        vacant=slot,
        sides=jnp.where(variables == members[slot], met_side, sides),
    )


def _pivots(
    program: _Program, points: list[Array], residual: Array, most_pivots: Array
) -> tuple[list[Array], Array, Array]:
    m = len(residual)
    u = jnp.concatenate(points)
    totals = dot(program.equations[m:, : len(u)], u)
    start = jnp.concatenate([u, residual, totals])

    def advance(state: tuple[_Basis, _Entering, Array]) -> tuple[_Basis, _Entering, Array]:
        basis, entering, pivots = state
        basis = _pivot(program, start, basis, entering)
        return basis, _entering(program, basis), pivots + 1

    def goes_on(state: tuple[_Basis, _Entering, Array]) -> Array:
        basis, entering, pivots = state
        return (entering.way != 0) & (basis.level > _LEAST_LEVEL) & (pivots < most_pivots)

    basis = _first_basis(program, start, m)
    first = basis, _entering(program, basis), jnp.int32(0)
    basis, _, pivots = lax.while_loop(goes_on, advance, varying(first, (start, most_pivots)))

    held = _held_value(program.bounds, basis.sides, start, basis.level)
    end = held.at[basis.members[:-1]].set(basis.values[:-1])
    *points, _ = jnp.split(end, np.cumsum([len(own) for own in points]))
    return points, basis.multipliers[:m], pivots


def descend(
    problem: Problem, points: list[Array], most_pivots: Array
) -> tuple[list[Array], Array, Array]:
    """From these points: the points at the end, λ there, and the number of pivots."""
    residual = problem.residual(points) / problem.scale
    # In any dtype the pivots are in float64, since each adds its rounding to the basis.
    with jax.enable_x64(True):
        wide_points, wide_residual = cast((points, residual), np.dtype(float))
        end, dual, pivots = _pivots(_Program.of(problem), wide_points, wide_residual, most_pivots)
        return [u.astype(residual.dtype) for u in end], dual.astype(residual.dtype), pivots
