"""The program that runs a chunk of trials: how it is built, compiled and kept."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import Leaf
from ..._jax.exported import traced_once
from ..._jax.options import compiler_options
from ..._jax.programs import while_compiling
from ...ensembles import ENSEMBLES
from ...margins.ball_pairs import BLOCK, SCREENED_TOGETHER
from ...sets.classes import Classes
from ...solvers.builtin import built_in_name
from .inputs import TrialInputs
from .observables import Observable
from .projection import project

_compiling = threading.Lock()  # so that threads which need one program compile it once


class Chunk(NamedTuple):
    """The numbers of some trials, padded to the length that a program has room for."""

    numbers: Leaf
    trials: Leaf  # how many of the numbers are not padding

    @classmethod
    def of(cls, trials: Sequence[int], length: int) -> "Chunk":
        # The padding repeats the last trial, since any other could hold a pooled smallest margin.
        numbers = np.full(length, trials[-1], np.uint32)
        numbers[: len(trials)] = trials
        return cls(numbers, np.array(len(trials), np.int32))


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
    return lax.fori_loop(jnp.zeros_like(chunk.trials), chunk.trials, record, blank)


def compile_chunk(
    observable: Observable, inputs: TrialInputs, length: int, device: Any
) -> Callable[[TrialInputs, Chunk], Any]:
    """`run_chunk` on a device, for chunks of this length and any inputs of the same shapes."""
    leaves, structure = jax.tree.flatten((inputs, Chunk.of([0], length)))
    types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    options = tuple(compiler_options(device.platform).items())
    with _compiling:
        program = _compiled(observable, device, structure, types, options)
    return lambda inputs, chunk: program(*jax.tree.leaves((inputs, chunk)))


@lru_cache(maxsize=16)
def _compiled(observable: Observable, device: Any, structure: Any, types: Any, options: Any) -> Any:
    """A function of the leaves of (inputs, chunk). `structure` holds the static fields."""
    sharding = jax.sharding.make_single_device_sharding(device)
    shapes = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in types]

    def chunk(*leaves: Array) -> Any:
        return run_chunk(observable, *jax.tree.unflatten(structure, leaves))

    inputs, _ = jax.tree.unflatten(structure, shapes)
    name = _name_on_disk(observable, inputs)
    with while_compiling.get()():
        function = chunk if name is None else traced_once(chunk, shapes, device, name)
        return jax.jit(function).lower(*shapes).compile(dict(options))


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
    sigma_count = inputs.sigma_count
    margin_count = len(inputs.m) * sigma_count

    numbers = 10 * rows * columns  # Φ, its random bits, and its copies in float64
    numbers += 2 * rows**2  # the Gram matrix
    numbers += max(sigma_count, 64) * (
        32 * rows + 10 * columns
    )  # each σ's vectors, and the proof's
    numbers += 8 * margin_count  # the results
    if inputs.ball_pairs is not None:
        # In float64: each ball's image and spread, a batch of pairs, and a block's lower bounds.
        numbers += 2 * (2 * len(inputs.ball_pairs.owners) + 16 * SCREENED_TOGETHER) * rows
        numbers += 2 * (4 * SCREENED_TOGETHER * columns + 4 * BLOCK * sigma_count)
    has_shared_problem = inputs.shares_gram or (
        inputs.ball_pairs is not None and inputs.effort is None
    )
    if not has_shared_problem:
        # Each σ has a problem of its own, with this many unknowns.
        leaves = jax.tree.leaves(inputs.classes)
        unknowns = 2 * columns + sum(max(leaf.shape[1:], default=0) for leaf in leaves)
        numbers += 8 * sum(leaf.size for leaf in leaves)
        numbers += sigma_count * (8 * rows * (unknowns + rows) + 60 * unknowns)
        if isinstance(inputs.classes, Classes):
            numbers += 16 * sigma_count * inputs.classes.pair_count  # each pair's bound and order
    if isinstance(inputs.classes, Classes):
        numbers += 2 * margin_count * (1 + len(inputs.deltas))  # the pairs at fault
    if inputs.effort is not None:
        numbers += 7 * rows**2 + 2400 * rows  # the search's matrices, and its tree
        numbers += margin_count * len(inputs.deltas)  # the verdicts
    size = numbers * inputs.dtype.itemsize
    if inputs.measure is not None:
        # XLA is free to run the measures of all m side by side.
        size += sum(trace.peak_bytes() for trace in inputs.measure.traces)
    return size
