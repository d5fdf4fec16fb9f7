"""Float64 inside a program, whatever JAX's x64 setting is.

The proofs need float64, and the library may not change the caller's setting. `jax.enable_x64` alone
is not enough, because it holds only while a function is first traced. JAX traces some operations
again when it batches them, and others when it lowers them. By then the caller's setting is back,
and JAX narrows the numbers or fails. So the traced function is wrapped in a primitive of our own,
whose rules for batching and lowering turn 64-bit types on again.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from .batching import all_batched, batch_axes
from .rounding import as_stored
from .tracing import Tree, is_traced


def _evaluate(*leaves: Array, jaxpr: ClosedJaxpr) -> list[Array]:
    with jax.enable_x64(True):
        # Every proof runs inside `wide`, so this is the one way in and out for its numbers.
        results = jaxpr_as_fun(jaxpr)(*as_stored(leaves))
        return as_stored(results)


def _lower(context: Any, *leaves: Any, jaxpr: ClosedJaxpr) -> Any:
    with jax.enable_x64(True):
        if getattr(context, "dim_var_values", None):
            # Imported here, so that a JAX which changes what it leans on breaks nothing else.
            from .symbolic_sizes import with_64_bit_sizes

            context = with_64_bit_sizes(context)
        return mlir.lower_fun(_evaluate)(context, *leaves, jaxpr=jaxpr)


class _Wide(Primitive):
    def is_high(self, *types: Any, **params: Any) -> bool:
        """Whether JAX must expand this into simpler operations before it lowers the program.

        Since JAX 0.12 that is so of `einsum`, `searchsorted` and others, and by default of whatever
        holds one. `_lower` expands those itself, while 64-bit types are on.
        """
        return False


_wide = _Wide("wide")
_wide.multiple_results = True
_wide.def_impl(_evaluate)
_wide.def_effectful_abstract_eval(lambda *_, jaxpr: (jaxpr.out_avals, jaxpr.effects))
mlir.register_lowering(_wide, _lower)


def wide(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """`function`, run with 64-bit types on. It has no derivative."""

    def call(*arguments: Any) -> Tree:
        arguments = lax.stop_gradient(arguments)
        with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
            jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        unflatten = partial(jax.tree.unflatten, jax.tree.structure(shapes))

        # A user's set may close over tracers. A primitive cannot, so they become arguments.
        if is_traced(jaxpr.consts):
            with_constants = wide(partial(jax.core.eval_jaxpr, jaxpr.jaxpr))
            return unflatten(with_constants(jaxpr.consts, *jax.tree.leaves(arguments)))

        @custom_vmap
        def run(*arguments: Any) -> Tree:
            return unflatten(_wide.bind(*jax.tree.leaves(arguments), jaxpr=jaxpr))

        @run.def_vmap
        def run_batch(size: int, batched: list[Any], *arguments: Any) -> tuple[Tree, Any]:
            if size == 0:  # the solvers' own rules for a batch assume that it has an entry
                results = jax.tree.map(lambda x: jnp.zeros((0, *x.shape), x.dtype), shapes)
            else:
                results = wide(jax.vmap(function, batch_axes(batched)))(*arguments)
            return results, all_batched(results)

        return run(*arguments)

    return call
