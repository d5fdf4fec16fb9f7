"""The least margin over many pairs of balls, at every grid point. Call all this inside `wide`.

At each grid point, the least upper bound so far and what the caller wants set a *level*. A pair
whose margin is proved to exceed that level changes no answer.

- Most pairs are *screened*: a few steps for a whole batch of pairs give each a λ, which is proved
  for the lower bound alone. It holds for every σ, and under more rows too.
- The pairs that stay below the level are solved one by one, the most doubtful first. Each solve
  may lower the level, and the first pair that fails usually settles the grid point.

The pairs are taken in blocks, so the memory needed does not grow with their number.
"""

import math
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import concatenate, dot, select
from .._jax.loops import varying, when
from ..margins.proof import Normal, Proof, ball_evidence, prove_bounds, with_whole_ball
from ..solvers.center import CenterImage, length
from ..solvers.gram.iteration import GramIteration
from ..solvers.gram.posing import solve_margins
from ..solvers.gram.rows import Rows
from ..solvers.gram.screening import multipliers_above
from ..solvers.limits import Limits, Wanted
from .batches import RowGroup
from .scaled import Balls

BLOCK = 512  # pairs whose lower bounds are held at one time
SCREENED_TOGETHER = 32
_FEWEST_SCREENED = 2  # fewer pairs cost less to solve than a batch does to screen
_SCREENING_STEPS = 10


class NearestPair(NamedTuple):
    """The least margin at each grid point."""

    proof: Proof
    pair: Array  # which of the pairs gave the upper bound
    steps: Array  # of all the solves

    @classmethod
    def none_yet(cls, shape: tuple[int, ...]) -> "NearestPair":
        infinite = jnp.full(shape, jnp.inf)
        proof = Proof(
            infinite, infinite, jnp.zeros(shape), jnp.zeros(shape), vanishes=jnp.zeros(shape, bool)
        )
        zeros = jnp.zeros(shape, jnp.int32)
        return cls(proof, pair=zeros, steps=zeros)


class ProjectedBalls(NamedTuple):
    """Balls with one pattern under Φ: what all their pairs share."""

    balls: Balls
    covering_radii: Array  # (σ, K): about the pattern, and in its unit, these cover the balls
    rows: Rows  # in the working precision
    phi: Array  # in float64
    sizes: Array  # |Φ|
    norms: Array
    images: Array  # (K, rows): Φ at each centre of the pattern
    spreads: Array  # (K, rows): at least |Φ||c| for each of them

    @classmethod
    def of(cls, phi: Array, rows: Rows, balls: Balls) -> "ProjectedBalls":
        entries = phi.astype(float)
        norms = length(entries)
        (pattern,) = balls.pattern
        covering_radii = balls.radii / balls.scales[:, None]
        if balls.misfit is not None:
            covering_radii += length(balls.misfit)
        # A pair's image is a difference of these, and keeps the rounding of both. So does its
        # centre keep that of the shift and of the misfit, which are a few units of the same size.
        spreads = jnp.outer(length(pattern), norms)  # by the Cauchy-Schwarz inequality
        images = dot(pattern, entries.T)
        return cls(balls, covering_radii, rows, entries, jnp.abs(entries), norms, images, spreads)

    def leading(self, size: int) -> "ProjectedBalls":
        return self._replace(
            rows=self.rows.leading(size),
            phi=self.phi[:size],
            sizes=self.sizes[:size],
            norms=self.norms[:size],
            images=self.images[:, :size],
            spreads=self.spreads[:, :size],
        )

    def center_image(self, center: Array, image: Array, spread: Array) -> CenterImage:
        return CenterImage(self.phi, center, image, spread, self.norms, jnp.array(True))


class Certificates(NamedTuple):
    """What proves the bounds, for a caller who has one grid point and asks for that."""

    z: Array  # of the nearest pair
    dual: Array  # likewise
    duals: Array  # the λ of the pairs, in the order of their first proof, while there is room
    slots_taken: Array
    slot: Array  # for each pair of the block, its line of `duals`, or −1

    def with_duals(self, chosen: Array, duals: Array, is_better: Array) -> "Certificates":
        """Keep those new λ of the `chosen` pairs that are better."""
        has_new_dual = jnp.zeros(len(self.slot), bool).at[chosen].set(is_better, mode="drop")
        needs_slot = has_new_dual & (self.slot < 0)
        newly_taken = jnp.cumsum(needs_slot, dtype=jnp.int32)
        slot = jnp.where(needs_slot, self.slots_taken + newly_taken - 1, self.slot)
        lines = jnp.where(is_better, slot[chosen], len(self.duals))
        return self._replace(
            duals=self.duals.at[lines].set(duals.astype(self.duals.dtype), mode="drop"),
            slots_taken=self.slots_taken + newly_taken[-1],
            slot=slot,
        )


class BlockBounds(NamedTuple):
    """Under one m."""

    lower: Array  # (σ, pairs of the block)
    nearest: NearestPair  # over σ. Until the block is settled, its lower bound leaves the block out
    certificates: Certificates | None = None


def least_margins(
    iteration: GramIteration,
    phi: Array,
    rows: Rows,
    groups: Sequence[RowGroup],
    pairs: Array,
    balls: Balls,
    limits: Limits,
) -> NearestPair:
    """For balls with one pattern, in their own units. Results and wants are over (m, σ).

    `pairs` is (P, 2), and holds the indices of the balls that must be kept apart.
    """
    counts = [len(group.m) for group in groups]
    shape = sum(counts), len(balls.scales)
    if limits.wanted is None:
        limits = limits._replace(wanted=Wanted.value(shape, float))
    projected = ProjectedBalls.of(phi, rows, balls)
    block_size = min(BLOCK, len(pairs))

    def add_block(block: Array, known: NearestPair) -> NearestPair:
        numbers = block * block_size + jnp.arange(block_size, dtype=jnp.int32)
        # The last block is filled up with pairs that are infinitely far apart.
        lower = jnp.tile(jnp.where(numbers < len(pairs), 0.0, jnp.inf), (len(balls.scales), 1))
        numbers = jnp.minimum(numbers, len(pairs) - 1)

        def settle(leading: ProjectedBalls, lower: Array, case: tuple) -> tuple:
            m, wanted, known = case
            limits_at_m = limits._replace(wanted=wanted)
            search = BlockSearch(iteration, leading, pairs[numbers], numbers, m, limits_at_m)
            settled = search.settle(BlockBounds(lower, known))
            return settled.lower, settled.nearest  # `scan` may refuse a named tuple

        results = []
        start = 0
        for group, own_limits in zip(groups, limits.split(counts), strict=True):
            own = jax.tree.map(itemgetter(slice(start, start + len(group.m))), known)
            settle_group = partial(settle, projected.leading(group.size))
            lower, own = lax.scan(settle_group, lower, (group.m, own_limits.wanted, own))
            results.append(own)
            start += len(group.m)
        return concatenate(results)

    blocks = jnp.int32(math.ceil(len(pairs) / block_size))
    return lax.fori_loop(jnp.int32(0), blocks, add_block, NearestPair.none_yet(shape))


class _Progress(NamedTuple):
    """At one grid point. The arrays are over the pairs of the block."""

    bounds: BlockBounds
    estimates: Array  # of the margins. Unlike the bounds, they may be negative
    is_screened: Array
    is_solved: Array


class BlockSearch(NamedTuple):
    """One block of pairs under one m. What `limits` wants is over σ."""

    iteration: GramIteration
    projected: ProjectedBalls
    pairs: Array
    numbers: Array  # of these pairs among all
    m: Array
    limits: Limits

    @property
    def used(self) -> Array:
        return jnp.arange(len(self.projected.phi)) < self.m

    @property
    def dtype(self) -> jnp.dtype:
        return self.limits.tol.dtype

    def settle(self, bounds: BlockBounds) -> BlockBounds:
        """Every σ, from the largest down, since a pair that fails there fails at all the rest."""
        last = len(bounds.lower) - 1
        bounds = lax.fori_loop(
            0, last + 1, lambda done, bounds: self._settle_at(last - done, bounds), bounds
        )
        proof = bounds.nearest.proof
        proof = proof._replace(lower=jnp.minimum(proof.lower, bounds.lower.min(axis=1)))
        return bounds._replace(nearest=bounds.nearest._replace(proof=proof))

    def _settle_at(self, j: Array, bounds: BlockBounds) -> BlockBounds:
        """At the j-th σ."""

        def should_screen(progress: _Progress) -> Array:
            is_open = self._is_open(j, progress)
            # A pair that screening has left open may lower the level, so it is solved first.
            none_is_doubtful = ~(is_open & progress.is_screened).any()
            has_level = self._level(j, progress.bounds) < jnp.inf
            return has_level & none_is_doubtful & (is_open.sum() >= _FEWEST_SCREENED)

        def is_unsettled(progress: _Progress) -> Array:
            return self._is_open(j, progress).any()

        def advance(progress: _Progress) -> _Progress:
            progress = lax.while_loop(should_screen, partial(self._screen, j), progress)

            def solve(is_needed: Array) -> _Progress:
                return self._solve(j, progress, self._is_open(j, progress) & is_needed)

            return when(is_unsettled(progress), solve, progress, progress)

        none = jnp.zeros(len(self.pairs), bool)
        start = _Progress(bounds, estimates=bounds.lower[j], is_screened=none, is_solved=none)
        return lax.while_loop(is_unsettled, advance, varying(start, bounds)).bounds

    def _wanted(self, j: Array, bounds: BlockBounds) -> Wanted:
        """Of one more pair. Nothing above the least upper bound so far matters any more."""
        wanted = jax.tree.map(itemgetter(j), self.limits.wanted)
        return wanted.given(bounds.nearest.proof.as_rounded(self.dtype).upper[j])

    def _level(self, j: Array, bounds: BlockBounds) -> Array:
        wanted = self._wanted(j, bounds)
        return jnp.maximum(wanted.least, wanted.thresholds.max(initial=-jnp.inf))

    def _is_open(self, j: Array, progress: _Progress) -> Array:
        bounds = progress.bounds
        nearest = jax.tree.map(itemgetter(j), bounds.nearest.proof)
        # For each pair, the result if that pair had the least lower bound.
        result = nearest._replace(lower=bounds.lower[j]).as_rounded(self.dtype)
        is_above = (result.lower > self._level(j, bounds)) | (result.lower == jnp.inf)
        return ~is_above & ~result.is_within(self.limits.tol) & ~progress.is_solved

    def _screen(self, j: Array, progress: _Progress) -> _Progress:
        """Find and prove a λ for a batch of the open pairs."""
        projected = self.projected
        scales = projected.balls.scales
        bounds = progress.bounds
        is_open = self._is_open(j, progress)
        # A batch that is not full repeats a pair.
        size = min(SCREENED_TOGETHER, len(self.pairs))
        (chosen,) = jnp.nonzero(is_open, size=size, fill_value=jnp.argmax(is_open))
        first, second = self.pairs[chosen].T
        (pattern,) = projected.balls.pattern
        centers = pattern[first] - pattern[second]
        images = projected.images[first] - projected.images[second]
        spreads = projected.spreads[first] + projected.spreads[second]
        radii = projected.covering_radii[:, first] + projected.covering_radii[:, second]

        weights, estimates = multipliers_above(
            projected.rows,
            images=jnp.where(self.used[None], images, 0),
            radii=radii[j],
            level=self._level(j, bounds) / scales[j],
            used=self.used,
            most_steps=jnp.minimum(self.limits.max_steps, _SCREENING_STEPS),
        )
        # A pair's copies in the batch may round differently, and must not keep each other's λ.
        is_copy = (chosen == chosen[0]).at[0].set(False)
        chosen = jnp.where(is_copy, len(self.pairs), chosen)

        prove_each = jax.vmap(self._lower_bounds, (0, 1, 0), out_axes=(1, 0))
        proved, duals = prove_each((centers, images, spreads), radii, weights)
        proved *= scales[:, None]
        certificates = bounds.certificates
        if certificates is not None:
            is_better = ~is_copy & (proved[j] > bounds.lower[j, chosen])
            certificates = certificates.with_duals(chosen, duals, is_better)
        lower = bounds.lower.at[:, chosen].max(proved, mode="drop")
        return progress._replace(
            bounds=BlockBounds(lower, bounds.nearest, certificates),
            estimates=progress.estimates.at[chosen].set(scales[j] * estimates, mode="drop"),
            is_screened=progress.is_screened.at[chosen].set(True, mode="drop"),
        )

    def _lower_bounds(
        self, center: tuple[Array, ...], radii: Array, weights: Array
    ) -> tuple[Array, Array]:
        """For balls of these radii about one centre, given with its image and spread. Also λ."""
        center_image = self.projected.center_image(*center)
        normal = Normal.of(center_image, self.used, weights, self.dtype)
        # The largest ball's allowance for rounding serves them all, so the sums are taken once.
        evidence = ball_evidence(center_image, self.used, radii.max(), normal)
        # With no point of the ball there is no upper bound, and no second product with Φ.
        no_point = jnp.full_like(evidence.dual, jnp.nan)
        evidence = evidence._replace(move_image=no_point, move_spread=no_point)
        normal_length = length(normal.vector)

        def lower_bound(radius: Array) -> Array:
            own = evidence._replace(support=radius * normal_length)
            return prove_bounds(center_image, self.used, own, self.dtype).lower

        return jax.vmap(lower_bound)(radii), normal.dual

    def _solve(self, j: Array, progress: _Progress, is_open: Array) -> _Progress:
        """Solve the most doubtful open pair at the j-th σ, and prove what that shows at every σ."""
        projected = self.projected
        balls = projected.balls
        bounds = progress.bounds
        is_doubtful = is_open & progress.is_screened
        is_candidate = jnp.where(is_doubtful.any(), is_doubtful, is_open)
        index = jnp.argmin(jnp.where(is_candidate, jnp.nan_to_num(progress.estimates), jnp.inf))
        first, second = self.pairs[index]

        centers = balls.centers[:, first] - balls.centers[:, second]
        radii = balls.radii[:, first] + balls.radii[:, second]
        images = dot(centers, projected.phi.T)
        spreads = dot(jnp.abs(centers), projected.sizes.T)
        own = projected.center_image(centers[j], images[j], spreads[j])
        limits = self.limits._replace(wanted=self._wanted(j, bounds)).mapped(itemgetter(None))
        weights, steps = solve_margins(
            self.iteration, own, projected.rows, self.m[None], radii[j][None], limits
        )
        normal = Normal.of(own, self.used, weights[0], self.dtype)

        def prove(
            center: Array, image: Array, spread: Array, radius: Array, scale: Array
        ) -> tuple[Proof, Array]:
            center_image = projected.center_image(center, image, spread)
            # Multipliers that lead to the kernel of Φ grow in proportion to the centre.
            scaled = normal._replace(weight=normal.weight * scale / balls.scales[j])
            evidence = ball_evidence(center_image, self.used, center_image.capped(radius), scaled)
            evidence = with_whole_ball(evidence, radius * projected.norms)
            proof = prove_bounds(center_image, self.used, evidence, self.dtype)
            return proof, center + evidence.move

        found, z = jax.vmap(prove)(centers, images, spreads, radii, balls.scales)

        known = bounds.nearest
        is_nearer = found.upper < known.proof.upper
        nearest = NearestPair(
            proof=select(is_nearer, found._replace(lower=known.proof.lower), known.proof),
            pair=jnp.where(is_nearer, self.numbers[index], known.pair),
            steps=known.steps.at[j].add(steps[0]),
        )
        lower = bounds.lower.at[:, index].max(found.lower)
        certificates = bounds.certificates
        if certificates is not None:
            # The result's λ is this solve's, so the pair's bound must be the one that it proves.
            lower = lower.at[:, index].set(found.lower)
            dual = jnp.where(found.lower[j] > 0, normal.dual, 0)  # λ = 0 proves τ >= 0
            certificates = certificates.with_duals(index[None], dual[None], jnp.ones(1, bool))
            certificates = certificates._replace(
                z=jnp.where(is_nearer[j], z[j], certificates.z),
                dual=jnp.where(is_nearer[j], dual, certificates.dual),
            )
        updated = BlockBounds(lower, nearest, certificates)
        # A λ that was aimed at a higher level may be a poor one for the new level.
        has_same_level = self._level(j, updated) == self._level(j, bounds)
        return progress._replace(
            bounds=updated,
            is_screened=progress.is_screened & has_same_level,
            is_solved=progress.is_solved.at[index].set(True),
        )
