"""The command in real processes: killed, cached, and joined over loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import pytest

import qeclipse_jax as qe

SETTINGS = {"n": 16, "m": 8, "sigma": 4}
COMMAND = [sys.executable, "-m", "qeclipse_jax", "sweep", "--n=16", "--m=8", "--sigma=4"]


@pytest.fixture
def start():
    started = []

    def launch(*arguments, program=COMMAND, **environment):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        line = [*program, *map(str, arguments)]
        environment |= {"XLA_FLAGS": ""}
        # A shell's background job ignores Ctrl-C, and so would its children.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        # In a group of its own, so that a worker can be signalled with its supervisor.
        process = subprocess.Popen(line, env=os.environ | environment, process_group=0, **pipes)
        started.append(process)
        signal.signal(signal.SIGINT, before)
        return started[-1]

    yield launch
    for process in started:
        with process, suppress(ProcessLookupError):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def finish(process, status=0):
    output = process.communicate(timeout=180)[0]
    assert process.returncode == status, output
    return output


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def loopback(port):
    return {"JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}", "JAX_PLATFORMS": "cpu"}


def start_hosts(start, folders, *arguments):
    port = free_port()
    arguments = [*arguments, f"--coordinator=127.0.0.1:{port}"]
    return [
        start(*arguments, f"--process={i}/{len(folders)}", "--out", folder, **loopback(port))
        for i, folder in enumerate(folders)
    ]


def own_lines(output):
    return [line for line in output.splitlines() if not line.startswith("[Gloo] Rank")]


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
@pytest.mark.slow
def test_a_stopped_sweep_resumes(stop, status, start, tmp_path):
    process = start("--trials=1000000000", "--keep=counts", "--chunk=1", "--out", tmp_path)
    while not list(tmp_path.glob("parts/*.npz")):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(stop)
    assert "Traceback" not in finish(process, status)
    saved = max(int(part.stem.split("-")[1]) for part in tmp_path.glob("parts/*.npz"))
    options = SETTINGS | {"trials": saved + 50, "keep": "counts"}
    resumed = qe.sweep(**options, out=tmp_path)
    unbroken = qe.sweep(**options)
    assert resumed.drop_vars("tau_min").equals(unbroken.drop_vars("tau_min"))


@pytest.mark.slow
def test_a_second_run_compiles_nothing(start, tmp_path):
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "JAX_EXPLAIN_CACHE_MISSES": "1"}
    miss = "PERSISTENT COMPILATION CACHE MISS"
    assert miss in finish(start("--trials=4", "--out", tmp_path / "a", **cache))
    assert miss not in finish(start("--trials=99", "--seed=1", "--out", tmp_path / "b", **cache))
    # A damaged program is replaced by one that the next run can load.
    (stored,) = tmp_path.glob("cache/qeclipse-*")
    stored.write_bytes(stored.read_bytes()[:1000])
    finish(start("--trials=4", "--out", tmp_path / "c", **cache))
    assert stored.stat().st_size > 1000
    # With a hole in its machine code too, it is compiled again.
    for file in [stored, *tmp_path.glob("cache/jit_*")]:
        data = bytearray(file.read_bytes())
        data[len(data) // 2 : len(data) // 2 + 512] = bytes(512)
        file.write_bytes(data)
    finish(start("--trials=4", "--out", tmp_path / "d", **cache))
    assert qe.load(tmp_path / "a").equals(qe.load(tmp_path / "d"))


@pytest.mark.slow
def test_a_stored_program_that_calls_lapack_runs_again(start, tmp_path):
    options = "--eclipse", "--delta=6", "--trials=30"
    for name in "ab":
        finish(start(*options, "--out", tmp_path / name, JAX_COMPILATION_CACHE_DIR=str(tmp_path)))
    assert qe.load(tmp_path / "a").identical(qe.load(tmp_path / "b"))


@pytest.mark.parametrize("launcher", ["slurm", "open mpi 5"])
@pytest.mark.slow
def test_two_hosts(launcher, start, tmp_path):
    port = free_port()

    def host(i):
        # Each has a folder of its own, as hosts without a shared disk do.
        arguments = ["--trials=21", "--out", tmp_path / str(i)]
        if launcher == "slurm":
            prefix = "SLURM_"
            told = {"JOB_ID": 1, "STEP_NODELIST": "127.0.0.1", "NTASKS": 2}
            told |= {"PROCID": i, "LOCALID": i}
        else:
            prefix = "OMPI_COMM_WORLD_"
            told = {"SIZE": 2, "LOCAL_SIZE": 2, "RANK": i, "LOCAL_RANK": i}
        environment = {prefix + name: str(value) for name, value in told.items()} | loopback(port)
        return start(*arguments, "--distributed", JAX_COORDINATOR_PORT=str(port), **environment)

    outputs = [finish(process) for process in [host(0), host(1)]]
    assert "21 margins" in outputs[0] and "margins" not in outputs[1]
    assert abs(qe.load(tmp_path / "0").tau - qe.sweep(**SETTINGS, trials=21).tau).max() < 2e-4


@pytest.mark.parametrize(
    ("victim", "send", "stop", "status", "resume"),
    [
        (0, os.kill, signal.SIGTERM, 143, False),
        (0, os.killpg, signal.SIGKILL, -9, True),
        (1, os.killpg, signal.SIGKILL, -9, False),
    ],
    ids=["coordinator terminated", "coordinator killed", "other killed"],
)
@pytest.mark.slow
def test_a_host_is_stopped(victim, send, stop, status, resume, start, tmp_path):
    folders = [tmp_path / "0", tmp_path / "1"]
    hosts = start_hosts(start, folders, "--trials=1000000000", "--keep=counts")
    while not all(list(folder.glob("parts/*.npz")) for folder in folders):
        assert all(host.poll() is None for host in hosts)
        time.sleep(0.05)
    send(hosts[victim].pid, stop)
    last_words = own_lines(finish(hosts[victim], status))
    assert len(last_words) == (1 if stop == signal.SIGTERM else 0)
    (line,) = own_lines(finish(hosts[1 - victim], 75))
    assert "to resume" in line
    if not resume:
        return
    trials = 50 + max(int(part.stem.split("-")[1]) for part in tmp_path.glob("*/parts/*.npz"))
    for host in start_hosts(start, folders, f"--trials={trials}", "--keep=counts"):
        finish(host)
    unbroken = qe.sweep(**SETTINGS, trials=trials, keep="counts")
    assert qe.load(folders[0]).drop_vars("tau_min").equals(unbroken.drop_vars("tau_min"))


LATE_PROGRAM = """
import sys, time
import jax
import qeclipse_jax as qe

address, index = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, index)
jax.devices()  # starting the backend is a meeting too, and would hide the delay
time.sleep(35 * index)  # Gloo waits for 30 s
for trials in (21, 22):
    print("trials:", qe.sweep(n=16, m=8, sigma=4, trials=trials).sizes["trial"])
"""


@pytest.mark.slow
def test_a_program_waits_for_a_late_host(start):
    port = free_port()
    program = [sys.executable, "-c", LATE_PROGRAM, f"127.0.0.1:{port}"]
    for host in [start(i, program=program, **loopback(port)) for i in range(2)]:
        assert "trials: 21\ntrials: 22" in finish(host)


@pytest.mark.slow
def test_reference_grid_against_float64(start, tmp_path):
    grid = ["--n=256", "--m=2:256:x2", "--sigma=1:512:x2", "--seed=1"]
    for dtype in ("float32", "float64"):
        finish(start(*grid, "--dtype", dtype, "--out", tmp_path / dtype))
    single = qe.load(tmp_path / "float32")
    double = qe.load(tmp_path / "float64")
    assert single.tau.shape == (8, 10, 128) and double.tau.dtype == "float64"
    assert single.converged.all() and double.converged.all()
    assert (single.lower <= double.lower).all() and (double.upper <= single.upper).all()
