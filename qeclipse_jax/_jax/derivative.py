"""Derivatives of surrogates. τ has the first one of its surrogate, and a second is an error.

The surrogate holds the solver's answer fixed. That gives the right first derivative, by Danskin's
theorem. Its second derivative is wrong, since the answer moves too, and JAX would return it with
no warning.

A member of a batch that is invalid must not spoil the gradient of the others. Masking its result
sends a zero backward, but zero times NaN is NaN, which is then summed into whatever the members
share. So surrogates run inside `guarded`.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .tracing import Tree


def _refuse_derivative(*_: Any) -> NoReturn:
    raise TypeError(
        "a margin, a separation ratio, a clearance, a cover or a support that takes a search has "
        "only a first derivative, which holds the solver's answer fixed; for a second one, take "
        "finite differences of the gradient, or wrap the gradient in stop_gradient"
    )


# The identity, with a derivative that is an error. It is a primitive because a `custom_jvp` will
# not do: JAX 0.10 drops the rule of one inside the gradient of a scan.
_not_differentiable = Primitive("differentiable_once")
_not_differentiable.def_impl(lambda x: x)
_not_differentiable.def_abstract_eval(lambda x: x)
mlir.register_lowering(_not_differentiable, lambda _, x: [x])
batching.defvectorized(_not_differentiable)
ad.primitive_jvps[_not_differentiable] = _refuse_derivative


@jax.custom_jvp
def with_derivative(value: Array, surrogate: Array) -> Array:
    """`value`, with the first derivative of `surrogate`, or with 0 where it is NaN."""
    return value


@with_derivative.defjvp
def _first_derivative(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    value, surrogate = primals
    _, surrogate_tangent = tangents
    # This is always 1, but to JAX it depends on the surrogate. So whatever differentiates the
    # tangent must differentiate the primitive, which refuses.
    one = _not_differentiable.bind(jnp.where(False, surrogate, 1))
    tangent = jnp.where(jnp.isnan(value), 0, one * surrogate_tangent)
    return with_derivative(value, surrogate), tangent


@jax.custom_jvp
def with_tangent_of(value: Array, smooth: Array) -> Array:
    """`value`, with every derivative of `smooth`. Adding and subtracting that would round it."""
    return value


@with_tangent_of.defjvp
def _smooth_tangent(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return with_tangent_of(*primals), tangents[1]


def _zero_unless(keeps: Callable[[Array], Array], tree: Tree) -> Tree:
    """A selection passes no derivative to what it leaves out, not even a NaN."""

    def selected(x: Array) -> Array:
        return jnp.where(keeps(x), x, 0) if jnp.issubdtype(x.dtype, jnp.floating) else x

    return jax.tree.map(selected, tree)


def finite_part(tree: Tree) -> Tree:
    """The arrays, with zero for each entry that is not finite."""
    return _zero_unless(jnp.isfinite, tree)


def guarded(is_valid: Array, function: Callable[..., Tree], shared: Any, *others: Any) -> Tree:
    """`function(shared, *others)` if that `is_valid`. If not, it is 0, and so is its derivative.

    Args:
        is_valid: A boolean scalar.
        function: If the `others` are zero, its derivative in `shared` must be finite.
        shared: Such as Φ. It loses only the entries that are not finite, since a selection by
            `is_valid` would make `vmap` copy it for each member.
        *others: Pytrees of arrays, which are zero unless they are valid.
    """
    others = _zero_unless(lambda _: is_valid, others)
    return _zero_unless(lambda _: is_valid, function(finite_part(shared), *others))
