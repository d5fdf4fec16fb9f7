"""The margins of two balls at every grid point. Call `proofs_of_two` inside `wide`.

The difference of two balls is a ball, with the sum of their radii. Divided by its scale, that of
each σ has the pattern's centre. So the balls of all σ are concentric, and need one image Φc.

Results are over (m, σ). As a rule the radius falls with σ, so τ rises along both axes.

Where only counts are kept, most grid points on a CPU need no solve, because a certificate says
something about its neighbours:

- A λ gives a lower bound for every σ, since g(λ) is a simple formula in the centres' distance.
  Padded with zeros, it gives the same bound under more rows.
- A z likewise gives an upper bound for every σ. It holds under fewer rows, since leaving out a row
  cannot raise a maximum.

So a trial solves its first open grid point, proves what that certificate shows about the others,
and repeats until none is open. The reference grid's 80 points take about a dozen solves. So few
steps do not repay forming G for a large m, and each step then multiplies by Φ twice instead. On a
GPU every grid point keeps its own solve, and the trials of a chunk share their least upper bound as
they go.
"""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import concatenate, dot
from ..margins.proof import Normal, Proof, ball_evidence, prove_bounds, rounding_under, unit_dual
from ..sensors.matrices.products import combination, float64_products, image
from ..solvers.center import CenterImage, length
from ..solvers.gram.iteration import GramIteration
from ..solvers.gram.posing import solve_margins
from ..solvers.gram.rows import Rows
from ..solvers.limits import Limits, Wanted
from .batches import MOST_SOLVED_TOGETHER, Batching, RowGroup, in_batches_of_m
from .scaled import Balls


class GridProofs(NamedTuple):
    """Each field is over (m, σ)."""

    proof: Proof
    steps: Array
    slopes: tuple[Array, Array] | None  # τ's derivatives in the scale and in the radius


class _Concentric(NamedTuple):
    """The difference of the balls at each σ, divided by its scale."""

    center_image: CenterImage
    radii: Array
    drift: Array | None  # (σ, rows): how far the misfit can move each row's image

    @classmethod
    def of(cls, phi: Array, balls: Balls) -> "_Concentric":
        ((first, second),) = balls.pattern
        center_image = CenterImage.of(phi, first - second, balls.may_underflow.any())
        # An infinite ball holds the origin, so the solver finds a margin of zero at once.
        is_proper = balls.valid & (balls.scales > 0)
        radii = jnp.where(is_proper, balls.radii.sum(axis=1) / balls.scales, jnp.inf)
        if balls.misfit is None:
            return cls(center_image, center_image.capped(radii), drift=None)

        misfit = balls.misfit[:, 0] - balls.misfit[:, 1]
        rounding_error = rounding_under(phi) * jnp.outer(length(misfit), center_image.norms)
        drift = jnp.abs(jax.vmap(partial(image, phi))(misfit)) + rounding_error
        # The cap must leave the origin inside the ball about the true centre.
        most = 2 * (length(center_image.center) + length(misfit))
        return cls(center_image, jnp.minimum(radii, most), drift)

    def leading(self, size: int) -> "_Concentric":
        drift = None if self.drift is None else self.drift[:, :size]
        return _Concentric(self.center_image.leading(size), self.radii, drift)

    def prove(self, used: Array, j: Array, normal: Normal, dtype: jnp.dtype) -> Proof:
        """At the j-th σ."""
        evidence = ball_evidence(self.center_image, used, self.radii[j], normal)
        if self.drift is not None:
            evidence = evidence._replace(error=evidence.error + self.drift[j])
        return prove_bounds(self.center_image, used, evidence, dtype)


def proofs_of_two(
    iteration: GramIteration,
    phi: Array,
    rows: Rows,
    groups: Sequence[RowGroup],
    batching: Batching,
    balls: Balls,
    limits: Limits,
) -> GridProofs:
    """For balls with one pattern, in their own units. What `limits` wants is over (m, σ)."""
    concentric = _Concentric.of(phi, balls)
    limits = limits.mapped(lambda x: jax.vmap(jnp.divide, (1, 0), 1)(x, balls.scales))
    sigma_count = len(balls.scales)

    may_stop_early = limits.wanted is not None
    # The solve of an open grid point updates every σ, so with many σ a solve for each is cheaper.
    has_few_sigmas = sigma_count <= MOST_SOLVED_TOGETHER
    solves_only_open = may_stop_early and has_few_sigmas and not batching.vectorize

    groups = batching.regrouped(groups, rows)
    parts = []
    for group, own_limits in zip(groups, limits.split(len(x.m) for x in groups), strict=True):
        leading = concentric.leading(group.size)
        is_one_grid_point = len(group.m) == sigma_count == 1
        has_nothing_to_save = is_one_grid_point and _repays_gram(group.size, 1)
        if solves_only_open and not has_nothing_to_save:
            part = _solve_open_grid_points(iteration, leading, group.m, own_limits)
        else:
            own_rows = rows.leading(group.size)
            part = _solve_every_grid_point(
                iteration, leading, own_rows, group.m, own_limits, batching
            )
        parts.append(part)
    solved = concatenate(parts)
    return solved._replace(proof=solved.proof.times(balls.scales[None]))


def _repays_gram(rows: int, counts: int) -> bool:
    """Whether G is worth forming for `counts` values of m, when their solves stop early.

    It costs as much as one step without it for every 6 rows, and each m takes some 15 steps.
    """
    return rows / 6 <= 15 * counts


def _solve_every_grid_point(
    iteration: GramIteration,
    concentric: _Concentric,
    rows: Rows,
    m: Array,
    limits: Limits,
    batching: Batching,
) -> GridProofs:
    """Give every grid point a solve and a proof of its own. That suits a GPU, and full accuracy."""
    center_image, radii, _ = concentric
    width = len(radii)
    pooled = batching.pooled and limits.wanted is not None

    def solve_batch(batch: tuple[Array, Wanted | None]) -> GridProofs:
        """For some of the m, with every σ."""
        m, wanted = batch

        # The solver takes a flat list. Its warm starts run from the smallest radius, the easiest.
        def flattened(x: Array) -> Array:
            return x[:, ::-1].reshape(len(m) * len(radii), *x.shape[2:])

        def as_grid(x: Array) -> Array:
            return x.reshape(len(m), -1)[:, ::-1]

        flat_j = jnp.tile(jnp.arange(len(radii))[::-1], len(m))
        flat_m = jnp.repeat(m, len(radii))
        flat_limits = limits._replace(wanted=wanted).mapped(flattened)
        weights, steps = solve_margins(
            iteration, center_image, rows, flat_m, radii[flat_j], flat_limits, width, pooled
        )

        used = jax.vmap(center_image.used)(flat_m)
        normals = jax.vmap(partial(Normal.of, center_image))(used, weights)
        proof = jax.vmap(partial(concentric.prove, dtype=limits.tol.dtype))(used, flat_j, normals)

        # τ = λᵀΦc − r‖Φᵀλ‖₂, and by Danskin's theorem λ may be held fixed.
        dual = jnp.where(proof.lower[:, None] > 0, normals.dual, 0)
        center_slope = dot(dual, center_image.image)
        radius_slope = -length(jax.vmap(combination, (0, None))(dual, center_image.phi))
        return jax.tree.map(as_grid, GridProofs(proof, steps, (center_slope, radius_slope)))

    return in_batches_of_m(solve_batch, (m, limits.wanted), width, batching.most_together)


class _Known(NamedTuple):
    """Each field is over (m, σ)."""

    proof: Proof
    steps: Array
    is_open: Array  # neither solved yet, nor settled by another grid point's certificate


def _carried_over(known: Proof, found: Proof, index: Array) -> Proof:
    """Tighten the grid with `found`, which holds a proof for each σ at the m of this index.

    More rows can only raise τ, so its lower bounds hold for larger m, and its upper for smaller.
    """
    found = jax.tree.map(itemgetter(None), found)
    offset = jnp.arange(len(known.lower))[:, None] - index
    is_nearer = (offset <= 0) & (found.upper < known.upper)
    return known._replace(
        lower=jnp.maximum(known.lower, jnp.where(offset >= 0, found.lower, 0)),
        upper=jnp.where(is_nearer, found.upper, known.upper),
        local_scale=jnp.where(is_nearer, found.local_scale, known.local_scale),
        vanishes=known.vanishes | (found.vanishes & (offset == 0)),
    )


def _solve_open_grid_points(
    iteration: GramIteration, concentric: _Concentric, m: Array, limits: Limits
) -> GridProofs:
    """Solve one open grid point after another, until all that `limits` wants is settled.

    One solve gives a λ and a z for every σ. That λ also holds under more rows, and that z under
    fewer, so most grid points are settled with no solve, and share the products of its proof.
    """
    wanted = limits.wanted
    assert wanted is not None
    center_image, radii, _ = concentric
    dtype = limits.tol.dtype
    shape = len(m), len(radii)
    if _repays_gram(len(center_image.image), len(m)):
        rows = Rows.of(center_image.phi.astype(dtype))
    else:
        rows = Rows(center_image.phi.astype(dtype), None, center_image.norms.astype(dtype))
    combine, apply = float64_products(center_image.phi)
    used = jax.vmap(center_image.used)(m)
    scale = jnp.broadcast_to(jax.vmap(center_image.scale)(used)[:, None], shape)

    def solve_one(i: Array, j: Array) -> tuple[Normal, Array]:
        """The normal and the steps for the i-th m and the j-th σ."""
        own_limits = limits.mapped(itemgetter((i, j)))
        as_list = m[i][None], radii[j][None], own_limits.mapped(itemgetter(None))
        weights, steps = solve_margins(iteration, center_image, rows, *as_list)
        dual, weight = unit_dual(jnp.where(used[i], weights[0], 0))
        vector = combine(dual)

        # The second product serves only the upper bound, so it is skipped if the lower will do.
        lower = dot(dual, center_image.image) - radii[j] * length(vector)
        normal_image = lax.cond(
            own_limits.may_stop(lower, jnp.array(jnp.inf), scale[i, j]),
            lambda: jnp.full_like(dual, jnp.nan),
            lambda: apply(vector),
        )
        return Normal(dual, weight, vector, normal_image), steps[0]

    def solve_next(known: _Known) -> _Known:
        index = jnp.argmax(known.is_open.ravel())
        i, j = divmod(index, len(radii))
        normal, steps = solve_one(i, j)
        prove = partial(concentric.prove, used[i], normal=normal, dtype=dtype)
        found = jax.vmap(prove)(jnp.arange(len(radii)))
        proof = _carried_over(known.proof._replace(scale=scale), found, i)

        result = proof.as_rounded(dtype)
        is_done = result.is_within(limits.tol) | wanted.is_settled_by(result.lower, result.upper)
        just_solved = jnp.arange(scale.size).reshape(shape) == index
        return _Known(
            proof=proof,
            steps=jnp.where(just_solved, steps, known.steps),
            is_open=known.is_open & ~just_solved & ~is_done,
        )

    nothing = Proof(
        jnp.zeros(shape), jnp.full(shape, jnp.inf), scale, scale, jnp.zeros(shape, bool)
    )
    start = _Known(nothing, steps=jnp.zeros(shape, jnp.int32), is_open=jnp.ones(shape, bool))
    end = lax.while_loop(lambda known: known.is_open.any(), solve_next, start)
    return GridProofs(end.proof, end.steps, slopes=None)
