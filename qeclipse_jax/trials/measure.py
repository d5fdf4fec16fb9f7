"""A user's measure: a function of the embedding and the classes, which a sweep records.

It is checked and traced here, once for each m, since its embedding has exactly m rows. From then
on the sweep holds only the traces. `every_grid_point` evaluates them on each trial.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._jax.jaxprs import TracedFunction
from ..balls.line import BallsOnALine
from . import limits
from .drawing import Trial
from .entry import entry_of
from .experiment import Experiment
from .inputs import Measure

MeasureFunction: TypeAlias = Callable[..., Mapping[str, Any]]  # of an embedding and each class
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")  # safe in netCDF, in NPZ and in a CSV header


def with_measure(experiment: Experiment, function: MeasureFunction) -> Experiment:
    """The experiment, which must have its grid, with `function(emb, a, b)` recorded as well."""
    if not callable(function):
        raise ValueError(f"measure must be a function (emb, a, b), got {function!r}")
    if experiment.sampler == "lazy":
        raise ValueError("a measure needs the whole matrix; use the reduced or the dense sampler")
    limits.check_measured_rows(len(experiment.m))

    if isinstance(experiment.classes, BallsOnALine):
        classes = experiment.inputs().classes
    else:
        classes = jax.tree.map(lambda x: x.astype(experiment.dtype), experiment.classes.sets)

    traces: list[TracedFunction] = []
    for m in experiment.m:
        trace = _traced(function, experiment, classes, m)
        traces.append(trace)
        if trace.result.keys() != traces[0].result.keys():
            raise ValueError(
                f"measure must return the same names for every m, but gave {list(trace.result)} "
                f"at m = {m} and {list(traces[0].result)} at m = {experiment.m[0]}"
            )
    measure = Measure(classes, experiment.m, tuple(traces))
    limits.check_measured_values(experiment, len(measure.names))
    measured = replace(experiment, measure=measure)
    limits.check_matrix(measured, experiment.m[-1])  # which now has to be formed
    return measured


def _traced(
    function: MeasureFunction, experiment: Experiment, classes: Any, m: int
) -> TracedFunction:
    """`_over_sigma_and_delta`, for trials with m rows."""
    columns = experiment.law.columns(m)
    array: Any = partial(jax.ShapeDtypeStruct, dtype=experiment.dtype)
    trial = Trial(array((m, columns)), array((m,)), array((columns,)))
    deltas = array((len(experiment.delta),))
    over_grid = partial(_over_sigma_and_delta, function, experiment)
    try:
        with jax.enable_x64(experiment.dtype == "float64"):
            trace = TracedFunction(over_grid, classes, trial, deltas)
    except TypeError as error:  # as are JAX's errors for a traced value that Python or NumPy reads
        cause = str(error).partition("\n")[0]
        arguments = "emb, a, b" if experiment.classes.count == 2 else "emb, *classes"
        raise ValueError(
            f"measure must be a function ({arguments}) that JAX can trace: {cause}"
        ) from error
    if trace.calls_python():
        raise ValueError(
            "measure must not take values from a callback, since a sweep could not tell when its "
            "code has changed; write it with jax.numpy, or call it on what replay returns"
        )
    return trace


def _over_sigma_and_delta(
    function: MeasureFunction, experiment: Experiment, classes: Any, trial: Trial, deltas: Array
) -> dict[str, Array]:
    """One grid point after another, so that the memory needed does not grow with the grid."""

    def at(sigma_index: Array, delta: Array) -> dict[str, Array]:
        values = function(*entry_of(experiment, classes, trial, sigma_index, delta))
        if not isinstance(values, Mapping) or not values:
            found = "an empty one" if isinstance(values, Mapping) else type(values).__name__
            raise ValueError(f'measure must return a dict such as {{"name": value}}, got {found}')
        return {_checked_name(name): _checked_value(name, x) for name, x in values.items()}

    def over_delta(sigma_index: Array) -> dict[str, Array]:
        return lax.map(partial(at, sigma_index), deltas)

    return lax.map(over_delta, jnp.arange(len(experiment.sigma)))


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(
            f"measure returned the name {name!r}, which cannot be stored; a name is a letter "
            "followed by at most 63 letters, digits and underscores"
        )
    return name


def _checked_value(name: str, value: Any) -> Array:
    """A scalar in a dtype that netCDF can hold."""
    wanted = f"the measure {name!r} must be one real number, integer or bool"
    try:
        scalar = jnp.asarray(value)
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}, got {type(value).__name__}") from None
    if scalar.ndim > 0:
        raise ValueError(f"{wanted}, got shape {scalar.shape}; give each number a name of its own")
    if jnp.issubdtype(scalar.dtype, jnp.floating):
        return scalar if scalar.dtype == np.float64 else scalar.astype(np.float32)
    if jnp.issubdtype(scalar.dtype, jnp.integer):
        return scalar if scalar.dtype.itemsize >= 4 else scalar.astype(np.int32)
    if scalar.dtype != bool:
        raise ValueError(f"{wanted}, got {scalar.dtype}")
    return scalar
