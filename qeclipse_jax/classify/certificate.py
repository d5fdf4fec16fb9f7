"""A certificate: an embedding, a test for each pair of classes, and what is proven of them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..io.certificate import read_fields, write_certificate
from ..io.points import checked_points, column_names
from . import packing
from .classifier import PairwiseClassifier
from .guarantee import sure_radii
from .inputs import checked_labels
from .verify import claims_hold
from .wording import in_words


@dataclass(frozen=True)
class Failure:
    """Two classes whose margin does not exceed δ, so that their codes may not tell them apart.

    Attributes:
        pair: The labels of the two classes.
        margin: The lower bound on their margin that was reached. It is 0 if there is none.
        more_rows_help: True if their sets are apart, or come apart within the outliers allowed.
            False if they overlap or touch and no point may be left out, so that no embedding can
            separate them. None if neither was shown.
    """

    pair: tuple[Any, Any]
    margin: float
    more_rows_help: bool | None


@dataclass(frozen=True, eq=False)
class Holdout:
    """How a certificate did on points that its fit never saw. No figure here is weighted.

    The last five fields are None in a result of a release before 0.3.0.

    Attributes:
        rows: The rows of the data that were held out, counted from 0.
        accuracy: The share of them to which `classify` gave their own label.
        unclassified: How many got no label from `classify`. They count as errors.
        predict_accuracy: The share to which `predict` gave their own label.
        low: A 95% lower bound for `predict` on new data. Without groups, it bounds the accuracy on
            new points, with the classes mixed as in the held-out rows, if rows are independent.
            With groups, it bounds the expected accuracy within a new group, if groups are
            independent. Each group then counts once, whatever its size.
        recall: For each class, in the order of `labels`, the share of its held-out points that
            `predict` got right. It is NaN for a class with none.
        groups: For each held-out row, its group, numbered from 0. It is None without groups.
        group_accuracy: The mean over those groups of the accuracy of `predict` within each, which
            estimates what `low` bounds. It is None without groups.
    """

    rows: np.ndarray = field(repr=False)
    accuracy: float
    unclassified: int
    predict_accuracy: float | None = None
    low: float | None = None
    recall: np.ndarray | None = None
    groups: np.ndarray | None = field(default=None, repr=False)
    group_accuracy: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """The answer of `certify`: an embedding, and a classifier that reads only its codes.

    A point x has the codes floor((phi·z + dither)/delta), clipped to `code_range`, where
    z = (x − offset)/scale. If the result is `certified`, the codes give the right label to every
    point within `noise` of a class's modelled set. For any other point, `radius` proves how far its
    label is stable, and `holdout` says how often such labels were right.
    Printing a certificate gives the verdict in words. Below, K is the number of classes.

    Attributes:
        labels: The K classes, sorted. They index the arrays below.
        model: The set that models a class: "hull", "ball" or "ellipsoid".
        phi: The matrix Φ, of shape (m, n).
        dither: What is added to each row before it is quantised, of shape (m,).
        delta: The width δ of a cell. It is None if none was given and no pair is separated.
        offset: What is subtracted from a point first, of shape (n,).
        margins: A lower bound on each pair's margin, of shape (K, K), with NaN on the diagonal.
        duals: The weights of each pair's test, of shape (K, K, m). Class a beats class b where
            `duals[a, b] @ y > thresholds[a, b]`, for the middles y of the codes' cells.
        thresholds: The threshold of each pair's test, of shape (K, K).
        bits: What a signature takes, with a field of fixed width for each row. It is None if
            `delta` is.
        code_range: Each row's lowest and highest code, of shape (2, m). Without a `budget`, they
            are those of the modelled sets.
        failures: The pairs whose margin does not exceed `delta`.
        table: The m, delta and bits that a search for the fewest bits tried, or else None.
        holdout: The accuracy on the points that were held out, or None if none were.
        columns: The names of the features, if they came with any.
        centers: The centre of each class's ball or ellipsoid, in the coordinates z, of shape
            (K, n). It is empty for hulls.
        axes: Each ball's radius, of shape (K,), or each ellipsoid's axes, of shape (K, n, k). It
            is empty for hulls.
        learned: Whether `phi` was fitted to the classes, and not drawn.
        seed: The seed that `certify` was given.
        fingerprint: A digest of the points, by which `verify` knows the data of the fit.
        ensemble: The law from which `phi` was drawn, unless it was `learned`.
        scale: What each column is divided by after `offset` is subtracted, or None if the columns
            are not scaled. Margins, centres and axes are in the scaled units.
        budget: The `bits` that were asked for, or else None. A search for the fewest bits that ends
            on rows of one bit gives their number here.
        outliers: The largest share of the points that could be left out of the sets.
        left_out: The rows of the data that were left out, counted from 0.
        needed: Where `outliers` is too small, a number of points whose leaving out is enough, if
            one was found. Otherwise None.
        noise: The guarantee covers every point within this Euclidean distance of a class's set, in
            the coordinates z. The margins and `code_range` are those of the sets so widened.
        weight_bits: The width of the integers in `phi_integers`, or None if Φ was not rounded.
        phi_integers: Integers of shape (m, n), or None. `phi` is exactly
            `phi_scales[:, None] * phi_integers`.
        phi_scales: The scale of each row, of shape (m,), or None.
        lost: How many points each class has in `left_out`, of shape (K,). It is None if no point
            was left out, and in a result of a release before 0.3.0.
        would_lose: If every choice of outliers that was found takes over half of some class, what
            each class would lose by the smallest, of shape (K,). Otherwise None.
        class_sizes: How many points of each class went into the fit, of shape (K,), where `lost`
            or `would_lose` is given. Otherwise None.
        zero_weight_rows: The rows whose `sample_weight` was 0, or None if there were none. They
            belong to no set.
    """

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
    failures: tuple[Failure, ...]
    table: pd.DataFrame | None
    holdout: Holdout | None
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Pickles of earlier releases lack the later fields. The class has defaults for all but one.
        vars(self).update({"left_out": np.zeros(0, np.int64)} | state)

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

    def __repr__(self) -> str:
        shown = f"certified={self.certified}, m={self.m}, delta={self.delta}, bits={self.bits}"
        if self.outliers:
            shown += f", left_out={len(self.left_out)}"
        return f"Certificate({shown}, classes={len(self.labels)}, failures={len(self.failures)})"

    def __str__(self) -> str:
        """The verdict in words."""
        return in_words(self)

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

    def verify(self, x: Any, labels: Any) -> bool:
        """Check the certificate against labelled points, in float64 NumPy and with no solver.

        Given the very data that the certificate was made from, it skips the rows that were left
        out, held out or of weight 0, and checks the figures in `holdout`.

        Args:
            x: Points of shape (N, n).
            labels: The label of each point.

        Returns:
            Whether it is certified, and its every claim holds for these points, for their hulls,
            for its own balls or ellipsoids, and for all within `noise` of these.
        """
        points = self._checked_points(x)
        labels = checked_labels(labels, len(points))
        return claims_hold(self, points, labels.astype(object))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one NPZ file, which `qeclipse_jax.load` opens. It holds no pickle.

        Args:
            path: The file to write or to replace. No extension is added.
        """
        write_certificate(Path(path).expanduser(), self)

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


def read_certificate(path: Path) -> Certificate:
    fields = read_fields(path)
    fields["failures"] = tuple(Failure(**failure) for failure in fields["failures"])
    if fields["holdout"]:
        fields["holdout"] = Holdout(**fields["holdout"])
    return Certificate(**fields)
