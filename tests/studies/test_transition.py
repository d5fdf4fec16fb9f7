"""Each trial's critical gap, against sweeps, exact laws and rational arithmetic."""

from fractions import Fraction

import jax
import numpy as np
import pytest
import xarray as xr
from exact import rational, root
from oracles import conic_margin
from scipy.special import erf, erfinv
from scipy.stats import binom, kstest

import qeclipse_jax as qe
from qeclipse_jax.runs.confidence import quantile_interval, quantile_rank
from qeclipse_jax.runs.storage.gaps import with_contours

OPTIMISED = True
SMALL = {"n": 16, "m": [2, 8, 40], "delta": [0.25, 2], "trials": 60, "seed": 3}
slow = pytest.mark.slow


def uniform(key, m, n):
    return jax.random.uniform(key, (m, n), minval=-(3**0.5), maxval=3**0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"noise": 0.1},
        pytest.param({"vectorize": True}, marks=slow),
        pytest.param({"dtype": "float64", "radii": (0.1, 3)}, marks=slow),
        pytest.param({"sampler": "reduced", "n": 10**6, "radii": (0.01, 0)}, marks=slow),
        pytest.param({"ensemble": "hadamard", "direction": "flat"}, marks=slow),
        pytest.param({"ensemble": "sparse", "direction": "axis"}, marks=slow),
        pytest.param({"ensemble": "signs", "direction": "flat"}, marks=slow),
        pytest.param({"ensemble": uniform}, marks=slow),
        pytest.param({"n": 256, "m": range(2, 257, 2), "trials": 4}, marks=slow),
    ],
    ids=lambda options: "-".join(options),
)
def test_it_agrees_with_a_sweep_trial_by_trial(options):
    gaps = qe.transition(**SMALL | options)
    ds = qe.sweep(**SMALL | options, sigma=np.geomspace(0.1, 100, 25))
    threshold = ds.delta + 2 * options.get("noise", 0)
    assert gaps.converged.all() and (gaps.sigma_star_lower <= gaps.sigma_star).all()
    assert not ((ds.sigma > gaps.sigma_star) & (ds.upper <= threshold)).any()
    assert not ((ds.sigma < gaps.sigma_star_lower) & (ds.lower > threshold)).any()
    assert ((ds.sigma > gaps.sigma_star) == (ds.tau > threshold)).mean() > 0.999
    assert 0.1 < (ds.tau > threshold).mean() < 0.9


def test_the_replayed_balls_are_at_the_threshold():
    gaps = qe.transition(**SMALL, noise=0.1)
    for m in SMALL["m"]:
        entry = {"m": m, "delta": 2, "trial": 5}
        emb, a, b = qe.replay(gaps, **entry)
        assert 2.2 < conic_margin(emb.phi, a.center - b.center, 2) < 2.21
        emb, a, b = qe.replay(gaps, **entry, sigma=gaps.sigma_star_lower.sel(entry).item())
        assert 2.19 < conic_margin(emb.phi, a.center - b.center, 2) < 2.2 + 1e-8


@pytest.mark.parametrize("radius", [0, 0.3])
def test_one_row_in_exact_arithmetic(radius):
    """σ* = (δ + r‖φ‖)/|φᵀu| − r. The δ and the noise are not numbers that float32 holds."""
    options = {"n": 8, "m": 1, "radii": (radius, 0), "delta": 1.1, "noise": 0.3, "tol": 1e-9}
    gaps = qe.transition(**options, trials=200, direction="axis").squeeze()
    threshold = Fraction(1.1) + 2 * Fraction(0.3)
    for trial in range(200):
        emb, a, _ = qe.replay(gaps, m=1, trial=trial)
        row, r = rational(emb.phi[0]), Fraction(float(a.radius))
        low, high = ((threshold + r * length) / abs(row[0]) - r for length in root(row @ row))
        assert Fraction(gaps.sigma_star_lower[trial].item()) <= low
        assert high <= Fraction(gaps.sigma_star[trial].item()) < high * (1 + Fraction(1, 10**5))


def test_two_points_follow_their_exact_law():
    """P[σ* < σ] = 1 − erf(δ/(σ√2))^m."""
    gaps = qe.transition(**SMALL | {"trials": 4000, "radii": (0, 0)}, noise=0.1)
    threshold = gaps.delta + 0.2
    shares = 1 - erf(threshold / (gaps.sigma_star * 2**0.5)) ** gaps.m
    for m in SMALL["m"]:
        assert kstest(shares.sel(m=m, delta=2), "uniform").pvalue > 0.01

    true_contour = threshold / (2**0.5 * erfinv((1 - gaps.level) ** (1 / gaps.m)))
    assert abs(gaps.contour / true_contour - 1).max() < 0.1

    # The intervals of one run rise and fall together, so their coverage needs many runs.
    runs = [gaps.isel(trial=slice(start, start + 40)) for start in range(0, 4000, 40)]
    runs = xr.concat(
        [with_contours(run, gaps.level.values).drop_dims("trial") for run in runs], "run"
    )
    covers = (runs.contour_low <= true_contour) & (true_contour <= runs.contour_high)
    assert 0.95 < covers.mean() < 0.99


@pytest.mark.parametrize("trials", [1, 5, 6, 71, 72, 128, 10**6])
@pytest.mark.parametrize("level", [0.01, 0.25, 0.5, 0.55, 0.95])
def test_an_interval_is_the_narrowest_that_leaves_each_tail_its_share(level, trials):
    low, high = quantile_interval(level, trials, 0.95)
    below = binom(trials, level)  # the trials that lie below the true quantile
    assert below.cdf(low - 1) <= 0.025 < below.cdf(low)
    assert below.sf(high - 1) <= 0.025 < below.sf(high - 2)
    rank = quantile_rank(level, trials)
    assert rank - 1 < Fraction(str(level)) * trials <= rank and low <= rank <= high


def test_a_level_that_the_trials_cannot_bound_has_an_infinite_end():
    gaps = qe.transition(**SMALL, noise=0.1, levels=[0.95, 0.5, 0.01])
    assert gaps.level.values.tolist() == [0.01, 0.5, 0.95]
    assert (np.isposinf(gaps.contour_high) == (gaps.level == 0.95)).all()
    assert (np.isneginf(gaps.contour_low) == (gaps.level == 0.01)).all()
    assert ((gaps.sigma_star <= gaps.contour).mean("trial") >= gaps.level).all()
    assert ((gaps.sigma_star < gaps.contour).mean("trial") < gaps.level).all()


def test_a_solve_that_is_cut_short_only_widens_the_intervals():
    whole = qe.transition(**SMALL, noise=0.1)
    cut = qe.transition(**SMALL, noise=0.1, max_steps=1)
    assert cut.count_unconverged.sum() > 100
    assert (cut.sigma_star_lower <= whole.sigma_star).all()
    assert (whole.sigma_star_lower <= cut.sigma_star).all()
    assert (cut.contour_low <= whole.contour_low * 1.001).where(whole.contour_low > 0, True).all()


def test_it_resumes_shards_and_loads(tmp_path):
    options = SMALL | {"noise": 0.1, "out": tmp_path}
    whole = qe.transition(**options | {"out": None})
    qe.transition(**options | {"trials": 10})
    share = qe.transition(**options, shard=(1, 2))
    assert share.trial.values.tolist() == list(range(35, 60))
    xr.testing.assert_equal(qe.transition(**options), whole)
    xr.testing.assert_identical(qe.load(tmp_path), whole)

    medians = qe.transition(**options, levels=0.5)
    xr.testing.assert_equal(medians, whole.sel(level=[0.5]))
    xr.testing.assert_identical(qe.load(tmp_path), medians)
    assert len((tmp_path / "summary.csv").read_text().splitlines()) == 1 + 3 * 2

    with pytest.raises(ValueError, match=r"holds another transition: noise is 0\.1 there"):
        qe.transition(**options | {"noise": 0.2})
    with pytest.raises(ValueError, match="holds a transition; choose another folder"):
        qe.sweep(**options)
    qe.transition(**options | {"noise": 0.2}, overwrite=True)
    assert qe.load(tmp_path).attrs["noise"] == 0.2


def test_noise_alone_is_a_threshold():
    noisy = qe.transition(**SMALL | {"delta": [0, 1]}, noise=0.125)
    other = qe.transition(**SMALL | {"delta": [0.05, 1]}, noise=0.1)
    np.testing.assert_allclose(noisy.sigma_star[:, 0], other.sigma_star[:, 0], rtol=1e-5)
    assert qe.replay(noisy, m=8, trial=0)[0].phi.shape == (8, 16)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"delta": [0, 1]}, "linear_probability"),
        ({"delta": -1}, "delta must be finite"),
        ({"levels": [0.5, 1]}, "levels must lie strictly between 0 and 1"),
        ({"levels": []}, "levels needs at least one"),
        ({"method": "interior"}, "cannot find a critical gap"),
        ({"direction": [1, 2]}, "direction has 2 entries, but n is 256"),
        ({"trials": 10**8}, "split the values of m or delta"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ValueError, match=cause):
        qe.transition(**options)


def test_a_threshold_too_small_for_float32_still_converges():
    ds = qe.transition(n=64, m=[4, 32], delta=1e-6)
    exact = qe.transition(n=64, m=[4, 32], delta=1e-6, dtype="float64")
    assert ds.converged.all() and ds.sigma_star.dtype == "float32"
    assert (ds.sigma_star_lower <= exact.sigma_star).all()
    np.testing.assert_allclose(ds.contour_low, exact.contour_low, rtol=1e-3)
