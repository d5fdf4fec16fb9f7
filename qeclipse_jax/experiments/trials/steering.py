"""Draws that are steered towards a rare eclipse. A `Question` carries one in place of fair ones."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Leaf
from ...random import draws
from ...random.tilted import draw_tilted


class Drawn(NamedTuple):
    phi: Array
    dither: Array  # at δ = 1
    direction: Array  # between two balls
    log_weight: Array | float = 0.0  # of the true density over the one that was drawn from


class Tilt(NamedTuple):
    """For the reduced sampler. A strength of zero draws fairly."""

    strength: Leaf
    ridge: Leaf

    def draw(
        self, trial: Any, words: Array, number: Array, size: int, m: Array, dtype: np.dtype
    ) -> Drawn:
        own = draws.trial_words(words, number)
        phi, log_weight = draw_tilted(own, size, m, trial.n, *self)
        direction = jnp.eye(1, phi.shape[1], dtype=dtype)[0]
        return Drawn(phi, draws.unit_dither(own, size).astype(dtype), direction, log_weight)


class Genes(NamedTuple):
    """A key for each row of each trial, so that a part of its matrix can be drawn again.

    Gene j of G makes row j and its dither. What is drawn by columns takes column k from gene
    k mod G. Uniform genes give a fair draw.
    """

    salts: Leaf  # (trials, G)

    def draw(
        self, trial: Any, words: Array, number: Array, size: int, m: Array, dtype: np.dtype
    ) -> Drawn:
        salts = self.salts[number]
        keys = jnp.stack([jnp.full_like(salts, words[0]), salts ^ words[1]])
        rows, columns = keys[:, :, None], keys[:, None]
        matrix = columns if trial.ensemble.by_columns else rows
        return trial.from_keys(words, matrix, rows, columns, size, m, dtype)
