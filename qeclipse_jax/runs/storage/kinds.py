"""The kinds of stored experiment: what each records of a trial, and how that becomes a file.

All else about running, saving, resuming and sharing trials is the same for every kind.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...io.formats import SWEEP, TRANSITION, Format
from ...io.overwriting import Output, starts_with, write_output
from ...io.settings import Settings, settings_of
from ...io.upgrade import upgraded_dataset
from ...trials import observables
from ...trials.experiment import Experiment
from ..tally import Tally, sweep_tally, transition_tally
from . import dataset, gaps

_SUMMARY_STARTS = b"n,m,sigma,delta,trials,tau_min,p_bar,", b"n,m,delta,level,trials,contour,"


class Kind(NamedTuple):
    """Its name is the key of `KINDS`, and starts the names of its files."""

    format: Format
    observable: observables.Observable
    tally: Callable[[Experiment, range, dict[str, np.ndarray]], Tally]
    entry_names: Callable[[Settings], list[str]]  # of such a tally
    total_names: Callable[[Settings], list[str]]
    to_dataset: Callable[[Settings, Tally, str], xr.Dataset]
    summary: Callable[[xr.Dataset], pd.DataFrame]


KINDS = {
    "sweep": Kind(
        format=SWEEP,
        observable=observables.every_grid_point,
        tally=sweep_tally,
        entry_names=dataset.entry_names,
        total_names=dataset.total_names,
        to_dataset=dataset.to_dataset,
        summary=dataset.summary,
    ),
    "transition": Kind(
        format=TRANSITION,
        observable=observables.critical_gaps,
        tally=transition_tally,
        entry_names=gaps.entry_names,
        total_names=gaps.total_names,
        to_dataset=gaps.to_dataset,
        summary=gaps.summary,
    ),
}


def to_tally(ds: xr.Dataset) -> Tally:
    """The trials of a finished result, to be continued."""
    settings = settings_of(ds)
    kind = KINDS[settings["kind"]]
    totals = {name: ds[name].values for name in kind.total_names(settings)}
    entries = {name: ds[name].transpose("trial", ...).values for name in kind.entry_names(settings)}
    return Tally(range(int(ds.attrs["trials"])), totals, entries)


def _is_result(path: Path) -> bool:
    """Of any version. HDF5 stores the name of the format as it is, so even a damaged one shows."""
    if not starts_with(path, b"\x89HDF"):
        return False
    content = path.read_bytes()
    return any(kind.format.name.encode() in content for kind in KINDS.values())


RESULT = Output("a saved sweep or transition", _is_result)
SUMMARY = Output("a summary", lambda path: starts_with(path, *_SUMMARY_STARTS))


def write_dataset(ds: xr.Dataset, path: Path) -> None:
    """For a run that has been allowed the folder, and continues what the file holds."""
    # Built in memory, because HDF5 does not survive a full disk gracefully.
    write_output(path, ds.to_netcdf(engine="h5netcdf"), RESULT, overwrite=True)


def read_dataset(path: Path) -> xr.Dataset:
    with path.open("rb") as file:
        try:
            ds = xr.load_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved sweep or transition") from error
    formats = {kind.format.name: kind.format for kind in KINDS.values()}
    formats.get(str(ds.attrs.get("format")), SWEEP).check(path, ds.attrs)
    return upgraded_dataset(ds)
