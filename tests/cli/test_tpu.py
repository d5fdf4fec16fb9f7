"""A machine whose default device is a TPU, played by a mock."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

import qeclipse_jax as qe

BALLS = qe.Ball(np.full(4, 4.0), 1.0), qe.Ball(np.zeros(4), 1.0)
CALLS = {
    "sweep": lambda **where: qe.sweep(n=16, m=8, sigma=4, trials=2, **where),
    "min_measurements": lambda **where: qe.min_measurements(*BALLS, delta=1.0, eta=0.3, **where),
}
SWEEP = "sweep --n 16 --m 8 --sigma 4 --trials 2"
BENCH = "bench --n 8 --m 4 --method dual --dtype float32 --seconds 0.01"


@pytest.fixture
def backends(monkeypatch):
    tpu = SimpleNamespace(platform="tpu", device_kind="TPU v5", memory_stats=lambda: None)
    found = {None: [tpu], "tpu": [tpu], "cpu": jax.local_devices(backend="cpu")}

    def local_devices(backend=None):
        if backend not in found:
            raise RuntimeError(f"Unknown backend {backend}")
        return found[backend]

    monkeypatch.setattr(jax, "local_devices", local_devices)
    return found


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.slow
def test_the_library_warns_and_uses_the_cpu(call, backends):
    with pytest.warns(UserWarning, match=r"a TPU cannot .* the CPU is used"):
        call()
    call(device="cpu")  # with no warning
    with pytest.raises(ValueError, match=r"a TPU cannot .* choose the CPU"):
        call(device="tpu")


def test_a_sweep_prepares_its_sets_on_the_cpu(backends):
    def sets(sigma):
        assert jax.config.jax_default_device == backends["cpu"][0]
        raise LookupError("far enough")

    with pytest.raises(LookupError, match="far enough"):
        qe.sweep(sets=sets, m=4, sigma=4)
    assert jax.config.jax_default_device is None


@pytest.mark.parametrize("line", [SWEEP, pytest.param(BENCH, marks=pytest.mark.slow)])
def test_the_command_says_so_in_one_line(line, backends, command):
    status, output, error = command(line)
    assert status == 0 and "on cpu" in output
    assert error.startswith("note: a TPU cannot") and error.count("\n") == 1


@pytest.mark.parametrize("line", [SWEEP, BENCH, "size --sigma 4"])
def test_the_command_refuses_a_tpu(line, backends, command):
    status, _, error = command(f"{line} --device tpu")
    assert status == 2 and "a TPU cannot" in error and "--device cpu" in error


def test_a_tpu_with_no_cpu_beside_it(backends, command):
    del backends["cpu"]
    status, _, error = command(SWEEP)
    assert status == 2 and "a TPU cannot" in error and "JAX_PLATFORMS" in error
