"""The exponent of a transition's width, on known laws, and the prediction for any sets."""

import numpy as np
import pytest
import xarray as xr
from shapes import Cube

import qeclipse_jax as qe
from qeclipse_jax.theory.exponents import BadFit
from qeclipse_jax.trials.moving import at_distance

N = np.array([64, 256, 1024])


def with_widths(scales, trials=100, seed=0, n=N):
    """A transition whose gaps at each n are normal, with that scale."""
    noise = np.random.default_rng(seed).standard_normal((len(n), trials))
    gaps = ("n", "trial"), 9 + np.asarray(scales)[:, None] * noise
    variables = {"sigma_star": gaps, "sigma_star_lower": gaps, "contour": 0.0}
    return xr.Dataset(variables, {"n": n, "ratio": 0.25, "delta": 1.0})


@pytest.mark.filterwarnings("ignore::qeclipse_jax.theory.exponents.BadFit")
def test_the_interval_covers_a_known_exponent():
    fits = [qe.theory.scaling(with_widths(N**-0.3, seed=k), resamples=200) for k in range(100)]
    rows = [fit.iloc[0] for fit in fits]
    assert sum(row.width_exponent_low <= -0.3 <= row.width_exponent_high for row in rows) >= 92
    assert np.mean([row.width_exponent for row in rows]) == pytest.approx(-0.3, abs=0.02)
    assert np.mean([row.width_exponent_high - row.width_exponent_low for row in rows]) < 0.3
    assert sum(row.fits for row in rows) >= 97


def test_the_median_and_the_width_are_those_of_the_largest_n():
    ds = with_widths(N**-0.5, trials=101)
    (row,) = qe.theory.scaling(ds.isel(n=[2, 0, 1])).itertuples()
    first, median, third = np.sort(ds.sigma_star[-1])[[25, 50, 75]]
    assert (row.ratio, row.delta, row.median) == (0.25, 1, median)
    assert row.width == pytest.approx(third - first)


def test_a_law_that_bends_is_said_to_fit_badly():
    with pytest.warns(BadFit, match="ratio = 0.25 and delta = 1, a power law fits"):
        assert not qe.theory.scaling(with_widths([1, 0.3, 1])).fits.item()


def test_wide_brackets_only_widen_the_interval():
    ds = with_widths(N**-0.5)
    exact = qe.theory.scaling(ds).iloc[0]
    wide = qe.theory.scaling(ds.assign(sigma_star_lower=ds.sigma_star - 0.02)).iloc[0]
    assert wide.width_exponent_low < exact.width_exponent_low - 0.1
    assert wide.width_exponent_high > exact.width_exponent_high + 0.1
    unknown = qe.theory.scaling(ds.assign(sigma_star_lower=0 * ds.sigma_star)).iloc[0]
    assert (unknown.width_exponent_low, unknown.width_exponent_high) == (-np.inf, np.inf)


def test_infinite_gaps_matter_only_where_they_reach_a_quartile():
    ds = with_widths(N**-0.5)
    few = ds.where(ds.sigma_star < ds.sigma_star.quantile(0.98, "trial"), np.inf)
    assert qe.theory.scaling(few).width_exponent.item() == qe.theory.scaling(ds).width_exponent[0]
    for lost in (np.inf, np.nan):
        with pytest.warns(BadFit, match="there is no exponent"):
            row = qe.theory.scaling(ds.where(ds.trial < 50, lost)).iloc[0]
        assert np.isnan(row.width_exponent) and not row.fits


def test_too_little_to_fit_is_refused():
    ds = with_widths(N**-0.5)
    for part, cause in [
        (ds.isel(n=[0, 1]), "3 values of n, and this has 2"),
        (ds.isel(n=0), "3 values of n, and this has 1"),
        (ds.isel(trial=slice(49)), "50 trials at each n, and this has 49"),
        (ds.rename(contour="p_bar"), "this is a sweep"),
    ]:
        with pytest.raises(ValueError, match=cause):
            qe.theory.scaling(part)


def two_balls(sigma, n=128, radii=(1.0, 0.5), origin=0.0, unit=1.0):
    line = np.full(n, (sigma + sum(radii)) / n**0.5)
    return [
        qe.Ball(unit * (origin + k * line), unit * r) for k, r in zip((1, 0), radii, strict=True)
    ]


@pytest.mark.parametrize("sigma", [0.05, 1, 30])
@pytest.mark.parametrize("placed", [{}, {"origin": 1e6}, {"unit": 1e-30}], ids=str)
def test_the_prediction_for_balls_is_the_closed_form(sigma, placed):
    delta = np.array([0, 0.3, 1, 3])
    closed = {"n": 128, "sigma": sigma, "radii": (1, 0.5), "delta": delta}
    sets = {"sets": two_balls(sigma, **placed), "delta": delta * placed.get("unit", 1)}
    expected = qe.theory.critical_measurements(**closed)
    np.testing.assert_allclose(qe.theory.critical_measurements(**sets), expected, rtol=2e-3)
    assert (qe.theory.critical_applies(**sets) >= qe.theory.critical_applies(**closed)).all()


def test_the_prediction_for_sets_that_meet_and_for_points():
    for sigma in (-0.5, -1.5):
        sets = {"sets": two_balls(sigma), "delta": [0, 1]}
        assert np.isinf(qe.theory.critical_measurements(**sets)).all()
        assert not qe.theory.critical_applies(**sets).any()
    assert qe.theory.critical_measurements(sets=two_balls(1, radii=(0.0, 0.0)), delta=1) == 0
    for options, cause in [
        ({"sets": two_balls(1) * 2}, "two convex sets"),
        ({"sets": two_balls(1), "n": 128}, "cannot go with n"),
        ({"n": 128, "sigma": 1}, "radii is missing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            qe.theory.critical_measurements(**options, delta=1)


@pytest.mark.slow
def test_the_prediction_does_not_depend_on_how_a_set_is_written():
    center = np.linspace(0, 1, 128)
    boxes = [qe.Box(c - 0.1, c + 0.1) for c in (center, 0 * center)]
    expected = qe.theory.critical_measurements(sets=boxes, delta=1)
    own = qe.theory.critical_measurements(sets=[Cube(center, 0.1), boxes[1]], delta=1)
    assert own == pytest.approx(expected, rel=0.01)


@pytest.mark.slow
def test_a_transition_holds_a_prediction_that_is_near_its_rows():
    center = np.linspace(-1, 1, 128)
    sets = [qe.SparseBall(center, 1.0, 8.0), qe.Box(0 * center - 0.05, 0 * center + 0.05)]
    ds = qe.transition(sets=sets, m=[8, 64], delta=0.5, noise=0.25, trials=100).squeeze()
    assert np.isnan(ds.m_predicted[0]) and ds.m_predicted[1] == pytest.approx(64, rel=0.1)
    moved = at_distance(sets, ds.contour.sel(m=64, level=0.5).item())
    rows = qe.theory.critical_measurements(sets=moved, delta=1)
    assert rows == pytest.approx(ds.m_predicted[1].item(), rel=1e-3)
