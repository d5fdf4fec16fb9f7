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
from .._core.exact import as_given, normalised, shifted, widened
from .._jax.kernels import every, largest
from ..embedding import Embedding
from ..margins.calls import calling
from ..margins.margin import check_sets, prove, solver_for
from ..margins.scaling import ScaledInputs
from ..matrices import dense
from ..quantisers.converter import Converter
from ..sets import Ball
from ..sets.base import ConvexSet, LiftedSet
from ..solvers import Solver
from ..solvers.limits import default_tol
from .balls import decide_balls
from .general import decide_sets
from .lattice import Lattice
from .placement import image_size, place
from .verdict import Eclipse, Reason


def eclipse(embedding: Embedding, a: ConvexSet, b: ConvexSet, *, effort: Numbers = 1.0) -> Eclipse:
    """Prove that `a` and `b` share no signature, or find two points that do, or admit neither.

    The problem is a mixed-integer one, so the search has a budget. Ties within rounding, and input
    that is not finite, are undecided. Sets other than two balls get fewer arguments, and stay
    undecided more often.

    >>> from qeclipse_jax import Ball
    >>> emb = Embedding(phi=[[1.0]], dither=[0.0], delta=4.0)
    >>> Reason(int(eclipse(emb, Ball([3.0], 0.5), Ball([5.0], 0.5)).reason)).name
    'ROW'
    >>> bool(eclipse(emb, Ball([3.0], 1.5), Ball([5.0], 0.5)).collided)
    True

    Args:
        embedding: The matrix, the dither, δ and the quantiser.
        a: One class.
        b: The other class.
        effort: Multiplies the budget. At 0, only the arguments that need no search are tried.

    Returns:
        The verdict, the argument that proved it, and for a collision the two points.
    """
    if not isinstance(embedding, Embedding):
        raise ValueError(f"embedding must be an Embedding, got {type(embedding).__name__}")
    embedding._check_encoding("eclipse")
    _, n = embedding.check()
    sets = [a, b]
    check_sets(n, sets)
    check_rank("effort", effort, 0)
    check_positive("effort", effort, or_zero=True)

    phi = dense(embedding.phi)
    converter = embedding._converter
    dtype = float_dtype(phi, converter, sets)
    effort_array = as_array(effort, dtype)  # which also tells the kernels the result's dtype
    solver = solver_for("auto", sets)
    with calling("eclipse", solver, phi, sets, default_tol(dtype), (converter, effort)) as call:
        converter = as_given(replace(converter, dither=call.for_each_row(converter.dither)))
        if not call.is_eager:
            return call.run(any_eclipse, converter, effort_array)
        # The search is most of the program and is seldom needed, so it is compiled only if it is.
        verdict, nearest = call.run(_run_stage, converter, effort_array, static=(_screen,))
        if np.asarray(verdict.reason) == Reason.UNDECIDED and effort_array > 0:
            verdict = call.run(_run_stage, converter, effort_array, nearest, static=(_search,))
        return replace(verdict, x1=call.cut(verdict.x1, 1), x2=call.cut(verdict.x2, 1))


def any_eclipse(
    solver: Solver, phi: Any, sets: list[LiftedSet], converter: Converter, effort: Array
) -> Eclipse:
    """The kernel of `eclipse`, for what `as_given` returns. Its points have `effort`'s dtype."""
    return _run_stage(solver, _screen_and_search, phi, sets, converter, effort)


def _run_stage(solver: Solver, stage: Callable[..., Tree], *arguments: Any) -> Tree:
    """Run `stage` in float64. The arguments are Φ, the sets, the converter, the effort and more."""

    def kernel(
        solver: Solver, phi: Any, sets: Any, converter: Converter, effort: Array, *more: Any
    ) -> Tree:
        return stage(_ScaledEclipse.of(solver, phi, sets, converter, effort), *more)

    return solver.kernel(kernel)(*arguments)


class _ScaledEclipse(NamedTuple):
    """One eclipse problem, scaled by powers of two and placed on the lattice."""

    solver: Solver
    inputs: ScaledInputs
    converter: Converter  # in the units of the images of `inputs`
    lattice: Lattice
    is_valid: Array  # if not, the verdict is undecided
    effort: Array
    are_balls: bool

    @classmethod
    def of(
        cls, solver: Solver, phi: Any, sets: Any, converter: Converter, effort: Array
    ) -> "_ScaledEclipse":
        inputs = ScaledInputs.of(phi, sets)
        converter, is_converter_valid = _scaled_converter(converter, inputs)
        is_valid = inputs.valid & is_converter_valid
        return cls(
            solver=solver,
            inputs=inputs,
            converter=converter,
            lattice=place(inputs, converter, effort.dtype),
            is_valid=is_valid,
            effort=jnp.where(is_valid, effort, 0),
            are_balls=all(type(one) is Ball for one in sets),
        )

    def margin(self) -> tuple[Array, list[Array]]:
        """Whether the margin keeps the classes apart, and each set's u at which it is attained."""
        solved = prove(self.solver, self.inputs, self.solver.limits(self.effort.dtype))
        # With both classes' errors to spare, the rounding in `codes` cannot give them one code.
        error = largest(self.lattice.error.sum(axis=0))
        return self.converter.separates(solved.proof.lower / (1 + error)), solved.points

    def verdict(self, is_apart: Array, nearest: list[Array], with_search: bool) -> Eclipse:
        """From what `margin` returned, by the engine that suits the kinds of set."""
        problem = self.inputs, self.lattice, is_apart, self.effort
        if self.are_balls:
            reason, points = decide_balls(*problem, with_search)
        else:
            reason, points = decide_sets(
                *problem, self.solver, self.converter, nearest, with_search
            )

        # A witness counts only if the result's dtype holds it, with no overflow or underflow.
        placed = jax.vmap(self.inputs.placed)(points)
        info = np.finfo(self.effort.dtype)
        size = jnp.abs(placed)
        is_zero = self.inputs.origin[None] + points == 0
        is_held = every((size <= info.max) & ((size >= info.tiny) | is_zero))
        is_valid = self.is_valid & (is_held | (reason != Reason.WITNESS.value))
        reason = jnp.where(is_valid, reason, Reason.UNDECIDED.value)
        return Eclipse.of(reason, placed.astype(self.effort.dtype))


def _scaled_converter(given: Converter, inputs: ScaledInputs) -> tuple[Converter, Array]:
    """The converter in the units of the images of `inputs`, and whether it can be trusted there."""
    lengths = normalised((given.dither, given.delta))
    # Beyond 2⁴⁰⁰ times the images' size, a wider cell looks no different.
    exponent = jnp.minimum(lengths.exponent - inputs.image_exponent, 400)
    dither, delta = (shifted(x, exponent) for x in lengths.value)
    converter = Converter(dither, delta, widened(given.partition))
    # In narrower cells, or below 2⁻⁹⁰⁰ as given, underflow could move a point or its code.
    is_wide_enough = (delta > 2.0**-400) & (normalised(given.delta).exponent > -900)
    # A sign may be given any δ, but only if the dither kept its size and no image underflows.
    is_moderate = (exponent < 400) & (inputs.image_exponent > -600)
    converter = converter.in_unit(jnp.where(is_moderate, image_size(inputs), delta))
    return converter, lengths.finite & is_wide_enough


def _screen_and_search(problem: _ScaledEclipse) -> Eclipse:
    is_apart, nearest = problem.margin()
    return problem.verdict(is_apart, nearest, with_search=True)


def _screen(problem: _ScaledEclipse) -> tuple[Eclipse, list[Array]]:
    """The verdict that needs no search, and the margin's points for `_search` to start from."""
    is_apart, nearest = problem.margin()
    verdict = problem.verdict(is_apart, nearest, with_search=False)
    return verdict, [u.astype(problem.effort.dtype) for u in nearest]


def _search(problem: _ScaledEclipse, nearest: list[Array]) -> Eclipse:
    """After `_screen`, whose points have since been rounded, perhaps out of their sets."""
    pairs = zip(problem.inputs.lifts, nearest, strict=True)
    repaired = [lift.domain.repair(u.astype(float)) for lift, u in pairs]
    return problem.verdict(jnp.array(False), repaired, with_search=True)
