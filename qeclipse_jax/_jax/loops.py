"""Loops and branches that behave under `vmap` and `shard_map`."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax

from .tracing import Tree


def _varying_axes(x: Any) -> frozenset[Any]:
    """The mesh axes along which `x` differs between devices. It is empty outside `shard_map`."""
    return jax.typeof(x).manual_axis_type.varying


def varying(state: Tree, inputs: Any) -> Tree:
    """A loop's first `state`, marked to vary over the same mesh axes as the loop's `inputs`.

    `shard_map` refuses a loop whose state starts the same on every device and then differs.
    """
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves(inputs)))

    def marked(x: Any) -> Any:
        missing = axes - _varying_axes(x)
        return lax.pcast(x, tuple(missing), to="varying") if missing else x

    return jax.tree.map(marked, state)


def when(needed: Array, compute: Callable[[Array], Tree], otherwise: Tree, inputs: Any) -> Tree:
    """Like `lax.cond`, but under `vmap` too the work is skipped unless some entry needs it.

    `vmap` turns a `cond` into a selection, which always runs both sides. So this is a loop that
    runs once or not at all.

    Args:
        needed: A boolean scalar.
        compute: Gives the result where `needed` is true. It is passed `needed`, and must use it.
            Otherwise XLA lifts its work out of the loop, and always does it.
        otherwise: The result where `needed` is false.
        inputs: The arrays that `compute` reads, for `varying`.
    """

    def is_pending(state: tuple[Array, Tree]) -> Array:
        pending, _ = state
        return pending

    def run_once(state: tuple[Array, Tree]) -> tuple[Array, Tree]:
        pending, _ = state
        return ~pending, compute(pending)

    start = varying((needed, otherwise), inputs)
    _, result = lax.while_loop(is_pending, run_once, start)
    return result
