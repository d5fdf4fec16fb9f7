"""Rows with a finite range, and a test for each pair of classes: what a budget of bits buys.

A clipped code stands for its cell's middle, which is at least min(y, the range's top) − δ/2, and at
most max(y, its bottom) + δ/2. So a test's score has a lower bound that is concave in the point, and
the least of that over a hull is at one of its points.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .bodies import Body, rounding


def mirrored(pairs: np.ndarray) -> np.ndarray:
    """From a value for each pair a < b, in order, the array with it at (a, b) and −it at (b, a)."""
    count = math.isqrt(2 * len(pairs)) + 1
    full = np.zeros((count, count, *pairs.shape[1:]))
    full[np.triu_indices(count, 1)] = pairs
    return full - full.swapaxes(0, 1)


class Rule(NamedTuple):
    """Its fields are a certificate's."""

    phi: np.ndarray
    dither: np.ndarray
    delta: float
    code_range: np.ndarray
    duals: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def of(
        cls,
        phi: np.ndarray,
        dither: np.ndarray,
        delta: float,
        widths: np.ndarray,
        duals: np.ndarray,
        thresholds: np.ndarray,
    ) -> "Rule":
        """With codes from 0, and the tests given once for each pair."""
        sizes = np.abs(duals).sum(axis=1)
        sizes[sizes == 0] = 1
        tests = mirrored(duals / sizes[:, None]), mirrored(thresholds / sizes)
        return cls(phi, dither, delta, np.stack([0 * widths, 2**widths - 1]), *tests)

    @classmethod
    def within(cls, cert: Any) -> "Rule":
        return cls(*(getattr(cert, name) for name in cls._fields))

    def allowance(self, own: int, sizes: np.ndarray) -> np.ndarray:
        return rounding(self.duals[own], self.phi, sizes, np.abs(self.dither) + self.delta)

    def _ends(self) -> np.ndarray:
        return self.delta * (self.code_range + np.array([[0], [1]])) - self.dither

    def _capped(self, own: int, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The least of each test's sum, for images from `low` to `high` that are then clipped."""
        (bottom, top), duals = self._ends(), self.duals[own].T
        return low.clip(max=top) @ duals.clip(min=0) + high.clip(min=bottom) @ duals.clip(max=0)

    def _wins(self, own: int, least: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        blur = self.delta / 2 * np.abs(self.duals[own]).sum(axis=1) + self.allowance(own, sizes)
        return (least - self.thresholds[own] > blur) | (np.arange(len(blur)) == own)

    def covers(self, own: int, points: np.ndarray) -> np.ndarray:
        """Which points of class `own` win all its tests, with room for any more rounding."""
        images = points @ self.phi.T
        sizes = 8 * Body(points).sizes()
        return np.asarray(self._wins(own, self._capped(own, images, images), sizes).all(axis=1))

    def wins(self, own: int, body: Body) -> np.ndarray:
        """For each other class, whether every point of this body is sure to beat it."""
        if body.center is None:
            images = body.points @ self.phi.T
            least = self._capped(own, images, images).min(axis=0, initial=np.inf)
            return self._wins(own, least, body.sizes())
        # Either every row is at its worst, or the whole body loses the most that clipping can take.
        (low, high), (bottom, top), duals = body.extent(self.phi), self._ends(), self.duals[own]
        clipped = duals.clip(min=0) @ (high - top).clip(min=0)
        clipped -= duals.clip(max=0) @ (bottom - low).clip(min=0)
        least = np.maximum(self._capped(own, low, high), body.extent(duals @ self.phi)[0] - clipped)
        return self._wins(own, least, body.sizes())

    def margins(self, bodies: list[Body]) -> np.ndarray:
        """Lower bounds, which are 0 for a pair whose test is not sure."""
        room = np.zeros(self.thresholds.shape)
        for own, body in enumerate(bodies):
            least = body.extent(self.duals[own] @ self.phi)[0] - self.thresholds[own]
            room[own] = (least - 4 * self.allowance(own, body.sizes())) * self.wins(own, body)
        margins = 2 * np.minimum(room, room.T)
        margins[margins <= self.delta] = 0
        np.fill_diagonal(margins, np.nan)
        return margins
