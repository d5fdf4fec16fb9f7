"""A user's own function from a key, m and n to a matrix."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.rounding import as_stored
from ..matrices import dense
from .base import Ensemble

_PROBES = 2  # keys on which the function is tried, for each m


@dataclass(frozen=True)
class Own(Ensemble):
    function: Callable[[Any, int, int], Any]
    fingerprint: str = ""  # of what it draws, since its code cannot be stored
    name = "own"
    nests = False

    @property
    def _title(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def draw(self, words: Array, m: int, n: int) -> Array:
        # With 64-bit types on, JAX's samplers would give other numbers for the same key.
        with jax.enable_x64(False):
            key = jax.random.wrap_key_data(words, impl="threefry2x32")
            phi = jnp.asarray(dense(self.function(key, m, n)))
        if phi.shape != (m, n) or jnp.iscomplexobj(phi):
            raise ValueError(
                f"the ensemble {self._title} must return real numbers of shape {(m, n)}, got "
                f"{phi.dtype} of shape {phi.shape}"
            )
        phi = as_stored(phi.astype(jnp.float32))
        return jnp.where(jnp.abs(phi) < np.finfo(np.float32).tiny, 0, phi)  # as some devices would

    def checked(self, rows: Sequence[int], n: int) -> Self:
        digest = hashlib.sha256()
        for m in rows:
            # The first m is traced twice, since numbers from NumPy's generator freeze in a trace.
            first, *again = (self._samples(m, n) for _ in range(1 + (m == rows[0])))
            if not np.isfinite(first).all():
                raise ValueError(
                    f"the ensemble {self._title} returned numbers that are not finite, at m = {m}"
                )
            if any((first != other).any() for other in again):
                raise ValueError(
                    f"the ensemble {self._title} gave two matrices for one key; it must take all "
                    "its randomness from the key, with jax.random"
                )
            digest.update(first.astype("<f4").tobytes())
        return replace(self, fingerprint=digest.hexdigest()[:16])

    def _samples(self, m: int, n: int) -> np.ndarray:
        draw = jax.jit(lambda words: self.draw(words, m, n))
        try:
            with jax.core.eval_context():  # even inside the caller's jit
                return np.array([draw(np.array([1, k], np.uint32)) for k in range(_PROBES)])
        except TypeError as error:
            raise ValueError(
                f"the ensemble {self._title} must be a function (key, m, n) that JAX can trace: "
                + str(error).partition("\n")[0]
            ) from error

    def __hash__(self) -> int:
        return hash((id(self.function), self.fingerprint))

    def __eq__(self, other: object) -> bool:
        same = isinstance(other, Own) and self.function is other.function
        return same and str(self) == str(other)

    def __str__(self) -> str:
        return f"{self.name}:{self._title}:{self.fingerprint}"
