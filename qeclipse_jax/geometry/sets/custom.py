"""Any set, built in or a user's own, checked and lifted."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._core.arrays import binary_scale, dot, norm
from ..._core.checks import check_rank
from .base import ConvexSet, Lift, LiftedSet
from .domain import Domain


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Projected(Domain):
    """A user's set, less `origin` and in units of `unit`. It has no walls or caps."""

    whole: Any
    origin: Array
    unit: Array

    def support(self, direction: Array) -> Array:
        # Users write support functions for directions of moderate, non-zero length.
        size = norm(direction)
        d = jnp.where(size > 0, direction / size, 1)
        reach = self.whole.support(d) - dot(d, self.origin)
        return (size * reach / self.unit).astype(d.dtype)

    def project(self, u: Array) -> Array:
        nearest = self.whole.project(self.origin + self.unit * u)
        return ((nearest - self.origin) / self.unit).astype(u.dtype)

    def value_at(self, u: Array, direction: Array) -> Array:
        # A point pushed out along the normal projects back on u, and follows the set as it changes.
        outside = lax.stop_gradient(u + 0.1 * direction / jnp.fmax(norm(direction), 1e-30))
        fixed = lax.stop_gradient(direction)
        return super().value_at(u, direction - fixed) + dot(fixed, self.project(outside))


def check_set(name: str, one: Any) -> int:
    """Refuse a malformed set, and return its dimension."""
    if isinstance(one, LiftedSet):
        return one.check(name)
    kind = type(one).__name__
    if missing := [part for part in ("center", "support", "project") if not hasattr(one, part)]:
        raise ValueError(
            f"{name} must be a set, such as Ball or Hull, but this {kind} has no "
            + ", no ".join(missing)
        )
    if jax.tree_util.all_leaves([one]):
        raise ValueError(
            f"{name} must be a pytree: make {kind} a dataclass, and decorate it with "
            "jax.tree_util.register_dataclass"
        )
    return check_rank(f"{name}.center", one.center, 1)[0]


def check_pair(a: ConvexSet, b: ConvexSet) -> int:
    n, other = check_set("a", a), check_set("b", b)
    if n != other:
        raise ValueError(f"a has dimension {n}, but b has dimension {other}")
    return n


def lift_of(one: ConvexSet, dtype: Any) -> Lift:
    if isinstance(one, LiftedSet):
        return one.lift()
    center = lax.stop_gradient(jnp.asarray(one.center, dtype))
    waves = jnp.cos(jnp.outer(jnp.arange(4, dtype=dtype), jnp.arange(center.size, dtype=dtype)))
    probes = jnp.concatenate([waves, -waves])
    reach = jax.vmap(Projected(one, center, jnp.ones((), dtype)).support)(probes)
    unit = binary_scale(reach / jax.vmap(norm)(probes))
    return Lift(center, jnp.full_like(center, unit), Projected(one, center, unit))


def is_valid(one: ConvexSet) -> Array:
    finite = jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(one)]).all()
    return finite & (one.valid() if isinstance(one, LiftedSet) else True)
