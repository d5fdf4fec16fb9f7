"""The whole phase transition of any classes, from each trial's critical distance."""

import os
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import Numbers
from .._core.checks import check_flag, check_probability
from ..runs.devices import on_the_host
from ..runs.job import run_job, split_keywords
from ..runs.storage.gaps import with_contours
from ..sensors.ensembles import EnsembleLike
from ..solvers import Solver
from ..theory.rules import PROBABILITY_LEVELS
from ..theory.sweeps import PREDICTED
from ..trials.describe import describe_transition
from ..trials.experiment import Experiment
from ..trials.families import MovingSets
from ..trials.limits import check_grid_points
from ..trials.series import Series
from .prediction import with_prediction


@on_the_host()
def transition(
    *,
    n: Numbers | None = None,
    m: Numbers | None = None,
    ratio: Numbers | None = None,
    radii: Numbers | None = None,
    sets: MovingSets | None = None,
    delta: Numbers = 1.0,
    noise: float = 0.0,
    levels: Numbers = PROBABILITY_LEVELS,
    predict: bool = True,
    trials: int = 128,
    seed: int = 0,
    method: str | Solver = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    dtype: Any = "float32",
    ensemble: EnsembleLike = "gaussian",
    direction: str | Numbers = "random",
    sampler: str = "dense",
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    shard: tuple[int, int] | None = None,
    device: str = "auto",
    chunk: int | None = None,
    vectorize: bool | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Bracket each trial's critical gap σ*: two balls have τ > δ exactly when σ > σ*.

    So p̄_δ at any σ is the share of trials with σ* < σ, and a contour of the paper's Figure 2b is a
    quantile of σ*. The trials are those of `sweep` with the same seed. The arguments that are not
    listed here are those of `sweep`, and it resumes and is shared among hosts in the same way.

    With `sets`, it brackets the critical distance d* between the classes' centres instead. Each
    class moves whole, along the line through the two `center`s, and takes any signal model with it.
    The centres of more classes all move away from their mean by one factor, and d* is the distance
    of the nearest two. Each piece of a `Union` goes with its own centre.

    >>> ds = transition(n=16, m=[2, 16], trials=10)
    >>> ds.sigma_star.dims, ds.contour.dims
    (('m', 'delta', 'trial'), ('m', 'delta', 'level'))
    >>> transition(n=[16, 32], ratio=[1 / 8, 1], trials=10).m.values.tolist()
    [[2, 16], [4, 32]]

    Args:
        sets: in place of two balls, a list of 2 to 1,000 classes, or a function from n to such a
            list. How far apart they are given does not matter.
        delta: one resolution of the quantiser, or several. It may be 0 only if there is noise.
        noise: the most by which each row of Φx may be off. τ must then exceed δ + 2·noise.
        levels: the probabilities of the contours. Other levels reuse the trials in `out`.
        predict: for two convex sets under Gaussian rows, add `m_predicted`. It is what
            `theory.critical_measurements` gives at each median of σ* or d*, and so would equal m if
            the prediction were exact. It is NaN outside the range of `theory.critical_applies`.
        method: any solver with `sets`, and otherwise one that shares a Gram matrix.
        tol: the gap to reach, relative to the distance between the centres, which for two balls is
            σ* + r₁ + r₂. It is 1e-4 in float32 and 1e-8 in float64, unless given.
        out: a folder for `transition.nc` and `summary.csv`.

    Returns:
        A dataset with the proved bounds `sigma_star_lower` and `sigma_star` on each σ*, and for
        each level the `contour`, with its 95% interval from `contour_low` to `contour_high`. An end
        that so few trials cannot bound is infinite. With `sets`, the bounds are
        `distance_star_lower` and `distance_star`, and the contours are distances too.
    """
    described, run = split_keywords(locals())
    check_probability("levels", described.pop("levels"))
    sorted_levels = np.unique(np.asarray(levels, float)).tolist()
    if not sorted_levels:
        raise ValueError("levels needs at least one value")
    predict = check_flag("predict", described.pop("predict"))
    series = Series.of(describe_transition, **described)
    for experiment in series.experiments:
        check_grid_points(len(experiment.m) * len(experiment.delta) * len(sorted_levels))

    def completed(experiment: Experiment, ds: xr.Dataset) -> xr.Dataset:
        ds = with_contours(ds, sorted_levels)
        if not predict:
            return ds.drop_vars(PREDICTED, errors="ignore")
        # A folder's result may have it already, and the median of a shard is of no use.
        return ds if PREDICTED in ds or shard is not None else with_prediction(experiment, ds)

    return run_job(series, **run, completed=completed)
