"""Spend a budget of bits on accuracy, and give some up only to keep within the outliers allowed.

A pair's test is a hyperplane, so the sign of one row reads it exactly. Where the budget has a bit
for every pair, that is the embedding. Otherwise the pairs share a few rows of several bits.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .bodies import Body, enclose
from .outliers import Kept, bodies_of, count_out, fewest
from .rule import Rule
from .splits import separator
from .survey import solved
from .training import hyperplanes, shared_rows

MOST_WIDTH = 24  # bits of one row
_WIDTH = 4  # that a shared row aims at
_THINNEST = 1e-9  # δ for rows of one bit, as a share of the data's width


class Purchase(NamedTuple):
    rule: Rule
    kept: Kept | None  # None if the tests cannot be made sure within the allowance
    needed: int | None  # the fewest points whose leaving out was found to do


def _widths(bits: int, m: int | None, n: int, most: int) -> np.ndarray:
    m = m or min(max(bits // _WIDTH, min(bits // 2, 3), 1), n, most)
    return np.minimum((bits + np.arange(m)[::-1]) // m, MOST_WIDTH)


def _signs(normals: np.ndarray, constants: np.ndarray, bodies: Sequence[Body]) -> Rule:
    """One bit for each pair. An edge moves into the gap between its two bodies, if there is one."""
    lengths = np.linalg.norm(normals, axis=1) / normals.shape[1] ** 0.5
    lengths[lengths == 0] = 1
    phi, edges = normals / lengths[:, None], -constants / lengths
    extents = np.array([body.extent(phi) for body in bodies])
    (a, b), rows = np.triu_indices(len(bodies), 1), np.arange(len(phi))
    low, high = extents[a, 0, rows], extents[b, 1, rows]
    quarter = (low - high) / 4
    edges = np.where(quarter > 0, edges.clip(high + quarter, low - quarter), edges)
    delta = _THINNEST * float(np.ptp(extents, axis=(0, 1)).max()) or 1.0
    return Rule.of(phi, delta - edges, delta, np.ones(len(phi), int), np.eye(len(phi)), edges)


def _widened(rule: Rule, bodies: list[Body]) -> Rule:
    """Rows of one bit have the same codes for any δ. Take one that the margins make natural."""
    margins = rule.margins(bodies)
    if not (margins > 0).any():
        return rule
    delta = max(float(margins[margins > 0].min()) / 2, rule.delta)
    return rule._replace(dither=rule.dither + (delta - rule.delta), delta=delta)


def _bent(normal: np.ndarray, a: Body, b: Body, largest: int) -> np.ndarray:
    """Turned towards one that splits the bodies, no further than it takes."""

    def gaps(normals: np.ndarray) -> np.ndarray:
        (low, top), (bottom, high) = a.extent(normals), b.extent(normals)
        return (low - high) / np.maximum(np.abs(top - bottom), 1e-300)

    if gaps(normal[None])[0] > 1e3 * _THINNEST or (other := separator(a, b, largest)[1]) is None:
        return normal
    shares = np.append(1 / (1 + 2.0 ** np.linspace(12, -24, 73)), 1)[:, None]
    blends = (1 - shares) * normal / (np.linalg.norm(normal) or 1)
    blends += shares * other / np.linalg.norm(other)
    found = gaps(blends)
    return blends[np.argmax(found >= min(found.max(), 1e-2) / 4)]


def _retested(rule: Rule, bodies: list[Body], largest: int) -> Rule:
    """With the solver's test for each pair that has no sure one, where that has room enough."""
    duals, thresholds = rule.duals.copy(), rule.thresholds.copy()
    images = [body.under(rule.phi) for body in bodies]
    for a, b in np.argwhere(np.triu(rule.margins(bodies) == 0)):
        test = solved(rule.phi, [bodies[a], bodies[b]], [images[a], images[b]], largest)
        if test.margin > rule.delta:
            duals[a, b], duals[b, a] = test.dual, -test.dual
            thresholds[a, b], thresholds[b, a] = test.threshold, -test.threshold
    return rule._replace(duals=duals, thresholds=thresholds)


def _kept(rule: Rule, classes: Sequence[np.ndarray], model: str) -> Kept | None:
    """The points that this rule can certify."""
    kept = [rule.covers(own, points) for own, points in enumerate(classes)]
    if not all(mask.any() for mask in kept):
        return None
    if model == "hull":
        return kept

    def apart(pair: tuple[int, int], a: Body, b: Body) -> bool:
        return bool(rule.wins(pair[0], a)[pair[1]] and rule.wins(pair[1], b)[pair[0]])

    return fewest(classes, model, apart)


def spend(
    classes: Sequence[np.ndarray],
    model: str,
    bits: int,
    m: int | None,
    most_rows: int,
    allowed: int,
    seed: int,
) -> Purchase:
    """The most accurate rule that leaves out at most `allowed` points, or else the most of all."""
    pairs, largest = list(combinations(range(len(classes)), 2)), max(map(len, classes))
    signs = len(pairs) <= min(bits, most_rows) and m in (None, len(pairs))

    def rules() -> Iterator[Rule]:
        if not signs:
            widths, shared = _widths(bits, m, classes[0].shape[1], most_rows), []
            for rule in shared_rows(classes, widths, seed):
                shared.append(rule)
                yield rule
            yield _retested(shared[0], [enclose(points, model) for points in classes], largest)
            return
        fits, hulls = [], list(map(Body, classes))
        for fit in hyperplanes(classes):
            fits.append(fit)
            yield _signs(*fit, hulls)
        # No descent finds a hair's breadth between two classes, but the solver does.
        normals, constants = fits[0]
        if kept := disjoint_part(classes, model, allowed):
            bodies = bodies_of(classes, kept, model)
            parts = zip(normals, pairs, strict=True)
            bent = [_bent(normal, bodies[a], bodies[b], largest) for normal, (a, b) in parts]
            yield _signs(np.array(bent), constants, bodies)

    first, counts = None, []
    for rule in rules():
        first = first or rule
        if kept := _kept(rule, classes, model):
            counts.append(count_out(kept))
            if counts[-1] <= allowed:
                rule = _widened(rule, bodies_of(classes, kept, model)) if signs else rule
                return Purchase(rule, kept, None)
    assert first
    return Purchase(first, None, min(counts, default=None))


def disjoint_part(classes: Sequence[np.ndarray], model: str, allowed: int) -> Kept | None:
    """The points to keep so that no two classes overlap. With none `allowed` out, all of them."""
    if not allowed:
        return [np.ones(len(points), bool) for points in classes]
    largest = max(map(len, classes))
    return fewest(classes, model, lambda _, a, b: separator(a, b, largest)[0] is not False)
