"""Matrices whose entries are independent."""

import math
from dataclasses import dataclass
from numbers import Real

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..random import draws
from .base import BuiltInEnsemble

_LEAST_DENSITY = 2.0**-24  # a smaller density would be rounded by up to 1 part in 256, or more


@dataclass(frozen=True)
class Gaussian(BuiltInEnsemble):
    """Independent standard normal entries, as in the paper. Its name is "gaussian"."""

    name = "gaussian"
    entrywise = True
    rotation_invariant = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        return draws.normal(words, (m, n))

    def mean_projection(self, n: int) -> float:
        return math.sqrt(2 / math.pi)


@dataclass(frozen=True)
class Signs(BuiltInEnsemble):
    """Independent entries of ±1, each as likely (the Rademacher law). Its name is "signs"."""

    name = "signs"
    entrywise = True

    def draw(self, words: Array, m: int, n: int) -> Array:
        return draws.signs(draws.block(words, (m, n)))


@dataclass(frozen=True)
class Sparse(BuiltInEnsemble):
    """Independent entries that are mostly zero. Its name is "sparse", or such as "sparse:0.1".

    Attributes:
        density: The probability that an entry is not zero, from 2⁻²⁴ to 1. Such an entry is
            ±1/√density.
    """

    density: float = 1 / 16
    name = "sparse"
    entrywise = True

    def __post_init__(self) -> None:
        if not (isinstance(self.density, Real) and 0 < float(self.density) <= 1):
            raise ValueError(f"density must lie in (0, 1], got {self.density!r}")
        if self.density < _LEAST_DENSITY:
            raise ValueError(f"density must be at least {_LEAST_DENSITY:.3g}, got {self.density!r}")
        object.__setattr__(self, "density", float(self.density))

    def draw(self, words: Array, m: int, n: int) -> Array:
        bits = draws.block(words, (m, n))
        # The last bit gives the sign, and the other 31 say whether the entry is zero.
        is_nonzero = (bits >> 1) < np.uint32(round(self.density * 2**31))
        magnitude = np.float32(self.density**-0.5)
        return jnp.where(is_nonzero, magnitude * draws.signs(bits), 0)
