"""Options that several commands share, and the syntax of lists."""

import math
import re
import runpy
from collections.abc import Callable
from dataclasses import Field
from functools import partial
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal

import typer

from .._core.checks import warn_ignored
from ..experiments.trials.devices import DEVICES, check_device
from ..experiments.trials.settings import DECLARED

_MOST_VALUES = 10**6
LISTS = (
    "A LIST is comma-separated values or ranges: 2,4,8 or 1:256 (steps of 1) or 8:256:8 "
    "(steps of 8) or 2:256:x2 (factors of 2)."
)

Json = Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")]
Format = Annotated[Literal["png", "pdf", "svg"], typer.Option(help="Format of the figures.")]
# Not a Literal, so that whoever asks for a TPU is told why there is none.
Device = Annotated[
    str,
    typer.Option(metavar=f"<{'|'.join(DEVICES)}>", callback=check_device, help="Where to run."),
]
Quantile = Annotated[float | None, typer.Option(help="Plot this quantile of tau, not its minimum.")]

Ignore = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Leave it out. May be repeated.")
]
Sep = Annotated[str | None, typer.Option(help="Field separator; found unless given.")]
Decimal = Annotated[str, typer.Option(help="Decimal mark; a comma is found unless given.")]
SkipRows = Annotated[int, typer.Option(min=0, help="Lines above the header; found unless given.")]
Encoding = Annotated[str, typer.Option(help="Of a text file.")]
NoHeader = Annotated[
    bool, typer.Option("--no-header", help="The table has none; columns go by number from 1.")
]
DropEmpty = Annotated[bool, typer.Option("--drop-empty", help="Drop rows with an empty cell.")]


def dialect_of(context: typer.Context) -> Any:
    """From a command's flags for tables."""
    from ..io.tables.dialect import Dialect

    given = context.params
    return Dialect(
        sep=given["sep"],
        decimal=given["decimal"] if is_given(context, "decimal") else None,
        skip_rows=given["skip_rows"],
        encoding=given["encoding"],
        header=not given["no_header"],
        drop_empty=given["drop_empty"],
    )


def is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def warn_nothing_saved(context: typer.Context, *names: str) -> None:
    """Warn of those flags that were given, for a command that has no --out to apply them to."""
    for name in names:
        if is_given(context, name):
            warn_ignored(f"--{name}", "without an --out, no file is written")


def list_option(text: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="LIST", help=text)


def _flag(setting: Field) -> Any:
    """The annotation that makes a flag of one of a sweep's settings."""
    about, kind = setting.metadata, setting.metadata.get("flag", setting.type)
    if "text" in about:
        return Annotated[str, list_option(about["help"])]
    kind = Literal[about["choices"]] if "choices" in about else kind
    names = [f"--{setting.name}"] * (setting.default is False)  # so that there is no --no-eclipse
    return Annotated[kind, typer.Option(*names, help=about["help"])]


_FLAGS = {setting.name: _flag(setting) for setting in DECLARED}
Dimension = Annotated[int, *_FLAGS["n"].__metadata__]
Radii = Annotated[str, *_FLAGS["radii"].__metadata__]
Seed = Annotated[int, *_FLAGS["seed"].__metadata__]
Effort = Annotated[float, *_FLAGS["effort"].__metadata__]
Ensemble = Annotated[str, *_FLAGS["ensemble"].__metadata__]
Direction = Annotated[str, *_FLAGS["direction"].__metadata__]
Bits = Annotated[int | None, *_FLAGS["bits"].__metadata__]
Dither = Annotated[bool, *_FLAGS["dither"].__metadata__]


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command that takes `**settings` a flag for each of a sweep's."""
    flag = partial(Parameter, kind=Parameter.POSITIONAL_OR_KEYWORD)
    flags = [
        flag(own.name, default=own.metadata.get("text", own.default), annotation=_FLAGS[own.name])
        for own in DECLARED
    ]
    *others, _ = signature(command).parameters.values()
    vars(command)["__signature__"] = Signature([*flags, *others])
    return command


def law(text: str) -> Any:
    """An ensemble's name as it is, or the function that FILE.py:FUNCTION names."""
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        return text
    if not callable(function := runpy.run_path(file).get(name)):
        raise ValueError(f"--ensemble: {file} has no function {name!r}")
    return function


def line(text: str) -> Any:
    """A direction's name, or its numbers."""
    return text if text.isalpha() else numbers("--direction", text)


def fraction(flag: str, text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"(\d+)/(\d+)", text)
    if not parts or int(parts[1]) >= int(parts[2]):
        raise ValueError(f"{flag} must be I/N with I from 0 to N - 1, such as 0/4; got {text!r}")
    return int(parts[1]), int(parts[2])


def numbers(flag: str, text: str, *, whole: bool = False) -> list[float]:
    """Parse a LIST. With `whole`, the values of a geometric range are rounded."""
    try:
        return [value for item in text.split(",") for value in _expand(item, whole)]
    except OverflowError:
        raise ValueError(f"{flag} {text} has more than {_MOST_VALUES:,} values") from None
    except (ValueError, ZeroDivisionError):
        raise ValueError(f"cannot read {flag} {text!r}. {LISTS}") from None


def _expand(item: str, whole: bool) -> list[float]:
    if ":" not in item:
        return [float(item)]
    first, last, stride = item.split(":") if item.count(":") > 1 else (*item.split(":"), "1")
    start, stop, geometric = float(first), float(last), stride.startswith("x")
    step = float(stride.removeprefix("x"))
    span = math.log(stop / start) / math.log(step) if geometric else (stop - start) / step
    if not span >= 0:
        raise ValueError
    if span >= _MOST_VALUES:
        raise OverflowError
    places = range(math.floor(span + 1e-9) + 1)
    values = (start * step**k if geometric else start + step * k for k in places)
    # Twelve digits make 0.1:0.3:0.1 end on the 0.3 that a user would type.
    return [round(value) if whole and geometric else float(f"{value:.12g}") for value in values]
