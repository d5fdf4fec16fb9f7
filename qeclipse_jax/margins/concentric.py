"""The margins of concentric balls under leading rows of one Φ. Call these inside `wide`.

A *cell* is one number of rows with one radius. Results are over (m, radius), where m rises and the
radius falls, so τ rises along both axes. What `limits` wants has those two axes in front too.
"""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import dot
from ..solvers import DUAL, Solver
from ..solvers.rows import Rows
from . import products
from .proof import CenterImage, Normal, Proof, ball_evidence, certify, length, unit_dual
from .result import Limits, Wanted

MOST_SOLVED_TOGETHER = 64  # cells that are solved together, unless there are more radii


def repays_gram(rows: int, counts: int) -> bool:
    """Whether G is worth forming for this many values of m, when their solves stop early.

    It costs as much as one step without it for every 6 rows, and each m takes some 15 steps.
    """
    return rows / 6 <= 15 * counts


class GridProofs(NamedTuple):
    proof: Proof
    steps: Array
    slopes: tuple[Array, Array] | None  # of τ, in the centre's length and in the radius


def solve_every_cell(
    solver: Solver,
    view: CenterImage,
    rows: Rows,
    m: Array,
    radii: Array,
    limits: Limits,
    pooled: bool,
) -> GridProofs:
    """Give every cell a solve and a proof of its own. That suits a batch, and full accuracy."""
    radii = view.capped(radii)

    def solve(batch: tuple[Array, Wanted | None]) -> GridProofs:
        m, wanted = batch
        # Warm starts run from the smallest radius, which is the easiest.
        lane_radii = jnp.tile(radii[::-1], len(m))
        lane_m = jnp.repeat(m, len(radii))
        wanted = jax.tree.map(lambda x: x[:, ::-1].reshape(len(lane_m), *x.shape[2:]), wanted)
        own = limits._replace(wanted=wanted)
        weights, steps = solver.propose_for_balls(view, rows, lane_m, lane_radii, own, pooled)

        used = jnp.arange(len(view.image))[None] < lane_m[:, None]
        normals = jax.vmap(partial(Normal.of, view))(used, weights)
        evidence = jax.vmap(partial(ball_evidence, view))(used, lane_radii, normals)
        proof = jax.vmap(partial(certify, view, dtype=limits.tol.dtype))(used, evidence)
        dual = jnp.where(proof.lower[:, None] > 0, evidence.dual, 0)
        slopes = dot(dual, view.image), -length(dot(dual, view.phi.astype(float)))
        return jax.tree.map(
            lambda x: x.reshape(len(m), -1)[:, ::-1], GridProofs(proof, steps, slopes)
        )

    batches = -(-len(m) // max(1, MOST_SOLVED_TOGETHER // len(radii)))
    if batches == 1:
        return solve((m, limits.wanted))

    def batched(x: Array) -> Array:
        padding = jnp.repeat(x[:1], -len(m) % batches, axis=0)
        return jnp.concatenate([x, padding]).reshape(batches, -(-len(m) // batches), *x.shape[1:])

    cells = lax.map(solve, jax.tree.map(batched, (m, limits.wanted)))
    return jax.tree.map(lambda x: x.reshape(-1, len(radii))[: len(m)], cells)


class _Progress(NamedTuple):
    proof: Proof
    steps: Array
    is_open: Array  # neither solved yet, nor settled by another cell's certificate


def solve_open_cells(
    solver: Solver, view: CenterImage, m: Array, radii: Array, limits: Limits
) -> GridProofs:
    """Solve one open cell after another, until all that `limits` wants is told.

    One w gives a λ and a z for every radius. That λ also holds under more rows, and that z under
    fewer, so most cells are settled with no solve, and all share the products of its proof.
    """
    dtype = limits.tol.dtype
    shape = len(m), len(radii)
    radii = view.capped(radii)
    if repays_gram(len(view.image), len(m)):
        rows = Rows.of(view.phi.astype(dtype))
    else:
        rows = Rows(view.phi.astype(dtype), None, view.norms.astype(dtype))
    phi = products.prepared(view.phi)
    used = jnp.arange(len(view.image))[None] < m[:, None]
    scale = jnp.broadcast_to(jax.vmap(view.scale)(used)[:, None], shape)
    assert limits.wanted is not None
    is_told = partial(jax.vmap(jax.vmap(Wanted.is_settled_by)), limits.wanted)
    # Rounding to the result's dtype moves a bound by less than this share of it.
    spare = 4 * float(jnp.finfo(dtype).eps)

    def solve_next(known: _Progress) -> _Progress:
        index = jnp.argmax(known.is_open.ravel())
        i, j = divmod(index, len(radii))
        own = limits.mapped(itemgetter((i, j)))
        lane = m[i][None], radii[j][None], own.mapped(itemgetter(None))
        weights, steps = solver.propose_for_balls(view, rows, *lane)

        dual, weight = unit_dual(jnp.where(used[i], weights[0], 0))
        vector = products.combination(dual, phi)
        bound = dot(dual, view.image) - radii[j] * length(vector)
        image = lax.cond(
            own.may_stop(bound, jnp.array(jnp.inf), scale[i, j]),
            lambda: jnp.full_like(dual, jnp.nan),
            lambda: products.image(phi, vector),
        )
        normal = Normal(dual, weight, vector, image)

        def prove(radius: Array) -> Proof:
            evidence = ball_evidence(view, used[i], radius, normal)
            return certify(view, used[i], evidence, dtype)

        found: Any = jax.tree.map(itemgetter(None), jax.vmap(prove)(radii))
        place = jnp.arange(len(m))[:, None] - i
        lower = jnp.maximum(known.proof.lower, jnp.where(place >= 0, found.lower, 0))
        upper = jnp.minimum(known.proof.upper, jnp.where(place <= 0, found.upper, jnp.inf))
        vanishes = known.proof.vanishes | (found.vanishes & (place == 0))

        low = lower * (1 - spare)
        high = upper * (1 + spare)
        converged = (high - low <= limits.tol * scale) | vanishes
        solved = jnp.arange(scale.size).reshape(shape) == index
        return _Progress(
            Proof(lower, upper, scale, vanishes),
            jnp.where(solved, steps[0], known.steps),
            known.is_open & ~solved & ~converged & ~is_told(low, high),
        )

    nothing = Proof(jnp.zeros(shape), jnp.full(shape, jnp.inf), scale, jnp.zeros(shape, bool))
    start = _Progress(nothing, jnp.zeros(shape, jnp.int32), jnp.ones(shape, bool))
    end = lax.while_loop(lambda known: known.is_open.any(), solve_next, start)
    return GridProofs(end.proof, end.steps, None)


MOST_LANES = MOST_SOLVED_TOGETHER  # TEMPORARY
Cells = GridProofs  # TEMPORARY
solve_all = partial(solve_every_cell, DUAL)  # TEMPORARY
solve_open = partial(solve_open_cells, DUAL)  # TEMPORARY
