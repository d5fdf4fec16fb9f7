"""Several hosts, played by threads that meet at a barrier in place of a collective call."""

import ast
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from oracles import same_sweep

import qeclipse_jax as qe
from qeclipse_jax.runs import job
from qeclipse_jax.runs.distributed.rounds import Dealer, Rounds
from qeclipse_jax.runs.runner import Runner

SETTINGS = {"n": 16, "m": 8, "sigma": 4}
PATIENCE = 120  # seconds after which a test that hangs fails instead


class Network:
    def __init__(self, count):
        self.rows = [None] * count
        self.barrier = threading.Barrier(count, timeout=PATIENCE)


class Link:
    """One host's `Collective`."""

    def __init__(self, network, index):
        self.network = network
        self.index = index
        self.count = len(network.rows)

    def wait_for_all(self):
        self.network.barrier.wait()

    def gather(self, row):
        self.network.rows[self.index] = row
        self.network.barrier.wait()
        rows = np.stack(self.network.rows)
        self.network.barrier.wait()
        return rows


def one_at_a_time(function):
    """NumPy parses each array's header, which Python 3.11.7 cannot do on two threads at once."""
    lock = threading.RLock()

    def locked(*arguments, **keywords):
        with lock:
            return function(*arguments, **keywords)

    return locked


class Cluster:
    def __init__(self, patch):
        self.patch = patch
        self.calls = []  # for each call of `Runner.run`: its host, and the spans that it consumed
        self.after_chunk = lambda host, trials: None

    def sweep(self, *keywords):
        """A future for each host's sweep, given each host's keywords."""
        self.network = Network(len(keywords))
        self.calls.clear()
        here = threading.local()
        real_run = Runner.run

        def host(index):
            here.index = index
            return qe.sweep(**SETTINGS | keywords[index])

        def noting(spans, consumed):
            for span in spans:
                consumed.append(span)
                yield span

        def run(runner, spans, digest):
            consumed = []
            self.calls.append((here.index, consumed))
            for tally in real_run(runner, noting(spans, consumed), digest):
                yield tally
                self.after_chunk(here.index, tally.trials)

        with self.patch.context() as patch, ThreadPoolExecutor(len(keywords)) as pool:
            patch.setattr(jax, "process_count", lambda: len(keywords))
            patch.setattr(jax, "process_index", lambda: here.index)
            patch.setattr(job, "Collective", lambda: Link(self.network, here.index))
            patch.setattr(Runner, "run", run)
            patch.setattr(ast, "parse", one_at_a_time(ast.parse))
            return [pool.submit(host, index) for index in range(len(keywords))]

    def trials_run(self, host=None):
        spans = [span for index, spans in self.calls if host in (None, index) for span in spans]
        return sorted(trial for span in spans for trial in span)


@pytest.fixture
def cluster(monkeypatch):
    return Cluster(monkeypatch)


def assert_unbroken(futures, **options):
    unbroken = qe.sweep(**SETTINGS, **options)
    assert [future.exception() for future in futures] == [None] * len(futures)
    for future in futures:
        assert same_sweep(future.result(), unbroken)


def saved_trials(folders):
    names = [part.stem for folder in folders for part in folder.glob("parts/*.npz")]
    return {trial for name in names for trial in range(*map(int, name.split("-")))}


@pytest.mark.parametrize("speeds", [(1, 1), (1, 10), (1, 3, 100), (5,) * 16])
@pytest.mark.parametrize("unit", [1, 64])
def test_hosts_of_any_speed_finish_together(speeds, unit):
    total = 10**7 + 1
    dealer = Dealer(len(speeds))
    free_at = [0.0] * len(speeds)
    portions = []
    while not portions or portions[-1].stop < total:
        host = int(np.argmin(free_at))
        portions.append(dealer.deal(host, unit, total))
        free_at[host] += len(portions[-1]) / speeds[host]
    assert [portion.start for portion in portions] == [0, *(p.stop for p in portions[:-1])]
    assert portions[-1].stop == total and not dealer.deal(0, unit, total)
    assert all(len(portion) % unit == 0 for portion in portions[:-1])
    assert max(free_at) < 1.01 * total / sum(speeds)
    assert len(portions) < 60 * len(speeds)


def test_data_of_any_length_is_exchanged():
    data = [np.random.default_rng(0).bytes(size) for size in (0, 3, 2**16, 200_001)]
    network = Network(len(data))

    def host(index):
        with Rounds(Link(network, index)) as rounds:
            return rounds.exchange(data[index])

    with ThreadPoolExecutor(len(data)) as pool:
        assert list(pool.map(host, range(len(data)))) == [data] * len(data)


@pytest.mark.parametrize(("trials", "keep"), [(1, "all"), (100, "all"), (100, "counts")])
def test_each_host_makes_one_call_with_ascending_spans(trials, keep, cluster):
    options = {"trials": trials, "keep": keep}
    assert_unbroken(cluster.sweep(*[options] * 3), **options)
    assert cluster.trials_run() == list(range(trials))
    assert sorted(host for host, _ in cluster.calls) == [0, 1, 2]
    for _, spans in cluster.calls:
        assert spans == sorted(spans, key=lambda span: span.start)


def test_a_host_that_stalls_leaves_the_trials_to_the_other(cluster):
    trials = 5000
    last_is_done = threading.Event()

    def stall(host, chunk):
        if chunk.stop == trials:
            last_is_done.set()
        if host == 0:
            assert last_is_done.wait(PATIENCE)

    cluster.after_chunk = stall
    assert_unbroken(cluster.sweep(*[{"trials": trials}] * 2), trials=trials)
    assert len(cluster.trials_run(host=0)) < trials // 4


@pytest.mark.parametrize(
    ("keep", "names", "dies"),
    [
        ("all", "aaa", False),
        ("counts", "aaa", True),
        ("all", "abc", True),
        ("counts", "abb", False),
    ],
)
def test_a_broken_job_resumes_and_repeats_nothing(keep, names, dies, cluster, tmp_path):
    folders = [tmp_path / name for name in names]
    finished = set()

    def fail(host, chunk):
        finished.update(chunk)
        if chunk.stop > 100 and not failed:
            failed.append(host)
            if dies:
                cluster.network.barrier.abort()
            raise KeyboardInterrupt

    failed = []
    cluster.after_chunk = fail
    futures = cluster.sweep(*[{"trials": 10**6, "keep": keep, "out": out} for out in folders])
    for host, future in enumerate(futures):
        if host not in failed:
            with pytest.raises(ConnectionError, match="to resume"):
                future.result()
    saved = saved_trials(folders)
    assert finished <= saved

    # The second time, the first host has published a result and the others hold parts of it.
    for trials in (max(saved) + 20, max(saved) + 50):
        options = {"trials": trials, "keep": keep}
        assert_unbroken(cluster.sweep(*[options | {"out": out} for out in folders]), **options)
        assert cluster.trials_run() == sorted(set(range(trials)) - saved)
        assert qe.load(folders[0]).attrs["trials"] == trials
        saved = set(range(trials))


def test_folders_may_overlap_and_change_hands(cluster, tmp_path):
    options = {"trials": 60, "keep": "counts"}
    qe.sweep(**SETTINGS, **options, out=tmp_path / "a", shard=(1, 3))
    qe.sweep(**SETTINGS, **options, out=tmp_path / "b", shard=(1, 2))
    qe.sweep(**SETTINGS, trials=10, keep="counts", out=tmp_path / "c")
    hosts = [options | {"out": tmp_path / name} for name in "abc"]
    assert_unbroken(cluster.sweep(*hosts), **options)
    assert cluster.trials_run() == [*range(10, 20), *range(40, 60)]

    shutil.rmtree(tmp_path / "c")
    assert_unbroken(cluster.sweep(*reversed(hosts)), **options)
    assert not cluster.calls and qe.load(tmp_path / "c").attrs["trials"] == 60


def entry_above(level):
    return lambda emb, a, b: {"above": emb.phi[0, 0] > level}


@pytest.mark.parametrize("keep", ["all", "counts"])
def test_hosts_share_a_measure(keep, cluster):
    options = {"trials": 40, "keep": keep, "measure": entry_above(0.5)}
    futures = cluster.sweep(options, options)
    assert_unbroken(futures, **options)
    assert 0 < futures[0].result().above_sum.item() < 40


@pytest.mark.parametrize(
    "hosts",
    [({"seed": 0}, {"seed": 1}), ({"measure": entry_above(0)}, {"measure": entry_above(1)})],
    ids=["seed", "measure"],
)
def test_hosts_must_run_one_sweep(hosts, cluster):
    for future in cluster.sweep(*hosts):
        with pytest.raises(ValueError, match="different settings"):
            future.result()


def test_a_host_that_is_refused_its_folder_tells_the_other(cluster, tmp_path):
    qe.sweep(**SETTINGS, trials=2, seed=1, out=tmp_path)
    other, refused = cluster.sweep({}, {"out": tmp_path})
    assert "holds another sweep" in str(refused.exception())
    assert isinstance(other.exception(), ConnectionError)


def test_hosts_may_differ_in_the_last_bits_of_a_set_and_no_more(cluster, tmp_path):
    def host(first, out=None):
        center = np.r_[first, np.zeros(15)]
        balls = qe.Ball(center, 1), qe.Ball(0 * center, 1)
        return {"sets": lambda _: balls, "trials": 8, "out": out}

    futures = cluster.sweep(host(6.1, tmp_path), host(np.nextafter(6.1, 7), tmp_path))
    assert [future.result().trial.size for future in futures] == [8, 8]
    for future in cluster.sweep(host(6.1), host(6.1 + 1e-9)):
        with pytest.raises(ValueError, match="different settings"):
            future.result()


@pytest.mark.slow
def test_hosts_share_each_of_several_n(cluster, tmp_path):
    several = {"n": [SETTINGS["n"], SETTINGS["n"] + 1], "out": tmp_path}
    futures = cluster.sweep(several, several)
    assert cluster.trials_run() == sorted(2 * list(range(128)))
    unbroken = qe.sweep(**SETTINGS | several | {"out": None})
    for ds in (*(future.result() for future in futures), qe.load(tmp_path)):
        assert ds.equals(unbroken)
    for future in cluster.sweep(several, several | {"n": several["n"][:1]}):
        assert "different settings" in str(future.exception())
