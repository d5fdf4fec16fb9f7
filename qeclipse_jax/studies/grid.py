"""A grid of margins of two balls over (m, σ, trial), as one pure function."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Numbers, cast, float_dtype, is_traced
from .._core.checks import check_count, check_flag, check_positive, check_radii, check_rank
from .._core.memory import check_fits
from .._jax.cuda import runs_kernels
from .._jax.guest import kernel
from .._jax.programs import PROGRAMS
from ..balls.line import BallsOnALine, checked_direction
from ..margins.result import Bracket
from ..runs.program import Chunk, run_chunk
from ..sensors.ensembles import EnsembleLike
from ..sensors.random import draws
from ..solvers import Solver
from ..trials.experiment import Experiment
from ..trials.inputs import TrialInputs
from ..trials.projection import Projection


@kernel
def margin_grid(
    key: Array,
    *,
    n: int,
    m: Sequence[int] | int,
    sigma: Numbers,
    radii: Numbers = (1.0, 1.0),
    trials: int,
    method: str | Solver = "auto",
    tol: Numbers | None = None,
    max_steps: Array | int | None = None,
    ensemble: EnsembleLike = "gaussian",
    direction: str | Numbers = "random",
    sampler: str = "dense",
    vectorize: bool | None = None,
) -> Bracket:
    """Draw random matrices and bracket the margin of two balls `sigma` apart, in one program.

    Unlike `sweep`, it is a pure function that `jit`, `vmap` and `grad` can transform. `sigma`,
    `radii`, `tol` and `max_steps` may be traced, and `tau` has a derivative in the first two.

    >>> margin_grid(jax.random.key(0), n=16, m=(2, 8), sigma=[1, 2, 4], trials=5).tau.shape
    (2, 3, 5)

    Args:
        key: a JAX key. With `jax.random.key(seed)`, the margins are those of `sweep(seed=seed)`.
        n: the dimension of the balls.
        m: one number of rows, or several.
        sigma: one width of the gap between the balls, or several.
        radii: the radii of the two balls.
        trials: how many matrices to draw.
        method: the solver, as for `margin`.
        tol: the relative gap to reach, as for `margin`.
        max_steps: the most steps for one margin, as for `margin`.
        ensemble: the law of Φ, as for `sweep`.
        direction: from the second ball to the first, as for `sweep`.
        sampler: "dense" draws Φ whole. "reduced" draws the same law at a cost independent of n.
        vectorize: solve all trials and σ together, or one by one. The default is to vectorise
            unless JAX's default backend is the CPU. It changes speed and memory only.

    Returns:
        Brackets whose every field has shape (len(m), len(sigma), trials), in the order given.
    """
    n = check_count("n", n)
    trials = check_count("trials", trials)
    given_rows = [check_count("m", rows) for rows in np.atleast_1d(m).tolist()]
    check_rank("m", given_rows, 1)
    check_positive("sigma", sigma, or_zero=True)
    check_radii(radii)
    dtype = float_dtype(sigma, radii)
    sigma = jnp.atleast_1d(cast(sigma, dtype))
    check_rank("sigma", sigma, 1)
    if vectorize is None:
        vectorize = jax.default_backend() != "cpu"
    vectorize = check_flag("vectorize", vectorize)

    experiment = Experiment.of(
        BallsOnALine(n, sigma, cast(radii, dtype), checked_direction("direction", direction, n)),
        ensemble=ensemble,
        sampler=sampler,
        method=method,
        tol=tol,
        max_steps=max_steps,
        dtype=dtype,
    )
    if sampler == "lazy":
        raise ValueError(
            "margin_grid cannot take the lazy sampler, which has no derivative; sweep can"
        )
    most_rows = max(given_rows)
    columns = experiment.law.columns(most_rows)
    check_fits(
        (most_rows, columns),
        (experiment.operator_numbers(most_rows) or most_rows * columns) * dtype.itemsize,
        'use fewer rows, or sampler="reduced", whose cost is the same at any n',
        traced=is_traced((key, sigma)),
    )

    distinct_rows, given_order = np.unique(given_rows, return_inverse=True)
    inputs = experiment.on_grid(distinct_rows.tolist()).inputs()
    fused = runs_kernels(jax.local_devices()[0])
    inputs = replace(inputs, seed=draws.key_words(key), vectorize=vectorize, fused=fused)
    return PROGRAMS.run(_margin_grid, (trials,), (inputs, given_order))


def _brackets(inputs: TrialInputs, projection: Projection) -> Any:
    return projection.margins(inputs.row_groups(), inputs.limits).bracket


def _margin_grid(trials: int, inputs: TrialInputs, given_order: Array) -> Bracket:
    chunk = Chunk(jnp.arange(trials, dtype=jnp.uint32), is_trial=np.ones(trials, bool))
    brackets = run_chunk(_brackets, inputs, chunk)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1)[given_order], brackets)
