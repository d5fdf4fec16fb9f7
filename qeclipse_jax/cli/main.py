"""The entry point: it gathers the subcommands, and turns errors into one line and a status."""

import gc
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from .._core.checks import IgnoredSetting
from .._jax.disk_cache import replacing_damaged_entries
from .._jax.programs import one_job_only
from .._version import __version__
from ..runs.devices import DeviceWarning
from ..runs.distributed.rounds import HostLost
from . import supervisor
from .apply import classify, encode
from .bench import bench
from .certify import certify
from .options import LISTS
from .plot import plot
from .size import size
from .stopping import HOST_LOST, INTERRUPTED, TERMINATED, Terminated
from .streams import flush_output, prepare_streams, release_streams, say
from .sweep import sweep
from .transition import transition

BAD_INPUT = 2
CRASHED = 70  # Python would exit with 1, which `certify` gives a meaning
OUTPUT_CLOSED = 141  # what a shell reports for a program that SIGPIPE ended

# The word that each of the package's own warnings is printed after.
_PLAIN_WARNINGS: dict[type[Warning], str] = {DeviceWarning: "note:", IgnoredSetting: "warning:"}
_STOP_MESSAGES = {
    INTERRUPTED: "interrupted",
    TERMINATED: "terminated; to resume from the saved trials, run the same command again",
    HOST_LOST: "error: another process of this job has stopped or cannot be reached; to resume "
    "from the saved trials, start the whole job again with the same command",
}

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (sweep, transition, plot, bench, size, certify, encode, classify):
    takes_lists = command in (sweep, transition, bench)
    app.command(epilog=LISTS if takes_lists else None)(command)


@app.callback(invoke_without_command=True)
def qeclipse(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Do two convex classes stay apart after a quantised random embedding?"""
    if version or context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())
        raise typer.Exit


@contextmanager
def _plain_notes() -> Iterator[None]:
    """Print each of the package's own warnings once, as a line without Python's file and source."""
    show_as_usual = warnings.showwarning
    noted = set()

    def show(message: Warning | str, category: type[Warning], *where: Any, **named: Any) -> None:
        if category not in _PLAIN_WARNINGS:
            show_as_usual(message, category, *where, **named)
        elif str(message) not in noted:
            noted.add(str(message))
            print(_PLAIN_WARNINGS[category], message, file=sys.stderr)

    with warnings.catch_warnings():
        for category in _PLAIN_WARNINGS:
            warnings.simplefilter("always", category)
        warnings.showwarning = show
        yield


def run(arguments: list[str]) -> int:
    """Run the command with these arguments, and return its exit status."""
    status = _status_of(arguments)
    # A worker may be ended by JAX at any moment, so its supervisor speaks for it.
    if status in _STOP_MESSAGES and not supervisor.is_worker():
        saves_trials = arguments[:1] in (["sweep"], ["transition"], ["bench"])
        has_nothing_to_resume = status == TERMINATED and not saves_trials
        say("terminated" if has_nothing_to_resume else _STOP_MESSAGES[status])
    return status


def _status_of(arguments: list[str]) -> int:
    """Run the command. Bad input gets one line on standard error, and a crash its traceback."""
    if sys.stdout is None:
        say("error: standard output is closed; to discard it, send it to /dev/null")
        return BAD_INPUT
    try:
        with _plain_notes(), replacing_damaged_entries():
            status = app(arguments, prog_name="qeclipse", standalone_mode=False, obj=arguments)
        flush_output()  # a status holds only once the output is written
        return status or 0
    except BrokenPipeError:
        return OUTPUT_CLOSED
    except SystemExit as error:
        # Typer and rich answer a broken pipe with status 1, which means "not certified" here.
        if isinstance(error.__context__, BrokenPipeError):
            return OUTPUT_CLOSED
        say(traceback.format_exc().rstrip())  # as when the file of --ensemble exits
        return CRASHED
    except Terminated:
        return TERMINATED
    except HostLost:
        return HOST_LOST
    except typer.TyperException as error:
        # A usage error has `format_message`, which names the flag.
        message = error.format_message() if hasattr(error, "format_message") else str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except ValueError as error:
        message = str(error)
    except Exception:
        say(traceback.format_exc().rstrip())
        return CRASHED
    say("error:", *message.split())  # on one line, whatever breaks the message has
    return BAD_INPUT


def main() -> None:
    """What the `qeclipse` script calls. It changes settings of the process, and then exits."""
    prepare_streams()
    # Imports and tracing make many objects and little garbage, so collecting often wastes time.
    gc.set_threshold(200_000)
    one_job_only.set(True)
    status = run(sys.argv[1:])
    release_streams()
    if status != 0 and supervisor.is_worker():
        supervisor.abandon_job(status)
    gc.freeze()  # so that the exit does not collect at all
    sys.exit(status)
