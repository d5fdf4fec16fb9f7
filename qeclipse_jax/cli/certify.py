"""`qeclipse certify`."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import typer

from .._core.text import counted, printable
from ..io.overwriting import FIGURE, check_replaceable
from ..io.pipes import DASH
from ..sensors.ensembles import as_ensemble
from . import options as flags
from .runtime import prepare_jax
from .stopping import unwinding_on_sigterm
from .streams import print_table

# Modules that need pandas are imported where they are used, so that every command starts quickly.
if TYPE_CHECKING:
    from ..classify.certificate import Certificate

NOT_CERTIFIED = 1  # the exit status
_MOST_CLASSES_SHOWN = 16  # in the terminal's matrix of margins
_MOST_ROWS_LISTED = 20  # of those that were left out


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
    ensemble: flags.EnsembleOption = "gaussian",
    learn: Annotated[bool, typer.Option("--learn", help="Fit the matrix to the classes.")] = False,
    bits: Annotated[
        int | None, typer.Option(help="A budget for one signature, to spend on accuracy.")
    ] = None,
    outliers: Annotated[float, typer.Option(help="Largest share of points to leave out.")] = 0.0,
    scale: Annotated[bool, typer.Option("--scale", help="Put the columns on one scale.")] = False,
    holdout: Annotated[
        float | None, typer.Option(help="Leave this share out, and report accuracy on it.")
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Hold out whole groups, such as subjects."),
    ] = None,
    noise: Annotated[
        float, typer.Option(help="Certify all points within this distance of a class too.")
    ] = 0.0,
    weight_bits: Annotated[
        int | None, typer.Option(help="Make each row a scale times integers of this width.")
    ] = None,
    class_weight: Annotated[
        list[str] | None,
        typer.Option(metavar="LABEL=WEIGHT", help="Repeat it for each class, or give 'balanced'."),
    ] = None,
    sample_weight: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column or array with the weights.")
    ] = None,
    max_m: Annotated[int | None, typer.Option(help="Most rows that a search tries.")] = None,
    seed: flags.Seed = 0,
    ignore: flags.Ignore = None,
    sep: flags.Sep = None,
    decimal: flags.Decimal = None,
    skip_rows: flags.SkipRows = 0,
    encoding: flags.Encoding = "utf-8-sig",
    no_header: flags.NoHeader = False,
    drop_empty: flags.DropEmpty = False,
    as_is: flags.AsIs = False,
    out: Annotated[
        Path | None, typer.Option(help="Folder for the certificate and the figure.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a certificate in that folder.")
    ] = False,
    format: flags.Format = "png",
    json: flags.Json = False,
) -> int:
    """Certify that labelled points can be classified from their signatures without error.

    With none of --m, --delta and --bits, it takes the fewest bits among the embeddings that it
    tries. The exit status is 0 if certified, 1 if not, and 2 for bad input or a failed write.
    """
    prepare_jax()
    from ..classify.certify import certify as certify_points
    from ..classify.files.archive import FILE_NAME, SAVED_CERTIFICATE
    from ..classify.inputs import LabelWarning
    from ..classify.tables.delimited import ExtraColumns
    from ..classify.tables.reading import read_data

    figure_name = f"margins.{format}"
    if out == DASH:
        raise ValueError("--out names a folder, so it cannot be -; --json prints the result")
    if out is None:
        flags.warn_nothing_saved(context, "overwrite", "format")
    else:
        check_replaceable(out / FILE_NAME, SAVED_CERTIFICATE, overwrite)
        check_replaceable(out / figure_name, FIGURE, overwrite)
    law = as_ensemble(flags.parse_ensemble(ensemble))

    dialect = flags.dialect_of(context)
    with unwinding_on_sigterm():  # so that the copy of a pipe is removed
        extras = ExtraColumns(groups, sample_weight)
        read = read_data(data, label, labels, ignore or [], dialect, extras)
    points = read.points
    notes = read.notes
    for note in notes:
        print("note:", note, file=sys.stderr)
    if out is not None:  # before the fit, so that a folder that cannot be made wastes no time
        out.mkdir(parents=True, exist_ok=True)

    with _noting(LabelWarning, notes):
        cert = certify_points(
            points,
            read.labels,
            m,
            delta,
            model=model,
            ensemble=law,
            learn=learn,
            bits=bits,
            outliers=outliers,
            scale=scale,
            holdout=holdout,
            seed=seed,
            max_m=max_m,
            noise=noise,
            weight_bits=weight_bits,
            groups=read.groups,
            class_weight=_parsed_class_weight(class_weight, read.labels),
            sample_weight=read.weights,
        )

    if out is not None:
        cert.save(out / FILE_NAME, overwrite=overwrite)
        _save_figure(cert, out / figure_name, overwrite)

    count, features = np.shape(points)
    # A table's points are indexed by their data rows, of which some may have been dropped.
    row_numbers = np.asarray(getattr(points, "index", 1 + np.arange(count)))
    left_out_rows = row_numbers[cert.left_out].tolist()
    if json:
        of_data = {"points": count, "features": features, "left_out_rows": left_out_rows}
        print(dumps({**_summary(cert), **of_data, "notes": notes}, indent=2, default=str))
    else:
        print(f"{count:,} points, {counted(features, 'feature')}, {len(cert.labels)} classes\n")
        _print_search(cert)
        _print_margins(cert)
        print(f"\n{cert}")
        _print_left_out(left_out_rows)
        if out is not None:
            print(f"In {out}: {FILE_NAME}, {figure_name}")
    return 0 if cert.certified else NOT_CERTIFIED


@contextmanager
def _noting(noted: type[Warning], notes: list[str]) -> Iterator[None]:
    """Print each warning of this kind as one line, and add it to the `notes` for the JSON."""
    show_as_usual = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **named: Any) -> None:
        if category is noted:
            print("warning:", message, file=sys.stderr)
            notes.append(str(message))
        else:
            show_as_usual(message, category, *where, **named)

    with warnings.catch_warnings(action="always", category=noted):
        warnings.showwarning = show
        yield


def _parsed_class_weight(given: list[str] | None, labels: np.ndarray) -> Any:
    """What `certify` takes. A label is matched by how it is printed."""
    if not given:
        return None
    if given == ["balanced"]:
        return "balanced"
    by_text = {str(name): name for name in np.unique(labels).tolist()}
    weights = {}
    for item in given:
        text, equals, number = item.rpartition("=")
        if not equals:
            raise ValueError(f"--class-weight takes LABEL=WEIGHT, or balanced alone; got {item!r}")
        if text not in by_text:
            raise ValueError(f"--class-weight names {text!r}, which is not one of the classes")
        if by_text[text] in weights:
            raise ValueError(f"--class-weight names {text!r} twice")
        try:
            weights[by_text[text]] = float(number)
        except ValueError:
            raise ValueError(f"--class-weight needs a number after the =, got {item!r}") from None
    return weights


def _listed(array: np.ndarray | None) -> list | None:
    """For JSON, which has no NaN."""
    if array is None:
        return None
    return np.where(np.isnan(array), np.array(None), array).tolist()


def _save_figure(cert: "Certificate", path: Path, overwrite: bool) -> None:
    from ..plots import canvas, margins

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # drawn as a box
        canvas.save(partial(margins, cert), path, size=(6.2, 5.2), overwrite=overwrite)


def _summary(cert: "Certificate") -> dict[str, Any]:
    """What --json says of the certificate."""
    holdout = None
    if cert.holdout is not None:
        arrays = {name: getattr(cert.holdout, name) for name in ("rows", "recall", "groups")}
        holdout = asdict(cert.holdout) | {name: _listed(array) for name, array in arrays.items()}
    return {
        "certified": cert.certified,
        "m": cert.m,
        "delta": cert.delta,
        "max_delta": cert.max_delta,
        "bits": cert.bits,
        "model": cert.model,
        "learned": cert.learned,
        "seed": cert.seed,
        "ensemble": cert.ensemble,
        "budget": cert.budget,
        "outliers": cert.outliers,
        "needed": cert.needed,
        "left_out": cert.left_out.tolist(),
        "lost": _listed(cert.lost),
        "would_lose": _listed(cert.would_lose),
        "class_sizes": _listed(cert.class_sizes),
        "noise": cert.noise,
        "weight_bits": cert.weight_bits,
        "scaled": cert.scale is not None,
        "message": str(cert),
        "labels": cert.labels.tolist(),
        "margins": _listed(cert.margins),
        "failures": [asdict(failure) for failure in cert.failures],
        "table": None if cert.table is None else cert.table.to_dict("records"),
        "holdout": holdout,
    }


def _print_search(cert: "Certificate") -> None:
    """What a search for the fewest bits tried, if there was one."""
    if cert.table is None:
        return
    rows = [
        [str(m), f"{delta:.4g}", f"{bits:,}", "fewest" if (m, bits) == (cert.m, cert.bits) else ""]
        for m, delta, bits in cert.table.itertuples(index=False)
    ]
    print_table(["m", "delta", "bits", ""], rows)
    print()


def _print_margins(cert: "Certificate") -> None:
    if len(cert.labels) > _MOST_CLASSES_SHOWN:
        print(f"The smallest margin is {cert.max_delta:.4g}; --json and --out give them all.")
        return
    names = [printable(name, 24) for name in cert.labels.tolist()]
    cells = np.strings.mod("%.3g", cert.margins)
    np.fill_diagonal(cells, "-")
    rows = [[name, *row] for name, row in zip(names, cells, strict=True)]
    print_table(["margin", *names], rows, left=(0,))


def _print_left_out(rows: list[int]) -> None:
    if not rows:
        return
    listed = ", ".join(map(str, rows[:_MOST_ROWS_LISTED]))
    if len(rows) > _MOST_ROWS_LISTED:
        listed += ", ...; --json lists them all"
    print(f"Data rows left out, counting from 1: {listed}")
