import itertools

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from oracles import exact_codes, same_sweep

import qeclipse_jax as qe
from qeclipse_jax.cli.main import run

OPTIMISED = True
GRID = {"n": 64, "m": [3, 12, 40], "sigma": [1, 4], "delta": [0.01, 1, 6], "trials": 40}
GRID |= {"radii": (1.3, 0.7), "eclipse": True}


@pytest.fixture(scope="module")
def ds():
    return qe.sweep(**GRID)


def test_verdicts_are_consistent(ds):
    assert ds.separated.dims == ds.collided.dims == ("m", "sigma", "delta", "trial")
    assert not (ds.separated & ds.collided).any() and (ds.separated | ~(ds.tau > ds.delta)).all()
    assert (ds.separated | ds.collided).mean() > 0.99 and (ds.p_delta_min > ds.p_bar + 0.3).any()
    assert (ds.p_delta_min <= ds.p_0).all()


def test_undecided_trials_are_kept_apart_from_sampling_error():
    ds = qe.sweep(**GRID, effort=0.001)
    undecided = (~ds.separated & ~ds.collided).mean("trial")
    assert undecided.max() > 0.1 and (ds.p_delta_min == ds.separated.mean("trial")).all()
    np.testing.assert_allclose(ds.p_delta_max - ds.p_delta_min, undecided, atol=1e-12)
    assert (ds.p_delta_low <= ds.p_delta_min).all() and (ds.p_delta_max <= ds.p_delta_high).all()


@pytest.mark.slow
def test_each_replayed_entry_agrees(ds):
    """Each m is decided on its own here, so more rows never undoing a separation is a finding."""
    verdicts = []
    for trial, sigma, delta in itertools.product(range(12), GRID["sigma"], GRID["delta"]):
        apart = False
        for m in GRID["m"]:
            emb, a, b = qe.replay(ds, m=m, sigma=sigma, trial=trial, delta=delta)
            out = jax.device_get(qe.eclipse(emb, a, b))
            entry = ds.sel(m=m, sigma=sigma, trial=trial, delta=delta)
            apart |= out.separated
            verdicts.append(
                [out.separated & entry.separated.item(), out.collided & entry.collided.item()]
            )
            assert not (out.collided and (apart or entry.separated))
            assert not (out.separated and entry.collided)
            if out.collided:
                assert (exact_codes(emb, out.x1) == exact_codes(emb, out.x2)).all()
                assert np.linalg.norm(out.x1 - a.center.astype(float)) <= a.radius
    assert np.mean(verdicts, axis=0).min() > 0.2 and np.any(verdicts, axis=1).mean() > 0.97


@pytest.mark.slow
def test_shards_resuming_and_counts(ds, tmp_path):
    qe.sweep(**GRID | {"trials": 9}, out=tmp_path)
    qe.sweep(**GRID, out=tmp_path, shard=(1, 2))
    qe.sweep(**GRID, out=tmp_path)
    assert qe.load(tmp_path).equals(ds)
    assert same_sweep(qe.sweep(**GRID, keep="counts"), ds.drop_dims("trial"))


@pytest.mark.slow
def test_vectorised_trials_agree(ds):
    other = qe.sweep(**GRID | {"trials": 6}, vectorize=True)
    assert not (other.separated & ds.collided).any() and not (other.collided & ds.separated).any()
    assert (other.separated | other.collided).mean() > 0.98


def test_figures_and_command(ds, tmp_path, capsys):
    curves = [line.get_ydata() for line in qe.plots.probabilities(ds, sigma=4, delta=6).lines]
    cell = ds.sel(sigma=4, delta=6)
    np.testing.assert_array_equal(curves, [cell.p_0, cell.p_delta_min, cell.p_bar])
    assert qe.plots.phase_diagram(ds, m=40).get_xlim() == pytest.approx(np.log2([0.01, 6]))
    plt.close("all")
    line = "sweep --n 64 --m 3,12,40 --sigma 1,4 --delta 0.01,1,6 --trials 4 --eclipse --out"
    assert run([*line.split(), str(tmp_path)]) == 0
    assert "of 72 eclipses are undecided" in capsys.readouterr().out
    assert (tmp_path / "sweep_phase.png").exists()


@pytest.mark.slow
def test_a_wrap_in_doubt_is_settled_with_little_effort():
    """On many rows here, the balls are about half a period apart."""
    grid = {"n": 64, "m": 22, "sigma": 4, "delta": 3, "trials": 128}
    modulo = qe.sweep(**grid, quantiser=qe.quantisers.Modulo(3), effort=0.1)
    assert modulo.count_undecided.item() == 0
    # Keeping only the low bits can join two codes, and can never part them.
    uniform = qe.sweep(**grid, eclipse=True)
    assert (modulo.separated <= uniform.separated).all()
    assert 0 < modulo.separated.sum() < uniform.separated.sum()
