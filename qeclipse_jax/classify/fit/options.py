"""What a fit is asked for, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...sensors.ensembles import Ensemble
from ..certificate import Failure
from ..class_sets import ClassSet
from ..packing import signature_bits

ClassPair = tuple[int, int]  # the indices a < b of two classes
KeptMasks = list[np.ndarray]  # for each class, which of its points stay in its set


def losses_by_class(kept: KeptMasks) -> np.ndarray:
    return np.array([np.count_nonzero(~is_kept) for is_kept in kept])


def count_left_out(kept: KeptMasks) -> int:
    return int(losses_by_class(kept).sum())


@dataclass(frozen=True, eq=False)
class FitOptions:
    """The options of `certify`, checked.

    Attributes:
        budget: its `bits`.
        allowance: how many points the fit may leave out.
        class_allowances: how many of them each class may lose.
        weights: for each class, the weight of each of its points.
        on_step: called with 1 after each step of training, for a progress bar.
    """

    model: str
    ensemble: Ensemble
    learn: bool
    seed: int
    m: int | None
    max_m: int
    delta: float | None
    budget: int | None
    allowance: int
    class_allowances: np.ndarray
    noise: float
    weight_bits: int | None
    weights: list[np.ndarray]
    progress: bool
    on_step: Callable[[int], None] | None = None

    def spares_classes(self, kept: KeptMasks) -> bool:
        """Whether no class loses more than it may."""
        return bool((losses_by_class(kept) <= self.class_allowances).all())

    def allows(self, kept: KeptMasks) -> bool:
        """Whether the other points may be left out."""
        return count_left_out(kept) <= self.allowance and self.spares_classes(kept)


@dataclass(frozen=True, eq=False)
class FitResult:
    """The `sets` around the points that are `kept`, and some of the fields of a `Certificate`.

    Attributes:
        refused: if the fit failed for want of outliers, the best choice of them that it found.
    """

    kept: KeptMasks
    sets: list[ClassSet]
    phi: np.ndarray
    dither: np.ndarray
    delta: float | None
    code_range: np.ndarray
    duals: np.ndarray
    thresholds: np.ndarray
    margins: np.ndarray
    failures: tuple[Failure, ...]
    table: pd.DataFrame | None = None
    budget: int | None = None
    refused: KeptMasks | None = None

    @property
    def bits(self) -> int | None:
        return None if self.delta is None else signature_bits(self.code_range)
