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

from .stopping import HOST_LOST, TERMINATED, handling

_LOG = "QECLIPSE_WORKER_LOG"  # in a worker's environment: the descriptor for native code's output
_JAX_GAVE_UP = "JAX distributed service"  # from JAX's last words; other aborts are shown in full
_GRACE_SECONDS = 5.0


def is_worker() -> bool:
    return _LOG in os.environ


def supervise(arguments: list[str]) -> int:
    """Run the command with these arguments as a worker, and return the status to exit with."""
    received: list[int] = []
    with tempfile.TemporaryFile() as log:
        # With our own path, and -P to add nothing to it, the worker imports what we did.
        line = [sys.executable, "-P", "-m", "qeclipse_jax", *arguments]
        environment = os.environ | {
            _LOG: str(log.fileno()),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        worker = subprocess.Popen(
            line, env=environment, stdin=subprocess.PIPE, pass_fds=[log.fileno()]
        )

        def stop(number: int, frame: Any) -> None:
            if received:  # whoever asks twice does not want to wait
                worker.kill()
            received.append(number)
            worker.terminate()

        with worker, handling(signal.SIGINT, stop), handling(signal.SIGTERM, stop):
            status = worker.wait()
        log.seek(0)
        native_output = log.read().decode(errors="replace")

    if received and status != 0:
        return 128 + received[0]
    if status in (TERMINATED, -signal.SIGTERM):
        return TERMINATED
    if status == HOST_LOST or (status == -signal.SIGABRT and _JAX_GAVE_UP in native_output):
        return HOST_LOST
    sys.stderr.write(native_output)
    return status if status >= 0 else 128 - status  # as a shell reports a signal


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
    goodbye = threading.Thread(target=shut_down, daemon=True)
    goodbye.start()
    goodbye.join(_GRACE_SECONDS)
    os._exit(status)  # a normal exit would run JAX's shutdown again, and wait for minutes
