"""The problem behind one entry of a sweep or of a transition, drawn again."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
import xarray as xr

from .._core.checks import check_count, check_positive, check_rank
from .._jax.options import compiler_options
from ..balls.line import BallsOnALine
from ..embedding import Embedding
from ..ensembles import ENSEMBLES, EnsembleLike, as_ensemble
from ..quantisers import Quantiser
from ..quantisers.naming import checked_quantiser, to_text
from ..random import draws
from .describe import on_simplex
from .entry import entry_of
from .experiment import Experiment
from .limits import MAX_TRIALS
from .storage.settings import Settings, settings_of
from .trials.drawing import Fair, Trial, TrialLaw
from .trials.families import Family, SetsFunction


def replay(
    ds: xr.Dataset,
    *,
    m: int,
    sigma: float | None = None,
    trial: int,
    delta: float | None = None,
    sets: SetsFunction | None = None,
    ensemble: EnsembleLike | None = None,
    quantiser: Quantiser | None = None,
) -> tuple[Embedding, *tuple[Any, ...]]:
    """Return the embedding and the classes behind `ds.tau.sel(m=m, sigma=sigma, trial=trial)`.

    A file cannot hold a function, so a sweep that was given one as `sets` or as `ensemble` needs
    the same one again. The sweep's solver and measure play no part in a draw, and are not needed.

    Args:
        ds: the result of `sweep`, of `transition` or of `load`.
        m: one of the sweep's numbers of rows.
        sigma: one of its distances. For a transition it is any gap, and by default the entry's
            `sigma_star`, at which the margin is just above the threshold.
        trial: the number of one of its trials.
        delta: any resolution. The default is the sweep's smallest.
        sets: the function that the sweep was given, if any.
        ensemble: the sweep's, if it is not a built-in one.
        quantiser: the sweep's own, for the embedding to hold. Without it, the embedding gets one
            with the same codes, which is read from the file.

    Returns:
        The embedding and the classes, as `(emb, a, b)`, with one more item for each further class.
        They hold NumPy arrays of the sweep's dtype, or float64 where `sets` or `classes` gave
        numbers that need it. A transition's balls are in float64. After the reduced sampler the
        problem is an equivalent one, in at most m + 1 dimensions.
    """
    settings = settings_of(ds)
    if settings["drawing_scheme"] != draws.SCHEME:
        raise ValueError(
            f"draws of scheme {settings['drawing_scheme']} are unknown; upgrade qeclipse_jax"
        )
    m = settings["m"][_index_on_axis("m", m, settings["m"])]
    number = _checked_trial(ds, trial)
    if delta is None:
        delta = settings["delta"][0]
    check_rank("delta", delta, 0)
    check_positive("delta", delta, or_zero=delta in settings["delta"])

    experiment = _experiment(settings, sets, ensemble, quantiser)
    inputs = experiment.inputs()
    options = compiler_options(jax.local_devices()[0].platform)
    draw = _compiled_draw(inputs.law, inputs.padding.most_rows, tuple(options.items()))
    with jax.enable_x64(experiment.dtype == "float64"):
        padded = draw(inputs.seed, np.uint32(number), m=m)
    padded = inputs.directed(jax.tree.map(np.array, padded))
    drawn = inputs.law.leading_rows(padded, m)

    classes = inputs.classes
    if settings["kind"] == "transition":
        gap = _critical_gap(ds, m, delta, number) if sigma is None else sigma
        check_rank("sigma", gap, 0)
        check_positive("sigma", gap, or_zero=True)
        # Its brackets do not allow for centres that are rounded to float32.
        classes = replace(classes, sigma=np.array([gap], float), radii=classes.radii.astype(float))
        drawn = drawn._replace(direction=drawn.direction.astype(float))
        sigma_index = 0
    elif sigma is None:
        raise ValueError("sigma is required for a sweep")
    else:
        sigma_index = _index_on_axis("sigma", sigma, settings["sigma"])
    if isinstance(experiment.classes, Family):  # as the user's own types, not as the kernels' ones
        classes = experiment.classes.narrowed(inputs.dtype)
    return entry_of(experiment, classes, drawn, sigma_index, inputs.dtype.type(delta))


def _critical_gap(ds: xr.Dataset, m: int, delta: float, trial: int) -> float:
    gaps = ds.sigma_star
    for name, value in (("m", m), ("delta", delta), ("trial", trial)):
        axis = tuple(np.atleast_1d(gaps[name]).tolist())
        index = _index_on_axis(name, value, axis)
        gaps = gaps.isel({name: index}, missing_dims="ignore")
    if not np.isfinite(gaps.item()):
        raise ValueError("no gap keeps the balls of this entry apart; give a sigma")
    return gaps.item()


def _index_on_axis(name: str, value: float, axis: tuple[float, ...]) -> int:
    check_rank(name, value, 0)
    nearest = min(axis, key=lambda point: abs(point - value))
    if not np.isclose(value, nearest, rtol=1e-6, atol=0):
        raise ValueError(f"{name} = {value} is not in this sweep; the nearest is {nearest}")
    return axis.index(nearest)


def _checked_trial(ds: xr.Dataset, trial: int) -> int:
    number = check_count("trial", trial, least=0, most=MAX_TRIALS)
    numbers = ds.trial.values if "trial" in ds.coords else range(ds.attrs["trials"])
    if number not in numbers:
        raise ValueError(f"trial {number} is not in this sweep")
    return number


def _experiment(settings: Settings, sets: Any, ensemble: Any, quantiser: Any) -> Experiment:
    """As much of the sweep's experiment as its draws depend on."""
    stored_ensemble = settings["ensemble"]
    is_built_in = stored_ensemble.partition(":")[0] in ENSEMBLES
    if ensemble is None and not is_built_in:
        raise ValueError(
            f"give the sweep's object or function as ensemble again; it was {stored_ensemble}"
        )
    experiment = Experiment.of(
        _classes(settings, sets),
        ensemble=as_ensemble(ensemble or stored_ensemble),
        quantiser=_quantiser(settings, quantiser),
        dither=settings["dither"],
        seed=settings["seed"],
        dtype=settings["dtype"],
    ).on_grid(settings["m"], settings["delta"])
    if str(experiment.ensemble) != stored_ensemble:
        raise ValueError(
            f"ensemble must be the sweep's, {stored_ensemble}; got {experiment.ensemble}"
        )
    # Set apart from the checks, which would repeat the sweep's warning of an ignored direction.
    return replace(experiment, sampler=settings["sampler"])


def _classes(settings: Settings, sets: SetsFunction | None) -> BallsOnALine | Family:
    stored = settings["sets"]
    if sets is None and stored is None:
        balls = BallsOnALine(
            settings["n"], settings["sigma"], settings["radii"], settings["direction"]
        )
        return on_simplex(balls, settings["classes"] or 2)
    given = "nothing"
    if sets is not None:
        family = Family.of(sets, settings["sigma"], settings["dtype"])
        if stored in (family.fingerprint, family.rankless_fingerprint, family.short_fingerprint):
            return family
        given = family.fingerprint
    raise ValueError(
        f"sets must be what the sweep was given, which was {stored or 'nothing'}; got {given}"
    )


def _quantiser(settings: Settings, given: Quantiser | None) -> Quantiser:
    stored = checked_quantiser(settings["bits"], settings["quantiser"])
    if given is None:
        return stored
    given = checked_quantiser(quantiser=given)
    if to_text(given) != to_text(stored):
        raise ValueError(f"quantiser must be the sweep's, {to_text(stored)}; got {to_text(given)}")
    return given


@lru_cache(maxsize=16)
def _compiled_draw(law: TrialLaw, size: int, options: Any) -> Callable[..., Trial]:
    """Compiled as the sweep was, since the options move the last bits of a draw."""
    return jax.jit(partial(Fair().draw, law, size=size), compiler_options=dict(options))
