"""The problem as the methods see it, and the best bounds that a method has found so far."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._core.arrays import dot, peak, select
from ...geometry.sets.base import Lift
from ...geometry.sets.domain import Domain
from ..result import Limits


class Problem(NamedTuple):
    """Kᵢ is Φ times the axes of set i. It is formed only where those are not diagonal."""

    phi: Array
    offset: Array  # b
    lifts: list[Lift]
    images: list[Array | None]
    limits: Limits
    scale: Array  # what the tolerance is relative to

    @classmethod
    def of(
        cls, phi: Array, offset: Array, lifts: list[Lift], limits: Limits, scale: Array
    ) -> "Problem":
        images = [
            lift.gain * dot(phi, lift.axes) if lift.axes.ndim == 2 else None for lift in lifts
        ]
        return cls(phi, offset, lifts, images, limits, scale)

    @property
    def domains(self) -> list[Domain]:
        return [lift.domain for lift in self.lifts]

    def _terms(self, parts: Sequence[Array | None], power: int) -> list[tuple[Array, Array]]:
        """Pairs of a matrix and its operand. Sets with diagonal axes share one pass over Φ."""
        terms, shared = [], []
        for lift, image, part in zip(self.lifts, self.images, parts, strict=True):
            if part is not None and image is not None:
                terms.append((image, part))
            elif part is not None:
                shared.append((lift.gain * lift.axes) ** power * part)
        return [*terms, (self.phi, sum(shared[1:], shared[0]))] if shared else terms

    def forward(self, points: Sequence[Array]) -> Array:
        """Σ Kᵢuᵢ."""
        terms = [dot(matrix, part) for matrix, part in self._terms(points, 1)]
        return sum(terms[1:], terms[0])

    def grams(self, weights: Sequence[Array | None]) -> list[Array]:
        """Terms that sum to Σ Kᵢ·diag(wᵢ)·Kᵢᵀ, over the sets that have weights."""
        return [dot(matrix * w[None], matrix.T) for matrix, w in self._terms(weights, 2)]

    def backward(self, dual: Array) -> list[Array]:
        """Kᵢᵀλ for each set."""
        shared = dot(dual, self.phi)
        return [
            lift.pull(shared) if image is None else dot(dual, image)
            for lift, image in zip(self.lifts, self.images, strict=True)
        ]

    def matrices(self) -> list[Array]:
        return [
            self.phi * (lift.gain * lift.axes)[None] if image is None else image
            for lift, image in zip(self.lifts, self.images, strict=True)
        ]

    def starts(self) -> list[Array]:
        """Each set's centre."""
        origins = [jnp.zeros(lift.axes.shape[-1], self.phi.dtype) for lift in self.lifts]
        return [domain.repair(u) for domain, u in zip(self.domains, origins, strict=True)]

    def dual_value(self, dual: Array) -> Array:
        pairs = zip(self.domains, self.backward(dual), strict=True)
        return dot(dual, self.offset) - sum(domain.support(-d) for domain, d in pairs)

    @property
    def target(self) -> Array:
        """The gap at which a method stops. The rest of `tol` is kept for the rounding allowance."""
        return jnp.maximum(0.25 * self.limits.tol, jnp.finfo(self.phi.dtype).eps) * self.scale


class Best(NamedTuple):
    lower: Array
    dual: Array
    upper: Array
    points: list[Array]
    steps: Array

    @classmethod
    def at_centers(cls, problem: Problem) -> "Best":
        zero = jnp.zeros((), problem.phi.dtype)
        return cls(zero, 0 * problem.offset, peak(problem.offset), problem.starts(), jnp.int32(0))

    def updated(self, bound: Array, dual: Array, value: Array, points: list[Array]) -> "Best":
        lower = select(bound > self.lower, (bound, dual), (self.lower, self.dual))
        upper = select(value < self.upper, (value, points), (self.upper, self.points))
        return Best(*lower, *upper, self.steps)

    @property
    def gap(self) -> Array:
        return self.upper - self.lower

    def unfinished(self, problem: Problem) -> Array:
        undecided = problem.limits.undecided(self.lower, self.upper, problem.scale)
        return (self.gap > problem.target) & undecided & (self.steps < problem.limits.max_steps)
