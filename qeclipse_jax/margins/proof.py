"""The proof of a bracket, for any set. `docs/method.md` gives the argument that this code follows.

A solver only proposes multipliers and a point, and both bounds are computed again here from Φ, in
float64. Call it inside `wide`, on normalised numbers: entries of Φ and of the sets below about 2.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .._core.arrays import dot, select
from .._jax.kernels import computed_once, every, largest, sums, total
from .._jax.rounding import as_stored
from .._jax.wide import rounded_down, rounded_up, shifted
from ..sets.base import Lift
from ..solvers.center import CenterImage, length
from ..solvers.problem import Proposal
from .result import Bracket

EPS = float(np.finfo(np.float64).eps)
_UNDERFLOW = 2.0**-400  # above all that a bound can lose to flushed subnormals


def rounding(shape: tuple[int, ...], terms: int = 0) -> float:
    """θ: the relative error of sums over Φ's rows, its columns and `terms` more, in any order."""
    return (sum(shape) + terms + 16) * EPS


def _row_error(view: CenterImage, extent: Array, terms: int = 0) -> Array:
    """For each row, a bound on the rounding of Φ(c + x), given the size of the terms of Φx."""
    size = view.spread + extent
    underflow = jnp.where((size > 0) | view.may_underflow, _UNDERFLOW, 0)
    return rounding(view.phi.shape, terms) * size + underflow


class Evidence(NamedTuple):
    """What a set makes of a proposal. Below, x is a point of the set, less c."""

    dual: Array  # λ, zero on rows that are not used
    support: Array  # the largest −λᵀΦx
    extent: Array  # for each row, a bound on the summed sizes of Φx's terms, whatever x
    error: Array  # and on the rounding of Φ(c + x)
    move: Array  # one x
    moved: Array  # Φx for that x
    moved_size: Array  # at least |Φ||x|


class Proof(NamedTuple):
    lower: Array
    upper: Array
    scale: Array
    vanishes: Array  # Φc and the upper bound are both below the rounding of the set's own size

    def bracket(self, steps: Array, tol: Array, exponent: Array | int) -> Bracket:
        """Scale by 2^exponent, and round outward to `tol`'s dtype."""
        lower = computed_once(rounded_down(self.lower, exponent, tol.dtype))
        upper = computed_once(rounded_up(self.upper, exponent, tol.dtype))
        low, high = (shifted(x.astype(jnp.float64), -exponent) for x in as_stored((lower, upper)))
        return Bracket(lower, lower, upper, steps, (high - low <= tol * self.scale) | self.vanishes)


def certify(view: CenterImage, used: Array | bool, evidence: Evidence, dtype: np.dtype) -> Proof:
    """Bracket the margin under the `used` rows, for results of this dtype."""
    b, dual, unit = view.image, evidence.dual, float(jnp.finfo(dtype).eps) / 2

    def worst(x: Array) -> Array:
        return largest(jnp.where(used, jnp.where(jnp.isnan(x), np.inf, x), 0))

    # The shares in `unit` keep the bracket true of z as rounded, and of a sweep's replayed centre.
    error = evidence.error + unit * (view.spread + 3 * jnp.abs(b))
    gain, weight = sums(dual * b - jnp.abs(dual) * error, jnp.abs(dual))
    lower = (gain - evidence.support) / jnp.maximum(weight, 1)
    upper = worst(jnp.abs(b + evidence.moved) + error + unit * evidence.moved_size)

    least = 4 * (unit + rounding(view.phi.shape)) * worst(evidence.extent) + 2 * _UNDERFLOW
    vanishes = (jnp.maximum(upper, worst(jnp.abs(b))) <= least) & (least < np.inf)
    # The bounds can cross only if a user's `support` and `project` describe different sets.
    crossed = lower > upper
    lower, upper = jnp.where((lower > 0) & ~crossed, lower, 0), jnp.where(crossed, np.inf, upper)
    return Proof(lower, upper, view.scale(used), vanishes & ~crossed)


def unit_dual(weights: Array, dtype: DTypeLike = float) -> tuple[Array, Array]:
    """λ, which `dtype` holds exactly and whose 1-norm is 1 to rounding; and the weights' 1-norm."""
    weight = total(jnp.abs(weights))
    dual = weights / jnp.where(weight > 0, weight, 1)
    info = jnp.finfo(dtype)
    return dual if info.bits == 64 else lax.reduce_precision(dual, info.nexp, info.nmant), weight


def set_error(view: CenterImage, lifts: Sequence[Lift]) -> tuple[Array, Array]:
    """The extent and the error of a sum of sets."""
    size = jnp.abs(view.phi)
    extent = jnp.stack([lift.extent(size) for lift in lifts]).sum(axis=0)
    blur = sum(lift.domain.blur(size * lift.axes[None]) for lift in lifts if lift.axes.ndim == 1)
    return extent, _row_error(view, extent, max(lift.terms for lift in lifts)) + blur


def set_evidence(
    view: CenterImage,
    lifts: Sequence[Lift],
    weights: Array,
    points: Sequence[Array],
    dtype: np.dtype,
) -> tuple[Evidence, list[Array]]:
    """For a sum of sets, from any multipliers and any u for each. Also each u, repaired."""
    dual, _ = unit_dual(weights.astype(float), dtype)
    normal = dot(dual, view.phi)
    points = [
        lift.domain.repair(jnp.where(jnp.abs(u) < 2.0**100, u, 0).astype(float))
        for lift, u in zip(lifts, points, strict=True)
    ]
    move = jnp.stack(list(map(Lift.move, lifts, points))).sum(axis=0)
    support = jnp.stack([lift.reach(-normal) for lift in lifts]).sum()
    moved = dot(view.phi, move), dot(jnp.abs(view.phi), jnp.abs(move))
    return Evidence(dual, support, *set_error(view, lifts), move, *moved), points


class Normal(NamedTuple):
    """What a ball of any radius needs of one vector w = weight·λ."""

    dual: Array  # λ
    weight: Array
    vector: Array  # Φᵀλ
    image: Array  # ΦΦᵀλ, or NaN if only a lower bound is needed

    @classmethod
    def of(
        cls, view: CenterImage, used: Array | bool, weights: Array, dtype: DTypeLike = float
    ) -> "Normal":
        phi = view.phi.astype(float)
        dual, weight = unit_dual(jnp.where(used, weights, 0), dtype)
        vector = dot(dual, phi)
        # Folded into the product, a later transposition would triple its time on a CPU.
        return cls(dual, weight, vector, lax.optimization_barrier(dot(phi, vector)))


def ball_evidence(view: CenterImage, used: Array | bool, radius: Array, normal: Normal) -> Evidence:
    """For a ball. z lies from c towards c − Φᵀw, or else towards the origin."""
    b = view.image
    size = length(normal.vector)
    apart = total(normal.dual * b) > radius * size
    step = jnp.where(apart, radius / size, jnp.minimum(radius / size, normal.weight))
    share = jnp.minimum(radius / length(view.center), 1)
    towards_origin = (1 - share) * largest(jnp.where(used, jnp.abs(b), 0))
    better = (jnp.abs(b - step * normal.image) < towards_origin) | ~jnp.asarray(used)
    move = select(
        every(better),
        (-step * normal.vector, -step * normal.image, step * size * view.norms),
        (-share * view.center, -share * b, share * view.spread),
    )
    extent = radius * view.norms
    return Evidence(normal.dual, radius * size, extent, _row_error(view, extent), *move)


def evidence_for(
    view: CenterImage, lifts: Sequence[Lift], proposal: Proposal, dtype: np.dtype
) -> tuple[Evidence, list[Array]]:
    """What a sum of sets makes of a proposal, and the u of each set that it uses."""
    if proposal.points is not None:
        return set_evidence(view, lifts, proposal.dual, proposal.points, dtype)
    (ball,) = lifts
    radius = ball.axes[0]
    normal = Normal.of(view, True, proposal.dual, dtype)
    evidence = ball_evidence(view, True, view.capped(radius), normal)
    # The cap must not hide the ball's size, beside which a centre may count as zero.
    evidence = evidence._replace(extent=radius * view.norms)
    return evidence, [evidence.move / jnp.where(radius > 0, ball.gain * radius, 1)]
