"""Two classes seen from the lattice, in units of one cell, and what each row settles alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..margins.certify import EPS
from ..quantisers import Quantiser
from .verdict import Reason, first_reason


class Lattice(NamedTuple):
    """Arrays of shape (2, m): one line for each class. Only a float64 one proves anything."""

    position: Array  # of the class's middle, less a whole number common to both classes
    reach: Array  # how far the class extends from there
    guard: Array  # a bound on the error of a position anywhere in the class, ours or `codes`'
    blur: Array  # and on what rounding a point to the result's dtype adds

    @classmethod
    def of(
        cls,
        image: Array,
        reach: Array,
        error: Array,
        size: Array,
        quantiser: Quantiser,
        dtype: np.dtype,
    ) -> "Lattice":
        """`error` bounds the rounding of an image, and `size` the sum of the sizes of its terms.

        A row on which nothing varies cannot tell the classes apart, and is parked in mid-cell.
        """
        position, delta = quantiser.position(image), quantiser.delta
        position -= jnp.floor(position[1:])
        size = (size + jnp.abs(quantiser.dither)[None]) / delta
        guard, blur = 2 * error / delta + 8 * EPS * (size + 1), jnp.finfo(dtype).eps / 2 * size
        dead = (error == 0).all(axis=0, keepdims=True)
        guard, blur = jnp.where(dead, EPS, guard), jnp.where(dead, 0, blur)
        return cls(jnp.where(dead, 0.5, position), jnp.where(dead, 0, reach / delta), guard, blur)

    def narrowed(self, dtype: np.dtype) -> "Lattice":
        """For a search to steer by."""
        noise = jnp.finfo(dtype).eps * (2 * jnp.abs(self.position) + 4 * self.reach + 2)
        return jax.tree.map(lambda x: x.astype(dtype), self._replace(guard=self.guard + noise))

    def common_cells(self) -> tuple[Array, Array]:
        """On each row, the first and the last cell that both classes may reach."""
        extent = self.reach + self.guard
        first, last = jnp.floor(self.position - extent), jnp.floor(self.position + extent)
        return first.max(axis=0), last.min(axis=0)

    def share_a_cell(self, shift: Array | float = 0.0, slack: Array | float = 0.0) -> Array:
        """Whether the middles, moved by `shift`, are in one cell, rounded or not."""
        point, guard = self.position + shift, self.guard + self.blur + slack
        first, last = jnp.floor(point - guard), jnp.floor(point + guard)
        return ((first[0] == last[1]) & (first[1] == last[0]) & (guard < 0.5).all(axis=0)).all()

    def screen(self, apart: Array, met: Array) -> Array:
        """What is settled without a search, given whether the margin or a witness settles it."""
        first, last = self.common_cells()
        on_a_row = (first > last).any()
        return first_reason((apart, Reason.MARGIN), (on_a_row, Reason.ROW), (met, Reason.WITNESS))
