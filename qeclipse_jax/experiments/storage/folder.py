"""A sweep's folder: its settings, the trials saved so far, and the finished result.

Saved trials never change and appear atomically, so any number of runs may add to one folder. A
lock is held only to claim the folder and to publish the result.
"""

import errno
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import xarray as xr
from filelock import FileLock

from ...io.files import discard, write_atomically
from ...io.formats import CLAIM
from ..trials.settings import Settings
from ..trials.tally import Tally
from . import parts
from .dataset import read_sweep, settings_of, summary, to_tally, write_sweep
from .settings import from_json, to_json, version_for

RESULT = "sweep.nc"
_FIGURE_FORMATS = ("png", "pdf", "svg")
_CLAIM = "settings.json"
_REMEDY = "choose another folder (--out), or discard its results (--overwrite)"
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)


class Folder:
    def __init__(
        self, path: Path, accepted: Sequence[Settings], trials: int, overwrite: bool
    ) -> None:
        """Claim the folder, or refuse without changing anything.

        `accepted` holds the settings, and then the ways in which releases have recorded them.
        """
        self.path, self.accepted, self.settings, self.trials = path, accepted, accepted[0], trials
        self._parts, self._claim = path / "parts", path / _CLAIM
        path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path / ".lock")
        with self._locked():
            try:
                self.finished = self._finished()
                if self.finished is not None and (more := self.finished.attrs["trials"]) > trials:
                    raise ValueError(f"{path} already holds {more:,} trials, not {trials:,}")
            except ValueError as conflict:
                if not overwrite:
                    raise ValueError(f"{conflict}; {_REMEDY}") from None
                self.finished = None
                self._discard()
            if not self._claim.exists():
                claim = CLAIM.header(version_for(self.settings))
                claim["settings"] = json.loads(to_json(self.settings))
                write_atomically(self._claim, json.dumps(claim).encode())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            held = self._lock.acquire()
        except (OSError, NotImplementedError) as error:
            # Older versions of filelock turn ENOSYS into a NotImplementedError.
            number = getattr(error, "errno", errno.ENOSYS)
            if number not in _NO_LOCKS:
                raise
            message = (
                f"its file system gives no locks ({os.strerror(number)}), and a sweep needs one so "
                "that two runs cannot mix their results; choose a folder on another file system "
                "(--out), or mount this one with locks (flock on Lustre, lock on NFS)"
            )
            raise OSError(number, message, str(self.path)) from error
        with held:
            yield

    def _check(self, stored: Settings) -> None:
        if stored not in self.accepted:
            differences = self.settings.differences(stored)
            raise ValueError(f"{self.path} holds another sweep: {', '.join(differences)}")

    def _finished(self) -> xr.Dataset | None:
        """The published result, once the folder is known to be this sweep's."""
        if self._claim.exists():
            try:
                claim = dict(json.loads(self._claim.read_bytes()))
            except (ValueError, TypeError):
                raise ValueError(f"{self._claim} is damaged, or is not a sweep's") from None
            CLAIM.check(self._claim, claim)
            self._check(from_json(json.dumps(claim["settings"])))
        if not (self.path / RESULT).exists():
            return None
        ds = read_sweep(self.path / RESULT)
        self._check(settings_of(ds))
        return ds

    def _discard(self) -> None:
        figures = [file for kind in _FIGURE_FORMATS for file in self.path.glob(f"sweep_*.{kind}")]
        for file in [self.path / RESULT, self.path / "summary.csv", *figures]:
            discard(file)
        for _, file in self._listing():
            file.unlink(missing_ok=True)
        discard(self._claim)

    def _listing(self) -> list[tuple[range, Path]]:
        names = ((re.fullmatch(r"(\d+)-(\d+)\.npz", f.name), f) for f in self._parts.glob("*.npz"))
        found = [(range(int(name[1]), int(name[2])), file) for name, file in names if name]
        return sorted(found, key=lambda part: (part[0].start, -part[0].stop))

    def saved(self, wanted: range) -> Iterator[Tally]:
        """Saved tallies inside `wanted`, in order and without overlap."""
        reached = wanted.start
        if self.finished is not None and reached == 0:
            yield (tally := to_tally(self.finished))
            reached = tally.trials.stop
        for span, file in self._listing():
            if span.start < reached or span.stop > wanted.stop:
                continue
            try:
                tally = parts.from_bytes(file.read_bytes(), self.accepted)
            except (OSError, ValueError, EOFError, KeyError, BadZipFile, NotImplementedError):
                continue  # lost or damaged, so its trials are run again
            if tally.trials == span:
                yield tally
                reached = span.stop

    def save(self, tally: Tally) -> None:
        self._parts.mkdir(exist_ok=True)
        name = f"{tally.trials.start:010d}-{tally.trials.stop:010d}.npz"
        write_atomically(self._parts / name, parts.to_bytes(tally, self.settings))

    def publish(self, ds: xr.Dataset) -> None:
        """Write the result, unless another run has meanwhile published more trials."""
        with self._locked():
            current = self._finished()
            held = 0 if current is None else current.attrs["trials"]
            if held > self.trials:
                return
            if held < self.trials:
                write_sweep(ds, self.path / RESULT)
            write_atomically(self.path / "summary.csv", summary(ds).to_csv(index=False).encode())
            for span, file in self._listing():
                if span.stop <= self.trials:
                    file.unlink(missing_ok=True)


def read_result(path: Path) -> xr.Dataset:
    """A finished sweep, from its file or its folder."""
    if not path.is_dir():
        return read_sweep(path)
    if (path / _CLAIM).exists() and not (path / RESULT).exists():
        raise ValueError(f"the sweep in {path} is unfinished; run it again, without --shard")
    return read_sweep(path / RESULT)
