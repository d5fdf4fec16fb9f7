"""The one derivative rule: τ has that of a surrogate, and a second derivative is an error."""

from typing import Any, NoReturn

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir


def _refuse(*_: Any) -> NoReturn:
    raise TypeError(
        "a margin or a clearance has only a first derivative, which holds the solver's answer "
        "fixed; for a second one, take finite differences of the gradient, or wrap the gradient "
        "in stop_gradient"
    )


# The identity. A custom_jvp would not do: JAX 0.10 drops its rule inside the gradient of a scan.
_once = Primitive("differentiable_once")
_once.def_impl(lambda x: x)
_once.def_abstract_eval(lambda x: x)
mlir.register_lowering(_once, lambda _, x: [x])
batching.defvectorized(_once)
ad.primitive_jvps[_once] = _refuse


@jax.custom_jvp
def with_derivative(value: Array, surrogate: Array) -> Array:
    """`value`, with the first derivative of `surrogate`."""
    return value


@with_derivative.defjvp
def _first(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    value, surrogate = primals
    one = _once.bind(jax.numpy.where(False, surrogate, 1))
    return with_derivative(value, surrogate), one * tangents[1]
