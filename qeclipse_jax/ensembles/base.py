"""What the rest of the package asks of a law of Φ."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar, Self

from jax import Array

from ..matrices import Matrix


@dataclass(frozen=True)
class Ensemble:
    """A subclass needs a `name` and `draw`. Its fields, if any, are numbers."""

    name: ClassVar[str]
    nests: ClassVar[bool] = True  # whether a smaller m gives the leading rows of the same matrix
    rotation_invariant: ClassVar[bool] = False  # if not, it matters where the classes point
    by_columns: ClassVar[bool] = False  # whether its random numbers belong to columns, not to rows
    entrywise: ClassVar[bool] = False  # whether it is an array of independent entries

    def draw(self, words: Array, m: int, n: int) -> Array | Matrix:
        """A float32 matrix, from the two words of a key."""
        raise NotImplementedError

    def checked(self, rows: Sequence[int], n: int) -> Self:
        """The ensemble, once it is known to draw these numbers of rows."""
        return self

    def period(self, n: int) -> int | None:
        """The rows in each of its independent, equally distributed blocks, if it has such."""
        return 1 if self.entrywise else None

    def stored_numbers(self, m: int, n: int) -> int:
        """How many numbers a draw holds, at least."""
        return m * n

    def mean_projection(self, n: int) -> float | None:
        """E|φ·u| for a row φ, if that is the same for every unit vector u."""
        return None

    def __str__(self) -> str:
        """As files store it."""
        return ":".join([self.name, *map(repr, astuple(self))])
