"""Two balls at several distances, under one matrix.

Scaled by σ + r, every σ is the same unit centre with another radius, so a trial needs one Gram
matrix and one Φc in all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import concatenate
from ..._jax.derivative import with_derivative
from ..._jax.loops import when
from ..._jax.wide import normalised, shifted, wide
from ...eclipses.balls import decide, step_budget
from ...eclipses.bound import Coupling
from ...eclipses.lattice import Lattice
from ...eclipses.verdict import Reason
from ...margins.concentric import MOST_LANES, Cells, repays_gram, solve_all, solve_open
from ...margins.proof import CenterImage, length, rounding
from ...margins.result import Bracket, Limits, voided
from ...quantisers.converter import Converter
from ...solvers.rows import Rows
from .balls import Balls


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["phi", "direction", "dither", "balls"],
    meta_fields=["vectorize", "pooled"],
)
@dataclass(frozen=True)
class Concentric:
    """A `Problem`. `vectorize` and `pooled` are those of its `Trial`."""

    phi: Array
    direction: Array
    dither: Array
    balls: Balls
    vectorize: bool
    pooled: bool

    def margins(self, groups: Sequence[tuple[int, Array]], limits: Limits) -> Bracket:
        sizes, m = zip(*groups, strict=True)
        result, slopes = wide(partial(Concentric._margins, sizes=sizes))(self, m, limits)
        if slopes is None:
            return result
        radius = self.balls.radii.sum()
        surrogate = slopes[0] * (self.balls.sigma + radius)[None] + slopes[1] * radius
        return replace(result, tau=with_derivative(result.tau, surrogate))

    def _margins(self, m: Sequence[Array], limits: Limits, sizes: Sequence[int]) -> Any:
        lengths = jax.vmap(lambda sigma: normalised((sigma, self.balls.radii)))(self.balls.sigma)
        (sigma, radii), exponent = lengths.value, lengths.exponent
        valid = lengths.finite & (sigma >= 0) & (radii >= 0).all(axis=1)
        distance = sigma + radii.sum(axis=1)
        ratio = jnp.where(valid & (distance > 0), radii.sum(axis=1) / distance, 2)

        def per_distance(x: Array, exponent: Array, distance: Array) -> Array:
            return shifted(x.astype(float), -exponent) / distance

        limits = limits.mapped(
            lambda x: jax.vmap(per_distance, (1, 0, 0), 1)(x, exponent, distance)
        )
        view = CenterImage.of(self.phi, self.direction.astype(float))
        rows = Rows.of(self.phi)
        pooled = self.pooled and limits.wanted is not None
        # Each solve in turn updates every σ, so with many σ a solve for each is cheaper.
        in_turn = limits.wanted is not None and not self.vectorize and len(ratio) <= MOST_LANES

        def solve(size: int, m: Array, limits: Limits) -> Cells:
            alone = len(m) == len(ratio) == 1 and repays_gram(size, 1)  # so no work can be shared
            if in_turn and not alone:
                return solve_open(view.leading(size), m, ratio, limits)
            return solve_all(view.leading(size), rows.leading(size), m, ratio, limits, pooled)

        proof, steps, slopes = concatenate(map(solve, sizes, m, limits.split(map(len, m))))
        valid &= jnp.isfinite(view.norms).all()
        lower, upper, scale = (distance[None] * x for x in proof[:3])
        proof = proof._replace(lower=lower, upper=upper, scale=scale)
        result = voided(proof.bracket(steps, limits.tol, exponent[None]), valid[None])
        return result, jax.tree.map(lambda slope: slope.astype(limits.tol.dtype), slopes)

    def reasons(self, size: int, m: Array, apart: Array, cells: Converter, effort: Array) -> Array:
        leading = replace(self, phi=self.phi[:size], dither=self.dither[:size])
        return wide(Concentric._reasons)(leading, m, apart, cells, effort)

    def _reasons(self, m: Array, apart: Array, cells: Converter, effort: Array) -> Array:
        used, dtype = jnp.arange(len(self.phi)) < m, effort.dtype
        wider = self.balls, self.direction, self.dither, cells
        balls, direction, dither, cells = jax.tree.map(lambda x: x.astype(float), wider)
        phi = jnp.where(used[:, None], self.phi, 0).astype(float)
        middle = jnp.broadcast_to(0.0 if balls.middle is None else balls.middle, direction.shape)
        view, base, finite = (
            CenterImage.of(phi, direction),
            CenterImage.of(phi, middle),
            jnp.isfinite(phi).all(),
        )
        cases = [x.ravel() for x in jnp.meshgrid(balls.sigma, cells.delta, indexing="ij")]

        def lattice(sigma: Array, delta: Array) -> Lattice:
            offsets = jnp.stack(balls.offsets(sigma))
            image = base.image[None] + jnp.outer(offsets, view.image)
            spread = base.spread[None] + jnp.outer(jnp.abs(offsets), view.spread)
            reach, shift = jnp.outer(balls.radii, view.norms), cells.dither * delta * dither
            # `replay` rounds the centre and the dither, and the verdict is to hold for its problem.
            error = rounding(phi.shape) * (spread + reach)
            error += jnp.finfo(dtype).eps * (spread + (shift * (view.norms > 0))[None])
            quantiser = Converter(shift, delta, cells.half).in_unit(offsets[0] - offsets[1])
            return Lattice.of(image, reach, error, spread + reach, quantiser, dtype)

        def screen(case: tuple[Array, ...]) -> Array:
            own = lattice(*case[:2])
            return own.screen(case[2], own.share_a_cell())

        reasons = lax.map(screen, (*cases, apart.ravel()), batch_size=min(apart.size, 64))
        reasons = jnp.where(finite, reasons, Reason.UNDECIDED.value)
        budget = step_budget(effort, m) * finite
        is_open = (reasons == Reason.UNDECIDED.value) & (budget > 0)

        def search(needed: Array) -> Array:
            coupling = Coupling.of(view.phi, view.norms)

            def search_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
                reasons, is_open = state
                index = jnp.argmax(is_open)
                sigma, delta = cases[0][index], cases[1][index]
                # Under vmap, a trial with nothing left to search rides along with the others.
                allowed = jnp.where(is_open[index], budget, 0)
                away = (length(middle) + jnp.abs(jnp.stack(balls.offsets(sigma)))) / balls.radii
                reason, _ = decide(lattice(sigma, delta), coupling, away, allowed, dtype)
                return reasons.at[index].set(reason), is_open.at[index].set(False)

            start = reasons, is_open & needed
            return lax.while_loop(lambda state: state[1].any(), search_next, start)[0]

        return when(is_open.any(), search, reasons, is_open).reshape(apart.shape)
