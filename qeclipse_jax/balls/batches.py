"""How the m of a grid are grouped, so that many of them share one piece of a program."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Tree
from ..solvers.gram.rows import Rows
from ..solvers.gram.schedule import suits_the_kernel

MOST_SOLVED_TOGETHER = 64  # problems, unless one m has more than that
_MOST_FUSED_TOGETHER = 256  # likewise, for the kernel, which keeps no state in memory
_MOST_MERGED_ROWS = 256


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class RowGroup:
    """Several m that are all solved with `size` rows, of which those from m on are not used."""

    size: int = field(metadata={"static": True})
    m: Array


class Batching(NamedTuple):
    """How the trials are run, which decides how their problems are best grouped."""

    vectorize: bool = False  # whether a `vmap` runs over trials
    pooled: bool = False  # whether only each grid point's least margin over that `vmap` is needed
    fused: bool = False  # whether the device has the fused kernel

    @property
    def most_together(self) -> int:
        return _MOST_FUSED_TOGETHER if self.fused else MOST_SOLVED_TOGETHER

    def regrouped(self, groups: Sequence[RowGroup], rows: Rows) -> list[RowGroup]:
        """For the kernel, the small m are merged into one group.

        It reads only the rows that are in use, so padding costs it little, and each size is slow to
        compile.
        """
        small = [group for group in groups if group.size <= _MOST_MERGED_ROWS]
        if not (self.fused and small and suits_the_kernel(rows.leading(small[-1].size))):
            return list(groups)
        merged = RowGroup(small[-1].size, jnp.concatenate([group.m for group in small]))
        return [merged, *groups[len(small) :]]


def in_batches_of_m(
    solve: Callable[[Any], Tree], over_m: Any, width: int, most_together: int
) -> Tree:
    """`solve(over_m)`, for so few m at a time that its memory is bounded.

    The first axis of every leaf of its argument, and of its result, is m. Each m has `width`
    problems.
    """
    count = len(jax.tree.leaves(over_m)[0])
    most_in_batch = max(1, most_together // width)
    batches = math.ceil(count / most_in_batch)
    if batches == 1:
        return solve(over_m)

    def split(x: Array) -> Array:
        """The last batch is filled up with copies of the first m."""
        padding = jnp.repeat(x[:1], -count % batches, axis=0)
        return jnp.concatenate([x, padding]).reshape(batches, -1, *x.shape[1:])

    results = lax.map(solve, jax.tree.map(split, over_m))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)
