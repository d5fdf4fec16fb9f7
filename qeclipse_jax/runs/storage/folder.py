"""The folder of a sweep or a transition: its settings, the trials saved so far, and the result.

Saved trials never change and appear atomically, so any number of runs may add to one folder. A
lock is held only to claim the folder and to publish the result.
"""

import hashlib
import json
import re
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import xarray as xr

from ...io.files import write_atomically
from ...io.formats import CLAIM
from ...io.overwriting import FOLDER_REMEDY, holds_something
from ...io.settings import Settings, is_series, settings_of, to_json
from ...io.upgrade import upgraded_claim
from ..tally import Tally, join
from . import parts, results
from .code import OwnCode, Stamp
from .kinds import KINDS, read_dataset, to_tally
from .settings import differences

SAVE_SECONDS = 2.0
_PARTS = "parts"
_PART_NAME = re.compile(r"(?P<start>\d{10})-(?P<stop>\d{10})\.npz")
_OF_A_SERIES = "over a list of n or of ratios, and this call has neither"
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
        self._parts_folder = path / _PARTS
        self._claim_file = path / results.CLAIM_NAME

        with results.claiming(path):
            try:
                stored = self._read_claim()
                self.published = self._read_published()
                self._check_no_series()
                held = self.published_trials
                if held > trials:
                    raise ValueError(f"{path} already holds {held:,} trials, not {trials:,}")
                results.check_exports(path, self.published, is_claimed=stored is not None)
                self._claim = self._checked_code(stored, can_repeat)
            except ValueError as conflict:
                if not overwrite:
                    raise ValueError(f"{conflict}; {FOLDER_REMEDY}") from None
                stored = None
                self.published = None
                self._claim = _Claim(code.stamp, [])
                _discard_trials(path)
            if self._claim != stored:
                self._write_claim()

    @property
    def stamp(self) -> Stamp:
        """What its files hold of the user's code, as the machine that claimed it saw that."""
        return self._claim.stamp

    @property
    def published_trials(self) -> int:
        return results.trials_in(self.published)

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
        for part in _parts_in(self.path):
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
        with results.locked(self.path):
            claim = self._read_claim()
            published = self._read_published()
            is_taken_over = claim is not None and claim.stamp != self.stamp
            if is_taken_over or (self._code.unversioned and published is not None):
                raise ValueError(f"another run has taken {self.path} over, perhaps with other code")
            if results.trials_in(published) > self._trials:
                return
            summary = KINDS[self._settings["kind"]].summary(ds)
            results.write_result(self._result_file, ds, summary, published)
            for part in _parts_in(self.path):
                if part.trials.stop <= self._trials:
                    part.file.unlink(missing_ok=True)

    def move_to(self, other: Path) -> None:
        """For a caller who holds the lock. The claim goes last, so a move can be resumed."""
        with results.claiming(other):
            (other / _PARTS).mkdir(exist_ok=True)
            saved = [part.file for part in _parts_in(self.path)]
            files = [*saved, *results.result_files(self.path), self._claim_file]
            targets = {x: other / x.relative_to(self.path) for x in files if x.is_file()}
            for target in filter(holds_something, targets.values()):
                raise ValueError(f"{target} is in the way of the run in {self.path}; move it away")
            for file, target in targets.items():
                _move(file, target)

    @property
    def _result_file(self) -> Path:
        return self.path / f"{self._settings['kind']}.nc"

    def _check(self, stored: Settings) -> None:
        if stored["kind"] != self._settings["kind"]:
            raise ValueError(f"{self.path} holds a {stored['kind']}")
        listed = ", ".join(differences(there=stored, here=self._settings))
        if listed:
            raise ValueError(f"{self.path} holds another {stored['kind']}: {listed}")

    def _check_no_series(self) -> None:
        if results.claimed_dimensions(self.path):
            raise ValueError(f"{self.path} holds trials {_OF_A_SERIES}")

    def _checked_code(self, claim: _Claim | None, can_repeat: Callable[[Tally], bool]) -> _Claim:
        """The claim under which the saved trials are reused. Code that may differ is refused."""
        kind = self._settings["kind"]
        if self._code.unversioned and (self.published is not None or _parts_in(self.path)):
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
        stored = _stored_claim(self._claim_file)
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
        for file in results.results_in(self.path):
            ds = read_dataset(file)
            if is_series(ds):
                raise ValueError(f"{self.path} holds a {file.stem} {_OF_A_SERIES}")
            self._check(settings_of(ds))
        return ds

    def _write_part(self, tally: Tally) -> None:
        self._parts_folder.mkdir(exist_ok=True)
        name = f"{tally.trials.start:010d}-{tally.trials.stop:010d}.npz"
        content = parts.to_bytes(tally, self.stamp.on(self._settings))
        write_atomically(self._parts_folder / name, content)


def _parts_in(path: Path) -> list[_Part]:
    """By their first trial. Of those that start together, the longest comes first."""
    found = []
    for file in (path / _PARTS).glob("*.npz"):
        name = _PART_NAME.fullmatch(file.name)
        if name:
            found.append(_Part(range(int(name["start"]), int(name["stop"])), file))
    return sorted(found, key=lambda part: (part.trials.start, -part.trials.stop))


def _discard_trials(path: Path) -> None:
    """All that a folder holds, of one n or of several. The caller holds its lock."""
    discard_dimensions(path, results.claimed_dimensions(path))
    results.discard_result(path)
    for part in _parts_in(path):
        part.file.unlink(missing_ok=True)


def discard_dimensions(path: Path, dimensions: Iterable[int]) -> None:
    """The trials and the claims of these n of a series. The caller holds its lock."""
    folders = [results.folder_of_n(path, n) for n in dimensions]
    # A link leads to a folder that the user keeps elsewhere. That one only leaves the series.
    own = [inner for inner in folders if not inner.is_symlink()]
    for inner in own:  # so that a refusal comes before any loss
        results.check_all_ours(inner)
    for inner in own:
        with results.locked(inner):
            _discard_trials(inner)
            (inner / results.CLAIM_NAME).unlink(missing_ok=True)
    for inner in folders:
        (inner / results.SERIES_MARK).unlink()


def _hash(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _was_repeated(file: Path, claim: _Claim | None) -> bool:
    return claim is not None and bool(claim.repeated) and _hash(file) in claim.repeated


def _move(file: Path, target: Path) -> None:
    """A link is copied through, since a relative one would lead elsewhere from its new place."""
    if file.is_symlink():
        write_atomically(target, file.read_bytes())
        file.unlink()
    else:
        file.replace(target)


def _stored_claim(file: Path) -> dict[str, Any]:
    try:
        stored = dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{file} is damaged, or is not a sweep's") from None
    CLAIM.check(file, stored)
    return upgraded_claim(stored)


def claimed_n(path: Path) -> int | None:
    """The n of the one experiment that has this folder, if any has. It is 0 if unreadable."""
    if holds_something(path / results.CLAIM_NAME):
        with suppress(ValueError):
            return int(_stored_claim(path / results.CLAIM_NAME)["settings"]["n"])
        return 0
    with suppress(ValueError):  # a result may have been copied here without its claim
        for ds in map(read_dataset, results.results_in(path)):
            return None if is_series(ds) else int(ds.n.item())
    return None
