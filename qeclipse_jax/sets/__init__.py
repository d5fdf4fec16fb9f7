"""Convex sets and their unions, as frozen pytrees.

A built-in set is solved much faster than a user's, because the interior method sees its
constraints. To add one, write a frozen, registered dataclass here that extends `LiftedSet`, and
export it. `hull.py` is a short example with a domain of its own.

- The proof trusts a domain's `support`, `repair` and `extent`. So add the set to `tests/shapes.py`,
  whose property tests cover every pair of kinds.
- To let its problems share a program across n, say how it is padded in `margins/calls.py`.
"""

from .ball import Ball
from .base import ConvexSet
from .box import Box
from .ellipsoid import Ellipsoid
from .hull import Hull
from .intersection import Intersection
from .lowrank import LowRankBall
from .sparse import SparseBall
from .union import Union

__all__ = [
    "Ball",
    "Box",
    "ConvexSet",
    "Ellipsoid",
    "Hull",
    "Intersection",
    "LowRankBall",
    "SparseBall",
    "Union",
]
