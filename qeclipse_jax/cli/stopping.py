"""The ways in which a sweep is stopped from outside, and their exit statuses."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def status_after_signal(number: int) -> int:
    """The exit status by which a shell reports a program that this signal ended."""
    return 128 + number


HOST_LOST = 75  # EX_TEMPFAIL, which asks the caller to try again
INTERRUPTED = status_after_signal(signal.SIGINT)
TERMINATED = status_after_signal(signal.SIGTERM)


class Terminated(BaseException):
    """What KeyboardInterrupt is to SIGINT, this is to SIGTERM."""


@contextmanager
def handling(number: int, handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Handle a signal for a while, unless it is ignored or Python cannot handle it here."""
    before = signal.getsignal(number)  # None for a handler that native code has set
    on_main_thread = threading.current_thread() is threading.main_thread()
    if before in (signal.SIG_IGN, None) or not on_main_thread:
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into an exception, so that a sweep saves its trials on the way out."""

    def terminate(number: int, frame: Any) -> None:
        # A scheduler signals a worker and its supervisor, and the echo must not cut the save short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise Terminated

    with handling(signal.SIGTERM, terminate):
        yield
