"""The program that runs a chunk of trials: how it is built, compiled and kept."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from .._core.arrays import Leaf
from .._jax import cuda
from .._jax.exported import traced_once
from .._jax.loops import varying
from .._jax.options import compiler_options
from .._jax.programs import PROGRAMS, while_compiling
from .._jax.tracing import node_types
from ..sensors.ensembles import ENSEMBLES
from ..solvers.builtin import built_in_name
from ..trials.inputs import TrialInputs
from ..trials.observables import Observable
from ..trials.projection import project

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
    # Where `is_trial` is NumPy's, the length of this loop is known, so it has a derivative.
    count = chunk.is_trial.sum(dtype=np.int32)
    return lax.fori_loop(np.int32(0), count, record, varying(blank, inputs))


def on_each_device(devices: Sequence[Any], *axes: str) -> jax.sharding.Sharding:
    """The sharding of an array that every device holds whole, or that is cut along `axes`."""
    if len(devices) == 1:
        return jax.sharding.make_single_device_sharding(devices[0])
    return NamedSharding(_mesh(devices), PartitionSpec(*axes))


def _mesh(devices: Sequence[Any]) -> Mesh:
    return Mesh(np.array(devices), (_TRIALS,), axis_types=(AxisType.Auto,))


class ChunkProgram(NamedTuple):
    """A compiled `run_chunk`."""

    compiled: Any
    is_fused: bool  # whether it holds the fused kernel

    def __call__(self, inputs: TrialInputs, chunk: Chunk) -> Any:
        return self.compiled(*chunk, *jax.tree.leaves(inputs))


def compile_chunk(
    observable: Observable, inputs: TrialInputs, length: int, devices: Sequence[Any]
) -> ChunkProgram:
    """`run_chunk` on all the devices at once, with room for `length` trials on each.

    It is one program, so it is traced and compiled once however many they are. They never talk to
    one another. It serves any inputs of the same shapes.
    """
    leaves, structure = jax.tree.flatten(inputs)
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    options = tuple(compiler_options(devices[0].platform).items())
    with _compiling:
        return PROGRAMS.kept(
            _compiled, observable, tuple(devices), structure, types, length, options
        )


def _compiled(
    observable: Observable, devices: Any, structure: Any, types: Any, length: int, options: Any
) -> ChunkProgram:
    """`structure` has the static fields of the inputs."""

    def run(numbers: Array, is_trial: Array, *leaves: Array) -> Any:
        inputs = jax.tree.unflatten(structure, leaves)
        with cuda.traced_for_the_card() if inputs.fused else nullcontext():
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
    inputs = jax.tree.unflatten(structure, own_shapes[2:])
    name = _name_on_disk(observable, inputs)
    with while_compiling.get()():
        function = run if name is None else traced_once(run, own_shapes, devices[0], name)
        if len(devices) > 1:
            cut = PartitionSpec(_TRIALS)
            specs = cut, cut, *[PartitionSpec()] * len(types)
            function = jax.shard_map(
                function, mesh=_mesh(devices), in_specs=specs, out_specs=cut, check_vma=False
            )
        lowered = jax.jit(function).lower(*shapes_for(devices))
        is_fused = inputs.fused and cuda.holds_a_kernel(lowered)
        return ChunkProgram(lowered.compile(dict(options)), is_fused)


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
        and all(map(_is_defined_here, node_types(inputs)))
    )
    triton = cuda.triton_versions() if inputs.fused else None
    return repr((observable.__name__, solver_name, structure, triton)) if is_ours else None


def _is_defined_here(thing: Any) -> bool:
    return thing.__module__.startswith(("builtins", "qeclipse_jax."))
