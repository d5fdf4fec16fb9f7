"""The settings of a sweep or a transition, and how its dataset carries them.

The *settings* are plain values that determine the results. A user's code cannot be stored, so a
name stands for it, and its fingerprint is under "fingerprints". The number of trials is not among
the settings: it only says how far the one sequence of trials has been run.

A dataset holds them twice. Its attributes are for people and for the folder. But xarray gives
joined datasets the attributes of the first, so everything else reads the coordinates, which follow
each entry through `concat`, `merge` and `sel`.
"""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:  # the theory's formulas should not wait for xarray to load
    import xarray as xr

Settings: TypeAlias = dict[str, Any]

NAMES = (
    *("kind", "n", "m", "sigma", "delta", "radii", "direction", "sets", "classes"),
    *("ensemble", "sampler", "bits", "quantiser", "dither", "noise"),
    *("method", "tol", "max_steps", "dtype", "eclipse", "effort", "measure", "keep"),
    *("seed", "drawing_scheme", "fingerprints"),
)
# Sweeps that differ in these alone, or in their grids, join with no further argument.
OWN_COORDINATES = ("n", "noise", "bits", "seed", "trials")
OTHERS = "other_settings"  # the coordinate that holds the rest, as JSON
_GRID = ("m", "sigma", "delta")
# A user's code is fingerprinted along one axis, whose values `replay` must then know.
_FINGERPRINTED_ALONG = {"sets": "sigma", "ensemble": "m"}

_PLAIN_ATTRIBUTES = ("seed", "method", "tol", "max_steps", "sampler", "drawing_scheme", "ensemble")
_OPTIONAL_ATTRIBUTES = ("bits", "quantiser", "sets", "classes", "measure")


def to_json(settings: Settings) -> str:
    return json.dumps({name: settings[name] for name in NAMES if name in settings})


def checked(stored: dict[str, Any]) -> Settings:
    """Settings from parsed JSON."""
    unknown = stored.keys() - set(NAMES)
    if unknown:
        raise ValueError(f"this sweep has the setting {min(unknown)!r}; upgrade qeclipse_jax")
    missing = NAMES - stored.keys()
    if missing:
        raise ValueError(f"this sweep has lost the setting {min(missing)!r}")
    return {name: tuple(x) if isinstance(x, list) else x for name, x in stored.items()}


def measure_names(settings: Settings) -> list[str]:
    return [] if settings["measure"] is None else settings["measure"].split(",")


def coordinates(settings: Settings, trials: int) -> dict[str, Any]:
    """The scalar coordinates of a dataset. The grid and `keep` show in it already."""
    values = settings | {"trials": trials, "bits": float(settings["bits"] or math.inf)}
    # A measure that is called "bits" keeps its name, and the setting stays among the others.
    own = [name for name in OWN_COORDINATES if name not in measure_names(settings)]
    needed_axes = [_FINGERPRINTED_ALONG.get(name) for name in settings["fingerprints"]]
    left_out = [*own, "keep", *(axis for axis in _GRID if axis not in needed_axes)]
    others = {name: value for name, value in settings.items() if name not in left_out}
    return {name: values[name] for name in own} | {OTHERS: to_json(others)}


def attributes(settings: Settings, trials: int) -> dict[str, Any]:
    """The settings as JSON, and some of them again in types that netCDF has, for people to read."""
    attributes = {
        "settings": to_json(settings),
        **{name: settings[name] for name in _PLAIN_ATTRIBUTES},
        **{name: settings[name] for name in _OPTIONAL_ATTRIBUTES if settings[name] is not None},
        "dither": int(settings["dither"]),
        "trials": trials,
    }
    if settings["noise"] > 0:
        attributes["noise"] = settings["noise"]
    if settings["sets"] is None and settings["classes"] is not None:
        attributes["radius"] = settings["radii"][0]
    elif settings["sets"] is None:
        direction = settings["direction"]
        attributes["radii"] = list(settings["radii"])
        attributes["direction"] = direction if isinstance(direction, str) else "given"
    return attributes


def settings_of(ds: xr.Dataset) -> Settings:
    """From the attributes, of a dataset as it was written or as `one_experiment` returned it."""
    if "settings" not in ds.attrs:
        raise ValueError("this dataset is not a sweep, or has lost its attributes")
    return checked(json.loads(ds.attrs["settings"]))


def is_series(ds: xr.Dataset) -> bool:
    """Whether it has an axis for n, or one for the ratio m/n."""
    return "n" in ds.dims or "ratio" in ds.dims


def each_n(ds: xr.Dataset) -> list[xr.Dataset]:
    """The part of each n, ascending. A dataset of one n is its own only part."""
    if "n" not in ds.dims:
        return [ds]
    return [ds.isel(n=index) for index in np.argsort(ds.n.values)]


def along_m(ds: xr.Dataset) -> xr.Dataset:
    """Over m in place of the ratio, once n has been chosen. Two ratios may have had one m."""
    if "ratio" not in ds.dims or "n" in ds.dims:
        return ds
    return ds.swap_dims(ratio="m").drop_duplicates("m").drop_vars("ratio")


def one_experiment(ds: xr.Dataset) -> xr.Dataset:
    """A dataset whose entries all have the same settings, with attributes that say so.

    Any other is refused, with the selection that it needs.
    """
    for name, size in ds.sizes.items():
        if size == 0:
            raise ValueError(f"this selection of the sweep has no {name}")
    if OTHERS not in ds.coords and "settings" not in ds.attrs:  # it was made by hand
        return ds
    ds = along_m(ds.squeeze([name for name in _joined_along(ds) if ds.sizes[name] == 1]))
    for name in _joined_along(ds):
        raise ValueError(
            f"this dataset joins several sweeps along {name}; choose one, with "
            f".sel({name}=...) or .isel({name}=0)"
        )

    stored = json.loads(_only_value(ds, OTHERS))
    values = {name: _only_value(ds, name) for name in OWN_COORDINATES if name not in stored}
    ds = ds.assign_coords(values)
    trials = int(values.pop("trials"))
    if "bits" in values:
        values["bits"] = None if math.isinf(values["bits"]) else int(values["bits"])
    for axis in _GRID:
        values[axis] = np.unique(ds[axis]).tolist() if axis in ds.coords else []
    values["keep"] = "all" if "trial" in ds.coords else "counts"
    described = attributes(checked(values | stored), trials)

    may_be_stale = (*_OPTIONAL_ATTRIBUTES, "noise", "radius", "radii", "direction")
    kept = {name: value for name, value in ds.attrs.items() if name not in may_be_stale}
    ds.attrs = kept | described
    return ds


def _joined_along(ds: xr.Dataset) -> list[Any]:
    """The dimensions that no one sweep has."""
    return [name for name in ds.dims if name not in (*_GRID, "ratio", "trial", "level", "side")]


def _only_value(ds: xr.Dataset, name: str) -> Any:
    if name not in ds.coords:
        raise ValueError(f"this dataset has lost its coordinate {name}; select without drop=True")
    values = set(np.ravel(ds[name]).tolist())
    if len(values) > 1:
        what = "settings" if name == OTHERS else name
        raise ValueError(
            f"this dataset joins sweeps that differ in their {what}, along {ds[name].dims[0]}; "
            "select the entries of one of them"
        )
    return values.pop()
