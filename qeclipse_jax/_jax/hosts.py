"""What a multi-host job needs of `jax.distributed` beyond its stable interface.

`tests/cli/test_processes.py` and `tests/runs/test_hosts.py` stop and kill real processes.
"""

from contextlib import AbstractContextManager
from importlib.metadata import entry_points
from typing import Any

import jax
from jax.experimental import multihost_utils

# JAX prints these words before it aborts a process that has lost its coordinator or another host.
_GAVE_UP = "JAX distributed service"


def all_hosts_alive() -> AbstractContextManager[Any]:
    """A context that is entered once every living host has reached it, with no deadline.

    It is the only such barrier that JAX offers, and it is experimental. A collective call gives the
    hosts just 30 s to reach the first one.
    """
    return multihost_utils.live_devices(jax.devices())


def has_cuda_plugin() -> bool:
    """Whether JAX can use an NVIDIA card, found without starting its devices."""
    return any(point.name.startswith("xla_cuda") for point in entry_points(group="jax_plugins"))


def leave_sigterm_to_python() -> None:
    """Call before `jax.distributed.initialize`.

    JAX's preemption service takes SIGTERM for itself, so a sweep would run on and never save.
    """
    jax.config.update("jax_enable_preemption_service", False)


def reports_lost_host(native_output: str) -> bool:
    """Whether an aborted process's output says that it had lost the rest of its job."""
    return _GAVE_UP in native_output
