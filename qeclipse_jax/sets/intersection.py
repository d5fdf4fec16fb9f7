"""A set within a signal model K, as in the paper's eq. (3)."""

from collections.abc import Callable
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
from .._jax.derivative import guarded, with_derivative
from .._jax.fusion import every, some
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
from .reversal import reversible_within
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
    The separation ratio and the clearance depend on the centre, and their derivative follows that
    search. The margin does not depend on it.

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
        """That of `a` if it lies in `k`, and otherwise a point of both that a search finds.

        Its derivative takes a search for each coordinate. That of a ratio takes only one.
        """
        self.check(type(self).__name__)
        dtype = float_dtype(self)
        center = _run(_center, dtype, self)
        if not is_traced(self):
            return center
        is_valid = every(jnp.isfinite(center))
        return with_derivative(center, guarded(is_valid, _like_center, None, cast(self, dtype)))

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
        held = guarded(jnp.isfinite(value), _like_support, vector, cast(self, dtype), contact)
        return with_derivative(value, held)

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

    def held_reach(self, direction: Array, contact: Contact) -> Array:
        return self.held_support(direction, contact) - dot(direction, self.middle())

    def grown_support(self, direction: Array, contact: Contact, growth: Array) -> Array:
        (offset,) = _like_offset(self, direction[None])
        return super().grown_support(direction, contact, growth) + (1 - growth) * offset

    def middle(self) -> Array:
        """That of the uncut set. `_like_offset` has the rest of the centre's derivative."""
        middle: Array = self.uncut.middle()
        return middle

    def _domain(self) -> tuple[Within, Array]:
        """From what `as_given` returned. Also whether the parts are finite and well formed."""
        parts, exponent, is_finite = _scaled_parts(self)
        within, is_formed, _ = _searched(Within.of, parts, exponent, is_finite)
        return within, is_formed


class _WithLowRank(Intersection):
    """The `kind` of an intersection that the interior-point method cannot take."""

    BARRIER: ClassVar[bool] = False


def _scaled_parts(one: Intersection) -> tuple[list[LiftedSet], Array, Array]:
    """The parts over a power of two near the uncut set, its exponent, and if that set is finite."""
    first, *models = one.parts
    first = first.with_derived_fields()
    lengths = normalised(first.lengths())

    def scaled(model: LiftedSet) -> LiftedSet:
        own = jax.tree.map(lambda x: shifted(x, -lengths.exponent), model.lengths())
        return model.replaced(**own)

    parts = [widened(first).replaced(**lengths.value), *map(scaled, widened(models))]
    return parts, lengths.exponent, lengths.finite


def _searched(
    make: Callable[..., Within], parts: list[LiftedSet], exponent: Array, is_finite: Array
) -> tuple[Within, Array, Array]:
    """The domain, whether the parts are well formed, and the way from the uncut centre to its own.

    Positions count from a point of the uncut set, so that their rounding is in proportion to its
    size, wherever it lies.
    """
    first, *models = parts
    origin = first.first_position()
    lift = first.relative_to(origin).lift()
    unit = binary_scale(lift.axes)
    own = Lift(lift.center / unit, lift.axes / unit, lift.domain)
    underflow = (_TINY + shifted(jnp.array(_TINY), -exponent)) / unit

    def in_frame(model: LiftedSet) -> LiftedSet:
        lengths = model.lengths()
        for name in model.POSITIONS:  # a box's sides may be scalars
            lengths[name] = jnp.broadcast_to(lengths[name], origin.shape) - origin
        return model.replaced(**{name: x / unit for name, x in lengths.items()})

    cuts = []
    is_formed = is_finite & first.valid()
    may_meet = jnp.array(True)
    for model in map(in_frame, models):
        is_formed &= model.valid()
        if isinstance(model, Box):
            model, is_near = _trimmed(model, own)
            may_meet &= is_near
        is_formed &= normalised(model.lengths()).finite
        cuts.append(_as_cut(model.lift(), own, underflow))
    within = make(own.domain, own.axes, cuts, is_formed & may_meet)
    # A class that is absent is empty on purpose.
    is_valid = within.is_valid | (is_formed & first.is_absent())
    return replace(within, is_valid=is_valid), is_formed, lift.move(within.origin)


def _offset_slopes(one: Intersection, directions: Any) -> list[LiftedSet]:
    """For each direction, the gradient in the parts of how far the search moves the centre."""
    parts, exponent, is_finite = _scaled_parts(one)

    def slopes_along(direction: Array) -> list[LiftedSet]:
        is_needed = is_finite & some(direction != 0)  # or else the search takes no step

        def moved(parts: list[LiftedSet]) -> tuple[Array, Array]:
            within, _, offset = _searched(reversible_within, parts, exponent, is_needed)
            return dot(direction, offset), within.keeps_center

        slopes, keeps_center = jax.grad(moved, has_aux=True)(parts)
        slopes = jax.tree.map(lambda x: jnp.where(is_needed & ~keeps_center, x, 0), slopes)
        # The slope in a length is the same in any unit, but that in a sparsity is itself a length.
        in_callers_unit = jax.tree.map(lambda x: shifted(x, exponent), slopes)
        both = zip(in_callers_unit, slopes, strict=True)
        return [part.replaced(**own.lengths()) for part, own in both]

    return lax.map(slopes_along, widened(directions))


@jax.custom_jvp
def _like_offset(one: Intersection, directions: Array | None) -> Array:
    """Zeros, with the derivative in the set's fields of how far the search moves the centre.

    That is along each of the directions, or with None along each coordinate.
    """
    shaped = one.middle() if directions is None else directions[:, 0]
    # The zeros depend on every argument, or `vmap` would batch the tangent and not the value.
    return jnp.where(False, shaped + sum(leaf.sum() for leaf in jax.tree.leaves(one)), 0)


@_like_offset.defjvp
def _offset_tangent(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    one, directions = primals
    zeros = _like_offset(one, directions)
    if directions is None:
        directions = jnp.eye(len(zeros), dtype=zeros.dtype)
    slopes = _run(_offset_slopes, zeros.dtype, one, directions)
    both = zip(jax.tree.leaves(slopes), jax.tree.leaves(tangents[0].parts), strict=True)
    changes = [dot(slope.reshape(len(zeros), -1), tangent.ravel()) for slope, tangent in both]
    return zeros, jnp.stack(changes).sum(axis=0)


def _like_center(_: None, one: Intersection) -> Array:
    return one.middle() + _like_offset(one, None)


def _like_support(direction: Array, one: Intersection, contact: Contact) -> Array:
    return one.held_support(lax.stop_gradient(direction), contact) + dot(direction, contact.point)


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
    error = (uncut.terms + 8) * _EPS * lax.stop_gradient(sizes) + underflow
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


def _center(one: Intersection) -> Array:
    lift = one.lift()
    return jnp.where(lift.domain.is_valid, lift.center, np.nan)


def _support(one: Intersection, direction: Any) -> tuple[Array, Contact]:
    lift = one.lift()
    assert isinstance(lift.domain, Within)
    direction = widened(direction)
    bound, u, prices = lift.domain.search(lift.pull(direction))
    value = jnp.where(lift.domain.is_valid, dot(direction, lift.center) + bound, np.nan)
    value = jnp.where(widened(one.uncut).is_absent(), -np.inf, value)
    return value, lift.domain.contact(u, lift.center + lift.move(u), direction, prices)
