"""The proof of a bracket, for any set. `docs/proof.md` gives the argument, in numbered steps.

Write a point of the difference set as z = c + x, and let b = Φc. For any λ and any such x,

    (λᵀb − h)/max(‖λ‖₁, 1)  <=  τ  <=  ‖b + Φx‖∞,   where h is the largest −λᵀΦx over the set.

In another norm, its dual norm takes the place of ‖λ‖₁.

A solver only proposes λ and x. The proof has three parts:

1. `set_evidence` or `ball_evidence` moves x into the set, and computes h and Φx from Φ, with a
   bound on each row's rounding error. That is the `Evidence`.
2. `prove_bounds` evaluates both sides, and moves each outward by those errors. That is the `Proof`.
3. `Proof.bracket` rounds them outward to the result's dtype.

All of it is in float64, so call it inside `wide`, on numbers of moderate size. A kernel gets them
from `ScaledInputs`, and the engine for balls from `balls/scaled.py`. The error bounds hold for the
operations as they are written here, so change none of them without going through the argument
again. Bars denote entrywise absolute values.

In the 1-norm and the 2-norm, the norms are sums over the rows, so each is also widened by θ.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .._core.arrays import select
from .._core.exact import rounded_down, rounded_up, shifted
from .._jax.fusion import computed_once, every, kept_apart, largest, sums, total
from .._jax.rounding import as_stored
from ..sensors.matrices.products import Operator, combination, image, spread
from ..sets.ball import UnitBall
from ..sets.base import Lift
from ..solvers.center import CenterImage, length
from ..solvers.norms import MAX_NORM, Norm
from ..solvers.problem import Prices, Proposal, each_price, has_models
from .result import Bracket

EPS = float(np.finfo(np.float64).eps)
UNDERFLOW = 2.0**-400  # above all that a bound can lose to flushed subnormals
_USEFUL = 1e-3  # the widest gap that converges, beside the size of the images where τ is attained
_CONTACT = 1e-10  # of the scale: sets whose images come this near are taken to meet
_LARGEST_PROPOSAL = 2.0**100  # a larger entry of a solver's u could overflow while it is repaired


def rounding(shape: tuple[int, ...], terms: int = 0) -> float:
    """θ: the relative error of sums over Φ's rows, its columns and `terms` more, in any order."""
    return (sum(shape) + terms + 16) * EPS


def rounding_under(phi: Any, terms: int = 0) -> Any:
    """θ for the products of this Φ, which may be an `Operator`."""
    return rounding(phi.shape, terms + (phi.extra_roundings() if isinstance(phi, Operator) else 0))


def row_error(center_image: CenterImage, extent: Array | int, terms: int = 0) -> Array:
    """For each row, a bound on the rounding of Φ(c + x), given the size of the terms of Φx.

    These are steps 2 to 4 of the argument.
    """
    size = center_image.spread + extent
    # A row whose terms are all exactly zero has lost nothing.
    underflow = jnp.where((size > 0) | center_image.may_underflow, UNDERFLOW, 0)
    return rounding_under(center_image.phi, terms) * size + underflow


class Evidence(NamedTuple):
    """All that `prove_bounds` needs of a set and a proposal. Here c + x is a point of the set."""

    dual: Array  # λ, zero on rows that are not used
    support: Array  # h, the largest −λᵀΦx
    extent: Array  # for each row, a bound on the summed sizes of Φx's terms, whatever x
    error: Array  # for each row, a bound on the rounding of Φ(c + x), whatever x
    move: Array  # the proposed x
    move_image: Array  # Φx for that x
    # The rounding of the results, in their own dtype, is in proportion to these two.
    result_sizes: Array  # for each row, whatever x
    move_spread: Array  # and in addition, for that x

    # The rest only say whether the bounds are of any use.
    point_spread: Array  # for each row, about |Φ||c + x|
    set_size: Array  # about the size of the smaller set's image
    is_rough: bool = False  # whether the solver leaves it open if sets meet or merely come near
    prices: Prices = None  # that gave `support`


class Proof(NamedTuple):
    """Proved bounds on τ, in float64 and in the unit of the scaled inputs."""

    lower: Array
    upper: Array
    scale: Array  # what the tolerance is relative to
    local_scale: Array  # the size of the images where τ is attained, which may be far less
    vanishes: Array  # Φc and the upper bound are both below the rounding of the set's own size

    def as_rounded(self, dtype: np.dtype) -> "Proof":
        """A little wider than `bracket` will make it, to judge beforehand what that settles."""
        spare = 4 * float(jnp.finfo(dtype).eps)
        return self._replace(lower=self.lower * (1 - spare), upper=self.upper * (1 + spare))

    def times(self, factor: Array) -> "Proof":
        """For sets that are larger by this factor."""
        lengths = (factor * x for x in (self.lower, self.upper, self.scale, self.local_scale))
        return Proof(*lengths, self.vanishes)  # type: ignore[call-arg]

    def is_within(self, tol: Array) -> Array:
        """Whether the bounds meet this relative tolerance, and say something of τ."""
        gap = self.upper - self.lower
        return ((gap <= tol * self.scale) | self.vanishes) & self.is_useful(tol)

    def is_useful(self, tol: Array) -> Array:
        """The scale alone would accept any bounds, if a centre lay far enough from the solution."""
        return self.upper - self.lower <= jnp.maximum(100 * tol, _USEFUL) * self.local_scale

    def bracket(self, steps: Array, tol: Array, exponent: Array | int) -> Bracket:
        """Scale by 2^exponent, and round outward to `tol`'s dtype. This is step 6."""
        lower = computed_once(rounded_down(self.lower, exponent, tol.dtype))
        upper = computed_once(rounded_up(self.upper, exponent, tol.dtype))

        # Convergence is judged on the very numbers that the caller gets, scaled back.
        stored_lower, stored_upper = as_stored((lower, upper))
        scaled_lower = shifted(stored_lower.astype(jnp.float64), -exponent)
        scaled_upper = shifted(stored_upper.astype(jnp.float64), -exponent)
        converged = self._replace(lower=scaled_lower, upper=scaled_upper).is_within(tol)
        return Bracket(tau=lower, lower=lower, upper=upper, steps=steps, converged=converged)


def prove_bounds(
    center_image: CenterImage,
    used: Array | bool,
    evidence: Evidence,
    dtype: np.dtype,
    norm: Norm = MAX_NORM,
) -> Proof:
    """Bound the margin under the `used` rows, for results of this dtype. This is step 5."""
    b = center_image.image
    dual = evidence.dual
    roundoff = float(jnp.finfo(dtype).eps) / 2

    theta = rounding_under(center_image.phi)

    def in_use(sizes: Array) -> Array:
        """Zero on the other rows. A NaN bounds nothing, so it counts as infinite."""
        return jnp.where(used, jnp.where(jnp.isnan(sizes), np.inf, sizes), 0)

    def norm_of(sizes: Array) -> Array:
        return norm.of_sizes(in_use(sizes))

    # The terms in `roundoff` keep the bracket true of z as it is rounded for the result.
    error = evidence.error + roundoff * evidence.result_sizes
    residual = jnp.abs(b + evidence.move_image)
    dual_at_center, one_norm = sums(dual * b - jnp.abs(dual) * error, jnp.abs(dual))
    dual_at_center -= norm.rounded_up(norm.cost(dual), theta)
    # The usual dual norm has come from the same pass as the first sum.
    dual_norm = one_norm if norm == MAX_NORM else norm.rounded_up(norm.dual(dual), theta)
    lower = (dual_at_center - evidence.support) / jnp.maximum(dual_norm, 1)
    largest_residual = in_use(residual + error + roundoff * evidence.move_spread)
    upper = norm.rounded_up(norm.value(largest_residual), theta)

    # Below this floor a bound is all rounding, so no tolerance could be met.
    underflow = norm.of_constant(2 * UNDERFLOW, like=b)
    floor = 4 * (roundoff + theta) * norm_of(evidence.extent) + underflow
    vanishes = (jnp.maximum(upper, norm_of(jnp.abs(b))) <= floor) & (floor < np.inf)

    # Where the sets meet, z is zero and gives no size, so that of the smaller set stands in.
    scale = center_image.scale(used, norm)
    sets_meet = norm_of(jnp.maximum(residual - 4 * evidence.error, 0)) <= _CONTACT * scale
    set_size = norm.of_constant(evidence.set_size, like=b)
    least_scale = jnp.where(sets_meet | evidence.is_rough, set_size, 0)
    local_scale = jnp.maximum(norm_of(evidence.point_spread), least_scale)

    # The bounds can cross only if a user's `support` and `project` describe different sets. Then
    # neither is to be believed. A lower bound that is negative or NaN becomes 0, as τ is a norm.
    crossed = lower > upper
    return Proof(
        lower=jnp.where((lower > 0) & ~crossed, lower, 0),
        upper=jnp.where(crossed, np.inf, upper),
        scale=scale,
        local_scale=jnp.where(upper <= underflow, np.inf, local_scale),
        vanishes=vanishes & ~crossed,
    )


def unit_dual(
    weights: Array, dtype: DTypeLike = float, norm: Norm = MAX_NORM
) -> tuple[Array, Array]:
    """λ in the direction of the weights, and the weights' dual norm.

    That of λ is 1 to rounding. `dtype` holds λ exactly, so the proof is about the λ that is
    returned.
    """
    size = norm.dual(weights)
    dual = weights / jnp.where(size > 0, size, 1)
    info = jnp.finfo(dtype)
    if info.bits < 64:
        dual = lax.reduce_precision(dual, info.nexp, info.nmant)
    return dual, size


# Any sum of sets.


def set_error(center_image: CenterImage, lifts: Sequence[Lift]) -> tuple[Array, Array]:
    """The `extent` and the `error` of the `Evidence` for a sum of sets."""
    if isinstance(center_image.phi, Operator):  # which only a ball is solved under
        (ball,) = lifts
        extent = ball.axes[0] * center_image.norms
        return extent, row_error(center_image, extent)
    sizes = jnp.abs(center_image.phi)
    extent = jnp.stack([lift.extent(sizes) for lift in lifts]).sum(axis=0)
    # A user's own set adds the rounding of its code. Its axes are diagonal.
    users_error = sum(
        lift.domain.blur(sizes * lift.axes[None]) for lift in lifts if lift.axes.ndim == 1
    )
    terms = max(lift.terms for lift in lifts)
    return extent, row_error(center_image, extent, terms) + users_error


def set_evidence(
    center_image: CenterImage,
    lifts: Sequence[Lift],
    weights: Array,
    points: Sequence[Array],
    prices: Prices,
    dtype: np.dtype,
    norm: Norm = MAX_NORM,
) -> tuple[Evidence, list[Array]]:
    """For a sum of sets, from any multipliers, u and prices. Also each u, repaired."""
    phi = center_image.phi
    dual, _ = unit_dual(weights.astype(float), dtype, norm)
    normal = combination(dual, phi)
    parts = zip(lifts, each_price(prices, lifts), strict=True)
    supports, prices = [], []
    for lift, own in parts:
        direction = lift.pull(-normal)
        prices.append(lift.domain.prices_along(direction) if own is None else own)
        supports.append(lift.domain.priced_support(direction, prices[-1]))
    support = jnp.stack(supports).sum()

    # The comparison is false of NaN too.
    moderate = [jnp.where(jnp.abs(u) < _LARGEST_PROPOSAL, u, 0).astype(float) for u in points]
    repaired = [lift.domain.repair(u) for lift, u in zip(lifts, moderate, strict=True)]
    move = jnp.stack([lift.move(u) for lift, u in zip(lifts, repaired, strict=True)]).sum(axis=0)

    extent, error = set_error(center_image, lifts)
    point_spread = spread(phi, center_image.center + move)
    if has_models(lifts):  # one with no interior gives no point, which leaves the lower bound true
        point_spread = jnp.nan_to_num(point_spread)
    result_sizes = 2 * point_spread
    if all(isinstance(lift.domain, UnitBall) and lift.axes.ndim == 1 for lift in lifts):
        result_sizes += _center_sizes(center_image)
    evidence = Evidence(
        dual=dual,
        support=support,
        extent=extent,
        error=error,
        move=move,
        move_image=image(phi, move),
        result_sizes=result_sizes,
        move_spread=jnp.zeros_like(extent),
        point_spread=point_spread,
        set_size=smaller_set_size(center_image, lifts),
        prices=prices,
    )
    return evidence, repaired


def smaller_set_size(center_image: CenterImage, lifts: Sequence[Lift]) -> Array:
    """About the size of the image of the smaller set, unless that is a single point."""
    sizes = jnp.stack([lift.peak for lift in lifts])
    return jnp.where(sizes.min() > 0, sizes.min(), sizes.max()) * largest(center_image.norms)


def _center_sizes(center_image: CenterImage) -> Array:
    """A bracket of two balls must also hold for a sweep's centres as `replay` rounds them."""
    return center_image.spread + 3 * jnp.abs(center_image.image)


# One ball, whose point follows from the multipliers.


class Normal(NamedTuple):
    """The products of Φ with multipliers w = weight·λ. They serve a ball of any radius."""

    dual: Array  # λ
    weight: Array  # ‖w‖₁
    vector: Array  # Φᵀλ, the normal of the hyperplane that λ defines
    image: Array  # ΦΦᵀλ, or NaN if only a lower bound is needed

    @classmethod
    def of(
        cls, center_image: CenterImage, used: Array | bool, weights: Array, dtype: DTypeLike = float
    ) -> "Normal":
        """From the weights of the `used` rows, with a λ that `dtype` holds exactly."""
        phi = center_image.phi.astype(float)
        dual, weight = unit_dual(jnp.where(used, weights, 0), dtype)
        vector = combination(dual, phi)
        return cls(dual, weight, vector, kept_apart(image(phi, vector)))


def ball_evidence(
    center_image: CenterImage, used: Array | bool, radius: Array, normal: Normal
) -> Evidence:
    """For a ball. Its point is the better of two: against the normal, or towards the origin."""
    b = center_image.image
    normal_length = length(normal.vector)
    support = radius * normal_length

    # The first is c − step·Φᵀλ. If λ separates the ball from Φ's kernel, the solution is on the
    # surface. Otherwise the solver aimed at c − Φᵀw, and the step ends there if that comes sooner.
    separates = total(normal.dual * b) > support
    to_surface = radius / normal_length
    step = jnp.where(separates, to_surface, jnp.minimum(to_surface, normal.weight))

    # The second is c − share·c, the point nearest the origin.
    share = jnp.minimum(radius / length(center_image.center), 1)
    norm_towards_origin = (1 - share) * largest(jnp.where(used, jnp.abs(b), 0))

    # A NaN fails the comparison, so the second is taken.
    row_is_better = (jnp.abs(b - step * normal.image) < norm_towards_origin) | ~jnp.asarray(used)
    move, move_image, move_spread = select(
        every(row_is_better),
        (-step * normal.vector, -step * normal.image, step * normal_length * center_image.norms),
        (-share * center_image.center, -share * b, share * center_image.spread),
    )
    extent = radius * center_image.norms  # by the Cauchy-Schwarz inequality
    error = row_error(center_image, extent)
    return Evidence(
        dual=normal.dual,
        support=support,
        extent=extent,
        error=error,
        move=move,
        move_image=move_image,
        result_sizes=_center_sizes(center_image),
        move_spread=move_spread,
        point_spread=length(center_image.center + move) * center_image.norms,
        set_size=largest(extent),
    )


def with_whole_ball(evidence: Evidence, extent: Array) -> Evidence:
    """A cap on the radius must not hide the ball's size, beside which a centre may count as 0."""
    return evidence._replace(extent=extent, set_size=largest(extent))


def evidence_for(
    center_image: CenterImage,
    lifts: Sequence[Lift],
    proposal: Proposal,
    dtype: np.dtype,
    norm: Norm = MAX_NORM,
) -> tuple[Evidence, list[Array]]:
    """The evidence for either kind of proposal, and the u of each set that it uses."""
    if proposal.points is not None:
        return set_evidence(
            center_image, lifts, proposal.dual, proposal.points, proposal.prices, dtype, norm
        )

    (ball,) = lifts
    radius = ball.axes[0]
    normal = Normal.of(center_image, True, proposal.dual, dtype)
    evidence = ball_evidence(center_image, True, center_image.capped(radius), normal)
    evidence = with_whole_ball(evidence, radius * center_image.norms)
    # A user's Φ may ignore the very coordinates in which z is large.
    point = center_image.center + evidence.move
    evidence = evidence._replace(point_spread=spread(center_image.phi, point))
    return evidence, [evidence.move / jnp.where(radius > 0, ball.gain * radius, 1)]
