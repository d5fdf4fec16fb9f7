"""Two balls at several distances, under one matrix.

Scaled by σ + r, every σ is the same unit centre with another radius, so a trial needs one Gram
matrix and one Φc in all.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import concatenate, dot, when
from .._core.wide import normalised, shifted, wide
from ..eclipses.balls import decide, step_budget
from ..eclipses.bound import Coupling
from ..eclipses.lattice import Lattice
from ..eclipses.verdict import Reason
from ..margins.certify import View, certify, length, rounding
from ..margins.derivative import with_derivative
from ..margins.result import Bracket, Limits, voided
from ..margins.solvers.balls import concentric
from ..margins.solvers.rows import Rows
from ..quantisers import Quantiser
from .balls import Balls

_MOST_LANES = 64  # pairs (m, σ) that are solved together, unless there are more σ


def _unit_margins(view: View, rows: Rows, m: Array, ratio: Array, limits: Limits) -> Any:
    """Over one size's (m, σ): the proofs, the steps, and τ's slopes in |c| and in r."""

    def solve(m: Array) -> Any:
        # Warm starts run from the largest σ, which is the easiest.
        radii, threshold = jax.tree.map(
            lambda x: jnp.tile(x[::-1], len(m)), (ratio, limits.threshold)
        )
        counts, own = jnp.repeat(m, len(ratio)), limits._replace(threshold=threshold)
        evidence, steps = concentric(view, rows, counts, radii, own)
        used = jnp.arange(len(view.image))[None] < counts[:, None]
        proof = jax.vmap(partial(certify, view, dtype=limits.tol.dtype))(used, evidence)
        dual = jnp.where(proof.lower[:, None] > 0, evidence.dual, 0)
        slopes = dot(dual, view.image), -length(dot(dual, view.phi.astype(float)))
        return jax.tree.map(lambda x: x.reshape(len(m), -1)[:, ::-1], (proof, steps, slopes))

    batches = -(-len(m) // max(1, _MOST_LANES // len(ratio)))
    if batches == 1:
        return solve(m)
    padded = jnp.pad(m, (0, -len(m) % batches), constant_values=1).reshape(batches, -1)
    return jax.tree.map(lambda x: x.reshape(padded.size, -1)[: len(m)], lax.map(solve, padded))


class Concentric(NamedTuple):
    """A `Problem`."""

    phi: Array
    direction: Array
    dither: Array
    balls: Balls

    def margins(self, groups: Sequence[tuple[int, Array]], limits: Limits) -> Bracket:
        sizes, m = zip(*groups, strict=True)
        result, slopes = wide(partial(Concentric._margins, sizes=sizes))(self, m, limits)
        radius = self.balls.radii.sum()
        surrogate = slopes[0] * (self.balls.sigma + radius)[None] + slopes[1] * radius
        return replace(result, tau=with_derivative(result.tau, surrogate))

    def _margins(self, m: Sequence[Array], limits: Limits, sizes: Sequence[int]) -> Any:
        lengths = jax.vmap(lambda sigma: normalised((sigma, self.balls.radii)))(self.balls.sigma)
        (sigma, radii), exponent = lengths.value, lengths.exponent
        valid = lengths.finite & (sigma >= 0) & (radii >= 0).all(axis=1)
        distance = sigma + radii.sum(axis=1)
        ratio = jnp.where(valid & (distance > 0), radii.sum(axis=1) / distance, 2)
        if limits.threshold is not None:
            threshold = shifted(limits.threshold.astype(float), -exponent) / distance
            limits = limits._replace(threshold=threshold)

        view, rows = View.of(self.phi, self.direction.astype(float)), Rows.of(self.phi)
        proof, steps, slopes = concatenate(
            _unit_margins(view.leading(size), rows.leading(size), own, ratio, limits)
            for size, own in zip(sizes, m, strict=True)
        )
        valid &= jnp.isfinite(view.norms).all()
        lower, upper, scale = (distance[None] * x for x in proof[:3])
        proof = proof._replace(lower=lower, upper=upper, scale=scale)
        result = voided(proof.bracket(steps, limits.tol, exponent[None]), valid[None])
        return result, [slope.astype(limits.tol.dtype) for slope in slopes]

    def reasons(self, size: int, m: Array, apart: Array, cells: Quantiser, effort: Array) -> Array:
        leading = self._replace(phi=self.phi[:size], dither=self.dither[:size])
        return wide(Concentric._reasons)(leading, m, apart, cells, effort)

    def _reasons(self, m: Array, apart: Array, cells: Quantiser, effort: Array) -> Array:
        used, dtype = jnp.arange(len(self.phi)) < m, effort.dtype
        wider = self.balls, self.direction, self.dither, cells
        balls, direction, dither, cells = jax.tree.map(lambda x: x.astype(float), wider)
        phi = jnp.where(used[:, None], self.phi, 0).astype(float)
        middle = jnp.broadcast_to(0.0 if balls.middle is None else balls.middle, direction.shape)
        view, base, finite = View.of(phi, direction), View.of(phi, middle), jnp.isfinite(phi).all()
        cases = [x.ravel() for x in jnp.meshgrid(balls.sigma, cells.delta, indexing="ij")]

        def lattice(sigma: Array, delta: Array) -> Lattice:
            offsets = jnp.stack(balls.offsets(sigma))
            image = base.image[None] + jnp.outer(offsets, view.image)
            spread = base.spread[None] + jnp.outer(jnp.abs(offsets), view.spread)
            reach, shift = jnp.outer(balls.radii, view.norms), cells.dither * delta * dither
            # `replay` rounds the centre and the dither, and the verdict is to hold for its problem.
            error = rounding(phi.shape) * (spread + reach)
            error += jnp.finfo(dtype).eps * (spread + (shift * (view.norms > 0))[None])
            quantiser = Quantiser(shift, delta, cells.half).in_unit(offsets[0] - offsets[1])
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
