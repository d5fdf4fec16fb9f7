"""One trial of a grid over any classes: a pair for each σ, stacked, under one Φ."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..geometry.embedding import Embedding
from ..margins.front import any_margin
from ..margins.result import Bracket, Limits
from .eclipse import any_eclipse
from .eclipse_grid import Search
from .grid import Layout


def leading_rows(phi: Array, m: Array) -> Array:
    """Rows of zeros change neither a margin nor an eclipse."""
    return jnp.where(jnp.arange(len(phi))[:, None] < m, phi, 0)


def _each(layout: Layout, function: Callable[[Any], Any], items: Any) -> Any:
    return jax.vmap(function)(items) if layout.vectorize else lax.map(function, items)


def set_margins(layout: Layout, phi: Array, m: Array, pairs: Any, limits: Limits) -> Bracket:
    """Over (m, σ)."""

    def solve(size: int, _: None, rows: Array) -> tuple[None, Bracket]:
        part = leading_rows(phi[:size], rows)

        def one(pair: Any) -> Bracket:
            return any_margin(part, *pair, limits, layout.method).bracket()

        return None, _each(layout, one, pairs)

    return layout.over_rows(solve, m)


def set_eclipses(
    layout: Layout, phi: Array, dither: Array, m: Array, pairs: Any, search: Search, lower: Array
) -> tuple[Array, Array]:
    """Return (separated, collided) over (m, σ, δ). Those that `lower` settles are not searched."""

    def solve(size: int, _: None, entry: tuple[Array, Array]) -> tuple[None, Array]:
        part = leading_rows(phi[:size], entry[0])

        def verdict(pair: Any, tau: Array, delta: Array) -> Array:
            def look() -> Array:
                out = any_eclipse(
                    Embedding(part, delta * dither[:size], delta), *pair, search.effort
                )
                return jnp.stack([out.separated, out.collided])

            return lax.cond(tau >= delta, lambda: jnp.array([True, False]), look)

        def one(case: tuple[Any, Array]) -> Array:
            return lax.map(lambda delta: verdict(*case, delta), search.delta)

        return None, _each(layout, one, (pairs, entry[1])).astype(jnp.int32)

    flags = layout.over_rows(solve, (m, lower))
    # Rows nest, so a separation carries over to more rows and a witness to fewer.
    return lax.cummax(flags[..., 0]) > 0, lax.cummax(flags[..., 1], reverse=True) > 0
