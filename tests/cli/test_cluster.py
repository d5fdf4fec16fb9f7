"""What the command asks of `jax.distributed`."""

import jax
import pytest

from qeclipse_jax.cli.cluster import join


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-5e1c,GPU-77aa", "SLURM_GPUS_PER_TASK": "h100:2"}, [0, 1]),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_PER_TASK": "1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
        ({}, None),
    ],
)
def test_a_task_asks_only_for_gpus_that_it_sees(environment, gpus, monkeypatch):
    """With None, JAX takes the one that is numbered by the local rank."""
    asked = {}
    monkeypatch.setattr("os.environ", environment | {"SLURM_LOCALID": "1"})
    monkeypatch.setattr(jax.distributed, "initialize", lambda *_, **named: asked.update(named))
    join(None, None)
    assert asked == {"local_device_ids": gpus}


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:", "127.0.0.1:x", "[::1]", "::1"])
def test_a_coordinator_needs_a_port(address, command):
    status, _, error = command(f"sweep --coordinator {address} --process 0/2")
    assert status == 2 and "--coordinator must be HOST:PORT" in error
