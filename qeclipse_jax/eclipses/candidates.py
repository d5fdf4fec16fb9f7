"""Which cells of a box can be the cheapest, on each row.

The bound of `bound.py` gives each class i a target position pᵢ and a price cᵢ on each row. Putting
the classes in cells k₁ and k₂ of one code costs

    c₁·distance(p₁, cell k₁)² + c₂·distance(p₂, cell k₂)²,

and the bound needs the least such cost in the box. This is the only part of it that depends on the
quantiser:

- With even cells, the cost is convex in the cell, so it is least beside its continuous minimum. An
  end cell goes on for ever and may cost less than that, so the box's two ends are tried too.
- With a period, each class's cost is convex in its own cell, so their least sum at a given k₁ − k₂
  is convex in that difference. It is least where each class takes its own nearest cell, so the best
  wrap is one of the two on either side of that. At a given wrap, the problem is the one above.
- With uneven cells, a wide cell can beat a nearer one. A proof tries every cell.

All of that still holds when noise widens every cell alike. Only the continuous minimum moves.

Below, `target` is (2, m), and `first_weight` is c₁/(c₁ + c₂) for each row. `widening` is what noise
adds to each side of a cell, of shape (1, m), or None. A candidate has the box's shape.

To allow for rounding, every cell is first widened by a *slack*. That can move the cheapest cell, so
four cells around the minimum are tried. They suffice while the slack is below a quarter of a cell,
and a row with more is left out of the sum, which only lowers the bound.
"""

import jax.numpy as jnp
from jax import Array

from .._jax.fusion import materialised
from ..sensors.quantisers.partition import Partition
from .boxes import CellBox, CellRange, whole_periods


def sure_candidates(
    partition: Partition, box: CellBox, target: Array, first_weight: Array, widening: Array | None
) -> Array:
    """A stack of candidates that includes the cheapest, for a proof.

    It still does if every cell is widened further, by less than a quarter on each side.
    """
    if partition.table is not None:
        every_cell = partition.first + jnp.arange(len(partition.table) + 1.0)
        return jnp.clip(every_cell[:, None, None], box.first[None], box.last[None])

    stacks = []
    for cells in _best_ranges(partition, box, target):
        below = jnp.floor(
            _continuous_minimum(partition, target - cells.offset, first_weight, widening)
        )
        # The two cells beside the minimum, and one more on each side for the further widening.
        around = below[None] + jnp.arange(-1.0, 3.0)[:, None]
        around = jnp.clip(around, cells.first[None], cells.last[None])
        stacks.append(around[:, None] + jnp.array(cells.offset, ndmin=3))
    if partition.has_ends:
        stacks.append(jnp.stack([box.first, box.last]))
    return jnp.concatenate(stacks)


def likely_candidates(
    partition: Partition, box: CellBox, target: Array, first_weight: Array, widening: Array | None
) -> list[list[Array]]:
    """Two or four candidates, for a search to steer by. With a period, two for each of two wraps.

    They are all equal only on a row that has no other choice.
    """
    ends = [box.first, box.last] if partition.has_ends else []
    by_wrap = []
    for cells in _best_ranges(partition, box, target):
        minimum = _continuous_minimum(partition, target - cells.offset, first_weight, widening)
        below = jnp.maximum(jnp.minimum(jnp.floor(minimum), cells.last - 1), cells.first)
        below = materialised(below)
        above = jnp.minimum(below + 1, cells.last)
        by_wrap.append([below[None] + cells.offset, above[None] + cells.offset, *ends])
    return by_wrap


def candidate_between(
    partition: Partition, box: CellBox, target: Array, first_weight: Array
) -> Array:
    """The candidate that holds a weighted mean of the two targets, or else is nearest to it."""
    if partition.is_periodic:
        wrap = jnp.round((target[0] - target[1]) / partition.period)
        cells = box.with_wrap(jnp.clip(wrap, *box.wraps(partition.period)), partition.period)
    else:
        cells = box.as_range()
    aligned = target - cells.offset
    mean = first_weight * aligned[:1] + (1 - first_weight) * aligned[1:]
    return jnp.clip(partition.cell(mean), cells.first[None], cells.last[None]) + cells.offset


def _best_ranges(partition: Partition, box: CellBox, target: Array) -> list[CellRange]:
    """Parts of the box, one of which holds the cheapest cells."""
    if not partition.is_periodic:
        return [box.as_range()]
    period = partition.period
    nearest = jnp.clip(partition.cell(target), box.first, box.last)
    difference = nearest[0] - nearest[1]
    # If the nearest cells share a code already, the second wrap may lie on either side of theirs.
    # Subtracting 1 takes the lower side, and changes the choice in no other case. The proof does
    # not need that: it only gives the search a better second choice.
    beyond = target - nearest
    difference = jnp.where(beyond[0] < beyond[1], difference - 1, difference)
    least, greatest = box.wraps(period)
    lower = jnp.maximum(jnp.minimum(whole_periods(difference, period), greatest - 1), least)
    lower = materialised(lower)  # or every kernel of a step would find it again
    upper = jnp.minimum(lower + 1, greatest)
    return [box.with_wrap(lower, period), box.with_wrap(upper, period)]


def _continuous_minimum(
    partition: Partition, target: Array, first_weight: Array, widening: Array | None
) -> Array:
    """The cheapest cell, if a cell's number could be a fraction. For uneven cells it is a guess.

    If p₁ lies above the cell [k, k + 1] and p₂ below it, the cost c₁·(p₁ − k − 1)² + c₂·(k − p₂)²
    is least at k = (the targets' weighted mean) − `first_weight`. In the other order, the
    second weight is subtracted. To widen the cells is to bring each target nearer to the other.
    """
    mean = target[1] + first_weight * (target[0] - target[1])
    share_below = jnp.where(target[0] > target[1], first_weight, 1 - first_weight)
    if widening is not None:
        mean += widening[0] * (1 - 2 * share_below)
    return partition.fractional_cell(mean) - share_below
