"""What a margin solver is asked, and what it returns."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Numbers, Tree, is_traced, select
from .._core.checks import check_choice, check_count, check_positive, check_rank

METHODS = ("auto", "dual", "subgradient")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bracket:
    """Bounds on margins: `lower <= τ <= upper` holds after any number of steps.

    Attributes:
        tau: `lower`, with τ's derivative. Exactly 0 where no separation is shown.
        lower, upper: the bounds, widened by a rounding allowance. NaN for invalid input.
        steps: the steps that the solver took.
        converged: whether `upper - lower <= tol * max(|Φc|∞, ||Φ||c||∞ / 8)`, c being the
            difference of the centres.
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

    def undecided(self, lower: Array, upper: Array, scale: Array) -> Array | bool:
        if self.threshold is None:
            return True
        room = self.tol * scale  # for the rounding allowance
        return (lower < self.threshold + room) & (upper > self.threshold - room)


def default_tol(dtype: np.dtype | str) -> float:
    return 1e-9 if np.dtype(dtype) == np.float64 else 1e-5


def default_steps(method: str) -> int:
    return 4_000 if method == "subgradient" else 20_000


def checked_limits(
    method: str, tol: Numbers | None, max_steps: Array | int | None, dtype: np.dtype
) -> Limits:
    check_choice("method", method, METHODS)
    tol = default_tol(dtype) if tol is None else tol
    max_steps = default_steps(method) if max_steps is None else max_steps
    check_rank("tol", tol, 0)
    check_positive("tol", tol)
    if not is_traced(max_steps):
        max_steps = check_count("max_steps", max_steps, least=0, most=10**7)
    return Limits(jnp.asarray(tol, dtype), jnp.asarray(max_steps, jnp.int32))


def rescaled(result: Margin, matrix_scale: Array | float, set_scale: Array) -> Margin:
    """Undo the normalisation of Φ and of the sets. The bracket survives over- and underflow."""
    info = jnp.finfo(result.lower.dtype)
    scale = matrix_scale * set_scale
    lower = jnp.where(result.lower > 0, jnp.minimum(result.lower * scale, info.max), 0)
    upper = jnp.where(result.upper > 0, jnp.maximum(result.upper * scale, info.tiny), 0)
    converged = result.converged & jnp.isfinite(upper)
    return Margin(lower, lower, upper, result.steps, converged, result.z * set_scale, result.dual)


def voided(result: Tree, valid: Array) -> Tree:
    """`result` where the input was valid, and otherwise NaN and unconverged."""
    blank = jax.tree.map(
        lambda x: jnp.asarray(jnp.nan if jnp.issubdtype(x.dtype, jnp.floating) else 0, x.dtype),
        result,
    )
    return select(valid, result, blank)


@jax.custom_jvp
def with_derivative(value: Array, surrogate: Array) -> Array:
    """`value`, with the derivative of `surrogate`."""
    return value


@with_derivative.defjvp
def _surrogate_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    return lax.stop_gradient(primals[0]), tangents[1]
