"""Several n as one dataset, and in one folder.

Each n has a `Folder` of its own inside that one, which holds just what a call with its n and its m
would leave. So resuming, shards and the checks of a user's code know nothing of the other n. The
outer folder holds only the joined result, which can always be made again from the inner ones.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd
import xarray as xr

from ...io.overwriting import FOLDER_REMEDY, holds_something
from ...io.settings import is_series
from ...trials.describe import rows_of_ratio
from ...trials.series import Series
from . import results
from .code import LAST_BITS
from .folder import Folder, claimed_n, discard_dimensions
from .kinds import KINDS, read_dataset


def joined(series: Series, datasets: Sequence[xr.Dataset]) -> xr.Dataset:
    """From the result of each experiment."""
    if series.is_plain:
        return datasets[0]
    parts = [_along_ratio(ds, series.ratios) for ds in datasets]
    if not series.has_axis_n:
        return parts[0]

    # A user's code differs with n, so what is held of it must follow each n, as the settings do.
    if LAST_BITS in parts[0].attrs:
        parts = [ds.assign_coords({LAST_BITS: ds.attrs[LAST_BITS]}) for ds in parts]
    scalars = [name for name in parts[0].coords if name not in (*parts[0].dims, "n")]
    differing = [
        name
        for name in scalars
        if name == "m" or not all(ds[name].variable.equals(parts[0][name].variable) for ds in parts)
    ]
    # The shares of a shard differ where some n have more trials saved than others.
    ds = xr.concat(parts, "n", data_vars="all", coords=differing, compat="override", join="outer")
    ds.attrs = {name: value for name, value in parts[0].attrs.items() if name != LAST_BITS}
    for name in ("schedule", "device"):
        ds.attrs[name] = ", ".join(sorted({part.attrs.get(name, "none") for part in parts}))
    return ds


def _along_ratio(ds: xr.Dataset, ratios: Sequence[float] | None) -> xr.Dataset:
    """Two ratios that round to one m both get its results."""
    if ratios is None:
        return ds
    rows = [rows_of_ratio(ratio, ds.n.item()) for ratio in ratios]
    return ds.sel(m=xr.DataArray(rows, coords={"ratio": list(ratios)}))


def _summary(series: Series, datasets: Sequence[xr.Dataset]) -> pd.DataFrame:
    """The rows of each n in turn, with any ratio in a last column."""
    tables = []
    for ds in datasets:
        table = KINDS[series.experiments[0].kind].summary(ds)
        if series.ratios is not None:
            rows = [rows_of_ratio(ratio, ds.n.item()) for ratio in series.ratios]
            table = table.merge(pd.DataFrame({"m": rows, "ratio": series.ratios}), on="m")
        tables.append(table)
    return pd.concat(tables)


class SeriesFolder:
    """A folder that is known to belong to one series.

    Attributes:
        inner: the claimed folder of each n.
    """

    def __init__(
        self, path: Path, series: Series, overwrite: bool, claim: Callable[[int, Path], Folder]
    ) -> None:
        """Claim it, or refuse it. `claim(n, path)` claims a folder for the experiment of one n."""
        self._path = path
        self._series = series
        self._dimensions = [experiment.n for experiment in series.experiments]
        folders = {n: results.folder_of_n(path, n) for n in self._dimensions}

        with results.claiming(path):
            for inner in folders.values():  # `overwrite` cannot lift this refusal, so it is first
                results.check_all_ours(inner)
            self._take_in_one_n(claim)
            claimed = results.claimed_dimensions(path)
            held: list[int] = []
            try:
                published = self._read_published()
                results.check_exports(path, published, is_claimed=False)
                held = _dimensions_in(published)
                self._check_all_kept(held, claimed)
            except ValueError as conflict:
                if not overwrite:
                    raise ValueError(f"{conflict}; {FOLDER_REMEDY}") from None
                discard_dimensions(path, set(claimed) - set(self._dimensions))
                results.discard_result(path)

            # Those that may refuse come first, so that a refusal leaves no new claim behind.
            in_turn = sorted(folders, key=lambda n: not (folders[n] / results.CLAIM_NAME).exists())
            self.inner = {n: claim(n, folders[n]) for n in in_turn}
            for inner in folders.values():
                (inner / results.SERIES_MARK).touch()
            if any(self.inner[n].published is None for n in held if n in self.inner):
                results.discard_result(path)  # `overwrite` has discarded a part of it

    def publish(self, ds: xr.Dataset, datasets: Sequence[xr.Dataset]) -> None:
        """Write the `joined` result, unless another run has meanwhile published more."""
        with results.locked(self._path):
            if holds_something(self._path / results.CLAIM_NAME):
                raise ValueError(f"another run has taken {self._path} over")
            published = self._read_published()
            has_other_n = not set(_dimensions_in(published)) <= set(self._dimensions)
            if has_other_n or results.trials_in(published) > results.trials_in(ds):
                return
            file = self._path / f"{self._series.experiments[0].kind}.nc"
            results.write_result(file, ds, _summary(self._series, datasets), published)

    def _take_in_one_n(self, claim: Callable[[int, Path], Folder]) -> None:
        """A run of one n may have had the folder. It becomes that n's, so its trials are kept."""
        n = claimed_n(self._path)
        if n is None:
            return
        if n not in self._dimensions:
            n = self._dimensions[0]  # which is refused, or else discards the other
        claim(n, self._path).move_to(results.folder_of_n(self._path, n))

    def _check_all_kept(self, held: list[int], claimed: list[int]) -> None:
        """Refuse to leave out an n that has been begun, or to lose a part of the result."""
        for n in sorted({*held, *claimed} - set(self._dimensions)):
            raise ValueError(f"{self._path} holds n = {n} too, so give that again to keep it")
        for n in held:
            inner = results.folder_of_n(self._path, n)
            if not results.results_in(inner):
                raise ValueError(f"{self._path} holds a result, but has lost its part in {inner}")

    def _read_published(self) -> xr.Dataset | None:
        ds = None
        for file in results.results_in(self._path):
            ds = read_dataset(file)
            if file.stem != self._series.experiments[0].kind or not is_series(ds):
                raise ValueError(f"{self._path} holds a {file.stem} of another kind")
        return ds


def _dimensions_in(ds: xr.Dataset | None) -> list[int]:
    return [] if ds is None else ds.n.values.ravel().tolist()
