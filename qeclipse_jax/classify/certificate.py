"""A certificate: an embedding, and a test for each pair of classes that reads only codes.

Quantising moves λᵀΦx by at most δ/2 either way when |λ|₁ = 1. So where two classes lie more than δ
apart along λ, a threshold midway tells them apart. All of this is float64 NumPy.
"""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..io.certificate import read_fields, write_certificate
from ..quantisers.converter import Converter
from . import packing
from .inputs import checked_labels, checked_points, column_names
from .verify import holds
from .wording import in_words

_BATCH = 2**22  # scores held at once


@dataclass(frozen=True)
class Failure:
    """Two classes whose margin does not exceed δ.

    Attributes:
        more_rows_help: False if their sets overlap or touch, so that no embedding can separate
            them. True if they are apart. None if that could not be settled.
    """

    pair: tuple[Any, Any]
    margin: float
    more_rows_help: bool | None


@dataclass(frozen=True, eq=False)
class Holdout:
    """How the certificate did on the `rows` of the data that it never saw.

    Attributes:
        accuracy: the share that got their own label.
        unclassified: how many got no label. They count as errors.
    """

    rows: np.ndarray = field(repr=False)
    accuracy: float
    unclassified: int


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """The answer of `certify`. It promises nothing for a point outside the modelled sets.

    Attributes:
        labels: the classes, sorted. They index the matrices below.
        model: "hull", "ball" or "ellipsoid".
        phi, dither, delta, offset: the codes are floor((phi·(x − offset) + dither)/delta), clipped
            to `code_range`. `delta` is None if none was given and no pair is separated.
        scale: None, or what each column is divided by after `offset` is subtracted. All the other
            fields are then in those units.
        margins: a lower bound on each pair's margin, with NaN on the diagonal.
        duals, thresholds: class a beats b where duals[a, b]·phi·(x − offset) > thresholds[a, b].
        bits: what a signature takes, with a fixed-width field for each row.
        code_range: (2, m), each row's lowest and highest code. Without a `budget`, they are those
            of the modelled sets.
        failures: the pairs whose margin does not exceed `delta`.
        table: the m, delta and bits that a search for the fewest bits tried, or else None.
        columns: the names of the features, if they came with any.
        centers, axes: each class's ball (its radius) or ellipsoid, less `offset`. Empty for hulls.
        ensemble: the law from which `phi` was drawn, unless it was `learned`.
        budget: the `bits` that were asked for, or None.
        outliers, left_out: the share of the points that could be left out, and the rows that were.
        needed: where that share is too small, a number of points that is enough, if one was found.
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

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"left_out": np.zeros(0, np.int64)} | state)  # early pickles lack it

    @property
    def certified(self) -> bool:
        """Whether `classify` is right on every point of every modelled set."""
        return not self.failures

    @property
    def m(self) -> int:
        return len(self.phi)

    @property
    def max_delta(self) -> float:
        """The smallest margin. Every δ below it is safe for this Φ, whatever the dither."""
        return float(np.nanmin(self.margins))

    def __repr__(self) -> str:
        shown = ("certified", "m", "delta", "bits")
        fields = ", ".join(f"{name}={getattr(self, name)}" for name in shown)
        fields += f", left_out={len(self.left_out)}" * bool(self.outliers)
        return f"Certificate({fields}, classes={len(self.labels)}, failures={len(self.failures)})"

    def __str__(self) -> str:
        """The verdict in words."""
        return in_words(self)

    def _points(self, x: Any) -> np.ndarray:
        if self.columns and (column_names(x) or set(self.columns) & set(getattr(x, "columns", ()))):
            for name in self.columns:
                if name not in x.columns:
                    raise ValueError(f"x lacks the column {name!r}")
            x = x[list(self.columns)]
        points = checked_points(x)
        if points.shape[1] != len(self.offset):
            raise ValueError(f"x has {points.shape[1]} features, not {len(self.offset)}")
        return points

    def _quantiser(self) -> Converter:
        if self.delta is None:
            raise ValueError("no pair is separated, so there is no delta to encode with")
        return Converter(self.dither, self.delta)

    def _placed(self, points: np.ndarray) -> np.ndarray:
        """In the coordinates on which `phi` acts."""
        return points - self.offset if self.scale is None else (points - self.offset) / self.scale

    def _unclipped(self, points: np.ndarray) -> np.ndarray:
        quantiser = self._quantiser()
        with np.errstate(over="ignore", invalid="ignore"):
            points = self._placed(points)
            images, size = points @ self.phi.T, np.abs(points) @ np.abs(self.phi).T
            for row in np.flatnonzero(~(size / quantiser.delta < 1e300).all(axis=1)):
                raise ValueError(f"row {row} of x lies too far from the data to encode")
        # A product's order of summing depends on the batch, so sums near an edge are redone.
        for row, column in np.argwhere(quantiser.near_an_edge(images, size, len(self.offset))):
            images[row, column] = math.fsum(points[row] * self.phi[column])
        return quantiser.codes(images).clip(-(2**62), 2**62).astype(np.int64)

    def encode(self, x: Any) -> np.ndarray:
        """The int64 codes (N, m) of the points `x` (N, n), or (m,) of one, within `code_range`."""
        if np.ndim(x) == 1:
            return self.encode(x.to_frame().T if isinstance(x, pd.Series) else [x])[0]
        return self._unclipped(self._points(x)).clip(*self.code_range)

    def _codes(self, codes: Any) -> np.ndarray:
        codes, _ = np.asarray(codes), self._quantiser()
        if codes.ndim not in (1, 2) or codes.shape[-1] != self.m or codes.dtype.kind not in "iu":
            raise ValueError(
                f"codes must be {self.m} integers for each point, as `encode` returns them; got "
                f"{codes.dtype} of shape {codes.shape}"
            )
        return codes

    def _winners(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The class that wins the most tests, and whether it wins them all and they are certified.

        Of classes with equal wins, it takes the one whose worst defeat is the narrowest.
        """
        quantiser, count = self._quantiser(), len(self.labels)
        winners, sure = np.zeros(len(codes), int), np.zeros(len(codes), bool)
        certified = quantiser.separates(self.margins).sum(axis=1) == count - 1
        step = max(_BATCH // max(self.m, count), 1)
        for part in (slice(start, start + step) for start in range(0, len(codes), step)):
            middles = quantiser.middle(codes[part])
            wins, worst = np.zeros((2, len(middles), count))
            for a, (duals, thresholds) in enumerate(zip(self.duals, self.thresholds, strict=True)):
                leads = np.delete(middles @ duals.T - thresholds, a, axis=1)
                # Rounded, so that equal defeats stay equal in any order of summing.
                worst[:, a] = np.round(leads.min(axis=1) / quantiser.delta, 3)
                wins[:, a] = (leads > 0).sum(axis=1)
            most = wins.max(axis=1)
            winners[part] = np.where(wins == most[:, None], worst, -np.inf).argmax(axis=1)
            sure[part] = (most == count - 1) & certified[winners[part]]
        return winners, sure

    def predict(self, codes: Any) -> Any:
        """The label of each row of `codes`. It agrees with `classify`, and never declines."""
        codes = self._codes(codes)
        winners, _ = self._winners(np.atleast_2d(codes))
        return self.labels[winners if codes.ndim == 2 else winners[0]]

    def classify(self, codes: Any, unknown: Any = None) -> Any:
        """The label of each row of `codes`: the class that wins all of its pairwise tests.

        Where none does, the answer is `unknown`. The two classes of a pair that failed are never
        named.
        """
        if (codes := self._codes(codes)).ndim == 1:
            return self.classify(codes[None], unknown)[0]
        winners, sure = self._winners(codes)
        if sure.all():
            return self.labels[winners]
        answers = np.array([*self.labels.tolist(), None], object)
        answers[-1] = unknown
        if type(unknown.item() if isinstance(unknown, np.generic) else unknown) is type(answers[0]):
            plain = np.append(self.labels, unknown)
            answers = plain if type(plain.item(0)) is type(answers[0]) else answers
        return answers[np.where(sure, winners, -1)]

    def pack(self, codes: Any) -> np.ndarray:
        """Each row of `codes` as ceil(bits/8) bytes, in a uint8 array."""
        codes = self._codes(codes)
        packed = packing.pack(np.atleast_2d(codes), self.code_range)
        return packed if codes.ndim == 2 else packed[0]

    def unpack(self, packed: Any) -> np.ndarray:
        """The codes that `pack` was given. One signature may come as `bytes`."""
        self._quantiser()
        return packing.unpack(packed, self.code_range)

    def verify(self, x: Any, labels: Any) -> bool:
        """Whether its every claim holds for these points, their hulls, and its own sets.

        It runs no solver, and uses only float64 NumPy. Given the very data that the certificate
        was made from, it skips the rows that were left out or held out, and checks the accuracy on
        the latter.
        """
        points = self._points(x)
        return holds(self, points, checked_labels(labels, len(points)).astype(object))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one NPZ file, which `qeclipse_jax.load` opens. It holds no pickle."""
        write_certificate(Path(path).expanduser(), self)


def read_certificate(path: Path) -> Certificate:
    stored = read_fields(path)
    stored["failures"] = tuple(Failure(**failure) for failure in stored["failures"])
    stored["holdout"] = stored["holdout"] and Holdout(**stored["holdout"])
    return Certificate(**stored)
