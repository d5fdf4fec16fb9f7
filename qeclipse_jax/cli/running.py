"""What the commands that run trials share: where they run, and how they join other hosts."""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import jax
import typer

from .._core.arrays import evenly_spaced
from .._core.checks import warn_ignored
from ..solvers.builtin import METHODS
from . import supervisor
from .cluster import join, membership
from .options import parse_fraction, parse_method
from .runtime import prepare_jax
from .stopping import unwinding_on_sigterm

if TYPE_CHECKING:
    import xarray as xr

Method = Annotated[str, typer.Option(help=f"Solver: {', '.join(METHODS)} or FILE.py:NAME.")]
MaxSteps = Annotated[int | None, typer.Option(help="Most steps for one solve.")]
Dtype = Annotated[Literal["float32", "float64"], typer.Option(help="Precision.")]
Sampler = Annotated[
    Literal["dense", "reduced", "lazy"],
    typer.Option(help="The same law: reduced at any n, and lazy at any m too."),
]
Trials = Annotated[int, typer.Option(help="Random embeddings to draw.")]
Out = Annotated[Path, typer.Option(help="Folder for the results.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Discard results made with other settings.")
]
ChunkLength = Annotated[int | None, typer.Option(help="Most trials in one call to a device.")]
Shard = Annotated[str | None, typer.Option(metavar="I/N", help="Run only share I, from 0, of N.")]
Distributed = Annotated[
    bool, typer.Option("--distributed", help="Join a multi-host job (Slurm, Open MPI).")
]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Join one by hand: process 0's address.")
]
Process = Annotated[
    str | None, typer.Option(metavar="I/N", help="With --coordinator: this is process I of N.")
]

# The flags that go to the library's function as they are.
_PASSED_ON = (
    *("seed", "tol", "max_steps", "dtype", "noise", "sampler", "trials"),
    *("out", "overwrite", "device", "chunk"),
)


def run_and_report(
    context: typer.Context,
    run: Callable[..., "xr.Dataset"],
    report: Callable[["xr.Dataset", float], None],
    **figure_flags: Any,
) -> None:
    """Run the trials as the command's flags say, print their tables, and draw their figures.

    Args:
        context: of a command that has the flags of this module.
        run: is given those flags as keywords. It is called only once the hosts have joined, since
            a user's file may use JAX.
        report: prints a result, given the seconds that it took.
        **figure_flags: for `write_figures`.
    """
    flags = context.params
    out = Path(flags["out"])
    shard = None if flags["shard"] is None else parse_fraction("--shard", flags["shard"])
    if shard is not None:
        reason = "a shard draws no figures; give it to the command that assembles"
        for name, default in (("format", "png"), ("quantile", None)):
            if flags.get(name) != default:
                warn_ignored(f"--{name}", reason)

    prepare_jax()
    is_multi_host = flags["distributed"] or flags["coordinator"] or flags["process"]
    if is_multi_host:
        if sys.platform == "win32":  # the supervisor hands its worker a descriptor, and signals
            raise ValueError(
                "--distributed and --coordinator need Linux or macOS; on Windows, give each "
                "machine a --shard instead"
            )
        member = membership(flags["coordinator"], flags["process"], flags["device"])
        if not supervisor.is_worker():
            raise typer.Exit(supervisor.supervise(context.obj))
        supervisor.attach()
        join(member, flags["device"])

    method = parse_method(flags["method"])
    began = time.perf_counter()
    with unwinding_on_sigterm():
        ds = run(**{name: flags[name] for name in _PASSED_ON}, method=method, shard=shard)
    seconds = time.perf_counter() - began

    is_first_host = jax.process_index() == 0
    if is_multi_host:
        # At exit, the others would wait for the first's figures, and that wait has a deadline.
        jax.distributed.shutdown()
    if shard is not None:
        print(
            f"Shard {flags['shard']} is saved in {out}. "
            "Run the command without --shard to assemble."
        )
    elif is_first_host:
        try:
            report(ds, seconds)
        finally:  # whoever reads the table may have closed the pipe
            from ..plots.report import write_figures

            # The folder has allowed this result, and its figures follow it.
            figures = write_figures(ds, out, flags["format"], overwrite=True, **figure_flags)
        files = [f"{context.info_name}.nc", "summary.csv", *(path.name for path in figures)]
        print(f"In {out}:", ", ".join(files))


def print_each_part(
    ds: "xr.Dataset", most: dict[str, int], print_part: Callable[["xr.Dataset"], None]
) -> None:
    """Print a table for each n and δ, with at most so many values of each axis."""
    from ..io.settings import along_m, each_n

    is_whole = True
    for at_n in map(along_m, each_n(ds)):
        shown = thinned(at_n, most)
        is_whole &= shown.sizes == at_n.sizes
        for delta in shown.delta.values:
            print_part(shown.sel(delta=delta))
    if not is_whole:
        print("Part of the grid is shown; summary.csv has all of it.")


def thinned(ds: "xr.Dataset", most: dict[str, int]) -> "xr.Dataset":
    """With at most so many evenly spaced values of each axis, and with both its ends."""
    return ds.isel({axis: evenly_spaced(ds.sizes[axis], count) for axis, count in most.items()})
