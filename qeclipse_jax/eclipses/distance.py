"""Bounds on H, the least ℓ₁ distance between the codes of two classes, under uniform cells.

Lower bounds. Two positions whose cells differ by d lie less than |d| + 1 apart. So H is at least
the least Σ(|φⱼᵀz|/δ − 1)₊, and above it if that is positive. That is a margin in the 1-norm, with a
dead zone of δ. H is also at least the sum of the gaps between the classes' cells, row by row.

Upper bounds. Any two points give one. From those of that margin, a search descends on the distance
with each staircase of cells smoothed, and sharpens the stairs as it goes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import dot, select
from .._core.exact import shifted
from .._jax.fusion import largest, total
from .._jax.loops import varying
from ..margins.pair import solve_and_prove
from ..margins.proof import EPS
from ..sets.base import Lift
from ..sets.within import Within
from ..solvers.norms import OneNorm
from .constants import WITNESS_ROOM
from .general import points_inside
from .pair import ScaledEclipse, is_held
from .placement import place
from .verdict import Eclipse

UNBOUNDED = np.iinfo(np.int32).max
_STEPS = 256  # of the search, at an effort of 1
_TOL = 1e-8
_SHARPEST = 0.85  # of the stairs, from 0 for a ramp to 1 for steps
_STRIDE = 0.1  # of a step, in cells
_MOMENTUM = 0.7


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CodeDistance:
    """Bounds on H, the least ℓ₁ distance between a code of one class and a code of the other.

    Attributes:
        lower: A proved lower bound, in cells, as an int32. It is 0 for invalid input.
        upper: The distance between the codes of `x1` and `x2`. If one of them lies within rounding
            of a cell's edge, it counts the further cell. It is the largest int32 if there are no
            such points, as for invalid input, or if the distance is no less than that.
        x1: A point of the first class, rounded to the dtype, or else NaN.
        x2: The same for the second class.
    """

    lower: Array
    upper: Array
    x1: Array
    x2: Array

    def given(self, verdict: Eclipse) -> "CodeDistance":
        """Narrowed by the eclipse of the same classes, which has arguments of its own for H = 0."""
        collision = jnp.zeros_like(self.upper), verdict.x1, verdict.x2
        upper, x1, x2 = select(verdict.collided, collision, (self.upper, self.x1, self.x2))
        return CodeDistance(
            jnp.maximum(self.lower, verdict.separated.astype(jnp.int32)), upper, x1, x2
        )


def distance_bounds(problem: ScaledEclipse) -> CodeDistance:
    """A stage for `run_stage`. The points have the dtype of the effort."""
    inputs = problem.inputs
    dtype = problem.effort.dtype
    lower, nearest = _lower_bound(problem)

    points = points_inside(inputs, _search(problem, nearest), dtype)
    lattice = place(inputs, problem.converter, dtype, points)
    upper = _most_cells_apart(lattice.position, lattice.error + lattice.output_error)
    placed = jax.vmap(inputs.placed)(points)
    has_points = problem.is_valid & is_held(placed, inputs.origin[None] + points == 0, dtype)
    has_points &= jnp.logical_not(inputs.is_absent)
    x1, x2 = jnp.where(has_points, placed, np.nan).astype(dtype)

    def as_count(cells: Array) -> Array:
        return jnp.fmin(cells, UNBOUNDED).astype(jnp.int32)

    lower = jnp.where(inputs.is_absent, np.inf, lower)
    lower = jnp.where(problem.is_valid & (lower > 0), lower, 0)
    return CodeDistance(as_count(lower), as_count(jnp.where(has_points, upper, np.inf)), x1, x2)


def _lower_bound(problem: ScaledEclipse) -> tuple[Array, list[Array]]:
    """In cells. Also each set's u at which the margin with a dead zone is attained."""
    delta = problem.converter.delta
    # Rounding in `codes` can bring two positions nearer by both classes' errors.
    dead_zone = delta * (1 + largest(problem.lattice.error.sum(axis=0)))
    norm = OneNorm(dead_zone=shifted(dead_zone, problem.inputs.image_exponent))
    limits = problem.solver.limits(np.dtype("float64"), _TOL)._replace(norm=norm)
    solved = solve_and_prove(problem.solver, problem.inputs, limits)

    cells = solved.proof.lower / delta * (1 - 2 * EPS)
    by_margin = jnp.where(cells > 0, jnp.floor(cells) + 1, 0)
    common = problem.lattice.common_cells()
    by_rows = total(jnp.maximum(common.first - common.last, 0))
    return jnp.fmax(by_margin, by_rows), solved.points


def _most_cells_apart(positions: Array, uncertainty: Array) -> Array:
    """The distance between the codes of two lines of positions, however those are rounded."""
    lowest = jnp.floor(positions - uncertainty)
    highest = jnp.floor(positions + uncertainty)
    return total(jnp.maximum(highest[0] - lowest[1], highest[1] - lowest[0]))


class _Search(NamedTuple):
    us: list[Array]
    velocities: list[Array]
    best: list[Array]
    least: Array  # the distance at `best`
    steps: Array


def _search(problem: ScaledEclipse, start: list[Array]) -> list[Array]:
    """Each set's u, for the nearest codes that a descent from `start` meets."""
    lifts = problem.inputs.lifts
    lattice = problem.lattice
    phi = problem.inputs.phi / problem.converter.delta  # which maps a move to a change of position
    assert lattice.skew is not None
    center_positions = lattice.position - lattice.skew
    # The points will be drawn in and rounded, which must leave their codes as they are.
    uncertainty = lattice.error + (2 * WITNESS_ROOM + 4) * lattice.output_error
    rates = [_STRIDE / _mean_square(phi, lift) for lift in lifts]
    most_steps = _STEPS * problem.effort.astype(float)

    def step(state: _Search) -> _Search:
        moves = jnp.stack([lift.move(u) for lift, u in zip(lifts, state.us, strict=True)])
        positions = center_positions + dot(moves, phi.T)
        cells = _most_cells_apart(positions, uncertainty)
        best, least = select(cells < state.least, (state.us, cells), (state.best, state.least))

        sharpness = _SHARPEST * state.steps / most_steps
        normals = dot(jax.grad(_smoothed_distance)(positions, sharpness), phi)
        us = []
        for lift, u, velocity, normal, rate in zip(
            lifts, state.us, state.velocities, normals, rates, strict=True
        ):
            ahead = u + _MOMENTUM * velocity - (1 - sharpness) * rate * lift.pull(normal)
            us.append(_brought_inside(lift, ahead))
        velocities = [new - old for new, old in zip(us, state.us, strict=True)]
        return _Search(us, velocities, best, least, state.steps + 1)

    def unfinished(state: _Search) -> Array:
        return (state.steps < most_steps) & (state.least > 0)

    first = _Search(start, [0 * u for u in start], start, jnp.array(np.inf), jnp.zeros(()))
    return lax.while_loop(
        unfinished, step, varying(first, (problem.inputs, lattice, most_steps))
    ).best


def _mean_square(phi: Array, lift: Lift) -> Array:
    """Of the lengths of the rows that map u to positions. It is infinite for a single point."""
    image = phi * lift.axes[None] if lift.axes.ndim == 1 else dot(phi, lift.axes)
    square = total(image * image) / len(phi)
    return jnp.where(square > 0, square, np.inf)


def _brought_inside(lift: Lift, u: Array) -> Array:
    domain = lift.domain
    # The projection on an intersection is a search of its own, too slow for every step.
    return domain.repair(u if isinstance(domain, Within) else domain.project(u))


def _smoothed_distance(positions: Array, sharpness: Array) -> Array:
    """The floor function's Fourier series is damped by powers of `sharpness`, and summed."""
    angle = 2 * np.pi * positions
    ripple = jnp.arctan2(sharpness * jnp.sin(angle), 1 - sharpness * jnp.cos(angle)) / np.pi
    first, second = positions + ripple
    return jnp.sqrt((first - second) ** 2 + (1 - sharpness) ** 2 / 4).sum()
