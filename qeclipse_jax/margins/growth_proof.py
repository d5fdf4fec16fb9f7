"""Proved bounds on how far two sets can grow about their centres, with τ above a `Level`.

Let b = Φc, and let h be the support function of the difference set less c. The sets that have grown
by the factor t have a margin τ(t), which must exceed fixed + t·rate.

Lower bounds. For any λ, ‖λ‖₁·τ(t) >= λᵀb − t·h(−Φᵀλ). So they can grow by any t below

    (λᵀb − fixed·‖λ‖₁) / (h(−Φᵀλ) + rate·‖λ‖₁).

Upper bounds. A point of the sets grown by t, whose image is within the level, shows that they can
grow by at most t. One that misses gets there if t rises a little: either the level rises to meet it
at its rate, or the sets grow round a better point, and their inradius says by how much.

All of it is in float64, on the numbers of `ScaledInputs`. The caller still allows for the relative
rounding θ of the last operations.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import dot
from .._jax.fusion import largest, sums, total
from .._jax.linalg import cholesky, solve_factored
from ..sets.base import Lift
from ..solvers.center import CenterImage, length
from ..solvers.gram.problems import Level
from .proof import EPS, UNDERFLOW, Normal, ball_evidence, rounding_under, row_error, set_error


class GrowthBounds(NamedTuple):
    """Bounds on the growth, and what proves them."""

    lower: Array
    upper: Array
    dual: Array  # λ, for the lower bound
    growth: Array  # the t by which the sets had grown, for the upper bound
    move: Array  # from c to the point of those sets


class GrowthProof(NamedTuple):
    """The image of a point of the sets grown by t is off by at most `error` + t·`error_rate`."""

    center_image: CenterImage
    used: Array | bool
    level: Level
    error: Array
    error_rate: Array

    @classmethod
    def of_sets(cls, center_image: CenterImage, lifts: list[Lift], level: Level) -> "GrowthProof":
        """A computed centre is rounded, which moves both c and the sets about it."""
        _, error = set_error(center_image, lifts)
        return cls(center_image, True, level, error + _level_error(center_image, level), error)

    @classmethod
    def of_ball(
        cls, center_image: CenterImage, used: Array | bool, radius: Array, level: Level
    ) -> "GrowthProof":
        """Its shape is exact, so only its own size counts against its growth."""
        error = row_error(center_image, 0) + _level_error(center_image, level)
        error_rate = rounding_under(center_image.phi) * radius * center_image.norms
        return cls(center_image, used, level, error, error_rate)

    def lower(self, dual: Array, support: Array) -> Array:
        """From λ and h(−Φᵀλ)."""
        size = jnp.abs(dual)
        surplus, slope = sums(
            dual * self.center_image.image - size * (self.level.fixed + self.error),
            size * (self.level.rate + self.error_rate),
        )
        return jnp.where(surplus > 0, surplus / (jnp.maximum(support, 0) + slope + UNDERFLOW), 0)

    def excess(self, t: Array, move_image: Array) -> Array:
        """By how much each row may lie above the level, at a point c + x of the sets grown by t."""
        image = jnp.abs(self.center_image.image + move_image) + self.error + t * self.error_rate
        excess = jnp.where(self.used, image - self.level.at(t), 0)
        return jnp.where(jnp.isnan(excess), np.inf, jnp.maximum(excess, 0))  # NaN bounds nothing

    def upper(self, t: Array, move_image: Array) -> Array:
        """From that point. It stays in the sets as they grow, while the level rises."""
        worst = largest(self.excess(t, move_image))
        return t + jnp.where(worst == 0, 0, worst / self.level.rate)


def _level_error(center_image: CenterImage, level: Level) -> Array:
    return jnp.where(center_image.norms > 0, rounding_under(center_image.phi) * level.fixed, 0)


def ball_growth(
    center_image: CenterImage,
    used: Array | bool,
    radius: Array,
    level: Level,
    weights: Array,
    overshoot: Array,
) -> GrowthBounds:
    """For one ball, from the multipliers of a `GrowthProblem` that had this overshoot."""
    proof = GrowthProof.of_ball(center_image, used, radius, level)
    normal = Normal.of(center_image, used, weights)
    lower = proof.lower(normal.dual, radius * length(normal.vector))
    t = lower * (1 + overshoot)
    evidence = ball_evidence(center_image, used, center_image.capped(t * radius), normal)
    return GrowthBounds(lower, proof.upper(t, evidence.move_image), normal.dual, t, evidence.move)


class Inradius(NamedTuple):
    """For a level that does not rise: how much growth makes up for a point that misses it.

    A miss is measured among the images. With no fewer rows than columns those are flat and have no
    inradius, so it is z itself that is brought to zero, in the columns that Φ uses.
    """

    space: GrowthProof  # in which a miss is measured
    radius: Array

    @classmethod
    def of(cls, proof: GrowthProof, lifts: list[Lift], is_tall: bool) -> "Inradius":
        if is_tall:
            phi, center, _, _, _, may_underflow = proof.center_image
            is_used = (phi != 0).any(axis=0) | may_underflow
            identity = CenterImage.of(jnp.diag(is_used.astype(float)), center, may_underflow)
            proof = GrowthProof.of_sets(identity, lifts, Level(jnp.zeros(()), jnp.zeros(())))
        return cls(proof, _inradius(proof.center_image, lifts, proof.error_rate))

    def upper(self, t: Array, move: Array) -> Array:
        """From the point c + `move` of the sets grown by t."""
        miss = self.space.excess(t, dot(self.space.center_image.phi, move))
        return t + total(miss) / self.radius


def _least_steps(matrix: Array) -> Array:
    """For each row, the shortest u whose image lies along that row alone, or nearly.

    A pseudo-inverse would do the same, but a GPU takes the SVDs of a batch one at a time.
    """
    norms = length(matrix)
    unit_rows = matrix / norms[:, None]
    gram = dot(unit_rows, unit_rows.T)
    # The ridge stands in for rows of zeros, and keeps the factor of dependent rows finite.
    ridge = jnp.where(jnp.diagonal(gram) > 0.5, len(gram) * EPS, 1)
    in_unit_rows = solve_factored(cholesky(gram + jnp.diag(ridge)), unit_rows)
    return jnp.nan_to_num(in_unit_rows, posinf=0, neginf=0)


def _inradius(center_image: CenterImage, lifts: list[Lift], error: Array) -> Array:
    """A radius >= 0 such that the image of the set, less c, holds every y with ‖y‖₁ up to it.

    It finds a point of the set for each row and sign, whose image lies mostly along that row.
    `_least_steps` only proposes those points, and the radius is proved from their images.
    """
    phi = center_image.phi
    m = len(phi)
    matrices = [
        lift.gain * (phi * lift.axes[None] if lift.axes.ndim == 1 else dot(phi, lift.axes))
        for lift in lifts
    ]
    widths = [matrix.shape[1] for matrix in matrices]
    steps = _least_steps(jnp.concatenate(matrices, axis=1))  # in u, one for each row
    # A column of zeros, such as padding, takes no part in a step, and must not shorten it.
    safe_steps = [
        lift.domain.safe_step(entries=(matrix != 0).any(axis=0).sum())
        for lift, matrix in zip(lifts, matrices, strict=True)
    ]
    steps /= jnp.maximum(jnp.abs(steps).max(axis=1, keepdims=True), 2.0**-500)
    steps = jnp.concatenate([steps, -steps]) * jnp.stack(safe_steps).min()

    def move(lift: Lift, step: Array) -> Array:
        center = lift.domain.repair(0 * step)
        return lift.move(lift.domain.repair(center + step))

    parts = jnp.split(steps, np.cumsum(widths)[:-1], axis=1)
    moves = [jax.vmap(partial(move, lift))(part) for lift, part in zip(lifts, parts, strict=True)]
    images = dot(sum(moves[1:], moves[0]), phi.T)

    # An image's lead is its entry along its own row, less the sizes of all its other entries. For
    # any λ, the point for λ's largest entry has λᵀΦx >= ‖λ‖∞ times its lead, which is the claim.
    along = jnp.sum(images * np.vstack([np.eye(m), -np.eye(m)]), axis=1)
    leads = 2 * along - jnp.abs(images).sum(axis=1) - 2 * error.sum()
    is_zero_row = (center_image.norms == 0) & (error == 0)  # no point misses in such a row
    return jnp.maximum(jnp.min(jnp.where(jnp.tile(is_zero_row, 2), np.inf, leads)), 0)
