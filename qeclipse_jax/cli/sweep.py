"""`qeclipse sweep`."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import jax
import numpy as np
import typer

from .._core.checks import warn_ignored
from ..quantisers.naming import from_text
from ..solvers.builtin import METHODS
from . import supervisor
from .cluster import join, membership
from .options import (
    Bits,
    ClassCount,
    Device,
    Dimension,
    Direction,
    Dither,
    Effort,
    EnsembleOption,
    Format,
    Noise,
    Quantile,
    QuantiserOption,
    Radii,
    Seed,
    SetsOption,
    list_option,
    load_function,
    load_sets,
    parse_direction,
    parse_ensemble,
    parse_fraction,
    parse_list,
)
from .runtime import prepare_jax
from .stopping import unwinding_on_sigterm
from .tables import print_table

if TYPE_CHECKING:
    import xarray as xr

    Method = str
else:
    Method = Literal[METHODS]  # Typer lists a Literal's values, but mypy wants them spelled out

_MOST_SHOWN = {"m": 10, "sigma": 10, "delta": 5}  # values of each axis, in the printed tables


def sweep(
    context: typer.Context,
    n: Dimension = 256,
    m: Annotated[str, list_option("Rows of the embedding.")] = "2:256:x2",
    sigma: Annotated[str, list_option("Distances between the balls.")] = "1:512:x2",
    radii: Radii = "1,1",
    classes: ClassCount = 2,
    sets: SetsOption = None,
    delta: Annotated[str, list_option("Resolutions of the quantiser.")] = "1",
    seed: Seed = 0,
    method: Annotated[Method, typer.Option(help="Solver.")] = "auto",
    tol: Annotated[float | None, typer.Option(help="Relative gap (1e-5; float64: 1e-9).")] = None,
    max_steps: Annotated[int | None, typer.Option(help="Most steps for one margin.")] = None,
    dtype: Annotated[Literal["float32", "float64"], typer.Option(help="Precision.")] = "float32",
    ensemble: EnsembleOption = "gaussian",
    direction: Direction = "random",
    bits: Bits = None,
    quantiser: QuantiserOption = None,
    dither: Dither = True,
    noise: Noise = 0.0,
    sampler: Annotated[
        Literal["dense", "reduced"], typer.Option(help="reduced: the same law, at any n.")
    ] = "dense",
    keep: Annotated[
        Literal["all", "counts"], typer.Option(help="Every trial, or only counts and minima.")
    ] = "all",
    eclipse: Annotated[
        bool, typer.Option("--eclipse", help="Also decide the true eclipse, with dithers.")
    ] = False,
    effort: Effort = 1.0,
    measure: Annotated[
        str | None,
        typer.Option(metavar="FILE.py:FUNCTION", help="Also record this function of (emb, a, b)."),
    ] = None,
    trials: Annotated[int, typer.Option(help="Random embeddings for each m and sigma.")] = 128,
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
) -> None:
    """Run a Monte Carlo sweep. With no options, it is the paper's experiment.

    An interrupted sweep resumes when the same command is run again.
    """
    rows = parse_list("--m", m, whole=True)
    sigmas = parse_list("--sigma", sigma)
    both_radii = parse_list("--radii", radii)
    deltas = parse_list("--delta", delta)
    share = None if shard is None else parse_fraction("--shard", shard)
    _check_figure_flags(format, quantile, keep, is_shard=share is not None)

    prepare_jax()
    is_multi_host = distributed or coordinator or process
    if is_multi_host:
        member = membership(coordinator, process)
        if not supervisor.is_worker():
            raise typer.Exit(supervisor.supervise(context.obj))
        supervisor.attach()
        join(member)

    # A user's file may use JAX, so it is run only once the hosts have joined.
    law = parse_ensemble(ensemble)
    measure_function = None if measure is None else load_function("--measure", measure)
    placement: dict[str, Any] = {"n": n, "radii": both_radii, "classes": classes}
    if sets is not None:
        placement = {"sets": load_sets(context, sets)}
    from ..experiments.sweep import sweep as run_sweep

    began = time.perf_counter()
    with unwinding_on_sigterm():
        ds = run_sweep(
            **placement,
            m=rows,
            sigma=sigmas,
            delta=deltas,
            trials=trials,
            seed=seed,
            method=method,
            tol=tol,
            max_steps=max_steps,
            dtype=dtype,
            ensemble=law,
            direction=parse_direction(direction),
            bits=bits,
            quantiser=None if quantiser is None else from_text(quantiser),
            dither=dither,
            noise=noise,
            sampler=sampler,
            keep=keep,
            eclipse=eclipse,
            effort=effort,
            measure=measure_function,
            out=out,
            overwrite=overwrite,
            shard=share,
            device=device,
            chunk=chunk,
        )
    seconds = time.perf_counter() - began

    is_first_host = jax.process_index() == 0
    if is_multi_host:
        # At exit, the others would wait for the first's figures, and that wait has a deadline.
        jax.distributed.shutdown()
    if share is not None:
        print(f"Shard {shard} is saved in {out}. Run the command without --shard to assemble.")
    elif is_first_host:
        try:
            _report(ds, seconds)
        finally:  # whoever reads the table may have closed the pipe
            from ..plots.report import write_figures

            figures = write_figures(ds, out, format, quantile=quantile)
        print(f"In {out}: sweep.nc, summary.csv,", ", ".join(path.name for path in figures))


def _check_figure_flags(format: str, quantile: float | None, keep: str, is_shard: bool) -> None:
    """The figures are drawn last, so their flags are checked before any trial is run."""
    if quantile is not None and not 0 <= quantile <= 1:
        raise ValueError(f"--quantile must lie between 0 and 1, got {quantile}")
    if quantile is not None and keep == "counts":
        raise ValueError("--quantile needs every trial, so it cannot go with --keep counts")
    reason = "a shard draws no figures; give it to the command that assembles"
    if is_shard and format != "png":
        warn_ignored("--format", reason)
    if is_shard and quantile is not None:
        warn_ignored("--quantile", reason)


def _thinned(size: int, most: int) -> list[int]:
    """At most `most` evenly spaced indices, with both ends."""
    return sorted({round(k * (size - 1) / (most - 1)) for k in range(most)})


def _report(ds: "xr.Dataset", seconds: float) -> None:
    shown = ds.isel({axis: _thinned(ds.sizes[axis], most) for axis, most in _MOST_SHOWN.items()})
    for delta in shown.delta.values:
        _print_tables(shown.sel(delta=delta))
    if any(shown.sizes[axis] < ds.sizes[axis] for axis in _MOST_SHOWN):
        print("Part of the grid is shown; summary.csv has all of it.")

    trials = ds.attrs["trials"]
    margins = ds.tau_min.size * trials
    unconverged = ds.count_unconverged.sum().item()
    straddled = ds.count_straddled.sum().item()
    print(f"{margins:,} margins on {ds.attrs['device']}; this run took {seconds:.1f} s.")
    threshold = "delta + 2 noise" if "noise" in ds.attrs else "delta"
    print(
        f"{unconverged:,} did not converge. "
        f"{straddled:,} straddle {threshold} and count as not separated."
    )
    if "count_undecided" in ds:
        undecided = ds.count_undecided.sum().item()
        eclipses = ds.count_undecided.size * trials
        print(f"{undecided:,} of {eclipses:,} eclipses are undecided; see --effort.")
    if "measure" in ds.attrs:
        print("The measure's means, sums and extremes are in summary.csv.")
    sys.stdout.flush()


def _print_tables(at_delta: "xr.Dataset") -> None:
    """For one δ. Only under the paper's quantiser does τ > δ keep the classes apart."""
    delta = at_delta.delta.item()
    scope = f"over {at_delta.attrs['trials']:,} trials, n = {at_delta.n.item():,}"
    threshold = f"{delta:g}"
    if "classes" in at_delta.attrs:
        scope += f", all pairs of {at_delta.attrs['classes']:,} classes"
    if "noise" in at_delta.attrs:
        scope += f", noise = {at_delta.attrs['noise']:g}"
        threshold += " + 2 noise"
    if "bits" in at_delta.attrs:
        print(f"{at_delta.attrs['bits']}-bit codes {scope}")
    elif "quantiser" in at_delta.attrs:
        print(f"Codes of the quantiser {at_delta.attrs['quantiser']} {scope}")
    else:
        print(f"P[tau > {threshold}] {scope}")
        _print_grid(at_delta.p_bar)
    if "p_delta_min" in at_delta:
        print(f"P[no eclipse] at delta = {delta:g}; a + marks those with undecided trials")
        _print_grid(at_delta.p_delta_min, marked=at_delta.count_undecided > 0)


def _print_grid(shares: "xr.DataArray", marked: "xr.DataArray | None" = None) -> None:
    entries = np.strings.mod("%.2f", shares.values.T)
    if marked is not None:
        entries = np.strings.add(np.where(marked.values.T, "+", ""), entries)
    rows = zip(shares.sigma.values, entries, strict=True)
    header = ["sigma \\ m", *map(str, shares.m.values)]
    print_table(header, [[f"{sigma:.4g}", *row] for sigma, row in rows])
    print()
