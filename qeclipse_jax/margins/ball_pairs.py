"""The least margin over many pairs of balls, under leading rows of one Φ. Call it inside `wide`.

It needs a solver that `shares_gram`. The balls are given at several distances σ, and a *grid point*
is one number of rows with one σ. At each grid point, the least upper bound so far and what the
caller wants set a *level*. A pair whose margin is proved to exceed that level changes no answer.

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

from .._core.arrays import Leaf, concatenate, dot, select, soft
from .._jax.loops import when
from ..solvers.center import CenterImage, length
from ..solvers.limits import Limits, Wanted
from ..solvers.rows import Rows
from ..solvers.solver import Solver
from .proof import Normal, Proof, ball_evidence, prove_bounds

BLOCK = 512  # pairs whose lower bounds are held at one time
SCREENED_TOGETHER = 32
_FEWEST_SCREENED = 2  # fewer pairs cost less to solve than a batch does to screen
_SCREENING_STEPS = 10


class BallsAtDistances(NamedTuple):
    """K balls for each σ, with entries below about 2.

    But for a shift, ball k at each σ lies inside the ball about `pattern[k]` with the radius
    `covering_radii[σ, k]`, magnified by `scales[σ]`. So one image of the pattern serves every σ.
    """

    centers: Leaf  # (σ, K, n)
    radii: Leaf  # (σ, K)
    pattern: Leaf  # (K, n)
    scales: Leaf  # (σ,)
    covering_radii: Leaf  # (σ, K)


class NearestPair(NamedTuple):
    """The least margin at each grid point."""

    proof: Proof
    pair: Array  # which of the pairs gave the upper bound
    steps: Array  # of all the solves


def least_margins(
    solver: Solver,
    phi: Array,
    balls: BallsAtDistances,
    pairs: Array,
    groups: Sequence[tuple[int, Array]],
    limits: Limits,
) -> NearestPair:
    """Over (m, σ). What `limits` wants has those two axes in front.

    Args:
        solver: the method for the pairs that screening leaves open.
        phi: of moderate size, and in the dtype of the tolerance.
        balls: in float64.
        pairs: (P, 2), the indices of the balls that must be kept apart.
        groups: the m in ascending order, in groups that each have a padded number of rows.
        limits: when to stop.
    """
    counts = [len(m) for _, m in groups]
    shape = sum(counts), len(balls.scales)
    if limits.wanted is None:  # every value is wanted, and no threshold
        wanted = Wanted(jnp.full((*shape, 1), -jnp.inf), least=jnp.full(shape, jnp.inf))
        limits = limits._replace(wanted=wanted)
    projected = _Projected.of(phi, balls.pattern)
    block_size = min(BLOCK, len(pairs))

    def add_block(block: Array, known: NearestPair) -> NearestPair:
        numbers = block * block_size + jnp.arange(block_size, dtype=jnp.int32)
        # The last block is filled up with pairs that are infinitely far apart.
        lower = jnp.tile(jnp.where(numbers < len(pairs), 0.0, jnp.inf), (len(balls.scales), 1))
        numbers = jnp.minimum(numbers, len(pairs) - 1)

        results = []
        start = 0
        for (size, m), own_limits in zip(groups, limits.split(counts), strict=True):
            leading = projected.leading(size)

            def settle(lower: Array, case: tuple, leading: _Projected = leading) -> tuple:
                m, wanted, known = case
                limits_at_m = limits._replace(wanted=wanted)
                search = _Search(solver, leading, balls, pairs[numbers], numbers, m, limits_at_m)
                settled = search.settle(_Bounds(lower, known))
                return settled.lower, settled.nearest  # `scan` may refuse a named tuple

            own = jax.tree.map(itemgetter(slice(start, start + len(m))), known)
            lower, own = lax.scan(settle, lower, (m, own_limits.wanted, own))
            results.append(own)
            start += len(m)
        return concatenate(results)

    infinite = jnp.full(shape, jnp.inf)
    no_pair_yet = Proof(infinite, infinite, jnp.zeros(shape), vanishes=jnp.zeros(shape, bool))
    zeros = jnp.zeros(shape, jnp.int32)
    blocks = jnp.int32(math.ceil(len(pairs) / block_size))
    return lax.fori_loop(jnp.int32(0), blocks, add_block, NearestPair(no_pair_yet, zeros, zeros))


class _Projected(NamedTuple):
    """What all the pairs share."""

    rows: Rows  # in the working precision
    phi: Array  # in float64
    sizes: Array  # |Φ|
    norms: Array
    images: Array  # (K, rows): Φ at each centre of the pattern
    spreads: Array  # (K, rows): at least |Φ||c| for each of them

    @classmethod
    def of(cls, phi: Array, pattern: Array) -> "_Projected":
        entries = phi.astype(float)
        norms = length(entries)
        spreads = jnp.outer(length(pattern), norms)  # by the Cauchy-Schwarz inequality
        images = dot(pattern, entries.T)
        return cls(Rows.of(phi), entries, jnp.abs(entries), norms, images, spreads)

    def leading(self, size: int) -> "_Projected":
        return _Projected(
            rows=self.rows.leading(size),
            phi=self.phi[:size],
            sizes=self.sizes[:size],
            norms=self.norms[:size],
            images=self.images[:, :size],
            spreads=self.spreads[:, :size],
        )

    def center_image(self, center: Array, image: Array, spread: Array) -> CenterImage:
        return CenterImage(self.phi, center, image, spread, self.norms, jnp.array(True))


class _Bounds(NamedTuple):
    """Under one m."""

    lower: Array  # (σ, pairs of the block)
    nearest: NearestPair  # over σ. Its lower bound does not yet take in this block


class _Progress(NamedTuple):
    """At one grid point. The arrays are over the pairs of the block."""

    bounds: _Bounds
    estimates: Array  # of the margins. Unlike the bounds, they may be negative
    is_screened: Array
    is_solved: Array


class _Search(NamedTuple):
    """One block of pairs under one m. What `limits` wants is over σ."""

    solver: Solver
    projected: _Projected
    balls: BallsAtDistances
    pairs: Array
    numbers: Array  # of these pairs among all
    m: Array
    limits: Limits

    @property
    def used(self) -> Array:
        return jnp.arange(len(self.projected.phi)) < self.m

    @property
    def spare(self) -> float:
        """Rounding to the result's dtype moves a bound by less than this share of it."""
        return 4 * float(jnp.finfo(self.limits.tol.dtype).eps)

    def settle(self, bounds: _Bounds) -> _Bounds:
        """Every σ, from the largest down, since a pair that fails there fails at all the rest."""
        last = len(self.balls.scales) - 1
        lower, nearest = lax.fori_loop(
            0, last + 1, lambda done, bounds: self._settle_at(last - done, bounds), bounds
        )
        proof = nearest.proof._replace(lower=jnp.minimum(nearest.proof.lower, lower.min(axis=1)))
        return _Bounds(lower, nearest._replace(proof=proof))

    def _settle_at(self, j: Array, bounds: _Bounds) -> _Bounds:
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
        return lax.while_loop(is_unsettled, advance, start).bounds

    def _wanted(self, j: Array, bounds: _Bounds) -> Wanted:
        """Of one more pair. Nothing above the least upper bound so far matters any more."""
        wanted = jax.tree.map(itemgetter(j), self.limits.wanted)
        upper = bounds.nearest.proof.upper[j]
        is_decided = upper * (1 + self.spare) < wanted.thresholds
        thresholds = jnp.where(is_decided, -jnp.inf, wanted.thresholds)
        return Wanted(thresholds, least=jnp.minimum(wanted.least, upper))

    def _level(self, j: Array, bounds: _Bounds) -> Array:
        wanted = self._wanted(j, bounds)
        return jnp.maximum(wanted.least, wanted.thresholds.max(initial=-jnp.inf))

    def _is_open(self, j: Array, progress: _Progress) -> Array:
        nearest = jax.tree.map(itemgetter(j), progress.bounds.nearest.proof)
        lower = progress.bounds.lower[j] * (1 - self.spare)
        is_above = (lower > self._level(j, progress.bounds)) | (lower == jnp.inf)
        gap = nearest.upper * (1 + self.spare) - lower
        is_within_tolerance = (gap <= self.limits.tol * nearest.scale) | nearest.vanishes
        return ~is_above & ~is_within_tolerance & ~progress.is_solved

    def _screen(self, j: Array, progress: _Progress) -> _Progress:
        """Find and prove a λ for a batch of the open pairs."""
        balls = self.balls
        projected = self.projected
        is_open = self._is_open(j, progress)
        # A batch that is not full repeats a pair.
        size = min(SCREENED_TOGETHER, len(self.pairs))
        (chosen,) = jnp.nonzero(is_open, size=size, fill_value=jnp.argmax(is_open))
        first, second = self.pairs[chosen].T
        images = projected.images[first] - projected.images[second]
        spreads = projected.spreads[first] + projected.spreads[second]
        radii = balls.covering_radii[:, first] + balls.covering_radii[:, second]

        weights, estimates = _multipliers_above(
            projected.rows,
            images=jnp.where(self.used[None], images, 0),
            radii=radii[j],
            level=self._level(j, progress.bounds) / balls.scales[j],
            used=self.used,
            most_steps=jnp.minimum(self.limits.max_steps, _SCREENING_STEPS),
        )
        centers = balls.pattern[first] - balls.pattern[second]
        center_images = centers, images, spreads
        proved = jax.vmap(self._lower_bounds, (0, 1, 0), out_axes=1)(center_images, radii, weights)
        lower = progress.bounds.lower.at[:, chosen].max(balls.scales[:, None] * proved)
        return progress._replace(
            bounds=progress.bounds._replace(lower=lower),
            estimates=progress.estimates.at[chosen].set(balls.scales[j] * estimates),
            is_screened=progress.is_screened.at[chosen].set(True),
        )

    def _lower_bounds(self, center: tuple[Array, ...], radii: Array, weights: Array) -> Array:
        """For balls of these radii about one centre, which comes with its image and its spread."""
        center_image = self.projected.center_image(*center)
        normal = Normal.of(center_image, self.used, weights)
        # The largest ball's allowance for rounding serves them all, so the sums are taken once.
        evidence = ball_evidence(center_image, self.used, radii.max(), normal)
        # With no point of the ball there is no upper bound, and no second product with Φ.
        no_point = jnp.full_like(evidence.dual, jnp.nan)
        evidence = evidence._replace(move_image=no_point, move_spread=no_point)
        normal_length = length(normal.vector)

        def lower_bound(radius: Array) -> Array:
            own = evidence._replace(support=radius * normal_length)
            return prove_bounds(center_image, self.used, own, self.limits.tol.dtype).lower

        return jax.vmap(lower_bound)(radii)

    def _solve(self, j: Array, progress: _Progress, is_open: Array) -> _Progress:
        """Solve the most doubtful open pair at the j-th σ, and prove what that shows at every σ."""
        balls = self.balls
        projected = self.projected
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
        weights, steps = self.solver.propose_for_balls(
            own, projected.rows, self.m[None], radii[j][None], limits
        )
        normal = Normal.of(own, self.used, weights[0])

        def prove(center: Array, image: Array, spread: Array, radius: Array, scale: Array) -> Proof:
            center_image = projected.center_image(center, image, spread)
            # Multipliers that lead to the kernel of Φ grow in proportion to the centre.
            scaled = normal._replace(weight=normal.weight * scale / balls.scales[j])
            evidence = ball_evidence(center_image, self.used, center_image.capped(radius), scaled)
            # The cap must not hide the ball's size, beside which a centre may count as zero.
            evidence = evidence._replace(extent=radius * projected.norms)
            return prove_bounds(center_image, self.used, evidence, self.limits.tol.dtype)

        found = jax.vmap(prove)(centers, images, spreads, radii, balls.scales)

        known = bounds.nearest
        is_nearer = found.upper < known.proof.upper
        nearest = NearestPair(
            proof=select(is_nearer, found._replace(lower=known.proof.lower), known.proof),
            pair=jnp.where(is_nearer, self.numbers[index], known.pair),
            steps=known.steps.at[j].add(steps[0]),
        )
        updated = _Bounds(bounds.lower.at[:, index].max(found.lower), nearest)
        # A λ that was aimed at a higher level may be a poor one for the new level.
        has_same_level = self._level(j, updated) == self._level(j, bounds)
        return progress._replace(
            bounds=updated,
            is_screened=progress.is_screened & has_same_level,
            is_solved=progress.is_solved.at[index].set(True),
        )


class _Descent(NamedTuple):
    """Each array has a row for each problem."""

    w: Array
    gw: Array
    curvature: Array  # of the last move, relative to the diagonal of G
    best: Array  # the w with the greatest estimate
    estimate: Array
    steps: Array


def _multipliers_above(
    rows: Rows, images: Array, radii: Array, level: Array, used: Array, most_steps: Array
) -> tuple[Array, Array]:
    """For a batch of balls, multipliers that aim to show τ > `level`, and the bounds they promise.

    If τ > t, the solution of the Lasso problem of `solvers/dual.py` at the threshold t shows it.
    These are proximal gradient steps on that problem, with Barzilai and Borwein's step lengths.
    Few balls are near the level, so the first step usually does it.
    """
    dtype = rows.phi.dtype
    unit = jnp.abs(images).max(axis=1, keepdims=True)
    unit = jnp.where(unit > 0, unit, 1)
    b = (images / unit).astype(dtype)
    radius = (radii[:, None] / unit).astype(dtype)
    aim = (jnp.maximum(level, 0) / unit).astype(dtype)
    threshold = jnp.minimum(aim, 0.99)  # from 1 on, the solution is zero
    diagonal = rows.norms[None] ** 2
    inverse_diagonal = jnp.where(used[None] & (diagonal > 0), 1 / diagonal, 0)
    summed = partial(jnp.sum, axis=1, keepdims=True)

    def step(old: _Descent) -> _Descent:
        lengths = inverse_diagonal / old.curvature
        w = soft(old.w + (b - old.gw) * lengths, threshold * lengths)
        gw = rows.gram_product(w)
        estimate = (summed(w * b) - radius * jnp.sqrt(summed(w * gw))) / summed(jnp.abs(w))
        move = w - old.w
        curvature = summed(move * (gw - old.gw)) / summed(move * move * diagonal)
        is_better = estimate > old.estimate  # which a NaN never is
        return _Descent(
            w=w,
            gw=gw,
            curvature=jnp.fmax(curvature, 0.1),
            best=jnp.where(is_better, w, old.best),
            estimate=jnp.where(is_better, estimate, old.estimate),
            steps=old.steps + 1,
        )

    def is_unfinished(state: _Descent) -> Array:
        return (state.estimate <= aim).any() & (state.steps < most_steps)

    zeros = jnp.zeros_like(b)
    ones = jnp.ones_like(aim)
    start = _Descent(zeros, zeros, ones, zeros, estimate=-jnp.inf * ones, steps=jnp.int32(0))
    end = lax.while_loop(is_unfinished, step, start)
    return end.best.astype(float), (end.estimate * unit)[:, 0]
