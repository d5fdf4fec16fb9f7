"""What a margin solver is asked, and what it returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Tree, select


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bracket:
    """Bounds on margins: `lower <= τ <= upper` holds after any number of steps.

    Attributes:
        tau: `lower`, with τ's derivative. Exactly 0 where no separation is shown.
        lower, upper: the bounds, proved for the inputs as given. NaN for invalid input.
        steps: the steps that the solver took.
        converged: whether `upper - lower <= tol * max(|Φc|∞, ||Φ||c||∞ / 8)`, c being the
            difference of the centres, or Φc and `upper` both vanish beside the sets' own size.
    """

    tau: Array
    lower: Array
    upper: Array
    steps: Array
    converged: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Margin(Bracket):
    """A `Bracket` on one margin, with its certificate.

    Attributes:
        z: a point of C₁ − C₂ at which |Φz|∞ attains `upper`, to rounding.
        dual: λ with |λ|₁ <= 1, for which min λᵀΦz over C₁ − C₂ attains `lower`, to rounding.
    """

    z: Array
    dual: Array

    def bracket(self) -> Bracket:
        return Bracket(self.tau, self.lower, self.upper, self.steps, self.converged)


class Wanted(NamedTuple):
    """What a caller needs to know of a margin, where less than its value will do."""

    thresholds: Array  # on which side of each of these τ lies
    least: Array  # τ's value too, unless it exceeds this. With −∞ the value is never needed

    def is_told_by(self, lower: Array, upper: Array) -> Array:
        """Whether these bounds on one margin settle it."""
        decided = (lower > self.thresholds) | (upper < self.thresholds)
        return decided.all() & (lower > self.least)


class Limits(NamedTuple):
    """When a solver stops. All are traced, so that a new value compiles nothing."""

    tol: Array
    max_steps: Array
    wanted: Wanted | None = None  # lets it stop short of `tol`

    def may_stop(self, lower: Array, upper: Array, scale: Array) -> Array:
        """Whether a solver's own bounds tell what is wanted, with room for the proof's rounding."""
        if self.wanted is None:
            return jnp.zeros_like(lower, bool)
        room = jnp.maximum(self.tol, 32 * jnp.finfo(self.tol.dtype).eps) * scale
        return self.wanted.is_told_by(lower - room, upper + room)

    def split(self, counts: Iterable[int]) -> list["Limits"]:
        """For consecutive parts of the first axis of what is wanted, which have these lengths."""
        ends = pairwise([0, *accumulate(counts)])
        return [self.mapped(itemgetter(slice(*part))) for part in ends]

    def mapped(self, change: Callable[[Array], Array]) -> "Limits":
        """With `change` applied to each array of what is wanted. They all hold lengths."""
        return self._replace(wanted=jax.tree.map(change, self.wanted))


class Proposal(NamedTuple):
    """What a solver returns. Any values give a true bracket."""

    dual: Array  # its direction is λ
    points: list[Array] | None  # a u for each set; for one ball, None means towards c − Φᵀ·dual
    steps: Array


def default_tol(dtype: np.dtype | str) -> float:
    return 1e-9 if np.dtype(dtype) == np.float64 else 1e-5


def voided(result: Tree, valid: Array) -> Tree:
    """`result` where the input was valid, and otherwise NaN and unconverged."""
    blank = jax.tree.map(
        lambda x: jnp.asarray(jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else 0, x.dtype),
        result,
    )
    return select(valid, result, blank)
