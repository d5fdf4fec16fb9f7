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

from ..quantisers import Quantiser
from ..store.certificate import read_fields, write_certificate
from .inputs import checked_labels, checked_points, column_names
from .verify import holds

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
        phi, dither, delta, offset: the codes are floor((phi·(x − offset) + dither)/delta). `delta`
            is None if none was given and no pair is separated.
        margins: a lower bound on each pair's margin, with NaN on the diagonal.
        duals, thresholds: class a beats b where duals[a, b]·phi·(x − offset) > thresholds[a, b].
        bits: what a signature takes, with a fixed-width field for each row.
        code_range: (2, m), each row's lowest and highest code over the modelled sets.
        failures: the pairs whose margin does not exceed `delta`.
        table: the m, delta and bits that a search for the fewest bits tried, or else None.
        columns: the names of the features, if they came with any.
        centers, axes: each class's ball (its radius) or ellipsoid, less `offset`. Empty for hulls.
        ensemble: the law from which `phi` was drawn, unless it was `learned`.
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
        return f"Certificate({fields}, classes={len(self.labels)}, failures={len(self.failures)})"

    def __str__(self) -> str:
        """The verdict in words."""
        count = len(self.labels) * (len(self.labels) - 1) // 2
        setting = f"m = {self.m} {'learned' if self.learned else 'random'} rows"
        if self.ensemble != "gaussian":
            setting += f" ({self.ensemble})"
        if self.delta is not None:
            setting += f", delta = {self.delta:.6g}, {self.bits:,} bits a signature"
        if self.certified:
            lines = [
                f"Certified: {setting}.",
                f"No point in the {self.model}s of the {len(self.labels)} classes is misclassified."
                " New points outside them carry no guarantee.",
            ]
        else:
            lines = [f"Not certified: {len(self.failures)} of {count} pairs fail at {setting}."]
        advice = {
            False: f"Their {self.model}s overlap or touch, to rounding, so no embedding can "
            "separate these",
            True: "More rows, or a smaller delta where the margin is above 0, can help these",
            None: "It could not be settled whether more rows can help these",
        }
        for helps, text in advice.items():
            pairs = [
                "{!r} and {!r}".format(*f.pair) for f in self.failures if f.more_rows_help is helps
            ]
            if pairs:
                rest = f"; and {len(pairs) - 45} more pairs" if len(pairs) > 45 else ""
                lines.append(f"{text}: {'; '.join(pairs[:45])}{rest}.")
        if held := self.holdout:
            lines.append(
                f"Accuracy on {len(held.rows):,} held-out points: {held.accuracy:.1%}, with "
                f"{held.unclassified:,} left unclassified."
            )
        return "\n".join(lines)

    def _points(self, x: Any) -> np.ndarray:
        if self.columns and column_names(x):
            for name in self.columns:
                if name not in x.columns:
                    raise ValueError(f"x lacks the column {name!r}")
            x = x[list(self.columns)]
        points = checked_points(x)
        if points.shape[1] != len(self.offset):
            raise ValueError(f"x has {points.shape[1]} features, not {len(self.offset)}")
        return points

    def _quantiser(self) -> Quantiser:
        if self.delta is None:
            raise ValueError("no pair is separated, so there is no delta to encode with")
        return Quantiser(self.dither, self.delta)

    def encode(self, x: Any) -> np.ndarray:
        """The int64 codes (N, m) of the points `x` (N, n), or (m,) of one point."""
        if np.ndim(x) == 1:
            return self.encode(x.to_frame().T if isinstance(x, pd.Series) else [x])[0]
        quantiser, points = self._quantiser(), self._points(x) - self.offset
        images = points @ self.phi.T
        # A product's order of summing depends on the batch, so sums near an edge are redone.
        size = np.outer(np.abs(points).sum(axis=1), np.abs(self.phi).max(axis=1))
        for row, column in np.argwhere(quantiser.near_an_edge(images, size, len(self.offset))):
            images[row, column] = math.fsum(points[row] * self.phi[column])
        codes = quantiser.codes(images)
        for row in np.flatnonzero(np.abs(codes).max(axis=1) >= 2**52):
            raise ValueError(
                f"row {row} of x lies over 2^52 cells from the data, too far to encode"
            )
        return codes.astype(np.int64)

    def classify(self, codes: Any, unknown: Any = None) -> Any:
        """The label of each row of `codes`: the class that wins all of its pairwise tests.

        Where none does, the answer is `unknown`. A pair that failed has no test, so its two classes
        are never named.
        """
        codes, quantiser = np.asarray(codes), self._quantiser()
        if codes.ndim not in (1, 2) or codes.shape[-1] != self.m or codes.dtype.kind not in "iu":
            raise ValueError(
                f"codes must be {self.m} integers for each point, as `encode` returns them; got "
                f"{codes.dtype} of shape {codes.shape}"
            )
        if codes.ndim == 1:
            return self.classify(codes[None], unknown)[0]
        winners = np.full(len(codes), -1)
        step = max(_BATCH // max(self.m, len(self.labels)), 1)
        for start in range(0, len(codes), step):
            middles = quantiser.middle(codes[start : start + step])
            for a, (duals, thresholds) in enumerate(zip(self.duals, self.thresholds, strict=True)):
                beaten = (middles @ duals.T > thresholds) & quantiser.separates(self.margins[a])
                winners[start : start + step][beaten.sum(axis=1) == len(self.labels) - 1] = a
        if (winners >= 0).all():
            return self.labels[winners]
        answers = np.array([*self.labels.tolist(), None], object)
        answers[-1] = unknown
        if type(unknown.item() if isinstance(unknown, np.generic) else unknown) is type(answers[0]):
            plain = np.append(self.labels, unknown)
            answers = plain if type(plain.item(0)) is type(answers[0]) else answers
        return answers[winners]

    def verify(self, x: Any, labels: Any) -> bool:
        """Whether its every claim holds for these points, their hulls, and its own sets.

        It runs no solver, and uses only float64 NumPy. Given the very data that the certificate
        was made from, it leaves out the rows that were held out, and checks the accuracy on them.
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
