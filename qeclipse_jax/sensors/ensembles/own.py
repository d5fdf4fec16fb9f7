"""A user's own ensemble: a function from a key, m and n to a matrix, or a subclass."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jax.fingerprints import Fingerprint, traced_afresh
from ..._jax.rounding import as_stored
from ..._jax.tracing import outside_trace
from ..matrices import dense
from .base import BuiltInEnsemble, Ensemble

_PROBES = 2  # keys on which the function is tried, for each m


@dataclass(frozen=True)
class Own(Ensemble):
    """A user's function, as an ensemble of which nothing is assumed.

    Attributes:
        function: Takes a JAX key, m and n, and returns a matrix.
    """

    function: Callable[[Any, int, int], Any]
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
        """The ensemble, once the function has been tried at each m."""
        for m in rows:
            samples = self.samples(m, n)
            if not np.isfinite(samples).all():
                raise ValueError(
                    f"the ensemble {self._title} returned numbers that are not finite, at m = {m}"
                )
            # Numbers from NumPy's generator freeze in a trace, so only a second trace shows them.
            if m == rows[0] and (samples != self.samples(m, n)).any():
                raise ValueError(
                    f"the ensemble {self._title} gave two matrices for one key; it must take all "
                    "its randomness from the key, with jax.random"
                )
        return self

    def samples(self, m: int, n: int) -> np.ndarray:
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
        return id(self.function)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Own) and self.function is other.function

    def __str__(self) -> str:
        return f"{self.name}:{self._title}"


def ensemble_fingerprint(ensemble: Ensemble, rows: Sequence[int], n: int) -> Fingerprint | None:
    """Of what a checked ensemble draws for these numbers of rows. A built-in one needs none."""
    if isinstance(ensemble, BuiltInEnsemble):
        return None
    known_by: list[Any] = [ensemble.nests, ensemble.rotation_invariant, ensemble.by_columns]
    words = np.array([1, 0], np.uint32)
    for m in rows:

        def draw(words: Array, m: int = m) -> Any:
            return ensemble.draw(words, m, n)

        with jax.enable_x64(False):
            trace, _ = traced_afresh(draw, words)
        known_by.append(trace)
    return Fingerprint.of(known_by)
