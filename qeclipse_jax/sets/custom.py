"""A user's own set: checked, and wrapped so that the kernels take it as they do a built-in one."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf, binary_scale, cast, dot, is_sequence, norm, shape_of
from .._core.checks import check_rank
from .._core.exact import as_given, widened
from .._core.subclasses import first_override
from .._jax.fingerprints import Fingerprint, traced_afresh
from .._jax.tracing import has_callback, node_types
from .base import ConvexSet, Lift, LiftedSet
from .domain import Contact, Domain
from .union import Union

_AXES_AT_ONCE = 32  # along which a set is measured together


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Projected(Domain):
    """A user's set, moved and scaled to be a domain: u stands for the point origin + unit·u.

    Attributes:
        whole: The user's set.
        origin: Its centre.
        unit: A power of two near its size.
        box: How far the domain extends from zero along each coordinate.
        dtype: The dtype in which the user's code runs.
    """

    whole: Any
    origin: Array
    unit: Array
    box: Array
    dtype: str = field(metadata={"static": True})

    def _call(self, method: str, x: Array) -> Array:
        """Run one of the user's methods in its dtype, and return the result in float64."""
        whole = cast(self.whole, np.dtype(self.dtype))
        x = x.astype(self.dtype)
        with jax.enable_x64(self.dtype == "float64"):
            result = jnp.asarray(getattr(whole, method)(x))
        return result.astype(jnp.float64)

    # Both methods turn 64-bit types on, since a solver that works in float32 has them off.

    def support(self, direction: Array) -> Array:
        with jax.enable_x64(True):
            # Users write support functions for directions of moderate, non-zero length.
            length = norm(direction.astype(jnp.float64))
            moderate = jnp.where(length > 0, direction / length, 1)
            reach = self._call("support", moderate) - dot(moderate, self.origin)
            return (length * reach / self.unit).astype(direction.dtype)

    def project(self, u: Array) -> Array:
        with jax.enable_x64(True):
            nearest = self._call("project", self.origin + self.unit * u)
            return ((nearest - self.origin) / self.unit).astype(u.dtype)

    def extent(self, sizes: Array) -> Array:
        return dot(sizes, self.box)

    def blur(self, sizes: Array) -> Array:
        """Twice the error that the manual allows a user's code, in units of the domain."""
        n = self.box.size
        relative_error = (n + 16) * float(np.finfo(self.dtype).eps)
        largest_coordinates = jnp.abs(self.origin) / self.unit + self.box
        return 2 * relative_error * dot(sizes, largest_coordinates)

    def narrowed(self, dtype: np.dtype) -> Self:
        return self  # `_call` rounds the set, and the origin must keep its digits


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Custom(LiftedSet):
    """A user's set as it was given. `with_derived_fields` fills in the last three fields.

    Attributes:
        whole: The user's set.
        dtype: The dtype in which its code runs.
        fingerprint: Of that code, so that a program serves only the code that it was made from.
        center: The set's centre.
        unit: A power of two near its size, or zero if it is the origin alone.
        domain: The set as a `Projected` domain.
    """

    whole: Any
    dtype: str = field(metadata={"static": True})
    fingerprint: Fingerprint = field(metadata={"static": True})
    center: Leaf = None
    unit: Leaf = None
    domain: Leaf = None
    UNITLESS: ClassVar[tuple[str, ...]] = ("whole", "dtype", "fingerprint", "domain")
    BARRIER: ClassVar[bool] = False

    def with_derived_fields(self) -> Self:
        """Find the set's size, from its support along each axis in both directions."""
        whole = widened(self.whole)
        dtype = self.dtype
        center = jnp.asarray(cast(whole, np.dtype(dtype)).center, jnp.float64)
        axes = jnp.arange(center.size)
        # `support` does not read the box, so the centre can stand in for it.
        unscaled = Projected(whole, origin=center, unit=jnp.ones(()), box=center, dtype=dtype)

        def reach_along(axis: Array) -> Array:
            both_ways = jnp.outer(jnp.array([1.0, -1.0]), axes == axis)
            return jax.vmap(unscaled.support)(both_ways).max()

        reaches = lax.map(reach_along, axes, batch_size=min(center.size, _AXES_AT_ONCE))
        box = jnp.maximum(reaches, 0)
        # A set so small that its own rounding hides it must not be taken for a point.
        size = box + np.finfo(dtype).eps * jnp.abs(center)
        unit = binary_scale(size)
        domain = Projected(whole, origin=center, unit=unit, box=box / unit, dtype=dtype)
        return self.replaced(center=center, unit=jnp.where(size.any(), unit, 0), domain=domain)

    def valid(self) -> Array:
        are_finite = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(self.domain)]
        return jnp.stack(are_finite).all()

    def lift(self) -> Lift:
        return Lift(self.center, jnp.full_like(self.center, self.unit), self.domain)

    def support(self, direction: Any) -> Array:
        return jnp.asarray(self.whole.support(direction))

    def middle(self) -> Array:
        return jnp.asarray(self.whole.center)

    def held_reach(self, direction: Array, contact: Contact) -> Array:
        return self.held_support(direction, contact) - dot(direction, self.middle())

    def held_support(self, direction: Array, contact: Contact) -> Array:
        # Pushed out along the normal, the point projects back on itself. That projection moves
        # with the set when the set's fields change, so it has the derivative that is wanted.
        point = contact.point
        normal = direction / jnp.fmax(norm(direction), 1e-30)
        width = self.whole.support(normal) + self.whole.support(-normal)
        set_size = jnp.nan_to_num(width) + norm(point - self.whole.center)
        # The second term keeps the push above the rounding of a point far from the origin.
        push = 0.1 * set_size + 1e-4 * norm(point)
        outside = lax.stop_gradient(point + push * normal)
        return dot(direction, self.whole.project(outside))


def _trace(given: Any, dtype: str, batch_axes: int) -> Any:
    """The jaxpr of all of a user's set's code."""

    def call_all(whole: Any) -> tuple[Array, Array, Array]:
        center = jnp.asarray(whole.center)
        x = center.astype(dtype)
        return whole.support(x), whole.project(x), center

    def stand_in(leaf: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape_of(leaf)[batch_axes:], dtype)

    with jax.enable_x64(dtype == "float64"), jax.numpy_dtype_promotion("standard"):
        trace, _ = traced_afresh(call_all, jax.tree.map(stand_in, given, is_leaf=is_sequence))
    return trace


def trace_of_set(given: Any, batch_axes: int = 0) -> tuple[str, Any]:
    """The dtype in which a user's set runs, and the jaxpr of its code in that dtype.

    Code that was written for float32 alone fails to trace in float64, or narrows its result.
    """
    with suppress(Exception):  # in float32 any real fault is raised again
        trace = _trace(given, "float64", batch_axes)
        has_x64 = jax.dtypes.canonicalize_dtype(float) == np.float64
        support, nearest, _ = trace.out_avals
        if support.dtype == nearest.dtype == np.float64 and (has_x64 or not has_callback(trace)):
            return "float64", trace
    return "float32", _trace(given, "float32", batch_axes)


def kind_of(given: ConvexSet) -> type[LiftedSet]:
    """The class of what `lifted` returns."""
    return given.kind if isinstance(given, LiftedSet) else Custom


def lifted(given: ConvexSet, batch_axes: int = 0) -> LiftedSet:
    """Any set as the kernels take it, exactly. Its leaves may have leading axes, over many sets."""
    if isinstance(given, LiftedSet):
        return as_given(given)
    dtype, trace = trace_of_set(given, batch_axes)
    return Custom(as_given(given), dtype, Fingerprint.of(trace, node_types(given)))


def _check_pytree(name: str, given: Any) -> None:
    is_opaque_to_jax = jax.tree_util.all_leaves([given])
    if is_opaque_to_jax:
        raise ValueError(
            f"{name} must be a pytree: make {type(given).__name__} a dataclass, and decorate it "
            "with jax.tree_util.register_dataclass"
        )


def _check_subclass(name: str, given: LiftedSet) -> None:
    """The kernels read only a set's `lift`, so they would answer for the class that wrote it."""
    kind = type(given)
    base = next(parent for parent in kind.__mro__ if "lift" in vars(parent))
    method = first_override(kind, base, ("support", "center"))
    if method is not None:
        raise ValueError(
            f"{name} is a {kind.__name__}, which overrides {method}, but it would be solved as a "
            f"plain {base.__name__}; write it as a class with no parent, and give it center, "
            "support and project"
        )
    _check_pytree(name, given)


def check_set(name: str, given: Any) -> int:
    """Refuse a malformed set, built in or a user's own, and return its dimension."""
    if isinstance(given, LiftedSet):
        inherits_lift = "lift" not in vars(type(given))
        if inherits_lift:
            _check_subclass(name, given)
        return given.check(name)

    if isinstance(given, Union):
        raise ValueError(
            f"{name} is a Union, but a convex set is needed here; pass its pieces one at a time"
        )
    missing = [part for part in ("center", "support", "project") if not hasattr(given, part)]
    if missing:
        raise ValueError(
            f"{name} must be a set, such as Ball or Hull, but this {type(given).__name__} has no "
            + ", no ".join(missing)
        )
    _check_pytree(name, given)
    (n,) = check_rank(f"{name}.center", given.center, 1)
    return n


def check_pair(a: ConvexSet, b: ConvexSet) -> int:
    """Refuse two sets that are malformed or differ in dimension, and return that dimension."""
    n = check_set("a", a)
    n_of_b = check_set("b", b)
    if n != n_of_b:
        raise ValueError(f"a has dimension {n}, but b has dimension {n_of_b}")
    return n
