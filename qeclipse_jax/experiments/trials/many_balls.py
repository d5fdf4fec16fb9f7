"""Classes that are made of many balls, under one trial's Φ."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.exact import shifted, widened
from ..._jax.wide import wide
from ...margins.ball_pairs import NearestPair, least_margins
from ...margins.result import voided
from ...solvers.limits import Limits
from .ball_pairs import BallPairs
from .drawing import Trial
from .findings import Margins, Verdicts
from .inputs import RowGroup, TrialInputs
from .pairs import ProjectedSets


class ProjectedManyBalls(NamedTuple):
    """A `Projection` whose margins all share one Gram matrix, which the solver must allow."""

    inputs: TrialInputs
    trial: Trial

    @property
    def log_weight(self) -> Array | float:
        return self.trial.log_weight

    def trial_for(self, m: int) -> Trial:
        return self.trial

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        sizes = [group.size for group in groups]

        @wide  # the sizes are static, so they cannot be among its arguments
        def solve(phi: Array, balls: BallPairs, m: Any, limits: Limits) -> Margins:
            return self._solve(phi, balls, list(map(RowGroup, sizes, m)), limits)

        return solve(self.trial.phi, self.inputs.ball_pairs, [group.m for group in groups], limits)

    def _solve(
        self, phi: Array, balls: BallPairs, groups: Sequence[RowGroup], limits: Limits
    ) -> Margins:
        """Inside `wide`. It reads only the static inputs of `self`."""
        runs = widened(balls.runs)

        def by_run(lengths: Array) -> Array:
            """From (m, σ) in the caller's unit to (run, m, σ of the run) in that of the balls."""
            split = lengths.reshape(len(lengths), *runs.scales.shape, *lengths.shape[2:])
            return shifted(jnp.moveaxis(split, 1, 0).astype(float), -balls.exponent)

        def over_sigma(x: Array) -> Array:
            return jnp.moveaxis(x, 0, 1).reshape(x.shape[1], -1)

        def solve_run(case: tuple[Any, Any]) -> NearestPair:
            run, wanted = case
            own_limits = limits._replace(wanted=wanted)
            return least_margins(self.inputs.solver, phi, run, balls.pairs, groups, own_limits)

        found = lax.map(solve_run, (runs, limits.mapped(by_run).wanted))
        found = jax.tree.map(over_sigma, found)
        is_valid = jnp.isfinite(phi).all()
        bracket = voided(found.proof.bracket(found.steps, limits.tol, balls.exponent), is_valid)
        return Margins(bracket, jnp.where(is_valid, balls.owners[balls.pairs[found.pair]], -1))

    def verdicts(self, size: int, m: Array, apart: Array) -> Verdicts:
        return ProjectedSets.of(self.inputs, self.trial).verdicts(size, m, apart)
