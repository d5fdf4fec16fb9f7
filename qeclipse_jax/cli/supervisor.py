"""Run one process of a multi-host job as a child, the worker, and report how it ended.

When JAX loses its coordinator, or a host's heartbeat, it prints a C++ trace and aborts the process.
No public setting prevents that, and Python cannot catch it. Only another process can say instead
what happened and how to resume.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import Any, NoReturn

import jax

from .._jax.hosts import reports_lost_host
from .stopping import HOST_LOST, TERMINATED, handling, status_after_signal

_LOG = "QECLIPSE_WORKER_LOG"  # in a worker's environment: the descriptor for native code's output
_GRACE_SECONDS = 5.0  # for which a failed worker waits for the other hosts


def is_worker() -> bool:
    """Whether this process was started by `supervise`."""
    return _LOG in os.environ


def _start_worker(arguments: list[str], log_descriptor: int) -> subprocess.Popen[bytes]:
    # With our own path, and -P to add nothing to it, the worker imports what we did.
    command = [sys.executable, "-P", "-m", "qeclipse_jax", *arguments]
    environment = os.environ | {
        _LOG: str(log_descriptor),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    # The worker's standard input is a pipe that closes when we end, however we do.
    return subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, pass_fds=[log_descriptor]
    )


def supervise(arguments: list[str]) -> int:
    """Run the command with these arguments as a worker, and return the status to exit with."""
    signals_received: list[int] = []
    with tempfile.TemporaryFile() as log:
        worker = _start_worker(arguments, log.fileno())

        def stop(number: int, frame: Any) -> None:
            if signals_received:  # whoever asks twice does not want to wait
                worker.kill()
            signals_received.append(number)
            worker.terminate()

        with worker, handling(signal.SIGINT, stop), handling(signal.SIGTERM, stop):
            status = worker.wait()  # minus the signal's number, if a signal ended it
        log.seek(0)
        native_output = log.read().decode(errors="replace")

    if signals_received and status != 0:
        return status_after_signal(signals_received[0])
    if status in (TERMINATED, -signal.SIGTERM):
        return TERMINATED
    aborted_by_jax = status == -signal.SIGABRT and reports_lost_host(native_output)
    if status == HOST_LOST or aborted_by_jax:
        return HOST_LOST

    # The worker has ended for a reason of its own, so all that it printed is shown.
    sys.stderr.write(native_output)
    return status if status >= 0 else status_after_signal(-status)


def attach() -> None:
    """In the worker: leave native output and Ctrl-C to the supervisor, and end when it does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Python's own messages, and the progress bar, still go straight to the user.
    sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="backslashreplace")
    os.dup2(int(os.environ[_LOG]), 2)
    threading.Thread(target=_end_with_supervisor, daemon=True).start()


def _end_with_supervisor() -> None:
    os.read(0, 1)  # nothing is written to this pipe, so the read ends when the supervisor does
    os.kill(os.getpid(), signal.SIGTERM)


def abandon_job(status: int) -> NoReturn:
    """In a worker that has failed: exit, without waiting long for hosts that may be dead.

    A short wait is needed, because the coordinator's exit aborts hosts that are still saving.
    """

    def shut_down() -> None:
        with suppress(RuntimeError):
            jax.distributed.shutdown()

    sys.stdout.flush()
    sys.stderr.flush()
    shutdown = threading.Thread(target=shut_down, daemon=True)
    shutdown.start()
    shutdown.join(_GRACE_SECONDS)
    os._exit(status)  # a normal exit would run JAX's shutdown again, and wait for minutes
