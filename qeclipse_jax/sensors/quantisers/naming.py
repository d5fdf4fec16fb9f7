"""The ways in which a quantiser is named: by `bits=`, by an object, or by a line of text.

The text is `name` or `name:argument`, such as `uniform:3`. Stored sweeps hold it, so it is stable.
A user's quantiser is written out in full, and reads back without the user's class.
"""

import json
from dataclasses import dataclass
from typing import Any

from .base import Quantiser, partition_of
from .edges import Edges
from .modulo import Modulo
from .uniform import Uniform, checked_bits


@dataclass(frozen=True, eq=False)
class CustomQuantiser(Quantiser):
    """A user's quantiser, as it is read back from text. It has the same codes."""

    its_edges: tuple[float, ...] | None
    its_cell_range: tuple[int, int] | None
    its_period: int | None

    def edges(self) -> tuple[float, ...] | None:
        return self.its_edges

    def cell_range(self) -> tuple[int, int] | None:
        return self.its_cell_range

    def period(self) -> int | None:
        return self.its_period

    @classmethod
    def like(cls, quantiser: Quantiser) -> "CustomQuantiser":
        partition = partition_of(quantiser)
        cell_range = (int(partition.first), int(partition.last)) if partition.has_ends else None
        period = int(partition.period) if partition.is_periodic else None
        return cls(partition.table, cell_range, period)

    def _argument(self) -> str:
        facts = {"edges": self.edges(), "cell_range": self.cell_range(), "period": self.period()}
        return json.dumps(facts, separators=(",", ":"))

    @classmethod
    def _from_argument(cls, argument: str) -> "CustomQuantiser":
        facts = json.loads(argument)
        return cls.like(cls(facts["edges"], facts["cell_range"], facts["period"]))


# Each class has `_argument` and `_from_argument`, for the text after the colon.
BUILT_IN: dict[str, Any] = {
    "uniform": Uniform,
    "edges": Edges,
    "modulo": Modulo,
    "custom": CustomQuantiser,
}


def to_text(quantiser: Quantiser) -> str:
    """A line that `from_text` reads. Quantisers whose codes differ have different lines."""
    for name, kind in BUILT_IN.items():
        if type(quantiser) is kind:  # a subclass may have other codes
            argument = BUILT_IN[name]._argument(quantiser)
            return f"{name}:{argument}" if argument else name
    return to_text(CustomQuantiser.like(quantiser))


def from_text(text: str) -> Quantiser:
    """A quantiser with the codes of the one that `to_text` was given."""
    name, _, argument = text.partition(":")
    if name not in BUILT_IN:
        raise ValueError(f"quantiser must start with one of {', '.join(BUILT_IN)}; got {text!r}")
    try:
        quantiser: Quantiser = BUILT_IN[name]._from_argument(argument)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read the quantiser {text!r}: {error}") from None
    return quantiser


def checked_quantiser(bits: Any = None, quantiser: Any = None) -> Quantiser:
    """The one quantiser that the arguments `bits=` and `quantiser=` ask for."""
    bits = checked_bits("bits", bits)
    if quantiser is None:
        return Uniform(bits)
    if isinstance(quantiser, str):
        quantiser = from_text(quantiser)
    if not isinstance(quantiser, Quantiser):
        is_class = isinstance(quantiser, type) and issubclass(quantiser, Quantiser)
        hint = f"; write {quantiser.__name__}()" if is_class else ""
        raise ValueError(f"quantiser must be a qe.quantisers.Quantiser, got {quantiser!r}{hint}")
    partition_of(quantiser)
    if bits is not None and quantiser != Uniform(bits):
        raise ValueError(
            f"bits={bits} stands for Uniform(bits={bits}), but quantiser is {quantiser!r}; "
            "give only one of them"
        )
    return quantiser
