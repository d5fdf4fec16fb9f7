"""The kinds of stored experiment: what each records of a trial, and how that becomes a file.

All else about running, saving, resuming and sharing trials is the same for every kind.
"""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...io.files import write_atomically
from ...io.formats import SWEEP, TRANSITION, Format
from ...io.settings import Settings, settings_of
from ...io.upgrade import upgraded_dataset
from ..experiment import Experiment
from ..tally import Tally, sweep_tally, transition_tally
from ..trials import observables
from . import dataset, gaps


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


def write_dataset(ds: xr.Dataset, path: Path) -> None:
    # Built in memory, because HDF5 does not survive a full disk gracefully.
    write_atomically(path, ds.to_netcdf(engine="h5netcdf"))


def read_dataset(path: Path) -> xr.Dataset:
    with path.open("rb") as file:
        try:
            ds = xr.load_dataset(file, engine="h5netcdf")
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(f"{path} is damaged, or is not a saved sweep or transition") from error
    formats = {kind.format.name: kind.format for kind in KINDS.values()}
    formats.get(str(ds.attrs.get("format")), SWEEP).check(path, ds.attrs)
    return upgraded_dataset(ds)
