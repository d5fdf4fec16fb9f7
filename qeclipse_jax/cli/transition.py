"""`qeclipse transition`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import (
    Device,
    Dimension,
    Direction,
    EnsembleOption,
    Format,
    Noise,
    Seed,
    list_option,
    parse_direction,
    parse_ensemble,
    parse_list,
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
    run_and_report,
    thinned,
)
from .streams import print_table

if TYPE_CHECKING:
    import xarray as xr

_MOST_SHOWN = {"m": 16, "level": 5, "delta": 5}  # values of each axis, in the printed tables


def transition(
    context: typer.Context,
    n: Dimension = 256,
    m: Annotated[str, list_option("Rows of the embedding.")] = "2:256:x2",
    radii: Annotated[str, list_option("Radii of the two balls.")] = "1,1",
    delta: Annotated[str, list_option("Resolutions of the quantiser.")] = "1",
    noise: Noise = 0.0,
    levels: Annotated[
        str, list_option("Probabilities of the contours.")
    ] = "0.25,0.5,0.75,0.9,0.95",
    seed: Seed = 0,
    method: Method = "auto",
    tol: Annotated[float | None, typer.Option(help="Relative gap (1e-4; float64: 1e-8).")] = None,
    max_steps: MaxSteps = None,
    dtype: Dtype = "float32",
    ensemble: EnsembleOption = "gaussian",
    direction: Direction = "random",
    sampler: Sampler = "dense",
    trials: Trials = 128,
    out: Out = Path("qeclipse-transition"),
    overwrite: Overwrite = False,
    format: Format = "png",
    device: Device = "auto",
    chunk: ChunkLength = None,
    shard: Shard = None,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    process: Process = None,
) -> None:
    """Find the gap from which two balls stay apart, and draw the paper's Figure 2b with bands.

    One solve for each m and trial gives the probability at every gap. An interrupted run resumes
    when the same command is run again.
    """
    keywords: dict[str, Any] = {
        "n": n,
        "m": parse_list("--m", m, whole=True),
        "radii": parse_list("--radii", radii),
        "delta": parse_list("--delta", delta),
        "levels": parse_list("--levels", levels),
        "direction": parse_direction(direction),
    }

    def run(**shared: Any) -> "xr.Dataset":
        from ..studies.transition import transition as run_transition

        return run_transition(**keywords, ensemble=parse_ensemble(ensemble), **shared)

    run_and_report(context, run, _report)


def _report(ds: "xr.Dataset", seconds: float) -> None:
    shown = thinned(ds, _MOST_SHOWN)
    for delta in shown.delta.values:
        _print_contours(shown.sel(delta=delta))
    if shown.contour.size < ds.contour.size:
        print("Part of the grid is shown; summary.csv has all of it.")
    device = ds.attrs["device"]
    print(f"{ds.sigma_star.size:,} critical gaps on {device}; this run took {seconds:.1f} s.")
    unconverged = ds.count_unconverged.sum().item()
    print(f"{unconverged:,} did not converge; the intervals allow for their wider brackets.")
    sys.stdout.flush()


def _print_contours(at_delta: "xr.Dataset") -> None:
    threshold = f"{at_delta.delta.item():g}"
    scope = f"over {at_delta.attrs['trials']:,} trials, n = {at_delta.n.item():,}"
    if "noise" in at_delta.attrs:
        threshold += " + 2 noise"
        scope += f", noise = {at_delta.attrs['noise']:g}"
    print(f"The sigma at which P[tau > {threshold}] reaches each level, {scope}")
    print("Its 95% interval is in brackets.")

    def cell(entry: "xr.Dataset") -> str:
        low, high = entry.contour_low.item(), entry.contour_high.item()
        return f"{entry.contour.item():.3g} [{low:.3g}, {high:.3g}]"

    levels = at_delta.level.values
    rows = [
        [str(m), *(cell(at_delta.sel(m=m, level=level)) for level in levels)]
        for m in at_delta.m.values
    ]
    print_table(["m", *(f"{level:g}" for level in levels)], rows)
    print()
