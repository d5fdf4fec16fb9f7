"""Blends of cells: how the iteration of `relax.py` chooses a cell on each row, without committing.

If each row took its cheapest cell outright, the choices and the multipliers would chase each other
in a circle, and the bound would not rise. So a row takes a blend of its two cheapest cells. The
blend leans towards the cheaper one, but is held back by an *anchor* that trails it, which makes it
a proximal step. A row whose blend stays *fractional* is one to branch on.

With a period a row has two choices to make, the wrap and the cell within it, and its two cheapest
candidates often share a wrap. A blend of those alone would leap from one wrap to the other, and
never show that the wrap is in doubt. So each wrap's cells are blended, and then the two blends.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import Tree

# These were tuned on Gaussian rows. They change how soon an answer comes, never its truth.
_ANCHOR_STEP = 0.5  # the share of the way to the blend that its anchor moves
_WRAP_PRIORITY = 5.0  # how much more it is worth to branch on a wrap than on a cell


class Choice(NamedTuple):
    """A cell for each row, and what it takes to enter it."""

    cell: Array  # in the box's shape
    move: Array  # (2, m): of each ball's shift s
    cost: Array  # (m,): the row's term in the bound, which is Σᵢ βᵢ‖uᵢ‖² plus these


class Doubt(NamedTuple):
    """Where a box is worth splitting. Both arrays have the box's shape.

    Attributes:
        fractionality: How much the blend gains over a whole choice.
        middle: Half way between the cells that are blended, so that a cut there parts them.
    """

    fractionality: Array
    middle: Array


class Blend(NamedTuple):
    """Two choices on each row, mixed.

    Attributes:
        mixed: The mixed move and cost. Its cell is the next anchor, and may be a fraction.
        cheapest: The cheaper of the two.
        share: (m,): how much of the second choice is in the anchor.
        doubt: Where to split.
    """

    mixed: Choice
    cheapest: Choice
    share: Array
    doubt: Doubt


def weighted(beta: Array, values: Array) -> Array:
    """β₁·values₁ + β₂·values₂. Written out, it fuses with its neighbours, as a sum would not."""
    return beta[0] * values[0] + beta[1] * values[1]


def blend_of(
    by_wrap: Sequence[Sequence[Choice]], anchor: Array, beta: Array, stiffness: Array
) -> Blend:
    """Blend the candidates: one list of them, or with a period one for each of two wraps.

    The larger the `stiffness`, the more slowly a blend moves.
    """
    blends = [_blended(*_two_cheapest(choices), anchor, beta, stiffness) for choices in by_wrap]
    if len(blends) == 1:
        return blends[0]

    # A change of wrap moves the two classes' cells apart, and a change of cell moves them together.
    # Those directions are orthogonal, so one anchor serves both choices.
    lower, upper = blends
    wraps = _blended(lower.mixed, upper.mixed, anchor, beta, stiffness)
    wrap_doubt = Doubt(_WRAP_PRIORITY * wraps.doubt.fractionality, wraps.doubt.middle)
    cell_doubt = _on_rows(wraps.share < 0.5, lower.doubt, upper.doubt)
    is_wrap_first = _over_ranges(wrap_doubt.fractionality) > _over_ranges(cell_doubt.fractionality)
    return wraps._replace(
        cheapest=_cheaper(lower.cheapest, upper.cheapest),
        doubt=_on_rows(is_wrap_first, wrap_doubt, cell_doubt),
    )


def _blended(one: Choice, other: Choice, anchor: Array, beta: Array, stiffness: Array) -> Blend:
    """Blend two choices on each row, with a share from 0 to 1 of `other`."""
    way = other.cell - one.cell
    way_length = _over_ranges(way**2)
    most_share = jnp.minimum(way_length, 1)  # 0 on a row with only one choice
    anchor_share = _over_ranges((anchor - one.cell) * way) / jnp.maximum(way_length, 1)
    anchor_share = jnp.clip(anchor_share, 0, most_share)

    jumps = (other.move - one.move) ** 2
    jump = weighted(beta, jumps)
    lean = (one.cost - other.cost) / (stiffness * jump + jnp.finfo(jump.dtype).tiny)
    share = jnp.clip(anchor_share + lean, 0, most_share)
    anchor_share += _ANCHOR_STEP * (share - anchor_share)

    # Where each class has a range of its own, it is worth splitting for its own part of the jump.
    jump_by_range = jump[None] if len(way) == 1 else beta[:, None] * jumps
    return Blend(
        mixed=Choice(
            cell=one.cell + anchor_share[None] * way,
            move=one.move + share[None] * (other.move - one.move),
            cost=one.cost + share * (other.cost - one.cost),
        ),
        cheapest=_cheaper(one, other),
        share=anchor_share,
        doubt=Doubt(
            fractionality=(anchor_share * (1 - anchor_share))[None] * jump_by_range,
            middle=one.cell + way / 2,
        ),
    )


def _two_cheapest(choices: Sequence[Choice]) -> tuple[Choice, Choice]:
    """On each row, two different choices if there are two, and the cheapest such."""

    def differ(first: Choice, second: Choice) -> Array:
        return _over_ranges(first.cell != second.cell)

    one, other, *rest = choices
    for new in rest:
        # `new` takes the place of a repeated choice, or of a dearer one.
        is_cheaper = new.cost < jnp.maximum(one.cost, other.cost)
        is_taken = differ(new, one) & differ(new, other) & (is_cheaper | ~differ(one, other))
        is_one_dearer = one.cost >= other.cost
        one = _on_rows(is_taken & is_one_dearer, new, one)
        other = _on_rows(is_taken & ~is_one_dearer, new, other)
    return one, other


def _cheaper(one: Choice, other: Choice) -> Choice:
    return _on_rows(one.cost < other.cost, one, other)


def _on_rows(rows: Array, there: Tree, elsewhere: Tree) -> Tree:
    """`there` on the marked `rows`, which are the last axis of every leaf, and else `elsewhere`."""

    def chosen(x: Array, y: Array) -> Array:
        return jnp.where(jnp.broadcast_to(rows, x.shape), x, y)

    return jax.tree.map(chosen, there, elsewhere)


def _over_ranges(values: Array) -> Array:
    """The sum over a box's one or two ranges on each row, written out as `weighted` is."""
    return reduce(jnp.add, values)
