"""A user's function from σ to two classes: called, checked, stacked and fingerprinted."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import doubles, is_sequence
from ..._core.exact import as_given
from ...sets.base import ConvexSet, LiftedSet
from ...sets.custom import check_pair, lifted

SetsFunction: TypeAlias = Callable[[float], Sequence[ConvexSet]]
MAX_NUMBERS = 2**27
_PROBE_DIRECTIONS = 16
_HARMLESS_ROUNDING = 1e-5  # of the distance between the centres


@dataclass(frozen=True, eq=False)
class Family:
    """Any two classes for each σ.

    Attributes:
        n: the dimension.
        sigma: the values at which the user's function was called.
        pairs: the sets (a, b) in float64, with one more axis, for σ, on every leaf.
    """

    n: int
    sigma: tuple[float, ...]
    pairs: Any

    @classmethod
    def of(cls, sets: SetsFunction, sigmas: Sequence[float], dtype: str) -> "Family":
        """Call `sets` at each σ, with the 64-bit setting that goes with `dtype`."""
        if not callable(sets):
            raise ValueError(f"sets must be a function from sigma to (a, b), got {type(sets)}")
        pairs = []
        for sigma in sigmas:
            n, pair = _checked_pair(sets, sigma, dtype)
            pairs.append(pair)
            if _kinds_and_shapes(pair) != _kinds_and_shapes(pairs[0]):
                raise ValueError(
                    f"sets({sigma:g}) and sets({sigmas[0]:g}) differ in their kinds or shapes, "
                    "which must be the same for every sigma"
                )
            numbers_in_pair = sum(leaf.size for leaf in jax.tree.leaves(pair))
            if len(sigmas) * numbers_in_pair > MAX_NUMBERS:
                raise ValueError(
                    f"the classes of all sigma hold more than {MAX_NUMBERS:,} numbers; split them "
                    "into several sweeps"
                )
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *pairs)
        return cls(n, tuple(sigmas), stacked)

    @property
    def kinds(self) -> list[type[LiftedSet]]:
        return [type(lifted(one)) for one in self.pairs]

    def narrowed(self, dtype: np.dtype) -> Any:
        """The pairs, with each leaf in `dtype` if that loses nothing, and otherwise in float64."""

        def narrow(leaf: np.ndarray) -> np.ndarray:
            rounded = leaf.astype(dtype)
            return rounded if (rounded == leaf).all() else leaf

        return jax.tree.map(narrow, self.pairs)

    def arrays(self, dtype: np.dtype) -> list[LiftedSet]:
        """The two classes, exactly, as a compiled program takes them."""
        return [lifted(as_given(one)) for one in self.narrowed(dtype)]

    @cached_property
    def fingerprint(self) -> str:
        """Stored with a sweep in place of the function, so it must never change for given sets."""
        own_sets = [one for one in self.pairs if not isinstance(one, LiftedSet)]
        behaviour = b""
        if own_sets:
            behaviour = _static_fields(own_sets).encode() + _probed(self.pairs, self.n)
        return f"{self.short_fingerprint}:{self._digest('<f8', behaviour)}"

    @cached_property
    def short_fingerprint(self) -> str:
        """What release 0.1.0 stored: the classes' names, and their numbers rounded to float32."""
        names = "/".join(type(one).__name__ for one in self.pairs)
        return f"{names}:{self._digest('<f4')}"

    def short_fingerprint_suffices(self) -> bool:
        """It does not if a set has static fields, or lies so far out that float32 moves it."""
        if _static_fields(self.pairs):
            return False
        leaves = jax.tree.leaves(self.pairs)
        rounding = max(np.abs(x - x.astype(np.float32)).max(initial=0) for x in leaves)
        with jax.enable_x64(True):
            centers_a, centers_b = map(jax.vmap(lambda one: one.center), self.pairs)
            distance = abs(centers_a - centers_b).max()
            return bool(rounding <= _HARMLESS_ROUNDING * distance)

    def _digest(self, dtype: str, suffix: bytes = b"") -> str:
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.pairs):
            digest.update(f"{leaf.shape}".encode())
            digest.update(leaf.astype(dtype).tobytes())
        digest.update(suffix)
        return digest.hexdigest()[:16]


def _checked_pair(sets: SetsFunction, sigma: float, dtype: str) -> tuple[int, Any]:
    """The dimension of `sets(sigma)`, and its two sets with float64 arrays for leaves."""
    with jax.enable_x64(dtype == "float64"):
        given = sets(sigma)
    if not isinstance(given, Sequence) or len(given) != 2:
        raise ValueError(f"sets({sigma:g}) must return two sets, got {type(given)}")
    n = check_pair(*given)
    pair = jax.tree.map(doubles, tuple(given), is_leaf=is_sequence)
    largest = np.finfo(dtype).max
    if not all((np.abs(leaf) <= largest).all() for leaf in jax.tree.leaves(pair)):
        raise ValueError(f"the classes hold a number that is not finite in {dtype}")
    return n, pair


def _kinds_and_shapes(pair: Any) -> Any:
    return jax.tree.structure(pair), [leaf.shape for leaf in jax.tree.leaves(pair)]


def _static_fields(tree: Any) -> str:
    """The static fields of a pytree as text, less the addresses, which differ between processes."""

    def text_of(node: Any) -> str:
        _, static = node.node_data() or (None, None)  # a leaf has no data
        own_text = repr(static) if static else ""
        return own_text + "".join(map(text_of, node.children()))

    return re.sub(r" at 0x\w+", "", text_of(jax.tree.structure(tree)))


def _probed(pairs: Any, n: int) -> bytes:
    """Where the sets lie and how far they reach, since a user's code is part of a set."""
    generator = np.random.RandomState(0)  # NumPy has promised never to change this stream
    directions = generator.randint(-8, 9, (_PROBE_DIRECTIONS, n)) | 1  # odd, so none is zero

    def probe(pair: Any) -> Array:
        a, b = (lifted(one).measured().lift() for one in pair)
        reaches = [jax.vmap(one.reach)(jnp.array(directions, float)) for one in (a, b)]
        return jnp.concatenate([*reaches, b.center, a.center - b.center])

    with jax.enable_x64(True):
        return np.asarray(jax.jit(jax.vmap(probe))(pairs), "<f4").tobytes()
