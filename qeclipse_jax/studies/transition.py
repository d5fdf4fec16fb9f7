"""The whole phase transition of two balls, from each trial's critical gap."""

import os
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from .._core.arrays import Numbers
from .._core.checks import check_probability
from ..runs.devices import on_the_host
from ..runs.job import run_job, split_keywords
from ..runs.storage.gaps import with_contours
from ..sensors.ensembles import EnsembleLike
from ..solvers import Solver
from ..theory.rules import PROBABILITY_LEVELS
from ..trials.describe import REFERENCE_M, describe_transition
from ..trials.limits import check_grid_points


@on_the_host()
def transition(
    *,
    n: int = 256,
    m: Numbers = REFERENCE_M,
    radii: Numbers = (1.0, 1.0),
    delta: Numbers = 1.0,
    noise: float = 0.0,
    levels: Numbers = PROBABILITY_LEVELS,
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

    >>> ds = transition(n=16, m=[2, 16], trials=10)
    >>> ds.sigma_star.dims, ds.contour.dims
    (('m', 'delta', 'trial'), ('m', 'delta', 'level'))

    Args:
        delta: one resolution of the quantiser, or several. It may be 0 only if there is noise.
        noise: the most by which each row of Φx may be off. τ must then exceed δ + 2·noise.
        levels: the probabilities of the contours. Other levels reuse the trials in `out`.
        method: a solver that shares a Gram matrix, as the default does.
        tol: the gap to reach, relative to the distance σ* + r₁ + r₂ between the centres. It is 1e-4
            in float32 and 1e-8 in float64, unless given.
        out: a folder for `transition.nc` and `summary.csv`.

    Returns:
        A dataset with the proved bounds `sigma_star_lower` and `sigma_star` on each σ*, and for
        each level the `contour`, with its 95% interval from `contour_low` to `contour_high`. An end
        that so few trials cannot bound is infinite.
    """
    described, run = split_keywords(locals())
    check_probability("levels", described.pop("levels"))
    sorted_levels = np.unique(np.asarray(levels, float)).tolist()
    if not sorted_levels:
        raise ValueError("levels needs at least one value")
    experiment = describe_transition(**described)
    check_grid_points(len(experiment.m) * len(experiment.delta) * len(sorted_levels))
    return run_job(experiment, **run, completed=partial(with_contours, levels=sorted_levels))
