import json
import math

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import betainc

import qeclipse_jax as qe
from qeclipse_jax.cli.main import run

OPTIMISED = True


def balls(n, sigma, radius=1):
    return qe.Ball((sigma + 2 * radius) * np.eye(1, n)[0], radius), qe.Ball(np.zeros(n), radius)


def beta_law(n, sigma, m):
    return betainc(m / 2, (n - m) / 2, (2 / (sigma + 2)) ** 2)


def agrees(found, truth):
    """Within three standard errors, since the seeds are many."""
    return found.converged and abs(math.log(found.estimate / truth)) < 3 * found.rel_error


@pytest.mark.parametrize(("sigma", "m"), [(16, 14), (16, 33), (1e12, 1)])
def test_balls_follow_the_beta_law(sigma, m):
    found = qe.failure_probability(*balls(256, sigma), m, 0)
    assert agrees(found, beta_law(256, sigma, m)) and found.rel_error <= 0.1
    assert found.method == "importance sampling" and found.solves < 4000
    assert found == qe.failure_probability(*balls(256, sigma), m, 0)


@pytest.mark.slow
def test_intervals_cover_and_are_not_wider_than_needed():
    pair = balls(256, 16)
    truth = beta_law(256, 16, 27)
    runs = [qe.failure_probability(*pair, 27, 0, seed=k, confidence=0.6) for k in range(30)]
    assert 12 <= sum(run.low <= truth <= run.high for run in runs) <= 24


def test_a_common_failure_costs_what_plain_trials_do():
    found = qe.failure_probability(*balls(256, 16), 4, 0)
    truth = beta_law(256, 16, 4)
    assert agrees(found, truth) and found.solves < 1.5 * (1 - truth) / (truth * 0.01)


@pytest.mark.slow
def test_two_points_follow_their_laws():
    pair = balls(1, 1, radius=0)
    assert agrees(qe.failure_probability(*pair, 8, 0.04), math.erf(0.04 / 2**0.5) ** 8)
    share = math.erf(0.5**0.5) - (2 / math.pi) ** 0.5 * (1 - math.exp(-0.5))
    found = qe.failure_probability(*pair, 14, 1, eclipse=True, rel_error=0.2)
    assert agrees(found, share**14) and found.method == "subset simulation"


@pytest.mark.slow
def test_other_sets_ensembles_and_quantisers():
    round_ = [qe.Ellipsoid(ball.center, np.eye(8)) for ball in balls(8, 30)]
    assert agrees(qe.failure_probability(*round_, 4, 0, rel_error=0.2), beta_law(8, 30, 4))
    found = qe.failure_probability(*balls(32, 4), 20, 0, ensemble="orthogonal", rel_error=0.2)
    assert agrees(found, beta_law(32, 4, 20))
    found = qe.failure_probability(*balls(4, 1, 0), 20, 0.5, ensemble="sparse:0.5")
    assert agrees(found, 0.5**20)
    right_angle = qe.Ball([1, 0], 0), qe.Ball([0, 1], 0)
    assert agrees(qe.failure_probability(*right_angle, 20, 1, bits=1, dither=False), 0.5**20)
    # Along an axis, the rows of a circulant matrix hold distinct taps.
    found = qe.failure_probability(*balls(64, 1, 0), 10, 0.5, ensemble="circulant", rel_error=0.2)
    assert agrees(found, math.erf(0.5 / 2**0.5) ** 10)


@pytest.mark.slow
def test_certain_outcomes_end_promptly():
    never, always = (qe.failure_probability(*balls(8, sigma), 8, 0) for sigma in (1, -1))
    assert (never.high, never.solves, always.low, always.solves) == (0, 0, 1, 0)
    coarse = qe.failure_probability(*balls(256, 16), 4, 1e6)
    assert coarse.estimate == coarse.high == 1 > coarse.low > 0.9 and coarse.solves <= 64
    signs = qe.failure_probability(*balls(4, 1, 0), 9, 0.5, ensemble="signs")
    assert signs.low == signs.estimate == 0 < signs.high < 1e-4 and signs.solves < 60_000
    assert not signs.converged and "only an upper bound" in signs.message


@pytest.mark.slow
def test_the_budget_is_kept_and_said():
    found = qe.failure_probability(*balls(256, 16), 27, 0, rel_error=0.001, max_solves=3000)
    assert found.solves <= 3000 and not found.converged and "budget" in found.message
    assert 0 < found.low < found.high < 1e-8

    def own(key, m, n):
        return jax.random.normal(key, (m, n))

    found = qe.failure_probability(*balls(8, 100), 6, 0, ensemble=own, max_solves=500)
    assert found.low == 0 < found.high < 0.01 and "Only plain trials" in found.message


@pytest.mark.slow
def test_undecided_trials_widen_the_interval():
    idle, full = (
        qe.failure_probability(*balls(32, 4), 12, 4, eclipse=True, effort=e) for e in (0, 1)
    )
    assert idle.unresolved > 0 and "unresolved" in idle.message
    assert idle.low < full.low / 2 and idle.high > full.estimate


@pytest.mark.slow
def test_sizing_at_one_in_a_billion(capsys):
    exact = qe.theory.linear_measurements(n=256, sigma=16, radii=(1, 1), eta=1e-9)
    assert run(["size", "--sigma=16", "--delta=0", "--eta=1e-9", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["simulated"]
    assert exact <= found["m"] <= exact + 1 and found["kind"] == "approximate"
    assert "approximate" in found["guarantee"]
    assert qe.min_measurements(*balls(256, 16), 0, 1e-9, max_m=exact - 2).m is None

    delta = qe.max_resolution(*balls(1, 1, radius=0), 6, 1e-9).delta
    assert 0.5e-9 < math.erf(delta / 2**0.5) ** 6 <= 1e-9
    assert qe.max_resolution(*balls(256, 16), exact - 3, 1e-9).delta is None


def test_the_tail_is_drawn_beside_the_theory():
    results = [qe.failure_probability(*balls(256, 16), m, d) for m in (12, 30) for d in (0, 1)]
    ax = qe.plots.tail(results, Figure().subplots(), n=256, sigma=16)
    labels = {text.get_text() for text in ax.get_legend().get_texts()}
    assert labels == {"δ = 0", "δ = 1", "exact, at δ = 0", "Proposition 1's shape"}
    assert ax.get_ylim()[0] < results[2].low


@pytest.mark.parametrize(
    "change", [{"rel_error": 0}, {"m": 0}, {"delta": -1}, {"max_solves": 0}, {"confidence": 1}]
)
def test_refusals(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        qe.failure_probability(*balls(4, 1), **{"m": 2, "delta": 1} | change)
