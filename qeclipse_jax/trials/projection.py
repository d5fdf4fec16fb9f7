"""The classes under one trial's Φ: their margins and their eclipses, over the whole grid."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
from jax import Array, lax

from .._core.arrays import concatenate, padded_rows
from .._jax.wide import wide
from ..balls.batches import Batching, RowGroup
from ..balls.critical_gap import CriticalGaps
from ..balls.engine import BallEngine
from ..balls.lazy import LazyBalls
from ..balls.line import BallsOnALine
from ..eclipses.verdict import Verdicts
from ..margins.result import Margins
from ..sensors.random import draws
from ..sets.classes import Classes
from ..solvers.limits import Limits, Wanted
from .any_sets import ProjectedSets, for_each_m
from .drawing import Trial
from .inputs import TrialInputs


class Projection(Protocol):
    """The classes under one trial's Φ. `size` is always m's padded number of rows."""

    @property
    def log_weight(self) -> Array | float:
        """That of the trial, which is zero unless it was drawn by importance sampling."""

    def trial_for(self, m: int) -> Trial:
        """The draw whose first m rows are those of the embedding."""

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        """Over (m, σ). What `limits` wants has those two axes in front."""

    def critical_gaps(self, groups: Sequence[RowGroup]) -> CriticalGaps:
        """Over (m, δ): the gap of two balls on a line, or the distance of any other classes."""

    def verdicts(self, size: int, m: Array, apart: Array) -> Verdicts:
        """Over (σ, δ). Those that are `apart` are not searched."""


def project(inputs: TrialInputs, number: Array) -> Projection:
    """Draw the trial with this number, and put the classes under its Φ."""
    if inputs.is_lazy:
        return LazyProjection(inputs, number)
    if not inputs.law.ensemble.nests:
        return RedrawnProjection(inputs, number)
    # Every m takes the leading rows of one matrix.
    return _project_rows(inputs, number, inputs.padding.most_rows, inputs.m[-1])


def _project_rows(inputs: TrialInputs, number: Array, size: int, m: Array) -> Projection:
    trial = inputs.draw(number, size, m)
    if not inputs.solver.shares_gram:
        return ProjectedSets.of(inputs, trial)
    engine = BallEngine(
        phi=trial.phi,
        classes=inputs.classes_in(trial),
        share_a_pattern=inputs.share_a_pattern,
        solver=inputs.solver,
        batching=Batching(inputs.vectorize, inputs.pooled, inputs.fused),
    )
    return _OnEngine(inputs, trial, engine)


class _OnEngine(NamedTuple):
    """A `Projection` for balls, and a solver that shares a Gram matrix."""

    inputs: TrialInputs
    trial: Trial
    engine: BallEngine

    @property
    def log_weight(self) -> Array | float:
        return self.trial.log_weight

    def trial_for(self, m: int) -> Trial:
        return self.trial

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        return self.engine.margins(groups, limits)

    def critical_gaps(self, groups: Sequence[RowGroup]) -> CriticalGaps:
        inputs = self.inputs
        if not isinstance(inputs.classes, BallsOnALine):
            return ProjectedSets.of(inputs, self.trial).critical_gaps(groups)
        in_float64 = inputs.has_tiny_threshold
        return self.engine.critical_gaps(groups, inputs.thresholds, inputs.limits, in_float64)

    def verdicts(self, size: int, m: Array, apart: Array) -> Verdicts:
        inputs = self.inputs
        if isinstance(inputs.classes, Classes):  # single rows settle most pairs, as for any sets
            return ProjectedSets.of(inputs, self.trial).verdicts(size, m, apart)
        converters = inputs.converters(self.trial, size)
        return Verdicts(self.engine.reasons(size, m, converters, apart, inputs.effort))


def lazy_balls(inputs: TrialInputs, number: Array, size: int, m: Array) -> LazyBalls:
    """Inside `wide`. The padding depends on m alone, so the rest of the grid changes no bit."""
    words = draws.trial_words(inputs.seed, number)
    radius = inputs.classes.radii.astype(float).sum()
    size = padded_rows(size)
    return LazyBalls(words, size, inputs.lazy_room(size), m, inputs.law.n, radius, inputs.limits)


class LazyProjection(NamedTuple):
    """A `Projection` for the lazy sampler, under which each grid point has its own matrix."""

    inputs: TrialInputs
    number: Array
    log_weight: float = 0.0

    def trial_for(self, m: int) -> Trial:
        raise NotImplementedError("a lazy matrix is never drawn whole")

    def verdicts(self, size: int, m: Array, apart: Array) -> Verdicts:
        raise NotImplementedError("a true eclipse needs every row of the matrix")

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        def solve(size: int, inputs: TrialInputs, number: Array, m: Array, wanted: Any) -> Margins:
            def at(case: tuple[Array, Wanted | None]) -> Margins:
                sigma, wanted = case
                balls = lazy_balls(inputs, number, size, m)
                own_limits = inputs.limits._replace(wanted=wanted)
                return Margins(replace(balls, limits=own_limits).margin(sigma.astype(float)))

            return lax.map(at, (inputs.classes.sigma, wanted))

        return self._each_m(groups, limits, solve, lambda small, *grid: small.margins(*grid))

    def critical_gaps(self, groups: Sequence[RowGroup]) -> CriticalGaps:
        def solve(size: int, inputs: TrialInputs, number: Array, m: Array, _: None) -> CriticalGaps:
            return lax.map(lazy_balls(inputs, number, size, m).critical_gap, inputs.thresholds)

        limits = self.inputs.limits
        return self._each_m(groups, limits, solve, lambda small, own, _: small.critical_gaps(own))

    def _each_m(self, groups: Sequence[RowGroup], limits: Limits, solve: Any, at_once: Any) -> Any:
        """`at_once` for the few rows that are revealed whole, and then `solve` for each other m."""
        small = [group for group in groups if not self.inputs.law.is_lazy_at(group.size)]
        large = groups[len(small) :]
        counts = [sum(len(group.m) for group in part) for part in (small, large)]
        small_limits, large_limits = limits.split(counts)

        def solve_one(size: int, m: Array, wanted: Wanted | None) -> Any:
            return wide(partial(solve, size))(self.inputs, self.number, m, wanted)

        parts = [for_each_m(solve_one, large, large_limits)]
        if small:
            whole = _project_rows(self.inputs, self.number, small[-1].size, small[-1].m[-1])
            parts.insert(0, at_once(whole, small, small_limits))
        return concatenate(parts)


class RedrawnProjection(NamedTuple):
    """A `Projection` for an ensemble whose rows do not nest, so that each m has its own matrix."""

    inputs: TrialInputs
    number: Array

    @property
    def log_weight(self) -> float:
        return 0.0  # importance sampling needs Gaussian rows, and those nest

    def trial_for(self, m: int) -> Trial:
        # The law's one candidate is this m, so that no other m's matrix is traced.
        law = replace(self.inputs.law, redrawn_rows=(m,))
        return replace(self.inputs, law=law).draw(self.number, m, m)

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        def solve(size: int, m: Array, wanted: Wanted | None) -> Margins:
            # A grid with this m alone, whose axis for m is added here and removed below.
            projection = _project_rows(self.inputs, self.number, size, m)
            own_limits = limits._replace(wanted=wanted).mapped(lambda x: x[None])
            margins = projection.margins([RowGroup(size, m[None])], own_limits)
            return jax.tree.map(lambda x: x[0], margins)

        return for_each_m(solve, groups, limits)

    def critical_gaps(self, groups: Sequence[RowGroup]) -> CriticalGaps:
        def solve(size: int, m: Array, _: None) -> CriticalGaps:
            projection = _project_rows(self.inputs, self.number, size, m)
            return jax.tree.map(lambda x: x[0], projection.critical_gaps([RowGroup(size, m[None])]))

        return for_each_m(solve, groups, self.inputs.limits)

    def verdicts(self, size: int, m: Array, apart: Array) -> Verdicts:
        return _project_rows(self.inputs, self.number, size, m).verdicts(size, m, apart)
