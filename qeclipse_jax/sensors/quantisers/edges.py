"""A quantiser with uneven cells, such as a Lloyd–Max or a companded converter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .base import Quantiser, checked_edges


@dataclass(frozen=True, eq=False)
class Edges(Quantiser):
    """Cells between given edges: the code is how many of them are at most (y + ξ)/δ.

    >>> Edges([-0.98, 0.0, 0.98]).code([-7.5, -0.5, 0.0, 7.5]).tolist()
    [0, 1, 2, 3]

    Attributes:
        positions: The edges, in units of δ: from 1 to 4,095 numbers that ascend strictly, each at
            most 2²³ in size. They are kept as a tuple.
    """

    positions: Sequence[float] | np.ndarray

    def __post_init__(self) -> None:
        object.__setattr__(self, "positions", checked_edges("edges", self.positions))

    def edges(self) -> Sequence[float] | np.ndarray:
        """The positions at which one cell ends and the next begins."""
        return self.positions

    def _argument(self) -> str:
        """What follows the colon in this quantiser's text. A float's `repr` reads back exactly."""
        return ",".join(repr(edge).removesuffix(".0") for edge in self.positions)

    @classmethod
    def _from_argument(cls, argument: str) -> "Edges":
        try:
            positions = [float(edge) for edge in argument.split(",")]
        except ValueError:
            raise ValueError("write numbers with commas, as in edges:-0.98,0,0.98") from None
        return cls(positions)
