"""The results of `margin` and `margin_grid`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import Tree, select


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bracket:
    """Bounds on margins: `lower <= τ <= upper` holds after any number of steps.

    Attributes:
        tau: `lower`, with τ's derivative. Exactly 0 where no separation is shown.
        lower: the lower bound, proved for the inputs as given. NaN for invalid input.
        upper: the upper bound, likewise.
        steps: the steps that the solver took.
        converged: whether `upper - lower <= tol * max(‖Φc‖∞, ‖S‖∞ / 8)`. Here c is the difference
            of the centres, and S = |Φ||c| sums the sizes of the terms of Φc. It is also true if
            Φc and `upper` both vanish beside the sets' own size.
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
        z: a point of C₁ − C₂ at which ‖Φz‖∞ attains `upper`, to rounding.
        dual: λ with ‖λ‖₁ <= 1, for which min λᵀΦz over C₁ − C₂ attains `lower`, to rounding.
    """

    z: Array
    dual: Array

    def bracket(self) -> Bracket:
        """The bounds alone, without the certificate."""
        return Bracket(self.tau, self.lower, self.upper, self.steps, self.converged)


def voided(result: Tree, valid: Array) -> Tree:
    """`result` where the input was valid, and otherwise NaN and unconverged."""

    def blank(x: Array) -> Array:
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return jnp.asarray(jnp.nan if is_float else 0, x.dtype)

    return select(valid, result, jax.tree.map(blank, result))
