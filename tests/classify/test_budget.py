"""A budget of bits, outliers, scaled columns, and what a new point gets."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import linprog
from sklearn.datasets import load_breast_cancer, load_iris

import qeclipse_jax as qe

RNG = np.random.default_rng(0)
Y = np.repeat(np.arange(5), 30)
X = RNG.standard_normal((150, 6)) + 11 * np.eye(6)[Y]
FAR = 100 * RNG.standard_normal((500, 6))
FLIPPED = np.where(np.isin(np.arange(150), [3, 70]), 4, Y)
INSIDE = X.copy()
INSIDE[[3, 70]] = X[:30].mean(axis=0), X[60:90].mean(axis=0)  # so that the flipped ones must go


def check_guarantee(cert, x, y):
    """On the kept points, on mixtures of them, and on the rims of the modelled sets."""
    assert cert.certified and cert.verify(x, y)
    x, y, rng = (
        np.delete(x, cert.left_out, 0),
        np.delete(y, cert.left_out),
        np.random.default_rng(1),
    )
    for k, name in enumerate(cert.labels):
        own = x[y == name]
        points = [own, rng.dirichlet([1 / len(own)] * len(own), 3000) @ own]
        if cert.model != "hull":
            axes = cert.axes[k] * np.eye(x.shape[1]) if cert.model == "ball" else cert.axes[k]
            u = -np.delete(cert.duals[k], k, axis=0) @ cert.phi @ axes
            u = np.vstack([u, rng.standard_normal((3000, axes.shape[1]))])
            rim = cert.centers[k] + u / np.linalg.norm(u, axis=1, keepdims=True) @ axes.T
            points.append(cert.offset + rim * (1 if cert.scale is None else cert.scale))
        assert (cert.classify(cert.encode(np.vstack(points))) == name).all()


@pytest.mark.parametrize("model", ["hull", "ball", "ellipsoid"])
@pytest.mark.parametrize("options", [{"bits": 10}, {"bits": 24, "m": 4}, {"m": 12}], ids=str)
def test_wrong_labels_are_left_out_and_the_rest_is_certified(model, options):
    cert = qe.certify(INSIDE, FLIPPED, outliers=0.2, model=model, **options)
    check_guarantee(cert, INSIDE, FLIPPED)
    assert {3, 70} <= set(cert.left_out) and cert.bits <= options.get("bits", np.inf)
    assert model != "hull" or len(cert.left_out) == 2
    assert f"outliers: {len(cert.left_out)} points" in str(cert)


@pytest.mark.parametrize("options", [{"bits": 10}, {"m": 12}, {"max_m": 12}], ids=str)
def test_no_point_goes_without_need_or_beyond_the_share(options):
    clean = qe.certify(X, Y, outliers=0.1, **options)
    assert clean.certified and not len(clean.left_out) and "0 points" in str(clean)
    short = qe.certify(INSIDE, FLIPPED, outliers=0.01, **options)
    assert not short.certified and not len(short.left_out) and short.needed == 2
    assert "Leaving out 2 points would do" in str(short)


def test_one_iris_goes_and_none_would_not_do():
    x, y = load_iris(return_X_y=True)
    signed = np.c_[x, np.ones(150)][50:] * np.where(y[50:] == 1, 1, -1)[:, None]
    assert linprog(np.zeros(5), -signed, -np.ones(100), bounds=(None, None)).status == 2
    for options in ({"m": 8}, {"bits": 8}):
        cert = qe.certify(x, y, outliers=0.01, **options)
        check_guarantee(cert, x, y)
        assert len(cert.left_out) == 1


def test_points_go_to_make_room_for_a_given_delta():
    x, y = np.array([[0.0], [1], [4], [6], [9], [10]]), np.repeat([0, 1], 3)
    size = abs(qe.certify(x, y, m=1).phi.item())
    for gap, count in ((1.9, 0), (4.9, 1), (7.9, 2)):
        cert = qe.certify(x, y, 1, gap * size, outliers=0.4)
        assert cert.verify(x, y) and len(cert.left_out) == count


def test_overlapping_classes_under_rows_that_clip():
    x, y = (
        np.random.default_rng(0).standard_t(3, (600, 6)) + 7 * np.eye(6)[Y.repeat(4)],
        Y.repeat(4),
    )
    cert = qe.certify(x, y, bits=9, outliers=0.5)
    kept = np.delete(x, cert.left_out, axis=0)
    assert cert.m == 3 and (cert._unclipped_codes(kept) != cert.encode(kept)).any()
    check_guarantee(cert, x, y)
    narrower = cert.code_range + np.array([[1], [-1]])
    changes = {"left_out": cert.left_out[1:], "outliers": 1e-3, "budget": 8, "code_range": narrower}
    for name, value in changes.items():
        assert not replace(cert, **{name: value}).verify(x, y), name


@pytest.mark.parametrize("options", [{"bits": 8}, {"bits": 8, "scale": True}, {"m": 8}], ids=str)
@pytest.mark.parametrize("fill", [-9999, 1e12, 9.97e36])
def test_a_fill_value_costs_only_its_own_row(fill, options):
    x, y = load_iris(return_X_y=True)
    x[0, 2] = fill
    cert, rest = (qe.certify(x[k:], y[k:], outliers=0.1, **options) for k in (0, 1))
    assert cert.verify(x, y) and cert.left_out.tolist() == [0, *(rest.left_out + 1)]
    np.testing.assert_array_equal(cert.encode(x), rest.encode(x))


@pytest.mark.slow
def test_many_small_classes():
    rng, y = np.random.default_rng(0), np.arange(60) // 2
    x = 30 * rng.standard_normal((30, 5))[y] + rng.standard_normal((60, 5))
    check_guarantee(qe.certify(x, y, bits=64, outliers=0.1), x, y)


def test_one_threshold_takes_one_bit():
    x, y = np.r_[np.linspace(0, 3, 200), 3.001, 3.5, 9][:, None] + 1e6, np.repeat([0, 1], [200, 3])
    cert = qe.certify(x, y, bits=8)
    check_guarantee(cert, x, y)
    assert cert.bits == 1 and np.unique(cert.encode(x)).tolist() == [0, 1]


def test_a_hairs_breadth_is_found_when_no_point_may_go():
    x, y = load_breast_cancer(return_X_y=True)
    check_guarantee(qe.certify(x, y, bits=1, scale=True), x, y)


@pytest.mark.parametrize("options", [{"bits": 9}, {"m": 12, "model": "ball"}], ids=str)
def test_scaled_columns_have_no_unit(options):
    x = np.c_[X, np.full(150, 0.3)]
    x[::2, -1] = 0.1 + 0.2
    units = np.array([1e-9, 1, 1e9, 3, 1e3, 7, 1])
    first, second = (
        qe.certify(own, Y, scale=True, outliers=0.1, **options) for own in (x, x * units)
    )
    np.testing.assert_allclose(second.scale[:6], (x * units).std(axis=0)[:6])
    assert first.bits == second.bits and second.scale[-1] == 1
    check_guarantee(second, x * units, Y)


@pytest.mark.parametrize("options", [{"bits": 9}, {"bits": 10}, {"m": 12}, {"m": 2}], ids=str)
def test_a_new_point_fits_the_bits_and_gets_a_class(options):
    cert = qe.certify(X, Y, **options)
    codes = cert.encode(np.vstack([X, FAR, 1e30 * FAR]))
    assert (cert.code_range[0] <= codes).all() and (codes <= cert.code_range[1]).all()
    named, sure = cert.predict(codes), cert.classify(codes, -1)
    assert np.isin(named, Y).all() and ((named == sure) | (sure == -1)).all()
    assert (sure == -1).any() or options == {"bits": 9}  # three rows happen to leave no tie
    assert [cert.predict(own) for own in codes[::50]] == named[::50].tolist()
    packed = cert.pack(codes)
    assert packed.dtype == np.uint8 and packed.shape == (len(codes), -(-cert.bits // 8))
    np.testing.assert_array_equal(cert.unpack(packed), codes)
    np.testing.assert_array_equal(cert.unpack(cert.pack(codes[7]).tobytes()), codes[7])


def test_a_failed_pair_still_predicts():
    x, y = load_iris(return_X_y=True)
    cert = qe.certify(x, y, m=32, delta=0.5)
    assert not cert.certified and np.mean(cert.predict(cert.encode(x)) == y) > 0.95


def test_the_layout_of_packed_bytes():
    cert = qe.certify(X, Y, m=4)
    cert = replace(cert, code_range=np.array([[-2, 7, 0, 10], [2, 7, 1, 73]]), bits=10)
    assert cert.pack([1, 7, 1, 15]).tolist() == [0b011_1_0001, 0b01_000000]
    for bad in ([0b111_00000, 0], [0, 1], [0], [0, 256]):
        with pytest.raises(ValueError, match=r"not this certificate's|2 bytes"):
            cert.unpack(bad)
    with pytest.raises(ValueError, match="code 3 in row 0"):
        cert.pack([3, 7, 1, 15])


def test_few_points_give_the_margin_of_them_all():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], 1500)
    x = rng.uniform(-1, 1, (4500, 12)) ** 3 + 2 * rng.standard_normal((3, 12))[y]
    cert = qe.certify(x, y, m=10)
    for a, b in combinations(range(3), 2):
        # The largest s − t over λ = p − q, with λ·Φx >= s on one class and <= t on the other.
        first, second, ones = x[y == a] @ cert.phi.T, x[y == b] @ cert.phi.T, np.ones((1500, 1))
        rows = np.block([[-first, first, ones, 0 * ones], [second, -second, 0 * ones, -ones]])
        rows, limits = np.vstack([rows, [1] * 20 + [0, 0]]), [0] * 3000 + [1]
        exact = -linprog(
            [0] * 20 + [-1, 1], rows, limits, bounds=[(0, 1)] * 20 + [(None, None)] * 2
        ).fun
        assert cert.margins[a, b] == pytest.approx(exact, rel=1e-6) and exact > 0


def test_saved_whole(tmp_path):
    cert = qe.certify(INSIDE, FLIPPED, bits=9, outliers=0.3, scale=True, holdout=0.2)
    cert.save(tmp_path / "c.npz")
    again = qe.load(tmp_path / "c.npz")
    assert again.verify(INSIDE, FLIPPED) and str(again) == str(cert) and len(cert.left_out)
    np.testing.assert_equal(vars(again) | {"holdout": 0}, vars(cert) | {"holdout": 0})


def test_labels_that_look_alike():
    with pytest.warns(UserWarning, match="'ALDER' and 'alder' and 'ａｌｄｅｒ'"):
        qe.certify(X[:90], np.array(["ALDER", "alder", "ａｌｄｅｒ"])[Y[:90]], bits=8)
    for labels, message in ((["1", "1.0"], "'1' and '1.0'"), (["a", "b\n1,c"], "stray quote")):
        with pytest.warns(UserWarning, match=message):
            qe.certify([[0], [1]], labels, bits=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 0}, "bits must be at least 1"),
        ({"bits": 8, "delta": 1}, "bits cannot go with delta"),
        ({"bits": 8, "m": 9}, "a bit each"),
        ({"bits": 8, "ensemble": "signs"}, "bits cannot go with signs"),
        ({"outliers": 5}, "outliers must be a share"),
        ({"outliers": np.nan}, "outliers must be a share"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        qe.certify(X, Y, **options)
