"""Φ and the sets, widened to float64 and scaled: the first step of every kernel.

They are scaled by powers of two, which rounds nothing. Then a point of the second set is subtracted
from both sets. That leaves their difference as it is, and keeps later errors from growing with the
distance from the origin. Call all this inside `wide`.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from .._core.exact import Normalised, normalised, rounded, shifted, widened
from .._jax.fusion import computed_once
from ..sensors.matrices.products import Operator
from ..sets.base import Lift, LiftedSet
from ..solvers.center import CenterImage


def _normalised_matrix(phi: Any) -> Normalised:
    """`normalised`. Each factor of an `Operator` is scaled by a power of two of its own."""
    if not isinstance(phi, Operator):
        return normalised(phi)
    factors = {name: normalised(getattr(phi, name)) for name in phi.FACTORS}
    values: Any = {name: factor.value for name, factor in factors.items()}
    return Normalised(
        value=replace(phi, **values),  # type: ignore[type-var]
        exponent=reduce(operator.add, [factor.exponent for factor in factors.values()]),
        finite=reduce(operator.and_, [one.finite for one in factors.values()], phi.is_valid()),
        # A product of two factors can be faint though neither is.
        faint=reduce(
            operator.or_, [one.faint for one in factors.values()], jnp.array(len(factors) > 1)
        ),
    )


def rounded_matrix(phi: Any, dtype: Any) -> Any:
    """`rounded`, which must leave the indices of an `Operator` as they are."""
    if isinstance(phi, Operator):
        return phi.with_factors(lambda factor: rounded(factor, dtype))
    return rounded(phi, dtype)


class ScaledInputs(NamedTuple):
    """In float64. Φ is `phi`·2^`matrix_exponent`, and a set is (`origin` + a lift)·2^`exponent`."""

    phi: Any
    origin: Array
    lifts: list[Lift]
    matrix_exponent: Array
    exponent: Array
    valid: Array  # whether all is finite and the sets are well formed; traced input may not be
    is_absent: Array | bool  # whether a set has been masked away whole
    may_underflow: Array  # whether an entry is so far below the largest that products may lose it

    @classmethod
    def of(cls, phi: Any, sets: Sequence[LiftedSet]) -> "ScaledInputs":
        """From Φ and one or two sets, as `as_given` returns them."""
        given = sets
        sets = [one.uncut.with_derived_fields() for one in given]
        matrix = _normalised_matrix(phi)
        lengths = normalised([one.lengths() for one in sets])  # one exponent for both sets
        sets = [widened(one).replaced(**own) for one, own in zip(sets, lengths.value, strict=True)]

        # A set that comes alone is a difference set already, and must stay where it is.
        position = sets[-1].first_position()
        origin = position if len(sets) > 1 else jnp.zeros_like(position)
        uncut = [one.relative_to(origin).lift() for one in sets]
        lifts = [one.cut(lift) for one, lift in zip(given, uncut, strict=True)]

        checks = [*(one.valid() for one in sets), *(lift.domain.is_valid for lift in lifts)]
        valid = reduce(operator.and_, checks, matrix.finite & lengths.finite)
        valid, may_underflow = computed_once((valid, matrix.faint | lengths.faint))
        return cls(
            phi=matrix.value,
            origin=origin,
            lifts=lifts,
            matrix_exponent=matrix.exponent,
            exponent=lengths.exponent,
            valid=valid,
            is_absent=reduce(operator.or_, [one.is_absent() for one in sets]),
            may_underflow=may_underflow,
        )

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
        """A point of the scaled sets, in the caller's coordinates."""
        return shifted(self.origin + point, self.exponent)

    def in_image_units(self, size: Any) -> Array:
        """A caller's length among the images, such as δ, in the unit of the scaled images."""
        own = normalised(size)
        return shifted(own.value, own.exponent - self.image_exponent)
