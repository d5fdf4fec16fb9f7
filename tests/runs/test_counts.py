"""`keep="counts"` solves less than `keep="all"`, and must tell the same."""

import jax
import numpy as np
import pytest
from shapes import make

import qeclipse_jax as qe
from qeclipse_jax._jax import products
from qeclipse_jax.runs.runner import Runner
from qeclipse_jax.trials.describe import describe_sweep

GRID = {"m": [2, 8, 20], "sigma": [0.5, 2, 8, 32], "delta": [0.5, 4], "trials": 150, "seed": 4}
slow = pytest.mark.slow


def pairs(*kinds):
    def sets(sigma):
        rng = np.random.default_rng(0)
        return make(kinds[0], rng, np.full(16, (sigma + 2) / 4)), make(kinds[1], rng, np.zeros(16))

    return sets


def uniform(key, m, n):
    return jax.random.uniform(key, (m, n), minval=-(3**0.5), maxval=3**0.5)


def assert_tells_the_same(counts, whole):
    """But for trials whose margin is within the tolerance of a threshold."""
    slack = 2 * whole.tol * 4 * (whole.sigma + 2)  # no row of Φu reaches 4 here
    assert (abs(counts.tau_min - whole.tau_min) <= slack).all()
    near_zero = (whole.lower > 0) & (whole.lower < slack)
    assert (abs(counts.count_positive - whole.count_positive) <= near_zero.sum("trial")).all()
    near_delta = (abs(whole.lower - whole.delta) < slack).sum("trial")
    for name in {"count_above", "count_straddled", "count_separated"} & set(whole):
        assert (abs(counts[name] - whole[name]) <= near_delta).all(), name
    assert counts.count_unconverged.sum() <= whole.count_unconverged.sum()
    assert ((whole.p_bar > 0) & (whole.p_bar < 1)).any() and (whole.tau_min > 0).any()


@pytest.mark.parametrize(
    "options",
    [
        {"n": 16},
        pytest.param({"n": 16, "vectorize": True, "chunk": 64}, marks=slow),
        pytest.param({"n": 200, "m": [8, 100, 190], "dtype": "float64"}, marks=slow),
        pytest.param({"n": 16, "ensemble": "hadamard", "direction": "flat"}, marks=slow),
        pytest.param({"n": 16, "ensemble": "sparse", "radii": (0, 1)}, marks=slow),
        pytest.param({"n": 16, "ensemble": uniform}, marks=slow),
        pytest.param({"n": 16, "eclipse": True}, marks=slow),
        pytest.param({"n": 16, "sigma": np.geomspace(0.5, 32, 70), "trials": 20}, marks=slow),
        pytest.param({"sets": pairs("hull", "box")}, marks=slow),
        pytest.param({"sets": pairs("ball", "ball"), "vectorize": True}, marks=slow),
        pytest.param({"sets": pairs("lowrank", "ball"), "trials": 20}, marks=slow),
    ],
    ids=lambda options: "-".join(options),
)
def test_counts_and_minima_are_those_of_the_whole_sweep(options):
    assert_tells_the_same(qe.sweep(**GRID | options, keep="counts"), qe.sweep(**GRID | options))


def test_shards_and_growth_change_no_minimum(tmp_path):
    options = GRID | {"n": 16, "keep": "counts"}
    for index in (2, 0):
        qe.sweep(**options, out=tmp_path, shard=(index, 3))
    for trials in (50, 150):  # the first trials of a sweep are a sweep too
        counts = qe.sweep(**options | {"trials": trials}, out=tmp_path)
        assert_tells_the_same(counts, qe.sweep(**GRID | {"n": 16, "trials": trials}))


def test_a_solve_that_is_cut_short_is_counted():
    ds = qe.sweep(**GRID, n=16, keep="counts", max_steps=1)
    assert ds.count_straddled.sum() > 0
    assert (ds.count_unconverged >= ds.count_straddled).all()


def test_later_trials_take_a_fraction_of_the_steps():
    def steps(keep):
        grid = {name: GRID[name] for name in ("m", "sigma", "delta", "seed")}
        runner = Runner.of(describe_sweep(**grid, n=16, keep=keep), trials=300, device="cpu")
        chunks = runner.run([range(300)], lambda _, results: results["steps"])
        return np.concatenate(list(chunks))[150:]

    assert (steps("counts") > 0).sum() < 0.6 * (steps("all") > 0).sum()


@pytest.mark.parametrize("rows", [3, 8, 21])
def test_products_in_blocks_keep_float64(rows, x64):
    rng = np.random.default_rng(rows)
    phi, weights, x = rng.random((rows, 5), "f4"), rng.random(rows), rng.random(5)
    combination, image = jax.jit(products.combination), jax.jit(products.image)
    np.testing.assert_allclose(combination(weights, phi), weights @ phi, rtol=1e-14)
    np.testing.assert_allclose(image(phi, x), phi @ x, rtol=1e-14)


@slow
def test_a_matrix_that_is_widened_in_blocks():
    options = {"n": 3500, "m": 301, "sigma": [2, 6, 30], "delta": 1.6, "trials": 12}
    assert_tells_the_same(qe.sweep(**options, keep="counts"), qe.sweep(**options))
