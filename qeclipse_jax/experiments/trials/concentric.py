"""Two balls at several distances, under one trial's Φ.

The difference of two balls is a ball, with the radius r = r₁ + r₂ and a centre of length σ + r.
Divided by that length, the differences for all σ are concentric: they share a unit centre c, and
have the radii r/(σ + r). So a trial needs one Gram matrix ΦΦᵀ and one image Φc for its whole grid.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from ..._core.arrays import concatenate
from ..._core.exact import normalised, shifted
from ..._jax.derivative import with_derivative
from ..._jax.wide import wide
from ...eclipses.concentric import BallsOnALine, concentric_reasons
from ...margins.concentric import (
    MOST_SOLVED_TOGETHER,
    GridProofs,
    repays_gram,
    solve_every_grid_point,
    solve_open_grid_points,
)
from ...margins.result import Bracket, voided
from ...solvers.center import CenterImage
from ...solvers.limits import Limits
from ...solvers.rows import Rows
from .balls import BallArrays
from .drawing import Trial
from .findings import Margins, Verdicts
from .inputs import RowGroup, TrialInputs


class _UnitBalls(NamedTuple):
    """Over σ, each difference ball divided by its centre's length, `distance`·2^`exponent`."""

    radius: Array
    distance: Array
    exponent: Array
    is_valid: Array

    @classmethod
    def of(cls, balls: BallArrays) -> "_UnitBalls":
        lengths = jax.vmap(lambda sigma: normalised((sigma, balls.radii)))(balls.sigma)
        sigma, radii = lengths.value
        is_valid = lengths.finite & (sigma >= 0) & (radii >= 0).all(axis=1)
        radius = radii.sum(axis=1)
        distance = sigma + radius
        # A radius of 2 holds the origin, so the solver finds a margin of zero at once.
        unit_radius = jnp.where(is_valid & (distance > 0), radius / distance, 2)
        return cls(unit_radius, distance, lengths.exponent, is_valid)

    def divided(self, lengths: Array) -> Array:
        """Lengths whose second axis is σ, each in the unit of its ball."""

        def divide(length: Array, exponent: Array, distance: Array) -> Array:
            return shifted(length.astype(float), -exponent) / distance

        over_sigma = jax.vmap(divide, in_axes=(1, 0, 0), out_axes=1)
        return over_sigma(lengths, self.exponent, self.distance)


class ProjectedBalls(NamedTuple):
    """A `Projection` for two balls, and a solver that can share a Gram matrix."""

    inputs: TrialInputs
    trial: Trial

    @property
    def log_weight(self) -> Array | float:
        return self.trial.log_weight

    def trial_for(self, m: int) -> Trial:
        return self.trial

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        balls = self.inputs.classes
        sizes = [group.size for group in groups]

        @wide  # the sizes are static, so they cannot be among its arguments
        def solve(phi: Array, direction: Array, balls: Any, m: Any, limits: Limits) -> Any:
            return self._solve(phi, direction, balls, list(map(RowGroup, sizes, m)), limits)

        m_by_group = [group.m for group in groups]
        brackets, slopes = solve(self.trial.phi, self.trial.direction, balls, m_by_group, limits)
        if slopes is None:
            return Margins(brackets)
        # With its certificate held fixed, τ is linear in the centre's length and in the radius.
        by_distance, by_radius = slopes
        radius = balls.radii.sum()
        linear_tau = by_distance * (balls.sigma + radius)[None] + by_radius * radius
        return Margins(replace(brackets, tau=with_derivative(brackets.tau, linear_tau)))

    def _solve(
        self,
        phi: Array,
        direction: Array,
        balls: BallArrays,
        groups: Sequence[RowGroup],
        limits: Limits,
    ) -> tuple[Bracket, Any]:
        """The brackets and τ's slopes, inside `wide`. It reads only the static inputs of `self`."""
        solver = self.inputs.solver
        unit_balls = _UnitBalls.of(balls)
        radii = unit_balls.radius
        limits = limits.mapped(unit_balls.divided)
        center_image = CenterImage.of(phi, direction.astype(float))
        rows = Rows.of(phi)

        may_stop_early = limits.wanted is not None
        pooled = self.inputs.pooled and may_stop_early
        # Each solve in turn updates every σ, so with many σ a solve for each is cheaper.
        has_few_sigmas = len(radii) <= MOST_SOLVED_TOGETHER
        solves_in_turn = may_stop_early and has_few_sigmas and not self.inputs.vectorize

        def solve_group(group: RowGroup, limits: Limits) -> GridProofs:
            leading = center_image.leading(group.size)
            is_one_grid_point = len(group.m) == len(radii) == 1
            has_nothing_to_save = is_one_grid_point and repays_gram(group.size, 1)
            if solves_in_turn and not has_nothing_to_save:
                return solve_open_grid_points(solver, leading, group.m, radii, limits)
            leading_rows = rows.leading(group.size)
            return solve_every_grid_point(
                solver, leading, leading_rows, group.m, radii, limits, pooled
            )

        limits_by_group = limits.split(len(group.m) for group in groups)
        solved = concatenate(map(solve_group, groups, limits_by_group))

        distance = unit_balls.distance[None]
        proof = solved.proof._replace(
            lower=distance * solved.proof.lower,
            upper=distance * solved.proof.upper,
            scale=distance * solved.proof.scale,
        )
        brackets = proof.bracket(solved.steps, limits.tol, unit_balls.exponent[None])
        is_valid = unit_balls.is_valid & jnp.isfinite(center_image.norms).all()
        slopes = jax.tree.map(lambda slope: slope.astype(limits.tol.dtype), solved.slopes)
        return voided(brackets, is_valid[None]), slopes

    def verdicts(self, size: int, m: Array, apart: Array) -> Verdicts:
        inputs = self.inputs
        balls = inputs.classes
        is_centred = balls.middle is not None
        on_a_line = BallsOnALine(
            origin=balls.middle if is_centred else jnp.zeros((), inputs.dtype),
            direction=self.trial.direction,
            sigma=balls.sigma,
            radii=balls.radii,
            is_centred=jnp.asarray(is_centred, inputs.dtype),
        )
        reasons = concentric_reasons(
            phi=self.trial.phi[:size],
            m=m,
            balls=on_a_line,
            unit_dither=jnp.where(inputs.is_dithered, self.trial.unit_dither[:size], 0),
            deltas=inputs.deltas,
            partition=inputs.partition,
            apart=apart,
            effort=inputs.effort,
            noise=inputs.noise,
        )
        return Verdicts(reasons)
