"""The universal quantiser, which keeps only the low bits of the uniform code."""

from dataclasses import dataclass

from .base import Quantiser
from .uniform import MOST_BITS, checked_bits


@dataclass(frozen=True, eq=False)
class Modulo(Quantiser):
    """Cells of width δ whose codes repeat: the code is floor((y + ξ)/δ) mod 2^bits.

    >>> Modulo(bits=2).code([-0.5, 0.0, 3.5, 4.5]).tolist()
    [3, 0, 3, 0]

    Attributes:
        bits: How many low bits are kept, from 1 to 24.
    """

    bits: int = 1

    def __post_init__(self) -> None:
        if self.bits is None:
            raise ValueError(f"bits must be from 1 to {MOST_BITS}; Uniform() keeps all of them")
        object.__setattr__(self, "bits", checked_bits("bits", self.bits))

    def period(self) -> int:
        """The number of codes, 2^bits."""
        return 1 << self.bits

    def _argument(self) -> str:
        """What follows the colon in this quantiser's text."""
        return str(self.bits)

    @classmethod
    def _from_argument(cls, argument: str) -> "Modulo":
        try:
            bits = int(argument)
        except ValueError:
            raise ValueError("write a whole number of bits, as in modulo:1") from None
        return cls(bits)
