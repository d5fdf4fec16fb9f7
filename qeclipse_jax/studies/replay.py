"""The problem behind one entry of a sweep or of a transition, drawn again."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from .._core.arrays import padded_rows
from .._core.checks import check_count, check_positive, check_rank
from .._core.memory import check_fits
from .._jax.guest import on_its_own
from .._jax.options import Optimisation
from .._jax.programs import PROGRAMS
from ..balls.line import BallsOnALine
from ..io.settings import Settings, along_m, one_experiment, settings_of
from ..io.upgrade import upgraded_dataset
from ..kernels.margin import margin
from ..runs.storage.code import OwnCode, Stamp
from ..runs.storage.settings import settings_for
from ..sensors.embedding import Embedding
from ..sensors.ensembles import ENSEMBLES, Circulant, EnsembleLike, Hadamard, as_ensemble
from ..sensors.matrices import Operator
from ..sensors.quantisers import Quantiser
from ..sensors.quantisers.naming import checked_quantiser, to_text
from ..sensors.random import draws
from ..sets.union import pieces_of
from ..theory.sweeps import critical_bounds
from ..trials.describe import on_simplex
from ..trials.drawing import Fair, Trial, TrialLaw
from ..trials.entry import entry_of
from ..trials.experiment import Experiment
from ..trials.families import Family, MovingSets, SetsFunction
from ..trials.inputs import TrialInputs
from ..trials.limits import MAX_TRIALS
from ..trials.moving import at_distance
from ..trials.projection import lazy_balls

_SAME = 1e-6  # the relative distance within which a number names a point of an axis
_MOST_AS_ARRAY = 2**27  # entries of a Hadamard or circulant Φ that is returned as an array
_CHECKED_TO = 1e-5  # the relative accuracy to which a problem must agree with the stored bracket
_CONTRADICTION = (
    "the problem that these settings give contradicts the stored bracket; either the dataset was "
    "joined or changed in a way that lost this entry's own settings, or sets or ensemble is not "
    "the sweep's"
)


@on_its_own()
def replay(
    ds: xr.Dataset,
    *,
    n: int | None = None,
    m: int | None = None,
    ratio: float | None = None,
    sigma: float | None = None,
    distance: float | None = None,
    trial: int,
    delta: float | None = None,
    sets: SetsFunction | MovingSets | None = None,
    ensemble: EnsembleLike | None = None,
    quantiser: Quantiser | None = None,
) -> tuple[Embedding, *tuple[Any, ...]]:
    """Return the embedding and the classes behind `ds.tau.sel(m=m, sigma=sigma, trial=trial)`.

    A file cannot hold a function, so a sweep that was given one as `sets` or as `ensemble` needs
    the same one again. The sweep's solver and measure play no part in a draw, and are not needed.
    The problem is solved once more, and is refused if it contradicts the stored bracket.

    Where your code's fingerprint cannot be compared, or a callback has no version, that is the only
    check. In a sweep, a separation carries over to more rows and a collision to fewer, so `eclipse`
    may leave open a replayed entry that the sweep decided.

    Args:
        ds: the result of `sweep`, of `transition` or of `load`. It may have been joined with
            others or cut down, and the entry's own settings are used.
        n: one of its dimensions, if it has several.
        m: one of its numbers of rows.
        ratio: in place of m, one of its ratios.
        sigma: one of its distances. For a transition it is any gap, and by default the entry's
            `sigma_star`, at which the margin is just above the threshold.
        distance: in place of σ, for a transition of `sets`: any distance between the nearest
            centres, and by default the entry's `distance_star`.
        trial: the number of one of its trials.
        delta: any resolution. The default is the sweep's smallest.
        sets: what the sweep was given, if anything.
        ensemble: the sweep's, if it is not a built-in one.
        quantiser: the sweep's own, for the embedding to hold. Without it, the embedding gets one
            with the same codes, which is read from the file.

    Returns:
        The embedding and the classes, as `(emb, a, b)`, with one more item for each further class.
        They hold NumPy arrays of the sweep's dtype, or float64 where `sets` or `classes` gave
        numbers that need it. A transition's classes are in float64, and a set of your own comes
        wrapped in one that moves it. After the reduced sampler the problem is an equivalent one, in
        at most m + 1 dimensions. After the lazy one, Φ is the part that was revealed and a fresh
        rest, in float64. A Hadamard or circulant Φ of over 2²⁷ entries is not formed.
    """
    entry = _entry(*_at_rows(upgraded_dataset(ds), n, m, ratio), sigma, trial, delta)
    settings = settings_of(entry)
    moves_sets = settings["kind"] == "transition" and settings["sets"] is not None
    if moves_sets and sigma is not None:
        raise ValueError("a transition of sets has no sigma; give the distance between the centres")
    if distance is not None and not moves_sets:
        raise ValueError("distance is for a transition of sets; give sigma")
    if settings["drawing_scheme"] != draws.SCHEME:
        raise ValueError(
            f"draws of scheme {settings['drawing_scheme']} are unknown; upgrade qeclipse_jax"
        )
    if delta is None:
        delta = entry.delta.min().item()
    check_positive("delta", delta, or_zero=delta in settings["delta"])

    experiment = _experiment(settings, Stamp.of_dataset(entry), sets, ensemble, quantiser)
    inputs = experiment.inputs()
    drawn = _drawn(experiment, inputs, entry, trial, delta)

    def problem(classes: Any, drawn: Trial, sigma_index: int) -> tuple[Embedding, *tuple[Any, ...]]:
        return entry_of(experiment, classes, drawn, sigma_index, inputs.dtype.type(delta))

    if isinstance(experiment.classes, Family) and moves_sets:
        embedding, *_ = problem(experiment.classes.sets, drawn, 0)
        given = experiment.classes.first

        def moved(distance: float) -> tuple[Embedding, *tuple[Any, ...]]:
            return embedding, *at_distance(given, distance)

        _check_critical_gap(entry, moved)
        return moved(_chosen_gap(entry, delta, "distance", distance))

    if settings["kind"] == "transition":
        # Its brackets do not allow for centres that are rounded to float32.
        balls = replace(inputs.classes, radii=inputs.classes.radii.astype(float))
        drawn = drawn._replace(direction=drawn.direction.astype(float))

        def at_gap(gap: float) -> tuple[Embedding, *tuple[Any, ...]]:
            return problem(replace(balls, sigma=np.array([gap], float)), drawn, 0)

        _check_critical_gap(entry, at_gap)
        return at_gap(_chosen_gap(entry, delta, "sigma", sigma))

    classes = inputs.classes
    if isinstance(experiment.classes, Family):  # as the user's own types, not as the kernels' ones
        classes = experiment.classes.narrowed(inputs.dtype)
    found = problem(classes, drawn, settings["sigma"].index(entry.sigma.item()))
    _check_margin(entry, *found)
    return found


def _drawn(
    experiment: Experiment, inputs: TrialInputs, entry: xr.Dataset, trial: int, delta: float
) -> Trial:
    """With exactly the entry's m rows, in NumPy's arrays."""
    m = entry.m.item()
    if inputs.law.is_lazy_at(m):
        return _completed(experiment, inputs, entry, trial, delta)
    law = inputs.law
    size = law.rows_at_once(inputs.padding.most_rows)
    if m * experiment.n <= _MOST_AS_ARRAY or not isinstance(law.ensemble, Hadamard | Circulant):
        law = replace(law, is_unformed=False)
        _check_formable((m, law.columns(m)), inputs.dtype)
        size = m if inputs.law.is_unformed else size
    with jax.enable_x64(experiment.dtype == "float64"):
        padded = _as_a_sweep(_draw, (law, size), (inputs.seed, np.uint32(trial), m))
    return law.leading_rows(inputs.directed(jax.tree.map(np.array, padded)), m)


def _check_formable(shape: tuple[int, int], dtype: Any) -> None:
    size = 3 * shape[0] * shape[1] * np.dtype(dtype).itemsize  # with the copies that drawing takes
    check_fits(shape, size, "replay has to form it, so choose a smaller m", traced=False)


def _completed(
    experiment: Experiment, inputs: TrialInputs, entry: xr.Dataset, trial: int, delta: float
) -> Trial:
    """Solve the entry again, which reveals the same columns, and then draw the others."""
    m = entry.m.item()
    _check_formable((m, experiment.n), float)
    sigma = None
    if "sigma" in entry.coords:
        sigma = np.array(entry.sigma.item(), inputs.dtype).astype(float)
    else:  # each δ of a transition has a matrix of its own
        _on_axis(entry, "delta", delta)
    threshold = replace(inputs, deltas=np.array(delta, inputs.dtype)).thresholds
    arguments = inputs, np.uint32(trial), np.int32(m), sigma, threshold
    with jax.enable_x64(True):
        phi = np.array(_as_a_sweep(_reveal, (padded_rows(m),), arguments).completed(m))
    unit_dither = draws.unit_dither(draws.trial_words(inputs.seed, jnp.uint32(trial)), m)
    arrays: Any = phi, np.array(unit_dither, inputs.dtype), np.eye(1, experiment.n)[0]
    return Trial(*arrays)


def _as_a_sweep(function: Callable[..., Any], static: tuple, arguments: tuple) -> Any:
    """Compiled as the sweep was, since the options move the last bits of a draw."""
    platform = jax.local_devices()[0].platform
    return PROGRAMS.run(function, static, arguments, platform, Optimisation.BRISK)


def _draw(law: TrialLaw, size: int, seed: Any, number: Any, m: Any) -> Trial:
    return Fair().draw(law, seed, number, size, m)


def _reveal(size: int, inputs: TrialInputs, number: Any, m: Any, sigma: Any, threshold: Any) -> Any:
    return lazy_balls(inputs, number, size, m).revealed(sigma, threshold)


def _at_rows(ds: xr.Dataset, n: Any, m: Any, ratio: Any) -> tuple[xr.Dataset, int]:
    """The part of one n, over m, and the m that is meant."""
    if (m is None) == (ratio is None):
        raise ValueError("give either m or ratio")
    if n is not None and "n" in ds.coords:
        n = _on_axis(ds, "n", n)
        ds = ds.sel(n=n) if "n" in ds.dims else ds
    if "ratio" in ds.coords and "n" in ds.dims:
        if ds.sizes["n"] > 1:
            raise ValueError("this dataset has several n; give one, or choose it with .sel(n=...)")
        ds = ds.squeeze("n")
    if ratio is not None:
        if "ratio" not in ds.coords:
            raise ValueError("this sweep has no ratios; give m")
        m = ds.m.values[ds.ratio.values == _on_axis(ds, "ratio", ratio)].item(0)
    return along_m(ds), m


def _entry(ds: xr.Dataset, m: int, sigma: Any, trial: int, delta: Any) -> xr.Dataset:
    """The part of a dataset that these name, with the attributes of its own settings."""
    if "m" not in ds.coords or "delta" not in ds.coords:
        raise ValueError("this dataset is not a sweep, or has lost its coordinates")
    number = check_count("trial", trial, least=0, most=MAX_TRIALS)
    wanted = {"m": _on_axis(ds, "m", m)}
    if "sigma" in ds.coords:
        if sigma is None:
            raise ValueError("sigma is required for a sweep")
        wanted["sigma"] = _on_axis(ds, "sigma", sigma)
    if delta is None:
        delta = ds.delta.min().item()
    check_rank("delta", delta, 0)
    if np.isclose(ds.delta, delta, rtol=_SAME, atol=0).any():
        wanted["delta"] = _on_axis(ds, "delta", delta)
    if "trial" in ds.coords:
        if number not in ds.trial.values:
            raise ValueError(f"trial {number} is not in this sweep")
        wanted["trial"] = number

    # Joined sweeps may hold a value twice, which will do if both have the same settings.
    places = {name: np.flatnonzero(ds[name] == x) for name, x in wanted.items() if name in ds.dims}
    # Only the entry is loaded, of a dataset that is on disk or in Dask's chunks.
    entry = one_experiment(ds.isel(places).compute()).isel(dict.fromkeys(places, 0))
    if "trial" not in ds.coords and number >= entry.attrs["trials"]:
        raise ValueError(f"trial {number} is not in this sweep")
    if any(entry[name].isnull().all() for name in ("steps", "count_unconverged") if name in entry):
        raise ValueError("this entry was never run: none of the sweeps that were joined has it")
    return entry


def _on_axis(ds: xr.Dataset, name: str, value: float) -> Any:
    """The axis's own number for a value."""
    check_rank(name, value, 0)
    if ds[name].size == 0:
        raise ValueError(f"this selection of the sweep has no {name}")
    nearest = min(np.ravel(ds[name]).tolist(), key=lambda point: abs(point - value))
    if not np.isclose(value, nearest, rtol=_SAME, atol=0):
        raise ValueError(f"{name} = {value} is not in this sweep; the nearest is {nearest}")
    return nearest


def _chosen_gap(entry: xr.Dataset, delta: float, name: str, given: float | None) -> float:
    """The argument of this name, which is by default the entry's critical value."""
    if given is not None:
        check_rank(name, given, 0)
        check_positive(name, given, or_zero=True)
        return given
    _on_axis(entry, "delta", delta)
    _, critical = critical_bounds(entry)
    if not np.isfinite(critical.item()):
        raise ValueError(f"no gap keeps the classes of this entry apart; give a {name}")
    return critical.item()


def _margin_bounds(embedding: Embedding, *classes: Any) -> tuple[float, float]:
    """A quick bracket, widened for draws whose last bits another machine has moved."""
    sets = classes if len(classes) == 2 else [list(classes)]
    found: Any = margin(embedding.phi, *sets, tol=_CHECKED_TO)
    with jax.enable_x64(True):
        first, second = (pieces_of(classes[k])[0] for k in getattr(found, "pair", (0, 1)))
        distance = np.linalg.norm(np.subtract(first.center, second.center, dtype=float))
    room = _CHECKED_TO * distance * _longest_row(embedding.phi)
    return float(found.lower) - room, float(found.upper) + room


def _longest_row(phi: Any) -> float:
    return float(
        (phi.row_norms() if isinstance(phi, Operator) else np.linalg.norm(phi, axis=1)).max()
    )


def _check_margin(entry: xr.Dataset, embedding: Embedding, *classes: Any) -> None:
    """Refuse a problem that the stored numbers rule out. Counts alone bound its margin below."""
    lower, upper = _margin_bounds(embedding, *classes)
    least = [entry[name].item() for name in ("tau", "lower", "tau_min") if name in entry]
    most = entry.upper.item() if "upper" in entry else np.inf
    if lower > most or upper < max(least, default=0):
        raise ValueError(_CONTRADICTION)


def _check_critical_gap(entry: xr.Dataset, at_gap: Callable[[float], Any]) -> None:
    """The margin must pass the threshold between the stored bounds."""
    entry = entry.isel(delta=0, missing_dims="ignore")
    threshold = entry.delta.item() + 2 * entry.noise.item()
    narrow, wide = (bound.item() for bound in critical_bounds(entry))
    if 0 < narrow < np.inf and _margin_bounds(*at_gap(narrow))[0] > threshold:
        raise ValueError(_CONTRADICTION)
    if wide < np.inf and _margin_bounds(*at_gap(wide))[1] < threshold:
        raise ValueError(_CONTRADICTION)


def _experiment(
    settings: Settings, stamp: Stamp, sets: Any, ensemble: Any, quantiser: Any
) -> Experiment:
    """As much of the sweep's experiment as its draws depend on."""
    stored_ensemble = settings["ensemble"]
    is_built_in = stored_ensemble.partition(":")[0] in ENSEMBLES
    if ensemble is None and not is_built_in:
        raise ValueError(
            f"give the sweep's object or function as ensemble again; it was {stored_ensemble}"
        )
    experiment = Experiment.of(
        _classes(settings, sets),
        ensemble=as_ensemble(stored_ensemble if ensemble is None else ensemble),
        quantiser=_quantiser(settings, quantiser),
        dither=settings["dither"],
        seed=settings["seed"],
        dtype=settings["dtype"],
        noise=settings["noise"],
        tol=settings["tol"],
        max_steps=settings["max_steps"],
    )
    experiment = replace(experiment, kind=settings["kind"])
    experiment = experiment.on_grid(settings["m"], settings["delta"])

    code = OwnCode.of(experiment)
    given = settings_for(experiment, code)
    for name in ("ensemble", "sets"):
        if given[name] != settings[name]:
            raise ValueError(f"{name} must be the sweep's, {settings[name]}; got {given[name]}")
    for name, is_same in code.compared(stamp).items():
        if is_same is False:
            raise ValueError(f"{name} must be the sweep's, and this one computes something else")
    # Otherwise the entry's own bracket checks the problem, whatever code has drawn it.
    if code.unversioned and settings["keep"] == "counts":
        raise ValueError(f"this sweep kept no bracket to check a problem by, and {code.doubt}")
    # Set apart from the checks, which would repeat the sweep's warning of an ignored direction.
    return replace(experiment, sampler=settings["sampler"])


def _classes(settings: Settings, sets: Any) -> BallsOnALine | Family:
    stored = settings["sets"]
    if sets is None and stored is None:
        balls = BallsOnALine(
            settings["n"], settings["sigma"], settings["radii"], settings["direction"]
        )
        return on_simplex(balls, settings["classes"] or 2)
    if sets is None or stored is None:
        raise ValueError(f"sets must be what the sweep was given, which was {stored or 'nothing'}")
    if settings["kind"] == "transition":
        return Family.to_move(sets, settings["n"], settings["dtype"])
    return Family.of(sets, settings["sigma"], settings["dtype"], settings["n"])


def _quantiser(settings: Settings, given: Quantiser | None) -> Quantiser:
    stored = checked_quantiser(settings["bits"], settings["quantiser"])
    if given is None:
        return stored
    given = checked_quantiser(quantiser=given)
    if to_text(given) != to_text(stored):
        raise ValueError(f"quantiser must be the sweep's, {to_text(stored)}; got {to_text(given)}")
    return given
