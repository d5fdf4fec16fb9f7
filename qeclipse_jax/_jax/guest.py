"""How a public function behaves among a caller's own settings and libraries.

Every change of a setting here holds for one call on one thread, and is undone as that returns.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _wraps_an_array(node: Any) -> bool:
    """As Flax's `Param` does. A structured matrix could become an array too, but must not."""
    kind = type(node)
    is_array = isinstance(node, jax.Array | jax.core.Tracer)
    return hasattr(kind, "__jax_array__") and not hasattr(kind, "todense") and not is_array


def _unwrapped(tree: Any) -> Any:
    if not any(map(_wraps_an_array, jax.tree.leaves(tree, is_leaf=_wraps_an_array))):
        return tree

    def plain(node: Any) -> Any:
        return node.__jax_array__() if _wraps_an_array(node) else node

    return jax.tree.map(plain, tree, is_leaf=_wraps_an_array)


def kernel(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a public kernel. It gets plain arrays, and may move its own small ones.

    A direct call reads numbers to check them, and sends its tolerance to the device. The transfer
    guard is meant to catch the caller's transfers, and not those.
    """

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        arguments, keywords = _unwrapped((arguments, keywords))
        with jax.transfer_guard("allow"):
            return function(*arguments, **keywords)

    return call


def blanks_with_nan(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """For a kernel whose NaN means "no such point". Under `jax_debug_nans` it gives zeros there."""

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if not jax.debug_nans.value:
            return function(*arguments, **keywords)
        with jax.debug_nans(False):
            return jax.tree.map(jnp.nan_to_num, function(*arguments, **keywords))

    return call


@contextmanager
def on_its_own() -> Iterator[None]:
    """For work on the host, such as a sweep, which has its own devices and arrays.

    It leaves the caller's mesh, moves arrays freely, and may mark a missing number by NaN.
    """
    with (
        jax.set_mesh(None),
        jax.transfer_guard("allow"),
        jax.debug_nans(False),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield
