import math

import numpy as np
import pytest
from scipy import stats

import qeclipse_jax as qe
from qeclipse_jax.runs.confidence import BinomialTest
from qeclipse_jax.studies.sizing.fixed_sequence import FailureCounts, last_passing
from qeclipse_jax.studies.sizing.requirement import Requirement

OPTIMISED = True


def balls(n, sigma):
    return qe.Ball(np.r_[sigma + 2, np.zeros(n - 1)], 1), qe.Ball(np.zeros(n), 1)


@pytest.mark.parametrize(("sigma", "exact"), [(4, 42), (16, 9)])
def test_covers_the_exact_linear_answer(sigma, exact):
    found = [qe.min_measurements(*balls(256, sigma), delta=0, seed=k) for k in range(40)]
    rows = np.array([answer.m for answer in found])
    assert (rows >= exact).mean() >= 0.95
    assert abs(np.median(rows) - exact) <= max(0.1 * exact, 2)
    assert all(answer.estimate <= answer.m for answer in found)


@pytest.mark.parametrize(("eta", "confidence"), [(0.05, 0.95), (0.5, 0.8), (0.001, 0.99)])
def test_order_statistic_has_its_confidence(eta, confidence):
    test = BinomialTest.of(eta, confidence)
    trials = len(test.trials)
    allowed = test.allowed_failures
    chances = [
        math.comb(trials, k) * eta**k * (1 - eta) ** (trials - k) for k in range(allowed + 2)
    ]
    assert sum(chances[:-1]) <= 1 - confidence < sum(chances)


@pytest.mark.slow
def test_more_rows_than_columns_agree_with_a_sweep():
    m = qe.min_measurements(*balls(8, 1), 1.5, 0.2).m
    shares = qe.sweep(n=8, m=[int(0.7 * m), m], sigma=1, delta=1.5, trials=2000, seed=9).p_bar
    assert m > 8 and shares[0] < 0.8 < shares[1]


@pytest.mark.slow
def test_the_true_eclipse_needs_fewer_rows():
    pair = balls(32, 16)
    options = {"eta": 0.2}
    linear, margin = (qe.min_measurements(*pair, delta=delta, **options).m for delta in (0, 32))
    true = qe.min_measurements(*pair, delta=32, eclipse=True, **options).m
    idle = qe.min_measurements(*pair, delta=32, eclipse=True, effort=0, **options)
    assert linear < true < margin / 2 and true <= idle.m and idle.unresolved > 0


@pytest.mark.slow
def test_critical_is_near_the_median():
    median = qe.min_measurements(*balls(256, 2), delta=1, eta=0.5, trials=1000).estimate
    predicted = qe.theory.critical_measurements(n=256, sigma=2, radii=(1, 1), delta=1)
    assert predicted == pytest.approx(median, rel=0.05)


@pytest.mark.slow
def test_no_answer_is_said():
    capped = qe.min_measurements(*balls(256, 4), delta=1, max_m=20)
    assert capped.m is None and capped.estimate is None and "max_m = 20" in capped.message
    assert "no embedding can" in qe.min_measurements(*balls(8, -1), delta=1).message
    assert qe.max_resolution(*balls(256, 4), m=10).delta is None
    with pytest.raises(ValueError, match="too small to simulate"):
        qe.min_measurements(*balls(8, 1), delta=1, eta=1e-9, trials=10**6)
    with pytest.raises(ValueError, match="trials must be at least 59"):
        qe.min_measurements(*balls(8, 1), delta=1, trials=58)


def test_max_resolution_is_the_converse():
    pair = balls(256, 4)
    answer = qe.max_resolution(*pair, 60)
    assert 0 < answer.delta <= answer.estimate
    assert qe.min_measurements(*pair, delta=0.999 * answer.delta).m <= 60
    assert qe.min_measurements(*pair, delta=1.001 * answer.delta).m > 60


class Ternary(qe.quantisers.Quantiser):
    def edges(self):
        return [-0.25, 1.0]


class Parity(qe.quantisers.Quantiser):
    def period(self):
        return 2


def ternary_row_fails(delta):
    """The points 1 and 0 share a code, with no dither, if their one row g is in the middle cell."""
    return stats.norm.cdf(delta) - stats.norm.cdf(-0.25 * delta)


POINTS = qe.Ball([1.0], 0), qe.Ball([0.0], 0)


@pytest.mark.slow
def test_sizing_with_an_outside_quantiser():
    sensor = {"quantiser": Ternary(), "dither": False}
    # Five rows fail with chance 0.134 and six with 0.089, which so many trials tell from η.
    m = qe.min_measurements(*POINTS, 2.0, eta=0.12, trials=4000, **sensor).m
    assert ternary_row_fails(2.0) ** m < 0.12 < ternary_row_fails(2.0) ** (m - 1)
    delta = qe.max_resolution(*POINTS, 3, eta=0.1, **sensor).delta
    assert 0.04 < ternary_row_fails(delta) ** 3 < 0.1


@pytest.mark.slow
def test_a_large_margin_does_not_separate_periodic_codes():
    """Nearly every margin exceeds so fine a δ, and yet a row's parities agree half the time."""
    found = qe.failure_probability(*POINTS, 6, 0.01, quantiser=Parity())
    assert found.low < 0.5**6 < found.high < 2 * found.low
    assert found.method == "plain trials" and "a shared signature" in found.message


@pytest.mark.parametrize("quantiser", [Ternary(), Parity()], ids=repr)
def test_only_the_papers_quantiser_has_a_linear_limit(quantiser):
    with pytest.raises(ValueError, match="delta must be finite and positive"):
        qe.min_measurements(*POINTS, 0, quantiser=quantiser)
    with pytest.raises(ValueError, match="delta must be finite and positive"):
        qe.failure_probability(*POINTS, 1, 0, quantiser=quantiser)


def test_a_pilot_run_stops_where_its_trials_stay_undecided():
    """Here δ = 4 is best but not clearly safe, and nothing below 2 can be decided."""
    asked = []

    def count_failures(deltas, trials):
        asked.extend(deltas)
        undecided = np.where(deltas < 2, len(trials), 0)
        failed = np.select([deltas < 2, deltas <= 4], [len(trials), len(trials) // 40], len(trials))
        return FailureCounts(failed, undecided)

    test = Requirement.checked(0.05, 0.95, None).binomial_test()
    coarse_to_fine = (np.array([2.0**power]) for power in range(4, -12, -1))
    found = last_passing(coarse_to_fine, count_failures, test, stop_when_undecided=True)
    assert found.value == 4 and min(asked) == 1
