"""The eclipses of two balls on one line, at several distances σ and resolutions δ, under one Φ.

Every case shares the projection of the line, the rows' lengths and the Gram matrix. All are
screened together, and those that stay open are then searched one after another.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._jax.loops import when
from .._jax.wide import wide
from ..margins.proof import rounding
from ..quantisers.converter import Converter
from ..quantisers.partition import Partition
from ..solvers.center import CenterImage, length
from .balls import search_balls, step_budget
from .coupling import Coupling
from .lattice import Lattice
from .verdict import Reason

_SCREENED_TOGETHER = 64  # cases


class BallsOnALine(NamedTuple):
    """Two balls for each σ. Ball i is centred on `origin + offsets[i] * direction`.

    Attributes:
        origin: (n,), or a scalar for every coordinate.
        direction: (n,), of unit length.
        sigma: The distances between the balls, a vector.
        radii: (2,).
        is_centred: A scalar. If true, the middle of the gap is at `origin`; if false, the second
            ball's centre is.
    """

    origin: Array
    direction: Array
    sigma: Array
    radii: Array
    is_centred: Array

    def offsets(self, sigma: Array) -> Array:
        """(2,): where each centre is along the line, for one σ."""
        around_the_gap = jnp.stack([sigma / 2 + self.radii[0], -(sigma / 2 + self.radii[1])])
        from_the_second = jnp.stack([sigma + self.radii.sum(), 0 * sigma])
        return jnp.where(self.is_centred > 0, around_the_gap, from_the_second)


def concentric_reasons(
    phi: Array,
    m: Array,
    balls: BallsOnALine,
    unit_dither: Array,
    deltas: Array,
    partition: Partition,
    apart: Array,
    effort: Array,
    noise: Array | None = None,
) -> Array:
    """The `Reason` of each eclipse, over (σ, δ). Call it outside `wide`.

    Args:
        phi: (rows, n), of which only the first `m` rows count.
        m: A scalar, which may be traced.
        balls: The classes.
        unit_dither: (rows,), in units of δ. All zeros for no dither.
        deltas: The resolutions, a vector.
        partition: The quantiser's cells.
        apart: Over (σ, δ), the cases that are known to be separated. Their reason is `MARGIN`.
        effort: A scalar in the result's dtype, in which the search steers.
        noise: The bound on the noise, a scalar in the units of `deltas`, or None.
    """
    return wide(_reasons)(phi, m, balls, unit_dither, deltas, partition, apart, effort, noise)


def _reasons(
    phi: Array,
    m: Array,
    balls: BallsOnALine,
    unit_dither: Array,
    deltas: Array,
    partition: Partition,
    apart: Array,
    effort: Array,
    noise: Array | None,
) -> Array:
    dtype = effort.dtype
    given = balls, unit_dither, deltas, partition, noise
    balls, unit_dither, deltas, partition, noise = jax.tree.map(lambda x: x.astype(float), given)
    # A row of zeros has one code for every point, so it is as good as absent.
    is_used = jnp.arange(len(phi)) < m
    phi = jnp.where(is_used[:, None], phi, 0).astype(float)
    is_finite = jnp.isfinite(phi).all()
    origin = jnp.broadcast_to(balls.origin, balls.direction.shape)
    along = CenterImage.of(phi, balls.direction)
    base = CenterImage.of(phi, origin)
    sigma_of, delta_of = (x.ravel() for x in jnp.meshgrid(balls.sigma, deltas, indexing="ij"))

    def lattice_for(sigma: Array, delta: Array) -> Lattice:
        offsets = balls.offsets(sigma)
        image = base.image[None] + jnp.outer(offsets, along.image)
        term_sizes = base.spread[None] + jnp.outer(jnp.abs(offsets), along.spread)
        reach = jnp.outer(balls.radii, along.norms)
        dither = delta * unit_dither
        error = rounding(phi.shape) * (term_sizes + reach)
        # `replay` rounds the centres and the dither, and the verdict is to hold for its problem.
        dither_in_use = jnp.where(along.norms > 0, dither, 0)
        error += jnp.finfo(dtype).eps * (term_sizes + dither_in_use[None])
        converter = Converter(dither, delta, partition, noise).with_delta_if_sign(
            offsets[0] - offsets[1]
        )
        return Lattice.of(image, reach, error, term_sizes + reach, converter, dtype)

    def screen(case: tuple[Array, Array, Array]) -> Array:
        sigma, delta, is_apart = case
        lattice = lattice_for(sigma, delta)
        is_witness, _ = lattice.try_witness()
        return lattice.screen(is_apart, is_witness)

    cases = sigma_of, delta_of, apart.ravel()
    reasons = lax.map(screen, cases, batch_size=min(apart.size, _SCREENED_TOGETHER))
    reasons = jnp.where(is_finite, reasons, Reason.UNDECIDED.value)
    budget = jnp.where(is_finite, step_budget(effort, phi), 0)
    is_open = (reasons == Reason.UNDECIDED.value) & (budget > 0)

    def search_all(needed: Array) -> Array:
        coupling = Coupling.of(along.phi, along.norms)

        def search(index: Array, is_wanted: Array) -> Array:
            sigma = sigma_of[index]
            lattice = lattice_for(sigma, delta_of[index])
            remoteness = (length(origin) + jnp.abs(balls.offsets(sigma))) / balls.radii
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
