"""One trial's random numbers: drawn fairly, or in one of the two ways that rare events need."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._core.arrays import Leaf
from .._jax.fingerprints import Fingerprint
from ..sensors.ensembles import Ensemble
from ..sensors.ensembles.base import BuiltInEnsemble
from ..sensors.matrices import dense
from ..sensors.random import draws
from ..sensors.random.reduced import draw_reduced
from ..sensors.random.tilted import draw_tilted

SAMPLERS = ("dense", "reduced", "lazy")
# Up to so many rows, the lazy sampler reveals the whole matrix at once, as the reduced one does.
# That is faster, since all the grid points then share one Gram matrix.
_MOST_REVEALED_AT_ONCE = 256


class Trial(NamedTuple):
    """One draw. Its arrays may have more rows than the m that was asked for."""

    phi: Any  # an array, or an `Operator` if the law `is_unformed`
    unit_dither: Array  # uniform on [0, 1); the dither is δ times this
    direction: Array  # a unit vector, for balls that have no direction of their own
    log_weight: Array | float = 0.0  # of the true density over the one that was drawn from


class TrialKeys(NamedTuple):
    """The key of each part of a trial, in the form that `sensors/random/draws.py` takes."""

    seed: Array  # shared by all trials
    matrix: Array
    dither: Array
    direction: Array


@dataclass(frozen=True)
class TrialLaw:
    """The law of a trial. All of it is static, so another law is another program."""

    n: int
    ensemble: Ensemble
    fingerprint: Fingerprint | None  # of a user's ensemble
    sampler: str
    dtype: np.dtype
    redrawn_rows: tuple[int, ...]  # every m, if the ensemble's rows do not nest; otherwise empty
    is_unformed: bool = False  # whether Φ is drawn as the ensemble's `operator`

    def columns(self, rows: int) -> int:
        """Of the Φ that is drawn. The reduced sampler draws only a triangular factor."""
        return self.n if self.sampler == "dense" else min(self.n, rows)

    def rows_at_once(self, rows: int) -> int:
        """How many of these rows can be drawn as one matrix."""
        return min(rows, _MOST_REVEALED_AT_ONCE) if self.sampler == "lazy" else rows

    def is_lazy_at(self, rows: int) -> bool:
        """Whether a Φ of so many rows is revealed only as far as its solver asks."""
        return self.rows_at_once(rows) < rows

    def draw(self, keys: TrialKeys, size: int, m: Array | int) -> Trial:
        """A trial with `size` rows, of which the first m will be used."""
        if self.sampler != "dense":
            phi, direction = draw_reduced(keys.matrix, size, self.n)
        else:
            phi = self._matrix(keys.matrix, size, m)
            # A law that no rotation changes cannot tell directions apart, so one serves all trials.
            key = keys.seed if self.ensemble.rotation_invariant else keys.direction
            direction = draws.direction(key, self.n, self.dtype)
        unit_dither = draws.unit_dither(keys.dither, size)
        return Trial(
            phi.astype(self.dtype), unit_dither.astype(self.dtype), direction.astype(self.dtype)
        )

    def leading_rows(self, trial: Trial, m: int) -> Trial:
        """The trial of exactly m rows that a larger one holds."""
        columns = self.columns(m)
        phi = trial.phi.leading(m) if self.is_unformed else trial.phi[:m, :columns]
        return Trial(phi, trial.unit_dither[:m], trial.direction[:columns])

    def _matrix(self, key: Array, size: int, m: Array | int) -> Any:
        if self.is_unformed:
            assert isinstance(self.ensemble, BuiltInEnsemble)
            return self.ensemble.operator(key, size, self.n)

        def draw_and_pad(rows: int) -> Array:
            phi = dense(self.ensemble.draw(key, rows, self.n))
            return jnp.pad(phi, ((0, size - rows), (0, 0)))

        if self.ensemble.nests:
            return draw_and_pad(size)
        # Each m has a matrix of another shape, and m is traced: so there is a branch for each.
        candidates = [rows for rows in self.redrawn_rows if rows <= size]
        index = jnp.sum(jnp.array(candidates) < m)
        return lax.switch(index, [partial(draw_and_pad, rows) for rows in candidates])


class Drawing(Protocol):
    """A way from the seed and a trial's number to the trial. It is a pytree of traced numbers."""

    def draw(self, law: TrialLaw, seed: Array, number: Array, size: int, m: Array | int) -> Trial:
        """A trial with `size` rows, of which the first m will be used."""


class Fair(NamedTuple):
    """Plain Monte Carlo: every part of the trial comes from the key of (seed, number)."""

    def draw(self, law: TrialLaw, seed: Array, number: Array, size: int, m: Array | int) -> Trial:
        key = draws.trial_words(seed, number)
        return law.draw(TrialKeys(seed, matrix=key, dither=key, direction=key), size, m)


class Tilt(NamedTuple):
    """Importance sampling, for the reduced sampler. `sensors/random/tilted.py` has the law."""

    strength: Leaf  # zero draws fairly
    ridge: Leaf

    def draw(self, law: TrialLaw, seed: Array, number: Array, size: int, m: Array | int) -> Trial:
        key = draws.trial_words(seed, number)
        phi, log_weight = draw_tilted(key, size, jnp.asarray(m), law.n, self.strength, self.ridge)
        first_axis = jnp.eye(1, phi.shape[1], dtype=law.dtype)[0]
        unit_dither = draws.unit_dither(key, size).astype(law.dtype)
        return Trial(phi, unit_dither, first_axis, log_weight)


class RowKeys(NamedTuple):
    """A key for each row of each trial, so that a Markov chain can redraw a part of a matrix.

    A trial has G salts, each of which is mixed with the seed to make a key. Key j makes row j and
    its dither. What is drawn by columns takes column k from key k mod G. Independent uniform salts
    give a fair draw.
    """

    salts: Leaf  # (trials, G), in uint32

    def draw(self, law: TrialLaw, seed: Array, number: Array, size: int, m: Array | int) -> Trial:
        salts = self.salts[number]
        keys = jnp.stack([jnp.full_like(salts, seed[0]), salts ^ seed[1]])
        by_rows = keys[:, :, None]
        by_columns = keys[:, None]
        matrix = by_columns if law.ensemble.by_columns else by_rows
        return law.draw(TrialKeys(seed, matrix, dither=by_rows, direction=by_columns), size, m)
