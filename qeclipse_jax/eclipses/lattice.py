"""Two classes seen from the lattice, in units of one cell, and what each row settles alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.kernels import every, some
from ..margins.proof import EPS
from ..quantisers.converter import Converter
from .verdict import Reason, first_reason


class Lattice(NamedTuple):
    """Arrays of shape (2, m): one line for each class. Only a float64 one proves anything."""

    position: Array  # of the class's middle, less a whole number common to both classes
    reach: Array  # how far the class extends from there
    guard: Array  # a bound on the error of a position anywhere in the class, ours or `codes`'
    blur: Array  # and on what rounding a point to the result's dtype adds
    ends: Array | None  # of a finite range: the numbers of the lowest cell and of the highest

    @classmethod
    def of(
        cls,
        image: Array,
        reach: Array,
        error: Array,
        size: Array,
        quantiser: Converter,
        dtype: np.dtype,
    ) -> "Lattice":
        """`error` bounds the rounding of an image, and `size` the sum of the sizes of its terms.

        A row on which nothing varies cannot tell the classes apart, and is parked in mid-cell.
        """
        position, delta = quantiser.position(image), quantiser.delta
        origin = quantiser.partition.clipped(jnp.floor(position[1:]))
        size = (size + jnp.abs(quantiser.dither)[None]) / delta
        guard, blur = (
            2 * error / delta + 8 * EPS * (size + abs(origin) + 1),
            jnp.finfo(dtype).eps / 2 * size,
        )
        dead = (error == 0).all(axis=0, keepdims=True)
        guard, blur = jnp.where(dead, EPS, guard), jnp.where(dead, 0, blur)
        position, reach = jnp.where(dead, 0.5, position - origin), jnp.where(dead, 0, reach / delta)
        if (half := quantiser.half) is None:
            return cls(position, reach, guard, blur, None)
        return cls(position, reach, guard, blur, jnp.stack([-half, half - 1])[:, None] - origin)

    def cell(self, position: Array) -> Array:
        cell = jnp.floor(position)
        if self.ends is None:
            return cell
        return jnp.clip(cell, *(jnp.broadcast_to(end, cell.shape) for end in self.ends))

    def endless(self, cell: Array) -> tuple[Array | bool, Array | bool]:
        """Whether a cell has no lower edge, and whether it has no upper one."""
        if self.ends is None:
            return False, False
        lowest, highest = (jnp.broadcast_to(end, cell.shape) for end in self.ends)
        return cell <= lowest, cell >= highest

    def narrowed(self, dtype: np.dtype) -> "Lattice":
        """For a search to steer by."""
        noise = jnp.finfo(dtype).eps * (2 * jnp.abs(self.position) + 4 * self.reach + 2)
        return jax.tree.map(lambda x: x.astype(dtype), self._replace(guard=self.guard + noise))

    def common_cells(self) -> tuple[Array, Array]:
        """On each row, the first and the last cell that both classes may reach."""
        extent = self.reach + self.guard
        first, last = self.cell(self.position - extent), self.cell(self.position + extent)
        return first.max(axis=0), last.min(axis=0)

    def share_a_cell(self, shift: Array | float = 0.0, slack: Array | float = 0.0) -> Array:
        """Whether the middles, moved by `shift`, are in one cell, rounded or not."""
        point, guard = self.position + shift, self.guard + self.blur + slack
        first, last = self.cell(point - guard), self.cell(point + guard)
        sure = (guard < 0.5) | (self.ends is not None)
        return every((first[0] == last[1]) & (first[1] == last[0]) & sure.all(axis=0))

    share_a_code = share_a_cell

    def screen(self, apart: Array, met: Array) -> Array:
        """What is settled without a search, given whether the margin or a witness settles it."""
        first, last = self.common_cells()
        on_a_row = some(first > last)
        return first_reason((apart, Reason.MARGIN), (on_a_row, Reason.ROW), (met, Reason.WITNESS))
