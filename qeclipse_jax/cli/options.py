"""Options that several commands share, and the syntax of lists."""

import math
import re
import runpy
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any, Literal

import typer

from .._core.checks import warn_ignored
from ..runs.devices import DEVICES, check_device
from ..sensors.ensembles import ENSEMBLES
from ..solvers import Solver

_MOST_VALUES = 10**6  # in one range of a LIST
LISTS = (
    "A LIST is comma-separated values or ranges: 2,4,8 or 1:256 (steps of 1) or 8:256:8 "
    "(steps of 8) or 2:256:x2 (factors of 2). A value may be a fraction, such as 1/16."
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Format = Annotated[Literal["png", "pdf", "svg"], typer.Option(help="Format of the figures.")]
OverwriteFigure = Annotated[
    bool, typer.Option("--overwrite", help="Replace a figure that shows something else.")
]
# Not a Literal, so that whoever asks for a TPU is told why there is none.
Device = Annotated[
    str,
    typer.Option(metavar=f"<{'|'.join(DEVICES)}>", callback=check_device, help="Where to run."),
]
Quantile = Annotated[float | None, typer.Option(help="Plot this quantile of tau, not its minimum.")]

# The flags of the commands that read a table.
Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. May be repeated.")
]
Sep = Annotated[str | None, typer.Option(help="Field separator; found unless given.")]
Decimal = Annotated[str | None, typer.Option(help="Decimal mark; found unless given.")]
SkipRows = Annotated[int, typer.Option(min=0, help="Lines above the header; found unless given.")]
Encoding = Annotated[str, typer.Option(help="Of a text file.")]
NoHeader = Annotated[
    bool, typer.Option("--no-header", help="The table has none; columns go by number from 1.")
]
DropEmpty = Annotated[bool, typer.Option("--drop-empty", help="Drop rows with an empty cell.")]
AsIs = Annotated[
    bool,
    typer.Option("--as-is", help="Take what looks like an index, a total or a ditto mark as data."),
]


def dialect_of(context: typer.Context) -> Any:
    """How a command's flags say that its table is written."""
    from ..classify.tables.dialect import Dialect

    given = context.params
    return Dialect(
        sep=given["sep"],
        decimal=given["decimal"],
        skip_rows=given["skip_rows"],
        encoding=given["encoding"],
        header=not given["no_header"],
        drop_empty=given["drop_empty"],
        as_is=given["as_is"],
    )


def is_given(context: typer.Context, name: str) -> bool:
    """Whether the user gave this flag, even if with its default value."""
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def warn_nothing_saved(context: typer.Context, *names: str) -> None:
    """Warn of those flags that were given, for a command that has no --out to apply them to."""
    for name in names:
        if is_given(context, name):
            warn_ignored(f"--{name}", "without an --out, no file is written")


def list_option(text: str) -> typer.models.OptionInfo:
    """An option that takes a LIST, with this help text."""
    return typer.Option(metavar="LIST", help=text)


# The flags that describe an experiment, which several commands share.
Dimension = Annotated[int, typer.Option(help="Dimension of the classes.")]
Dimensions = Annotated[str, list_option("Dimension of the classes, or several.")]
Rows = Annotated[str, list_option("Rows of the embedding.")]
Ratio = Annotated[str | None, list_option("In place of --m: rows for each dimension, as 1/16,1/4.")]
Radii = Annotated[str, list_option("Radii of the two balls; equal, with more classes.")]
Seed = Annotated[int, typer.Option(help="Seed of the draws.")]
Effort = Annotated[float, typer.Option(help="Scales the search for each true eclipse.")]
EnsembleOption = Annotated[
    str,
    typer.Option(
        help=f"Law of the matrix: {', '.join(ENSEMBLES)}, sparse:DENSITY or FILE.py:FUNCTION."
    ),
]
Direction = Annotated[str, typer.Option(help="Between the centres: random, axis, flat or a LIST.")]
Bits = Annotated[int | None, typer.Option(help="Clip each code to this many bits.")]
QuantiserOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME[:ARGUMENT]", help="The quantiser: uniform:3, edges:-0.98,0,0.98 or modulo:1."
    ),
]
Dither = Annotated[bool, typer.Option(help="Shift each row's cells at random.")]
Noise = Annotated[float, typer.Option(help="Most by which each row may be off before quantising.")]
ClassCount = Annotated[int, typer.Option(help="Equal balls on a simplex, any two sigma apart.")]
SetsOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE.py:FUNCTION", help="In place of balls: gives the classes for each sigma."
    ),
]


def parse_sizes(context: typer.Context) -> dict[str, Any]:
    """The keywords for the LISTs of --n, --m and --ratio. A flag that is not given has none."""
    sizes: dict[str, Any] = {
        name: parse_list(f"--{name}", context.params[name], whole=name != "ratio")
        for name in ("n", "m", "ratio")
        if is_given(context, name)
    }
    if len(sizes.get("n", ())) == 1:
        (sizes["n"],) = sizes["n"]
    return sizes


def load_sets(context: typer.Context, text: str, *, takes_n: bool = False) -> Callable[..., Any]:
    """The function of --sets, which leaves nothing to the flags that describe balls."""
    for name in ("n", "radii", "classes", "direction"):
        if is_given(context, name) and not (takes_n and name == "n"):
            raise ValueError(f"--sets gives the classes itself, so it cannot go with --{name}")
    return load_function("--sets", text)


def load_function(flag: str, text: str, kinds: Any = Callable) -> Any:
    """Run the file that FILE.py:FUNCTION names, and return that function, or one of the `kinds`."""
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        raise ValueError(f"{flag} must be FILE.py:FUNCTION, got {text!r}")
    with redirect_stdout(sys.stderr):  # what it prints must stay out of the command's results
        function = runpy.run_path(file).get(name)
    if not isinstance(function, kinds):
        raise ValueError(f"{flag}: {file} has no function {name!r}")
    return function


def parse_method(text: str) -> Any:
    """A solver's name as it is, or the `Solver` or the function that FILE.py:NAME names."""
    return load_function("--method", text, (Solver, Callable)) if ".py:" in text else text


def parse_ensemble(text: str) -> Any:
    """An ensemble's name as it is, or the function that FILE.py:FUNCTION names."""
    return load_function("--ensemble", text) if ".py:" in text else text


def parse_direction(text: str) -> Any:
    """A direction's name as it is, or its numbers."""
    return text if text.isalpha() else parse_list("--direction", text)


def parse_fraction(flag: str, text: str) -> tuple[int, int]:
    """The index and the count in I/N, which names one of N shards or processes."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if match:
        index, count = map(int, match.groups())
        if index < count:
            return index, count
    raise ValueError(f"{flag} must be I/N with I from 0 to N - 1, such as 0/4; got {text!r}")


def parse_list(flag: str, text: str, *, whole: bool = False) -> list[float]:
    """The numbers of a LIST. With `whole`, the values of a geometric range are rounded."""
    try:
        return [value for item in text.split(",") for value in _expand(item, whole)]
    except OverflowError:
        raise ValueError(f"{flag} {text} has more than {_MOST_VALUES:,} values") from None
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"cannot read {flag} {text!r}. {LISTS}") from None


def _expand(item: str, whole: bool) -> list[float]:
    """The values of one item of a LIST: NUMBER, START:STOP, START:STOP:STEP or START:STOP:xSTEP."""
    parts = item.split(":")
    if len(parts) == 1:
        return [_number(item)]
    if len(parts) == 2:
        parts.append("1")
    start_text, stop_text, step_text = parts
    start = _number(start_text)
    stop = _number(stop_text)
    step = _number(step_text.removeprefix("x"))

    if not step_text.startswith("x"):
        values = [start + step * k for k in _indices((stop - start) / step)]
    else:
        values = [start * step**k for k in _indices(math.log(stop / start) / math.log(step))]
        if whole:
            return [round(value) for value in values]
    # Twelve digits make 0.1:0.3:0.1 end on the 0.3 that a user would type.
    return [float(f"{value:.12g}") for value in values]


def _number(text: str) -> float:
    """A decimal number, or a quotient of two, such as 1/16."""
    above, slash, below = text.partition("/")
    return float(above) / float(below) if slash else float(text)


def _indices(steps: float) -> range:
    """The indices of a range whose stop is this many steps from its start."""
    if not steps >= 0:  # it may be NaN
        raise ValueError("the range is empty")
    if steps >= _MOST_VALUES:
        raise OverflowError("the range is too long")
    # The stop belongs to the range, even if rounding has left it a little short.
    return range(math.floor(steps + 1e-9) + 1)
