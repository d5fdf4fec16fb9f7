"""Any two classes under one trial's Φ, with one call of a kernel for each cell of the grid."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import concatenate
from ..._jax.loops import when
from ...eclipses.pair import any_eclipse
from ...eclipses.verdict import Reason
from ...margins.margin import any_margin, solver_for
from ...margins.result import Bracket
from ...quantisers.converter import Converter
from ...solvers.limits import Limits, Wanted
from .balls import BallArrays
from .drawing import Trial
from .inputs import RowGroup, TrialInputs

# So that each size of a sweep is traced once, though `vmap` and `when` ask again.
_margin = jax.jit(any_margin, static_argnums=0)
_eclipse = jax.jit(any_eclipse, static_argnums=0)


def for_each_m(
    solve: Callable[[int, Array, Wanted | None], Bracket],
    groups: Sequence[RowGroup],
    limits: Limits,
) -> Bracket:
    """Stack `solve(size, m, wanted)` over every m. It is traced once for each size."""

    def solve_group(group: RowGroup, limits: Limits) -> Bracket:
        return lax.map(lambda case: solve(group.size, *case), (group.m, limits.wanted))

    limits_by_group = limits.split(len(group.m) for group in groups)
    return concatenate(map(solve_group, groups, limits_by_group))


class ProjectedSets(NamedTuple):
    """A `Projection` that suits any classes and any solver."""

    inputs: TrialInputs
    trial: Trial
    sets: Any  # two, with one more axis, for σ, on every leaf

    @classmethod
    def of(cls, inputs: TrialInputs, trial: Trial) -> "ProjectedSets":
        if isinstance(inputs.classes, BallArrays):
            return cls(inputs, trial, inputs.classes.along(trial.direction))
        return cls(inputs, trial, inputs.classes)

    @property
    def log_weight(self) -> Array | float:
        return self.trial.log_weight

    def trial_for(self, m: int) -> Trial:
        return self.trial

    def margins(self, groups: Sequence[RowGroup], limits: Limits) -> Bracket:
        def solve(size: int, m: Array, wanted: Wanted | None) -> Bracket:
            phi = self._leading_rows(size, m)

            def margin(sets: Any, wanted: Wanted | None) -> Bracket:
                own_limits = limits._replace(wanted=wanted)
                return _margin(self.inputs.solver, phi, sets, own_limits).bracket()

            return self._for_each_sigma(margin, wanted)

        return for_each_m(solve, groups, limits)

    def reasons(self, size: int, m: Array, apart: Array) -> Array:
        phi = self._leading_rows(size, m)
        inputs = self.inputs
        unit_dither = jnp.where(inputs.is_dithered, self.trial.unit_dither[:size], 0)

        def decide(sets: Any, case: tuple[Array, Array]) -> Array:
            is_apart, delta = case

            def search(is_needed: Array) -> Array:
                # Under `vmap` this runs for every trial of the chunk, and a NaN δ ends it at once.
                own_delta = jnp.where(is_needed, delta, jnp.nan)
                converter = Converter(own_delta * unit_dither, own_delta, inputs.partition)
                solver = solver_for("auto", sets)
                return _eclipse(solver, phi, sets, converter, inputs.effort).reason

            return when(~is_apart, search, jnp.int32(Reason.MARGIN.value), case)

        def decide_each_delta(sets: Any, apart: Array) -> Array:
            return lax.map(partial(decide, sets), (apart, inputs.deltas))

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
