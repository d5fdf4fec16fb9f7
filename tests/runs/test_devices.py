"""Many devices share one program."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import jax
jax.config.update("jax_num_cpu_devices", 4)
import xarray as xr
import qeclipse_jax as qe
from qeclipse_jax.runs import devices, program, runner

traces, compiles, used = [], [], set()
run_chunk = program.run_chunk
program.run_chunk = lambda *arguments: traces.append(1) or run_chunk(*arguments)
device_get = jax.device_get
runner.jax.device_get = lambda tree: used.update(tree["steps"].devices()) or device_get(tree)
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: compiles.append(1) if "backend_compile" in event else None
)

for vectorize in (False, True):
    options = {"n": 16, "m": [2, 8], "trials": 37, "vectorize": vectorize, "chunk": 4}
    devices.local_devices = lambda _: jax.devices()
    for counter in (traces, compiles, used):
        counter.clear()
    on_four = qe.transition(**options)
    assert (len(traces), len(compiles), len(used)) == (1, 1, 4), (traces, compiles, used)
    devices.local_devices = lambda _: jax.devices()[:1]
    xr.testing.assert_equal(on_four, qe.transition(**options))
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_cache", [False, True])
def test_four_devices_take_one_trace_and_one_compile(has_cache, tmp_path):
    environment = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    if has_cache:
        environment["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path)
    subprocess.run([sys.executable, "-c", PROGRAM], env=environment, check=True)
