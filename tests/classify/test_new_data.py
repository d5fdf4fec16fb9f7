"""What a certificate says of new points and of each class, and whether its advice is true."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom
from sklearn.datasets import load_breast_cancer, load_iris

import qeclipse_jax as qe
from qeclipse_jax.classify.holdout import lower_bound_by_groups, lower_bound_by_rows

RNG = np.random.default_rng(0)
Y = np.arange(600) % 3
X = RNG.standard_normal((600, 3)) + 2.5 * np.eye(3)[Y]
GROUPS = np.sqrt(np.arange(600)).astype(int)  # 25 of them, of 1 to 47 rows
FIT = {"bits": 3, "outliers": 0.2}


def test_the_figures_on_held_out_rows():
    cert = qe.certify(X, Y, **FIT, holdout=0.25)
    held = cert.holdout
    is_right = cert.predict(cert.encode(X[held.rows])) == Y[held.rows]
    assert held.accuracy <= held.predict_accuracy == is_right.mean() < 1
    assert held.recall.tolist() == [is_right[Y[held.rows] == own].mean() for own in range(3)]
    assert binom.sf(is_right.sum() - 1, 150, held.low) == pytest.approx(0.05)
    assert cert.verify(X, Y)
    for name in ("predict_accuracy", "low", "recall"):
        altered = replace(held, **{name: getattr(held, name) + 1e-3})
        assert not replace(cert, holdout=altered).verify(X, Y), name


def test_whole_groups_are_held_out_and_each_counts_once():
    cert = qe.certify(X, Y, **FIT, holdout=0.2, groups=GROUPS)
    held = cert.holdout
    names = np.unique(GROUPS[held.rows])
    assert len(names) == 5 and np.flatnonzero(np.isin(GROUPS, names)).tolist() == held.rows.tolist()
    is_right = cert.predict(cert.encode(X)) == Y
    by_group = np.array([is_right[name == GROUPS].mean() for name in names])
    assert held.group_accuracy == pytest.approx(by_group.mean())
    # Five perfect groups are still what an accuracy of 0.55 gives, once in twenty times.
    assert 0.35 < held.low == lower_bound_by_groups(by_group) < 0.05 ** (1 / 5)
    assert cert.verify(X, Y) and "5 held-out groups" in str(cert)
    assert not replace(cert, holdout=replace(held, groups=None)).verify(X, Y)


@pytest.mark.parametrize("count", [1, 3, 10, 60])
def test_the_lower_bounds_cover_groups_that_are_all_right_or_all_wrong(count):
    """These vary most. The chance of a false bound is largest just below each value it takes."""
    by_groups = [lower_bound_by_groups(np.arange(count) < right) for right in range(count + 1)]
    by_rows = [lower_bound_by_rows(right, count) for right in range(count + 1)]
    for bounds in (by_groups, by_rows):
        assert bounds[0] == 0 and (np.diff(bounds) > 0).all()
        assert binom.sf(np.arange(count), count, bounds[1:]).max() <= 0.05 + 1e-9


def test_the_lower_bound_covers_a_rare_bad_subject():
    rng = np.random.default_rng(0)
    accuracies = np.where(rng.random((300, 12)) < 0.2, 0.1, rng.uniform(0.96, 1, (300, 12)))
    bounds = np.array([lower_bound_by_groups(of_trial) for of_trial in accuracies])
    assert np.mean(bounds > 0.2 * 0.1 + 0.8 * 0.98) <= 0.05 and np.median(bounds) > 0.45


def test_the_verdict_counts_what_each_class_lost():
    cert = qe.certify(X, Y, **FIT)
    lost = np.bincount(Y[cert.left_out])
    assert cert.lost.tolist() == lost.tolist() and f"{lost[2]} of 200 from 2" in str(cert)
    assert not replace(cert, lost=lost + np.array([1, -1, 0])).verify(X, Y)


@pytest.mark.parametrize("options", [{"bits": 8}, {"m": 12}, {"max_m": 12}], ids=str)
def test_a_result_that_loses_most_of_a_class_is_not_certified(options):
    x = np.random.default_rng(0).standard_normal((300, 5))
    y = np.where(np.arange(300) < 9, "rare", "usual")
    cert = qe.certify(x, y, outliers=0.05, **options)
    assert not cert.certified and not cert.verify(x, y) and cert.needed is None
    assert f"{cert.would_lose[0]} of 9 from 'rare'" in str(cert) and cert.would_lose[0] > 4
    assert "no embedding" not in str(cert) and cert.failures[0].more_rows_help is None


@pytest.mark.parametrize("options", [{"bits": 1}, {"m": 12}], ids=str)
def test_weights_choose_which_points_go(options):
    x = np.r_[0:10, 7.5, 11:20][:, None]  # either the point at 7.5 goes, or those at 8 and 9
    y = np.repeat([0, 1], 10)
    heavy = np.where(x[:, 0] == 7.5, 9, 1)

    def left_out(**weights):
        return qe.certify(x, y, outliers=0.1, **options, **weights).left_out.tolist()

    assert left_out(class_weight={0: 9}) == [10]
    assert left_out(class_weight={1: 9}) == left_out(sample_weight=heavy) == [8, 9]


def test_balanced_weights_raise_the_recall_of_a_small_class():
    y = (np.arange(2000) < 100).astype(int)
    x = np.random.default_rng(0).standard_normal((2000, 2)) + 1.5 * y[:, None]
    plain, balanced = (
        qe.certify(x, y, bits=1, outliers=0.3, holdout=0.4, class_weight=weight)
        for weight in (None, "balanced")
    )
    assert balanced.certified and balanced.holdout.recall[1] > 0.75 > plain.holdout.recall[1]


def test_a_point_of_weight_zero_is_in_no_set():
    x = np.array([[0.0], [1], [9], [5], [6]])
    y = [0, 0, 0, 1, 1]
    cert = qe.certify(x, y, bits=1, sample_weight=[1, 1, 0, 1, 1])
    assert cert.verify(x, y) and cert.zero_weight_rows.tolist() == [2]
    assert "weight of 0: 1 point" in str(cert)


@pytest.mark.slow
def test_the_fewest_learned_bits_for_two_classes_is_one():
    x, y = load_breast_cancer(return_X_y=True)
    cert = qe.certify(x, y, scale=True, learn=True)
    assert cert.bits == cert.table.bits.min() == 1 and cert.verify(x, y)
    assert "no embedding takes fewer" in str(cert)


def test_the_fewest_random_bits_say_among_what():
    cert = qe.certify(X[:60] + 9 * np.eye(3)[Y[:60]], Y[:60], max_m=8)
    assert f"among the {len(cert.table)} sizes of one random matrix" in str(cert)


def test_more_bits_help_where_the_outliers_end_an_overlap():
    y = np.arange(300) % 5
    x = np.random.default_rng(0).standard_normal((300, 5)) + 5 * np.eye(5)[y]
    x[0] = x[y == 1].mean(axis=0)
    assert "no embedding can separate" in str(qe.certify(x, y, bits=10))
    few = qe.certify(x, y, bits=2, outliers=0.05)
    assert few.failures and all(failure.more_rows_help for failure in few.failures)
    assert "no embedding" not in str(few) and qe.certify(x, y, bits=10, outliers=0.05).certified


@pytest.mark.parametrize(
    "centers",
    [20 * np.eye(6)[:4], np.pad([[0, 0], [0, 20], [20, 0], [20, 20]], ((0, 0), (0, 4)))],
    ids=["simplex", "square"],
)
def test_two_signs_tell_four_distant_classes_apart(centers):
    y = np.repeat(np.arange(4), 30)
    x = np.random.default_rng(0).standard_normal((120, 6)) + centers[y]
    cert = qe.certify(x, y, bits=2)
    assert cert.bits == 2 and cert.verify(x, y) and (cert.classify(cert.encode(x)) == y).all()


def test_a_warning_where_any_labels_would_certify():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    with pytest.warns(UserWarning, match="300 points in 200 dimensions.*any labels would certify"):
        assert qe.certify(rng.standard_normal((300, 200)), y, bits=8).bits == 1
    # As many columns that span only three dimensions give none.
    flat = (rng.standard_normal((300, 3)) + 9 * y[:, None]) @ rng.standard_normal((3, 200))
    assert qe.certify(flat, y, bits=8).certified


@pytest.mark.slow
def test_a_hundred_classes_get_an_answer_with_progress(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(100), 10)
    x = rng.standard_normal((1000, 20)) + 4 * rng.standard_normal((100, 20))[y]
    assert qe.certify(x, y, bits=64).verify(x, y)
    assert "learning" in capsys.readouterr().err


def test_a_file_takes_the_newest_version(tmp_path):
    qe.certify(X[:60] + 9 * np.eye(3)[Y[:60]], Y[:60], m=12).save(tmp_path / "c.npz")
    with np.load(tmp_path / "c.npz") as file:
        assert json.loads(file["header"].item())["format_version"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"noise": bad}, "noise must be") for bad in (-1, np.nan, np.inf, "1", True, [1, 1, 1])),
        ({"noise": 1e20}, "noise = 1e.20 is over"),
        *(({"weight_bits": bad}, "weight_bits must be") for bad in (0, 25, 2.5, True)),
        ({"groups": GROUPS[1:]}, "the groups have shape"),
        ({"groups": [None, *GROUPS[1:]]}, "the group of row 0 is missing"),
        ({"groups": 0 * GROUPS, "holdout": 0.2}, "at least two groups"),
        ({"groups": Y, "holdout": 0.2}, "every point of class"),
        ({"sample_weight": Y - 1}, "sample_weight must be from 0.*row 0"),
        ({"sample_weight": Y * np.nan}, "sample_weight must be from 0"),
        ({"sample_weight": Y[1:]}, "sample_weight has shape"),
        ({"sample_weight": 0 * Y}, "sample_weight is zero"),
        ({"class_weight": "even"}, "class_weight must be 'balanced'"),
        ({"class_weight": {"0": 2}}, "class_weight names '0'"),
        ({"class_weight": {0: 0}}, "class_weight must be above 0"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        qe.certify(X, Y, **FIT, **options)


@pytest.mark.parametrize(
    "options", [{"groups": Y[:60]}, {"class_weight": "balanced"}, {"sample_weight": 1 + Y[:60]}]
)
def test_a_setting_with_no_effect_gets_a_warning(options):
    with pytest.warns(UserWarning, match=f"{next(iter(options))} is ignored"):
        qe.certify(X[:60] + 9 * np.eye(3)[Y[:60]], Y[:60], m=12, **options)


def test_the_bound_names_the_classes_that_it_has_not_seen():
    labels = np.append(np.zeros(60, int), [1, 1, 2, 2])
    points = np.random.default_rng(1).standard_normal((64, 3)) + 20 * np.eye(3)[labels]
    verdict = str(qe.certify(points, labels, bits=3, holdout=0.2))
    assert "the classes are mixed as in the held-out" in verdict
    assert "says nothing of 2 of the 3 classes" in verdict


def test_copies_on_both_sides_of_the_split_get_a_warning():
    with pytest.warns(UserWarning, match="held-out points also appear in the fit"):
        qe.certify(np.tile(X[:60], (5, 1)), np.tile(Y[:60], 5), **FIT, holdout=0.2)


def test_slight_noise_does_not_silence_the_warning_of_chance_labels():
    points = np.random.default_rng(1).standard_normal((60, 100))
    with pytest.warns(UserWarning, match="almost any labels would certify"):
        qe.certify(points, Y[:60] % 2, bits=8, noise=1e-6)


def test_dates_as_labels():
    dates = np.datetime64("2020-01-01", "ns") + Y * np.timedelta64(1, "D")
    cert = qe.certify(X, dates, **FIT, holdout=0.25)
    assert cert.verify(X, dates)
    assert (cert.holdout.recall == qe.certify(X, Y, **FIT, holdout=0.25).holdout.recall).all()


@pytest.mark.slow
def test_the_points_that_would_do_are_enough_for_a_given_delta():
    x, y = load_iris(return_X_y=True)
    options = {"delta": 0.5, "max_m": 64}
    needed = qe.certify(x[:, 2:], y, **options, outliers=0.007).needed
    assert qe.certify(x[:, 2:], y, **options, outliers=needed / 150).certified


def test_advice_where_neither_bits_nor_weights_can_help():
    corners = np.repeat([[0, 0], [0, 9], [9, 0], [9, 9]], 30, axis=0)
    blobs = corners + np.random.default_rng(1).uniform(-4, 4, (120, 2))
    verdict = str(qe.certify(blobs, np.arange(120) // 30, m=1, bits=24))
    assert "More rows can help" in verdict

    verdict = str(qe.certify(X, Y, **FIT, noise=9))
    assert "under noise of 9" in verdict and "class weight" not in verdict


def test_a_budget_gives_each_of_many_pairs_its_bit():
    labels = np.arange(96) // 4
    rng = np.random.default_rng(1)
    points = 30 * rng.standard_normal((24, 3))[labels] + rng.standard_normal((96, 3)) / 10
    cert = qe.certify(points, labels, bits=1000)
    assert cert.certified and cert.m == cert.bits == 276


@pytest.mark.slow
def test_weights_steer_what_balls_leave_out():
    labels = np.append(np.zeros(200, int), np.ones(20, int))
    points = np.random.default_rng(0).standard_normal((220, 2)) + 3 * np.eye(2)[0] * labels[:, None]
    options = {"model": "ball", "m": 8, "outliers": 0.6}
    plain = qe.certify(points, labels, **options)
    weighted = qe.certify(points, labels, **options, class_weight={1: 5})
    assert weighted.certified and weighted.lost[1] < plain.lost[1]
