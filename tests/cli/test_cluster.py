"""What the command asks of `jax.distributed`."""

import pytest

from qeclipse_jax.cli import cluster
from qeclipse_jax.cli.cluster import Membership, membership

OPEN_MPI_5 = {
    "OMPI_COMM_WORLD_SIZE": "4",
    "OMPI_COMM_WORLD_RANK": "3",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "2",
    "OMPI_COMM_WORLD_LOCAL_RANK": "1",
    "PMIX_NAMESPACE": "prterun-node1-3401@1",
}


@pytest.fixture(autouse=True)
def no_gpus(monkeypatch):
    monkeypatch.setattr(cluster, "_installed_gpus", lambda: 0)


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0", "SLURM_GPUS_PER_TASK": "1"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "3"}, [0]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-5e1c,GPU-77aa", "SLURM_GPUS_PER_TASK": "h100:2"}, [0, 1]),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_GPUS_PER_TASK": "1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "0", "JAX_LOCAL_DEVICE_IDS": "0"}, None),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "", "SLURM_GPUS_PER_TASK": "1"}, None),
        ({"CUDA_VISIBLE_DEVICES": "NoDevFiles"}, None),
        ({"CUDA_VISIBLE_DEVICES": "2,-1,3"}, [0]),
        ({}, None),
    ],
)
def test_a_task_asks_only_for_gpus_that_it_sees(environment, gpus, monkeypatch):
    """With None, JAX takes the one that is numbered by the local rank."""
    monkeypatch.setattr("os.environ", environment | {"SLURM_LOCALID": "1"})
    assert membership(None, None) == Membership(None, None, None, gpus)


def test_open_mpi_5_on_one_machine_meets_over_loopback(monkeypatch):
    monkeypatch.setattr("os.environ", OPEN_MPI_5 | {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"})
    member = membership(None, None)
    address = member.coordinator_address
    assert address.startswith("127.0.0.1:")
    assert member == Membership(address, 4, 3, [1], address)


def test_open_mpi_5_on_several_machines_needs_only_a_coordinator(monkeypatch, command):
    for name, value in OPEN_MPI_5.items():
        monkeypatch.setenv(name, value)
    status, _, error = command("sweep --distributed")
    assert status == 2 and "add --coordinator HOST:PORT" in error
    assert membership("127.0.0.1:4321", None)[:3] == ("127.0.0.1:4321", 4, 3)


@pytest.mark.parametrize(
    ("environment", "installed"),
    [
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, 8),  # rank 5 would ask for GPU 5
        ({}, 2),
        ({"CUDA_VISIBLE_DEVICES": "0"}, 2),  # all would take one card
    ],
)
def test_more_ranks_than_gpus_are_refused(environment, installed, monkeypatch):
    one_for_each_core = {"OMPI_COMM_WORLD_SIZE": "6", "OMPI_COMM_WORLD_LOCAL_SIZE": "6"}
    monkeypatch.setattr("os.environ", OPEN_MPI_5 | one_for_each_core | environment)
    monkeypatch.setattr(cluster, "_installed_gpus", lambda: installed)
    with pytest.raises(ValueError, match=r"2 GPUs for 6 processes.*mpirun -n 2"):
        membership(None, None)
    assert membership(None, None, device="cpu").num_processes == 6


def test_a_rank_may_be_given_its_own_gpu(monkeypatch):
    monkeypatch.setattr("os.environ", OPEN_MPI_5 | {"CUDA_VISIBLE_DEVICES": "1"})
    monkeypatch.setattr(cluster, "_installed_gpus", lambda: 2)
    assert membership("127.0.0.1:4321", None).local_device_ids == [0]


@pytest.mark.parametrize("hidden", ["-1", ""])
def test_hidden_gpus_count_as_none(hidden, monkeypatch):
    monkeypatch.setattr("os.environ", OPEN_MPI_5 | {"CUDA_VISIBLE_DEVICES": hidden})
    monkeypatch.setattr(cluster, "_installed_gpus", lambda: 1)
    assert membership("127.0.0.1:4321", None).num_processes == 4


@pytest.mark.parametrize("job", [OPEN_MPI_5, {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0"}])
def test_two_ranks_that_see_the_same_gpu_are_refused(job, monkeypatch, tmp_path):
    def start_a_rank(gpu, **more):
        monkeypatch.setattr("os.environ", job | {"CUDA_VISIBLE_DEVICES": gpu} | more)
        cluster.claim_visible_gpu()

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with cluster._claims:
        start_a_rank("0")
        start_a_rank("1")
        start_a_rank("0", SLURM_GPUS_PER_TASK="1")  # which has a GPU 0 of its own
        start_a_rank("0", PMIX_NAMESPACE="another job")
        with pytest.raises(ValueError, match=r"DEVICES=0 leaves 1 GPU for 2 .*mpirun -n 1"):
            start_a_rank("0")


def test_a_slurm_task_beyond_the_gpus_is_refused(monkeypatch):
    monkeypatch.setattr("os.environ", {"CUDA_VISIBLE_DEVICES": "0,1", "SLURM_LOCALID": "2"})
    with pytest.raises(ValueError, match="--ntasks-per-node 2"):
        membership(None, None)


def test_open_mpi_4_is_left_to_jax(monkeypatch):
    uri = {"OMPI_MCA_orte_hnp_uri": "1531576320.0;tcp://127.0.0.1:34911"}
    monkeypatch.setattr("os.environ", OPEN_MPI_5 | uri)
    assert membership(None, None) == Membership(None, None, None, None)


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.1:", "127.0.0.1:x", "[::1]", "::1"])
def test_a_coordinator_needs_a_port(address, command):
    status, _, error = command(f"sweep --coordinator {address} --process 0/2")
    assert status == 2 and "--coordinator must be HOST:PORT" in error
