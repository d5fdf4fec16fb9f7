"""A one-against-one linear classifier that reads only codes.

A point x has the image y = Φx, and the quantiser gives each row of y a code. The decoder takes the
middle ŷ of that code's cell in place of y. Each ordered pair of classes (a, b) then has a test:

    a beats b  if  duals[a, b]·ŷ > thresholds[a, b].

The test of (b, a) is that of (a, b) with both signs changed. `guarantee.py` says when a test is
sure to be right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..sensors.quantisers.converter import Converter
from .class_sets import ClassSet, ValueRange, joint_extent, row_norms

_LARGEST_CODE = 2**62  # so that the difference of two codes hardly ever overflows an int64
_SCORES_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class PairwiseClassifier:
    """What it takes to encode a point and to name its class. `Certificate` has the same fields.

    Attributes:
        phi, dither, delta: the embedding, of m rows.
        code_range: (2, m), the lowest and the highest code, to which each row's codes are clipped.
        duals: (classes, classes, m), each of ℓ₁ norm 1, or else zero.
        thresholds: (classes, classes).
    """

    phi: np.ndarray
    dither: np.ndarray
    delta: float
    code_range: np.ndarray
    duals: np.ndarray
    thresholds: np.ndarray

    @classmethod
    def from_pairs(
        cls,
        phi: np.ndarray,
        dither: np.ndarray,
        delta: float,
        row_bits: np.ndarray,
        duals: np.ndarray,
        thresholds: np.ndarray,
    ) -> "PairwiseClassifier":
        """From a test of any scale for each pair a < b. Row i has 2^row_bits[i] codes, from 0."""
        norms = np.abs(duals).sum(axis=1)
        norms[norms == 0] = 1
        return cls(
            phi=phi,
            dither=dither,
            delta=delta,
            code_range=np.stack([np.zeros_like(row_bits), 2**row_bits - 1]),
            duals=antisymmetric(duals / norms[:, None]),
            thresholds=antisymmetric(thresholds / norms),
        )

    @property
    def class_count(self) -> int:
        return len(self.thresholds)

    @cached_property
    def row_norms(self) -> np.ndarray:
        return row_norms(self.phi)

    @property
    def quantiser(self) -> Converter:
        """It has no range of its own, since `code_range` differs from row to row."""
        return uniform_cells(self.dither, self.delta)

    @property
    def unclipped_images(self) -> ValueRange:
        """For each row, the images whose codes lie in `code_range` without clipping."""
        first, last = self.code_range
        bottom, _ = self.quantiser.partition.edges_of(first)
        _, top = self.quantiser.partition.edges_of(last)
        return ValueRange(self.delta * bottom - self.dither, self.delta * top - self.dither)

    def unclipped_codes(self, points: np.ndarray) -> np.ndarray:
        """The int64 codes (count, m). Those of a point do not depend on the rest of its batch."""
        with np.errstate(over="ignore", invalid="ignore"):
            images = points @ self.phi.T
            term_sizes = np.abs(points) @ np.abs(self.phi).T
            too_far = np.flatnonzero(~(term_sizes / self.delta < 1e300).all(axis=1))
        if len(too_far):
            raise ValueError(f"row {too_far[0]} of x lies too far from the data to encode")

        # A product's order of summing depends on the batch, so sums near an edge are redone.
        is_doubtful = self.quantiser.near_an_edge(images, term_sizes, self.phi.shape[1])
        for point, row in np.argwhere(is_doubtful):
            images[point, row] = math.fsum(points[point] * self.phi[row])
        return _as_integers(self.quantiser.codes(images))

    def vote(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `codes`, the class with the highest score, and whether it wins all."""
        winners = np.zeros(len(codes), int)
        wins_all = np.zeros(len(codes), bool)
        for batch in self.batches(len(codes)):
            scores = self.class_scores(codes[batch])
            winners[batch] = scores.argmax(axis=1)
            wins_all[batch] = np.round(scores.max(axis=1)) == self.class_count - 1
        return winners, wins_all

    def class_scores(self, codes: np.ndarray) -> np.ndarray:
        """For each point and class, the tests that it wins, plus a fraction within ±1/2.

        The fraction grows with the class's least lead. So of classes with equal wins, the one whose
        worst defeat is the narrowest scores highest.
        """
        wins, worst_leads = self._wins_and_worst_leads(codes)
        # Without this, leads of many cells would all give the same fraction.
        compressed = np.arcsinh(worst_leads.clip(-_LARGEST_CODE, _LARGEST_CODE))
        return wins + compressed / (1 + np.abs(compressed)) / 2

    def batches(self, count: int) -> list[slice]:
        """Slices of so many points, whose codes and scores take little memory."""
        size = max(_SCORES_AT_ONCE // max(len(self.phi), self.class_count), 1)
        return [slice(start, start + size) for start in range(0, count, size)]

    def _wins_and_worst_leads(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each point and class, how many tests it wins, and its least lead in units of δ."""
        middles = self.quantiser.middle(codes)
        wins = np.zeros((len(codes), self.class_count))
        worst_leads = np.zeros((len(codes), self.class_count))
        for own in range(self.class_count):
            leads = middles @ self.duals[own].T - self.thresholds[own]
            leads = np.delete(leads, own, axis=1)
            wins[:, own] = (leads > 0).sum(axis=1)
            # Rounded, so that equal defeats stay equal in any order of summing.
            worst_leads[:, own] = np.round(leads.min(axis=1) / self.delta, 3)
        return wins, worst_leads


def uniform_cells(dither: np.ndarray, delta: float) -> Converter:
    """The quantiser of every certificate: uniform, and with no end."""
    return Converter(dither, delta)


def codes_spanned(sets: Sequence[ClassSet], phi: np.ndarray, quantiser: Converter) -> np.ndarray:
    """(2, m): each row's lowest and highest code over all the sets."""
    return _as_integers(quantiser.codes(np.stack(joint_extent(sets, phi))))


def _as_integers(codes: np.ndarray) -> np.ndarray:
    return codes.clip(-_LARGEST_CODE, _LARGEST_CODE).astype(np.int64)


def antisymmetric(by_pair: np.ndarray) -> np.ndarray:
    """From a value for each pair a < b, in order, the array with it at (a, b) and −it at (b, a)."""
    class_count = math.isqrt(2 * len(by_pair)) + 1  # K classes have K(K − 1)/2 pairs
    upper = np.zeros((class_count, class_count, *by_pair.shape[1:]))
    upper[np.triu_indices(class_count, 1)] = by_pair
    return upper - upper.swapaxes(0, 1)
