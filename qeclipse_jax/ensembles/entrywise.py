"""Matrices whose entries are independent."""

import math
from dataclasses import dataclass
from numbers import Real

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..random import draws
from .base import Ensemble

_FEWEST = 2.0**-24  # a smaller density would be rounded by up to 1 part in 256, or more


@dataclass(frozen=True)
class Gaussian(Ensemble):
    """Standard normal entries, as in the paper."""

    name = "gaussian"
    entrywise = True
    rotation_invariant = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        return draws.normal(words, (m, n))

    def mean_projection(self, n: int) -> float:
        return math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Signs(Ensemble):
    """Entries of ±1."""

    name = "signs"
    entrywise = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        return draws.signs(draws.block(words, (m, n)))


@dataclass(frozen=True)
class Sparse(Ensemble):
    """Each entry is ±1/√density with probability `density`, and otherwise zero."""

    density: float = 1 / 16
    name = "sparse"
    entrywise = True

    def __post_init__(self) -> None:
        if not (isinstance(self.density, Real) and 0 < float(self.density) <= 1):
            raise ValueError(f"density must lie in (0, 1], got {self.density!r}")
        if self.density < _FEWEST:
            raise ValueError(f"density must be at least {_FEWEST:.3g}, got {self.density!r}")
        object.__setattr__(self, "density", float(self.density))

    def draw(self, words: Array, m: int, n: int) -> Array:
        bits, size = draws.block(words, (m, n)), np.float32(self.density**-0.5)
        kept = bits >> 1 < np.uint32(round(self.density * 2**31))
        return jnp.where(kept, size * draws.signs(bits), 0)
