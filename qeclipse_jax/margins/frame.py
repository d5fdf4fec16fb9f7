"""The margin of a ball, min |Φz|∞ over |z − c| <= r: what every radius shares, and the certificate.

A method only proposes multipliers and a point. The bounds that are returned are recomputed from Φ
here, because wᵀGw cancels when G = ΦΦᵀ is ill-conditioned and can show a separation that is not
there. Φ and c must be of moderate size: the callers normalise them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.arrays import dot, peak
from .result import Margin


def length(x: Array) -> Array:
    """The norm of a vector of moderate size, rounded up where its squares underflow."""
    return jnp.sqrt(jnp.sum(x * x) + x.size * jnp.finfo(x.dtype).tiny)


class Rows(NamedTuple):
    """A matrix whose trailing rows can be switched off without a change of shape."""

    phi: Array
    gram: Array | None  # left out for a tall Φ, where two products with Φ cost less than one with G
    norms: Array  # of the rows; zero for a row that is switched off

    @classmethod
    def of(cls, phi: Array) -> "Rows":
        m, n = phi.shape
        if m > 2 * n:
            return cls(phi, None, jnp.sqrt(jnp.sum(phi * phi, axis=1)))
        gram = dot(phi, phi.T)
        return cls(phi, gram, jnp.sqrt(jnp.diagonal(gram)))

    def leading(self, size: int, m: Array) -> "Rows":
        """The first `m` rows, held in arrays of `size` rows."""
        gram = None if self.gram is None else self.gram[:size, :size]
        return Rows(self.phi[:size], gram, jnp.where(jnp.arange(size) < m, self.norms[:size], 0))

    def gram_product(self, w: Array) -> Array:
        """Gw. Entries of rows that are switched off are not zeroed."""
        return dot(self.phi, dot(w, self.phi)) if self.gram is None else dot(w, self.gram)


class Frame(NamedTuple):
    rows: Rows
    center: Array  # c
    image: Array  # Φc
    spread: Array  # |Φ||c|, which sets the size of the rounding errors in Φc

    @classmethod
    def of(cls, phi: Array, center: Array) -> "Frame":
        return cls(Rows.of(phi), center, dot(phi, center), dot(jnp.abs(phi), jnp.abs(center)))

    def leading(self, size: int, m: Array) -> "Frame":
        used = jnp.arange(size) < m
        image, spread = (jnp.where(used, x[:size], 0) for x in (self.image, self.spread))
        return Frame(self.rows.leading(size, m), self.center, image, spread)

    @property
    def scale(self) -> Array:
        """What `tol` is relative to."""
        return jnp.maximum(peak(self.image), jnp.max(self.spread) / 8)

    def pull_to_origin(self, radius: Array) -> Array:
        """The p for which (1 − p)·c is the point of the ball nearest to the origin."""
        return jnp.minimum(radius / length(self.center), 1)

    def target(self, tol: Array) -> Array:
        """The gap at which a method stops. The rest of `tol` is kept for the rounding allowance."""
        return jnp.maximum(0.35 * tol, 2 * jnp.finfo(tol.dtype).eps) * self.scale


class Proposal(NamedTuple):
    multipliers: Array  # any vector: its direction is λ
    move: Array  # z − c
    steps: Array


def certify(frame: Frame, radius: Array, proposal: Proposal, tol: Array) -> Margin:
    """Turn any proposal into a true bracket."""
    phi, _, norms = frame.rows
    eps = jnp.finfo(phi.dtype).eps
    rounding = 8 * peak(frame.image) + jnp.max(frame.spread)

    weight = jnp.sum(jnp.abs(proposal.multipliers))
    dual = proposal.multipliers / jnp.where(weight > 0, weight, 1)
    lower = dot(dual, frame.image) - radius * length(dot(dual, phi))
    lower -= eps * (rounding + radius * dot(jnp.abs(dual), norms) / 2)
    shown = lower > 0
    lower = jnp.where(shown, lower, 0)

    reach = length(proposal.move)
    z = frame.center + proposal.move * jnp.minimum(radius / reach, 1)
    upper = peak(jnp.where((norms > 0) | (frame.spread > 0), dot(phi, z), 0))
    upper += eps * (rounding + jnp.minimum(reach, radius) * jnp.max(norms) / 2)
    inside = radius >= length(frame.center)
    z, upper = jnp.where(inside, 0, z), jnp.where(inside, eps * rounding, upper)

    converged = upper - lower <= tol * frame.scale
    return Margin(lower, lower, upper, proposal.steps, converged, z, jnp.where(shown, dual, 0))
