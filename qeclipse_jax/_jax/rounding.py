"""Keep XLA from computing with other numbers than the ones that the program names.

XLA rewrites across operations. On a GPU it folds a narrowing and the widening after it into
nothing, so the rounding between them is lost. On any device it regroups sums and products of
constants. A proof about an array needs one value of it, and that must be the value which the
caller would get back. `tests/rehearsal` fails without this module.
"""

import jax
from jax import lax

from .tracing import Tree


def as_stored(tree: Tree) -> Tree:
    """The same arrays, as they would be in memory: no rewrite sees how they were computed."""
    return jax.tree.map(lax.optimization_barrier, tree)
