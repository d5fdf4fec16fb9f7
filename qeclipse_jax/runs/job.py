"""Run the trials of a sweep or of a transition: resume them, share them out, and save them."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from .._core.checks import check_count, check_flag, warn_ignored
from .._core.progress import Bar, progress_bar
from ..io.settings import Settings
from ..trials.experiment import Experiment
from ..trials.limits import MAX_TRIALS, check_kept_results
from .distributed import hosts
from .distributed.rounds import Collective, Rounds
from .repeating import can_repeat
from .runner import Runner
from .storage.code import OwnCode, Stamp
from .storage.folder import Folder
from .storage.kinds import KINDS
from .storage.settings import settings_for
from .tally import FinishedTrials, Tally

_RUN_KEYWORDS = ("trials", "out", "overwrite", "shard", "device", "chunk", "vectorize", "progress")


def split_keywords(given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A public function's keywords: those that describe the experiment, and those of `run_job`."""
    described = {name: value for name, value in given.items() if name not in _RUN_KEYWORDS}
    return described, {name: given[name] for name in _RUN_KEYWORDS}


def run_job(
    experiment: Experiment,
    *,
    trials: int,
    out: str | os.PathLike[str] | None,
    overwrite: bool,
    shard: tuple[int, int] | None,
    device: str,
    chunk: int | None,
    vectorize: bool | None,
    progress: bool,
    completed: Callable[[xr.Dataset], xr.Dataset] = lambda ds: ds,
) -> xr.Dataset:
    """`sweep` describes the keywords. `completed` adds to a result what needs no new trials."""
    trials = check_count("trials", trials, most=MAX_TRIALS)
    check_kept_results(experiment, trials)
    progress = check_flag("progress", progress)
    overwrite = check_flag("overwrite", overwrite)
    if overwrite and out is None:
        warn_ignored("overwrite", "without a folder (out) there is nothing to discard")
    is_distributed = jax.process_count() > 1
    if shard is not None and (out is None or is_distributed):
        raise ValueError("a shard needs a folder (out), and cannot run under jax.distributed")
    own_shard = hosts.Shard(0, 1) if shard is None else hosts.Shard.checked(shard, trials)
    trials_here = -(-trials // (own_shard.total * jax.process_count()))

    code = OwnCode.of(experiment)
    if shard is not None and code.unversioned:
        raise ValueError(f"these shards could never be assembled, since {code.doubt}")
    settings = settings_for(experiment, code)

    # The hosts meet first, so that all hear of it if one has no GPU or is refused its folder.
    with Rounds(Collective()) if is_distributed else nullcontext() as rounds:
        if rounds is not None:
            settings = _as_on_first_host(rounds, settings, code)
            hosts.agree(rounds, settings, trials)
        runner = Runner.of(
            experiment,
            KINDS[experiment.kind].observable,
            trials=trials_here,
            device=device,
            chunk=chunk,
            vectorize=vectorize,
        )
        folder = None
        if out is not None:
            repeats = partial(can_repeat, experiment, runner, progress)
            folder = Folder(Path(out).expanduser(), settings, code, trials, overwrite, repeats)
        work = _Job(experiment, settings, code, trials, runner, folder, progress)
        ds = work.run_alone(own_shard) if rounds is None else work.run_together(rounds)
        ds = completed(ds)
        if folder is not None and shard is None and jax.process_index() == 0:
            folder.publish(ds)
    return ds


def _as_on_first_host(rounds: Rounds, settings: Settings, code: OwnCode) -> Settings:
    """With the first host's fingerprints, if only another machine's rounding sets them apart."""
    first = Stamp(*json.loads(rounds.exchange(json.dumps(code.stamp).encode())[0]))
    if all(code.compared(first).values()):
        return settings | {"fingerprints": first.fingerprints}
    return settings


@dataclass(frozen=True)
class _Job:
    """One call's work: reuse the trials that are saved, and run the others."""

    experiment: Experiment
    settings: Settings
    code: OwnCode
    trials: int
    runner: Runner
    folder: Folder | None
    shows_progress: bool

    def run_alone(self, shard: hosts.Shard) -> xr.Dataset:
        """The shard's trials, in one process."""
        folder = self.folder
        wanted = shard.share(self.trials, 0 if folder is None else folder.published_trials)
        if folder is not None and folder.published is not None and not wanted:
            return folder.published  # there are fewer trials left to run than shards

        finished = FinishedTrials(() if folder is None else folder.saved(wanted))
        missing = finished.missing(wanted)
        if missing:
            bar = progress_bar(
                "trials", sum(map(len, missing)), self.shows_progress, announce="trials"
            )
            self._run(missing, finished, bar)
        return self._dataset(finished.total())

    def run_together(self, rounds: Rounds) -> xr.Dataset:
        """All the trials, which this host shares with the others."""
        finished, missing = hosts.resume(rounds, self.folder, self.trials)
        if missing:
            spans = hosts.portions(rounds, missing, self.runner.placement)
            # The bar has no total, since this host's share is not known beforehand.
            bar = progress_bar("trials on this host", None, self.shows_progress)
            self._run(spans, finished, bar, rounds)
        return self._dataset(hosts.gather(rounds, self.settings, finished))

    def _run(
        self,
        spans: Iterable[range],
        finished: FinishedTrials,
        bar: AbstractContextManager[Bar],
        rounds: Rounds | None = None,
    ) -> None:
        """Run these trials, save them in any folder, and add them to those that are `finished`."""
        digest = partial(KINDS[self.experiment.kind].tally, self.experiment)
        with bar as advance, closing(self.runner.run(spans, digest)) as running:
            tallies = running if self.folder is None else self.folder.saving(running)
            with closing(tallies):  # which saves what is left, however the loop ends
                for tally in tallies:
                    finished.add(tally)
                    advance(len(tally.trials))
                    if rounds is not None:
                        rounds.check()

    def _dataset(self, tally: Tally) -> xr.Dataset:
        published = None if self.folder is None else self.folder.published
        if published is not None and published.attrs["trials"] == self.trials:
            return published  # whose attributes say where and by what release it was run
        to_dataset = KINDS[self.experiment.kind].to_dataset
        stamp = self.code.stamp if self.folder is None else self.folder.stamp
        ds = to_dataset(stamp.on(self.settings), tally, self.runner.placement.describe())
        return ds.assign_attrs(stamp.attributes, schedule=self.runner.schedule)
