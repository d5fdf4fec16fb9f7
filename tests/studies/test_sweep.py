import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import same_sweep
from scipy import stats

import qeclipse_jax as qe
from qeclipse_jax.runs import devices
from qeclipse_jax.runs.runner import Runner
from qeclipse_jax.trials.describe import REFERENCE_M, describe_sweep
from qeclipse_jax.trials.inputs import Padding

SMALL = {"n": 16, "m": [2, 8, 20], "sigma": [1, 8], "delta": [0.5, 4], "trials": 10, "seed": 4}


@pytest.fixture(scope="module")
def small():
    return qe.sweep(**SMALL)


def assert_brackets_meet(first, second):
    assert np.all(first.lower <= second.upper) and np.all(second.lower <= first.upper)
    np.testing.assert_allclose(first.tau, second.tau, atol=3e-4)


def test_statistics_follow_from_the_entries():
    ds = qe.sweep(**SMALL | {"trials": 200, "max_steps": 1})
    above, straddled = ds.lower > ds.delta, (ds.lower <= ds.delta) & (ds.upper > ds.delta)
    assert straddled.any() and not ds.converged.all()
    assert (ds.p_bar == above.mean("trial")).all() and (ds.p_0 == (ds.tau > 0).mean("trial")).all()
    assert (ds.count_straddled == straddled.sum("trial")).all()
    assert (ds.count_unconverged == (~ds.converged).sum("trial")).all()
    assert (ds.tau_min == ds.tau.min("trial")).all() and ds.n == 16
    columns = (ds[name].values.ravel() for name in ("count_above", "p_bar_low", "p_bar_high"))
    for count, *interval in zip(*columns, strict=True):
        assert interval == pytest.approx(stats.binomtest(count, 200).proportion_ci())


@pytest.mark.parametrize(
    "change",
    [
        {"chunk": 1},
        {"chunk": 3},
        {"chunk": 3, "vectorize": True},
        {"vectorize": True},
        {"m": [20, 2, 8, 2], "sigma": [8, 1, 8]},
        {"dtype": np.float64},
    ],
    ids=str,
)
@pytest.mark.slow
def test_layout_changes_nothing(small, change):
    with jax.default_prng_impl("rbg"), jax.threefry_partitionable(False):
        other = qe.sweep(**SMALL | change)
    assert_brackets_meet(small, other)
    assert other.p_bar.variable.equals(small.p_bar.variable)


@pytest.mark.slow
def test_draws_do_not_depend_on_the_grid(small):
    other = qe.sweep(**SMALL | {"m": [8, 70], "sigma": [8, 3], "trials": 13})
    cell = {"m": 8, "sigma": 8, "trial": range(10)}
    assert_brackets_meet(small.sel(cell), other.sel(cell))


def test_it_is_margin_grid(small):
    grid = qe.margin_grid(jax.random.key(4), n=16, m=(2, 8, 20), sigma=[1, 8], trials=10)
    assert_brackets_meet(small, jax.device_get(grid))


def test_counts_alone(small):
    counts = qe.sweep(**SMALL, keep="counts")
    assert same_sweep(counts, small.drop_dims("trial"))


@pytest.mark.slow
def test_subgradient(small):
    slow = qe.sweep(**SMALL, method="subgradient")
    assert (slow.lower <= small.upper).all() and (small.lower <= slow.upper).all()
    assert (slow.upper - slow.lower).max() < 0.2 and slow.steps.max() > small.steps.max()


def test_stored_seeds_keep_their_draws(small):
    """If these numbers change, saved sweeps replay wrongly: raise the drawing scheme instead."""
    emb, a, _ = qe.replay(small, m=2, sigma=1, trial=3)
    same = qe.draw_embedding(jax.random.fold_in(jax.random.key(4), 3), 2, 16, 0.5)
    np.testing.assert_allclose([*emb.phi.T, emb.dither], [*same.phi.T, same.dither], rtol=1e-6)
    np.testing.assert_allclose(
        [emb.phi[1, 5], emb.dither[1], a.center[2]], [1.255523, 0.4773127, -0.5687225], rtol=1e-5
    )
    for entry in ({"m": 3}, {"sigma": 2}, {"trial": 10}):
        with pytest.raises(ValueError, match="not in this sweep"):
            qe.replay(small, **{"m": 2, "sigma": 1, "trial": 3} | entry)


def test_fine_grids_and_more_trials_compile_no_more(small, compilations):
    assert Padding.of(range(1, 257)).sizes == Padding.of(REFERENCE_M).sizes == (64, 128, 256)
    qe.sweep(**SMALL | {"trials": 77, "seed": 9, "m": [1, 3, 20], "tol": 1e-3})
    assert not compilations


def test_chunks_fit_an_accelerator(monkeypatch):
    class Card:
        platform = "gpu"
        in_use = 0

        def memory_stats(self):
            return {"bytes_limit": 8 * 2**30, "bytes_in_use": self.in_use}

    cards = [Card(), Card()]
    monkeypatch.setattr(devices, "local_devices", lambda _: cards)
    plan = devices.place(device="gpu", trials=10**6, trial_bytes=2**21)
    assert (plan.vectorize, plan.lanes, plan.chunk) == (True, 4, 1024)
    assert devices.place(device="gpu", trials=100, trial_bytes=2**21).chunk == 64
    cards[1].in_use = 5 * 2**30
    assert devices.place(device="gpu", trials=10**6, trial_bytes=2**21).chunk == 256

    for unformed in ({"sampler": "lazy"}, {"ensemble": "hadamard"}):
        experiment = describe_sweep(n=16384, m=4096, sigma=[1, 4], **unformed)
        plan = Runner.of(experiment, trials=10**4).placement
        assert plan.vectorize and 64 <= plan.chunk <= 512


def test_chunks_leave_room_for_a_measure():
    def table_of_distances(emb, a, b):
        points = jnp.linspace(0, emb.delta, 8192)
        table = jnp.abs(points[:, None] - points[None])  # 256 MiB
        return {"median": jnp.median(table)}

    def trials_in_flight(**options):
        experiment = describe_sweep(n=16, m=8, sigma=1, **options)
        plan = Runner.of(
            experiment, trials=1024, chunk=1024, device="cpu", vectorize=True
        ).placement
        return plan.chunk * plan.lanes

    assert trials_in_flight() >= 1024
    assert trials_in_flight(measure=table_of_distances) <= 16  # which is 4 GiB


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"m": [0, 2]}, "m must be .* got 0"),
        ({"m": 2.5}, "m must be a whole number"),
        ({"m": []}, "m needs at least one"),
        ({"m": 10**9}, "m must be at most"),
        ({"sigma": np.nan}, "sigma .* got nan"),
        ({"sigma": 1e40}, "scale sigma"),
        ({"delta": 0}, "delta .* got 0"),
        ({"radii": (1,)}, "radii must be two"),
        ({"radii": (1, -1)}, "radii .* got -1"),
        ({"trials": 0}, "trials must be at least 1"),
        ({"trials": 10**9}, "--keep counts"),
        ({"n": 10**9}, "--sampler reduced"),
        ({"seed": -1}, "seed must be at least 0"),
        ({"dtype": "float16"}, "dtype must be one of"),
        ({"chunk": 0}, "chunk must be at least 1"),
        ({"shard": (2, 2)}, "from 0 to 1"),
    ],
)
def test_bad_settings_are_refused_before_any_work(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        qe.sweep(**SMALL | change, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
