"""The problem as the methods see it, and the best bounds that a method has found so far."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.arrays import binary_scale, dot, peak, select
from ..margins.proof import CenterImage
from ..margins.result import Limits, Proposal
from ..sets.base import Lift
from ..sets.domain import Domain


class Problem(NamedTuple):
    """Kᵢ is Φ times the axes of set i. It is formed only where those are not diagonal."""

    phi: Array
    offset: Array  # b
    lifts: list[Lift]
    images: list[Array | None]
    limits: Limits
    scale: Array  # what the tolerance is relative to
    starts: list[Array]  # a u for each set

    @classmethod
    def of(cls, view: CenterImage, lifts: Sequence[Lift], limits: Limits) -> "Problem":
        """In the working precision, and in a unit near the size of the sets or their distance."""
        dtype, phi = limits.tol.dtype, view.phi.astype(limits.tol.dtype)
        unit = binary_scale(jnp.stack([peak(view.center), *(peak(lift.axes) for lift in lifts)]))
        center, offset, scale = (
            (x / unit).astype(dtype) for x in (view.center, view.image, view.scale())
        )
        limits = limits.mapped(lambda x: (x / unit).astype(dtype))
        lifts = [
            Lift(center, (lift.axes / unit).astype(dtype), lift.domain.narrowed(dtype), lift.gain)
            for lift in lifts
        ]
        images = [
            lift.gain * dot(phi, lift.axes) if lift.axes.ndim == 2 else None for lift in lifts
        ]
        starts = [jnp.zeros(lift.axes.shape[-1], dtype) for lift in lifts]
        if len(lifts) == 1 and lifts[0].domain.adds and images[0] is None:
            starts = [jnp.nan_to_num(-center / lifts[0].axes, posinf=0, neginf=0)]
        starts = [lift.domain.repair(u) for lift, u in zip(lifts, starts, strict=True)]
        return cls(phi, offset, lifts, images, limits, scale, starts)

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
    def first(cls, problem: Problem) -> "Best":
        zero, b = jnp.zeros((), problem.phi.dtype), problem.offset
        return cls(
            zero, 0 * b, peak(b + problem.forward(problem.starts)), problem.starts, jnp.int32(0)
        )

    def updated(self, bound: Array, dual: Array, value: Array, points: list[Array]) -> "Best":
        lower = select(bound > self.lower, (bound, dual), (self.lower, self.dual))
        upper = select(value < self.upper, (value, points), (self.upper, self.points))
        return Best(*lower, *upper, self.steps)

    @property
    def gap(self) -> Array:
        return self.upper - self.lower

    def unfinished(self, problem: Problem) -> Array:
        told = problem.limits.may_stop(self.lower, self.upper, problem.scale)
        undecided = ~told & (problem.scale > 0)
        return (self.gap > problem.target) & undecided & (self.steps < problem.limits.max_steps)


def in_working_precision(
    solve: Callable[[Problem], Best],
) -> Callable[[CenterImage, Sequence[Lift], Limits], Proposal]:
    def propose(view: CenterImage, lifts: Sequence[Lift], limits: Limits) -> Proposal:
        best = solve(Problem.of(view, lifts, limits))
        return Proposal(best.dual, best.points, best.steps)

    return propose
