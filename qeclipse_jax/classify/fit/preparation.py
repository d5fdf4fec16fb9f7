"""Before the fit: hold some rows out, drop wild ones, and centre and scale the columns.

Throughout, `members` holds for each class the numbers of its rows in the data.
"""

import math
from typing import NamedTuple

import numpy as np

_WILD_DISTANCE = 1000  # from the class's median, in spans of the column's middle 90%
_SPREAD_SAMPLE = 1000  # points of each class, from which that span is taken


class StandardisedClasses(NamedTuple):
    """Each class's points, less `offset` and divided by `scale` if there is one."""

    classes: list[np.ndarray]
    offset: np.ndarray
    scale: np.ndarray | None
    spans: np.ndarray  # of each column, in the new units


def hold_out_rows(
    members: list[np.ndarray], share: float, seed: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """The rows of each class that stay, at least one, and all the rows that are held out."""
    rng = np.random.default_rng(seed)
    staying = []
    held_by_class = []
    for rows in members:
        count = min(round(share * len(rows)), len(rows) - 1)
        held = rng.permutation(rows)[:count]
        held_by_class.append(held)
        staying.append(np.setdiff1d(rows, held))
    held_rows = np.sort(np.concatenate(held_by_class))
    if not len(held_rows):
        raise ValueError(f"holdout = {share:g} leaves out no point of classes this small")
    return staying, held_rows


def hold_out_groups(
    members: list[np.ndarray], names: list, groups: np.ndarray, share: float, seed: int
) -> tuple[list[np.ndarray], np.ndarray]:
    """The same, for that share of the groups: at least one of them, and never all.

    They are drawn without regard to their sizes and labels, on which the lower bound rests.
    """
    all_rows = np.sort(np.concatenate(members))
    distinct = np.unique(groups[all_rows])
    if len(distinct) < 2:
        raise ValueError("holdout needs at least two groups, but all the points are in one")
    count = min(max(round(share * len(distinct)), 1), len(distinct) - 1)
    held_groups = np.random.default_rng(seed).permutation(distinct)[:count]
    is_held = np.isin(groups, held_groups)
    staying = [rows[~is_held[rows]] for rows in members]
    for name, rows in zip(names, staying, strict=True):
        if not len(rows):
            raise ValueError(
                f"the groups that are held out have every point of class {name!r}; give a smaller "
                "holdout or another seed, or data in which that class has more groups"
            )
    return staying, all_rows[is_held[all_rows]]


def wild_rows(points: np.ndarray, members: list[np.ndarray], allowance: int) -> np.ndarray:
    """The rows with a cell such as a fill value, which would swamp every scale.

    If they would take over half of the `allowance`, they are taken for real data, and none goes.
    """
    no_rows = np.zeros(0, np.int64)
    if not allowance:
        return no_rows
    sample = np.concatenate([rows[:: math.ceil(len(rows) / _SPREAD_SAMPLE)] for rows in members])
    low, high = np.quantile(points[sample], [0.05, 0.95], axis=0, method="nearest")
    spread = high - low

    by_class = [no_rows]
    for rows in members:
        if len(rows) <= 2:  # the median cannot tell which of two points is the wild one
            continue
        distances = np.abs(points[rows] - np.median(points[rows], axis=0))
        is_far = distances > _WILD_DISTANCE * spread
        is_wild = is_far[:, spread > 0].any(axis=1)
        if 2 * is_wild.sum() <= len(rows):  # no class may lose more
            by_class.append(rows[is_wild])
    wild = np.concatenate(by_class)
    return wild if len(wild) <= math.ceil(allowance / 2) else no_rows


def standardise(
    points: np.ndarray, members: list[np.ndarray], weights: np.ndarray, scale: bool
) -> StandardisedClasses:
    """Centre the columns, and with `scale` divide each by its weighted standard deviation."""
    low = np.min([points[rows].min(axis=0) for rows in members], axis=0)
    high = np.max([points[rows].max(axis=0) for rows in members], axis=0)
    spans = high - low
    # The middle of the range is exact where a column is constant, which a mean is not.
    offset = (low + high) / 2
    classes = [points[rows] - offset for rows in members]
    if not scale:
        return StandardisedClasses(classes, offset, None, spans)

    units = _column_units(classes, [weights[rows] for rows in members], offset, spans)
    for class_points in classes:
        class_points /= units  # in place, since the data may take a gigabyte
    return StandardisedClasses(classes, offset, units, spans / units)


def _column_units(
    classes: list[np.ndarray], weights: list[np.ndarray], offset: np.ndarray, spans: np.ndarray
) -> np.ndarray:
    """Each column's standard deviation. One that varies only by rounding is not blown up."""
    rounding = np.maximum(2**-48 * np.abs(offset), 1e-290)
    varies = spans > rounding
    total = sum(of_class.sum() for of_class in weights)
    weighted = list(zip(weights, classes, strict=True))
    mean = sum(of_class @ points for of_class, points in weighted) / total
    # In units of the span, no square overflows or underflows.
    spans = np.where(varies, spans, 1)
    variance = sum(of_class @ np.square((points - mean) / spans) for of_class, points in weighted)
    variance /= total
    return np.where(varies, spans * np.sqrt(variance), np.maximum(np.abs(offset), 1))
