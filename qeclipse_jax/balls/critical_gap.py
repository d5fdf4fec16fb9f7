"""The critical gap σ* of two balls on a line: τ exceeds a threshold exactly when σ > σ*.

Take the centres one unit apart, and let ρ be the separation ratio at that threshold. They must then
be more than 1/ρ apart, so σ* = 1/ρ − r, where r is the sum of the radii. Call this inside `wide`.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import concatenate
from .._core.exact import rounded_down, rounded_up
from .._jax.fusion import every
from .._jax.rounding import as_stored
from ..margins.growth_proof import ball_growth
from ..margins.proof import rounding, row_error
from ..margins.result import voided
from ..solvers.center import CenterImage
from ..solvers.gram.iteration import GramIteration
from ..solvers.gram.posing import solve_growths
from ..solvers.gram.problems import Level
from ..solvers.gram.rows import Rows
from ..solvers.limits import Limits
from .batches import Batching, RowGroup, in_batches_of_m
from .line import BallsOnALine

_OVERSHOOT_SHARE = 0.9  # of the tolerance. The rest is kept for rounding
_LEAST_LEVEL = 1e-4  # as a share of the centre's image, that float32 reaches with room to spare


class CriticalGaps(NamedTuple):
    """Each field is over (m, threshold)."""

    lower: Array
    upper: Array
    steps: Array
    converged: Array  # whether upper − lower <= tol·(upper + r)


def needs_float64(line: BallsOnALine, thresholds: np.ndarray) -> bool:
    """Whether float32 could fail to bring a point's image within the least of these thresholds.

    The lower bound on σ* needs such a point. At σ*, the centre's image is at most about r·√n.
    """
    return bool(thresholds.min() < _LEAST_LEVEL * line.radii.sum() * math.sqrt(line.n))


def critical_gaps(
    iteration: GramIteration,
    batching: Batching,
    in_float64: bool,
    phi: Array,
    line: BallsOnALine,
    groups: Sequence[RowGroup],
    thresholds: Array,
    limits: Limits,
) -> CriticalGaps:
    """The `thresholds` are positive, and were rounded to the dtype, as the radii were."""
    center_image = CenterImage.of(phi, line.direction.astype(float))
    working_dtype = float if in_float64 else limits.tol.dtype
    rows = Rows.of(phi.astype(working_dtype))
    aim = aimed(limits._replace(tol=limits.tol.astype(working_dtype)))
    radius = line.radii.astype(float).sum()

    width = len(thresholds)

    def solve_group(group: RowGroup) -> CriticalGaps:
        leading = center_image.leading(group.size)
        leading_rows = rows.leading(group.size)

        def solve(m: Array) -> CriticalGaps:
            flat_m = jnp.repeat(m, width)
            levels = Level.rising(jnp.tile(thresholds.astype(float), len(m)))
            weights, steps = solve_growths(
                iteration, leading, leading_rows, flat_m, radius, levels, aim, width
            )
            prove = partial(proved_gap, leading, radius, limits.tol)
            found = jax.vmap(prove)(flat_m, levels, weights, steps)
            return jax.tree.map(lambda x: x.reshape(len(m), -1), found)

        return in_batches_of_m(solve, group.m, width, batching.most_together)

    gaps = concatenate(map(solve_group, batching.regrouped(groups, rows)))
    return voided(gaps, jnp.isfinite(center_image.norms).all())


def aimed(limits: Limits) -> Limits:
    """Those of the solver, whose tolerance is the share by which it aims past its lower bound."""
    return limits._replace(tol=_OVERSHOOT_SHARE * limits.tol)


def proved_gap(
    center_image: CenterImage,
    radius: Array,
    tol: Array,
    m: Array,
    level: Level,
    weights: Array,
    steps: Array,
) -> CriticalGaps:
    """One bracket, from the solver's multipliers."""
    dtype = tol.dtype
    used = center_image.used(m)
    overshoot = (_OVERSHOOT_SHARE * tol).astype(float)
    ratio = ball_growth(center_image, used, radius, level, weights, overshoot)
    # δ, the noise and their sum were each rounded to the dtype, and the bracket is to hold for the
    # numbers that were asked for. That changes 1/ρ by no greater a share than the threshold.
    spare = 2 * float(jnp.finfo(dtype).eps) + rounding(center_image.phi.shape)
    lower = rounded_down((1 - spare) / ratio.upper - radius, 0, dtype)
    lower = jnp.where(ratio.upper == 0, jnp.inf, lower)
    upper = rounded_up(jnp.maximum((1 + spare) / ratio.lower - radius, 0), 0, dtype)

    # Convergence is judged on the very numbers that the caller gets.
    nearest, furthest = (gap.astype(float) + radius for gap in as_stored((lower, upper)))
    is_narrow = nearest >= (1 - tol.astype(float)) * furthest
    # If Φ cannot tell the centres apart, to within rounding, then no gap will do.
    is_blind = every(~used | (jnp.abs(center_image.image) <= row_error(center_image, 0)))
    return CriticalGaps(lower, upper, steps, converged=is_narrow | is_blind)
