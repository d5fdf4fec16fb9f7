"""Kernels on arrays that are sharded over a mesh's explicit axes."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes, use_abstract_mesh

from .tracing import Tree


def axes_of(tree: Any) -> tuple[Any, ...]:
    """For each dimension of the first array, the explicit axes that it is sharded over."""
    first = jax.tree.leaves(tree)[0]
    return tuple(jax.typeof(first).sharding.spec)


def _explicit_mesh(arguments: Any) -> Any:
    """The mesh of the first array that has explicit axes, or None."""
    for array in jax.tree.leaves(arguments):
        mesh = jax.typeof(array).sharding.mesh
        if mesh.explicit_axes:
            return mesh
    return None


def left_to_xla(function: Callable[..., Tree], *result_axes: Any) -> Callable[..., Tree]:
    """`function`, with only its results' sharding stated, and the rest left to the compiler.

    With explicit axes, JAX works out each operation's sharding as it traces. It raises an error
    where that is ambiguous, as it is for a gather, or a product that sums over a sharded axis.
    """

    def call(*arguments: Any) -> Tree:
        mesh = _explicit_mesh(arguments)
        if mesh is None:
            return function(*arguments)
        sharding = NamedSharding(mesh, PartitionSpec(*result_axes))
        with use_abstract_mesh(mesh):
            return auto_axes(function, axes=mesh.explicit_axes, out_sharding=sharding)(*arguments)

    return call
