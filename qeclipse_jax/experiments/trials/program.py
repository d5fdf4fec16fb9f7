"""The program that runs a chunk of trials: how it is built, compiled and kept."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ..._core.arrays import Leaf, padded_rows
from ..._jax.exported import traced_once
from ..._jax.options import compiler_options
from ..._jax.programs import while_compiling
from ...balls import lazy
from ...balls.nearest import BLOCK, SCREENED_TOGETHER
from ...ensembles import ENSEMBLES
from ...ensembles.base import BuiltInEnsemble
from ...sets.classes import Classes
from ...solvers.builtin import built_in_name
from .drawing import MOST_REVEALED_AT_ONCE
from .inputs import TrialInputs
from .observables import Observable
from .projection import project

_TRIALS = "trials"  # the axis along which a chunk is cut among devices
_compiling = threading.Lock()  # so that threads which need one program compile it once


class Chunk(NamedTuple):
    """The numbers of some trials, padded to the length that a program has room for."""

    numbers: Leaf
    is_trial: Leaf  # false for the padding, which comes last

    @classmethod
    def of(cls, trials: Sequence[int], length: int, devices: int = 1) -> "Chunk":
        """With room for `length` trials on each of the devices, one device's after another's."""
        # The padding repeats the last trial, since any other could hold a pooled smallest margin.
        numbers = np.full(devices * length, trials[-1], np.uint32)
        is_trial = np.zeros(devices * length, bool)
        places = cls.places(len(trials), length, devices)
        numbers[places] = trials
        is_trial[places] = True
        return cls(numbers, is_trial)

    @staticmethod
    def places(count: int, length: int, devices: int) -> np.ndarray:
        """Where each of so many trials lies in a chunk. They are dealt to the devices in turn."""
        turn, device = np.divmod(np.arange(count), devices)
        return device * length + turn


def run_chunk(observable: Observable, inputs: TrialInputs, chunk: Chunk) -> Any:
    """The results of a chunk's trials, stacked. Those of the padding mean nothing."""

    @jax.jit  # so that it is traced once, though the loop below also asks for its shapes
    def observe(number: Array) -> Any:
        return observable(inputs, project(inputs, number))

    if inputs.vectorize:
        return jax.vmap(observe)(chunk.numbers)

    def record(index: Array, stacked: Any) -> Any:
        results = observe(chunk.numbers[index])
        return jax.tree.map(lambda every, one: every.at[index].set(one), stacked, results)

    length = len(chunk.numbers)
    shapes = jax.eval_shape(observe, chunk.numbers[0])
    blank = jax.tree.map(lambda one: jnp.zeros((length, *one.shape), one.dtype), shapes)
    count = chunk.is_trial.sum(dtype=jnp.int32)
    return lax.fori_loop(jnp.zeros_like(count), count, record, blank)


def on_each_device(devices: Sequence[Any], *axes: str) -> jax.sharding.Sharding:
    """The sharding of an array that every device holds whole, or that is cut along `axes`."""
    if len(devices) == 1:
        return jax.sharding.make_single_device_sharding(devices[0])
    return NamedSharding(_mesh(devices), PartitionSpec(*axes))


def _mesh(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), (_TRIALS,), axis_types=(AxisType.Auto,))


def compile_chunk(
    observable: Observable, inputs: TrialInputs, length: int, devices: Sequence[Any]
) -> Callable[[TrialInputs, Chunk], Any]:
    """`run_chunk` on all the devices at once, with room for `length` trials on each.

    It is one program, so it is traced and compiled once however many they are. They never talk to
    one another. It serves any inputs of the same shapes.
    """
    leaves, structure = jax.tree.flatten(inputs)
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    options = tuple(compiler_options(devices[0].platform).items())
    with _compiling:
        program = _compiled(observable, tuple(devices), structure, types, length, options)
    return lambda inputs, chunk: program(*chunk, *jax.tree.leaves(inputs))


@lru_cache(maxsize=16)
def _compiled(
    observable: Observable, devices: Any, structure: Any, types: Any, length: int, options: Any
) -> Any:
    """A function of the leaves of a chunk and of the inputs. `structure` has the static fields."""

    def run(numbers: Array, is_trial: Array, *leaves: Array) -> Any:
        inputs = jax.tree.unflatten(structure, leaves)
        return run_chunk(observable, inputs, Chunk(numbers, is_trial))

    def shapes_for(devices: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
        whole = on_each_device(devices)
        cut = on_each_device(devices, _TRIALS)
        chunk = Chunk.of([0], length, len(devices))
        return [
            *(jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=cut) for x in chunk),
            *(jax.ShapeDtypeStruct(shape, dtype, sharding=whole) for shape, dtype in types),
        ]

    own_shapes = shapes_for(devices[:1])
    name = _name_on_disk(observable, jax.tree.unflatten(structure, own_shapes[2:]))
    with while_compiling.get()():
        function = run if name is None else traced_once(run, own_shapes, devices[0], name)
        if len(devices) > 1:
            cut = PartitionSpec(_TRIALS)
            specs = cut, cut, *[PartitionSpec()] * len(types)
            function = jax.shard_map(
                function, mesh=_mesh(devices), in_specs=specs, out_specs=cut, check_vma=False
            )
        return jax.jit(function).lower(*shapes_for(devices)).compile(dict(options))


def _name_on_disk(observable: Observable, inputs: TrialInputs) -> str | None:
    """A name by which another process can find the traced program, if that is safe.

    It is not if any of a user's code takes part, since that may have changed in the meantime.
    """
    structure = jax.tree.structure(inputs)
    solver_name = built_in_name(inputs.solver)
    is_ours = (
        solver_name is not None
        and inputs.measure is None
        and type(inputs.law.ensemble) in ENSEMBLES.values()
        and _is_defined_here(observable)
        and _holds_only_our_classes(structure)
    )
    return repr((observable.__name__, solver_name, structure)) if is_ours else None


def _is_defined_here(thing: Any) -> bool:
    return thing.__module__.startswith(("builtins", "qeclipse_jax."))


def _holds_only_our_classes(structure: Any) -> bool:
    if structure.node_data() is None:  # a leaf
        return True
    kind, _ = structure.node_data()
    return _is_defined_here(kind) and all(map(_holds_only_our_classes, structure.children()))


def working_bytes(inputs: TrialInputs) -> int:
    """A generous count of the memory that one trial needs while it runs."""
    rows = inputs.padding.most_rows
    columns = inputs.law.columns(rows)
    sigma_count = inputs.sigma_count or len(inputs.deltas)  # a transition has a solve for each δ
    margin_count = len(inputs.m) * sigma_count

    law = inputs.law
    if law.sampler == "lazy" and rows > MOST_REVEALED_AT_ONCE:
        return lazy.working_bytes(padded_rows(rows), law.n, inputs.dtype)
    vectors = 32 * rows + 10 * columns  # of one solve, and of its proof
    if law.is_unformed:
        assert isinstance(law.ensemble, BuiltInEnsemble)
        numbers = 4 * (law.ensemble.operator_numbers(rows, columns) or 0)
        numbers += sigma_count * vectors
    else:
        numbers = 10 * rows * columns  # Φ, its random bits, and its copies in float64
        numbers += 2 * rows**2 if rows <= 2 * columns else 0  # the Gram matrix
        numbers += max(sigma_count, 64) * vectors
    numbers += 8 * margin_count  # the results
    are_many = isinstance(inputs.classes, Classes)
    on_engine = inputs.solver.shares_gram
    if on_engine and are_many:
        # In float64: each ball's image and spread, a batch of pairs, and a block's lower bounds.
        (stack,) = inputs.classes.stacks
        numbers += 2 * (2 * len(stack.owners) + 16 * SCREENED_TOGETHER) * rows
        numbers += 2 * (4 * SCREENED_TOGETHER * columns + 4 * BLOCK * sigma_count)
    if not on_engine or (are_many and inputs.effort is not None):
        # Each σ has a problem of its own, with this many unknowns.
        leaves = jax.tree.leaves(inputs.classes)
        unknowns = 2 * columns + sum(max(leaf.shape[1:], default=0) for leaf in leaves)
        numbers += 8 * sum(leaf.size for leaf in leaves)
        numbers += sigma_count * (8 * rows * (unknowns + rows) + 60 * unknowns)
        if are_many:
            numbers += 16 * sigma_count * inputs.classes.pair_count  # each pair's bound and order
    if are_many:
        numbers += 2 * margin_count * (1 + len(inputs.deltas))  # the pairs at fault
    if inputs.effort is not None:
        numbers += 7 * rows**2 + 2400 * rows  # the search's matrices, and its tree
        numbers += margin_count * len(inputs.deltas)  # the verdicts
    size = numbers * inputs.dtype.itemsize
    if inputs.measure is not None:
        # XLA is free to run the measures of all m side by side.
        size += sum(trace.peak_bytes() for trace in inputs.measure.traces)
    return size
