"""What a convex set offers its users, and the form in which the solvers see it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Numbers, cast, dot, float_dtype, peak, shape_of
from .._jax.derivative import guarded
from .._jax.fusion import every
from .._jax.guest import kernel
from .domain import Contact, Domain


class ConvexSet(Protocol):
    """A closed, bounded, convex set that is a JAX pytree of floats.

    To write your own, make a frozen dataclass and decorate it with
    `jax.tree_util.register_dataclass`. It may derive from `ConvexSet`, but need not. Give it:

    - `center`, a field or a property that holds any point of the set. The solvers' tolerance is
      relative to the difference of the two sets' centres.
    - `support(direction)`, as below.
    - `project(point)`, which returns the set's point nearest to `point`.
    """

    if TYPE_CHECKING:  # at run time, a property here would clash with a subclass's field

        @property
        def center(self) -> Any:
            """Any point of the set."""

    @abstractmethod
    def support(self, direction: Any, /) -> Array:
        """The support function.

        Args:
            direction: A vector of the set's dimension.

        Returns:
            The largest ⟨direction, x⟩ over the points x of the set.
        """


class Rows(NamedTuple):
    """The axes of a hull, with a row for each point, as they are given.

    XLA would copy all the points for every product that read them through a transposition.
    """

    matrix: Array

    @property
    def peaks(self) -> Array:
        """The largest magnitude of each coordinate. Taking magnitudes first would store them."""
        return jnp.maximum(self.matrix.max(axis=0), -self.matrix.min(axis=0))


class Lift(NamedTuple):
    """A set, written as the points center + gain·axes·u, for u in a domain of about unit size.

    Attributes:
        center: A point of the set, of shape (n,).
        stored_axes: The `axes`, or their `Rows`.
        domain: Where u lies.
        gain: A factor of the axes. It is kept apart, so that mirroring or rescaling the set copies
            no matrix.
    """

    center: Array
    stored_axes: Array | Rows
    domain: Domain
    gain: Array | float = 1.0

    @property
    def axes(self) -> Array:
        """A matrix of shape (n, k), or a vector (n,) that stands for a diagonal matrix."""
        stored = self.stored_axes
        return stored.matrix.T if isinstance(stored, Rows) else stored

    def mapped(self, change: Callable[[Array], Array]) -> "Lift":
        """With a change to each entry of the axes."""
        return self._replace(stored_axes=jax.tree.map(change, self.stored_axes))

    def move(self, u: Array) -> Array:
        """gain·axes·u: the step from the centre to the point that `u` stands for."""
        if isinstance(self.stored_axes, Rows):
            return self.gain * dot(u, self.stored_axes.matrix)
        if self.axes.ndim == 1:
            return self.gain * (self.axes * u)
        return self.gain * dot(self.axes, u)

    def pull(self, direction: Array) -> Array:
        """The transpose of `move`: a direction among the points, as one in the domain."""
        if isinstance(self.stored_axes, Rows):
            return self.gain * dot(self.stored_axes.matrix, direction)
        if self.axes.ndim == 1:
            return self.gain * (self.axes * direction)
        return self.gain * dot(direction, self.axes)

    def reach(self, direction: Array) -> Array:
        """How far the set extends from its centre along `direction`, times that one's length."""
        return self.domain.support(self.pull(direction))

    def extent(self, size: Array) -> Array:
        """For each row of Φ, a bound on the summed sizes of the terms of Φ·move(u), for any u.

        `size` is |Φ|, entry by entry. A sum's rounding error is proportional to this bound.
        """
        if isinstance(self.stored_axes, Rows):
            return dot(size, jnp.abs(self.gain) * self.stored_axes.peaks)
        axes = jnp.abs(self.gain * self.axes)
        if axes.ndim == 1:
            return self.domain.extent(size * axes[None])
        return dot(size, self.domain.extent(axes))

    @property
    def peak(self) -> Array:
        """The largest magnitude among the axes."""
        stored = self.stored_axes
        # `extent` needs the coordinates' peaks too, so XLA makes one pass for both.
        return peak(stored.peaks if isinstance(stored, Rows) else stored)

    @property
    def terms(self) -> int:
        """How many terms each coordinate of `move` sums. Diagonal axes need no sum."""
        return self.axes.shape[1] if self.axes.ndim == 2 else 0


class Summands(NamedTuple):
    """The Minkowski sum of one or two sets about the origin, in as few lifts as possible.

    Two sets of one shape, such as two balls, sum to one set of that shape.

    Attributes:
        lifts: The summands that a solver sees.
        given: The sets that they stand for.
    """

    lifts: list[Lift]
    given: list[Lift]

    @classmethod
    def of(cls, lifts: Sequence[Lift]) -> "Summands":
        """From one or two lifts, whose gains are 1 or −1."""
        given = list(lifts)
        if len(given) == 2:
            first, second = given
            both_diagonal = first.axes.ndim == second.axes.ndim == 1
            if both_diagonal and first.domain.adds and first.domain == second.domain:
                # Such a domain is symmetric, so a gain of −1 does not change the set.
                merged = first._replace(stored_axes=first.axes + second.axes, gain=1.0)
                return cls([merged], given)
        return cls(list(given), given)

    def each(self, points: list[Array]) -> list[Array]:
        """A u for each of the `given` sets, from one for each of the `lifts`."""
        if len(self.lifts) == len(self.given):
            return points
        (merged,) = points
        return [lift.gain * merged for lift in self.given]


class LiftedSet:
    """A set as the kernels take it: a frozen dataclass that is a pytree, with a `lift`.

    Attributes:
        POSITIONS: The fields that change when the set is moved.
        UNITLESS: The fields that do not change when the set is scaled.
        BARRIER: Whether its domain has walls and caps, which the interior-point method needs.
    """

    POSITIONS: ClassVar[tuple[str, ...]] = ("center",)
    UNITLESS: ClassVar[tuple[str, ...]] = ()
    BARRIER: ClassVar[bool] = True

    @property
    def kind(self) -> type["LiftedSet"]:
        """The class by which a solver is chosen."""
        return type(self)

    @property
    def uncut(self) -> Any:
        """The set without any signal model. A kernel scales and lifts that, and calls `cut`."""
        return self

    def cut(self, lift: Lift) -> Lift:
        """The lift of this set, from that of `uncut` in any unit and about any origin."""
        return lift

    def check(self, name: str) -> int:
        """Refuse a malformed set, which errors call `name`, and return its dimension."""
        raise NotImplementedError

    def lift(self) -> Lift:
        """The set as an affine image of a domain. The kernels read nothing else of its shape."""
        raise NotImplementedError

    def valid(self) -> Array:
        """Whether the values are such as `check` asks for. This serves where they are traced."""
        return jnp.array(True)

    def is_absent(self) -> Array | bool:
        """Whether the caller has left the set without a point, as a mask can."""
        return False

    def with_derived_fields(self) -> Self:
        """The set with every field that `lift` needs. It is called with 64-bit types on."""
        return self

    def replaced(self, **fields: Any) -> Self:
        """A copy with these fields changed."""
        return replace(self, **fields)  # type: ignore[type-var]

    def lengths(self) -> dict[str, Any]:
        """The fields that scale with the set."""
        return {name: value for name, value in vars(self).items() if name not in self.UNITLESS}

    def first_position(self) -> Array:
        """A point that is given among the set's fields, such as a centre or a corner."""
        return jnp.atleast_2d(getattr(self, self.POSITIONS[0]))[0]

    def relative_to(self, origin: Array) -> Self:
        """The set less this point."""
        positions = {name: getattr(self, name) for name in self.POSITIONS}
        moved = {name: x - jnp.broadcast_to(origin, x.shape) for name, x in positions.items()}
        return self.replaced(**moved)

    def middle(self) -> Array:
        """The centre, with its derivative in the set's fields."""
        return self.lift().center

    def held_support(self, direction: Array, contact: Contact) -> Array:
        """A function with `support`'s derivative in the set's fields, given where it is attained.

        `support` itself has a kink whenever that place lies inside a flat face, as it often does at
        a solver's answer. Holding the place fixed picks the derivative that the margin has.

        Args:
            direction: Where the support function is taken.
            contact: Where it is attained.
        """
        lift = self.lift()
        return dot(direction, lift.center + lift.move(contact.u))

    def held_reach(self, direction: Array, contact: Contact) -> Array:
        """`held_support`, less its value at the centre.

        A subtraction would leave its rounding in the derivative, for a large growth to multiply.
        """
        at_origin = self.replaced(center=jnp.zeros_like(self.middle()))
        return at_origin.held_support(direction, contact)

    def grown_support(self, direction: Array, contact: Contact, growth: Array) -> Array:
        """`held_support`, once the set has grown about its centre by this factor."""
        return dot(direction, self.middle()) + growth * self.held_reach(direction, contact)

    @kernel
    def _checked_dtype(self, direction: Numbers) -> np.dtype:
        """That of the support function, once the set and the direction have been checked."""
        n = self.check(type(self).__name__)
        if shape_of(direction) != (n,):
            raise ValueError(f"direction must have shape {(n,)}, got {shape_of(direction)}")
        return float_dtype(self, direction)

    def support(self, direction: Numbers) -> Array:
        """The support function.

        Args:
            direction: A vector of the set's dimension.

        Returns:
            The largest ⟨direction, x⟩ over the points x of the set.
        """
        dtype = self._checked_dtype(direction)
        one = cast(self, dtype)
        vector = cast(direction, dtype)
        lift = one.lift()
        is_valid = one.valid() & every(jnp.isfinite(lift.center)) & every(jnp.isfinite(lift.axes))
        value = guarded(is_valid, _support, vector, one)
        value = jnp.where(one.is_absent(), -jnp.inf, value)
        return jnp.where(is_valid & every(jnp.isfinite(vector)), value, jnp.nan)


def _support(direction: Array, one: LiftedSet) -> Array:
    lift = one.lift()
    return dot(direction, lift.center) + lift.reach(direction)
