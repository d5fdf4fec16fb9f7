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
from .._jax.tracing import outside_trace
from ..matrices import dense
from .base import Ensemble

_PROBES = 2  # keys on which the function is tried, for each m


@dataclass(frozen=True)
class Own(Ensemble):
    """A user's function, as an ensemble of which nothing is assumed.

    Attributes:
        function: Takes a JAX key, m and n, and returns a matrix.
        fingerprint: A hash of what it draws, which `checked` fills in. Files store this, since they
            cannot store its code.
    """

    function: Callable[[Any, int, int], Any]
    fingerprint: str = ""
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
        # Some devices flush subnormals to zero, and the matrix must be the same on all.
        is_subnormal = jnp.abs(phi) < np.finfo(np.float32).tiny
        return jnp.where(is_subnormal, 0, phi)

    def checked(self, rows: Sequence[int], n: int) -> Self:
        """The ensemble with its fingerprint, once the function has been tried at each m."""
        digest = hashlib.sha256()
        for m in rows:
            samples = self._samples(m, n)
            if not np.isfinite(samples).all():
                raise ValueError(
                    f"the ensemble {self._title} returned numbers that are not finite, at m = {m}"
                )
            # Numbers from NumPy's generator freeze in a trace, so only a second trace shows them.
            if m == rows[0] and (samples != self._samples(m, n)).any():
                raise ValueError(
                    f"the ensemble {self._title} gave two matrices for one key; it must take all "
                    "its randomness from the key, with jax.random"
                )
            digest.update(samples.astype("<f4").tobytes())
        return replace(self, fingerprint=digest.hexdigest()[:16])

    def _samples(self, m: int, n: int) -> np.ndarray:
        """Its matrices for a few fixed keys, from a new trace."""
        draw = jax.jit(lambda words: self.draw(words, m, n))
        try:
            with outside_trace():
                return np.array([draw(np.array([1, k], np.uint32)) for k in range(_PROBES)])
        except TypeError as error:
            raise ValueError(
                f"the ensemble {self._title} must be a function (key, m, n) that JAX can trace: "
                + str(error).partition("\n")[0]
            ) from error

    # The function is compared by identity, since a user's callable need not be hashable.
    def __hash__(self) -> int:
        return hash((id(self.function), self.fingerprint))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Own):
            return False
        return self.function is other.function and self.fingerprint == other.fingerprint

    def __str__(self) -> str:
        return f"{self.name}:{self._title}:{self.fingerprint}"
