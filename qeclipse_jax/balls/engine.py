"""The engine's ways in for one trial, which hold its 64-bit work.

A `BallEngine` is the pytree that enters `wide`, so it holds only what that work reads. The rest of
a trial stays outside, in `trials/projection.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._core.exact import widened
from .._jax.wide import wide
from ..margins.result import Margins, voided
from ..sensors.matrices.products import is_finite
from ..sensors.quantisers.converter import Converter
from ..sets.classes import Classes, pair_labels
from ..solvers import Solver
from ..solvers.gram.rows import Rows
from ..solvers.limits import Limits
from .batches import Batching, RowGroup
from .critical_gap import CriticalGaps, critical_gaps
from .line import BallsOnALine
from .nearest import least_margins
from .scaled import Balls
from .two import proofs_of_two
from .verdicts import reasons_of_two

_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class BallEngine:
    """Balls at several distances σ, under the leading rows of one Φ.

    Attributes:
        phi: of moderate size, and in the dtype of the tolerance. For the margins and the critical
            gaps of two balls, it may be an `Operator`.
        classes: `BallsOnALine`; or else two balls, or `Classes` of balls, with an axis for σ on
            every leaf.
        share_a_pattern: for those last two, what the function of that name says of their centres.
        solver: one that `shares_gram`. JAX keeps a trace under the static fields, so they must hold
            the fingerprint of a user's code, which the iteration alone does not.
        batching: how the trials are run.
    """

    phi: Any
    classes: Any
    share_a_pattern: bool = field(metadata=_STATIC)
    solver: Solver = field(metadata=_STATIC)
    batching: Batching = field(metadata=_STATIC)

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        """Over (m, σ). What `limits` wants has those two axes in front."""
        if isinstance(self.classes, Classes):
            return wide(BallEngine._margins_of_many)(self, groups, limits)
        margins, slopes = wide(BallEngine._margins_of_two)(self, groups, limits)
        if slopes is None or not isinstance(self.classes, BallsOnALine):
            return margins
        # With its certificate held fixed, τ is linear in the centres' distance and in the radius.
        by_distance, by_radius = slopes
        radius = self.classes.radii.sum()
        linear_tau = by_distance * (self.classes.sigma + radius)[None] + by_radius * radius
        bracket = margins.bracket
        return Margins(bracket.varying_as(linear_tau))

    def critical_gaps(
        self, groups: Sequence[RowGroup], thresholds: Array, limits: Limits, in_float64: bool
    ) -> CriticalGaps:
        """Over (m, threshold), for `BallsOnALine`. `in_float64` is for the solver alone."""
        solve = wide(partial(critical_gaps, self.solver.iteration, self.batching, in_float64))
        return solve(self.phi, self.classes, groups, thresholds, limits)

    def reasons(
        self, size: int, m: Array, converters: Converter, apart: Array, effort: Array
    ) -> Array:
        """Over (σ, δ), for two balls and one m. `reasons_of_two` describes the arguments."""

        @wide
        def decide(engine: BallEngine, m: Array, *arguments: Any) -> Array:
            return reasons_of_two(engine.phi[:size], m, engine._balls(), *arguments)

        return decide(self, m, converters, apart, effort)

    # The rest run inside `wide`.

    def _balls(self) -> Balls:
        if isinstance(self.classes, BallsOnALine):
            return Balls.on_line(self.classes)
        if isinstance(self.classes, Classes):
            (stack,) = self.classes.stacks
            given: Any = jax.vmap(lambda stack: stack.joined(widened))(stack)
        else:
            given = jax.tree.map(lambda *both: jnp.stack(both, axis=1), *widened(self.classes))
        return Balls.of(given.center, given.radius, self.share_a_pattern)

    def _is_valid(self, balls: Balls) -> Array:
        """Over (m, σ)."""
        return balls.valid[None] & is_finite(self.phi)

    def _margins_of_two(self, groups: Sequence[RowGroup], limits: Limits) -> tuple[Margins, Any]:
        balls = self._balls()
        rows = Rows.of(self.phi)
        iteration = self.solver.iteration
        solve = partial(proofs_of_two, iteration, self.phi, rows, groups, self.batching)
        solved = balls.for_each_pattern(solve, balls.in_own_units(limits))
        bracket = solved.proof.bracket(solved.steps, limits.tol, balls.exponent[None])
        slopes = jax.tree.map(lambda slope: slope.astype(limits.tol.dtype), solved.slopes)
        return Margins(voided(bracket, self._is_valid(balls))), slopes

    def _margins_of_many(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        balls = self._balls()
        (stack,) = self.classes.stacks
        pairs = jnp.stack(stack.pairs_with(stack), axis=1)
        rows = Rows.of(self.phi)
        solve = partial(least_margins, self.solver.iteration, self.phi, rows, groups, pairs)
        found = balls.for_each_pattern(solve, balls.in_own_units(limits))
        bracket = found.proof.bracket(found.steps, limits.tol, balls.exponent[None])
        owners, _, _ = pair_labels([stack, stack], jnp.unstack(pairs[found.pair], axis=-1))
        is_valid = self._is_valid(balls)
        return Margins(voided(bracket, is_valid), jnp.where(is_valid[..., None], owners, -1))
