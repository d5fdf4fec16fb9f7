"""Two classes among the quantiser's cells, and what each row settles alone.

The cells of the m rows form a lattice in the space of images. On one row, a convex class covers an
interval of positions (y + ξ)/δ, and that is all that this module knows of it.

Noise lets a position enter any cell that is near enough, so it widens each cell on both sides.

A separation is proved for a bound slightly above the noise's, and a witness uses one slightly below
it, so that its noise is within the bound after rounding.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._jax.fusion import every, largest
from ..margins.intervals import Intervals
from ..margins.proof import EPS
from ..sensors.quantisers.converter import Converter
from ..sensors.quantisers.partition import Partition
from .boxes import CellBox
from .candidates import candidate_between
from .verdict import Reason, first_reason


class NoiseBounds(NamedTuple):
    """The bound on the noise, in units of δ and rounded both ways. Each array has shape (1, m).

    Attributes:
        most: What a separation must withstand.
        usable: What a witness may use, and still be within the bound once it has been rounded.
    """

    most: Array
    usable: Array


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
        noise: How far noise can move a position, or None if there is none.
        skew: From the position of the class's centre to `position`, unless that is 0.
    """

    position: Array
    reach: Array
    error: Array
    output_error: Array
    partition: Partition
    noise: NoiseBounds | None = None
    skew: Array | None = None

    @classmethod
    def of(cls, intervals: Intervals, converter: Converter, dtype: np.dtype) -> "Lattice":
        """Place the classes, for a result of this dtype. The `intervals` have a line for each."""
        image, reach, image_error, term_sizes, skew = intervals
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
        # the dither and any noise, dividing by δ and subtracting the origin.
        error = 2 * image_error / delta + 8 * EPS * (size + abs(origin) + 1)
        output_error = jnp.finfo(dtype).eps / 2 * size

        # A row with no error maps both classes to exactly zero, so it cannot tell them apart. Its
        # dither may lie on an edge, which would look like a tie, so it is moved inside a cell.
        is_blind = (image_error == 0).all(axis=0, keepdims=True)
        noise = None
        if converter.noise is not None:
            bound = jnp.where(is_blind, 0, converter.noise / delta)
            # This covers the arithmetic on the noise, and rounding it or its bound to `dtype`.
            allowance = 8 * float(jnp.finfo(dtype).eps)
            noise = NoiseBounds(most=bound * (1 + allowance), usable=bound * (1 - allowance))
        return cls(
            position=jnp.where(is_blind, partition.position_inside_a_cell(), position - origin),
            reach=jnp.where(is_blind, 0, reach / delta),
            error=jnp.where(is_blind, EPS, error),
            output_error=jnp.where(is_blind, 0, output_error),
            partition=partition,
            noise=noise,
            skew=None if skew is None else skew / delta,
        )

    @property
    def widening(self) -> Array | None:
        """By how much noise widens each cell on both sides, in a proof of separation."""
        return None if self.noise is None else self.noise.most

    def plus_noise(self, length: Array) -> Array:
        """A `length` on each row, made longer by any `widening`."""
        return length if self.noise is None else length + self.noise.most

    def narrowed(self, dtype: np.dtype) -> "Lattice":
        """A copy in `dtype` for a search to steer by, with that dtype's rounding in its error."""
        size = 2 * jnp.abs(self.position) + 4 * self.plus_noise(self.reach) + 2
        narrowing = jnp.finfo(dtype).eps * size
        blurred = self._replace(error=self.error + narrowing)
        return jax.tree.map(lambda x: x.astype(dtype), blurred)

    def common_cells(self) -> CellBox:
        """The box of all the cells in which the classes might share a code."""
        extent = self.plus_noise(self.reach + self.error)
        first = self.partition.cell(self.position - extent)
        last = self.partition.cell(self.position + extent)
        return CellBox.common(first, last, self.partition)

    def widest_sharing(self) -> Array:
        """The most by which two points can differ on a row and share its code, noise included.

        It is for even cells with a finite range. An end cell goes on for ever, but it counts only
        as far as the classes reach.
        """
        first, last = self.partition.first, self.partition.last
        extent = self.plus_noise(self.reach + self.error)
        lowest = (self.position - extent).min(axis=0, keepdims=True)
        highest = (self.position + extent).max(axis=0, keepdims=True)
        end_width = jnp.maximum(first + 1 - lowest, highest - last)
        inner_width = jnp.where(last - first > 1, 1.0, 0.0)
        width = jnp.minimum(jnp.maximum(end_width, inner_width), highest - lowest)
        # Each class's error counts twice: for the rounding in `codes`, and for that of these sums.
        return largest(width + self.plus_noise(2 * self.error).sum(axis=0, keepdims=True))

    def share_a_code(
        self, shift: Array | float = 0.0, slack: Array | float = 0.0, noise: Array | None = None
    ) -> Array:
        """Whether the two middles, moved by `shift` and by any `noise`, have one code in every row.

        That must hold however they are rounded, and with a further uncertainty of `slack`.
        """
        point = self.position + shift
        uncertainty = self.error + self.output_error + slack
        if self.noise is not None and noise is not None:
            point += noise
            # The noise is rounded too, by less than the share that lies between its two bounds.
            rounded_share = 1 - self.noise.usable / self.noise.most
            uncertainty += jnp.where(noise == 0, 0, rounded_share * jnp.abs(noise))
        lowest = self.partition.cell(point - uncertainty)
        highest = self.partition.cell(point + uncertainty)
        is_in_one_cell = lowest == highest
        if not self.partition.has_ends:
            # Far enough out, both ends of an uncertainty of half a cell can round into one cell.
            is_in_one_cell &= uncertainty < 0.5
        have_one_code = self.partition.same_code(lowest[0], lowest[1])
        return every(is_in_one_cell[0] & is_in_one_cell[1] & have_one_code)

    def try_witness(self, shift: Array | float = 0.0) -> tuple[Array, Array | None]:
        """Whether the middles, moved by `shift`, are proved to collide, and with what noise."""
        noise = self._witness_noise(shift)
        return self.share_a_code(shift, noise=noise), noise

    def seem_to_collide(self, shift: Array, slack: Array) -> Array:
        """A cheaper `try_witness` for a search, which may count on a cell too narrow to hit."""
        if self.noise is None:
            return self.share_a_code(shift, slack)
        return ~self._cells_within_noise(shift, slack).is_empty()

    def _witness_noise(self, shift: Array | float) -> Array | None:
        """(2, m): usable noise that gives the middles, moved by `shift`, one code if any does."""
        if self.noise is None:
            return None
        point = self.position + shift
        box = self._cells_within_noise(shift, 0.0)
        cell = candidate_between(self.partition, box, point, jnp.array(0.5))
        lower_edge, upper_edge = self.partition.edges_of(cell)
        to_middle = (lower_edge + upper_edge) / 2 - point
        # A point that is safely in its cell already is given no noise.
        uncertainty = self.error + self.output_error
        lowest = self.partition.cell(point - uncertainty)
        highest = self.partition.cell(point + uncertainty)
        is_inside = (lowest == cell) & (highest == cell)
        return jnp.where(is_inside, 0, jnp.clip(to_middle, -self.noise.usable, self.noise.usable))

    def _cells_within_noise(self, shift: Array | float, slack: Array | float) -> CellBox:
        """The cells of one code that noise can bring both middles to, however they are rounded."""
        assert self.noise is not None
        point = self.position + shift
        noise_rounding = 2 * (self.noise.most - self.noise.usable)
        # Where this is negative, a point keeps its own cell only if it lies deep enough in it.
        extent = self.noise.usable - noise_rounding - (self.error + self.output_error + slack)
        first = self.partition.cell(point - extent)
        last = self.partition.cell(point + extent)
        return CellBox.common(first, last, self.partition)

    def screen(self, is_apart: Array, has_witness: Array) -> Array:
        """The `Reason` that needs no search, given whether the margin or a witness settles it."""
        return first_reason(
            (is_apart, Reason.MARGIN),
            (self.common_cells().is_empty(), Reason.ROW),
            (has_witness, Reason.WITNESS),
        )
