"""Put any two sets on the lattice, from their support functions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import binary_scale, dot, peak
from .._jax.programs import program_key
from .._jax.tracing import node_types
from ..margins.intervals import Intervals
from ..margins.scaling import ScaledInputs
from ..sensors.quantisers.converter import Converter
from ..sets.base import Lift
from ..sets.domain import Domain
from ..solvers.center import CenterImage, length
from .lattice import Lattice

_MOST_PADDED_AXES = 256


class _StackedLifts(NamedTuple):
    """Two lifts of one kind along a leading axis, so that one piece of code serves both."""

    center: Array
    axes: Array
    domain: Domain


def image_size(inputs: ScaledInputs) -> Array:
    """A power of two of about the size of the classes' images and of their distance."""
    first, second = inputs.lifts
    lengths = [first.center - second.center, first.axes, second.axes]
    set_size = binary_scale(jnp.stack([peak(x) for x in lengths]))
    row_size = binary_scale(length(inputs.phi))
    return jnp.maximum(set_size * row_size, 2.0**-200)


def place(
    inputs: ScaledInputs,
    converter: Converter,
    dtype: np.dtype,
    points: Array | None = None,
    is_tight: bool = False,
) -> Lattice:
    """The two classes on the lattice, or else the given `points` (2, n), one of each."""
    phi = inputs.phi

    def interval(lift: Lift, point: Array | None) -> Intervals:
        # Adding the origin back rounds in proportion to the two parts, whatever their sum.
        center_size = jnp.abs(inputs.origin) + jnp.abs(lift.center)
        center_image = CenterImage.of(phi, center_size, inputs.may_underflow)
        center_image = center_image._replace(image=dot(phi, inputs.origin + lift.center))
        whole = Intervals.of(center_image, lift, is_tight)
        if point is None:
            return whole
        placed = point + inputs.origin
        return Intervals(
            middle=dot(phi, placed),
            reach=jnp.zeros_like(whole.error),
            error=whole.error,
            term_sizes=dot(jnp.abs(phi), jnp.abs(placed)),
        )

    stacked = _stacked(inputs.lifts)
    if stacked is None:
        own_points = [None, None] if points is None else points
        both = map(interval, inputs.lifts, own_points)
        intervals = jax.tree.map(lambda *own: jnp.stack(own), *both)
    else:
        intervals = jax.vmap(lambda own, point: interval(Lift(*own), point))(stacked, points)
    return Lattice.of(intervals, converter, dtype)


def solve_for_both(
    solve: Callable[..., tuple[Array, Array]], lifts: list[Lift], *arguments: Array
) -> list[tuple[Array, Array]]:
    """`solve(lift, *lines)` for each class, which returns a flag and a u.

    Each of the `arguments` has a line for each class. Two sets of one kind go through a loop, so
    that the solver is compiled once.
    """
    stacked = _stacked(lifts)
    if stacked is None:
        return list(map(solve, lifts, *arguments))

    def solve_one(own: tuple[_StackedLifts, tuple[Array, ...]]) -> tuple[Array, Array]:
        lift, lines = own
        return solve(Lift(*lift), *lines)

    flags, padded = lax.map(solve_one, (stacked, arguments))
    return [(flags[i], padded[i, : lift.axes.shape[-1]]) for i, lift in enumerate(lifts)]


def _stacked(lifts: list[Lift]) -> _StackedLifts | None:
    """None if the two lifts are of different kinds, or too different in size."""
    first, second = lifts
    if node_types(first.domain) != node_types(second.domain):
        return None
    if first.axes.ndim != second.axes.ndim:
        return None
    most_axes = max(first.axes.shape[-1], second.axes.shape[-1])
    domains: list[Any] = [first.domain, second.domain]
    if first.axes.shape[-1] != second.axes.shape[-1]:
        domains = [domain.extended(most_axes) for domain in domains]
        # Padding a much smaller set would cost more in every step than it saves once.
        if domains[0] is None or most_axes > _MOST_PADDED_AXES:
            return None
    if program_key(domains[0]) != program_key(domains[1]):
        return None

    def padded(lift: Lift, domain: Domain) -> _StackedLifts:
        widths = [(0, 0)] * (lift.axes.ndim - 1) + [(0, most_axes - lift.axes.shape[-1])]
        return _StackedLifts(lift.center, jnp.pad(lift.axes, widths), domain)

    return jax.tree.map(lambda *own: jnp.stack(own), *map(padded, lifts, domains))
