"""Balls as the engine takes them, however they were given. Make them inside `wide`.

The centres at different σ are usually multiples of one *pattern*, but for a shift. One image of the
pattern under Φ then serves every σ. That is only ever a guess: what it misses is the *misfit*,
which the proofs allow for.
"""

from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf, Tree
from .._core.exact import normalised, shifted, widened
from ..solvers.limits import Limits, Wanted
from .batches import MOST_SOLVED_TOGETHER
from .line import BallsOnALine

_MOST_SCALE = 2.0**100
_MOST_MISFIT = 1e-4  # among many balls, as a share of the distance that they span


class Balls(NamedTuple):
    """K balls for each σ, in float64. Each σ has its own unit, in which entries are below about 2.

    But for a shift, the centres at one σ are `scales`·(`pattern` + `misfit`), to rounding.

    Attributes:
        centers: (σ, K, n).
        radii: (σ, K).
        exponent: (σ,): the unit is 2 to this power.
        valid: (σ,): whether all is finite, and no length is negative. Traced input may not be.
        may_underflow: (σ,): whether an entry is so far below the largest that products may lose it.
        center_sizes: (σ, K, n): the summed magnitudes of the terms of which each centre is made.
        center_rounding: (σ,): by what share of those sizes the centres of `replay` may differ.
        pattern: (1, K, n) if every σ shares it, and otherwise (σ, K, n).
        scales: (σ,).
        misfit: (σ, K, n), or None if there is none.
    """

    centers: Array
    radii: Array
    exponent: Array
    valid: Array
    may_underflow: Array
    center_sizes: Array
    center_rounding: Array
    pattern: Array
    scales: Array
    misfit: Array | None

    @classmethod
    def on_line(cls, line: BallsOnALine) -> "Balls":
        """Their centres are σ + r₁ + r₂ apart, along a direction that is the pattern."""
        lengths = jax.vmap(lambda sigma: normalised((sigma, line.radii, line.middle)))(line.sigma)
        sigma, radii, middle = lengths.value
        direction = line.direction.astype(float)

        def place(sigma: Array, radii: Array, middle: Array | None) -> tuple[Array, Array]:
            offsets = replace(line, radii=radii, middle=middle).offsets(sigma)
            along = jnp.outer(jnp.stack(offsets), direction)
            origin = jnp.reshape(0.0 if middle is None else middle, (1, -1))
            return origin + along, jnp.abs(origin) + jnp.abs(along)

        centers, center_sizes = jax.vmap(place)(sigma, radii, middle)
        return cls(
            centers=centers,
            radii=radii,
            exponent=lengths.exponent,
            valid=lengths.finite & (sigma >= 0) & (radii >= 0).all(axis=1),
            may_underflow=lengths.faint,
            center_sizes=center_sizes,
            # `replay` rounds each offset to the dtype, and then its product with the direction.
            center_rounding=jnp.full_like(sigma, jnp.finfo(line.sigma.dtype).eps),
            pattern=jnp.stack([direction, jnp.zeros_like(direction)])[None],
            scales=sigma + radii.sum(axis=1),
            misfit=None,
        )

    @classmethod
    def of(cls, centers: Leaf, radii: Leaf, share_a_pattern: bool) -> "Balls":
        """From centres over (σ, K) and their radii, as `as_given` returns them."""
        lengths = jax.vmap(normalised)(widened((centers, radii)))
        centers, radii = lengths.value
        relative = centers - centers[:, :1]
        pattern = relative
        scales = jnp.ones(len(centers))
        misfit = None
        if share_a_pattern:
            pattern, scales, misfit = _fitted(relative)
        return cls(
            centers=centers,
            radii=radii,
            exponent=lengths.exponent,
            valid=lengths.finite & (radii >= 0).all(axis=1),
            may_underflow=lengths.faint,
            center_sizes=jnp.abs(centers),
            center_rounding=jnp.zeros_like(scales),
            pattern=pattern,
            scales=scales,
            misfit=misfit,
        )

    def in_own_units(self, limits: Limits) -> Limits:
        """`limits`, whose wants are over (m, σ) and in the caller's unit."""
        scale_down = jax.vmap(shifted, in_axes=(1, 0), out_axes=1)
        return limits.mapped(lambda x: scale_down(x.astype(float), -self.exponent))

    def for_each_pattern(self, solve: Callable[["Balls", Limits], Tree], limits: Limits) -> Tree:
        """`solve` for the σ that share a pattern. Its results, and all wants, are over (m, σ)."""
        if len(self.pattern) == 1:
            return solve(self, limits)

        def solve_one_sigma(case: tuple[Balls, Wanted | None]) -> Tree:
            balls, wanted = case
            own_limits = limits._replace(wanted=wanted).mapped(lambda x: x[:, None])
            return solve(jax.tree.map(itemgetter(None), balls), own_limits)

        wanted_by_sigma = limits.mapped(lambda x: x.swapaxes(0, 1)).wanted
        results = lax.map(solve_one_sigma, (self, wanted_by_sigma))
        return jax.tree.map(lambda x: x[:, :, 0].swapaxes(0, 1), results)


def _fitted(relative: Any) -> tuple[Any, Any, Any]:
    """The pattern, the scales and the misfit of centres over (σ, K), in NumPy or in JAX."""
    xp = relative.__array_namespace__()
    pattern = relative[-1:]
    scales = (relative * pattern).sum(axis=(1, 2)) / (pattern * pattern).sum()
    is_moderate = (scales > 1 / _MOST_SCALE) & (scales < _MOST_SCALE)  # which a NaN is not
    scales = xp.where(is_moderate, scales, 1)
    return pattern, scales, relative / scales[:, None, None] - pattern


def share_a_pattern(centers: np.ndarray, tol: float) -> bool:
    """Whether one pattern fits these centres over (σ, K). The answer changes only the speed."""
    sigma_count, ball_count, _ = centers.shape
    with np.errstate(all="ignore"):  # the centres may coincide, or be huge
        pattern, _, misfit = _fitted(centers - centers[:, :1])
        worst = np.linalg.norm(misfit, axis=2).max()
        if ball_count == 2:
            # The misfit widens every bracket by a few times its length, and the tolerance is
            # relative to at least a tenth of ‖c‖₁, or so.
            return bool(worst < tol * np.abs(pattern).sum() / 400)
        fits = worst < _MOST_MISFIT * np.linalg.norm(pattern, axis=2).max()
    # Each solve updates every σ of its pattern, so with many σ a pattern for each is cheaper.
    return bool(fits) and sigma_count <= MOST_SOLVED_TOGETHER
