"""A user's function from σ to two classes: called, checked, stacked and fingerprinted."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

from .._core.arrays import cast
from ..geometry.sets import ConvexSet
from ..geometry.sets.custom import check_pair

Sets: TypeAlias = Callable[[float], tuple[ConvexSet, ConvexSet]]
MAX_NUMBERS = 2**27


def on_host(pair: Any, dtype: str) -> Any:
    """The pair with NumPy arrays for leaves."""
    with jax.enable_x64(True):
        arrays = tuple(jax.device_get(cast(one, np.dtype(dtype))) for one in pair)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(arrays)):
        raise ValueError(f"the classes hold a number that is not finite in {dtype}")
    return arrays


@dataclass(frozen=True)
class Family:
    n: int
    pairs: Any  # (a, b), with one more axis for σ on every leaf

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
            pairs.append(on_host(pair, dtype))
            if _form(pairs[-1]) != _form(pairs[0]):
                raise ValueError(
                    f"sets({sigma:g}) and sets({sigmas[0]:g}) differ in their kinds or shapes, "
                    "which must be the same for every sigma"
                )
            if len(sigmas) * sum(x.size for x in jax.tree.leaves(pairs[0])) > MAX_NUMBERS:
                raise ValueError(
                    f"the classes of all sigma hold more than {MAX_NUMBERS:,} numbers; split them "
                    "into several sweeps"
                )
        return cls(n, jax.tree.map(lambda *leaves: np.stack(leaves), *pairs))

    def pair(self, index: int) -> Any:
        return jax.tree.map(lambda leaf: leaf[index], self.pairs)

    def fingerprint(self) -> str:
        """Stored with a sweep, in place of the function. Any change needs a new format version."""
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(self.pairs):
            digest.update(f"{leaf.shape}".encode() + leaf.astype("<f4").tobytes())
        return f"{'/'.join(type(one).__name__ for one in self.pairs)}:{digest.hexdigest()[:16]}"


def _form(pair: Any) -> Any:
    return jax.tree.structure(pair), [leaf.shape for leaf in jax.tree.leaves(pair)]


def solver_numbers(pair: Any, rows: int) -> int:
    """A generous count of the numbers that one solve holds, with `rows` rows."""
    leaves = jax.tree.leaves(pair)
    width = sum(max(leaf.shape, default=0) for leaf in leaves)
    return 4 * sum(leaf.size for leaf in leaves) + rows * (6 * width + 6 * rows) + 60 * width
