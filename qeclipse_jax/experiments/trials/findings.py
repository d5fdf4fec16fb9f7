"""What a `Projection` returns. With more than two convex sets, it names the pair at fault.

A `pair` has one more axis than the other field, for its two classes, which are in ascending order.
It is None for two convex sets.
"""

from typing import NamedTuple

from jax import Array

from ...margins.result import Bracket


class Margins(NamedTuple):
    bracket: Bracket  # of the least margin between any two classes
    pair: Array | None = None  # the classes that give its upper bound


class Verdicts(NamedTuple):
    reason: Array
    pair: Array | None = None  # classes that collide, or else stay undecided; −1 if none do
