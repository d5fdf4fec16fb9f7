"""Any two classes for each σ, under one matrix."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import concatenate
from ..._jax.loops import when
from ...eclipses.eclipse import any_eclipse
from ...eclipses.verdict import Reason
from ...margins.margin import any_margin, solver_for
from ...margins.result import Bracket, Limits, Wanted
from ...quantisers.converter import Converter
from ...solvers import Solver

# So that each size of a sweep is traced once, though `vmap` and `when` ask again.
_margin = jax.jit(any_margin, static_argnums=0)
_eclipse = jax.jit(any_eclipse, static_argnums=0)


def for_each_m(
    solve: Callable[[int, Array, Wanted | None], Bracket],
    groups: Sequence[tuple[int, Array]],
    limits: Limits,
) -> Bracket:
    """Stack `solve(size, m, wanted)` over every m. It is traced once for each size."""

    def solve_group(group: tuple[int, Array], limits: Limits) -> Bracket:
        size, m = group
        return lax.map(lambda own: solve(size, *own), (m, limits.wanted))

    return concatenate(map(solve_group, groups, limits.split(len(m) for _, m in groups)))


class Pairs(NamedTuple):
    """A `Problem`."""

    phi: Array
    dither: Array
    sets: Any  # two, with one more axis, for σ, on every leaf
    solver: Solver
    vectorize: bool

    def _leading(self, size: int, m: Array) -> Array:
        """Rows of zeros change neither a margin nor an eclipse."""
        return jnp.where(jnp.arange(size)[:, None] < m, self.phi[:size], 0)

    def _each(self, function: Callable[[Any], Any], items: Any) -> Any:
        return jax.vmap(function)(items) if self.vectorize else lax.map(function, items)

    def margins(self, groups: Sequence[tuple[int, Array]], limits: Limits) -> Bracket:
        def solve(size: int, m: Array, wanted: Wanted | None) -> Bracket:
            phi = self._leading(size, m)

            def margin(case: tuple[Any, Wanted | None]) -> Bracket:
                sets, wanted = case
                return _margin(self.solver, phi, sets, limits._replace(wanted=wanted)).bracket()

            return self._each(margin, (self.sets, wanted))

        return for_each_m(solve, groups, limits)

    def reasons(self, size: int, m: Array, apart: Array, cells: Converter, effort: Array) -> Array:
        phi = self._leading(size, m)

        def decide(sets: Any, case: tuple[Array, Array]) -> Array:
            def search(needed: Array) -> Array:
                delta = jnp.where(needed, case[1], jnp.nan)  # which ends at once
                own = Converter(cells.dither * delta * self.dither[:size], delta, cells.half)
                return _eclipse(solver_for("auto", sets), phi, sets, own, effort).reason

            return when(~case[0], search, jnp.int32(Reason.MARGIN.value), case)

        return self._each(
            lambda own: lax.map(partial(decide, own[0]), (own[1], cells.delta)), (self.sets, apart)
        )
