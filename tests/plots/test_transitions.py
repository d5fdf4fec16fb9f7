import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from relabel import with_settings

import qeclipse_jax as qe
from qeclipse_jax.plots.canvas import rows_axis
from qeclipse_jax.plots.quantiles import crossings
from qeclipse_jax.studies.rare.probability import FailureProbability

GRID = {"n": 16, "m": [2, 8, 20], "sigma": [1, 8], "trials": 20}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def ds():
    return qe.sweep(**GRID)


def words(ax):
    ax.figure.canvas.draw()
    legend = ax.get_legend()
    return " ".join(
        text.get_text() for text in [*ax.texts, *(legend.get_texts() if legend else [])]
    )


def test_axes_are_the_papers(ds):
    for draw in (qe.plots.tau_min, qe.plots.probability):
        ax = plt.subplots()[1]
        assert draw(ds, ax) is ax
        assert ax.get_xlim() == pytest.approx(np.log2([2 / 16, 20 / 16]))
        assert ax.get_ylim() == (0, 3)
    assert words(ax).split() == ["0.25", "0.5", "0.75", "0.9", "0.95"]


@pytest.mark.slow
def test_the_default_contours_are_near_those_of_the_critical_gaps():
    ax = qe.plots.probability(qe.sweep())
    drawn = [line.get_ydata() for line in ax.lines]
    exact = np.log2(qe.transition().contour.sel(delta=1).transpose("level", "m"))
    np.testing.assert_allclose(drawn, exact, atol=0.15)


def test_a_crossing_is_exact_for_a_linear_margin_and_stays_in_its_step():
    sigma = np.array([1.0, 2, 4, 8])
    linear = np.maximum(3 * (sigma - np.array([[0.25], [1.5], [2.5], [5]])), 0)
    estimates = crossings(sigma, linear, threshold=1)
    np.testing.assert_allclose(estimates[:3], np.array([0.25, 1.5, 2.5]) + 1 / 3)
    assert 4 <= estimates[3] <= 8
    assert crossings(sigma, np.array([[0, 0, 0, 0], [5, 5, 5, 5]]), 1).tolist() == [np.inf, 0]
    assert crossings(sigma, np.array([[0, 2, 0, 2]]), 1) is None


def test_a_figure_of_counts_shows_its_grid_points(ds):
    ax = qe.plots.probability(ds.drop_dims("trial"))
    (dots,) = ax.lines
    assert "grid points" in words(ax)
    points = [(m, sigma) for sigma in GRID["sigma"] for m in GRID["m"]]
    np.testing.assert_allclose(2 ** dots.get_xydata() * [[16, 1]], points)


def test_a_transition_has_bands_and_compares_with_a_sweep(ds):
    gaps = qe.transition(n=16, m=GRID["m"], trials=20)
    ax = qe.plots.probability(gaps, theory=True)
    assert "95% interval" in words(ax) and "m^*" in words(ax)
    median = gaps.sel(delta=1, level=0.5)
    np.testing.assert_allclose(ax.lines[3].get_ydata(), np.log2(median.contour), rtol=1e-6)
    bands = [one for one in ax.collections if isinstance(one, PolyCollection)]
    band_heights = bands[3].get_paths()[0].vertices[:, 1]
    ends = np.array([median.contour_low, median.contour_high], float)
    assert np.isin(np.log2(ends), band_heights).all()
    # The 0.95 contour has no upper end, so it is marked, and its band stops there.
    assert bands[0].get_paths()[0].vertices[:, 1].max() == ax.lines[0].get_ydata().max()
    assert "no upper end" in words(ax)
    assert len(qe.plots.probability(gaps.sel(m=8, level=0.5)).lines) == 1

    of_sweep, of_transition = qe.plots.compare([ds, gaps], sigma=8).lines
    np.testing.assert_array_equal(of_sweep.get_ydata(), of_transition.get_ydata())
    for needs_margins in (qe.plots.tau_min, qe.theory.fit):
        with pytest.raises(ValueError, match="this is a transition"):
            needs_margins(gaps)


def test_one_row_is_a_curve(ds):
    row = ds.sel(sigma=8)
    median = qe.plots.tau_min(row, quantile=0.5).lines[0].get_ydata()
    np.testing.assert_allclose(median, np.log2(row.tau.median("trial")), rtol=1e-5)
    shares = qe.plots.probability(ds.sel(m=8)).lines[0].get_ydata()
    np.testing.assert_array_equal(shares, ds.p_bar.sel(m=8, delta=1))


def test_flat_results_say_so():
    zero = qe.sweep(**GRID, radii=(1e6, 0)).isel(m=[0, 1])
    one = qe.sweep(**GRID, radii=(0, 0), delta=1e-6)
    assert "= 0" in words(qe.plots.tau_min(zero))
    assert "= 0" in words(qe.plots.tau_min(zero.isel(m=0, sigma=0)))
    assert "= 0$ everywhere" in words(qe.plots.probability(zero))
    assert "= 1$ everywhere" in words(qe.plots.probability(one))


def test_zero_and_missing_differ(ds):
    assert "not computed" not in words(qe.plots.tau_min(ds))
    holed = ds.where(ds.m < 20)
    assert words(qe.plots.tau_min(holed)).endswith("= 0$ not computed")
    assert "not computed" in words(qe.plots.probability(holed))


def test_bad_choices(ds):
    with pytest.raises(ValueError, match="delta = 3 is not in this sweep"):
        qe.plots.probability(ds, delta=3)
    with pytest.raises(ValueError, match="only counts"):
        qe.plots.tau_min(ds.drop_dims("trial"), quantile=0.5)


def test_overlays_name_their_constants(ds):
    assert "n/\\sigma^2" in words(qe.plots.tau_min(ds, theory=True))
    ax = qe.plots.probability(ds, theory=True)
    assert "m^*" in words(ax) and ax.get_xlim() == pytest.approx(np.log2([2 / 16, 20 / 16]))
    with pytest.raises(ValueError, match="two m and two sigma"):
        qe.plots.probability(ds.sel(m=8), theory=True)


def test_a_comparison_names_what_differs(ds):
    ax = qe.plots.compare([ds, qe.sweep(**GRID, seed=1)], sigma=8)
    assert words(ax) == "seed = 0 seed = 1"
    assert ax.get_title() == "n = 16, σ = 8, δ = 1, τ > δ"
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), ds.p_bar.sel(sigma=8, delta=1))


def test_overlays_are_the_fit_and_name_each_eta(ds):
    fit = qe.theory.fit(ds)
    assert f"m = {fit.K.value:.3g}" in words(qe.plots.tau_min(ds, theory=True))
    legend = words(qe.plots.probability(ds, theory=True))
    assert f"m - {fit.c.value:.3g}" in legend and f"= {fit.C.value:.3g}" in legend
    assert all(f"\\eta = {eta}$" in legend for eta in (0.75, 0.5, 0.25, 0.1, 0.05))


def test_noise_and_classes_are_named_and_get_no_theory(ds):
    noisy = with_settings(ds, noise=0.25)
    crowded = with_settings(ds, classes=5)
    title = qe.plots.probability(noisy).get_title()
    assert "\\delta + 2\\varepsilon" in title and "0.25" in title
    assert "5 classes" in qe.plots.tau_min(crowded).get_title()
    assert words(qe.plots.compare([ds, crowded])) == "2 classes 5 classes"
    assert qe.plots.compare([noisy]).get_title().endswith("τ > δ + 2·noise, noise = 0.25")
    for other in (noisy, crowded):
        with pytest.raises(ValueError, match="the theory"):
            qe.plots.probability(other, theory=True)


def test_a_tail_has_a_curve_for_each_noise():
    known = {"confidence": 0.95, "rel_error": 0.1, "converged": True, "method": "plain trials"}
    known |= {"solves": 1000, "unresolved": 0, "delta": 1.0, "message": "", "kind": "exact"}
    results = [
        FailureProbability(eta, eta / 2, 2 * eta, m=m, noise=noise, **known)
        for m, noise, eta in ((8, 0, 0.1), (16, 0, 0.01), (8, 0.5, 0.3), (16, 0.5, 0.1))
    ]
    ax = qe.plots.tail(results, Figure().subplots())
    assert ax.get_legend_handles_labels()[1] == ["δ = 1", "δ = 1, noise = 0.5"]


@pytest.mark.parametrize("m", [[12, 30], [17, 18], [40, 60], [2, 256]], ids=str)
def test_any_range_of_rows_can_be_read_off_the_axis(m):
    ax = Figure().subplots()
    ax.plot(m, [0, 1])
    rows_axis(ax)
    low, high = ax.get_xlim()
    shown = [tick for tick in ax.get_xticks() if low <= tick <= high]
    assert len(shown) >= 2
    assert all(tick == round(tick) for tick in shown)
