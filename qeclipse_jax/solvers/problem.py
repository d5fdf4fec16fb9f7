"""The margin problem as a solver sees it, the best bounds found so far, and a loop to find them.

Each set is a centre plus a linear image of a standard *domain*, such as the unit ball, the cube or
the simplex. With c the difference of the centres, b = Φc, and Kᵢ for Φ times the i-th linear map,

    τ = min ‖b + Σ Kᵢuᵢ‖∞ over each uᵢ in its domain.

Any such points bound τ above. Since ‖y‖∞ >= λᵀy whenever ‖λ‖₁ <= 1, any such multipliers λ bound it
below, by the least λᵀ(b + Σ Kᵢuᵢ), which the domains' support functions give. In another norm the
same holds, with its dual norm in place of ‖λ‖₁.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import binary_scale, dot, peak, select
from .._jax.loops import varying
from ..sets.base import Lift, Rows
from ..sets.custom import Projected
from ..sets.domain import Domain
from ..sets.within import Within
from .center import CenterImage
from .limits import Limits
from .norms import Norm

State = TypeVar("State")
_FAR = 2.0**12  # a domain has about unit size, so an entry of u this large is far outside it
# For each set, those of its signal models (see `sets/within.py`). None leaves them to a search.
Prices: TypeAlias = list[Array | None] | None


def each_price(prices: Prices, lifts: Sequence[Lift]) -> list[Array | None]:
    """One entry for each set."""
    return [None] * len(lifts) if prices is None else prices


def no_prices(lifts: Sequence[Lift]) -> list[Array | None]:
    """Those that ignore every signal model."""
    return [lift.domain.no_prices() for lift in lifts]


def has_models(lifts: Sequence[Lift]) -> bool:
    """Whether a set lies within a signal model. Such a problem is always solved in float64."""
    return any(isinstance(lift.domain, Within) for lift in lifts)


class Problem(NamedTuple):
    """min ‖b + Σ Kᵢuᵢ‖∞ over a list of one or two points uᵢ, each in a domain of about unit size.

    Two balls, or two boxes, arrive as their one sum. Lengths are in a unit near the size of the
    sets or of their distance, and arrays have the dtype that the solver should work in.

    Attributes:
        phi: the (m, n) matrix Φ, scaled.
        offset: b, of shape (m,).
        lifts: each set's axes and domain. The methods below apply them for you.
        images: each Kᵢ, or None where it is not worth forming, as for diagonal axes.
        limits: `limits.tol` is the relative gap to reach, and `limits.max_steps` the most steps.
        scale: the length that the tolerance is relative to.
        starts: a point of each domain, to start from.
    """

    phi: Array
    offset: Array
    lifts: list[Lift]
    images: list[Array | None]
    limits: Limits
    scale: Array
    starts: list[Array]

    @classmethod
    def of(cls, center_image: CenterImage, lifts: Sequence[Lift], limits: Limits) -> "Problem":
        """Round a problem in float64 to the dtype of its tolerance, in a unit that suits it."""
        if has_models(lifts):
            limits = limits._replace(tol=limits.tol.astype(float))
        dtype = limits.tol.dtype
        phi = center_image.phi.astype(dtype)
        sizes = [peak(center_image.center), *(lift.peak for lift in lifts)]
        unit = binary_scale(jnp.stack(sizes))

        def in_unit(lengths: Array) -> Array:
            return (lengths / unit).astype(dtype)

        center = in_unit(center_image.center)
        offset = in_unit(center_image.image)
        scale = in_unit(center_image.scale(norm=limits.norm))
        limits = limits.mapped(in_unit)

        def rescaled(lift: Lift) -> Lift:
            if isinstance(lift.stored_axes, Rows) and dtype == jnp.float64:
                # A hull may have so many points that a copy would cost more than solving does.
                return lift._replace(center=center, gain=lift.gain / unit)
            return lift.mapped(in_unit)._replace(center=center, domain=lift.domain.narrowed(dtype))

        lifts = list(map(rescaled, lifts))
        images = [
            lift.gain * dot(phi, lift.axes) if lift.axes.ndim == 2 else None for lift in lifts
        ]

        starts = [jnp.zeros(lift.axes.shape[-1], dtype) for lift in lifts]
        if len(lifts) == 1 and lifts[0].domain.adds and images[0] is None:
            # One ball or box starts at its point nearest the origin, where the norm would be 0.
            starts = [jnp.nan_to_num(-center / lifts[0].axes, posinf=0, neginf=0)]
        starts = [lift.domain.repair(u) for lift, u in zip(lifts, starts, strict=True)]
        if has_models(lifts):  # one with no interior has no point to give
            starts = list(map(jnp.nan_to_num, starts))
        return cls(phi, offset, lifts, images, limits, scale, starts)

    @property
    def domains(self) -> list[Domain]:
        """Each set's domain, which has `project(u)` and `support(direction)`."""
        return [lift.domain for lift in self.lifts]

    @property
    def norm(self) -> Norm:
        """That of the margin. It has `order`, `value(y)` and `dual(λ)`."""
        return self.limits.norm

    @property
    def target(self) -> Array:
        """The gap at which to stop. The rest of `tol` is kept for the proof's rounding."""
        return jnp.maximum(0.25 * self.limits.tol, jnp.finfo(self.phi.dtype).eps) * self.scale

    def forward(self, points: Sequence[Array]) -> Array:
        """Σ Kᵢuᵢ, of shape (m,), for a list with one u for each set."""
        terms = [dot(matrix, operand) for matrix, operand in self._products(points, power=1)]
        return sum(terms[1:], terms[0])

    def backward(self, dual: Array) -> list[Array]:
        """The list of Kᵢᵀλ, for multipliers λ of shape (m,). It is the transpose of `forward`."""
        normal = dot(dual, self.phi)
        return [
            lift.pull(normal) if image is None else dot(dual, image)
            for lift, image in zip(self.lifts, self.images, strict=True)
        ]

    def residual(self, points: Sequence[Array]) -> Array:
        """b + Σ Kᵢuᵢ. For points of the domains, its norm bounds τ above."""
        return self.offset + self.forward(points)

    def project(self, points: Sequence[Array]) -> list[Array]:
        """The nearest point of each domain to its u."""
        return [domain.project(u) for domain, u in zip(self.domains, points, strict=True)]

    def dual_value(self, dual: Array, prices: Prices = None) -> Array:
        """The least λᵀ(b + Σ Kᵢuᵢ) over the domains. At a dual norm <= 1 it bounds τ below."""
        parts = zip(self.domains, self.backward(dual), each_price(prices, self.lifts), strict=True)
        support = sum(domain.priced_support(-gradient, own) for domain, gradient, own in parts)
        return dot(dual, self.offset) - self.norm.cost(dual) - support

    def matrices(self) -> list[Array]:
        """Each Kᵢ, formed in full."""
        return [
            self.phi * (lift.gain * lift.axes)[None] if image is None else image
            for lift, image in zip(self.lifts, self.images, strict=True)
        ]

    def grams(self, weights: Sequence[Array | None]) -> list[Array]:
        """Terms that sum to Σ Kᵢ·diag(wᵢ)·Kᵢᵀ, over the sets whose weights are not None."""
        products = self._products(weights, power=2)
        return [dot(matrix * weight[None], matrix.T) for matrix, weight in products]

    def _products(self, vectors: Sequence[Array | None], power: int) -> list[tuple[Array, Array]]:
        """Pairs of a matrix and the vector to multiply it with, given a vector for each set.

        Where Kᵢ is not formed, its axes are moved to the vector, `power` times. Those sets' vectors
        can then be added, and share one pass over Φ.
        """
        products = []
        for_phi = []
        for lift, image, vector in zip(self.lifts, self.images, vectors, strict=True):
            if vector is None:
                continue
            if image is None and power == 1:
                for_phi.append(lift.move(vector))
            elif image is None:
                for_phi.append((lift.gain * lift.axes) ** power * vector)
            else:
                products.append((image, vector))
        if for_phi:
            products.append((self.phi, sum(for_phi[1:], for_phi[0])))
        return products


class Best(NamedTuple):
    """The best bounds that a solver has found, and what gave them.

    The two bounds only tell the solver when to stop. The bracket that the caller gets is proved
    afresh from `dual` and `points`.

    For a direct method, or a loop of your own, start from `Best.first(problem)`. `updated` keeps
    the better of each bound, and `unfinished` says whether the caller needs more.

    Attributes:
        lower: the greatest lower bound so far.
        dual: the multipliers λ that gave it, of shape (m,). Only their direction matters.
        upper: the least upper bound so far.
        points: the list of u that gave it, shaped like `Problem.starts`.
        steps: how many steps have been taken.
        prices: what a built-in solver has found for any `Intersection`. Leave it out.
    """

    lower: Array
    dual: Array
    upper: Array
    points: list[Array]
    steps: Array
    prices: Prices = None

    @classmethod
    def first(cls, problem: Problem) -> "Best":
        """The record before any step: τ lies between 0 and the norm at `problem.starts`."""
        upper = problem.norm.value(problem.residual(problem.starts))
        return cls(
            lower=jnp.zeros((), problem.phi.dtype),
            dual=0 * problem.offset,
            upper=upper,
            points=problem.starts,
            steps=jnp.int32(0),
        )

    def updated(
        self, lower: Array, dual: Array, upper: Array, points: list[Array], prices: Prices = None
    ) -> "Best":
        """Keep each of two new bounds if it is better. A NaN never is. `steps` is left alone.

        Args:
            lower: a lower bound.
            dual: the multipliers that give it.
            upper: an upper bound.
            points: the points that give it.
            prices: those that go with `dual`, if this record has any.
        """
        kept = self.lower, self.dual, self.prices
        lower, dual, prices = select(lower > self.lower, (lower, dual, prices), kept)
        upper, points = select(upper < self.upper, (upper, points), (self.upper, self.points))
        return Best(lower, dual, upper, points, self.steps, prices)

    @property
    def gap(self) -> Array:
        """The distance between the bounds."""
        return self.upper - self.lower

    def unfinished(self, problem: Problem) -> Array:
        """Whether the caller needs better bounds than these, and more steps are allowed."""
        is_settled = problem.limits.may_stop(self.lower, self.upper, problem.scale)
        # At a scale of 0 the centres have one image, so τ is 0.
        is_open = ~is_settled & (problem.scale > 0)
        return (self.gap > problem.target) & is_open & (self.steps < problem.limits.max_steps)


def first_with_prices(problem: Problem) -> Best:
    """`Best.first`, for a built-in solver, whose record holds prices from the start."""
    return Best.first(problem)._replace(prices=no_prices(problem.lifts))


class Proposal(NamedTuple):
    """What the proof takes from a solver. Any values give a true bracket."""

    dual: Array  # its direction is λ
    points: list[Array] | None  # a u for each set; for one ball, None means towards c − Φᵀ·dual
    steps: Array
    prices: Prices = None


def brought_near(domain: Domain, u: Array) -> Array:
    """A u that is close enough to its domain for the proof to move it in.

    A built-in domain can repair any point. But a user's `project` rounds in proportion to its
    argument, and the proof allows only for the rounding at points near the set. So a proposal is
    projected once here, and the proof projects the result again.
    """
    if not isinstance(domain, Projected):
        return u
    return domain.project(jnp.where(jnp.abs(u) < _FAR, u, 0))


def checked_proposal(source: str, problem: Problem, dual: Any, points: Any, steps: Any) -> Proposal:
    """Refuse arrays of the wrong shape or kind, naming their `source`, and fix their dtypes.

    Any values are accepted, and give a true bracket.
    """

    def checked(name: str, value: Any, shape: tuple[int, ...], dtype: Any) -> Array:
        try:
            array = jnp.asarray(value)
        except (TypeError, ValueError):
            kind = type(value).__name__
            raise ValueError(f"{source} must give an array as {name}, got {kind}") from None
        if array.shape != shape:
            raise ValueError(f"{source} must give {name} the shape {shape}, got {array.shape}")
        if jnp.iscomplexobj(array):
            raise ValueError(f"{source} must give real numbers as {name}, got {array.dtype}")
        return array.astype(dtype)

    count = len(problem.starts)
    if not isinstance(points, list | tuple) or len(points) != count:
        raise ValueError(
            f"{source} must give points as a list of length {count}, like problem.starts"
        )
    dtype = problem.offset.dtype
    points = [
        checked(f"points[{index}]", u, start.shape, dtype)
        for index, (u, start) in enumerate(zip(points, problem.starts, strict=True))
    ]
    return Proposal(
        dual=checked("dual", dual, problem.offset.shape, dtype),
        points=list(map(brought_near, problem.domains, points)),
        steps=checked("steps", steps, (), jnp.int32),
    )


def iterate(
    problem: Problem,
    step: Callable[[State, Array], tuple[State, Array, Sequence[Array]]],
    start: State,
) -> Best:
    """Repeat a step until the bounds are close enough or the steps run out.

    It computes both bounds after each step and keeps the best, so a step need not improve on the
    last. The loop works under `jit`, `vmap` and `shard_map`.

    Args:
        problem: what the solver was given.
        step: `step(state, count)` returns `(state, dual, points)`. `count` is the number of steps
            before this one. `dual` holds multipliers of shape (m,) and of any length, and `points`
            is a list like `problem.starts`. A point outside its domain is moved into it.
        start: the first state, which is any pytree of arrays. Later states have the same shapes,
            and their floats are rounded to its dtypes.

    Returns:
        The best multipliers and points of all the steps.
    """

    def like_start(new: Array, old: Array) -> Array:
        # A step may widen or narrow its state by accident.
        return jnp.asarray(new, old.dtype) if jnp.issubdtype(old.dtype, jnp.floating) else new

    def advance(carry: tuple[State, Best]) -> tuple[State, Best]:
        state, best = carry
        result = step(state, best.steps)
        if not isinstance(result, tuple) or len(result) != 3:
            raise ValueError("a solver's step must return a tuple (state, dual, points)")
        next_state, dual, points = result
        proposal = checked_proposal("a solver's step", problem, dual, points, best.steps)
        assert proposal.points is not None

        dual = proposal.dual / problem.norm.dual(proposal.dual)
        pairs = zip(problem.domains, proposal.points, strict=True)
        points = [domain.repair(u) for domain, u in pairs]
        upper = problem.norm.value(problem.residual(points))
        best = best.updated(problem.dual_value(dual), dual, upper, points)
        next_carry = (
            jax.tree.map(like_start, next_state, state),
            best._replace(steps=best.steps + 1),
        )
        return varying(next_carry, problem)

    def unfinished(carry: tuple[State, Best]) -> Array:
        _, best = carry
        return best.unfinished(problem)

    first = jax.tree.map(jnp.asarray, start), Best.first(problem)
    _, best = lax.while_loop(unfinished, advance, varying(first, problem))
    return best
