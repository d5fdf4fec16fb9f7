"""Two classes among the quantiser's cells, and what each row settles alone.

The cells of the m rows form a lattice in the space of images. On one row, a convex class covers an
interval of positions (y + ξ)/δ, and that is all that this module knows of it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.kernels import every
from ..margins.proof import EPS
from ..quantisers.converter import Converter
from ..quantisers.partition import Partition
from .boxes import CellBox
from .verdict import Reason, first_reason


class Lattice(NamedTuple):
    """The classes' intervals, in units of δ. Only a lattice in float64 proves anything.

    Each array has shape (2, m): one line for each class.

    Attributes:
        position: The middle of the interval.
        reach: Half of its length.
        error: A bound on the rounding of any position in the class, here or in `Embedding.codes`.
        output_error: A bound on how far a position moves when its point is rounded to the dtype of
            the result.
        partition: The cells. Even ones are counted, as the positions are, from a cell near the
            classes, so that float32 can steer however far out they lie.
    """

    position: Array
    reach: Array
    error: Array
    output_error: Array
    partition: Partition

    @classmethod
    def of(
        cls,
        image: Array,
        reach: Array,
        image_error: Array,
        term_sizes: Array,
        converter: Converter,
        dtype: np.dtype,
    ) -> "Lattice":
        """Place the classes, given four arrays of shape (2, m) in the units of y.

        Args:
            image: The middle of each class's interval under Φ.
            reach: Half of the interval's length.
            image_error: A bound on the rounding of the image of any point of the class.
            term_sizes: A bound on the summed magnitudes of the terms of such an image.
            converter: The dither, δ and the cells.
            dtype: That of the result.
        """
        delta = converter.delta
        partition = converter.partition
        position = converter.position(image)
        if partition.is_even:
            origin = partition.clipped(jnp.floor(position[1:]))
            partition = partition.renumbered(origin)
        else:
            origin = jnp.zeros_like(position[1:])

        size = (term_sizes + jnp.abs(converter.dither)[None]) / delta
        # The image is rounded here, and in another way by `codes`. The second term is for adding
        # the dither, dividing by δ and subtracting the origin.
        error = 2 * image_error / delta + 8 * EPS * (size + abs(origin) + 1)
        output_error = jnp.finfo(dtype).eps / 2 * size

        # A row with no error maps both classes to exactly zero, so it cannot tell them apart. Its
        # dither may lie on an edge, which would look like a tie, so it is moved inside a cell.
        is_blind = (image_error == 0).all(axis=0, keepdims=True)
        return cls(
            position=jnp.where(is_blind, partition.position_inside_a_cell(), position - origin),
            reach=jnp.where(is_blind, 0, reach / delta),
            error=jnp.where(is_blind, EPS, error),
            output_error=jnp.where(is_blind, 0, output_error),
            partition=partition,
        )

    def narrowed(self, dtype: np.dtype) -> "Lattice":
        """A copy in `dtype` for a search to steer by, with that dtype's rounding in its error."""
        narrowing = jnp.finfo(dtype).eps * (2 * jnp.abs(self.position) + 4 * self.reach + 2)
        blurred = self._replace(error=self.error + narrowing)
        return jax.tree.map(lambda x: x.astype(dtype), blurred)

    def common_cells(self) -> CellBox:
        """The box of all the cells in which the classes might share a code."""
        extent = self.reach + self.error
        first = self.partition.cell(self.position - extent)
        last = self.partition.cell(self.position + extent)
        return CellBox.common(first, last, self.partition)

    def share_a_code(self, shift: Array | float = 0.0, slack: Array | float = 0.0) -> Array:
        """Whether the two middles, moved by `shift`, have one code in every row.

        That must hold however they are rounded, and with a further uncertainty of `slack`.
        """
        point = self.position + shift
        uncertainty = self.error + self.output_error + slack
        lowest = self.partition.cell(point - uncertainty)
        highest = self.partition.cell(point + uncertainty)
        is_in_one_cell = lowest == highest
        if not self.partition.has_ends:
            # Far enough out, both ends of an uncertainty of half a cell can round into one cell.
            is_in_one_cell &= uncertainty < 0.5
        have_one_code = self.partition.same_code(lowest[0], lowest[1])
        return every(is_in_one_cell[0] & is_in_one_cell[1] & have_one_code)

    def screen(self, is_apart: Array, has_witness: Array) -> Array:
        """The `Reason` that needs no search, given whether the margin or a witness settles it."""
        return first_reason(
            (is_apart, Reason.MARGIN),
            (self.common_cells().is_empty(), Reason.ROW),
            (has_witness, Reason.WITNESS),
        )
