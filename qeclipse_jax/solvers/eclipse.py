"""The true quantised eclipse: do two classes share a signature under this very embedding?"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import Numbers, binary_scale, cast, dot, float_dtype
from .._core.checks import check_positive, check_rank
from ..geometry.embedding import Embedding
from ..geometry.sets import Ball, ConvexSet
from ..margins.front import check_sets, margin
from ..margins.general.pair import pair_margin
from ..margins.result import checked_limits
from ..margins.rows import Rows
from .cells.decide import decide, screen, step_budget
from .cells.general import decide_sets
from .cells.lattice import Coupling, Lattice
from .verdict import Eclipse, Reason


def eclipse(embedding: Embedding, a: ConvexSet, b: ConvexSet, *, effort: Numbers = 1.0) -> Eclipse:
    """Prove that `a` and `b` share no signature, or find two points that do, or admit neither.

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
    check_sets(embedding.check()[1], a, b)
    check_rank("effort", effort, 0)
    check_positive("effort", effort, or_zero=True)
    dtype = float_dtype(embedding, a, b)
    return any_eclipse(*(cast(argument, dtype) for argument in (embedding, a, b, effort)))


@jax.jit
def any_eclipse(embedding: Embedding, a: ConvexSet, b: ConvexSet, effort: Array) -> Eclipse:
    emb, a, b, effort = lax.stop_gradient((embedding, a, b, effort))
    if type(a) is Ball and type(b) is Ball:
        tau, search = margin(emb.phi, a, b).tau, partial(_balls, emb, a, b)
    else:
        limits = checked_limits("dual", None, None, emb.phi.dtype)
        result, nearest = pair_margin(emb.phi, a, b, limits, "dual")
        tau, search = result.tau, partial(decide_sets, emb, a, b, nearest)
    valid = (
        ~jnp.isnan(tau) & jnp.isfinite(emb.dither).all() & (emb.delta > 0) & (emb.delta < jnp.inf)
    )
    reason, points = search(tau > emb.delta, jnp.where(valid, effort, 0))
    return Eclipse.of(jnp.where(valid, reason, Reason.UNDECIDED.value), points)


def _balls(emb: Embedding, a: Ball, b: Ball, apart: Array, effort: Array) -> tuple[Array, Array]:
    # Each row is scaled with its own cells, so that none under- or overflows when squared.
    scale = jax.vmap(binary_scale)(emb.phi)
    rows = Rows.of(emb.phi / scale[:, None])
    centers, radii = jnp.stack([a.center, b.center]), jnp.stack([a.radius, b.radius])
    image, spread = dot(centers, emb.phi.T), dot(jnp.abs(centers), jnp.abs(emb.phi).T)
    reach = jnp.outer(radii, rows.norms * scale)
    lattice = Lattice.of(image, spread, reach, emb.dither, emb.delta)

    settled = screen(lattice, apart)
    is_open = settled == Reason.UNDECIDED.value
    budget = jnp.where(is_open, step_budget(effort, len(scale)), 0)
    width = (emb.delta / scale)[None]
    reason, points = decide(lattice, Coupling.of(rows, budget > 0), centers, radii, width, budget)
    return jnp.where(is_open, reason, settled), jnp.where(is_open, points, centers)
