"""`qeclipse plot`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Format, Quantile


def plot(
    path: Annotated[Path, typer.Argument(help="A sweep's file or folder.")] = Path(
        "qeclipse-sweep"
    ),
    out: Annotated[Path | None, typer.Option(help="Folder for the figures (the sweep's).")] = None,
    format: Format = "png",
    quantile: Quantile = None,
    delta: Annotated[float | None, typer.Option(help="Draw only this resolution.")] = None,
    sigma: Annotated[float | None, typer.Option(help="For the probabilities against m.")] = None,
    m: Annotated[int | None, typer.Option(help="For the phase diagram.")] = None,
    theory: Annotated[
        bool, typer.Option("--theory", help="Overlay m* and the fitted rules.")
    ] = False,
) -> None:
    """Draw the figures of a saved sweep again."""
    from ..plots.report import write_figures
    from ..store.folder import read_result

    ds = read_result(path)
    folder = out or (path if path.is_dir() else path.parent)
    for figure in write_figures(
        ds, folder, format, quantile=quantile, delta=delta, sigma=sigma, m=m, theory=theory
    ):
        print(figure)
