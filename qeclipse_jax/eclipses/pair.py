"""The kernels that decide the eclipse of two convex sets."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Tree
from .._core.exact import normalised, shifted, widened
from .._jax.fusion import every, largest
from .._jax.loops import varying, when
from ..margins.pair import solve_and_prove
from ..margins.scaling import ScaledInputs
from ..sensors.quantisers.converter import Converter
from ..sets import Ball
from ..sets.base import LiftedSet
from ..solvers import Solver
from ..solvers.limits import Limits
from ..solvers.problem import has_models
from .balls import decide_balls
from .general import decide_sets
from .lattice import Lattice
from .placement import image_size, place
from .verdict import Eclipse, Reason

# Exponents of two. A cell this many octaves wider than the images looks like any wider one. In one
# that is as much narrower, the square of a position could overflow.
_CELL_RANGE = 400
_LEAST_DELTA_EXPONENT = -900  # below it, underflow in `codes` could change a code
_LEAST_IMAGE_EXPONENT = -600  # below it, underflow in `codes` could change a sign
_TIE_TOL = 1e-12  # below the tolerance to which a separation ratio solves its margins


def any_eclipse(
    solver: Solver, phi: Any, sets: list[LiftedSet], converter: Converter, effort: Array
) -> Eclipse:
    """The kernel of `eclipse`, for what `as_given` returns. Its points have `effort`'s dtype."""
    return run_stage(solver, _screen_and_search, phi, sets, converter, effort)


def run_stage(solver: Solver, stage: Callable[..., Tree], *arguments: Any) -> Tree:
    """Run `stage` in float64, on the `ScaledEclipse` that the first four arguments make.

    Those are Φ, the sets, the converter and the effort. Any more are passed on to `stage`.
    """

    def kernel(
        solver: Solver, phi: Any, sets: Any, converter: Converter, effort: Array, *more: Any
    ) -> Tree:
        return stage(ScaledEclipse.of(solver, phi, sets, converter, effort), *more)

    return solver.kernel(kernel)(*arguments)


class _Rounds(NamedTuple):
    """The solves of one margin."""

    solves: Array
    is_open: Array  # whether the last bracket holds the margin that is needed
    is_apart: Array
    points: list[Array]


class ScaledEclipse(NamedTuple):
    """One eclipse problem, scaled by powers of two and placed on the lattice."""

    solver: Solver
    inputs: ScaledInputs
    converter: Converter  # in the units of the images of `inputs`
    given: Converter  # in the caller's units
    lattice: Lattice
    is_valid: Array  # if not, the verdict is undecided
    effort: Array
    are_balls: bool

    @classmethod
    def of(
        cls, solver: Solver, phi: Any, sets: Any, converter: Converter, effort: Array
    ) -> "ScaledEclipse":
        inputs = ScaledInputs.of(phi, sets)
        given = converter
        converter, is_converter_valid = scaled_converter(
            converter, inputs.image_exponent, image_size(inputs)
        )
        is_valid = inputs.valid & is_converter_valid
        return cls(
            solver=solver,
            inputs=inputs,
            converter=converter,
            given=given,
            lattice=place(inputs, converter, effort.dtype),
            is_valid=is_valid,
            effort=jnp.where(is_valid, effort, 0),
            are_balls=all(type(one) is Ball for one in sets),
        )

    def margin(self) -> tuple[Array, list[Array]]:
        """Whether the margin keeps the classes apart, and each set's u at which it is attained."""
        limits = self.solver.limits(self.effort.dtype)
        if self.converter.partition.is_even and self.converter.partition.has_ends:
            return self._margin_in_finite_range(limits)
        solved = solve_and_prove(self.solver, self.inputs, limits)
        # With both classes' errors to spare, the rounding in `codes` cannot give them one code.
        error = largest(self.lattice.error.sum(axis=0))
        return self.converter.separates(solved.proof.lower / (1 + error)), solved.points

    def _margin_in_finite_range(self, limits: Limits) -> tuple[Array, list[Array]]:
        """A bracket that leaves it open is narrowed, so that this shows what a ratio above 1 does.

        Both rounds are in float64 and share a loop, so the solver is compiled once.
        """
        tolerances = jnp.array([limits.tol, _TIE_TOL], float)

        def is_pending(state: _Rounds) -> Array:
            return state.is_open & (state.solves < len(tolerances))

        def solve(state: _Rounds) -> _Rounds:
            # Under `vmap`, problems that are settled ride along, with no steps.
            max_steps = jnp.where(is_pending(state), limits.max_steps, 0)
            own_limits = Limits(tolerances[state.solves], max_steps)
            proof, _, points, _ = solve_and_prove(self.solver, self.inputs, own_limits)
            needed = self._needed_margin(is_pending(state), proof.lower)
            is_apart = proof.lower > needed
            is_open = self.is_valid & ~is_apart & (proof.upper > needed)
            return _Rounds(state.solves + 1, is_open, is_apart, points)

        centers = [jnp.zeros(lift.axes.shape[-1]) for lift in self.inputs.lifts]
        start = _Rounds(jnp.int32(0), jnp.array(True), jnp.array(False), centers)
        end = lax.while_loop(is_pending, solve, varying(start, (self.inputs, self.lattice)))
        return end.is_apart, end.points

    def _needed_margin(self, is_wanted: Array, lower: Array) -> Array:
        """What τ must exceed under a finite range, given a lower bound on it."""
        needed = self.converter.delta * self.lattice.widest_sharing()
        if not has_models(self.inputs.lifts):
            return needed

        def by_tight_intervals(is_needed: Array) -> Array:
            # Rows of zeros take no search.
            inputs = self.inputs._replace(phi=jnp.where(is_needed, self.inputs.phi, 0))
            lattice = place(inputs, self.converter, self.effort.dtype, is_tight=True)
            return jnp.where(is_needed, self.converter.delta * lattice.widest_sharing(), needed)

        # An intersection's rough interval may reach beyond the range, though the set does not.
        may_help = is_wanted & (lower > 0) & (lower <= needed)
        may_help &= ~self.lattice.common_cells().is_empty()
        return when(may_help, by_tight_intervals, needed, (self.inputs, self.lattice))

    def verdict(self, is_apart: Array, nearest: list[Array], with_search: bool) -> Eclipse:
        """From what `margin` returned, by the engine that suits the kinds of set."""
        problem = self.inputs, self.lattice, is_apart, self.effort
        if self.are_balls:
            reason, points, noise = decide_balls(*problem, with_search)
        else:
            reason, points, noise = decide_sets(
                *problem, self.solver, self.converter, nearest, with_search
            )

        # A witness counts only if the result's dtype holds it, with no overflow or underflow.
        placed = jax.vmap(self.inputs.placed)(points)
        dtype = self.effort.dtype
        are_held = is_held(placed, self.inputs.origin[None] + points == 0, dtype)
        if noise is not None:
            lengths = normalised((self.given.dither, self.given.delta))
            exponent = _length_exponent(lengths.exponent, self.inputs.image_exponent)
            placed_noise = shifted(noise * self.converter.delta, exponent)
            are_held &= is_held(placed_noise, noise == 0, dtype)
            noise = placed_noise.astype(dtype)
        is_valid = self.is_valid & (are_held | (reason != Reason.WITNESS.value))
        reason = jnp.where(is_valid, reason, Reason.UNDECIDED.value)
        reason = jnp.where(self.is_valid & self.inputs.is_absent, Reason.MARGIN.value, reason)
        return Eclipse.of(reason, placed.astype(dtype), noise)


def is_held(values: Array, is_zero: Array, dtype: np.dtype) -> Array:
    """Whether all the values, unless they are truly zero, are normal numbers of `dtype`."""
    info = np.finfo(dtype)
    size = jnp.abs(values)
    return every((size <= info.max) & ((size >= info.tiny) | is_zero))


def _length_exponent(own_exponent: Array, image_exponent: Array) -> Array:
    """The power of two by which `scaled_converter` divides the dither, δ and the noise."""
    return jnp.maximum(image_exponent, own_exponent - _CELL_RANGE)


def scaled_converter(
    given: Converter, image_exponent: Array, image_size: Array
) -> tuple[Converter, Array]:
    """The converter in the units of scaled images, and whether it can be trusted there.

    The images have been divided by 2^`image_exponent`, and are now of about `image_size`.
    """
    lengths = normalised((given.dither, given.delta))
    length_exponent = _length_exponent(lengths.exponent, image_exponent)
    exponent = lengths.exponent - length_exponent
    dither, delta = (shifted(x, exponent) for x in lengths.value)
    converter = Converter(dither, delta, widened(given.partition))
    is_wide_enough = delta > 2.0**-_CELL_RANGE
    is_wide_enough &= normalised(given.delta).exponent > _LEAST_DELTA_EXPONENT
    # A sign may be given any δ, but only if the dither kept its size and no image underflows.
    is_moderate = (exponent < _CELL_RANGE) & (image_exponent > _LEAST_IMAGE_EXPONENT)
    converter = converter.with_delta_if_sign(jnp.where(is_moderate, image_size, delta))
    is_valid = lengths.finite & is_wide_enough
    if given.noise is None:
        return converter, is_valid

    bound = normalised(given.noise)
    # Noise of 2⁵⁰⁰ already joins any two images. More could overflow when it is divided by δ.
    noise = jnp.minimum(shifted(bound.value, bound.exponent - length_exponent), 2.0**500)
    return replace(converter, noise=noise), is_valid & bound.finite & (bound.value >= 0)


def _screen_and_search(problem: ScaledEclipse) -> Eclipse:
    is_apart, nearest = problem.margin()
    return problem.verdict(is_apart, nearest, with_search=True)


def screen_pair(problem: ScaledEclipse) -> tuple[Eclipse, list[Array]]:
    """The verdict that needs no search, and the margin's points for `search_pair` to start from."""
    is_apart, nearest = problem.margin()
    verdict = problem.verdict(is_apart, nearest, with_search=False)
    return verdict, [u.astype(problem.effort.dtype) for u in nearest]


def search_pair(problem: ScaledEclipse, nearest: list[Array]) -> Eclipse:
    """After `screen_pair`, whose points have since been rounded, perhaps out of their sets."""
    pairs = zip(problem.inputs.lifts, nearest, strict=True)
    repaired = [lift.domain.repair(u.astype(float)) for lift, u in pairs]
    return problem.verdict(jnp.array(False), repaired, with_search=True)
