"""The Monte Carlo sweep over (m, σ, trial)."""

import os
import time
from collections.abc import Generator, Iterable
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import jax
import xarray as xr

from .._core.arrays import Numbers
from .._core.checks import check_flag, warn_ignored
from .._core.progress import progress_bar
from ..ensembles import Law, named
from .distributed import hosts
from .distributed.rounds import Collective, Rounds
from .storage.dataset import to_dataset
from .storage.folder import Folder
from .trials.devices import avoiding_tpu
from .trials.families import Family, Sets
from .trials.runner import Job
from .trials.settings import DECLARED, REFERENCE_M, REFERENCE_SIGMA, Settings, checked_trials
from .trials.tally import Ledger, Tally, join

SAVE_SECONDS = 2.0


@avoiding_tpu()
def sweep(
    *,
    n: int | None = None,
    m: Numbers = REFERENCE_M,
    sigma: Numbers = REFERENCE_SIGMA,
    radii: Numbers | None = None,
    sets: Sets | None = None,
    delta: Numbers = 1.0,
    trials: int = 128,
    seed: int = 0,
    method: str = "auto",
    tol: float | None = None,
    max_steps: int | None = None,
    dtype: Any = "float32",
    ensemble: Law = "gaussian",
    direction: str | Numbers = "random",
    bits: int | None = None,
    dither: bool = True,
    sampler: str = "dense",
    keep: str = "all",
    eclipse: bool = False,
    effort: float = 1.0,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    shard: tuple[int, int] | None = None,
    device: str = "auto",
    chunk: int | None = None,
    vectorize: bool | None = None,
    progress: bool = True,
) -> xr.Dataset:
    """Bracket the margin of two classes in `trials` random embeddings for each m and σ.

    The defaults are the paper's experiment. A trial depends on the seed and its number alone.
    Under `jax.distributed`, every process makes the same call and gets the whole result. If one
    stops, the others save their trials and raise `ConnectionError`.

    >>> ds = sweep(n=16, m=[2, 16], sigma=8, delta=[1, 4], trials=10)
    >>> ds.tau.dims, ds.p_bar.dims
    (('m', 'sigma', 'trial'), ('m', 'sigma', 'delta'))

    Args:
        n, radii: the dimension, 256 unless given, and the radii of two balls, 1 unless given.
        sets: for other classes, a function from σ to a pair (a, b) of fixed kinds and shapes.
        m, sigma, delta: one value or several: rows, distances between the classes, resolutions.
        method, tol, max_steps: as for `margin`.
        dtype: "float32" or "float64", whatever JAX's own setting is.
        ensemble: the law of Φ: one of `ensembles`, its name, or a function (key, m, n) -> matrix.
        direction: from the second ball to the first: "random", "axis", "flat" or a vector.
        bits, dither: clip the codes to a finite range; leave the dither out. Either implies
            `eclipse`, and puts the middle of the gap between the balls at the origin.
        sampler: "dense", or "reduced" for the same law at a cost that does not depend on n.
        keep: "all" trials, or only "counts" and minima, whose size does not grow with `trials`.
        eclipse: also draw the dithers and decide each true eclipse, with this `effort`.
        out: a folder for `sweep.nc` and `summary.csv`. Trials are saved there as they finish, and
            those already there are reused. A folder with other settings is refused.
        overwrite: discard the folder's results where they would be refused.
        shard: (i, N) runs only share i, from 0, of the trials and saves it in `out`. The result
            holds that share alone. The same call without `shard` assembles the whole.
        device: "auto", "cpu" or "gpu". All local devices of that kind are used.
        chunk: the most trials in one call to a device. It is capped to fit in memory.
        vectorize: run a chunk's trials together, or one by one. The default suits the device.
        progress: show a bar, where standard error is a terminal or a notebook.
    """
    given = locals()
    accepted = [settings := Settings.checked(**{own.name: given[own.name] for own in DECLARED})]
    overwrite = check_flag("overwrite", overwrite)
    progress = check_flag("progress", progress)
    if overwrite and out is None:
        warn_ignored("overwrite", "without a folder (out) there is nothing to discard")
    family = None if sets is None else Family.of(sets, settings.sigma, settings.dtype)
    if family is not None:
        if radii is not None or n not in (None, family.n):
            raise ValueError(f"sets has its own radii and its own n = {family.n}; leave them out")
        accepted = settings.with_sets(family)
    trials = checked_trials(settings, trials)
    settings = accepted[0] = accepted[0].with_law(named(ensemble))
    distributed = jax.process_count() > 1
    if shard is not None and (out is None or distributed):
        raise ValueError("a shard needs a folder (out), and cannot run under jax.distributed")
    index, count = (0, 1) if shard is None else hosts.checked_shard(shard, trials)
    trials_each = -(-trials // (count * jax.process_count()))

    # The hosts meet first, so that all hear of it if one has no GPU or is refused its folder.
    with Rounds(Collective()) if distributed else nullcontext() as rounds:
        if rounds is not None:
            hosts.agree(rounds, settings, trials)
        job = settings.job(
            family, trials=trials_each, device=device, chunk=chunk, vectorize=vectorize
        )
        folder = None
        if out is not None:
            folder = Folder(Path(out).expanduser(), accepted, trials, overwrite)
        previous = None if folder is None else folder.finished
        finished = 0 if previous is None else int(previous.attrs["trials"])
        tally: Tally | None
        if rounds is not None:
            tally = _run_together(rounds, settings, job, trials, folder, progress)
        else:
            mine = hosts.share(trials, finished, index, count)
            tally = _run_alone(settings, job, mine, folder, progress) if mine else None

        if previous is not None and (tally is None or finished == trials):
            ds = previous
        else:
            assert tally is not None, "a share is empty only when the folder has finished trials"
            ds = to_dataset(settings, tally, job.placement.describe())
        if folder is not None and shard is None and jax.process_index() == 0:
            folder.publish(ds)
    return ds


def _run_alone(
    settings: Settings, job: Job, wanted: range, folder: Folder | None, show: bool
) -> Tally:
    ledger = Ledger(() if folder is None else folder.saved(wanted))
    missing = ledger.missing(wanted)
    if not missing:
        return ledger.total()
    bar = progress_bar("trials", sum(map(len, missing)), show)
    with bar as advance, closing(_tallies(settings, job, missing, folder)) as tallies:
        for tally in tallies:
            ledger.add(tally)
            advance(len(tally.trials))
    return ledger.total()


def _run_together(
    rounds: Rounds, settings: Settings, job: Job, trials: int, folder: Folder | None, show: bool
) -> Tally:
    ledger, missing = hosts.resume(rounds, folder, trials)
    if not missing:
        return hosts.gather(rounds, settings, ledger)
    spans = hosts.portions(rounds, missing, job.placement)
    bar = progress_bar("trials on this host", None, show)  # its share is not known beforehand
    with bar as advance, closing(_tallies(settings, job, spans, folder)) as tallies:
        for tally in tallies:
            ledger.add(tally)
            advance(len(tally.trials))
            rounds.check()
    return hosts.gather(rounds, settings, ledger)


def _tallies(
    settings: Settings, job: Job, spans: Iterable[range], folder: Folder | None
) -> Generator[Tally, None, None]:
    """Run the spans, and save their tallies every few seconds and on the way out."""
    with closing(job.run(spans, partial(Tally.of, settings))) as tallies:
        yield from tallies if folder is None else _saving(tallies, folder)


def _saving(tallies: Iterable[Tally], folder: Folder) -> Generator[Tally, None, None]:
    unsaved: list[Tally] = []
    saved_at = time.monotonic()

    def save() -> None:
        nonlocal saved_at
        saved_at = time.monotonic()
        folder.save(join(unsaved))
        unsaved.clear()  # only now, so that a save that a signal cuts short is made again

    try:
        for tally in tallies:
            if unsaved and unsaved[-1].trials.stop != tally.trials.start:
                save()
            unsaved.append(tally)
            if time.monotonic() - saved_at > SAVE_SECONDS:
                save()
            yield tally
    finally:
        if unsaved:
            save()
