"""The predicted rows beside a transition's own, so that its file can be drawn without the sets."""

import numpy as np
import xarray as xr

from .._core.arrays import evenly_spaced
from ..sensors.ensembles import Gaussian
from ..theory.critical import (
    LEAST_ROWS,
    applies_to_difference,
    critical_applies,
    critical_measurements,
    rows_for_difference,
)
from ..theory.projections import Difference
from ..theory.sweeps import PREDICTED, critical_bounds
from ..trials.experiment import Experiment
from ..trials.families import Family

_MEANING = "predicted rows for a chance of one half, at the median; NaN where that does not apply"
_MOST_PREDICTED = 16  # values of m, for sets, each of which takes a search


def with_prediction(experiment: Experiment, ds: xr.Dataset) -> xr.Dataset:
    """With m* at each median, over (m, δ), unless the theory does not describe the experiment."""
    if experiment.ensemble != Gaussian() or not experiment.classes.is_convex_pair:
        return ds
    _, critical = critical_bounds(ds)
    medians = np.quantile(critical.values, 0.5, axis=-1, method="inverted_cdf").astype(float)
    thresholds = np.broadcast_to(np.add(experiment.delta, 2 * experiment.noise), medians.shape)
    rows = np.array(experiment.m)
    # With far fewer or far more rows, a prediction that is any good is out of its range.
    may_apply = (rows > LEAST_ROWS / 2) & (rows <= 4 * experiment.n)
    is_asked = may_apply[:, None] & np.isfinite(medians) & (medians > 0)

    predicted = np.full(medians.shape, np.nan)
    if isinstance(experiment.classes, Family):
        is_asked &= _thinned(may_apply)[:, None]
        predicted[is_asked] = _of_sets(experiment.classes, medians[is_asked], thresholds[is_asked])
    elif is_asked.any():
        balls = {"n": experiment.n, "radii": experiment.classes.radii}
        balls |= {"sigma": medians[is_asked], "delta": thresholds[is_asked]}
        applies = critical_applies(**balls)
        predicted[is_asked] = np.where(applies, critical_measurements(**balls), np.nan)
    return ds.assign({PREDICTED: (("m", "delta"), predicted, {"description": _MEANING})})


def _thinned(is_chosen: np.ndarray) -> np.ndarray:
    """Evenly spaced ones of those that are chosen, with the first and the last."""
    places = np.flatnonzero(is_chosen)
    kept = places[evenly_spaced(len(places), _MOST_PREDICTED)]
    return np.isin(np.arange(len(is_chosen)), kept)


def _of_sets(family: Family, distances: np.ndarray, thresholds: np.ndarray) -> list[float]:
    if distances.size == 0:
        return []
    given = Difference.of(family.first)
    predicted = []
    for distance, threshold in zip(distances, thresholds, strict=True):
        moved = given.at_distance(distance)
        rows = rows_for_difference(moved, threshold)
        predicted.append(rows if applies_to_difference(moved, rows) else np.nan)
    return predicted
