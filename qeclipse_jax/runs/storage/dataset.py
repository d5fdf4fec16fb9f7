"""A sweep as an `xarray.Dataset`: its variables, its attributes and its summary table."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
import pandas as pd
import xarray as xr

from ..._version import __version__
from ...io.formats import SWEEP, Format
from ...io.settings import OTHERS, OWN_COORDINATES, Settings, attributes, coordinates, measure_names
from ..confidence import clopper_pearson
from ..tally import MEASURE_TOTALS, Tally, measure_totals

CONFIDENCE = 0.95
_GRID = ("m", "sigma", "delta")
_LIBRARY_VERSIONS = {f"{name}_version": version(name) for name in ("jax", "jaxlib", "numpy")}

_MARGIN_ENTRIES = ("lower", "upper", "steps", "converged")
_MARGIN_TOTALS = (
    "tau_min",
    "count_positive",
    "count_unconverged",
    "count_above",
    "count_straddled",
)
_ECLIPSE_ENTRIES = ("separated", "collided")
_ECLIPSE_TOTALS = ("count_separated", "count_collided", "count_undecided")
# Where there are more than two convex sets. Their last axis, `side`, holds the two classes.
_PAIR_ENTRIES = ("pair", "eclipse_pair")

_MEANINGS = {
    "tau": "consistency margin; equal to lower",
    "lower": "certified lower bound on the margin",
    "upper": "certified upper bound on the margin",
    "steps": "solver steps",
    "converged": "whether the bracket met the tolerance",
    "pair": "the two classes with the least margin",
    "eclipse_pair": "two classes that collide, or else stay undecided; -1 if separated",
    "tau_min": "smallest tau over the trials",
    "count_positive": "trials with tau > 0",
    "count_above": "trials with tau > {threshold}",
    "count_straddled": "trials with lower <= {threshold} < upper; they count as not separated",
    "count_unconverged": "trials whose bracket did not meet the tolerance",
    "separated": "proved: the classes share no signature",
    "collided": "proved: two points, one of each class, share a signature",
    "p_delta_min": "share of trials proved separated",
    "p_delta_max": "share of trials separated or undecided",
    "p_0": "share of trials with tau > 0",
    "p_bar": "share of trials with tau > {threshold}",
}
# Every name that a sweep's dataset or its summary can hold, but for those of a measure.
_RESERVED = {
    *(*_GRID, "n", "trial", "trials", "side", OTHERS),
    *_MEANINGS,
    *_ECLIPSE_TOTALS,
    *(f"{share}_{end}" for share in ("p_0", "p_bar", "p_delta") for end in ("low", "high")),
}


def entry_names(settings: Settings) -> list[str]:
    """Of the `Tally` of a sweep with these settings."""
    if settings["keep"] != "all":
        return []
    verdicts = _ECLIPSE_ENTRIES if settings["eclipse"] else ()
    pairs = []
    if settings["classes"] is not None:
        pairs = list(_PAIR_ENTRIES) if settings["eclipse"] else ["pair"]
    return [*_MARGIN_ENTRIES, *verdicts, *pairs, *measure_names(settings)]


def total_names(settings: Settings) -> list[str]:
    """Of the `Tally` of a sweep with these settings."""
    verdicts = _ECLIPSE_TOTALS if settings["eclipse"] else ()
    measured = [f"{name}_{kind}" for name in measure_names(settings) for kind in MEASURE_TOTALS]
    return [*_MARGIN_TOTALS, *verdicts, *measured]


def check_measure_names(names: Sequence[str]) -> None:
    """Refuse a measure whose variables would take the place of others."""
    taken = set(_RESERVED)
    for name in names:
        variables = [name, *(f"{name}_{kind}" for kind in (*MEASURE_TOTALS, "mean"))]
        for variable in variables:
            if variable in taken:
                raise ValueError(
                    f"the measure {name!r} cannot be stored, since the sweep has another "
                    f"variable called {variable!r}; give it another name"
                )
        taken.update(variables)


def to_dataset(settings: Settings, tally: Tally, device: str) -> xr.Dataset:
    """`device` says where the trials ran."""
    coords = {name: np.array(settings[name]) for name in _GRID}
    variables = {}
    if tally.entries:
        coords["trial"] = np.arange(tally.trials.start, tally.trials.stop)
        entries = {"tau": tally.entries["lower"].copy()}
        entries |= {name: tally.entries[name] for name in entry_names(settings)}
        for name, values in entries.items():
            sides = ("side",) if name in _PAIR_ENTRIES else ()
            grid = _GRID[: values.ndim - 1 - len(sides)]
            variable = _variable(settings, name, ("trial", *grid, *sides), values)
            variables[name] = variable.transpose(*grid, "trial", *sides)
    for name, values in sorted(_statistics(settings, tally).items()):
        variables[name] = _variable(settings, name, _GRID[: values.ndim], values)
    return with_settings(xr.Dataset(variables, coords), SWEEP, settings, len(tally.trials), device)


def _variable(
    settings: Settings, name: str, dims: tuple[str, ...], values: np.ndarray
) -> xr.Variable:
    if name not in _MEANINGS:
        return xr.Variable(dims, values)
    threshold = "delta + 2 noise" if settings["noise"] > 0 else "delta"
    description = _MEANINGS[name].format(threshold=threshold)
    is_papers_quantiser = settings["bits"] is None and settings["quantiser"] is None
    if name == "p_bar" and not is_papers_quantiser:
        description += "; it shows no separation under a quantiser with end cells or a period"
    return xr.Variable(dims, values, {"description": description})


def _statistics(settings: Settings, tally: Tally) -> dict[str, np.ndarray]:
    """The variables that are not over the trials: the totals, and what follows from them."""
    trials = len(tally.trials)
    statistics = dict(tally.totals)

    for share, count_name in (("p_0", "count_positive"), ("p_bar", "count_above")):
        count = tally.totals[count_name]
        low, high = clopper_pearson(count, trials, CONFIDENCE)
        statistics |= {share: count / trials, f"{share}_low": low, f"{share}_high": high}

    if settings["eclipse"]:
        # Undecided trials may go either way, so the share that is separated has two bounds.
        fewest = tally.totals["count_separated"]
        most = trials - tally.totals["count_collided"]
        statistics["p_delta_min"] = fewest / trials
        statistics["p_delta_max"] = most / trials
        statistics["p_delta_low"], _ = clopper_pearson(fewest, trials, CONFIDENCE)
        _, statistics["p_delta_high"] = clopper_pearson(most, trials, CONFIDENCE)

    if tally.entries:  # summed afresh, so that the chunks do not show even in the last digit
        statistics |= measure_totals(measure_names(settings), tally.entries)
    for name in measure_names(settings):
        statistics[f"{name}_mean"] = statistics[f"{name}_sum"] / trials
    return statistics


def with_settings(
    ds: xr.Dataset, file_format: Format, settings: Settings, trials: int, device: str
) -> xr.Dataset:
    """With the coordinates and attributes that say what was run, and where."""
    run = {"confidence": CONFIDENCE, "device": device, "qeclipse_jax_version": __version__}
    described = file_format.header() | attributes(settings, trials) | run | _LIBRARY_VERSIONS
    return ds.assign_coords(coordinates(settings, trials)).assign_attrs(described)


def summary(ds: xr.Dataset) -> pd.DataFrame:
    """One row for each (m, σ, δ)."""
    unlisted = {*OWN_COORDINATES, OTHERS}.intersection(ds.coords) - {"n", "trials"}
    totals = ds.drop_dims("trial", errors="ignore").drop_vars(unlisted)
    table = totals.to_dataframe(dim_order=_GRID).reset_index()
    first = ["n", *_GRID, "trials", "tau_min", "p_bar", "p_bar_low", "p_bar_high"]
    others = [name for name in table if name not in first]
    return table[first + others]
