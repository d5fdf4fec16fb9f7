"""Which devices run the trials, and how many trials each takes at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax

from .._core.arrays import next_power_of_two
from .._core.checks import check_choice, check_count, check_flag
from .._jax.guest import on_its_own
from .._jax.options import core_count

DEVICES = ("auto", "cpu", "gpu")
_HOST_BYTES = 2**32  # working memory of all CPU workers together
_CACHE_BYTES = 2**24  # a vectorised chunk that outgrows a CPU's cache takes three times as long
_CPU_CHUNK = 32  # trials that run one by one
_WIDE_CHUNK = 8192  # trials that run together on an accelerator
_LONGEST_CHUNK = 2**16
_NO_TPU = "a TPU cannot run the float64 arithmetic that proves a margin"


class DeviceWarning(UserWarning):
    """The trials run on another device than JAX's default."""


def check_device(device: str) -> str:
    if device == "tpu":
        raise ValueError(f"{_NO_TPU}; choose the CPU (--device cpu) or a GPU")
    check_choice("device", device, DEVICES)
    return device


def local_devices(device: str) -> list[Any]:
    """This process's devices of the kind that was asked for."""
    check_device(device)
    if device == "gpu":
        return _gpus()
    if device == "cpu":
        return _cpus()
    default = jax.local_devices()
    if default[0].platform != "tpu":
        return default
    cpus = _cpus()
    warnings.warn(f"{_NO_TPU}, so the CPU is used", DeviceWarning, stacklevel=1)
    return cpus


@contextmanager
def on_the_host() -> Iterator[None]:
    """`on_its_own`, with JAX's default device kept off a TPU. It serves as a decorator too."""
    is_tpu = jax.local_devices()[0].platform == "tpu"
    with on_its_own(), jax.default_device(_cpus()[0]) if is_tpu else nullcontext():
        yield


def _gpus() -> list[Any]:
    try:
        return jax.local_devices(backend="gpu")
    except RuntimeError:
        raise ValueError(
            "there is no GPU that JAX can use; on a machine with one, install the cuda12 or "
            "cuda13 extra, or else choose the CPU (--device cpu)"
        ) from None


def _cpus() -> list[Any]:
    try:
        return jax.local_devices(backend="cpu")
    except RuntimeError:
        reason = f"{_NO_TPU}, and " if jax.local_devices()[0].platform == "tpu" else ""
        raise ValueError(
            f"{reason}JAX was started without the CPU; add cpu to JAX_PLATFORMS, or unset it"
        ) from None


@dataclass(frozen=True)
class Placement:
    """Where the trials run, and how many at a time."""

    devices: list[Any]
    workers: int  # host threads, each of which has one chunk in flight on all the devices
    chunk: int  # trials that the compiled program has room for on each device
    vectorize: bool  # whether a chunk's trials run together, or one by one

    @property
    def lanes(self) -> int:
        """How many shares of a chunk are in flight at once."""
        return self.workers * len(self.devices)

    @property
    def room(self) -> int:
        """The most trials in a chunk, on all the devices together."""
        return self.chunk * len(self.devices)

    def for_trials_of(self, trial_bytes: int, chunk: int) -> "Placement":
        """On the same devices, for trials that need more memory, in chunks of at most `chunk`."""
        return _placed(self.devices, self.room, trial_bytes, min(chunk, self.chunk), self.vectorize)

    def describe(self) -> str:
        first = self.devices[0]
        if first.platform == "cpu":
            return f"cpu ({self.lanes} threads)"
        return f"{len(self.devices)} x {first.device_kind}"


def runs_together(device: str, vectorize: bool | None) -> bool:
    """Whether a chunk's trials run together. By default they do on anything but a CPU."""
    if vectorize is None:
        return local_devices(device)[0].platform != "cpu"
    return check_flag("vectorize", vectorize)


def place(
    *,
    device: str,
    trials: int,
    trial_bytes: int,
    chunk: int | None = None,
    vectorize: bool | None = None,
    has_callback: bool = False,
) -> Placement:
    """Plan for trials that each need `trial_bytes` of working memory."""
    devices = local_devices(device)
    if has_callback and devices[0].platform == "cpu":
        # Several CPU devices run on XLA's pool of threads, and so do JAX's copies of a callback's
        # large arguments. With as many devices as cores, each would wait for the other for ever.
        devices = devices[:1]
    vectorize = runs_together(device, vectorize)
    chunk = None if chunk is None else check_count("chunk", chunk)
    return _placed(devices, trials, trial_bytes, chunk, vectorize)


def _placed(
    devices: list[Any], trials: int, trial_bytes: int, chunk: int | None, vectorize: bool
) -> Placement:
    on_cpu = devices[0].platform == "cpu"
    trials_that_fit = max(1, _memory_budget(devices) // trial_bytes)
    if on_cpu:  # its devices share one memory
        devices = devices[:trials_that_fit]
    fit_on_each = max(1, trials_that_fit // len(devices))
    # Two threads on an accelerator let one fetch its results while the other's chunk runs.
    workers = min(-(-core_count() // len(devices)) if on_cpu else 2, fit_on_each)

    # Trials that run one by one share their working memory.
    longest = max(1, fit_on_each // workers) if vectorize else _LONGEST_CHUNK
    if chunk is not None:
        chunk = min(chunk, longest)
    elif vectorize:
        fastest = max(1, _CACHE_BYTES // trial_bytes) if on_cpu else _WIDE_CHUNK
        trials_a_device = -(-trials // len(devices))
        # Powers of two, so that sweeps of similar lengths, with like memory free, share a program.
        chunk = _power_of_two_below(min(longest, fastest))
        chunk = min(chunk, next_power_of_two(trials_a_device))
    else:
        chunk = _CPU_CHUNK
    return Placement(devices, workers, chunk, vectorize)


def _memory_budget(devices: list[Any]) -> int:
    """The bytes that the trials may take on all the devices together."""
    statistics = [device.memory_stats() or {} for device in devices]
    if "bytes_limit" not in statistics[0]:  # a CPU does not tell
        return _HOST_BYTES
    least_free = min(own["bytes_limit"] - own["bytes_in_use"] for own in statistics)
    return least_free // 2 * len(devices)  # half, since free memory need not be in one piece


def _power_of_two_below(count: int) -> int:
    """The largest that is at most `count`."""
    return 1 << (count.bit_length() - 1)
