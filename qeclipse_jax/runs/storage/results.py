"""A finished result in its folder, with its summary and its figures, and the folder's lock."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pandas as pd
import xarray as xr
from filelock import FileLock

from ...io.files import discard
from ...io.formats import CLAIM
from ...io.overwriting import (
    FIGURE,
    Output,
    check_replaceable,
    holds_something,
    is_ours,
    json_output,
    write_output,
)
from .kinds import KINDS, RESULT, SUMMARY, read_dataset, write_dataset

CLAIM_NAME = "settings.json"
# An empty file in the folder of one n. A user's own study may have a folder of such a name too.
SERIES_MARK = ".in_series"
_SUMMARY = "summary.csv"
_LOCK = ".lock"
_FOLDER_OF_N = re.compile(r"n=(?P<n>[1-9][0-9]*)")
_OUTPUTS = {
    **{f"{kind}.nc": RESULT for kind in KINDS},
    _SUMMARY: SUMMARY,
    CLAIM_NAME: json_output("a sweep's settings", CLAIM),
}
_NOTHING = Output("a lock", lambda _: False)  # taking a lock empties its file
_FIGURE_NAME = re.compile(
    r"(sweep|transition)_(fig2a|fig2b|probabilities|phase|contours|width)"
    r"(_(quantile|delta)[-+.e\d]+)?(_n\d+)?\.(png|pdf|svg)"
)
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """One thread may take the lock again while it holds it."""
    # Without `flock`, filelock would wait for ever on a file that another node has left.
    lock = FileLock(folder / _LOCK, fallback_to_soft=False, is_singleton=True)
    try:
        held = lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        message = (
            f"its file system gives no locks ({error.strerror}), and a sweep needs one so "
            "that two runs cannot mix their results; choose a folder on another file system "
            "(--out), or mount this one with locks (flock on Lustre, lock on NFS)"
        )
        raise OSError(error.errno, message, str(folder)) from error
    with held:
        yield


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    """Make the folder and lock it. It is refused if a user's file has the name of one of ours."""
    folder.mkdir(parents=True, exist_ok=True)
    check_all_ours(folder)
    with locked(folder):
        yield


def check_all_ours(folder: Path) -> None:
    """It makes nothing, so that a refusal leaves no lock among a user's files."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file, and not a folder; move it away")
    check_replaceable(folder / _LOCK, _NOTHING, overwrite=True)
    # Under any lock, since another run may be replacing its own files.
    with locked(folder) if (folder / _LOCK).exists() else nullcontext():
        for name, output in _OUTPUTS.items():
            check_replaceable(folder / name, output, overwrite=True)


def check_exports(folder: Path, published: xr.Dataset | None, is_claimed: bool) -> None:
    """Refuse a summary or a figure that the folder's own result could not give again."""
    summary = folder / _SUMMARY
    if published is None:
        figures = [] if is_claimed else _figures(folder)
        for file in filter(holds_something, [summary, *figures]):
            raise ValueError(f"{file} is of a result that is not in that folder")
    elif holds_something(summary):
        with summary.open(errors="replace") as table:
            columns = table.readline().strip().split(",")
        for added in set(columns) - set(map(str, published.variables)):
            raise ValueError(f"{summary} has been given the column {added!r}")


def _figures(folder: Path) -> list[Path]:
    files = [file for file in folder.iterdir() if _FIGURE_NAME.fullmatch(file.name)]
    return [file for file in files if is_ours(file, FIGURE)]


def result_files(folder: Path) -> list[Path]:
    """The result comes last, so that nothing is left without it if they go one by one."""
    return [*_figures(folder), folder / _SUMMARY, *results_in(folder)]


def discard_result(folder: Path) -> None:
    for file in result_files(folder):
        discard(file)


def write_result(
    file: Path, ds: xr.Dataset, summary: pd.DataFrame, published: xr.Dataset | None
) -> None:
    """For a run that holds the lock, and continues what is `published` in that file."""
    if published is None or not published.identical(ds):
        for figure in _figures(file.parent):  # they show the result that is being replaced
            if not figure.is_symlink():  # or the user keeps it elsewhere
                discard(figure)
        write_dataset(ds, file)
    table = summary.to_csv(index=False)
    write_output(file.with_name(_SUMMARY), table.encode(), SUMMARY, overwrite=True)


def trials_in(ds: xr.Dataset | None) -> int:
    return 0 if ds is None else int(ds.attrs["trials"])


def folder_of_n(folder: Path, n: int) -> Path:
    """Where the folder of a series keeps one n."""
    return folder / f"n={n}"


def claimed_dimensions(folder: Path) -> list[int]:
    """Each n for which a series has claimed a folder inside this one."""
    marked = (mark.parent.name for mark in folder.glob(f"*/{SERIES_MARK}"))
    return sorted(int(name["n"]) for name in map(_FOLDER_OF_N.fullmatch, marked) if name)


def results_in(folder: Path) -> list[Path]:
    """The files of finished results. A folder that the package has written holds at most one."""
    files = [folder / f"{kind}.nc" for kind in KINDS]
    return [file for file in files if holds_something(file)]  # see `discard`


def read_result(path: Path) -> xr.Dataset:
    """A finished sweep or transition, from its file or its folder."""
    if not path.is_dir():
        return read_dataset(path)
    results = results_in(path)
    if len(results) > 1:
        raise ValueError(f"{path} holds both sweep.nc and transition.nc; name one of them")
    if not results and ((path / CLAIM_NAME).exists() or claimed_dimensions(path)):
        raise ValueError(f"the trials in {path} are unfinished; run it again, without --shard")
    return read_dataset(results[0] if results else path / "sweep.nc")
