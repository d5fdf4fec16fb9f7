"""Experiments on many classes and on unions, against one `margin` or `eclipse` for each pair."""

from functools import partial
from itertools import combinations, product

import jax
import numpy as np
import pytest
import xarray as xr
from oracles import conic_margin
from scipy.stats import norm

import qeclipse_jax as qe
from qeclipse_jax.runs.program import Chunk, run_chunk
from qeclipse_jax.runs.runner import Runner
from qeclipse_jax.trials.describe import describe_sweep
from qeclipse_jax.trials.memory import working_bytes

GRID = {"n": 12, "m": [3, 12], "sigma": [1, 4, 16], "delta": [0.5, 2], "progress": False}


def pair_margins(phi, classes):
    """For each two classes, the least margin between their pieces."""
    pieces = [getattr(one, "pieces", [one]) for one in classes]
    return {
        (i, j): min(float(qe.margin(phi, a, b).tau) for a, b in product(pieces[i], pieces[j]))
        for i, j in combinations(range(len(classes)), 2)
    }


def check_against_pairs(ds, trial, **given):
    for m, sigma in product(ds.m.values, ds.sigma.values):
        emb, *classes = qe.replay(ds, m=m, sigma=sigma, trial=trial, **given)
        margins = pair_margins(emb.phi, classes)
        entry = ds.sel(m=m, sigma=sigma, trial=trial)
        least = pytest.approx(min(margins.values()), abs=1e-4 * (sigma + 2))
        assert entry.lower.item() == least and entry.upper.item() == least
        assert margins[tuple(entry.pair.values.tolist())] == least


@pytest.mark.slow
def test_a_simplex_has_the_least_margin_of_its_pairs_and_resumes(tmp_path):
    ds = qe.sweep(classes=5, trials=20, **GRID)
    check_against_pairs(ds, trial=1)
    _, *balls = qe.replay(ds, m=3, sigma=4, trial=0)
    gaps = [np.linalg.norm(a.center - b.center) - 2 for a, b in combinations(balls, 2)]
    np.testing.assert_allclose(gaps, 4)

    together = qe.sweep(classes=5, trials=20, keep="counts", vectorize=True, **GRID)
    xr.testing.assert_equal(together.count_above, ds.count_above)
    np.testing.assert_allclose(together.tau_min, ds.tau_min, atol=1e-3)

    qe.sweep(classes=5, trials=7, out=tmp_path, **GRID)
    qe.sweep(classes=5, trials=20, out=tmp_path, shard=(1, 2), **GRID)
    qe.sweep(classes=5, trials=20, out=tmp_path, **GRID)
    xr.testing.assert_equal(qe.load(tmp_path), ds)
    assert ds.attrs["format_version"] == 5
    with pytest.raises(ValueError, match="classes is 5 there and 6 here"):
        qe.sweep(classes=6, trials=20, out=tmp_path, **GRID)


@pytest.mark.slow
def test_counts_over_two_blocks_of_pairs_are_those_of_every_trial():
    settings = GRID | {"n": 40, "m": [6, 20, 40], "classes": 34, "trials": 30, "noise": 0.125}
    every = qe.sweep(**settings)
    counts = qe.sweep(keep="counts", **settings)
    assert 0 < every.count_above.sel(m=20, sigma=4, delta=0.5) < 30
    for name in ("count_positive", "count_above", "count_straddled", "count_unconverged"):
        xr.testing.assert_equal(counts[name], every[name])
    np.testing.assert_allclose(counts.tau_min, every.tau_min, atol=1e-3)

    emb, *balls = qe.replay(every, m=40, sigma=4, trial=2)
    truth = min(pair_margins(emb.phi, balls).values())
    assert every.tau.sel(m=40, sigma=4, trial=2).item() == pytest.approx(truth, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "last", [qe.Ball(np.full(4, -3.0), 0), qe.Box(np.full(4, -4.0), -np.ones(4))]
)
def test_unions_whose_pieces_do_not_move_together(last):
    def sets(sigma):
        far = qe.Ball(1e3 + np.zeros(4), 1)
        overlapping = [qe.Ball(np.full(4, sigma), 1), qe.Ball(np.full(4, sigma + 0.1), 0.5)]
        return [qe.Union(far, *overlapping), qe.Ball(np.array([3, -3, sigma, 0]), 0.5), last]

    def measure(emb, *classes):
        return {"given": len(classes)}

    ds = qe.sweep(sets=sets, m=[2, 4], sigma=[1, 3], trials=2, measure=measure, progress=False)
    assert (ds["given"] == 3).all()
    for m, sigma in product([2, 4], [1, 3]):
        emb, *classes = qe.replay(ds, m=m, sigma=sigma, trial=1, sets=sets)
        margins = pair_margins(emb.phi, classes)
        entry = ds.sel(m=m, sigma=sigma, trial=1)
        assert entry.tau.item() == pytest.approx(min(margins.values()), abs=1e-3)
        assert entry.tau.item() == pytest.approx(margins[tuple(entry.pair.values)], abs=1e-3)


@pytest.mark.slow
def test_the_pair_that_eclipses_is_named():
    ds = qe.sweep(
        n=4, classes=4, radii=(0, 0), m=[2, 4], sigma=1, bits=1, trials=20, progress=False
    )
    assert ds.collided.any() and ds.separated.any()
    for m, trial in product([2, 4], range(20)):
        emb, *points = qe.replay(ds, m=m, sigma=1, trial=trial)
        codes = [tuple(np.asarray(emb.codes(point.center))) for point in points]
        entry = ds.sel(m=m, sigma=1, delta=1, trial=trial)
        first, second = entry.eclipse_pair.values
        assert entry.collided == (len(set(codes)) < 4) == (first >= 0) != entry.separated
        assert codes[first] == codes[second]


@pytest.mark.slow
def test_sizing_of_points_on_a_line_follows_the_law_of_the_nearest_two():
    """All pairs share one direction, so the nearest two alone decide, and their law is exact."""
    points = [qe.Ball(np.array([x, 0, 0]), 0.0) for x in (0.0, 5.0, 6.0)]
    row_fails = 2 * norm.cdf(1.0) - 1
    found = qe.min_measurements(points, delta=0.5, noise=0.25, eta=0.1, progress=False)
    assert row_fails**found.m <= 0.1 < row_fails ** (found.m - 3)

    # Importance sampling knows only two balls, so the bound is through independent blocks.
    rare = qe.failure_probability(points, m=40, delta=1.0, max_solves=8000, progress=False)
    assert rare.method != "importance sampling"
    assert rare.low <= row_fails**40 <= rare.high < 1e-5


def on_a_line(sigma):
    """Rounded to float32, and far from the origin."""
    line = np.linspace(1, 2, 12) / np.linalg.norm(np.linspace(1, 2, 12))
    move = ((sigma + 2) * line).astype("float32")
    return qe.Ball(2.0**20 + move.astype(float), 1.5), qe.Ball(np.full(12, 2.0**20), 0.5)


def on_a_curve(sigma):
    return qe.Ball(np.cos(sigma * np.arange(12)) * sigma, sigma / 4), qe.Ball(np.ones(12), 0)


@pytest.mark.parametrize(
    ("sets", "shares_a_pattern"),
    [(on_a_line, True), pytest.param(on_a_curve, False, marks=pytest.mark.slow)],
)
def test_two_balls_through_sets_get_the_engine(sets, shares_a_pattern):
    grid = {name: GRID[name] for name in ("m", "sigma", "delta")}
    inputs = describe_sweep(sets=sets, **grid).inputs()
    assert inputs.solver.shares_gram and inputs.share_a_pattern == shares_a_pattern
    ds = qe.sweep(sets=sets, **grid, trials=3)
    assert ds.converged.all() and ds.tau.max() > 1
    for m, sigma in product(ds.m.values, ds.sigma.values):
        emb, a, b = qe.replay(ds, m=m, sigma=sigma, trial=2, sets=sets)
        truth = conic_margin(emb.phi, a.center - b.center.astype(float), a.radius + b.radius)
        entry = ds.sel(m=m, sigma=sigma, trial=2)
        assert entry.lower - 1e-8 <= truth <= entry.upper + 1e-8


@pytest.mark.slow
@pytest.mark.parametrize("sets", [on_a_line, on_a_curve])
def test_the_verdicts_of_two_balls_through_sets_are_those_of_eclipse(sets):
    options = {"m": [3, 6], "sigma": [1, 4], "delta": [4, 16], "dtype": "float64"}
    ds = qe.sweep(sets=sets, **options, trials=20, eclipse=True)
    assert ds.collided.any() and (ds.separated & (ds.upper < ds.delta)).any()
    assert (ds.separated | ds.collided).mean() > 0.98
    with jax.enable_x64(True):
        for m, sigma, delta, trial in product([3, 6], [1, 4], [4, 16], range(20)):
            entry = {"m": m, "sigma": sigma, "delta": delta, "trial": trial}
            alone = qe.eclipse(*qe.replay(ds, **entry, sets=sets))
            assert not (alone.separated and ds.collided.sel(entry))
            assert not (alone.collided and ds.separated.sel(entry))


def test_classes_that_cannot_be_are_refused_or_named():
    for message, settings in {
        "at most n . 1 = 5 classes": {"n": 4, "classes": 6},
        "classes must be at most 1,000": {"n": 2000, "classes": 1001},
        "radii must be equal": {"classes": 3, "radii": (1, 2)},
        "only for two balls": {"classes": 3, "sampler": "reduced"},
        "cannot go with more": {"classes": 3, "direction": "axis"},
    }.items():
        with pytest.raises(ValueError, match=message):
            qe.sweep(**settings)

    balls = [qe.Ball([x, 0.0], 1.0) for x in (0.0, 5.0, 6.0)]
    assert "classes 1 and 2 overlap" in qe.min_measurements(balls, delta=1.0).message
    with pytest.raises(ValueError, match="by keyword"):
        qe.min_measurements(balls, 1.0)
    with pytest.raises(ValueError, match="m is required"):
        qe.failure_probability(balls, delta=1.0)


def test_lengths_beyond_the_dtype_are_refused():
    balls = [qe.Ball(8e40 * axis, 1e40) for axis in np.eye(3)]
    with pytest.raises(ValueError, match="too large for float32"):
        qe.failure_probability(balls, m=16, delta=1e40, trials=50)


@pytest.mark.slow
def test_the_memory_of_many_pairs_is_planned_for():
    def cubes(sigma):
        return [qe.Box([k * (sigma + 1), 0], [k * (sigma + 1) + 1, 1]) for k in range(400)]

    experiment = describe_sweep(sets=cubes, m=8, sigma=[1, 2], keep="counts")
    runner = Runner.of(experiment, trials=2, vectorize=True)
    program = jax.jit(partial(run_chunk, runner.observable))
    compiled = program.lower(runner.inputs, Chunk.of(range(2), 2)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= 2 * working_bytes(runner.inputs)
