"""What a fit is asked for, and what it gives."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...ensembles import Ensemble
from ..certificate import Failure
from ..class_sets import ClassSet
from ..packing import signature_bits

ClassPair = tuple[int, int]  # the indices a < b of two classes
KeptMasks = list[np.ndarray]  # for each class, which of its points stay in its set


@dataclass(frozen=True)
class FitOptions:
    """The options of `certify`, checked.

    Attributes:
        budget: its `bits`.
        allowance: how many points the fit may leave out.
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
    progress: bool


@dataclass(frozen=True, eq=False)
class FitResult:
    """The `sets` around the points that are `kept`, and some of the fields of a `Certificate`."""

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
    needed: int | None = None

    @property
    def bits(self) -> int | None:
        return None if self.delta is None else signature_bits(self.code_range)
