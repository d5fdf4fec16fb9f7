"""`qeclipse sweep`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import jax
import numpy as np
import typer

from .._core.checks import warn_ignored
from ..experiments.trials.settings import DECLARED
from . import supervisor
from .cluster import join, membership
from .options import (
    Device,
    Format,
    Quantile,
    fraction,
    law,
    line,
    numbers,
    with_settings,
)
from .runtime import prepare_jax
from .stopping import unwinding_on_sigterm
from .tables import print_table

if TYPE_CHECKING:
    import xarray as xr

_TABLE_SIDE = 10
_TABLES = 5


@with_settings
def sweep(
    trials: Annotated[int, typer.Option(help="Random embeddings for each cell.")] = 128,
    out: Annotated[Path, typer.Option(help="Folder for the results.")] = Path("qeclipse-sweep"),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard results made with other settings.")
    ] = False,
    format: Format = "png",
    quantile: Quantile = None,
    device: Device = "auto",
    chunk: Annotated[int | None, typer.Option(help="Most trials in one call to a device.")] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run only share I, from 0, of N.")
    ] = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join a multi-host job (Slurm, Open MPI).")
    ] = False,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join one by hand: process 0's address.")
    ] = None,
    process: Annotated[
        str | None, typer.Option(metavar="I/N", help="With --coordinator: this is process I of N.")
    ] = None,
    *,
    context: typer.Context,
    **settings: Any,
) -> None:
    """Run a Monte Carlo sweep. With no options, it is the paper's experiment.

    An interrupted sweep resumes when the same command is run again.
    """
    if quantile is not None and not 0 <= quantile <= 1:
        raise ValueError(f"--quantile must lie between 0 and 1, got {quantile}")
    if quantile is not None and settings["keep"] == "counts":
        raise ValueError("--quantile needs every trial, so it cannot go with --keep counts")
    for own in DECLARED:
        if "text" in own.metadata:
            whole = own.type == tuple[int, ...]
            settings[own.name] = numbers(f"--{own.name}", settings[own.name], whole=whole)
    share = None if shard is None else fraction("--shard", shard)
    for flag, is_given in (("--format", format != "png"), ("--quantile", quantile is not None)):
        if is_given and share is not None:
            warn_ignored(flag, "a shard draws no figures; give it to the command that assembles")
    joins = distributed or coordinator or process
    prepare_jax()
    if joins:
        member = membership(coordinator, process)
        if not supervisor.is_worker():
            raise typer.Exit(supervisor.supervise(context.obj))
        supervisor.attach()
        join(member)
    settings |= {"ensemble": law(settings["ensemble"]), "direction": line(settings["direction"])}
    from ..experiments.sweep import sweep as run

    began = time.perf_counter()
    with unwinding_on_sigterm():
        ds = run(
            **settings,
            trials=trials,
            out=out,
            overwrite=overwrite,
            shard=share,
            device=device,
            chunk=chunk,
        )
    seconds = time.perf_counter() - began
    is_first = jax.process_index() == 0
    if joins:
        # At exit, the others would wait for the first's figures, and that wait has a deadline.
        jax.distributed.shutdown()
    if share is not None:
        print(f"Shard {shard} is saved in {out}. Run the command without --shard to assemble.")
    elif is_first:
        try:
            _report(ds, seconds)
        finally:  # whoever reads the table may have closed the pipe
            from ..plots.report import write_figures

            figures = write_figures(ds, out, format, quantile=quantile)
        print(f"In {out}: sweep.nc, summary.csv,", ", ".join(path.name for path in figures))


def _thinned(size: int, most: int) -> list[int]:
    """At most `most` evenly spaced indices, with both ends."""
    return sorted({round(k * (size - 1) / (most - 1)) for k in range(most)})


def _report(ds: "xr.Dataset", seconds: float) -> None:
    sides = {"m": _TABLE_SIDE, "sigma": _TABLE_SIDE, "delta": _TABLES}
    shown = ds.isel({name: _thinned(ds.sizes[name], most) for name, most in sides.items()})
    trials = ds.attrs["trials"]
    for delta in shown.delta.values:
        if "bits" in ds.attrs:
            print(f"{ds.attrs['bits']}-bit codes over {trials:,} trials, n = {ds.n.item():,}")
        else:
            print(f"P[tau > {delta:g}] over {trials:,} trials, n = {ds.n.item():,}")
            _print_grid(shown.p_bar.sel(delta=delta))
        if "p_delta_min" in ds:
            print(f"P[no eclipse] at delta = {delta:g}; a + marks cells with undecided trials")
            cells = shown.sel(delta=delta)
            _print_grid(cells.p_delta_min, marked=cells.count_undecided > 0)
    if any(shown.sizes[name] < ds.sizes[name] for name in sides):
        print("Part of the grid is shown; summary.csv has all of it.")
    print(
        f"{ds.tau_min.size * trials:,} margins on {ds.attrs['device']}; this run took "
        f"{seconds:.1f} s.\n{ds.count_unconverged.sum().item():,} did not converge. "
        f"{ds.count_straddled.sum().item():,} straddle delta and count as not separated."
    )
    if "count_undecided" in ds:
        undecided, cases = ds.count_undecided.sum().item(), ds.count_undecided.size * trials
        print(f"{undecided:,} of {cases:,} eclipses are undecided; see --effort.")
    sys.stdout.flush()


def _print_grid(shares: "xr.DataArray", marked: "xr.DataArray | None" = None) -> None:
    cells = np.strings.mod("%.2f", shares.values.T)
    if marked is not None:
        cells = np.strings.add(np.where(marked.values.T, "+", ""), cells)
    rows = zip(shares.sigma.values, cells, strict=True)
    header = ["sigma \\ m", *map(str, shares.m.values)]
    print_table(header, [[f"{sigma:.4g}", *row] for sigma, row in rows])
    print()
