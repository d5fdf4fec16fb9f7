"""How the m of a grid are grouped, so that many of them share one piece of a program."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Tree

MOST_SOLVED_TOGETHER = 64  # problems, unless one m has more than that


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RowGroup:
    """Several m that are all solved with `size` rows, of which those from m on are not used."""

    size: int = field(metadata={"static": True})
    m: Array


def in_batches(solve: Callable[[Any], Tree], over_m: Any, problems_for_each_m: int) -> Tree:
    """`solve(over_m)`, for so few m at a time that its memory is bounded.

    The first axis of every leaf of its argument, and of its result, is m.
    """
    count = len(jax.tree.leaves(over_m)[0])
    most_in_batch = max(1, MOST_SOLVED_TOGETHER // problems_for_each_m)
    batches = math.ceil(count / most_in_batch)
    if batches == 1:
        return solve(over_m)

    def split(x: Array) -> Array:
        """The last batch is filled up with copies of the first m."""
        padding = jnp.repeat(x[:1], -count % batches, axis=0)
        return jnp.concatenate([x, padding]).reshape(batches, -1, *x.shape[1:])

    results = lax.map(solve, jax.tree.map(split, over_m))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)
