"""`qeclipse plot`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .options import Format, OverwriteFigure, Quantile

_DEFAULT_SWEEP = Path("qeclipse-sweep")


def plot(
    path: Annotated[Path, typer.Argument(help="A result's file or folder.")] = _DEFAULT_SWEEP,
    others: Annotated[list[Path] | None, typer.Argument(help="More, to compare with it.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(help="Folder for the figures (the sweep's; for several, this one)."),
    ] = None,
    overwrite: OverwriteFigure = False,
    format: Format = "png",
    quantile: Quantile = None,
    delta: Annotated[float | None, typer.Option(help="Draw only this resolution.")] = None,
    sigma: Annotated[float | None, typer.Option(help="For the probabilities against m.")] = None,
    m: Annotated[int | None, typer.Option(help="For the phase diagram.")] = None,
    theory: Annotated[
        bool, typer.Option("--theory", help="Overlay m* and the fitted rules.")
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(help="For a comparison: give it once for each result.")
    ] = None,
    level: Annotated[
        float | None, typer.Option(help="For a comparison of transitions: their contour (0.5).")
    ] = None,
) -> None:
    """Draw the figures of a saved sweep or transition again, or compare several in one figure."""
    # These bring in xarray and matplotlib, for which the other commands need not wait.
    from ..plots import canvas, compare, contours
    from ..plots.report import write_figures
    from ..runs.storage.results import read_result, results_in
    from ..theory.sweeps import is_transition

    ds = read_result(path)
    if others:
        if theory or quantile is not None or m is not None:
            raise ValueError("--theory, --quantile and --m are for one sweep, not for a comparison")
        sweeps = [ds, *map(read_result, others)]
        drawings = {}
        if all(map(is_transition, sweeps)):
            drawings["contours"] = partial(contours, level=0.5 if level is None else level)
        elif level is not None:
            raise ValueError("--level is for a comparison of transitions, and here is a sweep")
        drawings["comparison"] = partial(compare, sigma=sigma)
        folder = out or Path()
        folder.mkdir(parents=True, exist_ok=True)
        for name, draw in drawings.items():
            on_axes = partial(draw, sweeps, labels=label, delta=delta)
            print(canvas.save(on_axes, folder / f"{name}.{format}", overwrite=overwrite))
        return
    if label or level is not None:
        raise ValueError("--label and --level are for a comparison, so name two results or more")

    file = results_in(path)[0] if path.is_dir() else path
    folder = out or file.parent
    # In its own folder, a result's figures follow it, and may be drawn again with other flags.
    is_at_home = any(map(file.samefile, results_in(folder)))
    figures = write_figures(
        ds,
        folder,
        format,
        quantile=quantile,
        delta=delta,
        sigma=sigma,
        m=m,
        theory=theory,
        overwrite=overwrite or is_at_home,
    )
    for figure in figures:
        print(figure)
