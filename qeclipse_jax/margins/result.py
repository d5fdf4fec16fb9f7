"""What a margin solver is asked, and what it returns."""

from dataclasses import dataclass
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


class Limits(NamedTuple):
    """When a solver stops. All are traced, so that a new value compiles nothing."""

    tol: Array
    max_steps: Array
    threshold: Array | None = None  # a solver may stop once it knows which side of this τ is on

    def window(self, scale: Array) -> tuple[Array, Array]:
        """A solver may stop with an upper bound below the first, or a lower above the second."""
        if self.threshold is None:
            return jnp.full_like(scale, -np.inf), jnp.full_like(scale, np.inf)
        return self.threshold - self.tol * scale, self.threshold + self.tol * scale


class Proposal(NamedTuple):
    """What a solver returns. Any values give a true bracket."""

    dual: Array  # its direction is λ
    points: list[Array]  # a u for each set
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
