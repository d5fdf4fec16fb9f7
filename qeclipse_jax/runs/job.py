"""Run the trials of a sweep or of a transition: resume them, share them out, and save them.

Several n run one after another, once every one of them has been checked and has claimed its folder.
"""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import xarray as xr

from .._core.checks import check_count, check_flag, warn_ignored
from .._core.progress import Bar, progress_bar
from ..io.settings import Settings
from ..trials.experiment import Experiment
from ..trials.limits import MAX_TRIALS, check_kept_results
from ..trials.series import Series
from .distributed import hosts
from .distributed.rounds import Collective, Rounds
from .repeating import can_repeat
from .runner import Runner
from .storage.code import OwnCode, Stamp
from .storage.folder import Folder
from .storage.kinds import KINDS
from .storage.series import SeriesFolder, joined
from .storage.settings import settings_for
from .tally import FinishedTrials, Tally

_RUN_KEYWORDS = ("trials", "out", "overwrite", "shard", "device", "chunk", "vectorize", "progress")


def split_keywords(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A public function's keywords: those that describe the experiment, and those of `run_job`."""
    described = {name: value for name, value in given.items() if name not in _RUN_KEYWORDS}
    return described, {name: given[name] for name in _RUN_KEYWORDS}


def run_job(
    series: Series,
    *,
    trials: int,
    out: str | os.PathLike[str] | None,
    overwrite: bool,
    shard: tuple[int, int] | None,
    device: str,
    chunk: int | None,
    vectorize: bool | None,
    progress: bool,
    completed: Callable[[Experiment, xr.Dataset], xr.Dataset] = lambda _, ds: ds,
) -> xr.Dataset:
    """`sweep` describes the keywords. `completed` adds to one n what needs no new trials."""
    trials = check_count("trials", trials, most=MAX_TRIALS)
    check_kept_results(series.experiments, trials)
    progress = check_flag("progress", progress)
    overwrite = check_flag("overwrite", overwrite)
    if overwrite and out is None:
        warn_ignored("overwrite", "without a folder (out) there is nothing to discard")
    is_distributed = jax.process_count() > 1
    if shard is not None and (out is None or is_distributed):
        raise ValueError("a shard needs a folder (out), and cannot run under jax.distributed")
    own_shard = hosts.Shard(0, 1) if shard is None else hosts.Shard.checked(shard, trials)
    trials_here = -(-trials // (own_shard.total * jax.process_count()))
    is_publisher = out is not None and shard is None and jax.process_index() == 0

    codes = [OwnCode.of(experiment) for experiment in series.experiments]
    for code in codes:
        if shard is not None and code.unversioned:
            raise ValueError(f"these shards could never be assembled, since {code.doubt}")

    def planned(experiment: Experiment, code: OwnCode, rounds: Rounds | None) -> _Job:
        settings = settings_for(experiment, code)
        if rounds is not None:
            settings = _as_on_first_host(rounds, settings, code)
            hosts.agree(rounds, settings, extent=[trials, len(codes)])
        runner = Runner.of(
            experiment,
            KINDS[experiment.kind].observable,
            trials=trials_here,
            device=device,
            chunk=chunk,
            vectorize=vectorize,
        )
        return _Job(experiment, settings, code, trials, runner, rounds, progress)

    # The hosts meet first, so that all hear of it if one has no GPU or is refused its folder.
    with Rounds(Collective()) if is_distributed else nullcontext() as rounds:
        jobs = [planned(*pair, rounds) for pair in zip(series.experiments, codes, strict=True)]
        outer = None
        if out is not None:
            jobs, outer = _in_folder(jobs, series, Path(out).expanduser(), overwrite)
        starts = [job.start(own_shard) for job in jobs]

        datasets = []
        with _bar(starts, is_distributed, progress) as bar:
            for job, start in zip(jobs, starts, strict=True):
                datasets.append(completed(job.experiment, job.run(start, bar)))
                if is_publisher and job.folder is not None:
                    job.folder.publish(datasets[-1])
        ds = joined(series, datasets)
        if is_publisher and outer is not None:
            outer.publish(ds, datasets)
    return ds


def _in_folder(
    jobs: list["_Job"], series: Series, path: Path, overwrite: bool
) -> tuple[list["_Job"], SeriesFolder | None]:
    """The jobs with the folders that they have claimed, and any outer folder that holds those."""
    by_n = {job.experiment.n: job for job in jobs}

    def claim(n: int, path: Path) -> Folder:
        job = by_n[n]
        repeats = partial(can_repeat, job.experiment, job.runner, job.shows_progress)
        return Folder(path, job.settings, job.code, job.trials, overwrite, repeats)

    if series.is_plain:
        return [replace(job, folder=claim(n, path)) for n, job in by_n.items()], None
    outer = SeriesFolder(path, series, overwrite, claim)
    return [replace(job, folder=outer.inner[n]) for n, job in by_n.items()], outer


def _bar(starts: list["_Start"], is_distributed: bool, show: bool) -> AbstractContextManager[Bar]:
    missing = sum(len(span) for start in starts for span in start.missing)
    if is_distributed:  # it has no total, since this host's share is not known beforehand
        return progress_bar("trials on this host", None, show and missing > 0)
    return progress_bar("trials", missing, show and missing > 0, announce="trials")


def _as_on_first_host(rounds: Rounds, settings: Settings, code: OwnCode) -> Settings:
    """With the first host's fingerprints, if only another machine's rounding sets them apart."""
    first = Stamp(*json.loads(rounds.exchange(json.dumps(code.stamp).encode())[0]))
    if all(code.compared(first).values()):
        return settings | {"fingerprints": first.fingerprints}
    return settings


class _Start(NamedTuple):
    """The trials of a job that are saved, and those that are left to run."""

    finished: FinishedTrials
    missing: list[range]


@dataclass(frozen=True)
class _Job:
    """The work for one n: reuse the trials that are saved, and run the others."""

    experiment: Experiment
    settings: Settings
    code: OwnCode
    trials: int
    runner: Runner
    rounds: Rounds | None  # in which this host shares the trials with others
    shows_progress: bool
    folder: Folder | None = None

    def start(self, shard: hosts.Shard) -> _Start:
        folder = self.folder
        if self.rounds is not None:
            return _Start(*hosts.resume(self.rounds, folder, self.trials))
        wanted = shard.share(self.trials, 0 if folder is None else folder.published_trials)
        finished = FinishedTrials(() if folder is None or not wanted else folder.saved(wanted))
        return _Start(finished, finished.missing(wanted))

    def run(self, start: _Start, bar: Bar) -> xr.Dataset:
        """A shard's trials in one process, or all the trials of all the hosts."""
        finished, missing = start
        if self.rounds is not None:
            if missing:
                spans = hosts.portions(self.rounds, missing, self.runner.placement)
                self._run(spans, finished, bar)
            return self._dataset(hosts.gather(self.rounds, self.settings, finished))
        if missing:
            self._run(missing, finished, bar)
        if not finished.tallies:  # there are fewer trials left to run than shards
            assert self.folder is not None and self.folder.published is not None
            return self.folder.published
        return self._dataset(finished.total())

    def _run(self, spans: Iterable[range], finished: FinishedTrials, advance: Bar) -> None:
        """Run these trials, save them in any folder, and add them to those that are `finished`."""
        digest = partial(KINDS[self.experiment.kind].tally, self.experiment)
        with closing(self.runner.run(spans, digest)) as running:
            tallies = running if self.folder is None else self.folder.saving(running)
            with closing(tallies):  # which saves what is left, however the loop ends
                for tally in tallies:
                    finished.add(tally)
                    advance(len(tally.trials))
                    if self.rounds is not None:
                        self.rounds.check()

    def _dataset(self, tally: Tally) -> xr.Dataset:
        published = None if self.folder is None else self.folder.published
        if published is not None and published.attrs["trials"] == self.trials:
            return published  # whose attributes say where and by what release it was run
        to_dataset = KINDS[self.experiment.kind].to_dataset
        stamp = self.code.stamp if self.folder is None else self.folder.stamp
        ds = to_dataset(stamp.on(self.settings), tally, self.runner.placement.describe())
        return ds.assign_attrs(stamp.attributes, schedule=self.runner.schedule)
