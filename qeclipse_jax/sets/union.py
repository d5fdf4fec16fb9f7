"""A class that is not convex: the union of convex pieces."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import jax

from .base import ConvexSet


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False, init=False)
class Union:
    """The points that lie in at least one of the pieces.

    It stands for a class in `margin` and `eclipse`. The pieces may overlap, and may be of different
    kinds and sizes.

    >>> from qeclipse_jax import Ball, Box
    >>> len(Union(Ball([0, 0], 1), Union(Ball([5, 0], 1), Box([0, 4], [1, 5]))).pieces)
    3

    Args:
        *pieces: One or more convex sets of one dimension. A union among them is replaced by its
            own pieces.

    Attributes:
        pieces: The convex sets, as a tuple. Results name a piece by its index here.
    """

    pieces: tuple[ConvexSet, ...]

    def __init__(self, *pieces: "ConvexSet | Union") -> None:
        if not pieces:
            raise ValueError("a Union needs at least one piece")
        flattened = tuple(piece for given in pieces for piece in pieces_of(given))
        object.__setattr__(self, "pieces", flattened)

    def tree_flatten(self) -> tuple[tuple[ConvexSet, ...], None]:
        """For JAX: the pieces are the children of this pytree."""
        return self.pieces, None

    @classmethod
    def tree_unflatten(cls, _: None, pieces: Any) -> "Union":
        """For JAX: the inverse of `tree_flatten`."""
        return cls(*pieces)


AnyClass: TypeAlias = ConvexSet | Union


def pieces_of(given: AnyClass) -> tuple[ConvexSet, ...]:
    """The convex pieces of a class. A convex class is its own only piece."""
    return given.pieces if isinstance(given, Union) else (given,)
