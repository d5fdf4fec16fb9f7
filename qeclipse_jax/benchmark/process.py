"""A process of its own for one solver, so that no crash or endless loop there can end the run.

It is a fresh interpreter, since a fork of one that runs JAX may deadlock. cloudpickle sends it the
solver, which may so be a lambda, a closure or a function of a notebook.

It lives in the process group of a *guard*, which does nothing but wait for this process to die and
then kill the group. A thread of the solver's process could not do that while native code holds the
interpreter's lock. Ctrl-C does not reach that group either, where a solver might swallow it.
"""

import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import PathFinder
from typing import Any

import cloudpickle
import jax

_GUARD = "import os, signal; os.read(0, 1); os.killpg(os.getpid(), signal.SIGKILL)"
_SERVER = f"import sys, {__name__} as process; process.serve(int(sys.argv[1]))"
_THREAD_VARIABLES = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "RAYON")]
_STARTING = 120.0  # seconds for the imports
_ENDING = 5.0  # seconds for a process that has hung up to give its status
_LONGEST = 1e8  # seconds. The system's timers overflow not far above
_LENGTH_BYTES = 8
# On a GPU, JAX would take three quarters of the card's memory in each process.
SHARING_A_CARD = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Failed(Exception):
    """A solver can go no further. The message says why."""


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def out_of_time(time_limit: float) -> str:
    return f"it passed the time limit of {time_limit:g} s"


def _unsent(error: BaseException) -> str:
    return (
        f"it cannot be sent to its process: {described(error)}; make any native handle inside the "
        "solver, or in a module that it imports"
    )


class Process:
    """It holds one object, whose methods `call` runs there.

    Args:
        resident: that object.
        home: the name of the module in which the user wrote the solver.
        threads: to which BLAS, OpenMP and Rayon are held.
        time_limit: of one problem, for the message.
    """

    def __init__(self, resident: Any, home: str, threads: int, time_limit: float) -> None:
        if sys.platform == "win32":
            raise ValueError("on Windows, a benchmark takes only the built-in solvers")
        self._resident = resident
        self._home = home
        self._threads = threads
        self._out_of_time = out_of_time(time_limit)
        self._running: ExitStack | None = None
        self._failure = ""  # by which it last ended

    def start(self) -> None:
        """Unless it is running."""
        if self._running is not None:
            return
        try:
            with _by_value_if_hidden(self._home):
                resident = cloudpickle.dumps(self._resident)
        except Exception as error:
            raise self._ended(_unsent(error)) from None
        self._launch()
        options = {
            name: value
            for name, value in jax.config.values.items()
            if type(value) in (bool, int, float, str)
        }
        try:
            self._ask((options, resident), _STARTING, f"it did not load within {_STARTING:g} s")
        except Failed as failure:
            raise self._ended(str(failure)) from None

    def call(self, name: str, *arguments: Any, limit: float) -> Any:
        """The result of that method, unless it raises, crashes or takes over `limit` seconds."""
        if self._running is None:
            raise Failed(self._failure)
        return self._ask((name, arguments), limit, self._out_of_time)

    def stop(self) -> None:
        """Kill it, with any process that it has started."""
        running, self._running = self._running, None
        if running is not None:
            running.close()

    def _launch(self) -> None:
        environment = (
            os.environ
            | SHARING_A_CARD
            | dict.fromkeys(_THREAD_VARIABLES, str(self._threads))
            | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        )
        self._running = running = ExitStack()
        guard = running.enter_context(
            subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _GUARD], stdin=subprocess.PIPE, process_group=0
            )
        )
        self._channel, far_end = socket.socketpair()
        running.enter_context(self._channel)
        with far_end:
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _SERVER, str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a solver prints must stay out of the command's results
                pass_fds=[far_end.fileno()],
                env=environment,
                process_group=guard.pid,
            )
        running.enter_context(self._server)
        running.callback(self._server.kill)  # in case it has left the group
        running.callback(os.killpg, guard.pid, signal.SIGKILL)

    def _ask(self, question: Any, limit: float, if_late: str) -> Any:
        try:
            message = cloudpickle.dumps(question)
        except Exception as error:
            raise Failed(f"the problems cannot be sent to it: {described(error)}") from None
        self._channel.settimeout(min(limit, _LONGEST))
        try:
            _send(self._channel, message)
            answer = pickle.loads(_receive(self._channel))
        except TimeoutError:
            raise self._ended(if_late) from None
        except (EOFError, ConnectionError):
            raise self._ended(self._cause_of_death()) from None
        if isinstance(answer, BaseException):  # the process lives on, for the solver's other rows
            raise answer
        return answer

    def _ended(self, why: str) -> Failed:
        """Stop it, so that every call fails for this reason until it is started again."""
        self._failure = why
        self.stop()
        return Failed(why)

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            status = self._server.wait(_ENDING)
            if status == -signal.SIGALRM:
                return self._out_of_time
            if status < 0:
                return f"its process crashed: {signal.strsignal(-status)}"
            return f"its process exited with status {status}"
        return "its process stopped answering"


@contextmanager
def _by_value_if_hidden(name: str) -> Iterator[None]:
    """A module's functions go by name, which fails if it was loaded from outside `sys.path`."""
    module = sys.modules.get(name)
    package = name.partition(".")[0]
    if module is None or package == __name__.partition(".")[0] or PathFinder.find_spec(package):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _send(channel: socket.socket, message: bytes) -> None:
    channel.sendall(len(message).to_bytes(_LENGTH_BYTES))
    channel.sendall(message)


def _receive(channel: socket.socket) -> bytearray:
    def read(length: int) -> bytearray:
        message = bytearray(length)
        rest = memoryview(message)
        while rest:
            count = channel.recv_into(rest)
            if count == 0:
                raise EOFError
            rest = rest[count:]
        return message

    return read(int.from_bytes(read(_LENGTH_BYTES)))


# What follows runs in the solver's process.


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """End this process after so long. With no handler, the signal ends native code too."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, _LONGEST))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _loaded(options: dict[str, Any], resident: bytes) -> Any:
    """JAX is first set as the user has set it, since a solver may rely on 64-bit types."""
    for name, value in jax.config.values.items():
        if options.get(name, value) != value:
            jax.config.update(name, options[name])
    try:
        return pickle.loads(resident)
    except Exception as error:
        raise Failed(_unsent(error)) from None


def serve(descriptor: int) -> None:
    """Load the resident, and answer each call of its methods."""
    channel = socket.socket(fileno=descriptor)
    channel.set_inheritable(False)
    resident = None
    with suppress(EOFError, ConnectionError):  # the run is over
        while message := _receive(channel):
            answer: Any = None
            try:
                if resident is None:
                    resident = _loaded(*pickle.loads(message))
                else:
                    name, arguments = pickle.loads(message)
                    answer = getattr(resident, name)(*arguments)
            except KeyboardInterrupt:  # the solver's own request to stop the run
                answer = KeyboardInterrupt()
            except Failed as failure:
                answer = failure
            except BaseException as error:
                answer = Failed(described(error))
            _send(channel, pickle.dumps(answer))
