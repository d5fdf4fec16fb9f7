"""Transitions on shared axes. They are made from numbers here, so that nothing is compiled."""

from functools import partial

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import qeclipse_jax as qe
from qeclipse_jax.runs.storage.code import OwnCode
from qeclipse_jax.runs.storage.gaps import to_dataset, with_contours
from qeclipse_jax.runs.storage.series import joined
from qeclipse_jax.runs.storage.settings import settings_for
from qeclipse_jax.runs.tally import transition_tally
from qeclipse_jax.studies.prediction import with_prediction
from qeclipse_jax.trials.describe import describe_transition
from qeclipse_jax.trials.series import Series


def made(n=256, ratio=(1 / 16, 1 / 4, 1 / 2), trials=60, scale=1.0, **options):
    """Its gaps are scale·(1.5/√ratio + 8·normal/√n)."""
    series = Series.of(describe_transition, n=n, ratio=ratio, **options)
    rng = np.random.default_rng(0)
    datasets = []
    for one in series.experiments:
        noise = rng.standard_normal((trials, len(one.m), 1))
        gaps = scale * (
            1.5 * np.sqrt(one.n / np.array(one.m))[None, :, None] + 8 * noise / one.n**0.5
        )
        name = "distance_star" if "sets" in options else "sigma_star"
        entries = {name: gaps, f"{name}_lower": gaps, "steps": 0 * gaps, "converged": gaps == gaps}
        tally = transition_tally(one, range(trials), entries)
        ds = with_contours(to_dataset(settings_for(one, OwnCode.of(one)), tally, "cpu"), [0.5])
        datasets.append(ds if "sets" in options else with_prediction(one, ds))
    return joined(series, datasets)


def axes():
    return Figure().subplots()


def legend(ax):
    ax.figure.draw_without_rendering()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def assert_nothing_is_cropped(ax):
    points = np.concatenate([line.get_xydata() for line in ax.lines])
    for values, (low, high) in zip(points.T, (ax.get_xlim(), ax.get_ylim()), strict=True):
        assert low < np.nanmin(values) and np.nanmax(values) < high


def test_any_transitions_share_axes_and_keep_their_labels():
    runs = [made(scale=100), made(ratio=[1 / 128, 2], scale=0.01)]
    labels = ["_first", r"$\oops$ 50%"]
    ax = qe.plots.contours(runs, axes(), labels=labels, level=0.3)
    assert legend(ax) == [*labels, "95% interval"]
    for line, ds in zip(ax.lines, runs, strict=True):
        contour = np.sort(ds.sigma_star.squeeze("delta"))[:, 17]
        np.testing.assert_allclose(line.get_xydata(), np.log2([ds.ratio, contour]).T)
    assert_nothing_is_cropped(ax)
    assert legend(qe.plots.compare(runs, axes(), labels=labels)) == labels

    overlaid = axes()
    for ds in runs:
        qe.plots.probability(ds, overlaid)
    assert_nothing_is_cropped(overlaid)
    for draw in (qe.plots.contours, qe.plots.compare):
        with pytest.raises(ValueError, match="one for each of the 2, and has 1"):
            draw(runs, axes(), labels="ab")


def test_balls_beside_sets_are_drawn_by_the_distance_of_their_centres():
    balls = made(radii=(1, 0.5))
    sets = made(sets=[qe.Ball(np.ones(256), 1), qe.Ball(np.zeros(256), 1)])
    ax = qe.plots.contours([balls, sets], axes(), level=0.4)
    np.testing.assert_allclose(2 ** ax.lines[0].get_ydata() - 1.5, 2 ** ax.lines[1].get_ydata())
    assert "distance" in ax.get_ylabel()

    ax = qe.plots.compare([balls, sets], axes(), sigma=4)
    of_balls, of_sets = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(of_balls, (balls.sigma_star < 2.5).mean(("trial", "delta")))
    np.testing.assert_allclose(of_sets, (sets.distance_star < 4).mean(("trial", "delta")))
    assert "distance = 4" in ax.get_title() and "σ" not in ax.get_title()
    assert legend(ax)[0] == "radii = (1, 0.5), balls" and "radii" not in legend(ax)[1]


@pytest.mark.parametrize("draw", [partial(qe.plots.contours, level=0.9), qe.plots.compare])
def test_a_transition_with_one_level_selected_is_drawn_like_the_whole(draw):
    ds = made()
    whole, selected = (draw([one], axes()).lines[0] for one in (ds, ds.sel(level=0.5)))
    np.testing.assert_array_equal(whole.get_xydata(), selected.get_xydata())


def test_no_exponent_is_fitted_across_kinds_of_set():
    def of(n, kind):
        return made(n=[n], sets=[kind(np.ones(n)), kind(np.zeros(n))])

    ball = partial(qe.Ball, radius=1)
    runs = [of(16, ball), of(32, lambda center: qe.Box(center, center + 1)), of(64, ball)]
    ds = xr.concat(runs, "n", coords="different", compat="equals")
    with pytest.raises(ValueError, match="differ in their sets"):
        qe.theory.scaling(ds)


def test_the_prediction_is_drawn_where_it_applies():
    ds = made()
    (median,) = ds.contour.sel(ratio=0.25, level=0.5).values
    expected = qe.theory.critical_measurements(n=256, sigma=median, radii=(1, 1), delta=1)
    for draw in (qe.plots.contours, qe.plots.probability):
        ax = draw(ds, axes())
        assert "prediction for a chance of ½" in legend(ax)
        np.testing.assert_allclose(2 ** ax.lines[1].get_xydata()[0], [expected / 256, median])
        assert len(draw(ds.isel(ratio=[0]), axes()).lines) == 1
    assert "m_predicted" not in made(ensemble="signs")


def test_what_has_no_end_is_marked_and_floods_nothing():
    ds = made()
    ax = qe.plots.contours(ds, axes(), level=0.99)
    assert "interval with no upper end" in legend(ax)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == ax.lines[0].get_ydata().max()
    assert ax.get_ylim()[1] < np.log2(ds.sigma_star.max()) + 0.5

    ends = xr.DataArray([np.inf, 1, 0], dims="ratio")
    ax = qe.plots.contours(ds.assign(sigma_star=ds.sigma_star * ends), axes(), level=0.4)
    assert {"no gap was shown to do", "any gap will do"} < set(legend(ax))
    assert ax.get_xlim()[0] < -4 and ax.get_xlim()[1] > -1


def test_several_n_have_a_curve_each_and_their_widths_a_fit():
    ds = made(n=[256, 1024, 4096], ratio=[1 / 16])
    assert legend(qe.plots.contours(ds, axes()))[:3] == ["n = 256", "n = 1,024", "n = 4,096"]
    assert legend(qe.plots.compare([ds], axes(), labels=["a"]))[0] == "a, n = 256"

    fit = qe.theory.scaling(ds).iloc[0]
    ax = qe.plots.widths(ds, axes(), labels=["_a"])
    points, line = ax.lines
    assert points.get_ydata()[-1] == pytest.approx(fit.width)
    assert np.polyfit(*np.log(line.get_xydata()).T, 1)[0] == pytest.approx(fit.width_exponent)
    assert legend(ax)[0].startswith(f"_a, m/n = 0.0625: −{-fit.width_exponent:.2f} [")

    ax = qe.plots.widths(ds.isel(n=[0, 1]), axes())
    assert len(ax.lines) == 1 and "at least 3 values of n" in ax.get_title()
