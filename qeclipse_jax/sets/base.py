"""What a convex set offers its users, and the form in which the solvers see it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array

from .._core.arrays import Numbers, cast, dot, float_dtype, shape_of
from .domain import Domain


class ConvexSet(Protocol):
    """A closed, bounded, convex set that is a JAX pytree of floats.

    A set of your own also needs `project(point)`, which returns its point nearest to `point`.
    """

    @property
    def center(self) -> Any:
        """Any point of the set. The tolerance is relative to the difference of the centres."""

    def support(self, direction: Any, /) -> Array:
        """The largest ⟨direction, x⟩ over the set."""


class Lift(NamedTuple):
    """The set center + gain·axes·u, for u in a domain of about unit size."""

    center: Array
    axes: Array  # (n, k), or (n,) for a diagonal matrix
    domain: Domain
    gain: Array | float = 1.0  # kept apart, so that mirroring or rescaling copies no matrix

    def move(self, u: Array) -> Array:
        return self.gain * (self.axes * u if self.axes.ndim == 1 else dot(self.axes, u))

    def pull(self, direction: Array) -> Array:
        """The transpose of `move`."""
        axes = self.axes
        return self.gain * (axes * direction if axes.ndim == 1 else dot(direction, axes))

    def reach(self, direction: Array) -> Array:
        """How far the set extends from its centre, times the length of `direction`."""
        return self.domain.support(self.pull(direction))

    def extent(self, size: Array) -> Array:
        """Given |Φ|: for each row, a bound on the summed sizes of Φ·move(u)'s terms, for any u."""
        axes = jnp.abs(self.gain * self.axes)
        if axes.ndim == 1:
            return self.domain.extent(size * axes[None])
        return dot(size, self.domain.extent(axes))

    @property
    def terms(self) -> int:
        """Of a sum over u, where that is not one over the coordinates."""
        return self.axes.shape[1] if self.axes.ndim == 2 else 0


class Summands(NamedTuple):
    """A sum of sets, in as few lifts as possible. Two of one shape, such as balls, make one."""

    lifts: list[Lift]
    given: list[Lift]

    @classmethod
    def of(cls, lifts: Sequence[Lift]) -> "Summands":
        first, last = lifts[0], lifts[-1]
        diagonal = first.axes.ndim == last.axes.ndim == 1
        if len(lifts) == 2 and diagonal and first.domain.adds and first.domain == last.domain:
            return cls([first._replace(axes=first.axes + last.axes, gain=1.0)], [*lifts])
        return cls([*lifts], [*lifts])

    def each(self, points: list[Array]) -> list[Array]:
        """A u for each of the given sets, from one for each of `lifts`."""
        if len(self.lifts) == len(self.given):
            return points
        return [lift.gain * points[0] for lift in self.given]


class LiftedSet:
    """A set as the kernels take it: a frozen dataclass that is a pytree, with a `lift`."""

    POSITIONS: ClassVar[tuple[str, ...]] = ("center",)  # the fields that move with the set
    UNITLESS: ClassVar[tuple[str, ...]] = ()  # and those that do not scale with it
    BARRIER: ClassVar[bool] = True  # whether its domain has walls and caps for the interior method

    def check(self, name: str) -> int:
        """Refuse a malformed set, and return its dimension."""
        raise NotImplementedError

    def lift(self) -> Lift:
        raise NotImplementedError

    def valid(self) -> Array:
        """What `check` asks of the values, for those that are traced."""
        return jnp.array(True)

    def measured(self) -> Self:
        """The set with every field that `lift` needs. It is called with 64-bit types on."""
        return self

    def replaced(self, **fields: Any) -> Self:
        return replace(self, **fields)  # type: ignore[type-var]

    def middle(self) -> Array:
        """The centre, with its derivative in the set's fields."""
        return self.lift().center

    def held_support(self, direction: Array, u: Array, point: Array) -> Array:
        """A function with `support`'s derivative in the set's fields, given where it is attained.

        `support` itself has a kink whenever that `point`, which is at `u`, lies inside a flat face.
        """
        lift = self.lift()
        return dot(direction, lift.center + lift.move(u))

    def support(self, direction: Numbers) -> Array:
        """The largest ⟨direction, x⟩ over the set."""
        self.check(type(self).__name__)
        dtype = float_dtype(self, direction)
        lift, d = cast(self, dtype).lift(), cast(direction, dtype)
        if shape_of(d) != lift.center.shape:
            raise ValueError(f"direction must have shape {lift.center.shape}, got {d.shape}")
        return dot(d, lift.center) + lift.reach(d)
