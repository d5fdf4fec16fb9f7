"""Loops and branches that behave under `vmap` and `shard_map`."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax

Tree = TypeVar("Tree")


def _varying_axes(x: Any) -> frozenset[Any]:
    return jax.typeof(x).manual_axis_type.varying


def varying(state: Tree, inputs: Any) -> Tree:
    """`state`, marked to vary over the same mesh axes as `inputs`.

    `shard_map` refuses a loop whose state starts the same on every device and then differs.
    """
    axes = frozenset().union(*map(_varying_axes, jax.tree.leaves(inputs)))

    def marked(x: Any) -> Any:
        missing = axes - _varying_axes(x)
        return lax.pcast(x, tuple(missing), to="varying") if missing else x

    return jax.tree.map(marked, state)


def when(needed: Array, compute: Callable[[Array], Tree], otherwise: Tree, inputs: Any) -> Tree:
    """`lax.cond`, but under vmap too it is skipped unless some entry needs it.

    `compute` is given `needed`, and must use it, or XLA lifts its work out and always does it.
    """
    start = varying((needed, otherwise), inputs)
    return lax.while_loop(lambda s: s[0], lambda s: (~s[0], compute(s[0])), start)[1]
