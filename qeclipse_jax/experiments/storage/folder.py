"""The folder of a sweep or a transition: its settings, the trials saved so far, and the result.

Saved trials never change and appear atomically, so any number of runs may add to one folder. A
lock is held only to claim the folder and to publish the result.
"""

import errno
import json
import re
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import xarray as xr
from filelock import FileLock

from ...io.files import discard, write_atomically
from ...io.formats import CLAIM
from ...io.settings import Settings, settings_of, to_json
from ...io.upgrade import upgraded_settings
from ..tally import Tally, join
from . import parts
from .kinds import KINDS, read_dataset, to_tally, write_dataset
from .settings import compared_code, differences

SAVE_SECONDS = 2.0
_SUMMARY = "summary.csv"
_CLAIM = "settings.json"
_PART_NAME = re.compile(r"(?P<start>\d+)-(?P<stop>\d+)\.npz")
_FIGURE_FORMATS = ("png", "pdf", "svg")
_REMEDY = "choose another folder (--out), or discard its results (--overwrite)"
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)
_DAMAGE = (OSError, ValueError, EOFError, KeyError, BadZipFile, NotImplementedError)


class _Part(NamedTuple):
    trials: range  # according to its name
    file: Path


class Folder:
    """A folder that is known to belong to one experiment.

    Attributes:
        path: where it is.
        published: the finished sweep that it held when it was claimed, or None.
    """

    def __init__(
        self,
        path: Path,
        settings: Settings,
        trials: int,
        overwrite: bool,
        can_repeat: Callable[[Tally], bool],
    ) -> None:
        """Claim the folder for this many `trials`, or refuse without changing anything.

        `can_repeat` tells whether saved trials come out the same again. It is asked where other
        versions took the fingerprint of a user's code, so that no other test is left.
        """
        self.path = path
        self._settings = settings
        self._trials = trials
        self._parts_folder = path / "parts"
        self._claim = path / _CLAIM
        path.mkdir(parents=True, exist_ok=True)

        with self._locked():
            try:
                claimed = self._read_claim()
                self.published = self._read_published()
                held = self.published_trials
                if held > trials:
                    raise ValueError(f"{path} already holds {held:,} trials, not {trials:,}")
                self._check_code(claimed, can_repeat)
            except ValueError as conflict:
                if not overwrite:
                    raise ValueError(f"{conflict}; {_REMEDY}") from None
                claimed = None
                self.published = None
                self._discard()
            if claimed is None or not all(compared_code(claimed, settings).values()):
                claim = CLAIM.header() | {"settings": json.loads(to_json(settings))}
                write_atomically(self._claim, json.dumps(claim).encode())

    @property
    def published_trials(self) -> int:
        return _trials_in(self.published)

    def saved(self, wanted: range) -> Iterator[Tally]:
        """Saved tallies inside `wanted`, in order and without overlap."""
        reached = wanted.start
        if self.published is not None and reached == 0:
            yield to_tally(self.published)
            reached = self.published_trials
        for part in self._parts():
            if part.trials.start < reached or part.trials.stop > wanted.stop:
                continue
            try:
                tally = parts.from_bytes(part.file.read_bytes(), self._settings)
            except _DAMAGE:
                continue  # so its trials are run again
            if tally.trials == part.trials:
                yield tally
                reached = part.trials.stop

    def saving(self, tallies: Iterable[Tally]) -> Generator[Tally, None, None]:
        """Pass the tallies on, and save them every few seconds and on the way out."""
        unsaved: list[Tally] = []
        saved_at = time.monotonic()

        def save() -> None:
            nonlocal saved_at
            saved_at = time.monotonic()
            self._write_part(join(unsaved))
            unsaved.clear()  # only now, so that a save that a signal cuts short is made again

        try:
            for tally in tallies:
                if unsaved and unsaved[-1].trials.stop != tally.trials.start:
                    save()  # a part holds consecutive trials
                unsaved.append(tally)
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    save()
                yield tally
        finally:
            if unsaved:
                save()

    def publish(self, ds: xr.Dataset) -> None:
        """Write the result, unless another run has meanwhile published more trials."""
        with self._locked():
            self._read_claim()  # another run may have taken the folder over
            published = self._read_published()
            if _trials_in(published) > self._trials:
                return
            kind = self._settings["kind"]
            if published is None or not published.identical(ds):
                write_dataset(ds, self.path / f"{kind}.nc")
            table = KINDS[kind].summary(ds).to_csv(index=False)
            write_atomically(self.path / _SUMMARY, table.encode())
            for part in self._parts():
                if part.trials.stop <= self._trials:
                    part.file.unlink(missing_ok=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Without `flock`, filelock would wait for ever on a file that another node has left.
        lock = FileLock(self.path / ".lock", fallback_to_soft=False)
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
            raise OSError(error.errno, message, str(self.path)) from error
        with held:
            yield

    def _check(self, stored: Settings) -> Settings:
        if stored["kind"] != self._settings["kind"]:
            raise ValueError(f"{self.path} holds a {stored['kind']}")
        listed = ", ".join(differences(there=stored, here=self._settings))
        if listed:
            raise ValueError(f"{self.path} holds another {stored['kind']}: {listed}")
        return stored

    def _check_code(self, claimed: Settings | None, can_repeat: Callable[[Tally], bool]) -> None:
        """Refuse a user's code that no fingerprint vouches for, unless it repeats saved trials."""
        if claimed is None and self.published is not None:
            claimed = settings_of(self.published)
        if claimed is None:
            return
        unsure = [name for name, same in compared_code(claimed, self._settings).items() if not same]
        saved = next(self.saved(range(sys.maxsize)), None) if unsure else None
        if saved is not None and not can_repeat(saved):
            raise ValueError(
                f"{self.path} holds another {claimed['kind']}: its trials come out otherwise now, "
                f"so {' or '.join(unsure)} has changed"
            )

    def _read_claim(self) -> Settings | None:
        """The settings that the folder was claimed for, if any. Other settings are refused."""
        if not self._claim.exists():
            return None
        try:
            claim = dict(json.loads(self._claim.read_bytes()))
        except (ValueError, TypeError):
            raise ValueError(f"{self._claim} is damaged, or is not a sweep's") from None
        CLAIM.check(self._claim, claim)
        return self._check(upgraded_settings(claim["settings"]))

    def _read_published(self) -> xr.Dataset | None:
        """The finished result, if there is one. Other settings are refused."""
        ds = None
        for file in results_in(self.path):
            ds = read_dataset(file)
            self._check(settings_of(ds))
        return ds

    def _discard(self) -> None:
        patterns = [f"{kind}_*.{suffix}" for kind in KINDS for suffix in _FIGURE_FORMATS]
        figures = [file for pattern in patterns for file in self.path.glob(pattern)]
        for file in [*results_in(self.path), self.path / _SUMMARY, *figures]:
            discard(file)
        for part in self._parts():
            part.file.unlink(missing_ok=True)

    def _parts(self) -> list[_Part]:
        """By their first trial. Of those that start together, the longest comes first."""
        found = []
        for file in self._parts_folder.glob("*.npz"):
            name = _PART_NAME.fullmatch(file.name)
            if name:
                found.append(_Part(range(int(name["start"]), int(name["stop"])), file))
        return sorted(found, key=lambda part: (part.trials.start, -part.trials.stop))

    def _write_part(self, tally: Tally) -> None:
        self._parts_folder.mkdir(exist_ok=True)
        name = f"{tally.trials.start:010d}-{tally.trials.stop:010d}.npz"
        write_atomically(self._parts_folder / name, parts.to_bytes(tally, self._settings))


def _trials_in(ds: xr.Dataset | None) -> int:
    return 0 if ds is None else int(ds.attrs["trials"])


def results_in(folder: Path) -> list[Path]:
    """The files of finished results. A folder that the package has written holds at most one."""
    files = [folder / f"{kind}.nc" for kind in KINDS]
    return [file for file in files if file.exists() and file.stat().st_size]  # see `discard`


def read_result(path: Path) -> xr.Dataset:
    """A finished sweep or transition, from its file or its folder."""
    if not path.is_dir():
        return read_dataset(path)
    results = results_in(path)
    if len(results) > 1:
        raise ValueError(f"{path} holds both sweep.nc and transition.nc; name one of them")
    if (path / _CLAIM).exists() and not results:
        raise ValueError(f"the trials in {path} are unfinished; run it again, without --shard")
    return read_dataset(results[0] if results else path / "sweep.nc")
