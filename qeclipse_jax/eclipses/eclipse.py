"""The true quantised eclipse: do two classes share a signature under this very embedding?"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Numbers, Tree, as_array, float_dtype
from .._core.checks import check_positive, check_rank
from .._jax.kernels import every, largest
from .._jax.wide import as_given, normalised, shifted, widened
from ..embedding import Embedding
from ..margins.calls import calling
from ..margins.margin import check_sets, prove, solver_for
from ..margins.result import default_tol
from ..margins.scaling import ScaledInputs
from ..matrices import dense
from ..quantisers.converter import Converter
from ..sets import Ball
from ..sets.base import ConvexSet, LiftedSet
from ..solvers import Solver
from . import balls, general
from .lattice import Lattice
from .verdict import Eclipse, Reason


def eclipse(embedding: Embedding, a: ConvexSet, b: ConvexSet, *, effort: Numbers = 1.0) -> Eclipse:
    """Prove that `a` and `b` share no signature, or find two points that do, or admit neither.

    >>> from qeclipse_jax import Ball
    >>> emb = Embedding(phi=[[1.0]], dither=[0.0], delta=4.0)
    >>> Reason(int(eclipse(emb, Ball([3.0], 0.5), Ball([5.0], 0.5)).reason)).name
    'ROW'
    >>> bool(eclipse(emb, Ball([3.0], 1.5), Ball([5.0], 0.5)).collided)
    True

    The problem is a mixed-integer one, so the search has a budget, which `effort` multiplies. At 0
    only the arguments that need no search are tried. Ties within rounding, and input that is not
    finite, are undecided. Sets other than two balls get fewer arguments, and stay undecided more
    often.
    """
    if not isinstance(embedding, Embedding):
        raise ValueError(f"embedding must be an Embedding, got {type(embedding).__name__}")
    embedding._check_encoding("eclipse")
    sets = [a, b]
    check_sets(embedding.check()[1], sets)
    check_rank("effort", effort, 0)
    check_positive("effort", effort, or_zero=True)
    phi = dense(embedding.phi)
    quantiser = embedding._quantiser
    dtype = float_dtype(phi, quantiser, sets)
    scaled_effort = as_array(effort, dtype)
    solver = solver_for("auto", sets)
    with calling("eclipse", solver, phi, sets, default_tol(dtype), (quantiser, effort)) as call:
        quantiser = as_given(quantiser._replace(dither=call.for_each_row(quantiser.dither)))
        if not call.is_eager:
            return call.run(any_eclipse, quantiser, scaled_effort)
        # The search is most of the program and is seldom needed, so it is compiled only if it is.
        verdict, nearest = call.run(_staged, quantiser, scaled_effort, static=(_screened,))
        if np.asarray(verdict.reason) == Reason.UNDECIDED and scaled_effort > 0:
            verdict = call.run(_staged, quantiser, scaled_effort, nearest, static=(_searched,))
        return replace(verdict, x1=call.cut(verdict.x1, 1), x2=call.cut(verdict.x2, 1))


def any_eclipse(
    solver: Solver, phi: Any, sets: list[LiftedSet], quantiser: Converter, effort: Array
) -> Eclipse:
    """`eclipse`, for what `as_given` returns, with points of `effort`'s dtype."""
    return _staged(solver, _whole, phi, sets, quantiser, effort)


def _staged(solver: Solver, stage: Callable[..., Tree], *arguments: Any) -> Tree:
    """`stage`, as a kernel of Φ, the sets, the quantiser, the effort and whatever else it takes."""

    def kernel(
        solver: Solver, phi: Any, sets: Any, quantiser: Any, effort: Array, *rest: Any
    ) -> Tree:
        return stage(_Case.of(solver, phi, sets, quantiser, effort), *rest)

    return solver.kernel(kernel)(*arguments)


class _Case(NamedTuple):
    """The classes on the lattice. Only if it is `valid` does a verdict on it mean anything."""

    solver: Solver
    inputs: ScaledInputs
    quantiser: Converter
    lattice: Lattice
    valid: Array
    effort: Array
    are_balls: bool

    @classmethod
    def of(cls, solver: Solver, phi: Any, sets: Any, given: Converter, effort: Array) -> "_Case":
        inputs = ScaledInputs.of(phi, sets)
        cells = normalised((given.dither, given.delta))
        # Beyond that many times the images' size, a wider cell looks no different.
        exponent = jnp.minimum(cells.exponent - inputs.image_exponent, 400)
        dither, delta = (shifted(x, exponent) for x in cells.value)
        # In narrower cells, or below 2⁻⁹⁰⁰ as given, underflow could move a point or its code.
        wide_enough = (delta > 2.0**-400) & (normalised(given.delta).exponent > -900)
        moderate = (exponent < 400) & (inputs.image_exponent > -600)
        quantiser = Converter(dither, delta, widened(given.partition))
        quantiser = quantiser.in_unit(jnp.where(moderate, general.image_size(inputs), delta))
        valid = inputs.valid & cells.finite & wide_enough
        lattice = general.seen(inputs, quantiser, effort.dtype)
        are_balls = all(type(one) is Ball for one in sets)
        return cls(
            solver, inputs, quantiser, lattice, valid, jnp.where(valid, effort, 0), are_balls
        )

    def margin(self) -> tuple[Array, list[Array]]:
        """Whether the margin keeps the classes apart, and each set's u at which it is attained."""
        proof, _, nearest, _ = prove(
            self.solver, self.inputs, self.solver.limits(self.effort.dtype)
        )
        # With the guards to spare, not even the rounding in `codes` can give two points one code.
        guard = largest(self.lattice.guard.sum(axis=0))
        return self.quantiser.separates(proof.lower / (1 + guard)), nearest

    def verdict(self, apart: Array, nearest: list[Array], search: bool) -> Eclipse:
        solver, inputs, quantiser, lattice, valid, effort, are_balls = self
        if are_balls:
            reason, points = balls.settle(inputs, lattice, apart, effort, search)
        else:
            reason, points = general.settle(
                inputs, lattice, apart, effort, solver, quantiser, nearest, search
            )
        placed = jax.vmap(inputs.placed)(points)
        info = np.finfo(effort.dtype)
        size = jnp.abs(placed)
        is_normal = (size >= info.tiny) | (inputs.origin[None] + points == 0)
        valid &= every((size <= info.max) & is_normal) | (reason != Reason.WITNESS.value)
        reason = jnp.where(valid, reason, Reason.UNDECIDED.value)
        return Eclipse.of(reason, placed.astype(effort.dtype))


def _whole(case: _Case) -> Eclipse:
    return case.verdict(*case.margin(), search=True)


def _screened(case: _Case) -> tuple[Eclipse, list[Array]]:
    apart, nearest = case.margin()
    verdict = case.verdict(apart, nearest, search=False)
    return verdict, [u.astype(case.effort.dtype) for u in nearest]


def _searched(case: _Case, nearest: list[Array]) -> Eclipse:
    """After `_screened`, whose points have since been rounded, perhaps out of their sets."""
    pairs = zip(case.inputs.lifts, nearest, strict=True)
    nearest = [lift.domain.repair(u.astype(float)) for lift, u in pairs]
    return case.verdict(jnp.array(False), nearest, search=True)
