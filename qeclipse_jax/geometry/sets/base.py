"""What a convex set offers its users, and the form in which the solvers see it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax.numpy as jnp
from jax import Array

from ..._core.arrays import Numbers, cast, dot, float_dtype, shape_of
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

    def move_noise(self, u: Array) -> Array:
        """The size of the rounding errors of `move`, in units of eps: a root sum of squares."""
        if self.axes.ndim == 1:
            return jnp.abs(self.move(u))
        return jnp.linalg.norm(self.axes * (self.gain * u)[None], axis=1)

    def reach_noise(self, sizes: Array) -> Array:
        """The same for `reach`, along a direction whose entries have about these sizes."""
        noise = self._replace(axes=self.axes.T).move_noise(sizes)
        return jnp.abs(self.domain.support(noise)) + jnp.abs(self.domain.support(-noise))


class LiftedSet:
    """A set whose `lift` has a domain that the interior-point method knows."""

    POSITIONS: ClassVar[tuple[str, ...]] = ("center",)  # the fields that move with the set

    def check(self, name: str) -> int:
        """Refuse a malformed set, and return its dimension."""
        raise NotImplementedError

    def lift(self) -> Lift:
        raise NotImplementedError

    def valid(self) -> Array:
        """What `check` asks of the values, for those that are traced."""
        return jnp.array(True)

    def moved(self, change: Callable[[Any], Any]) -> Self:
        moved = {name: change(getattr(self, name)) for name in self.POSITIONS}
        return replace(self, **moved)  # type: ignore[type-var]

    def support(self, direction: Numbers) -> Array:
        """The largest ⟨direction, x⟩ over the set."""
        dtype = float_dtype(self, direction)
        lift, d = cast(self, dtype).lift(), cast(direction, dtype)
        if shape_of(d) != lift.center.shape:
            raise ValueError(f"direction must have shape {lift.center.shape}, got {d.shape}")
        return dot(d, lift.center) + lift.reach(d)
