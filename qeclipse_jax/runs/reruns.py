"""Solve again, with full room, the grid points of a lazy trial that ran out of it.

A program holds all the memory that it could ever need. Few lazy solves reveal many columns, so a
chunk's program has room for only a few. A solve with more room reveals the same columns first, so
the result is that of a solve which had full room from the start.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .._core.arrays import padded_rows
from ..balls import lazy
from ..trials.inputs import Padding, TrialInputs


def out_of_room(inputs: TrialInputs, steps: np.ndarray) -> Iterator[tuple[np.ndarray, int, int]]:
    """From the steps over (trial, m, σ or δ): the places of some trials, and their grid point."""
    for i, m in enumerate(inputs.m.tolist()):
        first_room, full_room = lazy.rooms(padded_rows(m), inputs.law.n, inputs.dtype)
        if not inputs.law.is_lazy_at(m) or first_room == full_room:
            continue
        # The start reveals one column, and each step at most one more.
        may_be_full = steps[:, i] + 1 >= first_room
        for j in np.flatnonzero(may_be_full.any(axis=0)).tolist():
            yield np.flatnonzero(may_be_full[:, j]), i, j


def with_full_room(inputs: TrialInputs, i: int, j: int) -> TrialInputs:
    """For one grid point alone: the i-th m, and the j-th σ, or in a transition the j-th δ."""
    m = inputs.m[[i]]
    padding = Padding(sizes=(padded_rows(m.item()),), counts=(1,))
    cutoff = None if inputs.cutoff is None else inputs.cutoff[[i]][:, [j]]
    alone = replace(inputs, m=m, padding=padding, cutoff=cutoff, has_full_room=True)
    if inputs.sigma_count == 0:
        return replace(alone, deltas=inputs.deltas[[j]])
    return replace(alone, classes=replace(inputs.classes, sigma=inputs.classes.sigma[[j]]))
