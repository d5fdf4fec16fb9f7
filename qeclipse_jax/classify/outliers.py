"""Which points to leave out, so that the rest of every two classes come apart.

Finding the fewest is NP-hard. Likely culprits go first, and then each that can is put back.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from .bodies import Body, enclose
from .training import hyperplanes

Kept = list[np.ndarray]  # for each class, a mask of its points
Apart = Callable[[tuple[int, int], Body, Body], bool]
_WILD = 1000  # times the span of a column's middle 90%, from its class's median
_TRIES = 2**12  # divided by the rows of a solve: how many points it tries to put back


def count_out(kept: Kept) -> int:
    return sum(int((~mask).sum()) for mask in kept)


def bodies_of(classes: Sequence[np.ndarray], kept: Kept, model: str) -> list[Body]:
    parts = zip(classes, kept, strict=True)
    return [enclose(points if mask.all() else points[mask], model) for points, mask in parts]


def wild_rows(points: np.ndarray, members: list[np.ndarray], allowed: int) -> np.ndarray:
    """Those with a cell such as a fill value, which would swamp every scale, if they are few."""
    found = [np.zeros(0, np.int64)]
    if allowed:
        sample = np.concatenate([rows[:: -(-len(rows) // 1000)] for rows in members])
        spread = np.ptp(np.quantile(points[sample], [0.05, 0.95], axis=0, method="nearest"), axis=0)
        for rows in (rows for rows in members if len(rows) > 2):
            far = np.abs(points[rows] - np.median(points[rows], axis=0)) > _WILD * spread
            wild = far[:, spread > 0].any(axis=1)
            found.append(rows[wild & ~wild.all()])
    return np.concatenate(found) if sum(map(len, found)) <= (allowed + 1) // 2 else found[0]


def _on_their_sides(a: np.ndarray, b: np.ndarray, delta: float) -> Kept:
    """The most points, and some of each class, that a slab of width δ was found to split."""
    best = [np.arange(len(a)) < 1, np.arange(len(b)) < 1]
    for (normal,), _ in hyperplanes([a, b], delta):
        first, second = a @ normal, b @ normal
        width = delta * np.abs(normal).sum() + 1e-6 * np.ptp(np.append(first, second))
        # With each point of b in turn as the highest that stays.
        tops = np.sort(second)
        above = len(a) - np.searchsorted(np.sort(first), tops + width, "right")
        top = tops[np.argmax((above + np.searchsorted(tops, tops, "right")) * (above > 0))]
        kept = [first > top + width, second <= top]
        if kept[0].any() and count_out(kept) < count_out(best):
            best = kept
    return best


def _innermost(pair: list[np.ndarray], model: str, apart: Callable[[Kept], bool]) -> Kept:
    """Peel both classes from the outside, in the model's own measure, until they come apart."""
    depths = []
    for points in pair:
        offsets = points - np.median(points, axis=0)
        if model == "ellipsoid":
            offsets = np.linalg.svd(offsets / (np.ptp(points, axis=0) + 1e-300), False)[0]
        distances = np.linalg.norm(offsets, axis=1)
        depths.append(distances / (np.median(distances) or 1))
    levels = np.unique(np.concatenate(depths))[::-1]

    def within(level: float) -> Kept:
        return [depth <= max(level, depth.min()) for depth in depths]

    first = bisect_left(levels, True, hi=len(levels) - 1, key=lambda level: apart(within(level)))
    return within(levels[first])


def fewest(
    classes: Sequence[np.ndarray],
    model: str,
    apart: Apart,
    phi: np.ndarray | None = None,
    delta: float = 0,
) -> Kept | None:
    """None if no way was found. `apart` asks for a margin over δ under `phi`, or any at all."""
    kept = [np.ones(len(points), bool) for points in classes]
    bodies, troubled = bodies_of(classes, kept, model), set()

    def keep(own: int, mask: np.ndarray) -> None:
        kept[own], bodies[own] = mask, enclose(classes[own][mask], model)

    def part(pair: tuple[int, int]) -> None:
        points = [bodies[own].points for own in pair]
        if model == "hull":
            a, b = points if phi is None else (own @ phi.T for own in points)
            masks = _on_their_sides(a, b, delta)
        else:
            masks = _innermost(points, model, lambda to: apart(pair, *bodies_of(points, to, model)))
        for own, mask in zip(pair, masks, strict=True):
            keep(own, np.isin(np.arange(len(kept[own])), np.flatnonzero(kept[own])[mask]))

    def holds(pair: tuple[int, int]) -> bool:
        return apart(pair, bodies[pair[0]], bodies[pair[1]])

    pairs = list(combinations(range(len(classes)), 2))
    for pair in pairs:
        if not holds(pair):
            troubled.add(pair)
            part(pair)
            if not holds(pair):
                return None

    out = [(own, row) for own, mask in enumerate(kept) for row in np.flatnonzero(~mask)]
    rows = classes[0].shape[1] if phi is None else len(phi)
    for own, row in out[:: max(-(-len(out) * max(rows, 32) // _TRIES), 1)]:
        before = kept[own], bodies[own]
        keep(own, kept[own] | (np.arange(len(kept[own])) == row))
        # A hull only shrinks as points go, but a ball or an ellipsoid also moves.
        if not all(holds(pair) for pair in (troubled if model == "hull" else pairs) if own in pair):
            kept[own], bodies[own] = before
    return kept
