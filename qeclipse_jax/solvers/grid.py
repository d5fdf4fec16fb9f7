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

from .._core.arrays import Numbers, Tree, cast, dot, float_dtype, norm
from .._core.checks import check_choice, check_count, check_positive, check_radii, check_rank
from ..geometry import draws
from ..geometry.reduced import draw_reduced
from ..margins.balls import concentric_margins
from ..margins.frame import Frame
from ..margins.result import (
    Bracket,
    Limits,
    Margin,
    checked_limits,
    rescaled,
    voided,
    with_derivative,
)

SAMPLERS = ("dense", "reduced")
_SMALLEST_SIZE = 64  # below this a step costs the same whatever m is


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


def trial_margins(layout: Layout, grid: Grid, frame: Frame) -> Bracket:
    """The margins of one trial, over (m, σ)."""
    radius = grid.radii[0] + grid.radii[1]
    distance = grid.sigma + radius
    valid = jnp.isfinite(distance) & (grid.sigma >= 0) & (grid.radii >= 0).all()
    ratio = jnp.where(valid & (distance > 0), lax.stop_gradient(radius / distance), 1)

    def finish(part: Frame, unit: Margin, distance: Array, valid: Array) -> Bracket:
        result = voided(rescaled(unit, 1.0, lax.stop_gradient(distance)), valid)
        gain, pull = dot(result.dual, part.image), norm(dot(result.dual, part.rows.phi))
        tau = with_derivative(result.tau, distance * gain - radius * pull)
        return replace(result.bracket(), tau=tau)

    def solve(size: int, _: None, m: Array) -> tuple[None, Bracket]:
        part = frame.leading(size, m)
        unit = concentric_margins(part, ratio, grid.limits, layout.method, layout.vectorize)
        return None, jax.vmap(partial(finish, part))(unit, distance, valid)

    return layout.over_rows(solve, grid.m)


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
    grid = grid._replace(limits=lax.stop_gradient(grid.limits))

    def solve(words: Array) -> Bracket:
        return trial_margins(layout, grid, Frame.of(*draw_trial(layout, words, direction, dtype)))

    keys = jax.vmap(partial(draws.trial_words, words))(jnp.arange(trials, dtype=jnp.uint32))
    result = jax.vmap(solve)(keys) if layout.vectorize else lax.map(solve, keys)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1)[order], result)
