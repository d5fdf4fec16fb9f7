"""Kernels on arrays that are sharded over a mesh's explicit axes."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec, auto_axes, use_abstract_mesh

from .._core.arrays import Tree


def axes_of(tree: Any) -> tuple[Any, ...]:
    """For each dimension of the first array, the explicit axes that it is sharded over."""
    return tuple(jax.typeof(jax.tree.leaves(tree)[0]).sharding.spec)


def left_to_xla(function: Callable[..., Tree], *result: Any) -> Callable[..., Tree]:
    """`function`, with only its results' sharding stated. JAX cannot infer it through the loops."""

    def call(*arguments: Any) -> Tree:
        meshes = (jax.typeof(x).sharding.mesh for x in jax.tree.leaves(arguments))
        if (mesh := next((own for own in meshes if own.explicit_axes), None)) is None:
            return function(*arguments)
        sharding = NamedSharding(mesh, PartitionSpec(*result))
        with use_abstract_mesh(mesh):
            return auto_axes(function, axes=mesh.explicit_axes, out_sharding=sharding)(*arguments)

    return call
