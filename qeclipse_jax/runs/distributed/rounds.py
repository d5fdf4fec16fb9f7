"""How the hosts of a `jax.distributed` job talk: in short rounds, on a thread of their own.

JAX's public means of talking is the collective call, which every host must enter and which has a
deadline. So each host has a thread that does nothing but meet the others. In each round it says
what its host is waiting for, if anything. However slow a host's trials are, its thread is never
late, and a host that dies is missed in the next round.
"""

import threading
import time
from enum import IntEnum
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from ..._jax.hosts import all_hosts_alive

_PAUSE_SECONDS = 0.05  # after a round in which nothing could be answered
_LEAVING_SECONDS = 5.0  # how long a host that has failed tries to tell the others
_BLOCK_BYTES = 2**16  # data travels in blocks of one size, so that one program carries any length


class HostLost(ConnectionError):
    """Another host has stopped, so the job cannot go on."""

    def __init__(self) -> None:
        super().__init__(
            "another process of this job has stopped or cannot be reached; to resume from the "
            "trials saved in its folder (out), start the whole job again"
        )


class Dealer:
    """Deals out the places 0, 1, 2, … by guided self-scheduling, weighted by each host's speed.

    A host asks when it has run out, so what it has taken so far measures its speed. Its portions
    double at first, and later shrink so that all hosts finish together. Their number grows only
    with the logarithm of the total.
    """

    def __init__(self, hosts: int) -> None:
        self._taken = [0] * hosts

    def deal(self, host: int, unit: int, total: int) -> range:
        """The host's next portion: a multiple of `unit`, or else all that is left of `total`."""
        dealt = sum(self._taken)
        taken = self._taken[host]
        left = total - dealt
        fair_share = left * taken // max(dealt, 1)
        units = max(1, min(taken, fair_share // 2) // unit)
        size = min(units * unit, left)
        self._taken[host] += size
        return range(dealt, dealt + size)


class Collective:
    """An all-gather over one device of each host."""

    def __init__(self) -> None:
        try:
            # A CPU's collectives do not queue behind the trials, and fail when a peer dies.
            devices = jax.devices("cpu")
        except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
            devices = jax.devices()
        by_host = {device.process_index: device for device in reversed(devices)}
        self._devices = [by_host[host] for host in sorted(by_host)]
        mesh = Mesh(np.array(self._devices), ("host",), axis_types=(AxisType.Auto,))
        self._by_rows = NamedSharding(mesh, PartitionSpec("host"))
        self._replicate = jax.jit(lambda x: x, out_shardings=NamedSharding(mesh, PartitionSpec()))
        (own,) = self._by_rows.addressable_devices
        self.index = self._devices.index(own)
        self.count = len(self._devices)

    def wait_for_all(self) -> None:
        """Gloo gives hosts 30 s to reach their first collective. This barrier has no deadline."""
        with all_hosts_alive():
            pass

    def gather(self, row: np.ndarray) -> np.ndarray:
        """Every host's row, stacked. They must all have one length."""
        shape = (self.count, len(row))
        rows = jax.make_array_from_process_local_data(self._by_rows, row[None], shape)
        return np.asarray(self._replicate(rows).addressable_data(0))


class _Need(IntEnum):
    """What a host is waiting for."""

    NOTHING = 0
    TAKE = 1
    EXCHANGE = 2
    LEAVE = 3


class _Request(NamedTuple):
    """A need, with the arguments of `take` or of `exchange`."""

    need: _Need
    unit: int = 0
    total: int = 0
    data: bytes = b""


class Rounds:
    """A context that all hosts enter. When one leaves it early, the others get `HostLost`."""

    def __init__(self, collective: Collective) -> None:
        self.index = collective.index
        self.count = collective.count
        self._collective = collective
        self._requests: SimpleQueue[_Request] = SimpleQueue()
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._ended = False
        self._cause: Exception | None = None
        # Python cannot interrupt a collective call, so one that hangs must not hold up the exit.
        self._thread = threading.Thread(target=self._attend, daemon=True)

    def __enter__(self) -> "Rounds":
        self._thread.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self.exchange(b"")  # leaving before the others are done would stop them
        finally:
            self._requests.put(_Request(_Need.LEAVE))
            self._thread.join(_LEAVING_SECONDS)

    def take(self, unit: int, total: int) -> range:
        """Places below `total` that no other host gets, in ascending order. Empty at the end.

        They start again after an `exchange`.
        """
        return self._ask(_Request(_Need.TAKE, unit, total))

    def exchange(self, data: bytes) -> list[bytes]:
        """Every host's data, once every host has offered some."""
        return self._ask(_Request(_Need.EXCHANGE, data=data))

    def check(self) -> None:
        """Raise `HostLost` if the rounds have ended."""
        if self._ended:
            raise HostLost from self._cause

    def _ask(self, request: _Request) -> Any:
        self.check()
        self._requests.put(request)
        reply = self._replies.get()
        if reply is None:
            raise HostLost from self._cause
        return reply

    def _attend(self) -> None:
        """The thread's whole life. A reply of None tells a waiting caller that it is over."""
        try:
            self._collective.wait_for_all()
            self._meet()
        except Exception as error:  # JAX reports a lost peer by several types
            self._cause = error
        finally:
            self._ended = True
            self._replies.put(None)

    def _meet(self) -> None:
        """Hold rounds until some host leaves."""
        dealer = Dealer(self.count)
        request = _Request(_Need.NOTHING)
        while True:
            request = self._latest(request)
            numbers = np.array([request.need, request.unit, request.total, len(request.data)])
            # As bytes, because JAX would narrow 64-bit integers.
            rows = self._collective.gather(numbers.astype("<i8").view(np.uint8))
            needs, units, totals, sizes = rows.view("<i8").T.tolist()
            if _Need.LEAVE in needs:
                return
            if all(need == _Need.EXCHANGE for need in needs):
                self._replies.put(self._gather_bytes(request.data, sizes))
                request = _Request(_Need.NOTHING)
                dealer = Dealer(self.count)  # no host is taking, and the next n starts from 0
                continue
            # Every host deals to all, in one order, so that their dealers stay alike.
            takers = [host for host, need in enumerate(needs) if need == _Need.TAKE]
            portions = {host: dealer.deal(host, units[host], totals[host]) for host in takers}
            if self.index in portions:
                self._replies.put(portions[self.index])
                request = _Request(_Need.NOTHING)
            if not takers:
                time.sleep(_PAUSE_SECONDS)

    def _latest(self, unanswered: _Request) -> _Request:
        try:
            return self._requests.get_nowait()
        except Empty:
            return unanswered

    def _gather_bytes(self, data: bytes, sizes: list[int]) -> list[bytes]:
        received: list[list[bytes]] = [[] for _ in sizes]
        for start in range(0, max(sizes), _BLOCK_BYTES):
            block = data[start : start + _BLOCK_BYTES].ljust(_BLOCK_BYTES, b"\0")
            rows = self._collective.gather(np.frombuffer(block, np.uint8))
            for blocks, row, size in zip(received, rows, sizes, strict=True):
                blocks.append(row[: max(0, size - start)].tobytes())
        return [b"".join(blocks) for blocks in received]
