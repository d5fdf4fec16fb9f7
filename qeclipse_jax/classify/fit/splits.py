"""Which classes lie on which side of each row of one bit.

`sides` is an array (rows, classes) with 1 for a class above the row's edge, −1 for one below, and 0
for one that the row leaves open. Every two classes must lie on opposite sides of some row.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from .logistic import WhitenedClasses
from .options import FitOptions

_MOST_CLASSES_TO_SPLIT = 12  # K classes can be split in 2ᴷ⁻¹ − 1 ways, and each is tried
_SAMPLE = 1000  # points of each class, by which the splits are judged


def sides_for_pairs(class_count: int) -> np.ndarray:
    """A row for each pair a < b, with a above and b below."""
    above, below = np.triu_indices(class_count, 1)
    identity = np.eye(class_count, dtype=int)
    return identity[above] - identity[below]


def pairs_told_apart(sides: np.ndarray) -> np.ndarray:
    """(rows, pairs): 1 where a row has a above and b below, −1 for the reverse, and otherwise 0."""
    a, b = np.triu_indices(sides.shape[1], 1)
    return np.where(sides[:, a] == -sides[:, b], sides[:, a], 0)


def sides_for_few_rows(classes: Sequence[np.ndarray], options: FitOptions) -> np.ndarray | None:
    """Rows that each split all the classes in two, or None if none were found within the budget.

    Among the splits that least squares can make, it takes the one that tells the most pairs apart
    for the first time, until none is left. Distant classes may so take as few as log₂ K bits.
    """
    assert options.budget is not None
    if len(classes) > _MOST_CLASSES_TO_SPLIT:
        return None
    signs_of_others = list(product((1, -1), repeat=len(classes) - 1))[1:]
    splits = np.array([(1, *signs) for signs in signs_of_others])
    gaps = _relative_gaps(splits, classes, options)
    widest_first = np.argsort(-gaps)
    splits = splits[widest_first[gaps[widest_first] > 0]]

    tells_apart = pairs_told_apart(splits) != 0
    is_open = np.ones(tells_apart.shape[1], bool)
    chosen = []
    while is_open.any():
        gains = tells_apart[:, is_open].sum(axis=1)
        if not gains.any():
            return None
        best = gains.argmax()
        chosen.append(best)
        is_open &= ~tells_apart[best]
    is_within_budget = len(chosen) <= min(options.budget, options.max_m)
    return splits[chosen] if is_within_budget and options.m in (None, len(chosen)) else None


def _relative_gaps(
    splits: np.ndarray, classes: Sequence[np.ndarray], options: FitOptions
) -> np.ndarray:
    """For each split, the gap between its sides along the least-squares normal, over their span."""
    data = WhitenedClasses(classes, options)
    # The points are whitened, so that normal is the signed sum of the points.
    normals = splits @ np.stack([points.sum(axis=0) for points in data.classes])
    tail = options.allowance / sum(map(len, classes)) / 2  # the share to pass over on each side
    extents = np.array(
        [
            np.quantile(points[:_SAMPLE] @ normals.T, [tail, 1 - tail], axis=0, method="nearest")
            for points in data.classes
        ]
    )
    lows, highs = extents.transpose(1, 2, 0)  # by split and class
    gap_top = np.where(splits > 0, lows, np.inf).min(axis=1)
    gap_bottom = np.where(splits < 0, highs, -np.inf).max(axis=1)
    spans = highs.max(axis=1) - lows.min(axis=1)
    return (gap_top - gap_bottom) / np.where(spans > 0, spans, 1)
