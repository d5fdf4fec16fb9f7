"""The door through which Φ and the sets enter every kernel. Call it inside `wide`.

They are scaled by powers of two, which rounds nothing. Then a point of the last set is subtracted
from the inputs themselves, so that no later error grows with the distance from the origin.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._jax.kernels import computed_once
from .._jax.wide import normalised, shifted, widened
from ..sets.base import Lift, LiftedSet
from ..solvers.center import CenterImage


class ScaledInputs(NamedTuple):
    """In float64. Φ is `phi`·2^`matrix_exponent`, and a set is (`origin` + a lift)·2^`exponent`."""

    phi: Array
    origin: Array
    lifts: list[Lift]
    matrix_exponent: Array
    exponent: Array
    valid: Array
    may_underflow: Array

    @property
    def faint(self) -> Array:  # TEMPORARY
        return self.may_underflow

    @classmethod
    def of(cls, phi: Any, sets: Sequence[LiftedSet]) -> "ScaledInputs":
        sets = [one.measured() for one in sets]
        matrix = normalised(phi)
        lengths = normalised(
            [{name: x for name, x in vars(one).items() if name not in one.UNITLESS} for one in sets]
        )
        sets = [widened(one).replaced(**own) for one, own in zip(sets, lengths.value, strict=True)]
        valid = reduce(operator.and_, [one.valid() for one in sets], matrix.finite & lengths.finite)
        origin = jnp.atleast_2d(getattr(sets[-1], sets[-1].POSITIONS[0]))[0] * (len(sets) > 1)

        def lift(one: LiftedSet) -> Lift:
            places = {name: getattr(one, name) for name in one.POSITIONS}
            moved = {name: x - jnp.broadcast_to(origin, x.shape) for name, x in places.items()}
            return one.replaced(**moved).lift()

        valid, faint = computed_once((valid, matrix.faint | lengths.faint))
        lifts = list(map(lift, sets))
        return cls(matrix.value, origin, lifts, matrix.exponent, lengths.exponent, valid, faint)

    @property
    def image_exponent(self) -> Array:
        """That of the unit in which images under Φ, and so τ and δ, are measured."""
        return self.matrix_exponent + self.exponent

    def difference(self) -> tuple[CenterImage, list[Lift]]:
        """Φ at the centre of a − b, and lifts whose moves add up to the rest of that set."""
        first, *others = self.lifts
        center = first.center - sum(other.center for other in others)
        mirrored = [other._replace(gain=-1.0) for other in others]
        return CenterImage.of(self.phi, center, self.may_underflow), [first, *mirrored]

    def placed(self, point: Array) -> Array:
        """A point of the inputs, in the caller's coordinates."""
        return shifted(self.origin + point, self.exponent)

    def measured(self, size: Any) -> Array:
        """A length of the caller's among the images, such as δ, in the inputs's unit."""
        own = normalised(size)
        return shifted(own.value, own.exponent - self.image_exponent)
