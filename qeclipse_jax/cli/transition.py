"""`qeclipse transition`."""

import math
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .options import (
    Device,
    Dimensions,
    Direction,
    EnsembleOption,
    Format,
    Noise,
    Ratio,
    Rows,
    Seed,
    list_option,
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
    thinned,
)
from .streams import print_table

if TYPE_CHECKING:
    import xarray as xr

_MOST_SHOWN = {"m": 16, "level": 5, "delta": 5}  # values of each axis, in the printed tables


def transition(
    context: typer.Context,
    n: Dimensions = "256",
    m: Rows = "2:256:x2",
    ratio: Ratio = None,
    radii: Annotated[str, list_option("Radii of the two balls.")] = "1,1",
    sets: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:FUNCTION", help="In place of balls: gives the classes for each n."
        ),
    ] = None,
    delta: Annotated[str, list_option("Resolutions of the quantiser.")] = "1",
    noise: Noise = 0.0,
    levels: Annotated[
        str, list_option("Probabilities of the contours.")
    ] = "0.25,0.5,0.75,0.9,0.95",
    predict: Annotated[
        bool, typer.Option(help="Set the predicted rows beside the medians.")
    ] = True,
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
    """Find the gap from which the classes stay apart, and draw the paper's Figure 2b with bands.

    One solve for each m and trial gives the probability at every gap. With several n, it also fits
    how the transition sharpens. An interrupted run resumes when the same command is run again.
    """
    keywords: dict[str, Any] = {
        **parse_sizes(context),
        "delta": parse_list("--delta", delta),
        "levels": parse_list("--levels", levels),
        "direction": parse_direction(direction),
        "predict": predict,
    }
    balls = {"radii": parse_list("--radii", radii)}

    def run(**shared: Any) -> "xr.Dataset":
        from ..studies.transition import transition as run_transition

        placement: dict[str, Any] = balls
        if sets is not None:
            placement = {"sets": load_sets(context, sets, takes_n=True)}
        return run_transition(**keywords, **placement, ensemble=parse_ensemble(ensemble), **shared)

    run_and_report(context, run, _report)


def _report(ds: "xr.Dataset", seconds: float) -> None:
    print_each_part(ds, _MOST_SHOWN, _print_contours)
    if ds.sizes.get("n", 1) > 1:
        _print_exponents(ds)
    found = f"{ds.converged.size:,} critical {'distances' if 'sets' in ds.attrs else 'gaps'}"
    print(f"{found} on {ds.attrs['device']}; this run took {seconds:.1f} s.")
    unconverged = ds.count_unconverged.sum().item()
    print(f"{unconverged:,} did not converge; the intervals allow for their wider brackets.")
    sys.stdout.flush()


def _print_contours(at_delta: "xr.Dataset") -> None:
    threshold = f"{at_delta.delta.item():g}"
    scope = f"over {at_delta.attrs['trials']:,} trials, n = {at_delta.n.item():,}"
    if "noise" in at_delta.attrs:
        threshold += " + 2 noise"
        scope += f", noise = {at_delta.attrs['noise']:g}"
    length = "distance between the centres" if "sets" in at_delta.attrs else "sigma"
    print(f"The {length} at which P[tau > {threshold}] reaches each level, {scope}")
    print("Its 95% interval is in brackets.")

    def cell(entry: "xr.Dataset") -> str:
        low, high = entry.contour_low.item(), entry.contour_high.item()
        return f"{entry.contour.item():.3g} [{low:.3g}, {high:.3g}]"

    levels = at_delta.level.values
    rows = [
        [str(m), *(cell(at_delta.sel(m=m, level=level)) for level in levels)]
        for m in at_delta.m.values
    ]
    header = ["m", *(f"{level:g}" for level in levels)]
    if "m_predicted" in at_delta and at_delta.m_predicted.notnull().any():
        header.append("m predicted at 0.5")
        for row, predicted in zip(rows, at_delta.m_predicted.values, strict=True):
            row.append("" if math.isnan(predicted) else f"{predicted:.0f}")
    print_table(header, rows)
    print()


def _print_exponents(ds: "xr.Dataset") -> None:
    from ..theory import exponents

    if (reason := exponents.obstacle(ds)) is not None:
        print(f"The width is not fitted, since {reason}.")
        return
    axis = exponents.rows_axis(ds)
    shown = thinned(ds, {axis: _MOST_SHOWN["m"], "delta": _MOST_SHOWN["delta"]})
    with warnings.catch_warnings(action="ignore", category=exponents.BadFit):  # the table says it
        table = exponents.scaling(shown)
    print("The width between the quartiles, at the largest n, and the power of n that it follows")
    print("Its nominal 95% interval is in brackets.")

    def cells(row: dict[str, Any]) -> list[str]:
        numbers = [f"{row[name]:.4g}" for name in (axis, "delta", "median", "width")]
        exponent, low, high = (row[f"width_exponent{end}"] for end in ("", "_low", "_high"))
        return [*numbers, f"{exponent:.2f} [{low:.2f}, {high:.2f}]", "yes" if row["fits"] else "no"]

    rows = list(map(cells, table.to_dict("records")))
    print_table([axis, "delta", "median", "width", "exponent", "fits"], rows)
    print()
