"""A user's own set, wrapped so that the kernels can take it as they take a built-in one."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf, binary_scale, cast, dot, norm
from .._core.checks import check_rank
from .._core.exact import widened
from .._core.subclasses import first_override
from .base import ConvexSet, Lift, LiftedSet
from .domain import Domain


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Projected(Domain):
    """A user's set, less `origin` and in units of `unit`. Its code runs in `dtype`."""

    whole: Any
    origin: Array
    unit: Array
    box: Array  # how far it extends along each coordinate
    dtype: str = field(metadata={"static": True})

    def _call(self, method: str, x: Array) -> Array:
        whole, x = cast(self.whole, np.dtype(self.dtype)), x.astype(self.dtype)
        with jax.enable_x64(self.dtype == "float64"):
            result = jnp.asarray(getattr(whole, method)(x))
        return result.astype(jnp.float64)

    def support(self, direction: Array) -> Array:
        # Users write support functions for directions of moderate, non-zero length.
        size = norm(direction.astype(jnp.float64))
        d = jnp.where(size > 0, direction / size, 1)
        reach = self._call("support", d) - dot(d, self.origin)
        return (size * reach / self.unit).astype(direction.dtype)

    def project(self, u: Array) -> Array:
        nearest = self._call("project", self.origin + self.unit * u)
        return ((nearest - self.origin) / self.unit).astype(u.dtype)

    def extent(self, sizes: Array) -> Array:
        return dot(sizes, self.box)

    def blur(self, sizes: Array) -> Array:
        share = (self.box.size + 16) * float(np.finfo(self.dtype).eps)
        return 2 * share * dot(sizes, jnp.abs(self.origin) / self.unit + self.box)

    def narrowed(self, dtype: np.dtype) -> Self:
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Custom(LiftedSet):
    """A user's set as it was given. `measured` fills in the rest."""

    whole: Any
    x64: bool = field(metadata={"static": True})
    center: Leaf = None
    unit: Leaf = None
    domain: Leaf = None
    UNITLESS: ClassVar[tuple[str, ...]] = ("whole", "x64", "domain")
    BARRIER: ClassVar[bool] = False

    def measured(self) -> Self:
        whole = widened(self.whole)
        dtype = "float64" if self._runs_in_float64() else "float32"
        center = jnp.asarray(cast(whole, np.dtype(dtype)).center, jnp.float64)
        index = jnp.arange(center.size)
        plain = Projected(whole, center, jnp.ones(()), center, dtype)

        def side(axis: Array) -> Array:
            return jax.vmap(plain.support)(jnp.outer(jnp.array([1.0, -1.0]), index == axis)).max()

        box = jnp.maximum(lax.map(side, index, batch_size=min(center.size, 32)), 0)
        # A set that its own rounding hides is not a point.
        size = box + np.finfo(dtype).eps * jnp.abs(center)
        unit = binary_scale(size)
        domain = Projected(whole, center, unit, box / unit, dtype)
        return self.replaced(center=center, unit=jnp.where(size.any(), unit, 0), domain=domain)

    def valid(self) -> Array:
        return jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(self.domain)]).all()

    def lift(self) -> Lift:
        return Lift(self.center, jnp.full_like(self.center, self.unit), self.domain)

    def middle(self) -> Array:
        return jnp.asarray(self.whole.center)

    def held_support(self, direction: Array, u: Array, point: Array) -> Array:
        # Pushed out along the normal, the point projects back on itself, and follows the set.
        unit = direction / jnp.fmax(norm(direction), 1e-30)
        width = self.whole.support(unit) + self.whole.support(-unit)
        push = 0.1 * (jnp.nan_to_num(width) + norm(point - self.whole.center)) + 1e-4 * norm(point)
        return dot(direction, self.whole.project(lax.stop_gradient(point + push * unit)))

    def _runs_in_float64(self) -> bool:
        """Code that was written for float32 alone fails to trace, or narrows its result."""

        def both(one: Any) -> tuple[Array, Array]:
            x = jnp.asarray(one.center, jnp.float64)
            return one.support(x), one.project(x)

        try:
            jaxpr = jax.make_jaxpr(both)(widened(self.whole))
        except Exception:  # in float32 any real fault is raised again
            return False
        # A callback runs under the caller's setting.
        narrowed = "callback" in str(jaxpr) and not self.x64
        return all(result.dtype == jnp.float64 for result in jaxpr.out_avals) and not narrowed


def lifted(one: ConvexSet) -> LiftedSet:
    return (
        one
        if isinstance(one, LiftedSet)
        else Custom(one, bool(jax.config.values["jax_enable_x64"]))
    )


def _check_pytree(name: str, one: Any) -> None:
    if jax.tree_util.all_leaves([one]):
        raise ValueError(
            f"{name} must be a pytree: make {type(one).__name__} a dataclass, and decorate it with "
            "jax.tree_util.register_dataclass"
        )


def _check_subclass(name: str, one: LiftedSet) -> None:
    """The kernels read only a set's `lift`, so they would answer for the class that wrote it."""
    kind = type(one)
    base = next(parent for parent in kind.__mro__ if "lift" in vars(parent))
    method = first_override(kind, base, ("support", "center"))
    if method is not None:
        raise ValueError(
            f"{name} is a {kind.__name__}, which overrides {method}, but it would be solved as a "
            f"plain {base.__name__}; write it as a class with no parent, and give it center, "
            "support and project"
        )
    _check_pytree(name, one)


def check_set(name: str, one: Any) -> int:
    """Refuse a malformed set, and return its dimension."""
    if isinstance(one, LiftedSet):
        if "lift" not in vars(type(one)):
            _check_subclass(name, one)
        return one.check(name)
    kind = type(one).__name__
    if missing := [part for part in ("center", "support", "project") if not hasattr(one, part)]:
        raise ValueError(
            f"{name} must be a set, such as Ball or Hull, but this {kind} has no "
            + ", no ".join(missing)
        )
    _check_pytree(name, one)
    return check_rank(f"{name}.center", one.center, 1)[0]


def check_pair(a: ConvexSet, b: ConvexSet) -> int:
    n, other = check_set("a", a), check_set("b", b)
    if n != other:
        raise ValueError(f"a has dimension {n}, but b has dimension {other}")
    return n
