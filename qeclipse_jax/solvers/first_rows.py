"""The first number of rows at which a trial is proved to separate. Rows nest, so it bisects."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..margins.result import Bracket


class Probe(NamedTuple):
    separated: Array
    unresolved: Array  # neither outcome was proved; this counts as not separated

    @classmethod
    def of(cls, result: Bracket, delta: Array) -> "Probe":
        above = result.lower > delta
        # Rounding keeps an upper bound off zero, so at δ = 0 convergence has to stand for it.
        refuted = jnp.where(delta > 0, result.upper <= delta, result.converged)
        return cls(above, ~above & ~refuted)


def first_rows(probe: Callable[[Array], Probe], most: Array) -> tuple[Array, Array]:
    """Return an m that separates while m − 1 is not shown to, or `most + 1` if there is none.

    The second result says whether the probe just below was unresolved.
    """

    def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        fails, works, doubtful = state
        m = jnp.where(works > most, most, (fails + works) // 2)
        separated, unresolved = probe(m)
        return (
            jnp.where(separated, fails, m),
            jnp.where(separated, m, works),
            jnp.where(separated, doubtful, unresolved),
        )

    start = 0 * most, most + 1, most < 0
    _, works, doubtful = lax.while_loop(lambda state: state[1] - state[0] > 1, halve, start)
    return works, doubtful
