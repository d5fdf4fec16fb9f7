"""Draw and solve a grid of margins over (m, σ, trial).

A trial draws one Φ, and each m takes its leading rows. Scaled by σ + r, every σ is the same unit
centre with another radius, so a trial needs one Gram matrix and one Φc in all. Row counts are
padded to a few sizes, so that a fine grid compiles no more than a coarse one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Numbers, Tree, cast, dot, float_dtype
from .._core.checks import check_choice, check_count, check_positive, check_radii, check_rank
from .._core.wide import normalised, wide
from ..geometry import draws
from ..geometry.reduced import draw_reduced
from ..margins.balls import concentric_margins
from ..margins.certify import View, length
from ..margins.result import (
    Bracket,
    Limits,
    checked_limits,
    voided,
    with_derivative,
)
from ..margins.rows import Rows

SAMPLERS = ("dense", "reduced")
_SMALLEST_SIZE = 64  # below this a step costs the same whatever m is
_MOST_LANES = 64  # pairs (m, σ) that are solved together, unless there are more σ


def padded_rows(m: int) -> int:
    return max(_SMALLEST_SIZE, 1 << (m - 1).bit_length())


def group_rows(m: Sequence[int]) -> tuple[tuple[int, int], ...]:
    """For ascending m: each padded size, and how many of the m it holds."""
    sizes = [min(padded_rows(rows), m[-1]) for rows in m]
    return tuple((size, len(list(members))) for size, members in groupby(sizes))


@dataclass(frozen=True)
class Layout:
    """Everything about a grid that changes the compiled program."""

    n: int
    groups: tuple[tuple[int, int], ...]
    method: str
    sampler: str
    vectorize: bool

    def over_rows(
        self, solve: Callable[[int, Any, Any], tuple[Any, Tree]], each: Any, carry: Any = None
    ) -> Tree:
        """Scan `solve(size, carry, each[i])` over the row counts, tracing it once for each size."""
        pieces, start = [], 0
        for size, count in self.groups:
            own = jax.tree.map(itemgetter(slice(start, start + count)), each)
            carry, piece = lax.scan(partial(solve, size), carry, own)
            pieces.append(piece)
            start += count
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *pieces)


class Grid(NamedTuple):
    """Everything about a grid that does not."""

    m: Array
    sigma: Array
    radii: Array
    limits: Limits


def draw_trial(
    layout: Layout, words: Array, direction: Array | None, dtype: np.dtype
) -> tuple[Array, Array]:
    """Φ and the direction of c for the trial with these key words."""
    rows = layout.groups[-1][0]
    if direction is None:
        phi, direction = draw_reduced(words, rows, layout.n)
    else:
        phi = draws.normal(words, (rows, layout.n))
    return phi.astype(dtype), direction.astype(dtype)


def shared_direction(layout: Layout, words: Array, dtype: np.dtype) -> Array | None:
    """The one direction of a dense grid. The reduced sampler draws its own in each trial."""
    return draws.direction(words, layout.n, dtype) if layout.sampler == "dense" else None


def _unit_margins(
    method: str, view: View, rows: Rows, m: Array, ratio: Array, limits: Limits
) -> Any:
    """Over one group's (m, σ): proofs without vectors, steps, and τ's slopes in |c| and r."""

    def solve(m: Array) -> Any:
        # Warm starts run from the largest σ, which is the easiest.
        counts, radii = jnp.repeat(m, len(ratio)), jnp.tile(ratio[::-1], len(m))
        proof, steps = concentric_margins(view, rows, counts, radii, limits, method)
        pull = length(dot(proof.dual, view.phi.astype(float)))
        results = proof._replace(z=None, dual=None), steps, (dot(proof.dual, view.image), -pull)
        return jax.tree.map(lambda x: x.reshape(len(m), -1)[:, ::-1], results)

    batches = -(-len(m) // max(1, _MOST_LANES // len(ratio)))
    if batches == 1:
        return solve(m)
    padded = jnp.pad(m, (0, -len(m) % batches), constant_values=1).reshape(batches, -1)
    return jax.tree.map(lambda x: x.reshape(padded.size, -1)[: len(m)], lax.map(solve, padded))


def trial_margins(layout: Layout, grid: Grid, rows: Rows, direction: Array) -> Bracket:
    """The margins of one trial, over (m, σ)."""

    @wide
    def solve(grid: Grid, rows: Rows, direction: Array) -> Any:
        sizes = jax.vmap(lambda sigma: normalised((sigma, grid.radii)))(grid.sigma)
        (sigma, radii), exponent = sizes.value, sizes.exponent[None]
        valid = sizes.finite & (sigma >= 0) & (radii >= 0).all(axis=1)
        distance = sigma + radii.sum(axis=1)
        ratio = jnp.where(valid & (distance > 0), radii.sum(axis=1) / distance, 2)

        view, pieces = View.of(rows.phi, direction.astype(float)), []
        ends = np.cumsum([count for _, count in layout.groups[:-1]], dtype=int)
        for (size, _), m in zip(layout.groups, jnp.split(grid.m, ends), strict=True):
            part = view.leading(size), rows.leading(size, size)
            pieces.append(_unit_margins(layout.method, *part, m, ratio, grid.limits))
        unit, steps, slopes = jax.tree.map(lambda *parts: jnp.concatenate(parts), *pieces)
        proof = jax.tree.map(lambda x: distance[None] * x, unit)
        result = voided(proof.bracket(steps, grid.limits.tol, exponent), valid[None])
        return result, [slope.astype(grid.sigma.dtype) for slope in slopes]

    result, slopes = solve(grid, rows, direction)
    radius = grid.radii.sum()
    surrogate = slopes[0] * (grid.sigma + radius)[None] + slopes[1] * radius
    return replace(result, tau=with_derivative(result.tau, surrogate))


def margin_grid(
    key: Array,
    *,
    n: int,
    m: Sequence[int] | int,
    sigma: Numbers,
    radii: Numbers = (1.0, 1.0),
    trials: int,
    method: str = "auto",
    tol: Numbers | None = None,
    max_steps: Array | int | None = None,
    sampler: str = "dense",
    vectorize: bool | None = None,
) -> Bracket:
    """Draw Gaussian matrices and bracket the margin of two balls `sigma` apart, in one program.

    Every field of the result has shape (len(m), len(sigma), trials), in the order given. With
    `jax.random.key(seed)` these are the margins of `sweep(seed=seed)`. `sigma`, `radii`, `tol` and
    `max_steps` may be traced, and `tau` has a derivative in the first two.

    >>> margin_grid(jax.random.key(0), n=16, m=(2, 8), sigma=[1, 2, 4], trials=5).tau.shape
    (2, 3, 5)

    Args:
        sampler: "dense" draws Φ whole. "reduced" draws the same law at a cost independent of n.
        vectorize: solve all trials and σ together, or one by one. The default is to vectorise
            unless JAX's default backend is the CPU. It changes speed and memory only.
    """
    n, trials = check_count("n", n), check_count("trials", trials)
    given = [check_count("m", rows) for rows in np.atleast_1d(m).tolist()]
    check_rank("m", given, 1)
    check_positive("sigma", sigma, or_zero=True)
    check_radii(radii)
    check_choice("sampler", sampler, SAMPLERS)
    dtype = float_dtype(sigma, radii)
    sigma = jnp.atleast_1d(cast(sigma, dtype))
    check_rank("sigma", sigma, 1)

    rows, order = np.unique(given, return_inverse=True)
    vectorize = jax.default_backend() != "cpu" if vectorize is None else vectorize
    layout = Layout(n, group_rows(rows.tolist()), method, sampler, vectorize)
    limits = checked_limits(method, tol, max_steps, dtype)
    grid = Grid(jnp.asarray(rows, jnp.int32), sigma, cast(radii, dtype), limits)
    return _margin_grid(layout, trials, grid, draws.key_words(key), order)


@partial(jax.jit, static_argnums=(0, 1))
def _margin_grid(layout: Layout, trials: int, grid: Grid, words: Array, order: Array) -> Bracket:
    dtype = grid.sigma.dtype
    direction = shared_direction(layout, words, dtype)

    def solve(words: Array) -> Bracket:
        phi, center = draw_trial(layout, words, direction, dtype)
        return trial_margins(layout, grid, Rows.of(phi), center)

    keys = jax.vmap(partial(draws.trial_words, words))(jnp.arange(trials, dtype=jnp.uint32))
    result = jax.vmap(solve)(keys) if layout.vectorize else lax.map(solve, keys)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1)[order], result)
