"""`qeclipse sweep`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import typer

from ..sensors.quantisers.naming import from_text
from .options import (
    Bits,
    ClassCount,
    Device,
    Dimensions,
    Direction,
    Dither,
    Effort,
    EnsembleOption,
    Format,
    Noise,
    Quantile,
    QuantiserOption,
    Radii,
    Ratio,
    Rows,
    Seed,
    SetsOption,
    list_option,
    load_function,
    load_sets,
    parse_direction,
    parse_ensemble,
    parse_list,
    parse_sizes,
)
from .running import (
    ChunkLength,
    Coordinator,
    Distributed,
    Dtype,
    MaxSteps,
    Method,
    Out,
    Overwrite,
    Process,
    Sampler,
    Shard,
    Trials,
    print_each_part,
    run_and_report,
)
from .streams import print_table

if TYPE_CHECKING:
    import xarray as xr

_MOST_SHOWN = {"m": 10, "sigma": 10, "delta": 5}  # values of each axis, in the printed tables


def sweep(
    context: typer.Context,
    n: Dimensions = "256",
    m: Rows = "2:256:x2",
    ratio: Ratio = None,
    sigma: Annotated[str, list_option("Distances between the balls.")] = "1:512:x2",
    radii: Radii = "1,1",
    classes: ClassCount = 2,
    sets: SetsOption = None,
    delta: Annotated[str, list_option("Resolutions of the quantiser.")] = "1",
    seed: Seed = 0,
    method: Method = "auto",
    tol: Annotated[float | None, typer.Option(help="Relative gap (1e-5; float64: 1e-9).")] = None,
    max_steps: MaxSteps = None,
    dtype: Dtype = "float32",
    ensemble: EnsembleOption = "gaussian",
    direction: Direction = "random",
    bits: Bits = None,
    quantiser: QuantiserOption = None,
    dither: Dither = True,
    noise: Noise = 0.0,
    sampler: Sampler = "dense",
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
    trials: Trials = 128,
    out: Out = Path("qeclipse-sweep"),
    overwrite: Overwrite = False,
    format: Format = "png",
    quantile: Quantile = None,
    device: Device = "auto",
    chunk: ChunkLength = None,
    shard: Shard = None,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    process: Process = None,
) -> None:
    """Run a Monte Carlo sweep. With no options, it is the paper's experiment.

    An interrupted sweep resumes when the same command is run again.
    """
    keywords: dict[str, Any] = {
        **parse_sizes(context),
        "sigma": parse_list("--sigma", sigma),
        "delta": parse_list("--delta", delta),
        "direction": parse_direction(direction),
        "bits": bits,
        "quantiser": None if quantiser is None else from_text(quantiser),
        "dither": dither,
        "keep": keep,
        "eclipse": eclipse,
        "effort": effort,
    }
    balls = {"radii": parse_list("--radii", radii), "classes": classes}
    _check_quantile(quantile, keep)

    def run(**shared: Any) -> "xr.Dataset":
        from ..studies.sweep import sweep as run_sweep

        own_code: dict[str, Any] = {
            "ensemble": parse_ensemble(ensemble),
            "measure": None if measure is None else load_function("--measure", measure),
        }
        placement: dict[str, Any] = balls
        if sets is not None:
            placement = {"sets": load_sets(context, sets, takes_n=True)}
        return run_sweep(**keywords, **own_code, **placement, **shared)

    run_and_report(context, run, _report, quantile=quantile)


def _check_quantile(quantile: float | None, keep: str) -> None:
    """The figures are drawn last, so their flag is checked before any trial is run."""
    if quantile is not None and not 0 <= quantile <= 1:
        raise ValueError(f"--quantile must lie between 0 and 1, got {quantile}")
    if quantile is not None and keep == "counts":
        raise ValueError("--quantile needs every trial, so it cannot go with --keep counts")


def _report(ds: "xr.Dataset", seconds: float) -> None:
    print_each_part(ds, _MOST_SHOWN, _print_tables)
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
