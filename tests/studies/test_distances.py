"""Each trial's critical distance for any classes, against a conic solver and against sweeps."""

from functools import partial

import numpy as np
import pytest
from shapes import conic_pair, make

import qeclipse_jax as qe
from qeclipse_jax.trials.moving import at_distance

N = 8
GRID = {"m": [1, 3, 12], "delta": [0.05, 2], "trials": 12, "seed": 3}
slow = pytest.mark.slow


def classes(*kinds, origin=0.0, scale=1.0):
    rng = np.random.default_rng(0)

    def one(kind):
        center = origin + scale * rng.standard_normal(N)
        if kind == "intersection":  # whose centre is not that of its ball
            return qe.Intersection(qe.Ball(center, 1.0), qe.Box(center + 0.1, np.inf))
        if kind == "union":
            return qe.Union(one("box"), one("box"))
        return make(kind, rng, center, "float64")

    return [one(kind) for kind in kinds]


def assert_at_the_threshold(ds, sets, threshold=2):
    """By a conic solver, which knows nothing of the penalty."""
    entry = {"m": 3, "delta": 2, "trial": 5}
    emb, a, b = qe.replay(ds, **entry, sets=sets)
    np.testing.assert_allclose(
        np.linalg.norm(a.center - b.center), ds.distance_star.sel(entry), 1e-5
    )
    assert threshold - 1e-6 < conic_pair(emb.phi, a, b) < threshold + 0.01
    lower = ds.distance_star_lower.sel(entry).item()
    emb, a, b = qe.replay(ds, **entry, sets=sets, distance=lower)
    assert threshold - 0.01 < conic_pair(emb.phi, a, b) < threshold + 1e-6


def test_boxes_are_at_the_threshold_however_far_apart_they_are_given():
    sets = classes("box", "box")
    ds = qe.transition(sets=sets, **GRID)
    assert ds.converged.all() and "sigma_star" not in ds
    assert_at_the_threshold(ds, sets)
    for distance in (1e-6, 1e6):
        moved = qe.transition(sets=at_distance(sets, distance), **GRID)
        assert moved.converged.all()
        np.testing.assert_allclose(moved.distance_star, ds.distance_star, rtol=2e-4)

    far = qe.transition(sets=classes("box", "box", origin=1e8), **GRID)
    assert far.converged.all()
    np.testing.assert_allclose(far.distance_star, ds.distance_star, rtol=2e-4)
    # One row sees a box as an interval, so there is a closed form.
    (row,) = qe.replay(ds, m=1, trial=5, sets=sets)[0].phi.astype(float)
    a, b = sets
    line = (a.lower + a.upper - b.lower - b.upper) / 2
    reach = np.abs(row) @ (a.upper - a.lower + b.upper - b.lower) / 2
    exact = (ds.delta + reach) * np.linalg.norm(line) / abs(row @ line)
    one_row = ds.sel(m=1, trial=5)
    assert ((one_row.distance_star_lower <= exact) & (exact <= one_row.distance_star)).all()


def test_a_solve_that_is_cut_short_stays_true_and_a_tiny_delta_converges():
    sets = classes("box", "box")
    whole = qe.transition(sets=sets, **GRID)
    cut = qe.transition(sets=sets, **GRID, max_steps=1)
    assert cut.count_unconverged.sum() > 10
    assert (cut.distance_star_lower <= whole.distance_star).all()
    assert (whole.distance_star_lower <= cut.distance_star).all()
    assert qe.transition(sets=sets, **GRID | {"delta": [1e-4, 1e3]}).converged.all()


@slow
@pytest.mark.parametrize(
    ("kinds", "options"),
    [
        (("sparse", "hull"), {"noise": 0.1}),
        (("lowrank", "cube"), {}),
        (("intersection", "ellipsoid"), {}),
        (("box", "union", "box"), {"vectorize": True}),
    ],
    ids=str,
)
def test_it_agrees_with_a_sweep_of_the_moved_sets_trial_by_trial(kinds, options):
    sets = classes(*kinds)
    found = qe.transition(sets=sets, **GRID, **options)
    ds = qe.sweep(
        sets=partial(at_distance, sets), sigma=np.geomspace(0.5, 50, 12), **GRID, **options
    )
    threshold = ds.delta + 2 * options.get("noise", 0)
    assert found.converged.all()
    assert not ((ds.sigma > found.distance_star) & (ds.upper <= threshold)).any()
    assert not ((ds.sigma < found.distance_star_lower) & (ds.lower > threshold)).any()
    assert ((ds.sigma > found.distance_star) == (ds.tau > threshold)).mean() > 0.995
    assert 0.1 < (ds.tau > threshold).mean() < 0.9


@slow
def test_two_balls_through_sets_have_the_gaps_of_two_balls():
    line = np.arange(1.0, N + 1)
    gaps = qe.transition(n=N, direction=line, radii=(1, 0.5), **GRID)
    ds = qe.transition(sets=[qe.Ball(line, 1.0), qe.Ball(0 * line, 0.5)], **GRID)
    assert ds.converged.all()
    np.testing.assert_allclose(ds.distance_star, gaps.sigma_star + 1.5, rtol=2e-4)


@slow
def test_no_distance_will_do_where_the_rows_miss_the_line():
    sets = [qe.Box(c - 0.1, c + 0.1) for c in (np.eye(N)[0], np.zeros(N))]
    ds = qe.transition(sets=sets, m=2, ensemble="sparse:0.25", trials=12).squeeze()
    for trial in range(12):
        emb, *_ = qe.replay(ds, m=2, trial=trial, sets=sets, distance=1)
        assert np.isinf(ds.distance_star[trial]) == (not emb.phi[:, 0].any())
    assert ds.converged.all() and 0 < np.isinf(ds.distance_star).sum() < 12


BOXES = classes("box", "box")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sets": BOXES[0]}, "a list of two classes or more"),
        ({"sets": BOXES[:1]}, "a list of two classes or more"),
        ({"sets": [BOXES[0], BOXES[0]]}, "the same centre"),
        ({"sets": BOXES, "n": [8, 16]}, "its own n = 8, and not 16"),
        ({"sets": lambda n: BOXES}, "its own n = 8, and not 256"),
        ({"sets": BOXES, "radii": (1, 1)}, "its own radii"),
        ({"sets": BOXES, "sampler": "lazy"}, "only for two balls"),
        ({"sets": [BOXES[0], qe.Hull(np.ones((2, N)), np.zeros(2))]}, "no centre to move"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        qe.transition(**options)
