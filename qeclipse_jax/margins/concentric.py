"""The margins of balls with one centre, under leading rows of one Φ. Call these inside `wide`.

They need a solver that `shares_gram`. A *grid point* is one number of rows with one radius. Results
are over (m, radius), where m rises and the radius falls, so τ rises along both axes. What `limits`
wants has those two axes in front too.
"""

import math
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot
from .._jax import products
from ..solvers.center import CenterImage, length
from ..solvers.limits import Limits, Wanted
from ..solvers.rows import Rows
from ..solvers.solver import Solver
from .proof import Normal, Proof, ball_evidence, prove_bounds, unit_dual

MOST_SOLVED_TOGETHER = 64  # grid points, unless there are more radii than that


def repays_gram(rows: int, counts: int) -> bool:
    """Whether G is worth forming for `counts` values of m, when their solves stop early.

    It costs as much as one step without it for every 6 rows, and each m takes some 15 steps.
    """
    return rows / 6 <= 15 * counts


class GridProofs(NamedTuple):
    """Each field is over (m, radius)."""

    proof: Proof
    steps: Array
    slopes: tuple[Array, Array] | None  # τ's derivatives in the centre's length and in the radius


def _used_rows(center_image: CenterImage, m: Array) -> Array:
    """For each m, a mask of the leading m rows."""
    return jnp.arange(len(center_image.image))[None] < m[:, None]


def solve_every_grid_point(
    solver: Solver,
    center_image: CenterImage,
    rows: Rows,
    m: Array,
    radii: Array,
    limits: Limits,
    pooled: bool,
) -> GridProofs:
    """Give every grid point a solve and a proof of its own. That suits a batch, and full accuracy.

    `pooled` says that a `vmap` runs over trials, of which only the least margin is wanted.
    """
    radii = center_image.capped(radii)

    def solve(batch: tuple[Array, Wanted | None]) -> GridProofs:
        """For some of the m, with every radius."""
        m, wanted = batch

        # The solver takes a flat list. Its warm starts run from the smallest radius, the easiest.
        def flattened(x: Array) -> Array:
            return x[:, ::-1].reshape(len(m) * len(radii), *x.shape[2:])

        def as_grid(x: Array) -> Array:
            return x.reshape(len(m), -1)[:, ::-1]

        flat_radii = jnp.tile(radii[::-1], len(m))
        flat_m = jnp.repeat(m, len(radii))
        flat_limits = limits._replace(wanted=wanted).mapped(flattened)
        weights, steps = solver.propose_for_balls(
            center_image, rows, flat_m, flat_radii, flat_limits, pooled
        )

        used = _used_rows(center_image, flat_m)
        normals = jax.vmap(partial(Normal.of, center_image))(used, weights)
        evidence = jax.vmap(partial(ball_evidence, center_image))(used, flat_radii, normals)
        proof = jax.vmap(partial(prove_bounds, center_image, dtype=limits.tol.dtype))(
            used, evidence
        )

        # τ = λᵀΦc − r‖Φᵀλ‖₂, and by Danskin's theorem λ may be held fixed.
        dual = jnp.where(proof.lower[:, None] > 0, evidence.dual, 0)
        center_slope = dot(dual, center_image.image)
        radius_slope = -length(dot(dual, center_image.phi.astype(float)))
        return jax.tree.map(as_grid, GridProofs(proof, steps, (center_slope, radius_slope)))

    most_in_batch = max(1, MOST_SOLVED_TOGETHER // len(radii))
    batches = math.ceil(len(m) / most_in_batch)
    if batches == 1:
        return solve((m, limits.wanted))

    def in_batches(x: Array) -> Array:
        """The last batch is filled up with copies of the first m."""
        padding = jnp.repeat(x[:1], -len(m) % batches, axis=0)
        batch_size = math.ceil(len(m) / batches)
        return jnp.concatenate([x, padding]).reshape(batches, batch_size, *x.shape[1:])

    results = lax.map(solve, jax.tree.map(in_batches, (m, limits.wanted)))
    return jax.tree.map(lambda x: x.reshape(-1, len(radii))[: len(m)], results)


class _Known(NamedTuple):
    """Each field is over (m, radius)."""

    proof: Proof
    steps: Array
    is_open: Array  # neither solved yet, nor settled by another grid point's certificate


def _carried_over(known: Proof, found: Proof, index: Array) -> Proof:
    """Tighten the grid with `found`, which holds a proof for each radius at the m of this index.

    More rows can only raise τ, so its lower bounds hold for larger m, and its upper for smaller.
    """
    found = jax.tree.map(itemgetter(None), found)
    offset = jnp.arange(len(known.lower))[:, None] - index
    return known._replace(
        lower=jnp.maximum(known.lower, jnp.where(offset >= 0, found.lower, 0)),
        upper=jnp.minimum(known.upper, jnp.where(offset <= 0, found.upper, jnp.inf)),
        vanishes=known.vanishes | (found.vanishes & (offset == 0)),
    )


def solve_open_grid_points(
    solver: Solver, center_image: CenterImage, m: Array, radii: Array, limits: Limits
) -> GridProofs:
    """Solve one open grid point after another, until all that `limits` wants is settled.

    One solve gives a λ and a z for every radius. That λ also holds under more rows, and that z
    under fewer, so most grid points are settled with no solve, and share the products of its proof.
    """
    assert limits.wanted is not None
    dtype = limits.tol.dtype
    shape = len(m), len(radii)
    radii = center_image.capped(radii)
    if repays_gram(len(center_image.image), len(m)):
        rows = Rows.of(center_image.phi.astype(dtype))
    else:
        rows = Rows(center_image.phi.astype(dtype), None, center_image.norms.astype(dtype))
    phi = products.prepared(center_image.phi)
    used = _used_rows(center_image, m)
    scale = jnp.broadcast_to(jax.vmap(center_image.scale)(used)[:, None], shape)
    is_settled = partial(jax.vmap(jax.vmap(Wanted.is_settled_by)), limits.wanted)
    # Rounding to the result's dtype moves a bound by less than this share of it.
    spare = 4 * float(jnp.finfo(dtype).eps)

    def solve_one(i: Array, j: Array) -> tuple[Normal, Array]:
        """The normal and the steps for the i-th m and the j-th radius."""
        own_limits = limits.mapped(itemgetter((i, j)))
        weights, steps = solver.propose_for_balls(
            center_image, rows, m[i][None], radii[j][None], own_limits.mapped(itemgetter(None))
        )
        dual, weight = unit_dual(jnp.where(used[i], weights[0], 0))
        vector = products.combination(dual, phi)

        # The second product serves only the upper bound, so it is skipped if the lower will do.
        lower = dot(dual, center_image.image) - radii[j] * length(vector)
        image = lax.cond(
            own_limits.may_stop(lower, jnp.array(jnp.inf), scale[i, j]),
            lambda: jnp.full_like(dual, jnp.nan),
            lambda: products.image(phi, vector),
        )
        return Normal(dual, weight, vector, image), steps[0]

    def solve_next(known: _Known) -> _Known:
        index = jnp.argmax(known.is_open.ravel())
        i, j = divmod(index, len(radii))
        normal, steps = solve_one(i, j)

        def prove(radius: Array) -> Proof:
            evidence = ball_evidence(center_image, used[i], radius, normal)
            return prove_bounds(center_image, used[i], evidence, dtype)

        proof = _carried_over(known.proof._replace(scale=scale), jax.vmap(prove)(radii), i)

        lower = proof.lower * (1 - spare)
        upper = proof.upper * (1 + spare)
        converged = (upper - lower <= limits.tol * scale) | proof.vanishes
        just_solved = jnp.arange(scale.size).reshape(shape) == index
        return _Known(
            proof=proof,
            steps=jnp.where(just_solved, steps, known.steps),
            is_open=known.is_open & ~just_solved & ~converged & ~is_settled(lower, upper),
        )

    nothing = Proof(jnp.zeros(shape), jnp.full(shape, jnp.inf), scale, jnp.zeros(shape, bool))
    start = _Known(nothing, steps=jnp.zeros(shape, jnp.int32), is_open=jnp.ones(shape, bool))
    end = lax.while_loop(lambda known: known.is_open.any(), solve_next, start)
    return GridProofs(end.proof, end.steps, slopes=None)
