"""A certificate: an embedding, a test for each pair of classes, and what is proven of them."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._core.checks import check_flag
from ..io.overwriting import NAMED, write_output
from .claims import Claims
from .files.archive import read_fields, to_bytes
from .inputs import checked_labels
from .verify import claims_hold
from .wording import in_words


@dataclass(frozen=True)
class Failure:
    """Two classes whose margin does not exceed δ, so that their codes may not tell them apart.

    `classify` never names either class of such a pair.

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

    The last five fields are None in a certificate whose file did not record them.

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
class Certificate(Claims):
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
            was left out, or if its file did not record that.
        would_lose: If every choice of outliers that was found takes over half of some class, what
            each class would lose by the smallest, of shape (K,). Otherwise None.
        class_sizes: How many points of each class went into the fit, of shape (K,), where `lost`
            or `would_lose` is given. Otherwise None.
        zero_weight_rows: The rows whose `sample_weight` was 0, or None if there were none. They
            belong to no set.
    """

    failures: tuple[Failure, ...]
    holdout: Holdout | None

    def __repr__(self) -> str:
        shown = f"certified={self.certified}, m={self.m}, delta={self.delta}, bits={self.bits}"
        if self.outliers:
            shown += f", left_out={len(self.left_out)}"
        return f"Certificate({shown}, classes={len(self.labels)}, failures={len(self.failures)})"

    def __str__(self) -> str:
        """The verdict in words."""
        return in_words(self)

    def verify(self, x: Any, labels: Any) -> bool:
        """Check the certificate against labelled points, in float64 NumPy and with no solver.

        Given the very data that the certificate was made from, in the same order, it skips the rows
        that were left out, held out or of weight 0, and also checks that:

        - the rows left out are within the share that `outliers` allows;
        - each class lost what `lost` says, and at most half, if the file records that;
        - each ball or ellipsoid encloses its class;
        - the figures in `holdout` are as reported, for the groups that it records;
        - without a budget, `code_range` is no wider than the sets need.

        The fields `seed`, `learned`, `needed`, `would_lose` and `table` only record how the
        certificate was found, and are not checked.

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

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write one NPZ file, which `qeclipse_jax.load` opens. It holds no pickle.

        Args:
            path: The file to write. No extension is added.
            overwrite: Replace that file, if it holds anything but this very certificate.

        Raises:
            ValueError: If it does, and `overwrite` is false.
        """
        overwrite = check_flag("overwrite", overwrite)
        write_output(Path(path).expanduser(), to_bytes(self), NAMED, overwrite)


def read_certificate(path: Path) -> Certificate:
    fields = read_fields(path)
    fields["failures"] = tuple(Failure(**failure) for failure in fields["failures"])
    if fields["holdout"]:
        fields["holdout"] = Holdout(**fields["holdout"])
    return Certificate(**fields)
