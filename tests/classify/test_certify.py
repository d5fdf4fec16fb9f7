from dataclasses import replace
from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracles import solve
from scipy.sparse import csr_array
from sklearn.datasets import load_digits

import qeclipse_jax as qe

RNG = np.random.default_rng(0)
Y = np.repeat(["a", "b", "c"], 12)
X = RNG.standard_normal((36, 6)) + 9 * np.repeat(np.eye(6)[:3], 12, axis=0)
MODELS = ("hull", "ball", "ellipsoid")


def variable_point(cert, k):
    """Any point of class k's modelled set, less the offset, for CVXPY."""
    if cert.model == "hull":
        weights = cp.Variable(12, nonneg=True)
        return (X[cert.labels[k] == Y] - cert.offset).T @ weights, cp.sum(weights) == 1
    axes = cert.axes[k] * np.eye(6) if cert.model == "ball" else cert.axes[k]
    u = cp.Variable(axes.shape[1])
    return cert.centers[k] + axes @ u, cp.norm(u) <= 1


def hard_points(cert, k):
    """Points on the rim of class k's set, with those nearest to each threshold."""
    if cert.model == "hull":
        own = X[cert.labels[k] == Y]
        return np.vstack([own, np.random.default_rng(k).dirichlet([0.1] * 12, 2000) @ own])
    axes = cert.axes[k] * np.eye(6) if cert.model == "ball" else cert.axes[k]
    nearest = -np.delete(cert.duals[k], k, axis=0) @ cert.phi @ axes
    u = np.vstack([nearest, np.random.default_rng(k).standard_normal((2000, axes.shape[1]))])
    return cert.offset + cert.centers[k] + u / np.linalg.norm(u, axis=1, keepdims=True) @ axes.T


@pytest.mark.parametrize("learn", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_margins_are_a_conic_solvers_and_no_point_is_misclassified(model, learn):
    cert = qe.certify(X, Y, m=8, model=model, learn=learn)
    assert cert.certified and cert.verify(X, Y)
    assert 0.999 * cert.max_delta < cert.delta < cert.max_delta
    for a, b in combinations(range(3), 2):
        (first, in_a), (second, in_b) = variable_point(cert, a), variable_point(cert, b)
        goal = cp.Minimize(cp.norm_inf(cert.phi @ (first - second)))
        exact = solve(cp.Problem(goal, [in_a, in_b]))
        assert exact * (1 - 1e-5) <= cert.margins[a, b] == cert.margins[b, a] <= exact * (1 + 1e-7)
    for k, name in enumerate(cert.labels):
        codes = cert.encode(hard_points(cert, k))
        assert (cert.classify(codes) == name).all()
        assert (cert.code_range[0] <= codes).all() and (codes <= cert.code_range[1]).all()
    assert cert.bits == np.ceil(np.log2(np.diff(cert.code_range, axis=0) + 1)).sum()
    if learn:
        np.testing.assert_allclose(np.linalg.norm(cert.phi, axis=1), 6**0.5, rtol=1e-5)


@pytest.mark.parametrize("model", MODELS[1:])
def test_a_model_encloses_its_class(model):
    cert = qe.certify(X, Y, m=8, model=model)
    for k, name in enumerate(cert.labels):
        axes = cert.axes[k] * np.eye(6) if model == "ball" else cert.axes[k]
        u = np.linalg.solve(axes, (X[name == Y] - cert.offset - cert.centers[k]).T)
        assert 0.999 < np.linalg.norm(u, axis=0).max() <= 1


def test_verify_fails_on_other_data_and_on_an_altered_certificate():
    cert = qe.certify(X, Y, m=8)
    assert not cert.verify(X, np.roll(Y, 1)) and not cert.verify(X, np.where(Y == "c", "d", Y))
    changes = {
        "delta": 1.01 * cert.delta,
        "margins": 1.01 * cert.margins,
        "thresholds": cert.thresholds + 0.1 * (np.tri(3).T - np.tri(3)),
        "duals": -cert.duals,
        "phi": cert.phi[::-1],
        "bits": cert.bits + 1,
        "code_range": cert.code_range + 1,
        "labels": np.array(["a", "b", "b"]),
        "model": "ball",
    }
    for name, value in changes.items():
        assert not replace(cert, **{name: value}).verify(X, Y), name
    assert not replace(cert, margins=np.nan_to_num(cert.margins, nan=99)).verify(X, Y)


def test_verify_checks_the_holdout_and_the_models():
    cert = qe.certify(X, Y, m=8, holdout=0.25, model="ball")
    assert cert.verify(X, Y) and not replace(cert, axes=cert.axes * (1 - 1e-4)).verify(X, Y)
    for claim in ({"accuracy": cert.holdout.accuracy - 0.1}, {"unclassified": 5}):
        assert not replace(cert, holdout=replace(cert.holdout, **claim)).verify(X, Y)


@pytest.mark.parametrize("kind", ["uint8", "uint64", "float32", "bool", "U1"])
@pytest.mark.parametrize("unknown", [-1, 0.1, True, None, "no label", (1, 2)])
def test_unknown_comes_back_as_given(kind, unknown):
    cert = qe.certify(X[:24], np.repeat([0, 1], 12).astype(kind), m=8)
    lost = replace(cert, thresholds=cert.thresholds + np.array([[0, np.inf], [0, 0]]))
    first, last = lost.classify(cert.encode(X[[0, 23]]), unknown).tolist()
    assert (first, type(first)) == (unknown, type(unknown)) and last == cert.labels.item(1)


def test_fewest_rows_for_a_resolution():
    delta = qe.certify(X, Y, m=8).delta
    cert = qe.certify(X, Y, delta=delta)
    assert cert.certified and 1 < cert.m <= 8 and cert.delta == delta
    fewer = qe.certify(X, Y, cert.m - 1, delta)
    assert not fewer.certified and not fewer.verify(X, Y)
    assert all(f.more_rows_help and f.margin <= delta for f in fewer.failures)
    assert not qe.certify(X, Y, delta=1e4, max_m=8).certified


def test_fewest_bits():
    cert = qe.certify(X, Y, max_m=8)
    every = [qe.certify(X, Y, m) for m in range(1, 9)]
    assert cert.bits == cert.table.bits.min() == min(c.bits for c in every if c.certified)
    for m, delta, bits in cert.table.itertuples(index=False):
        assert (delta, bits) == (pytest.approx(every[m - 1].delta), every[m - 1].bits)


@pytest.mark.slow
def test_learned_rows_take_at_most_half_the_bits_on_the_digits():
    x, y = load_digits(return_X_y=True)
    drawn, learned = qe.certify(x, y), qe.certify(x, y, learn=True)
    assert learned.bits <= drawn.bits / 2
    for cert in (drawn, learned):
        assert cert.verify(x, y) and (cert.classify(cert.encode(x)) == y).all()


def test_held_out_rows_are_unseen():
    cert = qe.certify(X, Y, m=8, holdout=0.25)
    held = cert.holdout.rows
    assert np.unique(Y[held], return_counts=True)[1].tolist() == [3, 3, 3]
    rest = qe.certify(np.delete(X, held, axis=0), np.delete(Y, held), m=8)
    np.testing.assert_allclose(cert.margins, rest.margins)
    moved = X.copy()
    moved[held[0]] = X[-1]
    cert = qe.certify(moved, Y, m=8, holdout=0.25)
    assert cert.holdout.accuracy == pytest.approx(8 / 9) and cert.verify(moved, Y)


@pytest.mark.parametrize("model", MODELS)
def test_shifts_and_scales_carry_over(model):
    margins = qe.certify(X, Y, m=8, model=model).margins
    for x, factor in ((X + 1e6, 1), (X * 1e-12, 1e-12), (X * 1e12, 1e12)):
        cert = qe.certify(x, Y, m=8, model=model)
        np.testing.assert_allclose(cert.margins, factor * margins, rtol=1e-4)
        assert cert.verify(x, Y) and (cert.classify(cert.encode(x)) == Y).all()


@pytest.mark.parametrize("model", MODELS)
def test_duplicates_a_lone_point_and_a_constant_column(model):
    rows = [*range(12), *[12, 13] * 6, 24]
    x, y = X[rows], Y[rows]
    x[:, 5] = 1e9
    cert = qe.certify(x, y, m=8, model=model)
    assert cert.verify(x, y) and (cert.classify(cert.encode(x)) == y).all()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("inside", [X[:12].mean(axis=0), X[0]], ids=["overlap", "touch"])
def test_overlapping_classes_are_named(model, inside):
    x = np.vstack([X[:12], inside, X[13:]])
    x[24:, 2] += 50
    cert = qe.certify(x, Y, m=8, model=model)
    assert [(f.pair, f.more_rows_help) for f in cert.failures] == [(("a", "b"), False)]
    assert "no embedding can separate these: 'a' and 'b'" in str(cert) and not cert.verify(x, Y)
    assert cert.classify(cert.encode(x), "?").tolist() == ["?"] * 24 + ["c"] * 12


def test_other_containers():
    cert = qe.certify(X, Y, m=8)
    frame = pd.DataFrame(X, columns=list("uvwxyz"))
    for x, y in ((csr_array(X), Y), (X.tolist(), Y.tolist()), (frame, pd.Categorical(Y))):
        np.testing.assert_array_equal((other := qe.certify(x, y, m=8)).margins, cert.margins)
    np.testing.assert_array_equal(other.encode(frame.iloc[:, ::-1]), cert.encode(X))
    with pytest.raises(ValueError, match="lacks the column 'u'"):
        other.encode(frame.rename(columns={"u": 0}))
    assert cert.classify(cert.encode(X[20])) == "b"


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, ["a"] * 36, {}, "two classes"),
        (X, Y[1:], {}, "36 points"),
        ([[1, 2], [3, np.nan]], [0, 1], {}, "row 1 of x, column 1, is empty"),
        ([[1, "two"], [3, 4]], [0, 1], {}, "row 0 of x, column 1, holds 'two'"),
        ([[1], [2]], [0, None], {}, "row 1 is missing"),
        ([[1], [2]], [1, "1"], {}, "all numbers or all strings"),
        (np.eye(101), range(101), {}, "limit is 100"),
        (csr_array((2**14, 2**14)), [0], {}, "past the limit"),
        (X, Y, {"m": 5000}, "4,?096"),
        (X, Y, {"delta": 0}, "delta"),
        (X, Y, {"delta": 1e-15}, "too fine"),
        (X, Y, {"holdout": 1.5}, "holdout"),
        (X, Y, {"model": "box"}, "model"),
    ],
)
def test_bad_input(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        qe.certify(x, y, **options)


@pytest.mark.parametrize(
    "options", [{"max_m": 8, "holdout": 0.25}, {"m": 8, "delta": 1e3, "model": "ellipsoid"}]
)
def test_a_saved_certificate_loads_whole(tmp_path, options):
    x = pd.DataFrame(X, columns=list("uvwxyz"))
    cert = qe.certify(x, Y, **options)
    cert.save(tmp_path / "mine")
    again = qe.load(tmp_path / "mine")
    assert str(again) == str(cert) and again.verify(x, Y) == cert.certified
    np.testing.assert_array_equal(again.encode(x), cert.encode(x))
    for name, value in vars(cert).items():
        if name == "table" and value is not None:
            assert again.table.equals(value)
        elif name == "holdout" and value:
            np.testing.assert_equal(vars(again.holdout), vars(value))
        else:
            np.testing.assert_equal(getattr(again, name), value)


def test_damaged_and_newer_files_are_refused(tmp_path):
    qe.certify(X, Y, m=8).save(path := tmp_path / "c.npz")
    whole = path.read_bytes()
    with np.load(path) as file:
        arrays = dict(file)
    newer = arrays["header"].item().replace('"format_version": 3', '"format_version": 99')
    np.savez(path, **arrays | {"header": newer})
    with pytest.raises(ValueError, match="version"):
        qe.load(path)
    path.write_bytes(whole[:-99])
    with pytest.raises(ValueError, match="damaged"):
        qe.load(path)
