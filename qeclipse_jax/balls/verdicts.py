"""The true eclipses of two balls, at several distances σ and resolutions δ, under one Φ.

Every case shares the rows' lengths and the Gram matrix. All are screened together, and those that
stay open are then searched one after another. Call `reasons_of_two` inside `wide`.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot
from .._jax.loops import when
from ..eclipses.balls import search_balls, step_budget
from ..eclipses.coupling import Coupling
from ..eclipses.lattice import Lattice
from ..eclipses.pair import scaled_converter
from ..eclipses.verdict import Reason
from ..margins.intervals import Intervals
from ..sensors.quantisers.converter import Converter
from ..solvers.center import CenterImage, length
from .scaled import Balls

_SCREENED_TOGETHER = 64  # cases


def _intervals(phi: Array, norms: Array, balls: Balls) -> Intervals:
    """Over (σ, ball, row)."""

    def of_ball(
        center: Array, sizes: Array, radius: Array, center_rounding: Array, may_underflow: Array
    ) -> Intervals:
        spread = dot(jnp.abs(phi), sizes)
        center_image = CenterImage(phi, center, dot(phi, center), spread, norms, may_underflow)
        intervals = Intervals.of_ball(center_image, radius)
        # The verdict is to hold for the problem that `replay` returns, whose centres are rounded.
        return intervals._replace(error=intervals.error + center_rounding * spread)

    of_all = jax.vmap(jax.vmap(of_ball, (0, 0, 0, None, None)))
    return of_all(
        balls.centers, balls.center_sizes, balls.radii, balls.center_rounding, balls.may_underflow
    )


def reasons_of_two(
    phi: Array, m: Array, balls: Balls, converters: Converter, apart: Array, effort: Array
) -> Array:
    """The `Reason` of each eclipse, over (σ, δ).

    Args:
        phi: (rows, n), of which only the first `m` rows count.
        m: A scalar, which may be traced.
        balls: The classes.
        converters: Its `dither` and `delta` have a first axis over the resolutions.
        apart: Over (σ, δ), the cases that are known to be separated. Their reason is `MARGIN`.
        effort: A scalar in the result's dtype, in which the search steers.
    """
    dtype = effort.dtype
    phi = phi.astype(float)
    norms = jnp.sqrt(jnp.sum(phi * phi, axis=1))
    intervals = _intervals(phi, norms, balls)  # of all the rows, so that every m can share them

    # A row of zeros has one code for every point, so it is as good as absent.
    is_used = jnp.arange(len(phi)) < m
    intervals = jax.tree.map(lambda x: jnp.where(is_used[None, None], x, 0), intervals)
    norms = jnp.where(is_used, norms, 0)
    phi = jnp.where(is_used[:, None], phi, 0)
    is_finite = jnp.isfinite(norms).all()

    distances = length(balls.centers[:, 0] - balls.centers[:, 1])
    sizes = jnp.maximum(jnp.maximum(distances, balls.radii.sum(axis=1)), 2.0**-200)

    def lattice_for(case: Array) -> tuple[Lattice, Array]:
        """Also whether it can be trusted."""
        j, k = divmod(case, apart.shape[1])
        given = replace(converters, dither=converters.dither[k], delta=converters.delta[k])
        converter, is_valid = scaled_converter(given, balls.exponent[j], sizes[j])
        lattice = Lattice.of(jax.tree.map(itemgetter(j), intervals), converter, dtype)
        return lattice, is_valid & is_finite & balls.valid[j]

    def screen(case: Array) -> _Queue:
        lattice, is_valid = lattice_for(case)
        is_witness, _ = lattice.try_witness()
        reason = lattice.screen(apart.ravel()[case], is_witness)
        is_open = is_valid & (reason == Reason.UNDECIDED.value)
        return _Queue(jnp.where(is_valid, reason, Reason.UNDECIDED.value), is_open)

    cases = jnp.arange(apart.size)
    reasons, is_open = lax.map(screen, cases, batch_size=min(apart.size, _SCREENED_TOGETHER))
    budget = step_budget(effort, phi)
    is_open &= budget > 0

    def search_all(needed: Array) -> Array:
        coupling = Coupling.of(phi, norms)

        def search(case: Array, is_wanted: Array) -> Array:
            j = case // apart.shape[1]
            lattice, _ = lattice_for(case)
            remoteness = length(balls.center_sizes[j]) / balls.radii[j]
            # Under vmap, a trial with nothing left to search rides along with the others.
            allowed = jnp.where(is_wanted, budget, 0)
            return search_balls(lattice, coupling, remoteness, allowed, dtype).reason

        return _one_after_another(search, _Queue(reasons, is_open & needed))

    return when(is_open.any(), search_all, reasons, is_open).reshape(apart.shape)


class _Queue(NamedTuple):
    reasons: Array
    is_open: Array


def _one_after_another(search: Callable[[Array, Array], Array], queue: _Queue) -> Array:
    """The reasons, with `search(index, is_open[index])` in the place of each open one."""

    def search_next(queue: _Queue) -> _Queue:
        index = jnp.argmax(queue.is_open)
        reason = search(index, queue.is_open[index])
        return _Queue(queue.reasons.at[index].set(reason), queue.is_open.at[index].set(False))

    return lax.while_loop(lambda queue: queue.is_open.any(), search_next, queue).reasons
