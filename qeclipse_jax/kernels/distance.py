"""`code_distance`: how far apart two classes' signatures stay."""

from .._core.arrays import Numbers, as_array, float_dtype
from .._core.exact import as_given
from .._jax.guest import blanks_with_nan, kernel
from .._jax.programs import PROGRAMS
from ..eclipses.distance import CodeDistance, distance_bounds
from ..eclipses.pair import run_stage
from ..margins.calls import plan_call
from ..sensors.embedding import Embedding
from ..sensors.matrices import formed
from ..sets.base import ConvexSet
from ..solvers.builtin import solver_for
from .arguments import check_embedding, check_sets
from .eclipse import check_effort, decide_pair


@kernel
@blanks_with_nan
def code_distance(
    embedding: Embedding, a: ConvexSet, b: ConvexSet, *, effort: Numbers = 1.0
) -> CodeDistance:
    """Bracket H, the least ℓ₁ distance between a code of `a` and a code of `b`, in cells.

    It agrees with `eclipse` at the same effort: `lower` is positive if that finds the classes
    separated, and `upper` is 0 if it finds a collision.

    >>> from qeclipse_jax import Ball
    >>> emb = Embedding(phi=[[1.0], [2.0]], dither=[0.1, 0.1], delta=1.0)
    >>> out = code_distance(emb, Ball([0.0], 0.5), Ball([4.0], 0.5))
    >>> int(out.lower), int(out.upper)
    (9, 9)

    Args:
        embedding: The matrix, the dither and δ. Its quantiser must be uniform, with no bound on
            its range.
        a: One convex class.
        b: The other.
        effort: Multiplies the budget of the searches.

    Returns:
        The two bounds, and two points whose codes are as far apart as the upper one.
    """
    _, n = check_embedding("code_distance", embedding)
    embedding._check_codes_keep_distances("code_distance")
    check_sets(n, [a, b])
    check_effort(effort)

    phi = formed(embedding.phi)
    converter = embedding._converter
    verdict = decide_pair(phi, [a, b], converter, effort)
    dtype = float_dtype(phi, converter, [a, b])
    solver = solver_for("auto", [a, b], norm=1)
    call = plan_call(solver, phi, [a, b], solver.limits(dtype).tol, (converter, effort), False)
    arguments = as_given(converter), as_array(effort, dtype)
    bounds = call.run(run_stage, *arguments, static=(distance_bounds,))
    return PROGRAMS.run(CodeDistance.given, (), (bounds, verdict))
