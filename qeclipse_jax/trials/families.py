"""A user's classes, or a function that gives them: called, checked and stacked."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, TypeAlias

import jax
import numpy as np

from .._core.arrays import doubles, is_sequence
from .._core.checks import check_count
from .._jax.tracing import node_types
from ..balls.scaled import share_a_pattern
from ..sets import Box, Hull, Intersection
from ..sets.base import LiftedSet
from ..sets.classes import Classes, check_classes
from ..sets.custom import check_pair, kind_of, lifted
from ..sets.union import AnyClass, Union, pieces_of
from ..solvers.own import kinds_of_pair
from .moving import least_distance

SetsFunction: TypeAlias = Callable[..., Sequence[AnyClass]]  # of σ, or of σ and n
MovingSets: TypeAlias = Sequence[AnyClass] | Callable[..., Sequence[AnyClass]]  # of n, if anything
MAX_CLASSES = 1000
MAX_NUMBERS = 2**27


@dataclass(frozen=True, eq=False)
class Family:
    """Any two classes or more, for each σ.

    Attributes:
        n: the dimension.
        sigma: the values at which the user's function was called. A transition has none, and holds
            its classes as if it had one.
        sets: the classes in float64, with one more axis, for σ, on every leaf.
    """

    n: int
    sigma: tuple[float, ...]
    sets: Any

    @classmethod
    def of(
        cls, sets: SetsFunction, sigmas: Sequence[float], dtype: str, n: int | None = None
    ) -> "Family":
        """Call `sets` at each σ. It is given `n` too, if it needs a second argument."""
        if not callable(sets):
            raise ValueError(f"sets must be a function from sigma to the classes, got {type(sets)}")
        needs_n = not takes(1, sets) and takes(2, sets)
        if needs_n and n is None:
            raise ValueError("sets is a function of sigma and n, so n must be given")
        more = [n] if needs_n else []
        by_sigma = []
        for sigma in sigmas:
            call = partial(sets, sigma, *more)
            own_n, classes = _checked_classes(call, f"sets({sigma:g})", dtype)
            by_sigma.append(classes)
            if _kinds_and_shapes(classes) != _kinds_and_shapes(by_sigma[0]):
                raise ValueError(
                    f"sets({sigma:g}) and sets({sigmas[0]:g}) differ in their kinds or shapes, "
                    "which must be the same for every sigma"
                )
            check_numbers(len(sigmas) * sum(leaf.size for leaf in jax.tree.leaves(classes)))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *by_sigma)
        return cls(own_n, tuple(sigmas), stacked)

    @classmethod
    def to_move(cls, sets: MovingSets, n: int | None, dtype: str) -> "Family":
        """The classes of a transition. A function is given `n`, if it takes an argument."""
        if takes(1, sets) or takes(0, sets):
            assert callable(sets)
            given = partial(sets, n) if takes(1, sets) else sets
            own_n, classes = _checked_classes(given, "sets", dtype)
        elif isinstance(sets, Sequence) and len(sets) >= 2 and not hasattr(sets, "support"):
            # That last test is for a user's one set, which may be a named tuple.
            own_n, classes = _checked_classes(lambda: sets, "sets", dtype)
        else:
            raise ValueError(
                "sets must be a list of two classes or more, or a function from n to such a list"
            )
        check_numbers(sum(leaf.size for leaf in jax.tree.leaves(classes)))
        return cls(own_n, (), jax.tree.map(lambda leaf: leaf[None], classes))

    @property
    def first(self) -> Any:
        """The classes at the first σ, or those of a transition as they were given."""
        return jax.tree.map(itemgetter(0), self.sets)

    @cached_property
    def distance_bounds(self) -> tuple[float, float]:
        """On the least distance between the centres of two of the `first` classes."""
        distance, error = least_distance(self.first)
        return distance - error, distance + error

    @property
    def count(self) -> int:
        """Of the classes."""
        return len(self.sets)

    @property
    def is_convex_pair(self) -> bool:
        return _is_convex_pair(self.sets)

    @property
    def pieces(self) -> list[Any]:
        """The convex sets that make up the classes."""
        return [piece for one in self.sets for piece in pieces_of(one)]

    @property
    def kinds(self) -> list[type[LiftedSet]]:
        return [kind_of(piece) for piece in self.pieces]

    def share_a_pattern(self, tol: float) -> bool:
        """For a caller who knows that every piece is a ball."""
        return share_a_pattern(np.stack([ball.center for ball in self.pieces], axis=1), tol)

    def narrowed(self, dtype: np.dtype) -> Any:
        """The sets, with each leaf in `dtype` if that loses nothing, and otherwise in float64."""

        def narrow(leaf: np.ndarray) -> np.ndarray:
            rounded = leaf.astype(dtype)
            return rounded if (rounded == leaf).all() else leaf

        return jax.tree.map(narrow, self.sets)

    def arrays(self, dtype: np.dtype) -> list[LiftedSet] | Classes:
        """The classes, exactly, as a compiled program takes them."""
        sets = self.narrowed(dtype)
        if self.is_convex_pair:
            return [lifted(one, batch_axes=1) for one in sets]
        places = range(max(len(self.sigma), 1))
        by_sigma = [Classes.of(jax.tree.map(itemgetter(k), sets)) for k in places]
        stacked: Classes = jax.tree.map(lambda *leaves: np.stack(leaves), *by_sigma)
        return stacked

    def kinds_of_pair(self) -> list[Sequence[LiftedSet]]:
        """One problem of each kind that a solver will meet."""
        if self.is_convex_pair:
            return [[lifted(one) for one in self.first]]
        return kinds_of_pair(Classes.of(self.first))

    @property
    def name(self) -> str:
        """A few words for a file and for a figure."""
        if self.is_convex_pair:
            return "/".join(type(one).__name__ for one in self.sets)
        return f"{self.count} classes"


def check_numbers(count: int) -> None:
    """Refuse classes that hold this many numbers over all σ, if that is too many."""
    if count > MAX_NUMBERS:
        raise ValueError(
            f"the classes of all sigma hold more than {MAX_NUMBERS:,} numbers; split them into "
            "several sweeps"
        )


def takes(count: int, function: Any) -> bool:
    """Whether it is a function that can be called with so many positional arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):  # the second is for a function that tells no signature
        return False
    return True


def _is_convex_pair(classes: Sequence[Any]) -> bool:
    return len(classes) == 2 and not any(isinstance(one, Union) for one in classes)


def _checked_classes(call: Callable[[], Any], name: str, dtype: str) -> tuple[int, Any]:
    """The dimension of the classes that `call` gives, and those with float64 arrays for leaves.

    It runs with the 64-bit setting that goes with `dtype`.
    """
    with jax.enable_x64(dtype == "float64"):
        given = call()
    if not isinstance(given, Sequence) or len(given) < 2:
        raise ValueError(f"{name} must return two sets or more, got {type(given)}")
    check_count("the number of classes", len(given), most=MAX_CLASSES)
    n = check_pair(*given) if _is_convex_pair(given) else check_classes(given)
    classes = tuple(jax.tree.map(doubles, one, is_leaf=is_sequence) for one in given)
    classes = jax.tree.map(_without_masked_numbers, classes, is_leaf=lambda x: isinstance(x, Hull))
    largest = np.finfo(dtype).max
    numbers = [leaf for one in classes for piece in pieces_of(one) for leaf in _bounded(piece)]
    if not all((np.abs(leaf) <= largest).all() for leaf in numbers):
        raise ValueError(f"the classes hold a number that is not finite in {dtype}")
    return n, classes


def _without_masked_numbers(node: Any) -> Any:
    """What a hull's masked rows hold must not reach the checks or the fingerprint."""
    return node.filled() if isinstance(node, Hull) else node


def _bounded(piece: Any) -> list[np.ndarray]:
    """The numbers of a set that must be finite, which the sides of a signal model need not be."""
    if not isinstance(piece, Intersection):
        return jax.tree.leaves(piece)
    sides = jax.tree.leaves([part for part in piece.parts if isinstance(part, Box)])
    others = jax.tree.leaves([part for part in piece.parts if not isinstance(part, Box)])
    return [*others, *(side[~np.isinf(side)] for side in sides)]


def _kinds_and_shapes(classes: Any) -> Any:
    shapes = [leaf.shape for leaf in jax.tree.leaves(classes)]
    return node_types(classes), jax.tree.structure(classes), shapes
