"""How much memory a trial takes, from below and from above.

The bound from below refuses a trial that cannot run, and the one from above decides how many run at
once. No one number could do both: XLA's own count lies anywhere from a tenth of the second to all
of it, by how much it fuses.
"""

from typing import Any

import jax
import numpy as np

from .._core.arrays import padded_rows
from ..balls import lazy
from ..balls.batches import MOST_SOLVED_TOGETHER
from ..balls.nearest import BLOCK, SCREENED_TOGETHER
from ..sensors.ensembles.base import BuiltInEnsemble
from ..sets.classes import Classes
from .experiment import Experiment
from .inputs import TrialInputs


def _lazy_bytes(size: int, room: int, dtype: Any) -> int:
    """Of the stacks, and of the vectors in float64 of the solver and the proof."""
    return size * (2 * room * np.dtype(dtype).itemsize + 128 * 8)


def least_bytes(experiment: Experiment, rows: int) -> int:
    """The memory without which a trial of so many rows cannot run."""
    if experiment.law.is_lazy_at(rows):
        size = padded_rows(rows)
        _, full_room = lazy.rooms(size, experiment.n, experiment.dtype)
        return _lazy_bytes(size, full_room, experiment.dtype)
    columns = experiment.law.columns(rows)
    # Φ counts three times, since the proof has a copy in float64.
    numbers = 3 * (experiment.operator_numbers(rows) or rows * columns)
    if experiment.effort is not None or not experiment.solver.shares_gram:
        numbers += 4 * rows**2  # the search's matrices, or a solver's
    elif experiment.operator_numbers(rows) is None and rows <= 2 * columns:
        numbers += rows**2  # the Gram matrix
    numbers += 8 * max(np.size(experiment.sigma), 1) * (rows + columns)  # each σ's certificate
    return numbers * np.dtype(experiment.dtype).itemsize


def working_bytes(inputs: TrialInputs) -> int:
    """A generous count of the memory that one trial needs while it runs."""
    if not inputs.is_lazy:
        return _bytes_with(inputs.padding.most_rows, inputs)
    size = padded_rows(inputs.padding.most_rows)
    # Under `vmap` a loop keeps its state twice, for the trials that have ended.
    room = (2 if inputs.vectorize else 1) * inputs.lazy_room(size)
    revealed_at_once = [rows for rows in inputs.padding.sizes if not inputs.law.is_lazy_at(rows)]
    at_once_bytes = _bytes_with(revealed_at_once[-1], inputs) if revealed_at_once else 0
    return _lazy_bytes(size, room, inputs.dtype) + at_once_bytes


def _bytes_with(rows: int, inputs: TrialInputs) -> int:
    """Under a matrix of so many rows, which is drawn whole."""
    law = inputs.law
    columns = law.columns(rows)
    sigma_count = inputs.sigma_count or len(inputs.deltas)  # a transition has a solve for each δ
    margin_count = len(inputs.m) * sigma_count
    most_together = max(sigma_count, MOST_SOLVED_TOGETHER)

    vectors = 32 * rows + 10 * columns  # of one solve, and of its proof
    if law.is_unformed:
        assert isinstance(law.ensemble, BuiltInEnsemble)
        held = 4 * (law.ensemble.operator_numbers(rows, columns) or 0)  # with copies in float64
        # On a GPU, each problem's product with a sparse Φ has all its terms in memory at once.
        for_each_problem = vectors + (held if inputs.vectorize else 0)
        together = min(max(inputs.padding.counts) * sigma_count, most_together)
        numbers = held + together * for_each_problem
    else:
        numbers = 10 * rows * columns  # Φ, its random bits, and its copies in float64
        numbers += 2 * rows**2 if rows <= 2 * columns else 0  # the Gram matrix
        numbers += most_together * vectors
    numbers += 8 * margin_count  # the results
    are_many = isinstance(inputs.classes, Classes)
    moves_sets = inputs.distance is not None
    on_engine = inputs.solver.shares_gram and not moves_sets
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
        problems = 3 if moves_sets else sigma_count  # one in the dtype, and one in float64
        numbers += problems * (8 * rows * (unknowns + rows) + 60 * unknowns)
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
