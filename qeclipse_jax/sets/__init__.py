"""Convex sets and their unions, as frozen pytrees."""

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
