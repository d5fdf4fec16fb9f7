"""A result carries its settings wherever xarray takes it."""

from functools import cache

import pytest
import xarray as xr
from matplotlib.figure import Figure

import qeclipse_jax as qe

ENTRY = {"m": 8, "sigma": 8, "trial": 1}


@cache
def run(**changes):
    return qe.sweep(**{"n": 16, "m": (4, 8), "sigma": (2, 8), "trials": 6} | changes)


def replayed_margin(ds, **entry):
    emb, a, b = qe.replay(ds, **entry)
    return pytest.approx(float(qe.margin(emb.phi, a, b).tau), rel=1e-4)


def title(ds):
    return qe.plots.probability(ds, Figure().subplots()).get_title()


@pytest.mark.parametrize("future", [False, True])
@pytest.mark.parametrize(
    ("name", "values"), [("seed", (0, 1)), ("noise", (0, 0.5)), ("n", (16, 9))]
)
def test_joining_adds_an_axis(name, values, future, tmp_path):
    runs = [run(**{name: value}) for value in values]
    with xr.set_options(use_new_combine_kwarg_defaults=future):
        joined = xr.concat(runs, name)
    joined.to_netcdf(tmp_path / "joined.nc")
    for ds in (joined, qe.load(tmp_path / "joined.nc")):
        for value, alone in zip(values, runs, strict=True):
            chosen = ds.sel({name: value})
            assert alone.tau.sel(ENTRY).item() == replayed_margin(chosen, **ENTRY)
            assert title(chosen) == title(alone)
    with pytest.raises(ValueError, match=rf"\.sel\({name}="):
        qe.replay(joined, **ENTRY)
    with pytest.raises(ValueError, match=rf"\.sel\({name}="):
        title(joined)
    with pytest.raises(ValueError, match="drop=True"):
        title(joined.sel({name: values[1]}, drop=True))


@pytest.mark.slow
def test_joining_over_bits():
    joined = xr.concat([run(eclipse=True), run(bits=2)], "bits")
    assert [qe.replay(joined.isel(bits=k), **ENTRY)[0].bits for k in (0, 1)] == [None, 2]


def test_the_fits_see_the_noise_of_a_selection():
    joined = xr.concat([run(noise=0), run(noise=0.5)], "noise")
    with pytest.raises(ValueError, match="the theory has no noise"):
        qe.plots.probability(joined.sel(noise=0.5), Figure().subplots(), theory=True)


def test_joining_along_m():
    parts = [run(), run(m=(12, 16))]
    merged = xr.merge(parts, join="outer", compat="no_conflicts")
    entry = ENTRY | {"m": 12}
    for joined in (xr.concat(parts, "m"), merged):
        assert parts[1].tau.sel(entry).item() == replayed_margin(joined, **entry)
        assert title(joined) == title(run())

    mixed = xr.concat([run(), run(m=(12, 16), seed=1)], "m", coords="different", compat="equals")
    assert mixed.tau.sel(entry).item() == replayed_margin(mixed, **entry)
    with pytest.raises(ValueError, match="differ in their seed, along m"):
        title(mixed)


def test_entries_that_were_never_run_are_refused():
    joined = xr.merge([run(), run(m=(12, 16), sigma=(3, 9))], join="outer", compat="no_conflicts")
    with pytest.raises(ValueError, match="never run"):
        qe.replay(joined, m=12, sigma=8, trial=0)
    ax = qe.plots.probability(joined, Figure().subplots())
    assert "not computed" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_problem_never_contradicts_its_bracket():
    overridden = xr.concat([run(), run(seed=1)], "run", coords="minimal", compat="override")
    with pytest.raises(ValueError, match="contradicts the stored bracket"):
        qe.replay(overridden.isel(run=1), **ENTRY)


@pytest.mark.slow
def test_transitions_join_too():
    runs = [qe.transition(n=16, m=8, trials=3, seed=seed) for seed in (0, 1)]
    emb, a, b = qe.replay(xr.concat(runs, "seed").sel(seed=1), m=8, trial=2)
    assert qe.margin(emb.phi, a, b).tau == pytest.approx(1, rel=1e-3)
    with pytest.raises(ValueError, match="contradicts"):
        qe.replay(runs[0].assign_coords(seed=1), m=8, trial=2)


@pytest.mark.slow
def test_a_measure_may_have_the_name_of_a_setting():
    ds = run(measure=lambda emb, a, b: {"bits": emb.delta, "seed": 2})
    assert (ds.seed == 2).all() and ds.tau.sel(ENTRY).item() == replayed_margin(ds, **ENTRY)
