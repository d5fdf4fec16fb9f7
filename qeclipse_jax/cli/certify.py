"""`qeclipse certify`."""

import sys
import warnings
from dataclasses import asdict
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import typer

from ..io.pipes import DASH
from . import options as flags
from .options import Ensemble, Format, Json, Seed, dialect_of, law
from .runtime import prepare_jax
from .stopping import unwinding_on_sigterm
from .tables import print_table

if TYPE_CHECKING:
    from ..classify.certificate import Certificate

NOT_CERTIFIED = 1
_MOST_SHOWN = 16  # classes in the terminal's matrix
_MOST_LISTED = 20  # rows that were left out


def certify(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="A table, NPZ or NPY; - is standard input.")],
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column or array with the labels.")
    ] = None,
    labels: Annotated[Path | None, typer.Option(help="Another file with the labels.")] = None,
    m: Annotated[int | None, typer.Option(help="Rows; the fewest that work unless given.")] = None,
    delta: Annotated[
        float | None, typer.Option(help="Resolution; the largest safe one unless given.")
    ] = None,
    model: Annotated[
        Literal["hull", "ball", "ellipsoid"], typer.Option(help="The set that models a class.")
    ] = "hull",
    ensemble: Ensemble = "gaussian",
    learn: Annotated[bool, typer.Option("--learn", help="Fit the matrix to the classes.")] = False,
    bits: Annotated[
        int | None, typer.Option(help="A budget for one signature, to spend on accuracy.")
    ] = None,
    outliers: Annotated[float, typer.Option(help="Largest share of points to leave out.")] = 0.0,
    scale: Annotated[bool, typer.Option("--scale", help="Put the columns on one scale.")] = False,
    holdout: Annotated[
        float | None, typer.Option(help="Leave this share out, and report accuracy on it.")
    ] = None,
    max_m: Annotated[int | None, typer.Option(help="Most rows that a search tries.")] = None,
    seed: Seed = 0,
    ignore: flags.Ignore = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = ".",
    skip_rows: flags.SkipRows = 0,
    encoding: flags.Encoding = "utf-8-sig",
    no_header: flags.NoHeader = False,
    drop_empty: flags.DropEmpty = False,
    out: Annotated[
        Path | None, typer.Option(help="Folder for the certificate and the figure.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a certificate in that folder.")
    ] = False,
    format: Format = "png",
    json: Json = False,
) -> int:
    """Certify that labelled points can be classified from their signatures without error.

    With none of --m, --delta and --bits, it looks for the fewest bits. The exit status is 0 if
    certified, 1 if not, and 2 for bad input or a failed write.
    """
    prepare_jax()
    from ..classify.certify import certify as run
    from ..classify.inputs import LabelWarning, label_warnings
    from ..ensembles import named
    from ..io.certificate import FILE_NAME
    from ..io.tables.reading import read_data

    if out == DASH:
        raise ValueError("--out names a folder, so it cannot be -; --json prints the result")
    if out is None:
        flags.warn_nothing_saved(context, "overwrite", "format")
    if out is not None and (out / FILE_NAME).exists() and not overwrite:
        raise ValueError(f"{out / FILE_NAME} exists; give another --out, or --overwrite")
    ensemble_law = named(law(ensemble))
    with unwinding_on_sigterm():  # so that the copy of a pipe is removed
        points, names, notes = read_data(data, label, labels, ignore or [], dialect_of(context))
    for note in notes:
        print("note:", note, file=sys.stderr)
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    options: dict[str, Any] = {"model": model, "learn": learn, "holdout": holdout, "seed": seed}
    options |= {"bits": bits, "outliers": outliers, "scale": scale}
    with warnings.catch_warnings(action="ignore", category=LabelWarning):
        cert = run(points, names, m, delta, max_m=max_m, ensemble=ensemble_law, **options)
    for warning in label_warnings(cert.labels):
        print("warning:", warning, file=sys.stderr)
        notes.append(warning)
    if out is not None:
        from ..plots import canvas, margins

        cert.save(out / FILE_NAME)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box
            canvas.save(partial(margins, cert), out / f"margins.{format}", size=(6.2, 5.2))
    count, features = np.shape(points)
    numbers = np.asarray(getattr(points, "index", 1 + np.arange(count)))
    if json:
        shape = {"points": count, "features": features}
        shape["left_out_rows"] = numbers[cert.left_out].tolist()
        print(dumps({**_summary(cert), **shape, "notes": notes}, indent=2, default=str))
    else:
        columns = f"{features:,} feature{'s' * (features > 1)}"
        print(f"{count:,} points, {columns}, {len(cert.labels)} classes\n")
        _report(cert)
        if len(cert.left_out):
            rows = [str(row) for row in numbers[cert.left_out[:_MOST_LISTED]]]
            rest = ", ...; --json lists them all" * (len(cert.left_out) > _MOST_LISTED)
            print(f"Data rows left out, counting from 1: {', '.join(rows)}{rest}")
        if out is not None:
            print(f"In {out}: {FILE_NAME}, margins.{format}")
    return 0 if cert.certified else NOT_CERTIFIED


def _summary(cert: "Certificate") -> dict[str, Any]:
    plain = ("certified", "m", "delta", "max_delta", "bits", "model", "learned", "seed", "ensemble")
    held = cert.holdout
    return {
        **{name: getattr(cert, name) for name in plain},
        **{name: getattr(cert, name) for name in ("budget", "outliers", "needed")},
        "left_out": cert.left_out.tolist(),
        "scaled": cert.scale is not None,
        "message": str(cert),
        "labels": cert.labels.tolist(),
        "margins": np.where(np.isnan(cert.margins), np.array(None), cert.margins).tolist(),
        "failures": list(map(asdict, cert.failures)),
        "table": None if cert.table is None else cert.table.to_dict("records"),
        "holdout": held and asdict(held) | {"rows": held.rows.tolist()},
    }


def _report(cert: "Certificate") -> None:
    from ..classify.inputs import printable

    if cert.table is not None:
        rows = [
            [str(m), f"{delta:.4g}", f"{bits:,}", "fewest" * (m == cert.m)]
            for m, delta, bits in cert.table.itertuples(index=False)
        ]
        print_table(["m", "delta", "bits", ""], rows)
        print()
    names = [printable(name, 24) for name in cert.labels.tolist()]
    if len(names) <= _MOST_SHOWN:
        cells = np.strings.mod("%.3g", cert.margins)
        np.fill_diagonal(cells, "-")
        rows = [[name, *row] for name, row in zip(names, cells, strict=True)]
        print_table(["margin", *names], rows, left=(0,))
    else:
        print(f"The smallest margin is {cert.max_delta:.4g}; --json and --out give them all.")
    print(f"\n{cert}")
