"""The paper's quantiser, with or without a finite range."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.checks import check_count
from .base import Quantiser

MOST_BITS = 24  # float32 holds every such code


def checked_bits(name: str, bits: Any, most: int = MOST_BITS) -> int | None:
    """Return `bits` as an int or None, or refuse it by name."""
    if bits is None:
        return None
    if isinstance(bits, bool | np.bool_):  # True would be read as one bit
        raise ValueError(f"{name} must be a whole number or None, got {bits!r}")
    return check_count(name, bits, most=most)


@dataclass(frozen=True, eq=False)
class Uniform(Quantiser):
    """Cells of width δ: the code is floor((y + ξ)/δ). This is what `bits=` stands for.

    >>> Uniform(bits=2).code([-7.5, -0.5, 0.0, 7.5]).tolist()
    [-2, -1, 0, 1]

    Attributes:
        bits: From 1 to 24, to clip the codes to [−2^(bits − 1), 2^(bits − 1) − 1]. With None the
            range is unbounded.
    """

    bits: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "bits", checked_bits("bits", self.bits))

    def cell_range(self) -> tuple[int, int] | None:
        """The lowest code and the highest, or None without `bits`."""
        if self.bits is None:
            return None
        half = 2 ** (self.bits - 1)
        return -half, half - 1

    def _argument(self) -> str:
        """What follows the colon in this quantiser's text."""
        return "" if self.bits is None else str(self.bits)

    @classmethod
    def _from_argument(cls, argument: str) -> "Uniform":
        return cls(int(argument) if argument else None)
