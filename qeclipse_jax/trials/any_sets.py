"""Any classes under one trial's Φ, with one call of a kernel for each grid point."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Tree, concatenate
from .._jax.loops import when
from ..balls.batches import RowGroup
from ..balls.critical_gap import CriticalGaps
from ..balls.line import BallsOnALine
from ..eclipses.many import many_eclipse
from ..eclipses.pair import any_eclipse
from ..eclipses.verdict import Reason, Verdicts
from ..margins.many import many_bracket
from ..margins.pair import margin_with_derivative
from ..margins.result import Margins
from ..sensors.quantisers.converter import Converter
from ..sets.classes import Classes
from ..solvers import Solver
from ..solvers.builtin import solver_for
from ..solvers.limits import Limits, Wanted
from .distances import critical_distance
from .drawing import Trial
from .inputs import TrialInputs


# Both are jitted so that each size of a sweep is traced once, though `vmap` and `when` ask again.
@partial(jax.jit, static_argnums=0)
def _margin(solver: Solver, phi: Array, sets: Any, limits: Limits) -> Margins:
    if isinstance(sets, Classes):
        return Margins(*many_bracket(solver, phi, sets, limits))
    return Margins(margin_with_derivative(solver, phi, sets, limits).bracket())


@jax.jit
def _eclipse(phi: Array, sets: Any, converter: Converter, effort: Array) -> Verdicts:
    if isinstance(sets, Classes):
        found = many_eclipse(phi, sets, converter, effort)
        return Verdicts(found.reason, found.pair)
    return Verdicts(any_eclipse(solver_for("auto", sets), phi, sets, converter, effort).reason)


def for_each_m(
    solve: Callable[[int, Array, Any], Tree],
    groups: Sequence[RowGroup],
    limits: Limits,
) -> Tree:
    """Stack `solve(size, m, wanted)` over every m. It is traced once for each size."""

    def solve_group(group: RowGroup, limits: Limits) -> Tree:
        return lax.map(lambda case: solve(group.size, *case), (group.m, limits.wanted))

    limits_by_group = limits.split(len(group.m) for group in groups)
    return concatenate(map(solve_group, groups, limits_by_group))


class ProjectedSets(NamedTuple):
    """A `Projection` that suits any classes and any solver."""

    inputs: TrialInputs
    trial: Trial
    sets: Any  # two, or `Classes`, with one more axis, for σ, on every leaf

    @classmethod
    def of(cls, inputs: TrialInputs, trial: Trial) -> "ProjectedSets":
        classes = inputs.classes_in(trial)
        return cls(
            inputs, trial, classes.as_sets() if isinstance(classes, BallsOnALine) else classes
        )

    @property
    def log_weight(self) -> Array | float:
        return self.trial.log_weight

    def trial_for(self, m: int) -> Trial:
        return self.trial

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Margins:
        def solve(size: int, m: Array, wanted: Wanted | None) -> Margins:
            phi = self._leading_rows(size, m)

            def margin(sets: Any, wanted: Wanted | None) -> Margins:
                own_limits = limits._replace(wanted=wanted)
                return _margin(self.inputs.solver, phi, sets, own_limits)

            return self._for_each_sigma(margin, wanted)

        return for_each_m(solve, groups, limits)

    def critical_gaps(self, groups: Sequence[RowGroup]) -> CriticalGaps:
        inputs = self.inputs
        sets = jax.tree.map(lambda leaf: leaf[0], self.sets)

        def solve(size: int, m: Array, _: None) -> CriticalGaps:
            phi = self._leading_rows(size, m)
            at = partial(critical_distance, inputs.solver, phi, sets, inputs.distance)
            return lax.map(partial(at, limits=inputs.limits), inputs.thresholds)

        return for_each_m(solve, groups, inputs.limits)

    def verdicts(self, size: int, m: Array, apart: Array) -> Verdicts:
        phi = self._leading_rows(size, m)
        inputs = self.inputs
        converters = inputs.converters(self.trial, size)
        no_pair = jnp.full(2, -1, jnp.int32) if isinstance(self.sets, Classes) else None
        by_margin = Verdicts(jnp.int32(Reason.MARGIN.value), no_pair)

        def decide(sets: Any, case: tuple[Array, Array, Array]) -> Verdicts:
            is_apart, dither, delta = case

            def search(is_needed: Array) -> Verdicts:
                # Under `vmap` this runs for every trial of the chunk, and a NaN δ ends it at once.
                own_delta = jnp.where(is_needed, delta, jnp.nan)
                converter = replace(converters, dither=dither, delta=own_delta)
                return _eclipse(phi, sets, converter, inputs.effort)

            return when(~is_apart, search, by_margin, case)

        def decide_each_delta(sets: Any, apart: Array) -> Verdicts:
            return lax.map(partial(decide, sets), (apart, converters.dither, converters.delta))

        return self._for_each_sigma(decide_each_delta, apart)

    def _leading_rows(self, size: int, m: Array) -> Array:
        """Φ with zeros from row m on, which change neither a margin nor an eclipse."""
        is_used = jnp.arange(size)[:, None] < m
        return jnp.where(is_used, self.trial.phi[:size], 0)

    def _for_each_sigma(self, function: Callable[[Any, Any], Any], over_sigma: Any) -> Any:
        """Stack `function(sets, item)`, for each σ's sets and its item of `over_sigma`."""
        if self.inputs.vectorize:
            return jax.vmap(function)(self.sets, over_sigma)
        return lax.map(lambda case: function(*case), (self.sets, over_sigma))
