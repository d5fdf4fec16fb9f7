"""The laws of Φ. Entries have mean 0 and variance 1, so that δ means the same under each.

Wherever `ensemble=` is taken, give one of these, its name, or a function `(key, m, n) -> matrix`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from .._core.checks import check_choice
from .._core.subclasses import first_override
from .base import Ensemble
from .entrywise import Gaussian, Signs, Sparse
from .orthogonal import Orthogonal
from .own import Own
from .structured import Circulant, Hadamard

__all__ = ["Circulant", "Gaussian", "Hadamard", "Orthogonal", "Signs", "Sparse"]

Law: TypeAlias = str | Ensemble | Callable[[Any, int, int], Any]
ENSEMBLES = {kind.name: kind for kind in (Gaussian, Signs, Sparse, Orthogonal, Hadamard, Circulant)}


def _check_subclass(kind: type[Ensemble]) -> None:
    """Exact laws and bounds rest on what a built-in ensemble says of its own draws."""
    for base in ENSEMBLES.values():
        if issubclass(kind, base) and first_override(kind, base, ["draw"]):
            raise ValueError(
                f"the ensemble {kind.__name__} overrides draw, but would be taken for "
                f"{base.name} rows; give it as a function (key, m, n) -> matrix"
            )


def named(law: Law) -> Ensemble:
    """From what a user gives. A name may end with the ensemble's number, as "sparse:0.1" does."""
    if isinstance(law, Ensemble):
        _check_subclass(type(law))
        return law
    if callable(law):
        return law() if law in ENSEMBLES.values() else Own(law)  # type: ignore[call-arg]
    name, *numbers = str(law).split(":")
    kind = ENSEMBLES[check_choice("ensemble", name, list(ENSEMBLES))]
    try:
        return kind(*map(float, numbers))
    except (TypeError, ValueError) as error:
        cause = error if isinstance(error, ValueError) else "it has too many numbers"
        raise ValueError(f"cannot use the ensemble {law!r}: {cause}") from None
