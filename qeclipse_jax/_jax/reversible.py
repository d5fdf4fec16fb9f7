"""A `while` loop with a reverse derivative, which JAX's own lacks.

JAX would have to keep every state, and their number is not known when it compiles. Here the way
back computes each state again, from the first one or from one more that it keeps.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .loops import varying
from .tracing import Tree

_STRIDE = 16  # steps between the states that may be kept


class _Numbered(NamedTuple):
    steps: Array
    state: Any


def plain_loop(
    is_pending: Callable[[Any, Tree], Array],
    step: Callable[[Any, Tree], Tree],
    fixed: Any,
    first: Tree,
) -> Tree:
    """Repeat `step(fixed, state)` while `is_pending(fixed, state)`. They read no other arrays."""
    return lax.while_loop(partial(is_pending, fixed), partial(step, fixed), varying(first, fixed))


reversible_loop = jax.custom_vjp(plain_loop, nondiff_argnums=(0, 1))


def _floats(tree: Any) -> Any:
    """With None for each leaf that can have no derivative."""
    return jax.tree.map(lambda x: x if jnp.issubdtype(x.dtype, jnp.floating) else None, tree)


def _where(condition: Array, chosen: Tree, other: Tree) -> Tree:
    return jax.tree.map(partial(jnp.where, condition), chosen, other)


def _forward(is_pending: Any, step: Any, fixed: Any, first: Any) -> tuple[Any, Any]:
    steps, last = plain_loop(
        lambda fixed, now: is_pending(fixed, now.state),
        lambda fixed, now: _Numbered(now.steps + 1, step(fixed, now.state)),
        fixed,
        _Numbered(jnp.int32(0), first),
    )
    return last, (fixed, first, steps)


def _backward(_is_pending: Any, step: Any, saved: Any, by_last: Any) -> tuple[Any, Any]:
    fixed, first, steps = saved
    start = _Numbered(jnp.int32(0), first)

    def advance(both: tuple[_Numbered, _Numbered]) -> tuple[_Numbered, _Numbered]:
        now, kept = both
        now = _Numbered(now.steps + 1, step(fixed, now.state))
        return now, _where(now.steps % _STRIDE == 0, now, kept)

    def step_back(done: Array, carried: tuple[_Numbered, Any, Any]) -> tuple[_Numbered, Any, Any]:
        kept, by_fixed, by_state = carried
        wanted = steps - 1 - done
        kept = _where(kept.steps <= wanted, kept, start)
        now, kept = lax.while_loop(lambda both: both[0].steps < wanted, advance, (kept, kept))
        _, pull_back = jax.vjp(lambda *arguments: _floats(step(*arguments)), fixed, now.state)
        more, by_state = _floats(pull_back(by_state))
        return kept, jax.tree.map(jnp.add, by_fixed, more), by_state

    zeros = jax.tree.map(jnp.zeros_like, _floats(fixed))
    carried = varying((start, zeros, _floats(by_last)), saved)
    _, by_fixed, by_first = lax.fori_loop(jnp.int32(0), steps, step_back, carried)
    return by_fixed, by_first


reversible_loop.defvjp(_forward, _backward)
