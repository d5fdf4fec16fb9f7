"""The folder of a sweep or a transition: its settings, the trials saved so far, and the result.

Saved trials never change and appear atomically, so any number of runs may add to one folder. A
lock is held only to claim the folder and to publish the result.
"""

import errno
import hashlib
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
from ...io.overwriting import (
    FIGURE,
    FOLDER_REMEDY,
    Output,
    check_replaceable,
    holds_something,
    is_ours,
    json_output,
    write_output,
)
from ...io.settings import Settings, settings_of, to_json
from ...io.upgrade import upgraded_claim
from ..tally import Tally, join
from . import parts
from .code import OwnCode, Stamp
from .kinds import KINDS, RESULT, SUMMARY, read_dataset, to_tally, write_dataset
from .settings import differences

SAVE_SECONDS = 2.0
_SUMMARY = "summary.csv"
_CLAIM = "settings.json"
_LOCK = ".lock"
_OUTPUTS = {
    **{f"{kind}.nc": RESULT for kind in KINDS},
    _SUMMARY: SUMMARY,
    _CLAIM: json_output("a sweep's settings", CLAIM),
}
_NOTHING = Output("a lock", lambda _: False)  # taking a lock empties its file
_PART_NAME = re.compile(r"(?P<start>\d{10})-(?P<stop>\d{10})\.npz")
_FIGURE_NAME = re.compile(
    r"(sweep|transition)_(fig2a|fig2b|probabilities|phase)(_(quantile|delta)[-+.e\d]+)?"
    r"\.(png|pdf|svg)"
)
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)
_DAMAGE = (OSError, ValueError, EOFError, KeyError, BadZipFile, NotImplementedError)


class _Part(NamedTuple):
    trials: range  # according to its name
    file: Path


class _Claim(NamedTuple):
    """What `settings.json` says beside the settings."""

    stamp: Stamp
    # Hashes of files with another stamp, all of whose trials have come out the same under this one.
    repeated: list[str]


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
        code: OwnCode,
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
        self._code = code
        self._trials = trials
        self._parts_folder = path / "parts"
        self._claim_file = path / _CLAIM
        path.mkdir(parents=True, exist_ok=True)
        check_replaceable(path / _LOCK, _NOTHING, overwrite=True)
        if not (path / _LOCK).exists():  # so that a refusal leaves no lock among a user's files
            self._check_all_ours()

        with self._locked():
            self._check_all_ours()
            try:
                stored = self._read_claim()
                self.published = self._read_published()
                held = self.published_trials
                if held > trials:
                    raise ValueError(f"{path} already holds {held:,} trials, not {trials:,}")
                self._check_exports(stored)
                self._claim = self._checked_code(stored, can_repeat)
            except ValueError as conflict:
                if not overwrite:
                    raise ValueError(f"{conflict}; {FOLDER_REMEDY}") from None
                stored = None
                self.published = None
                self._claim = _Claim(code.stamp, [])
                self._discard()
            if self._claim != stored:
                self._write_claim()

    @property
    def stamp(self) -> Stamp:
        """What its files hold of the user's code, as the machine that claimed it saw that."""
        return self._claim.stamp

    @property
    def published_trials(self) -> int:
        return _trials_in(self.published)

    def saved(self, wanted: range) -> Iterator[Tally]:
        """Saved tallies inside `wanted`, in order and without overlap."""
        if not self._code.unversioned:  # or they are from a run that has started meanwhile
            for _, tally in self._saved(wanted, self._claim):
                yield tally

    def _saved(self, wanted: range, claim: _Claim | None) -> Iterator[tuple[Path, Tally]]:
        """With their files. Without a claim, the parts may be of any code."""
        reached = wanted.start
        if self.published is not None and reached == 0:
            yield self._result_file, to_tally(self.published)
            reached = self.published_trials
        settings = self._settings if claim is None else claim.stamp.on(self._settings)
        for part in self._parts():
            if part.trials.start < reached or part.trials.stop > wanted.stop:
                continue
            try:
                any_code = claim is None or _was_repeated(part.file, claim)
                tally = parts.from_bytes(part.file.read_bytes(), settings, any_code=any_code)
            except _DAMAGE:
                continue  # so its trials are run again
            if tally.trials == part.trials:
                yield part.file, tally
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
            claim = self._read_claim()
            published = self._read_published()
            is_taken_over = claim is not None and claim.stamp != self.stamp
            if is_taken_over or (self._code.unversioned and published is not None):
                raise ValueError(f"another run has taken {self.path} over, perhaps with other code")
            if _trials_in(published) > self._trials:
                return
            kind = self._settings["kind"]
            if published is None or not published.identical(ds):
                write_dataset(ds, self._result_file)
            table = KINDS[kind].summary(ds).to_csv(index=False)
            write_output(self.path / _SUMMARY, table.encode(), SUMMARY, overwrite=True)
            for part in self._parts():
                if part.trials.stop <= self._trials:
                    part.file.unlink(missing_ok=True)

    @property
    def _result_file(self) -> Path:
        return self.path / f"{self._settings['kind']}.nc"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Without `flock`, filelock would wait for ever on a file that another node has left.
        lock = FileLock(self.path / _LOCK, fallback_to_soft=False)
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

    def _check(self, stored: Settings) -> None:
        if stored["kind"] != self._settings["kind"]:
            raise ValueError(f"{self.path} holds a {stored['kind']}")
        listed = ", ".join(differences(there=stored, here=self._settings))
        if listed:
            raise ValueError(f"{self.path} holds another {stored['kind']}: {listed}")

    def _check_all_ours(self) -> None:
        for name, output in _OUTPUTS.items():
            check_replaceable(self.path / name, output, overwrite=True)

    def _check_exports(self, claim: _Claim | None) -> None:
        """Refuse a summary or a figure that the folder's own result could not give again."""
        summary = self.path / _SUMMARY
        if self.published is None:
            figures = self._figures() if claim is None else []
            for file in filter(holds_something, [summary, *figures]):
                raise ValueError(f"{file} is of a result that is not in that folder")
        elif holds_something(summary):
            with summary.open(errors="replace") as table:
                columns = table.readline().strip().split(",")
            for added in set(columns) - set(map(str, self.published.variables)):
                raise ValueError(f"{summary} has been given the column {added!r}")

    def _checked_code(self, claim: _Claim | None, can_repeat: Callable[[Tally], bool]) -> _Claim:
        """The claim under which the saved trials are reused. Code that may differ is refused."""
        kind = self._settings["kind"]
        if self._code.unversioned and (self.published is not None or self._parts()):
            raise ValueError(f"{self.path} holds trials, but {self._code.doubt}")

        stamps = [] if claim is None else [claim.stamp]
        if self.published is not None and not _was_repeated(self._result_file, claim):
            stamps.append(Stamp.of_dataset(self.published))
        unsure = []
        for stamp in stamps:
            for name, is_same in self._code.compared(stamp).items():
                if is_same is False:
                    raise ValueError(
                        f"{self.path} holds another {kind}: {name} ({self._settings[name]}) "
                        "computes something else now, or has another version"
                    )
                if is_same is None and name not in unsure:
                    unsure.append(name)
        if not unsure:
            return claim or _Claim(stamps[0] if stamps else self._code.stamp, [])

        repeated = []
        for file, tally in self._saved(range(sys.maxsize), claim=None):
            if not can_repeat(tally):
                raise ValueError(
                    f"{self.path} holds another {kind}: other versions of JAX or of this package "
                    "wrote it, so its trials were run again, and they come out otherwise now, so "
                    f"{' or '.join(unsure)} has changed, or rounds otherwise"
                )
            repeated.append(_hash(file))
        return _Claim(self._code.stamp, repeated)

    def _read_claim(self) -> _Claim | None:
        """The folder's claim, if it has one. Other settings are refused."""
        if not holds_something(self._claim_file):
            return None
        try:
            stored = dict(json.loads(self._claim_file.read_bytes()))
        except (ValueError, TypeError):
            raise ValueError(f"{self._claim_file} is damaged, or is not a sweep's") from None
        CLAIM.check(self._claim_file, stored)
        stored = upgraded_claim(stored)
        self._check(stored["settings"])
        stamp = Stamp(stored["settings"]["fingerprints"], stored["last_bits"])
        return _Claim(stamp, stored["repeated"])

    def _write_claim(self) -> None:
        stored = CLAIM.header() | {
            "settings": json.loads(to_json(self.stamp.on(self._settings))),
            "last_bits": self.stamp.last_bits,
            "repeated": self._claim.repeated,
        }
        write_atomically(self._claim_file, json.dumps(stored).encode())

    def _read_published(self) -> xr.Dataset | None:
        """The finished result, if there is one. Other settings are refused."""
        ds = None
        for file in results_in(self.path):
            ds = read_dataset(file)
            self._check(settings_of(ds))
        return ds

    def _figures(self) -> list[Path]:
        files = [file for file in self.path.iterdir() if _FIGURE_NAME.fullmatch(file.name)]
        return [file for file in files if is_ours(file, FIGURE)]

    def _discard(self) -> None:
        for file in [*results_in(self.path), self.path / _SUMMARY, *self._figures()]:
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
        content = parts.to_bytes(tally, self.stamp.on(self._settings))
        write_atomically(self._parts_folder / name, content)


def _hash(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _was_repeated(file: Path, claim: _Claim | None) -> bool:
    return claim is not None and bool(claim.repeated) and _hash(file) in claim.repeated


def _trials_in(ds: xr.Dataset | None) -> int:
    return 0 if ds is None else int(ds.attrs["trials"])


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
    if (path / _CLAIM).exists() and not results:
        raise ValueError(f"the trials in {path} are unfinished; run it again, without --shard")
    return read_dataset(results[0] if results else path / "sweep.nc")
