"""What a margin solver is asked, and what it returns."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import Tree, select
from ..solvers.limits import Limits, Wanted, default_tol  # noqa: F401  # TEMPORARY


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


def voided(result: Tree, valid: Array) -> Tree:
    """`result` where the input was valid, and otherwise NaN and unconverged."""
    blank = jax.tree.map(
        lambda x: jnp.asarray(jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else 0, x.dtype),
        result,
    )
    return select(valid, result, blank)
