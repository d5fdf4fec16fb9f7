"""A sweep as an `xarray.Dataset`: its variables, its summary table and its netCDF file."""

from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import betaincinv

from ..._version import __version__
from ...io.files import write_atomically
from ...io.formats import SWEEP
from ..trials.settings import Settings
from ..trials.tally import Tally
from .settings import from_json, to_json, version_for

CONFIDENCE = 0.95
_GRID = ("m", "sigma", "delta")
TOTALS = (
    *("tau_min", "count_positive", "count_unconverged", "count_above", "count_straddled"),
    *("count_separated", "count_collided", "count_undecided"),
)
ENTRIES = ("lower", "upper", "steps", "converged", "separated", "collided")

_MEANINGS = {
    "tau": "consistency margin; equal to lower",
    "lower": "certified lower bound on the margin",
    "upper": "certified upper bound on the margin",
    "steps": "solver steps",
    "converged": "whether the bracket met the tolerance",
    "tau_min": "smallest tau over the trials",
    "count_positive": "trials with tau > 0",
    "count_above": "trials with tau > delta",
    "count_straddled": "trials with lower <= delta < upper; they count as not separated",
    "count_unconverged": "trials whose bracket did not meet the tolerance",
    "separated": "proved: the classes share no signature",
    "collided": "proved: two points, one of each class, share a signature",
    "p_delta_min": "share of trials proved separated",
    "p_delta_max": "share of trials separated or undecided",
    "p_0": "share of trials with tau > 0",
    "p_bar": "share of trials with tau > delta",
}


def interval(
    successes: np.ndarray, trials: int, confidence: float = CONFIDENCE
) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's exact two-sided interval for a binomial share."""
    tail, failures = (1 - confidence) / 2, trials - successes
    low = np.where(successes > 0, betaincinv(successes, failures + 1, tail), 0)
    high = np.where(failures > 0, betaincinv(successes + 1, failures, 1 - tail), 1)
    return low, high


def to_dataset(settings: Settings, tally: Tally, device: str) -> xr.Dataset:
    trials = len(tally.trials)
    cells = {name: tally.totals[name] for name in TOTALS if name in tally.totals}
    for name, count in (("p_0", cells["count_positive"]), ("p_bar", cells["count_above"])):
        cells[name] = count / trials
        cells[f"{name}_low"], cells[f"{name}_high"] = interval(count, trials)
    if settings.eclipse:
        least, most = cells["count_separated"], trials - cells["count_collided"]
        cells["p_delta_min"], cells["p_delta_max"] = least / trials, most / trials
        cells["p_delta_low"], _ = interval(least, trials)
        _, cells["p_delta_high"] = interval(most, trials)

    entries = {
        name: np.moveaxis(tally.entries[name], 0, -1) for name in ENTRIES if name in tally.entries
    }
    coords: dict = {name: np.array(getattr(settings, name)) for name in (*_GRID, "n")}
    if entries:
        entries = {"tau": entries["lower"].copy(), **entries}
        coords["trial"] = np.arange(tally.trials.start, tally.trials.stop)
    variables = {name: ((*_GRID[: x.ndim - 1], "trial"), x) for name, x in entries.items()}
    variables |= {name: (_GRID[: x.ndim], x) for name, x in sorted(cells.items())}
    labelled = {
        name: (*variable, {"description": _MEANINGS[name]} if name in _MEANINGS else {})
        for name, variable in variables.items()
    }
    plain = ("seed", "radii", "method", "tol", "max_steps", "sampler", "drawing_scheme")
    attrs = {
        **SWEEP.header(version_for(settings)),
        "settings": to_json(settings),
        **{name: np.array(getattr(settings, name)).tolist() for name in plain},
        "trials": trials,
        "confidence": CONFIDENCE,
        "device": device,
        "qeclipse_jax_version": __version__,
        **_LIBRARIES,
    }
    attrs |= {"ensemble": settings.ensemble, "dither": int(settings.dither)}
    attrs["direction"] = settings.direction if isinstance(settings.direction, str) else "given"
    if settings.bits is not None:
        attrs["bits"] = settings.bits
    if settings.sets is not None:
        attrs["sets"] = settings.sets
        del attrs["radii"], attrs["direction"]
    return xr.Dataset(labelled, coords, attrs)


_LIBRARIES = {f"{name}_version": version(name) for name in ("jax", "jaxlib", "numpy")}


def settings_of(ds: xr.Dataset) -> Settings:
    if "settings" not in ds.attrs:
        raise ValueError("this dataset is not a sweep, or has lost its attributes")
    return from_json(ds.attrs["settings"])


def to_tally(ds: xr.Dataset) -> Tally:
    """The trials of a finished sweep, to be continued."""
    totals = {name: ds[name].values for name in TOTALS if name in ds}
    entries = {name: np.moveaxis(ds[name].values, -1, 0) for name in ENTRIES if name in ds}
    return Tally(range(int(ds.attrs["trials"])), totals, entries)


def summary(ds: xr.Dataset) -> pd.DataFrame:
    """One row for each (m, σ, δ)."""
    table = ds.drop_dims("trial", errors="ignore").to_dataframe(dim_order=_GRID).reset_index()
    table["trials"] = ds.attrs["trials"]
    first = ["n", *_GRID, "trials", "tau_min", "p_bar", "p_bar_low", "p_bar_high"]
    return table[[*first, *(name for name in table if name not in first)]]


def write_sweep(ds: xr.Dataset, path: Path) -> None:
    # Built in memory, because HDF5 does not survive a full disk gracefully.
    write_atomically(path, ds.to_netcdf(engine="h5netcdf"))


def read_sweep(path: Path) -> xr.Dataset:
    with path.open("rb") as file:
        try:
            ds = xr.load_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved sweep") from error
    SWEEP.check(path, ds.attrs)
    return ds
