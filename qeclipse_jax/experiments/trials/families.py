"""A user's function from σ to the classes: called, checked, stacked and fingerprinted."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import doubles, is_sequence
from ..._core.checks import check_count
from ..._core.exact import as_given
from ..._jax.tracing import node_types
from ...balls.pytree import share_a_pattern
from ...sets.base import LiftedSet
from ...sets.classes import Classes, check_classes
from ...sets.custom import check_pair, lifted
from ...sets.union import AnyClass, Union, pieces_of

SetsFunction: TypeAlias = Callable[[float], Sequence[AnyClass]]
MAX_CLASSES = 1000
MAX_NUMBERS = 2**27
_PROBE_DIRECTIONS = 16
_HARMLESS_ROUNDING = 1e-5  # of the distance between the centres


@dataclass(frozen=True, eq=False)
class Family:
    """Any two classes or more, for each σ.

    Attributes:
        n: the dimension.
        sigma: the values at which the user's function was called.
        sets: the classes in float64, with one more axis, for σ, on every leaf.
    """

    n: int
    sigma: tuple[float, ...]
    sets: Any

    @classmethod
    def of(cls, sets: SetsFunction, sigmas: Sequence[float], dtype: str) -> "Family":
        """Call `sets` at each σ, with the 64-bit setting that goes with `dtype`."""
        if not callable(sets):
            raise ValueError(f"sets must be a function from sigma to the classes, got {type(sets)}")
        by_sigma = []
        for sigma in sigmas:
            n, classes = _checked_classes(sets, sigma, dtype)
            by_sigma.append(classes)
            if _kinds_and_shapes(classes) != _kinds_and_shapes(by_sigma[0]):
                raise ValueError(
                    f"sets({sigma:g}) and sets({sigmas[0]:g}) differ in their kinds or shapes, "
                    "which must be the same for every sigma"
                )
            check_numbers(len(sigmas) * sum(leaf.size for leaf in jax.tree.leaves(classes)))
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *by_sigma)
        return cls(n, tuple(sigmas), stacked)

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
        return [type(lifted(piece)) for piece in self.pieces]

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
            return [lifted(as_given(one)) for one in sets]
        by_sigma = [Classes.of(jax.tree.map(itemgetter(k), sets)) for k in range(len(self.sigma))]
        stacked: Classes = jax.tree.map(lambda *leaves: np.stack(leaves), *by_sigma)
        return stacked

    @cached_property
    def fingerprint(self) -> str:
        """Stored with a sweep in place of the function, so it must never change for given sets."""
        built_in = [piece for piece in self.pieces if isinstance(piece, LiftedSet)]
        return self._long_fingerprint(self._own_behaviour + _static_fields(built_in).encode())

    @cached_property
    def rankless_fingerprint(self) -> str:
        """What release 0.2.0 stored. It leaves out the rank and the shape of a `LowRankBall`."""
        return self._long_fingerprint(self._own_behaviour)

    @cached_property
    def short_fingerprint(self) -> str:
        """What release 0.1.0 stored: the classes' names, and their numbers rounded to float32."""
        names = "/".join(type(one).__name__ for one in self.sets)
        return f"{names}:{self._digest('<f4')}"

    def short_fingerprint_suffices(self) -> bool:
        """It does not if a set has static fields, or lies so far out that float32 moves it."""
        if not self.is_convex_pair or _static_fields(self.sets):
            return False
        leaves = jax.tree.leaves(self.sets)
        rounding = max(np.abs(x - x.astype(np.float32)).max(initial=0) for x in leaves)
        with jax.enable_x64(True):
            centers_a, centers_b = map(jax.vmap(lambda one: one.center), self.sets)
            distance = abs(centers_a - centers_b).max()
            return bool(rounding <= _HARMLESS_ROUNDING * distance)

    @cached_property
    def _own_behaviour(self) -> bytes:
        """All that tells a user's own sets apart, beside their arrays."""
        own_sets = [piece for piece in self.pieces if not isinstance(piece, LiftedSet)]
        if not own_sets:
            return b""
        probed_pairs = [self.sets] if self.is_convex_pair else [(x, x) for x in own_sets]
        return _static_fields(own_sets).encode() + _probed(probed_pairs, self.n)

    def _long_fingerprint(self, suffix: bytes) -> str:
        if self.is_convex_pair:
            return f"{self.short_fingerprint}:{self._digest('<f8', suffix)}"
        names = [[type(piece).__name__ for piece in pieces_of(one)] for one in self.sets]
        return f"{self.count} classes:{self._digest('<f8', repr(names).encode() + suffix)}"

    def _digest(self, dtype: str, suffix: bytes = b"") -> str:
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.sets):
            digest.update(f"{leaf.shape}".encode())
            digest.update(leaf.astype(dtype).tobytes())
        digest.update(suffix)
        return digest.hexdigest()[:16]


def check_numbers(count: int) -> None:
    """Refuse classes that hold this many numbers over all σ, if that is too many."""
    if count > MAX_NUMBERS:
        raise ValueError(
            f"the classes of all sigma hold more than {MAX_NUMBERS:,} numbers; split them into "
            "several sweeps"
        )


def _is_convex_pair(classes: Sequence[Any]) -> bool:
    return len(classes) == 2 and not any(isinstance(one, Union) for one in classes)


def _checked_classes(sets: SetsFunction, sigma: float, dtype: str) -> tuple[int, Any]:
    """The dimension of `sets(sigma)`, and its classes with float64 arrays for leaves."""
    with jax.enable_x64(dtype == "float64"):
        given: Any = sets(sigma)
    if not isinstance(given, Sequence) or len(given) < 2:
        raise ValueError(f"sets({sigma:g}) must return two sets or more, got {type(given)}")
    check_count("the number of classes", len(given), most=MAX_CLASSES)
    n = check_pair(*given) if _is_convex_pair(given) else check_classes(given)
    classes = tuple(jax.tree.map(doubles, one, is_leaf=is_sequence) for one in given)
    largest = np.finfo(dtype).max
    if not all((np.abs(leaf) <= largest).all() for leaf in jax.tree.leaves(classes)):
        raise ValueError(f"the classes hold a number that is not finite in {dtype}")
    return n, classes


def _kinds_and_shapes(classes: Any) -> Any:
    shapes = [leaf.shape for leaf in jax.tree.leaves(classes)]
    return node_types(classes), jax.tree.structure(classes), shapes


def _static_fields(tree: Any) -> str:
    """The static fields of a pytree as text, less the addresses, which differ between processes."""

    def text_of(node: Any) -> str:
        _, static = node.node_data() or (None, None)  # a leaf has no data
        own_text = repr(static) if static else ""
        return own_text + "".join(map(text_of, node.children()))

    return re.sub(r" at 0x\w+", "", text_of(jax.tree.structure(tree)))


def _probed(pairs: Sequence[Any], n: int) -> bytes:
    """Where the sets lie and how far they reach, since a user's code is part of a set."""
    generator = np.random.RandomState(0)  # NumPy has promised never to change this stream
    directions = generator.randint(-8, 9, (_PROBE_DIRECTIONS, n)) | 1  # odd, so none is zero

    def probe(pair: Any) -> Array:
        a, b = (lifted(one).with_derived_fields().lift() for one in pair)
        reaches = [jax.vmap(one.reach)(jnp.array(directions, float)) for one in (a, b)]
        return jnp.concatenate([*reaches, b.center, a.center - b.center])

    over_sigma = jax.jit(jax.vmap(probe))
    with jax.enable_x64(True):
        return b"".join(np.asarray(over_sigma(pair), "<f4").tobytes() for pair in pairs)
