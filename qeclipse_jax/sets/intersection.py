"""A set within a signal model K, as in the paper's eq. (3)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import (
    Leaf,
    Numbers,
    binary_scale,
    cast,
    dot,
    float_dtype,
    is_traced,
    norm,
)
from .._core.exact import as_given, normalised, rounded, shifted, widened
from .._jax.derivative import with_derivative
from .._jax.fusion import every
from .._jax.guest import kernel
from .._jax.programs import PROGRAMS
from .._jax.tracing import node_types, outside_trace
from .._jax.wide import wide
from .ball import Ball
from .base import Lift, LiftedSet
from .box import Box, Cube
from .custom import check_set
from .domain import Contact
from .lowrank import LowRankBall
from .sparse import SparseBall
from .within import Cut, Within, coordinate_extents

_MODELS = (Ball, SparseBall, LowRankBall, Box)
_EPS = float(np.finfo(np.float64).eps)
_TINY = float(np.finfo(np.float64).tiny)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Intersection(LiftedSet):
    """The points of the set `a` that lie in the signal model `k`.

    An empty one is refused, or gives NaN if it is traced. If no point of `a` lies strictly inside
    `k`, a margin's upper bound may stay infinite.

    The set's centre is that of `a`, if that lies in `k`, and otherwise a point that a search finds.
    The separation ratio and the clearance depend on the centre, so in the second case their
    derivative in the set's own fields is NaN. That in Φ is not affected, and nor is the margin's.

    >>> nonnegative = Intersection(Ball([0.0, 0.0], 1.0), Box(0.0, np.inf))
    >>> round(float(nonnegative.support([3.0, -4.0])), 4)
    3.0

    Attributes:
        a: Any built-in convex set. Another `Intersection` gives it more than one model.
        k: A `Ball`, a `SparseBall`, a `LowRankBall`, a `Box`, or an `Intersection` of those. A
            box's sides may be infinite, and may be scalars that hold for every coordinate.
            `SparseBall(center, radius, 1)` is the ℓ₁ ball.
    """

    a: Leaf
    k: Leaf

    @property
    def parts(self) -> list[Any]:
        """The sets that are intersected, however they were nested."""
        sides = self.a, self.k
        nested = [side.parts if isinstance(side, Intersection) else [side] for side in sides]
        return [part for side in nested for part in side]

    @property
    def uncut(self) -> Any:
        return self.parts[0]

    @property
    def kind(self) -> type[LiftedSet]:
        return Intersection if all(part.BARRIER for part in self.parts) else _WithLowRank

    @property
    def center(self) -> Array:
        """That of `a` if it lies in `k`, and otherwise a point of both that a search finds."""
        self.check(type(self).__name__)
        dtype = float_dtype(self)
        center, keeps_center = _run(_center, dtype, self)
        if not is_traced(self):
            return center
        return with_derivative(center, _if_known(cast(self, dtype), keeps_center).middle())

    def check(self, name: str) -> int:
        first, *models = self.parts
        if not isinstance(first, LiftedSet):
            raise ValueError(f"{name}.a must be a built-in convex set, got {type(first).__name__}")
        n = check_set(f"{name}.a", first)
        for model in models:
            _check_model(f"{name}.k", model, n)
        float_dtype(self)  # which refuses complex numbers
        if not is_traced(self):
            with outside_trace():
                is_empty = np.asarray(_run(_is_empty, np.dtype(bool), self))
            if is_empty:
                raise ValueError(f"{name} is empty: no point of {name}.a lies in {name}.k")
        return n

    def lift(self) -> Lift:
        return self.cut(widened(self.uncut).lift())

    def cut(self, lift: Lift) -> Lift:
        within, _ = self._domain()
        return Lift(lift.center + lift.move(within.origin), lift.axes, within)

    @kernel
    def support(self, direction: Numbers) -> Array:
        """The support function, from above. A search finds it, which is slow beside a formula.

        Args:
            direction: A vector of the set's dimension.

        Returns:
            The largest ⟨direction, x⟩ over the points x of the set.
        """
        dtype = self._checked_dtype(direction)
        value, contact = _run(_support, dtype, self, direction)
        vector = cast(direction, dtype)
        held = cast(self, dtype).held_support(lax.stop_gradient(vector), contact)
        return with_derivative(value, held + dot(vector, contact.point))

    def held_support(self, direction: Array, contact: Contact) -> Array:
        # The support function is the least of this sum over the prices, which may then be held.
        assert contact.prices is not None
        first, *models = self.parts
        prices = contact.prices * norm(direction)
        value = first.held_support(direction - prices.sum(axis=0), contact)
        for model, price in zip(models, prices, strict=True):
            value += (
                _sides_support(model, price) if isinstance(model, Box) else model.support(price)
            )
        return value

    def grown_support(self, direction: Array, contact: Contact, growth: Array) -> Array:
        same = _if_known(self, contact.keeps_center)
        return LiftedSet.grown_support(same, direction, contact, growth)

    def middle(self) -> Array:
        middle: Array = self.uncut.middle()
        return middle

    def _domain(self) -> tuple[Within, Array]:
        """From what `as_given` returned. Also whether the parts are finite and well formed.

        Positions count from a point of the uncut set, so that their rounding is in proportion to
        its size, wherever it lies.
        """
        first, *models = self.parts
        first = first.with_derived_fields()
        lengths = normalised(first.lengths())
        first = widened(first).replaced(**lengths.value)
        origin = first.first_position()
        lift = first.relative_to(origin).lift()
        unit = binary_scale(lift.axes)
        own = Lift(lift.center / unit, lift.axes / unit, lift.domain)
        underflow = (_TINY + shifted(jnp.array(_TINY), -lengths.exponent)) / unit

        def in_frame(model: LiftedSet) -> LiftedSet:
            model = widened(model)
            scaled = jax.tree.map(lambda x: shifted(x, -lengths.exponent), model.lengths())
            for name in model.POSITIONS:  # a box's sides may be scalars
                scaled[name] = jnp.broadcast_to(scaled[name], origin.shape) - origin
            return model.replaced(**{name: x / unit for name, x in scaled.items()})

        cuts = []
        is_formed = lengths.finite & first.valid()
        may_meet = jnp.array(True)
        for model in map(in_frame, models):
            is_formed &= model.valid()
            if isinstance(model, Box):
                model, is_near = _trimmed(model, own)
                may_meet &= is_near
            is_formed &= normalised(model.lengths()).finite
            cuts.append(_as_cut(model.lift(), own, underflow))
        within = Within.of(own.domain, own.axes, cuts, is_formed & may_meet)
        # A class that is absent is empty on purpose.
        is_valid = within.is_valid | (is_formed & first.is_absent())
        return replace(within, is_valid=is_valid), is_formed


class _WithLowRank(Intersection):
    """The `kind` of an intersection that the interior-point method cannot take."""

    BARRIER: ClassVar[bool] = False


def _if_known(one: Intersection, keeps_center: Array) -> Intersection:
    """The same set, or NaN with a NaN derivative: that of a centre from a search is not known."""
    return jax.tree.map(lambda x: x * jnp.where(keeps_center, 1, np.nan).astype(x.dtype), one)


def _check_model(name: str, model: Any, n: int) -> None:
    if type(model) not in _MODELS:
        raise ValueError(
            f"{name} must be a Ball, a SparseBall, a LowRankBall, a Box or an Intersection of "
            f"those, got {type(model).__name__}; any other built-in set can be the first, a"
        )
    if isinstance(model, Box):
        model.check_sides(name, n)
    elif (dimension := model.check(name)) != n:
        raise ValueError(f"{name} has dimension {dimension}, but the set within it has {n}")


def _trimmed(box: Box, uncut: Lift) -> tuple[Box, Array]:
    """A finite box that cuts the set as this one does, and whether the two may meet at all."""
    extents = coordinate_extents(uncut)
    lowest = uncut.center - 2 * extents
    highest = uncut.center + 2 * extents
    is_near = every((box.lower <= highest) & (box.upper >= lowest))
    # Where the set is flat, it may lie on a side. That must not cost the rest its interior.
    lower = jnp.where(extents > 0, jnp.maximum(box.lower, lowest), uncut.center - 1)
    upper = jnp.where(extents > 0, jnp.minimum(box.upper, highest), uncut.center + 1)
    return Box(jnp.minimum(lower, highest), jnp.maximum(upper, lowest)), is_near


def _as_cut(model: Lift, uncut: Lift, underflow: Array) -> Cut:
    offset = model.center - uncut.center
    sizes = coordinate_extents(uncut) + jnp.abs(uncut.center) + jnp.abs(offset)
    if isinstance(model.domain, Cube):  # whose centre and sides were computed
        sizes += model.axes
    error = (uncut.terms + 8) * _EPS * sizes + underflow
    # A model with no thickness is widened within its error, so that a solver can divide by it.
    least_scale = error if isinstance(model.domain, Cube) else error.min()
    return Cut(offset, jnp.maximum(model.axes, least_scale), error, model.domain)


def _sides_support(box: Box, direction: Array) -> Array:
    """That of a box, without the sides that are infinite, since no solution presses on those."""
    lower, upper = (jnp.broadcast_to(side, direction.shape) for side in (box.lower, box.upper))
    side = jnp.where(direction > 0, upper, lower)
    return dot(direction, jnp.where(jnp.isinf(side), 0, side))


def _run(function: Any, dtype: np.dtype, one: Intersection, *more: Any) -> Any:
    """`function(one, *more)` in float64, with its floats rounded to `dtype`."""
    static = function, dtype, node_types(one)
    return PROGRAMS.run(_in_float64, static, as_given((one, *more)))


def _in_float64(function: Any, dtype: np.dtype, _types: Any, *arguments: Any) -> Any:
    def narrowed(x: Array) -> Array:
        return x if x.dtype == bool else rounded(x, dtype)

    return wide(lambda *given: jax.tree.map(narrowed, function(*given)))(*arguments)


def _is_empty(one: Intersection) -> Array:
    within, is_formed = one._domain()
    return is_formed & ~within.is_valid


def _center(one: Intersection) -> tuple[Array, Array]:
    lift = one.lift()
    assert isinstance(lift.domain, Within)
    return jnp.where(lift.domain.is_valid, lift.center, np.nan), lift.domain.keeps_center


def _support(one: Intersection, direction: Any) -> tuple[Array, Contact]:
    lift = one.lift()
    assert isinstance(lift.domain, Within)
    direction = widened(direction)
    bound, u, prices = lift.domain.search(lift.pull(direction))
    value = jnp.where(lift.domain.is_valid, dot(direction, lift.center) + bound, np.nan)
    value = jnp.where(widened(one.uncut).is_absent(), -np.inf, value)
    return value, lift.domain.contact(u, lift.center + lift.move(u), direction, prices)
