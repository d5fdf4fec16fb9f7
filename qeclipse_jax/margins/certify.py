"""The proof of a bracket, for any set. `docs/method.md` gives the argument that this code follows.

A solver only proposes multipliers and a point, and both bounds are computed again here from Φ, in
float64. Call it inside `wide`, on normalised numbers: entries of Φ and of the set below about 2.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf, dot, sums
from .._core.wide import rounded_down, rounded_up, shifted
from .result import Bracket, Margin

EPS = float(np.finfo(np.float64).eps)
_TINY = float(np.finfo(np.float64).tiny)
_UNDERFLOW = 2.0**-400  # above all that a bound can lose to flushed subnormals


def length(x: Array) -> Array:
    """The norm along the last axis, rounded up where its squares underflow."""
    return jnp.sqrt(jnp.sum(x * x, axis=-1) + x.shape[-1] * _TINY)


class View(NamedTuple):
    """Φ, and what it makes of the centre c of the set."""

    phi: Array  # in any dtype that holds it exactly
    center: Array
    image: Array  # b = Φc
    spread: Array  # |Φ||c|
    norms: Array  # of the rows
    faint: Array  # whether underflow may have lost a term of b whole

    @classmethod
    def of(cls, phi: Array, center: Array, faint: Array | bool = False) -> "View":
        entries = phi.astype(float)
        terms = entries * center[None]
        image, spread, squares = sums(terms, jnp.abs(terms), entries * entries)
        norms = jnp.sqrt(squares + center.size * _TINY)
        return cls(phi, center, image, spread, norms, jnp.asarray(faint))

    def leading(self, size: int) -> "View":
        phi, center, image, spread, norms, faint = self
        return View(phi[:size], center, image[:size], spread[:size], norms[:size], faint)

    def scale(self, used: Array) -> Array:
        """What `tol` is relative to."""
        return jnp.max(jnp.where(used, jnp.maximum(jnp.abs(self.image), self.spread / 8), 0))


class Evidence(NamedTuple):
    """What a kind of set makes of a proposal. Below, x is a point of the set, less c."""

    dual: Array  # λ, with |λ|₁ <= 1, and zero on rows that are not used
    support: Array  # the largest −λᵀΦx
    extent: Array  # for each row, a bound on the sum of the sizes of Φx's terms, for every x
    move: Array  # one x
    moved: Array  # Φx for that x
    moved_extent: Array  # and the bound for it alone
    shrink: Array  # a p from 0 to 1, for which p·c is in the set


class Proof(NamedTuple):
    lower: Array
    upper: Array
    scale: Array
    z: Leaf
    dual: Leaf

    def bracket(self, steps: Array, tol: Array, exponent: Array | int) -> Bracket:
        """Scale by 2^exponent, and round outward to `tol`'s dtype."""
        lower = rounded_down(self.lower, exponent, tol.dtype)
        upper = rounded_up(self.upper, exponent, tol.dtype)
        low, high = (shifted(x.astype(jnp.float64), -exponent) for x in (lower, upper))
        return Bracket(lower, lower, upper, steps, high - low <= tol * self.scale)

    def margin(self, steps: Array, tol: Array, matrix_exponent: Array, exponent: Array) -> Margin:
        """Undo the normalisation of Φ and of the set."""
        bracket = self.bracket(steps, tol, matrix_exponent + exponent)
        z, dual = shifted(self.z, exponent).astype(tol.dtype), self.dual.astype(tol.dtype)
        return Margin(**vars(bracket), z=z, dual=dual)


def certify(view: View, used: Array, evidence: Evidence, dtype: np.dtype, terms: int = 0) -> Proof:
    """Bracket the margin under the `used` rows. The set's own sums have at most `terms` terms."""
    b, size, dual = view.image, jnp.abs(view.image), evidence.dual
    theta, unit = (sum(view.phi.shape) + terms + 16) * EPS, float(jnp.finfo(dtype).eps) / 2

    def error(extent: Array | float) -> Array:
        # The share in `unit` covers the rounding of z and λ, and of a sweep's replayed centre.
        total = view.spread + extent
        underflow = jnp.where((total > 0) | view.faint, _UNDERFLOW, 0)
        return theta * total + unit * (total + 3 * size) + underflow

    lower = jnp.sum(dual * b - jnp.abs(dual) * error(evidence.extent)) - evidence.support
    at_point = jnp.abs(b + evidence.moved) + error(evidence.moved_extent)
    at_point = jnp.max(jnp.where(used, jnp.where(jnp.isnan(at_point), np.inf, at_point), 0))
    at_center = evidence.shrink * jnp.max(jnp.where(used, size + error(0), 0))

    shown, closer = lower > 0, at_point < at_center
    return Proof(
        lower=jnp.where(shown, lower, 0),
        upper=jnp.where(closer, at_point, at_center),
        scale=view.scale(used),
        z=jnp.where(closer, view.center + evidence.move, evidence.shrink * view.center),
        dual=jnp.where(shown, dual, 0),
    )


def ball_shrink(center: Array, radius: Array, dtype: np.dtype) -> Array:
    """The p at which p·c enters the ball, rounded up."""
    doubt = (center.size + 16) * EPS + 2 * float(jnp.finfo(dtype).eps)
    return jnp.maximum(1 - (1 - doubt) * radius / length(center), 0)


def ball_evidence(view: View, radius: Array, weights: Array, dtype: np.dtype) -> Evidence:
    """One vector w proposes both: λ is its direction, and z lies from c towards c − Φᵀw."""
    weight = jnp.sum(jnp.abs(weights))
    dual = weights / jnp.where(weight > 0, weight, 1)
    phi = view.phi.astype(float)
    normal = dot(dual, phi)
    size = length(normal)
    # Folded into the product, a later transposition would triple its time on a CPU.
    pulled = lax.optimization_barrier(dot(phi, normal))
    apart = jnp.sum(dual * view.image) > radius * size
    step = jnp.where(apart, radius / size, jnp.minimum(radius / size, weight))
    return Evidence(
        dual=dual,
        support=radius * size,
        extent=radius * view.norms,
        move=-step * normal,
        moved=-step * pulled,
        moved_extent=step * size * view.norms,
        shrink=ball_shrink(view.center, radius, dtype),
    )
