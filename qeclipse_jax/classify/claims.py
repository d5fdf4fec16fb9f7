"""What a certificate holds, and how it encodes and labels points.

`verify.py`, `wording.py` and `holdout.py` read this much of one. `certificate.py` builds on them,
and describes every field.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from . import packing
from .classifier import PairwiseClassifier
from .guarantee import sure_radii
from .points import check_unmasked, checked_points, column_names


@dataclass(frozen=True, eq=False, repr=False)
class Claims:
    labels: np.ndarray
    model: str
    phi: np.ndarray
    dither: np.ndarray
    delta: float | None
    offset: np.ndarray
    margins: np.ndarray
    duals: np.ndarray
    thresholds: np.ndarray
    bits: int | None
    code_range: np.ndarray
    failures: tuple[Any, ...]
    table: pd.DataFrame | None
    holdout: Any
    columns: tuple[str, ...] | None
    centers: np.ndarray
    axes: np.ndarray
    learned: bool
    seed: int
    fingerprint: str
    ensemble: str = "gaussian"
    scale: np.ndarray | None = None
    budget: int | None = None
    outliers: float = 0.0
    left_out: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    needed: int | None = None
    noise: float = 0.0
    weight_bits: int | None = None
    phi_integers: np.ndarray | None = None
    phi_scales: np.ndarray | None = None
    lost: np.ndarray | None = None
    would_lose: np.ndarray | None = None
    class_sizes: np.ndarray | None = None
    zero_weight_rows: np.ndarray | None = None

    @property
    def certified(self) -> bool:
        """Whether `classify` is right on every point within `noise` of every modelled set."""
        return not self.failures

    @property
    def m(self) -> int:
        """The number of rows of `phi`."""
        return len(self.phi)

    @property
    def max_delta(self) -> float:
        """The smallest margin. Every δ below it is safe for this Φ, whatever the dither."""
        return float(np.nanmin(self.margins))

    def encode(self, x: Any) -> np.ndarray:
        """Turn points into their integer codes.

        Args:
            x: Points of shape (N, n), or one of shape (n,). The columns of a DataFrame are matched
                by name, if the certificate has names.

        Returns:
            The int64 codes, of shape (N, m) or (m,), clipped to `code_range`.
        """
        if np.ndim(x) == 1:
            return self.encode(_batch_of_one(x))[0]
        first, last = self.code_range
        return self._unclipped_codes(self._checked_points(x)).clip(first, last)

    def predict(self, codes: Any) -> Any:
        """Name the class that wins the most pairwise tests.

        It agrees with `classify` wherever that gives an answer, and it never declines. Of classes
        with equal wins, it takes the one whose worst defeat is the narrowest.

        Args:
            codes: What `encode` returns, of shape (N, m) or (m,).

        Returns:
            An array of N labels, or one label.
        """
        codes = self._checked_codes(codes)
        winners, _ = self._winners(np.atleast_2d(codes))
        return self.labels[winners if codes.ndim == 2 else winners[0]]

    def scores(self, codes: Any) -> np.ndarray:
        """Score each class from the codes. `predict` names the first class with the highest score.

        A score is the number of tests that the class wins, plus a fraction between −1/2 and 1/2
        that grows with its least lead. It is no probability.

        Args:
            codes: What `encode` returns, of shape (N, m) or (m,).

        Returns:
            The scores, of shape (N, K) or (K,).
        """
        codes = self._checked_codes(codes)
        scores = self._classifier().class_scores(np.atleast_2d(codes))
        return scores if codes.ndim == 2 else scores[0]

    def radius(self, x: Any) -> Any:
        """Prove how far each point may move before the label that `predict` gives it can change.

        It holds for any point, certified or not, and allows for rounding. It is a lower bound, so
        the label may last further. It does not say that the label is right.

        Args:
            x: Points, as for `encode`.

        Returns:
            An array of N Euclidean distances, or one. They are in the scaled columns if there is a
            `scale`.
        """
        if np.ndim(x) == 1:
            return self.radius(_batch_of_one(x))[0]
        points = self._checked_points(x)
        classifier = self._classifier()
        winners, _ = classifier.vote(self.encode(points))
        radii = np.zeros(len(points))
        for own in np.unique(winners):
            rows = np.flatnonzero(winners == own)
            for batch in classifier.batches(len(rows)):
                standardised = self._standardised(points[rows[batch]])
                radii[rows[batch]] = sure_radii(classifier, own, standardised)
        return radii

    def classify(self, codes: Any, unknown: Any = None) -> Any:
        """Name the class that wins all of its pairwise tests, if there is one.

        The two classes of a pair that failed are never named.

        Args:
            codes: What `encode` returns, of shape (N, m) or (m,).
            unknown: The answer where no class can be named.

        Returns:
            An array of N labels, or one label. It is an array of objects if it has to hold an
            `unknown` of another type than the labels.
        """
        codes = self._checked_codes(codes)
        if codes.ndim == 1:
            return self.classify(codes[None], unknown)[0]
        winners, is_unanimous = self._winners(codes)
        if is_unanimous.all():
            return self.labels[winners]
        answers = _with_unknown_last(self.labels, unknown)
        return answers[np.where(is_unanimous, winners, -1)]

    def pack(self, codes: Any) -> np.ndarray:
        """Pack each point's codes into a signature of `bits` bits.

        Args:
            codes: What `encode` returns, of shape (N, m) or (m,).

        Returns:
            A uint8 array with ceil(bits/8) bytes for each point.
        """
        codes = self._checked_codes(codes)
        packed = packing.pack(np.atleast_2d(codes), self.code_range)
        return packed if codes.ndim == 2 else packed[0]

    def unpack(self, packed: Any) -> np.ndarray:
        """Recover the codes from signatures.

        Args:
            packed: What `pack` returns. One signature may also come as `bytes`.

        Returns:
            The codes that `pack` was given.
        """
        self._checked_delta()
        return packing.unpack(packed, self.code_range)

    def _checked_delta(self) -> float:
        if self.delta is None:
            raise ValueError("no pair is separated, so there is no delta to encode with")
        return self.delta

    def _classifier(self) -> PairwiseClassifier:
        return PairwiseClassifier(
            phi=self.phi,
            dither=self.dither,
            delta=self._checked_delta(),
            code_range=self.code_range,
            duals=self.duals,
            thresholds=self.thresholds,
        )

    def _checked_points(self, x: Any) -> np.ndarray:
        if self.columns:
            has_a_known_name = not set(self.columns).isdisjoint(getattr(x, "columns", ()))
            if column_names(x) or has_a_known_name:
                x = _columns_by_name(x, self.columns)
        points = checked_points(x)
        if points.shape[1] != len(self.offset):
            raise ValueError(f"x has {points.shape[1]} features, not {len(self.offset)}")
        return points

    def _checked_codes(self, codes: Any) -> np.ndarray:
        self._checked_delta()
        check_unmasked("codes", codes)
        codes = np.asarray(codes)
        if codes.ndim not in (1, 2) or codes.shape[-1] != self.m or codes.dtype.kind not in "iu":
            raise ValueError(
                f"codes must be {self.m} integers for each point, as `encode` returns them; got "
                f"{codes.dtype} of shape {codes.shape}"
            )
        return codes

    def _standardised(self, points: np.ndarray) -> np.ndarray:
        """In the coordinates on which `phi` acts."""
        centred = points - self.offset
        return centred if self.scale is None else centred / self.scale

    def _unclipped_codes(self, points: np.ndarray) -> np.ndarray:
        classifier = self._classifier()
        with np.errstate(over="ignore"):  # the classifier refuses such a point by its row
            points = self._standardised(points)
        return classifier.unclipped_codes(points)

    def _winners(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class with the most wins, and whether it wins all its tests, each one certified."""
        classifier = self._classifier()
        winners, wins_all = classifier.vote(codes)
        certified_tests = classifier.quantiser.separates(self.margins).sum(axis=1)
        has_no_failure = certified_tests == len(self.labels) - 1
        return winners, wins_all & has_no_failure[winners]


def _batch_of_one(point: Any) -> Any:
    return point.to_frame().T if isinstance(point, pd.Series) else [point]


def _columns_by_name(frame: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    for name in names:
        if name not in frame.columns:
            raise ValueError(f"x lacks the column {name!r}")
    return frame[list(names)]


def _with_unknown_last(labels: np.ndarray, unknown: Any) -> np.ndarray:
    """The labels and then `unknown`, in an array that changes the type of neither."""
    label_type = type(labels.item(0))
    unknown_type = type(unknown.item() if isinstance(unknown, np.generic) else unknown)
    if unknown_type is label_type:
        plain = np.append(labels, unknown)
        if type(plain.item(0)) is label_type:  # uint64 labels and −1 would become floats
            return plain
    objects = np.array([*labels.tolist(), None], object)
    objects[-1] = unknown  # set apart, or NumPy would unpack a tuple
    return objects
