"""The true quantised eclipse: do two classes share a signature under this very embedding?"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Numbers, cast, float_dtype
from .._core.checks import check_positive, check_rank
from .._core.wide import as_given, normalised, shifted, widened
from ..embedding import Embedding
from ..margins.front import checked_sets, prove
from ..margins.scene import Scene
from ..margins.solvers import SOLVERS, Solver, chosen
from ..matrices import dense
from ..quantisers import Quantiser
from ..sets.base import ConvexSet, LiftedSet
from . import balls, general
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
    sets = checked_sets(embedding.check()[1], a, b)
    check_rank("effort", effort, 0)
    check_positive("effort", effort, or_zero=True)
    phi, quantiser = dense(embedding.phi), embedding._quantiser
    dtype = float_dtype(phi, quantiser, a, b)
    return any_eclipse(as_given(phi), as_given(quantiser), sets, cast(effort, dtype))


@jax.jit
def any_eclipse(phi: Any, quantiser: Quantiser, sets: list[LiftedSet], effort: Array) -> Eclipse:
    """`eclipse`, for what `as_given` returns, with points of `effort`'s dtype."""
    solver = SOLVERS[chosen("auto", list(map(type, sets)))]
    return solver.kernel(_eclipse)(phi, quantiser, sets, effort)


def _eclipse(solver: Solver, phi: Any, given: Quantiser, sets: Any, effort: Array) -> Eclipse:
    scene, cells, dtype = Scene.of(phi, sets), normalised(given[:2]), effort.dtype
    # Beyond that many times the images' size, a wider cell looks no different.
    exponent = jnp.minimum(cells.exponent - scene.matrix_exponent - scene.exponent, 400)
    dither, delta = (shifted(x, exponent) for x in cells.value)
    # In cells that are narrower, or below 2⁻⁹⁰⁰ as given, underflow could move a point or its code.
    wide_enough = (delta > 2.0**-400) & (normalised(given.delta).exponent > -900)
    moderate = (exponent < 400) & (scene.matrix_exponent + scene.exponent > -600)
    quantiser = Quantiser(dither, delta, widened(given.half))
    quantiser = quantiser.in_unit(jnp.where(moderate, general.image_size(scene), delta))
    valid = scene.valid & cells.finite & wide_enough

    proof, _, nearest, _ = prove(solver, scene, solver.limits(dtype))
    lattice = general.seen(scene, quantiser, dtype)
    # With the guards to spare, not even the rounding in `codes` can give two points one signature.
    apart = quantiser.separates(proof.lower / (1 + jnp.max(lattice.guard.sum(axis=0))))
    effort = jnp.where(valid, effort, 0)
    if solver is SOLVERS["dual"]:
        reason, points = balls.settle(scene, lattice, apart, effort)
    else:
        reason, points = general.settle(scene, lattice, apart, effort, solver, quantiser, nearest)
    placed, info = jax.vmap(scene.placed)(points), np.finfo(dtype)
    size = jnp.abs(placed)
    held = ((size <= info.max) & ((size >= info.tiny) | (scene.origin[None] + points == 0))).all()
    valid &= held | (reason != Reason.WITNESS.value)
    return Eclipse.of(jnp.where(valid, reason, Reason.UNDECIDED.value), placed.astype(dtype))
