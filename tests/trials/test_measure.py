"""A user's measure, and other objects from outside, in a sweep. Only public names are used."""

import itertools
import os
import subprocess
import sys
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from oracles import same_sweep

import qeclipse_jax as qe

GRID = {"n": 6, "m": [2, 8], "sigma": [1, 8], "delta": [0.5, 4], "trials": 6}
slow = pytest.mark.slow


def summary(emb, a, b):
    """Something of each thing that it is given, in each kind of number."""
    image = emb.phi @ (a.center - b.center)
    return {
        "peak": jnp.abs(image).max() + emb.dither[-1] + b.center.sum(),
        "cell": emb.delta,
        "rows": emb.phi.shape[0],
        "positive": image[-1] > 0,
    }


def with_kernels(emb, a, b):
    return {
        "mine": qe.margin(emb.phi, a, b).tau,
        "differing": (emb.codes(a.center) != emb.codes(b.center)).sum(),
    }


def boxes(sigma):
    return qe.Box(np.full(6, sigma), np.full(6, sigma + 1)), qe.Ball(np.full(6, -1.0), 0.5)


def uniform_rows(key, m, n):
    return jax.random.uniform(key, (m, n), minval=-(3**0.5), maxval=3**0.5)


class Ternary(qe.quantisers.Quantiser):
    def edges(self):
        return [-0.5, 0.5]


@pytest.fixture(scope="module")
def measured():
    return qe.sweep(**GRID, measure=summary)


def assert_equals_replay(ds, measure, **objects):
    axes = [ds[axis].values.tolist() for axis in ("m", "sigma", "delta")]
    for m, sigma, delta, trial in itertools.product(*axes, [0, 5]):
        entry = {"m": m, "sigma": sigma, "delta": delta, "trial": trial}
        for name, value in measure(*qe.replay(ds, **entry, **objects)).items():
            assert ds[name].sel(entry).item() == pytest.approx(np.asarray(value).item(), abs=3e-4)


def test_values_are_those_of_replay(measured):
    assert_equals_replay(measured, summary)
    assert measured.peak.dims == ("m", "sigma", "delta", "trial")
    assert (measured.rows == measured.m).all() and (measured.cell == measured.delta).all()
    assert [measured[name].dtype.kind for name in ("peak", "rows", "positive")] == ["f", "i", "b"]
    np.testing.assert_allclose(measured.peak_mean, measured.peak.mean("trial"), rtol=1e-6)
    assert (measured.peak_min == measured.peak.min("trial")).all()
    assert (measured.peak_max == measured.peak.max("trial")).all()
    assert (measured.positive_sum == measured.positive.sum("trial")).all()


@slow
@pytest.mark.parametrize(
    "options",
    [
        {"sampler": "reduced"},
        {"dtype": "float64", "direction": "flat", "vectorize": True},
        {"ensemble": uniform_rows},
        {"sets": boxes},
    ],
    ids=lambda options: "-".join(options),
)
def test_every_kind_of_sweep_gives_what_it_replays(options):
    ds = qe.sweep(**GRID, **options, measure=summary)
    objects = {name: options[name] for name in ("sets", "ensemble") if name in options}
    assert_equals_replay(ds, summary, **objects)


@slow
def test_a_measure_may_call_the_kernels_with_a_users_quantiser():
    options = GRID | {"m": 8, "quantiser": Ternary(), "effort": 0, "vectorize": True}
    ds = qe.sweep(**options, measure=with_kernels)
    assert abs(ds.mine - ds.tau).max() < 3e-4 and ds.mine.max() > 1
    assert_equals_replay(ds, with_kernels)
    entry = {"m": 8, "sigma": 1, "trial": 0}
    assert type(qe.replay(ds, **entry, quantiser=Ternary())[0].quantiser) is Ternary
    with pytest.raises(ValueError, match="quantiser must be the sweep's"):
        qe.replay(ds, **entry, quantiser=qe.quantisers.Uniform(2))


@pytest.mark.parametrize("keep", ["all", pytest.param("counts", marks=slow)])
def test_it_is_stored_resumed_and_sharded(keep, measured, tmp_path):
    options = GRID | {"measure": summary, "keep": keep, "out": tmp_path}
    qe.sweep(**options | {"trials": 2})
    shard = qe.sweep(**options, shard=(1, 2))
    assert shard.trials == 2 and shard.rows_sum.sel(m=8).max() == 16
    ds = qe.sweep(**options)
    assert same_sweep(ds, measured if keep == "all" else measured.drop_dims("trial"))
    assert qe.load(tmp_path).identical(ds) and ds.format_version == 5
    table = pd.read_csv(tmp_path / "summary.csv")
    np.testing.assert_allclose(table.peak_mean, ds.peak_mean.values.ravel())


@pytest.mark.slow
def test_a_folder_never_mixes_two_measures(tmp_path):
    def counting(level=0.5, weights=(1.0,) * 6, seed=0, compare=jnp.greater, name="count"):
        # Each of these reaches the measure in another way, and none shows in its name or source.
        table = np.array(weights, np.float32)
        key = jax.random.key(seed)
        weigh = jax.jit(lambda row: row * table + jax.random.normal(key, row.shape))
        return lambda emb, a, b: {name: compare(weigh(emb.phi[0]), level).sum()}

    options = {"n": 6, "m": 2, "sigma": 1, "out": tmp_path}
    qe.sweep(**options, trials=2, measure=counting())
    others = [
        counting(level=0.50001),
        counting(weights=(1.0,) * 5 + (1.0001,)),
        counting(seed=1),
        counting(compare=jnp.greater_equal),
        counting(name="other"),
        None,
    ]
    for other in others:
        with pytest.raises(ValueError, match="holds another sweep: measure "):
            qe.sweep(**options, trials=4, measure=other)
    assert qe.sweep(**options, trials=4, measure=counting()).sizes["trial"] == 4


@slow
def test_another_process_resumes_the_same_measure(tmp_path):
    program = """
import sys, jax, qeclipse_jax as qe
def measure(emb, a, b):
    return {"mine": jax.nn.relu(qe.margin(emb.phi, a, b).tau), "code": emb.codes(a.center)[0]}
qe.sweep(n=6, m=2, sigma=4, trials=int(sys.argv[1]), measure=measure, out=sys.argv[2])
"""
    for trials in ("2", "3"):
        environment = os.environ | {"PYTHONHASHSEED": trials}
        command = [sys.executable, "-c", program, trials, tmp_path]
        subprocess.run(command, env=environment, check=True)
    assert qe.load(tmp_path).mine.sizes["trial"] == 3


def from_numpy(emb, a, b):
    return {"x": jax.pure_callback(np.sum, jax.ShapeDtypeStruct((), "float32"), emb.phi)}


@pytest.mark.parametrize(
    ("measure", "cause"),
    [
        ({"x": 1}, "must be a function"),
        (lambda emb: {"x": 1}, r"function \(emb, a, b\)"),
        (lambda emb, a, b: {"x": float(emb.delta)}, "that JAX can trace"),
        (lambda emb, a, b: emb.delta, "must return a dict"),
        (lambda emb, a, b: {}, "got an empty one"),
        (lambda emb, a, b: {"x": emb.dither}, r"'x' must be one real .* shape \(2,\)"),
        (lambda emb, a, b: {"x": 1j}, "'x' must be one real .* complex"),
        (lambda emb, a, b: {"x": "text"}, "'x' must be one real .* str"),
        (lambda emb, a, b: {"a/b": 1}, "'a/b', which cannot be stored"),
        (lambda emb, a, b: {3: 1}, "3, which cannot be stored"),
        (lambda emb, a, b: {"p_delta": 1}, "another variable called 'p_delta_min'"),
        (lambda emb, a, b: {"x": 1, "x_mean": 1}, "another variable called 'x_mean'"),
        (lambda emb, a, b: {f"x{len(emb.phi)}": 1}, "the same names for every m"),
        (from_numpy, "callback"),
    ],
)
def test_a_bad_measure_is_refused_before_any_work(measure, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        qe.sweep(**GRID, measure=measure, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_no_built_in_variable_can_be_replaced(request):
    ds = qe.load(request.config.rootpath / "tests/stored/sweep-1.nc")  # it has eclipses too
    for name in ds.variables.keys() - {"noise", "bits", "seed"}:  # those give way to a measure
        with pytest.raises(ValueError, match=f"another variable called '{name}'"):
            qe.sweep(n=6, m=2, sigma=1, measure=lambda emb, a, b, name=name: {name: 1})


def test_a_measure_counts_towards_the_limits():
    def many(emb, a, b):
        return {f"x{index}": emb.delta for index in range(50)}

    with pytest.raises(ValueError, match="--keep counts"):  # without it, 0.6 GiB
        qe.sweep(**GRID | {"trials": 10**7}, measure=many)
    with pytest.raises(ValueError, match="the measure gives 2,000,000 values"):
        qe.sweep(**GRID | {"delta": np.arange(1, 10_001)}, measure=many)
    with pytest.raises(ValueError, match="at most 256 values of m"):
        qe.sweep(**GRID | {"m": range(1, 258)}, measure=many)


def test_a_users_solver_is_not_taken_for_a_built_in_one(tmp_path):
    options = {"n": 6, "m": 2, "sigma": 1, "trials": 2, "out": tmp_path}
    assert qe.sweep(**options, method=qe.solvers.DUAL).format_version == 5
    qe.sweep(**options, method="dual", quantiser=qe.quantisers.Uniform())  # the same sweep
    with pytest.raises(ValueError, match="method is dual there and own:dual here"):
        qe.sweep(**options, method=replace(qe.solvers.SPLITTING, name="dual"))
