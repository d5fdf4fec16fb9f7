"""How much memory a trial takes, which decides how many run at once."""

import jax

from ..._core.arrays import padded_rows
from ...balls import lazy
from ...balls.nearest import BLOCK, SCREENED_TOGETHER
from ...ensembles.base import BuiltInEnsemble
from ...sets.classes import Classes
from .inputs import TrialInputs


def working_bytes(inputs: TrialInputs) -> int:
    """A generous count of the memory that one trial needs while it runs."""
    rows = inputs.padding.most_rows
    columns = inputs.law.columns(rows)
    sigma_count = inputs.sigma_count or len(inputs.deltas)  # a transition has a solve for each δ
    margin_count = len(inputs.m) * sigma_count

    law = inputs.law
    if inputs.is_lazy:
        size = padded_rows(rows)
        return lazy.working_bytes(size, inputs.lazy_room(size), inputs.dtype)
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
