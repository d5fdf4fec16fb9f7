"""When a solver may stop: at a tolerance, after so many steps, or once the caller knows enough."""

from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .norms import MAX_NORM, Norm


def default_tol(dtype: np.dtype | str) -> float:
    """The relative gap that a solver aims at, unless the caller gives another."""
    return 1e-9 if np.dtype(dtype) == np.float64 else 1e-5


class Wanted(NamedTuple):
    """What a caller needs to know of a margin τ, where less than its value will do.

    A sweep that keeps only counts needs to know on which side of each δ a trial's τ lies. It needs
    the value only if that could be the least of all the trials.
    """

    thresholds: Any  # it needs to know on which side of each of these τ lies
    least: Any  # and τ's value, unless τ exceeds this. With −∞ the value is never needed

    @classmethod
    def value(cls, shape: tuple[int, ...], dtype: DTypeLike) -> "Wanted":
        """For margins of this shape: every value, and no threshold."""
        return cls(jnp.full((*shape, 1), -np.inf, dtype), least=jnp.full(shape, np.inf, dtype))

    def is_settled_by(self, lower: Any, upper: Any) -> Any:
        """Whether these bounds give the caller all that it needs. They may be NumPy's arrays."""
        side_is_known = (lower[..., None] > self.thresholds) | (upper[..., None] < self.thresholds)
        return side_is_known.all(axis=-1) & (lower > self.least)

    def given(self, upper: Array) -> "Wanted":
        """What is left to learn of one more margin, where only the least of several counts.

        `upper` bounds one of the others. So the least margin lies below any threshold above that.
        """
        thresholds = jnp.where(upper < self.thresholds, -np.inf, self.thresholds)
        return Wanted(thresholds, jnp.minimum(self.least, upper))


class Limits(NamedTuple):
    """What a solver aims at. The numbers are traced, so that a new value compiles nothing."""

    tol: Array  # the relative gap to reach. Its dtype is the precision that the solver works in
    max_steps: Array
    wanted: Wanted | None = None  # lets the solver stop short of `tol`
    norm: Norm = MAX_NORM  # in which the margin is measured

    def may_stop(self, lower: Array, upper: Array, scale: Array) -> Array:
        """Whether a solver's own bounds settle what is wanted. `tol` is relative to `scale`."""
        if self.wanted is None:
            return jnp.zeros_like(lower, bool)
        # The proved bracket will be a little wider than the solver's, and must settle it too.
        room = jnp.maximum(self.tol, 32 * jnp.finfo(self.tol.dtype).eps) * scale
        return self.wanted.is_settled_by(lower - room, upper + room)

    def split(self, counts: Iterable[int]) -> list["Limits"]:
        """Limits for consecutive parts, of these lengths, of the first axis of what is wanted."""
        ends = pairwise([0, *accumulate(counts)])
        return [self.mapped(itemgetter(slice(start, stop))) for start, stop in ends]

    def mapped(self, change: Callable[[Array], Array]) -> "Limits":
        """With `change` applied to each array that has the unit of τ."""
        wanted, norm = jax.tree.map(change, (self.wanted, self.norm))
        return self._replace(wanted=wanted, norm=norm)
