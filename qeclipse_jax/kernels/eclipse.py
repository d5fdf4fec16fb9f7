"""The true quantised eclipse: do two classes share a signature under this very embedding?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from .._core.arrays import Numbers, as_array, float_dtype, is_traced
from .._core.checks import check_positive, check_rank
from .._core.exact import as_given
from .._jax.guest import blanks_with_nan, kernel
from ..eclipses.many import many_eclipse
from ..eclipses.pair import any_eclipse, run_stage, screen_pair, search_pair
from ..eclipses.verdict import Eclipse, ManyEclipse, Reason
from ..margins.calls import plan_call, run_unpadded
from ..sensors.embedding import Embedding
from ..sensors.matrices import formed
from ..sensors.quantisers.converter import Converter
from ..sets.base import ConvexSet
from ..sets.classes import Classes
from ..sets.union import AnyClass
from ..solvers.builtin import solver_for
from .arguments import check_embedding, check_sets, is_list_of_classes, listed_classes


@overload
def eclipse(  # type: ignore[overload-overlap]  # a convex set is a class too
    embedding: Embedding,
    a: ConvexSet,
    b: ConvexSet,
    *,
    effort: Numbers = ...,
    noise: Numbers | None = ...,
) -> Eclipse: ...


@overload
def eclipse(
    embedding: Embedding,
    a: AnyClass | Sequence[AnyClass],
    b: AnyClass | None = ...,
    *,
    effort: Numbers = ...,
    noise: Numbers | None = ...,
) -> ManyEclipse: ...


@kernel
@blanks_with_nan
def eclipse(
    embedding: Embedding,
    a: Any,
    b: Any = None,
    *,
    effort: Numbers = 1.0,
    noise: Numbers | None = None,
) -> Eclipse:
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
    >>> bool(eclipse(emb, Ball([3.0], 0.5), Ball([5.0], 0.5), noise=0.75).collided)
    True

    Args:
        embedding: The matrix, the dither, δ and the quantiser.
        a: One class, which is a convex set or a `Union`. Or else a list of classes, which are
            separated only if every two of them are.
        b: The other class, unless `a` is a list.
        effort: Multiplies the budget, which each pair of convex sets has to itself. At 0, only the
            arguments that need no search are tried.
        noise: The most by which each row of Φx may be off, for each point apart. The classes are
            then separated only if no such noise gives them one signature. If it is traced, a
            negative bound is undecided.

    Returns:
        The verdict, the argument that proved it, and for a collision the two points and their
        noise. For a list or a union it is a `ManyEclipse`, which also names the pair at fault.
    """
    m, n = check_embedding("eclipse", embedding)
    if b is None and not is_list_of_classes(a):
        raise ValueError("eclipse needs a second class b, unless a is a list of classes")
    classes = listed_classes(n, a, b)
    if classes is None:
        check_sets(n, [a, b])
    check_effort(effort)
    if noise is not None:
        check_rank("noise", noise, 0)
        check_positive("noise", noise, or_zero=True)

    # A bound that is known to be zero runs the program that has no noise in it.
    is_noise_zero = noise is not None and not is_traced(noise) and float(np.asarray(noise)) == 0
    converter = replace(embedding._converter, noise=None if is_noise_zero else noise)
    phi = formed(embedding.phi)
    if classes is None:
        verdict = decide_pair(phi, [a, b], converter, effort)
    else:
        verdict = _decide_many(phi, classes, converter, effort)
    return _with_zero_noise(verdict, m) if is_noise_zero else verdict


def check_effort(effort: Numbers) -> None:
    check_rank("effort", effort, 0)
    check_positive("effort", effort, or_zero=True)


def decide_pair(phi: Any, sets: list[ConvexSet], converter: Converter, effort: Numbers) -> Eclipse:
    """For checked arguments."""
    dtype = float_dtype(phi, converter, sets)
    effort_array = as_array(effort, dtype)  # which also tells the kernels the result's dtype
    solver = solver_for("auto", sets)
    call = plan_call(solver, phi, sets, solver.limits(dtype).tol, (converter, effort))
    converter = as_given(replace(converter, dither=call.for_each_row(converter.dither)))
    if not call.is_eager:
        return call.run(any_eclipse, converter, effort_array)
    # The search is most of the program and is seldom needed, so it is compiled only if it is.
    verdict, nearest = call.run(run_stage, converter, effort_array, static=(screen_pair,))
    if np.asarray(verdict.reason) == Reason.UNDECIDED and effort_array > 0:
        verdict = call.run(run_stage, converter, effort_array, nearest, static=(search_pair,))
    verdict = replace(verdict, x1=call.cut(verdict.x1, 1), x2=call.cut(verdict.x2, 1))
    if verdict.noise1 is None or verdict.noise2 is None:
        return verdict
    return replace(verdict, noise1=call.cut(verdict.noise1, 0), noise2=call.cut(verdict.noise2, 0))


def _decide_many(
    phi: Any, classes: list[AnyClass], converter: Converter, effort: Numbers
) -> ManyEclipse:
    """For checked arguments."""
    effort_array = as_array(effort, float_dtype(phi, converter, classes))
    arguments = as_given(phi), Classes.of(classes), as_given(converter), effort_array
    return run_unpadded(many_eclipse, (), arguments)


def _with_zero_noise(verdict: Eclipse, m: int) -> Eclipse:
    """A verdict that was reached without noise, with the noise vectors of a bound of zero."""
    xp: Any = jnp if is_traced(verdict) else np  # on the host, nothing is compiled
    zeros = xp.zeros(m, verdict.x1.dtype)
    noise = jax.device_put(xp.where(verdict.collided, zeros, np.nan))
    return replace(verdict, noise1=noise, noise2=noise)
