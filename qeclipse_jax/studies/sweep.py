"""The Monte Carlo sweep over (m, σ, δ, trial)."""

import os
from typing import Any

import xarray as xr

from .._core.arrays import Numbers
from ..runs.devices import on_the_host
from ..runs.job import run_job, split_keywords
from ..runs.storage.dataset import check_measure_names
from ..sensors.ensembles import EnsembleLike
from ..sensors.quantisers import Quantiser
from ..solvers import Solver
from ..trials.describe import REFERENCE_SIGMA, describe_sweep
from ..trials.families import SetsFunction
from ..trials.measure import MeasureFunction
from ..trials.series import Series


@on_the_host()
def sweep(
    *,
    n: Numbers | None = None,
    m: Numbers | None = None,
    ratio: Numbers | None = None,
    sigma: Numbers = REFERENCE_SIGMA,
    radii: Numbers | None = None,
    sets: SetsFunction | None = None,
    classes: int | None = None,
    delta: Numbers = 1.0,
    trials: int = 128,
    seed: int = 0,
    method: str | Solver = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    dtype: Any = "float32",
    ensemble: EnsembleLike = "gaussian",
    direction: str | Numbers = "random",
    bits: int | None = None,
    quantiser: Quantiser | None = None,
    dither: bool = True,
    noise: float = 0.0,
    sampler: str = "dense",
    keep: str = "all",
    eclipse: bool = False,
    effort: float = 1.0,
    measure: MeasureFunction | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    shard: tuple[int, int] | None = None,
    device: str = "auto",
    chunk: int | None = None,
    vectorize: bool | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Bracket the margin of the classes in `trials` random embeddings for each m and σ.

    The defaults are the paper's experiment. A trial depends on the seed and its number alone.
    Under `jax.distributed`, every process makes the same call and gets the whole result. If one
    stops, the others save their trials and raise `ConnectionError`.

    With more than two classes, τ is the least margin of any two, and a trial fails if any two
    eclipse. The variable `pair` then says which two are nearest, and `eclipse_pair` which collide.

    With a finite range of codes, or with no dither, it matters where the classes lie. Either
    implies `eclipse`, and puts the middle of the gap between the balls at the origin.

    The simplex of `classes` has one fixed orientation, which favours no axis, and is not drawn
    again in each trial. That matters only for an ensemble that rotations change. More than two
    classes need equal `radii`, and cannot go with `direction` or with the reduced sampler.

    A measure's arrays have the sweep's dtype, and may differ from those of `replay` in the last
    bit. Each value is one real number, integer or bool, and one NaN makes all four summaries NaN.
    Each name is a letter followed by at most 63 letters, digits and underscores, and must not clash
    with another variable. With the reduced sampler a measure gets an equivalent problem in fewer
    dimensions, which has the right law of margins and eclipses, but not of the entries of Φ.

    >>> ds = sweep(n=16, m=[2, 16], sigma=8, delta=[1, 4], trials=10)
    >>> ds.tau.dims, ds.p_bar.dims
    (('m', 'sigma', 'trial'), ('m', 'sigma', 'delta'))

    Args:
        n: the dimension of the balls, 256 unless given. A list, even of one, gives the result an
            axis `n`. Each n has the trials of a call with that n alone.
        m: one number of rows, or several. They are 2, 4, …, 256 unless given.
        ratio: in place of m, one value of m/n or several. The result has the axis `ratio`, and its
            coordinate `m` holds the whole numbers that are nearest to ratio·n.
        sigma: one distance between the classes, or several.
        radii: the radii of the two balls, both 1 unless given.
        sets: for other classes, a function from σ to a list of 2 to 1,000 sets or `Union`s, of
            fixed kinds and shapes. One that needs two arguments is given σ and n.
        classes: in place of two balls, this many equal ones on a regular simplex about the origin,
            so that any two are σ apart. It may be up to n + 1, and up to 1,000.
        delta: one resolution of the quantiser, or several.
        trials: how many embeddings to draw.
        seed: with a trial's number, it determines the trial.
        method: the solver of the margins, by name or as a `Solver`, as for `margin`.
        tol: the relative gap to reach, as for `margin`.
        max_steps: the most steps for one margin, as for `margin`.
        dtype: "float32" or "float64", whatever JAX's own setting is.
        ensemble: the law of Φ: one of `ensembles`, its name, or a function (key, m, n) -> matrix.
        direction: from the second ball to the first: "random", "axis", "flat" or a vector.
        bits: clip the codes to this many bits. It is short for `quantiser=Uniform(bits)`.
        quantiser: a `Quantiser`. The default is the paper's, which is uniform and unbounded.
        dither: whether each row's cells are shifted at random.
        noise: the most by which each row of Φx may be off, for each point apart. `p_bar` then
            counts τ > δ + 2·noise, and a separation holds under every noise within that bound.
        sampler: "dense" draws Φ whole. For two balls under Gaussian rows, "reduced" draws the
            same law at any n, and "lazy" at any m too, but for margins alone.
        keep: "all" trials, or only "counts" and minima, whose size does not grow with `trials`.
        eclipse: also draw the dithers and decide each true eclipse. Any quantiser but the paper's
            implies this.
        effort: scales the search for each true eclipse.
        measure: a function `(emb, a, b) -> {"name": scalar}` that JAX can trace. It is given what
            `replay` returns for each entry, so it takes one argument for each class. Its values
            are kept as `ds["name"]` over (m, sigma, delta, trial), and summarised as `name_mean`,
            `name_sum`, `name_min` and `name_max`. With `keep="counts"` only those are kept.
        out: a folder for `sweep.nc` and `summary.csv`. Trials are saved there as they finish, and
            those already there are reused. A folder with other settings is refused, but more
            trials and more n may be added to it.
        overwrite: discard the folder's results where they would be refused. A file that
            this package did not write is never replaced.
        shard: (i, N) runs only share i, from 0, of the trials and saves it in `out`. The result
            holds that share alone. The same call without `shard` assembles the whole.
        device: "auto", "cpu" or "gpu". All local devices of that kind are used.
        chunk: the most trials in one call to a device. It is capped to fit in memory.
        vectorize: run a chunk's trials together, or one by one. The default suits the device.
        progress: show a bar, where standard error is a terminal or a notebook.

    Returns:
        A dataset with the brackets `lower` and `upper` of each margin `tau`, the share `p_bar` of
        trials with τ > δ, and the other variables that the manual's page on formats lists.
    """
    described, run = split_keywords(locals())
    series = Series.of(describe_sweep, **described)
    check_measure_names(series.experiments[0].measure_names)
    return run_job(series, **run)
