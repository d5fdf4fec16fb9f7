"""No answer claims more confidence than its method has earned."""

import json
import math
import time

import jax
import numpy as np
import pytest

import qeclipse_jax as qe
from qeclipse_jax._core import progress
from qeclipse_jax._core.checks import IgnoredSetting
from qeclipse_jax.cli.main import run
from qeclipse_jax.sensors.ensembles import ENSEMBLES
from qeclipse_jax.studies.blocks import Blocks
from qeclipse_jax.studies.rare import selection, subset
from qeclipse_jax.studies.rare.estimation import Estimate

OPTIMISED = True
WITHIN = math.erf(0.5**0.5)  # the chance that a standard normal number is within 1 of zero


def two(difference):
    difference = np.asarray(difference, float)
    return qe.Ball(difference, 0), qe.Ball(0 * difference, 0)


@pytest.mark.slow
def test_an_atom_that_chains_miss_is_inside_the_bound(capsys):
    """All 19 signs agree with chance 2⁻¹⁸, and every row is then one normal number."""
    atom = 2**-18 * math.erf(1 / 38**0.5)
    found = qe.failure_probability(
        *two(np.ones(19)), 12, 1.0, ensemble="circulant", seed=1, max_solves=150_000
    )
    assert found.low == 0 and found.estimate < atom < found.high and found.kind == "estimate"
    assert "with no confidence" in found.message and "20,000 plain trials" in found.message
    assert "share their randomness" in capsys.readouterr().err


def test_sizing_says_at_once_what_it_cannot_show():
    found = qe.min_measurements(*two(np.ones(19)), 1.0, 1e-7, ensemble="circulant", max_m=16)
    assert found.m is None and found.trials == 0 and "3e+07 plain trials" in found.message
    assert qe.max_resolution(*two(np.ones(19)), 16, 1e-7, ensemble="circulant").delta is None


@pytest.mark.slow
def test_two_spikes_under_hadamard_rows():
    """Half of the 32 rows miss the spikes, whatever the signs."""
    pair = two(np.r_[1, 1, np.zeros(30)])
    truth = math.comb(16, 14) / math.comb(32, 14)
    found = qe.failure_probability(*pair, 14, 1.0, ensemble="hadamard", max_solves=200_000)
    assert found.low <= truth <= found.high and truth / 10 < found.estimate < 10 * truth


@pytest.mark.slow
def test_blocks_bound_two_points_closely():
    found = qe.failure_probability(*two([1]), 60, 1.0, max_solves=40_000)
    assert found.kind == "estimate" and "independent blocks" in found.message
    assert WITHIN**60 < found.high < 4 * WITHIN**60


@pytest.mark.slow
def test_sizing_takes_an_estimate_only_when_asked():
    pair = two([1, 0])
    law = {"ensemble": "sparse:0.5"}  # a row misses with chance ½
    sure = qe.min_measurements(*pair, 0.5, 1e-7, **law)
    assert sure.kind == "exact" and sure.confidence == 0.95 and 24 <= sure.m <= 28
    assert "2 independent blocks" in sure.message and "accept_estimate" in sure.message
    guess = qe.min_measurements(*pair, 0.5, 1e-7, **law, accept_estimate=True)
    assert guess.kind == "estimate" and guess.confidence is None and 24 <= guess.m <= 26
    assert "no confidence" in guess.message and "at confidence" not in guess.message

    delta = qe.max_resolution(*two([1]), 6, 1e-7, ensemble="circulant").delta  # six 1 x 1 blocks
    assert 1e-8 < math.erf(delta / 2**0.5) ** 6 <= 1e-7


@pytest.mark.slow
def test_the_command_gives_no_guarantee_for_an_estimate(capsys):
    line = ["size", "--n=2", "--sigma=1", "--radii=0,0", "--delta=0.5", "--eta=1e-7", "--json"]
    assert run([*line, "--ensemble=sparse:0.5", "--direction=axis", "--accept-estimate"]) == 0
    found = json.loads(capsys.readouterr().out)["simulated"]
    assert found["m"] >= 24 and found["guarantee"] is None and found["kind"] == "estimate"


def test_an_estimate_that_plain_trials_contradict_is_set_aside(monkeypatch):
    wrong = Estimate(1e-12, 0, 2e-12, 0.01, subset.METHOD, kind="estimate")
    monkeypatch.setattr(subset.SubsetSimulation, "estimates", lambda _: iter([wrong]))
    monkeypatch.setattr(selection, "_BOUND_BELOW", 0.04)
    monkeypatch.setattr(Blocks, "of", lambda _: Blocks(None))
    found = qe.failure_probability(*two([1, 0]), 9, 0.5, ensemble="sparse:0.5")
    assert found.low < 2**-9 < found.high and found.kind == "exact" and "set aside" in found.message


def test_given_trials_are_all_plain():
    found = qe.failure_probability(*two([1, 0]), 9, 0.5, ensemble="sparse:0.5", trials=5000)
    assert (found.solves, found.kind, found.method) == (5000, "exact", "plain trials")
    assert 0 < found.low < 2**-9 < found.high


@pytest.mark.parametrize("period", [1, 3, 8])
def test_blocks_fit_in_the_rows(period):
    blocks = Blocks(period)
    for m in range(1, 40):
        for count in (1, 2, 5):
            size = blocks.largest_size(m, count)
            starts = [
                range(0, m - own + 1, period * -(-own // period)) for own in (size or 1, size + 1)
            ]
            assert (len(starts[0]) >= count) == (size > 0) and len(starts[1]) < count
    assert Blocks(None).largest_size(9, 1) == 9 and Blocks(None).largest_size(9, 2) == 0


@pytest.mark.parametrize("name", ENSEMBLES)
@pytest.mark.slow
def test_an_ensembles_blocks_are_independent_and_alike(name):
    """By the chance that one image is small in the first block, in the second, and in both."""
    law = ENSEMBLES[name]() if name != "sparse" else ENSEMBLES[name](0.5)
    period = law.block_rows(3)
    x = np.array([1.0, 1.0, 0.5], "f4")
    keys = jax.random.split(jax.random.key(0), 20_000)
    images = jax.vmap(lambda key: qe.draw_embedding(key, 2 * period, 3, 1.0, law).phi @ x)(keys)
    first, second = (np.abs(images[:, row]) < 1 for row in (0, period))
    assert 0.2 < first.mean() < 0.8 and abs(first.mean() - second.mean()) < 0.02
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.03


def test_an_eta_past_the_limit_is_refused(capsys):
    assert run(["size", "--sigma=4", "--eta=1e-300"]) == 2
    assert "at least 1e-30" in capsys.readouterr().err


def test_long_work_is_announced_once(monkeypatch, capsys):
    clock = iter(range(100))
    monkeypatch.setattr(time, "perf_counter", lambda: next(clock))
    for total, show in ((50, True), (600, False), (600, True)):
        with progress.progress_bar("solves", total, show, announce="solves") as bar:
            bar(1)
            bar(1)
    assert capsys.readouterr().err == "note: this may take about 10 min, for up to 600 solves\n"


OVERLAPPING = two([0.0])
CALLS = {
    "min_measurements": lambda **own: qe.min_measurements(*OVERLAPPING, **{"delta": 1} | own),
    "failure_probability": lambda **own: qe.failure_probability(
        *OVERLAPPING, 1, **{"delta": 1} | own
    ),
    "min_bits": lambda **own: qe.min_bits(*OVERLAPPING, **own),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    "change",
    [
        {"dither": "none"},
        {"progress": "no"},
        {"device": "cuda"},
        {"confidence": [0.9]},
        {"effort": [1]},
    ],
    ids=str,
)
def test_values_that_would_be_misread_are_refused(call, change):
    with pytest.raises(ValueError, match=next(iter(change))):
        CALLS[call](**change)
    CALLS[call](dither=0, progress=np.False_)


@pytest.mark.parametrize(
    ("call", "change"),
    [
        ("min_measurements", {"effort": 5}),
        ("min_measurements", {"eclipse": True, "delta": 0}),
        ("failure_probability", {"dither": False, "delta": 0}),
        ("failure_probability", {"max_solves": 10, "trials": 100}),
    ],
    ids=str,
)
def test_settings_with_no_effect_get_a_warning(call, change):
    with pytest.warns(IgnoredSetting, match=next(iter(change))) as caught:
        CALLS[call](**change)
    assert caught[0].filename == __file__


@pytest.mark.slow
def test_a_thin_slab_is_not_left_to_importance_sampling():
    """In the plane, P[τ <= δ] is close to 0.952·δ for these balls and two rows."""
    pair = qe.Ball([0.5, 0], 0.25), qe.Ball([-0.5, 0], 0.25)
    for seed in range(5):
        found = qe.failure_probability(*pair, 2, 1e-4, seed=seed, max_solves=5000)
        assert found.kind != "approximate" and found.low < 9.5e-5 < found.high


def test_a_margin_below_the_tolerance_gives_no_lower_bound():
    """Two rows almost surely keep any disjoint classes of the plane apart."""
    pair = qe.Ball([2 + 1e-5, 0], 1), qe.Ball([0, 0], 1)
    found = qe.failure_probability(*pair, 2, 0, ensemble="circulant", trials=200)
    assert found.low == 0 < found.estimate and "no lower bound" in found.message
