"""A grid of margins of two balls over (m, σ, trial), as one pure function."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._core.arrays import Numbers, cast, float_dtype, is_traced
from ..._core.checks import check_count, check_flag, check_positive, check_radii, check_rank
from ..._core.memory import check_fits
from ...ensembles import Law, named
from ...margins.result import Bracket
from ...random import draws
from ...sets import Ball
from ...solvers import SOLVERS, chosen
from .balls import Balls, checked_direction, unit_direction, warn_if_direction_is_lost
from .trial import Question, Trial, check_sampler


def margin_grid(
    key: Array,
    *,
    n: int,
    m: Sequence[int] | int,
    sigma: Numbers,
    radii: Numbers = (1.0, 1.0),
    trials: int,
    method: str = "auto",
    tol: Numbers | None = None,
    max_steps: Array | int | None = None,
    ensemble: Law = "gaussian",
    direction: str | Numbers = "random",
    sampler: str = "dense",
    vectorize: bool | None = None,
) -> Bracket:
    """Draw random matrices and bracket the margin of two balls `sigma` apart, in one program.

    Every field of the result has shape (len(m), len(sigma), trials), in the order given. With
    `jax.random.key(seed)` these are the margins of `sweep(seed=seed)`. `sigma`, `radii`, `tol` and
    `max_steps` may be traced, and `tau` has a derivative in the first two.

    >>> margin_grid(jax.random.key(0), n=16, m=(2, 8), sigma=[1, 2, 4], trials=5).tau.shape
    (2, 3, 5)

    Args:
        ensemble, direction: as for `sweep`.
        sampler: "dense" draws Φ whole. "reduced" draws the same law at a cost independent of n.
        vectorize: solve all trials and σ together, or one by one. The default is to vectorise
            unless JAX's default backend is the CPU. It changes speed and memory only.
    """
    n, trials = check_count("n", n), check_count("trials", trials)
    given = [check_count("m", rows) for rows in np.atleast_1d(m).tolist()]
    check_rank("m", given, 1)
    check_positive("sigma", sigma, or_zero=True)
    check_radii(radii)
    check_sampler(sampler, law := named(ensemble))
    direction = checked_direction("direction", direction)
    warn_if_direction_is_lost(direction, sampler)
    dtype = float_dtype(sigma, radii)
    sigma = jnp.atleast_1d(cast(sigma, dtype))
    check_rank("sigma", sigma, 1)

    rows, order = np.unique(given, return_inverse=True)
    if vectorize is None:
        vectorize = jax.default_backend() != "cpu"
    vectorize = check_flag("vectorize", vectorize)
    shape = max(given), n if sampler == "dense" else min(n, max(given))
    remedy = 'use fewer rows, or sampler="reduced", whose cost is the same at any n'
    check_fits(shape, shape[0] * shape[1] * dtype.itemsize, remedy, traced=is_traced((key, sigma)))
    method, law = chosen(method, [Ball]), law.checked(rows.tolist(), n)
    trial = replace(Trial.of(n, rows.tolist(), method, sampler, law), vectorize=vectorize)
    line = unit_direction(direction, n) if sampler == "dense" else None
    balls = Balls(sigma, cast(radii, dtype), cast(line, dtype))
    limits = SOLVERS[method].limits(dtype, tol, max_steps)
    question = Question(balls, jnp.asarray(rows, jnp.int32), limits)
    return _margin_grid(trial, trials, question, draws.key_words(key), order)


@partial(jax.jit, static_argnums=(0, 1))
def _margin_grid(
    trial: Trial, trials: int, question: Question, words: Array, order: Array
) -> Bracket:
    def solve(number: Array) -> Bracket:
        return trial.pose(question, words, number).margins(trial.split(question.m), question.limits)

    numbers = jnp.arange(trials, dtype=jnp.uint32)
    result = jax.vmap(solve)(numbers) if trial.vectorize else lax.map(solve, numbers)
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, -1)[order], result)
