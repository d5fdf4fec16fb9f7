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

from ..._core.arrays import doubles, is_sequence
from ..._jax.wide import as_given
from ...sets.base import ConvexSet, LiftedSet
from ...sets.custom import check_pair, lifted

Sets: TypeAlias = Callable[[float], tuple[ConvexSet, ConvexSet]]
MAX_NUMBERS = 2**27


@dataclass(frozen=True)
class Family:
    n: int
    pairs: Any  # (a, b) in float64, with one more axis for σ on every leaf

    @classmethod
    def of(cls, sets: Sets, sigmas: Sequence[float], dtype: str) -> "Family":
        if not callable(sets):
            raise ValueError(f"sets must be a function from sigma to (a, b), got {type(sets)}")
        pairs: list[Any] = []
        for sigma in sigmas:
            with jax.enable_x64(dtype == "float64"):
                pair = sets(sigma)
            if not isinstance(pair, Sequence) or len(pair) != 2:
                raise ValueError(f"sets({sigma:g}) must return two sets, got {type(pair)}")
            n = check_pair(*pair)
            pairs.append(jax.tree.map(doubles, (*pair,), is_leaf=is_sequence))
            leaves = jax.tree.leaves(pairs[-1])
            if not all((np.abs(leaf) <= np.finfo(dtype).max).all() for leaf in leaves):
                raise ValueError(f"the classes hold a number that is not finite in {dtype}")
            if _form(pairs[-1]) != _form(pairs[0]):
                raise ValueError(
                    f"sets({sigma:g}) and sets({sigmas[0]:g}) differ in their kinds or shapes, "
                    "which must be the same for every sigma"
                )
            if len(sigmas) * sum(leaf.size for leaf in leaves) > MAX_NUMBERS:
                raise ValueError(
                    f"the classes of all sigma hold more than {MAX_NUMBERS:,} numbers; split them "
                    "into several sweeps"
                )
        return cls(n, jax.tree.map(lambda *leaves: np.stack(leaves), *pairs))

    def stacked(self, dtype: str) -> Any:
        """The pairs, in `dtype` wherever that loses nothing."""
        return jax.tree.map(
            lambda x: x.astype(dtype) if (x.astype(dtype) == x).all() else x, self.pairs
        )

    def classes(self, dtype: str) -> list[LiftedSet]:
        return [lifted(as_given(one)) for one in self.stacked(dtype)]

    @property
    def kinds(self) -> list[type[LiftedSet]]:
        return [type(lifted(one)) for one in self.pairs]

    def _digest(self, dtype: str, more: Sequence[bytes] = ()) -> str:
        leaves = [
            f"{x.shape}".encode() + x.astype(dtype).tobytes() for x in jax.tree.leaves(self.pairs)
        ]
        return hashlib.sha256(b"".join([*leaves, *more])).hexdigest()[:16]

    @cached_property
    def short_fingerprint(self) -> str:
        """What release 0.1 stored: the classes' names, and their numbers rounded to float32."""
        return f"{'/'.join(type(one).__name__ for one in self.pairs)}:{self._digest('<f4')}"

    @cached_property
    def fingerprint(self) -> str:
        """Stored with a sweep in place of the function, so it must never change for given sets."""
        more = []
        if own := [one for one in self.pairs if not isinstance(one, LiftedSet)]:
            more = [_static(own).encode(), _probed(self.pairs, self.n)]
        return f"{self.short_fingerprint}:{self._digest('<f8', more)}"

    def is_told_by_short_fingerprint(self) -> bool:
        """Not if a set has static fields, or lies so far out that float32 blurs it."""
        leaves = jax.tree.leaves(self.pairs)
        blur = max(np.abs(x - x.astype(np.float32)).max(initial=0) for x in leaves)
        with jax.enable_x64(True):
            a, b = (jax.vmap(lambda one: one.center)(one) for one in self.pairs)
            return bool(blur <= 1e-5 * abs(a - b).max()) and not _static(self.pairs)


def _form(pair: Any) -> Any:
    return jax.tree.structure(pair), [leaf.shape for leaf in jax.tree.leaves(pair)]


def _static(tree: Any) -> str:
    """The static fields of a pytree, less the addresses in their text."""

    def fields(node: Any) -> list[Any]:
        own = node.node_data() and node.node_data()[1]
        return [own] * bool(own) + [x for child in node.children() for x in fields(child)]

    return re.sub(r" at 0x\w+", "", "".join(map(repr, fields(jax.tree.structure(tree)))))


def _probed(pairs: Any, n: int) -> bytes:
    """A user's code is part of a set, so where it lies and how far it reaches count too."""
    directions = np.random.RandomState(0).randint(-8, 9, (16, n)) | 1  # a stream that NumPy froze

    def probe(pair: Any) -> Any:
        a, b = (lifted(one).measured().lift() for one in pair)
        reaches = [jax.vmap(one.reach)(jnp.array(directions, float)) for one in (a, b)]
        return jnp.concatenate([*reaches, b.center, a.center - b.center])

    with jax.enable_x64(True):
        return np.asarray(jax.jit(jax.vmap(probe))(pairs), "<f4").tobytes()
