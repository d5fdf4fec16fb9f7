"""Random matrix ensembles: the laws from which Φ is drawn.

Entries have mean 0 and variance 1, so that δ means the same under each ensemble. Wherever
`ensemble=` is taken, give one of these, its name, an instance of your own subclass of `Ensemble`,
or a function `(key, m, n) -> matrix`.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ..._core.checks import check_choice
from ..._core.subclasses import first_override
from .base import Ensemble
from .entries import normal_draws, uniform_draws
from .entrywise import Gaussian, Signs, Sparse
from .orthogonal import Orthogonal
from .own import Own
from .structured import Circulant, Hadamard

__all__ = [
    "Circulant",
    "Ensemble",
    "Gaussian",
    "Hadamard",
    "Orthogonal",
    "Signs",
    "Sparse",
    "normal_draws",
    "uniform_draws",
]

EnsembleLike: TypeAlias = str | Ensemble | Callable[[Any, int, int], Any]
# To build an ensemble into the package, derive it from `BuiltInEnsemble` in a new file here, and
# add it to `ENSEMBLES`. Its name then works in every `ensemble=`, in the command's flag and in
# stored files. Its `draw` may also return a `Matrix`, which need not be formed.
ENSEMBLES = {kind.name: kind for kind in (Gaussian, Signs, Sparse, Orthogonal, Hadamard, Circulant)}


def _check_subclass(kind: type[Ensemble]) -> None:
    """Refuse a class that lacks a part, or that would pass for one of the package's own."""
    if issubclass(kind, Own):
        return
    for base in ENSEMBLES.values():
        if issubclass(kind, base):
            # Exact laws and bounds rest on what a built-in ensemble says of its own draws.
            if first_override(kind, base, ["draw"]):
                raise ValueError(
                    f"the ensemble {kind.__name__} overrides draw, but would be taken for "
                    f"{base.name} rows; give it as a function (key, m, n) -> matrix"
                )
            return

    name = getattr(kind, "name", None)
    if not isinstance(name, str) or kind.draw is Ensemble.draw:
        raise ValueError(f"the ensemble {kind.__name__} must define a name and a draw method")
    if name in (*ENSEMBLES, Own.name) or ":" in name:
        raise ValueError(
            f"the ensemble {kind.__name__} cannot be named {name!r}, since files would take it for "
            "another; give it a new name, with no colon"
        )


def _from_name(text: str) -> Ensemble:
    """A name may end with the ensemble's numbers, as "sparse:0.1" does."""
    name, *numbers = text.split(":")
    kind = ENSEMBLES[check_choice("ensemble", name, list(ENSEMBLES))]
    try:
        return kind(*map(float, numbers))
    except TypeError:
        raise ValueError(f"cannot use the ensemble {text!r}: it has too many numbers") from None
    except ValueError as error:
        raise ValueError(f"cannot use the ensemble {text!r}: {error}") from None


def as_ensemble(given: EnsembleLike) -> Ensemble:
    """The ensemble that a user means by the argument `ensemble=`."""
    if isinstance(given, type) and issubclass(given, Ensemble):
        given = given()
    if isinstance(given, Ensemble):
        _check_subclass(type(given))
        return given
    if callable(given):
        return Own(given)
    if (isinstance(given, Sequence) and not isinstance(given, str)) or hasattr(given, "shape"):
        raise ValueError(
            "ensemble is the law from which each trial draws its matrix, and this is an array. To "
            "study one fixed matrix phi, call margin(phi, a, b), or eclipse with "
            "Embedding(phi, dither, delta). To draw only the dither afresh, give "
            "ensemble=lambda key, m, n: phi[:m]"
        )
    return _from_name(str(given))
