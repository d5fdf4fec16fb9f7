"""Tell traced values from concrete ones, and compute with concrete ones during a trace."""

from contextlib import AbstractContextManager
from typing import Any, TypeVar

import jax
import numpy as np

Tree = TypeVar("Tree")  # any pytree


def is_traced(tree: Any) -> bool:
    """Whether any leaf is a tracer, whose value is not known yet."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def node_types(tree: Any) -> tuple[type, ...]:
    """The type of every node of a pytree, from the root down.

    In JAX 0.10, the structures of two dataclasses with equal numbers of fields compare equal. So
    a comparison of structures must include these types. So must the static part of an argument
    that may hold a user's class, or `jit` could run the program of one class for another.
    """

    def types_in(structure: Any) -> list[type]:
        if structure.node_data() is None:  # a leaf
            return []
        kind, _ = structure.node_data()
        return [kind, *(inner for child in structure.children() for inner in types_in(child))]

    return tuple(types_in(jax.tree.structure(tree)))


def outside_trace() -> AbstractContextManager[None]:
    """A context in which operations on concrete arrays run at once, even inside a `jit`.

    Without it they would join the caller's trace, and their results could not be read.
    `jax.ensure_compile_time_eval` will not do. It also reaches into any `jit` that is called
    inside it, and runs parts of that program one operation at a time, which may round otherwise.
    """
    return jax.core.eval_context()


def has_callback(jaxpr: Any) -> bool:
    """Whether a traced function calls back into Python, at any depth.

    A callback runs under the caller's x64 setting, even inside `wide`, so it may narrow its
    numbers. JAX has no public way to ask, but each such primitive has the word in its name.
    """
    return "callback" in str(jaxpr)


def eager_device(arguments: Any) -> Any:
    """JAX's default device, if a call with these arguments would run there at once.

    It is None in a trace, in a mesh, and if an argument lies on other devices.
    """
    in_mesh = bool(jax.sharding.get_abstract_mesh().shape)
    if is_traced(arguments) or in_mesh:
        return None

    # The arguments may be concrete though the call is under `jit`. JAX has no public way to ask,
    # but there even a constant comes back from `device_put` as a tracer.
    probe = jax.device_put(np.int8(0))
    if is_traced(probe):
        return None

    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]
    if any(array.devices() != {probe.device} for array in arrays):
        return None
    return probe.device
