"""A user's own solver, known by what it computes on problems like those that it will be given."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._core.exact import widened
from .._jax.fingerprints import Fingerprint, traced_afresh
from ..sets.base import LiftedSet, Summands
from ..sets.classes import Classes
from .builtin import built_in_method
from .center import CenterImage
from .gram.posing import run_each_function
from .limits import Limits
from .norms import MAX_NORM, Norm
from .problem import Problem
from .solver import Solver


def fingerprinted(
    solver: Solver,
    shape: tuple[int, ...],
    pairs: Sequence[Sequence[LiftedSet]],
    dtype: Any,
    norm: Norm = MAX_NORM,
) -> Solver:
    """The solver with its fingerprint, unless its method is built in and needs none.

    Args:
        solver: the solver.
        shape: of Φ.
        pairs: each kind of problem, as one or two sets that `lifted` has returned.
        dtype: of the results.
        norm: of the margin.
    """
    if built_in_method(solver) is not None:
        return solver
    if solver.float64:
        dtype = np.float64

    def posed(phi: Any, sets: Sequence[LiftedSet], limits: Limits) -> Problem:
        lifts = [widened(one).with_derived_fields().lift() for one in sets]
        return Problem.of(CenterImage.of(phi, lifts[0].center), Summands.of(lifts).lifts, limits)

    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"):
        phi = jax.ShapeDtypeStruct(shape, jnp.float64)
        limits = solver.limits(np.dtype(dtype))._replace(norm=norm)
        if solver.shares_gram:
            traces = [traced_afresh(partial(run_each_function, solver.iteration), phi, limits)[0]]
        else:
            problems = [jax.eval_shape(posed, phi, sets, limits) for sets in pairs]
            traces = [traced_afresh(solver.proposal_for, problem)[0] for problem in problems]
    return replace(solver, fingerprint=Fingerprint.of(traces, solver.retries, solver.float64))


def kinds_of_pair(classes: Classes) -> list[Sequence[LiftedSet]]:
    """A pair of pieces for each two stacks."""
    pieces = [jax.tree.map(itemgetter(0), stack.parts[0]) for stack in classes.stacks]
    return list(combinations_with_replacement(pieces, 2))
