"""The entry point: it gathers the subcommands, and turns errors into one line and a status."""

import gc
import sys
import traceback
from typing import Annotated

import typer

from .._version import __version__
from .apply import classify, encode
from .bench import bench
from .certify import certify
from .options import LISTS
from .plot import plot
from .size import size
from .sweep import sweep

BAD_INPUT = 2
CRASHED = 70  # Python would exit with 1, which `certify` gives a meaning
INTERRUPTED = 130

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (sweep, plot, bench, size, certify, encode, classify):
    app.command(epilog=LISTS if command in (sweep, bench) else None)(command)


@app.callback(invoke_without_command=True)
def qeclipse(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Do two convex classes stay apart after a quantised random embedding?"""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


def run(arguments: list[str]) -> int:
    try:
        status = app(arguments, prog_name="qeclipse", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = getattr(error, "format_message", error.__str__)()
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ValueError as error:
        message = str(error)
    except Exception:
        traceback.print_exc()
        return CRASHED
    else:
        if status == INTERRUPTED:
            print("interrupted", file=sys.stderr)
        return status
    print("error:", *message.split(), file=sys.stderr)
    return BAD_INPUT


def main() -> None:
    # A label that the terminal cannot show must not cost the verdict.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports and tracing make many objects and little garbage, and exit need not collect at all.
    gc.set_threshold(200_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
