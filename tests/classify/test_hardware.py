"""The guarantee under noise and with rounded weights, and the radius of any point."""

import json
from dataclasses import replace
from fractions import Fraction

import cvxpy as cp
import numpy as np
import pytest
from oracles import solve

import qeclipse_jax as qe

RNG = np.random.default_rng(0)
Y = np.repeat(np.arange(5), 30)
X = RNG.standard_normal((150, 6)) + 11 * np.eye(6)[Y]
HEAVY = RNG.standard_t(3, (150, 6)) + 8 * np.eye(6)[Y]  # for which learned rows clip
UNITS = np.array([1e-3, 1, 50, 3, 1e4, 7])


def worst_moves(cert):
    """Unit moves in the scaled columns, along each row and each test, in the points' own units."""
    tests = cert.duals[np.triu_indices(len(cert.labels), 1)] @ cert.phi
    row_signs = np.sign(cert.duals).reshape(-1, cert.m) @ cert.phi  # all of a test's rows at once
    moves = np.vstack([cert.phi, tests, row_signs[row_signs.any(axis=1)]])
    moves = np.vstack([moves, -moves])
    moves /= np.linalg.norm(moves, axis=1, keepdims=True)
    return moves * (1 if cert.scale is None else cert.scale)


def after_moves(cert, points, distances):
    """The codes of each point after each of the worst moves."""
    moved = points[:, None] + np.reshape(distances, (-1, 1, 1)) * worst_moves(cert)
    return cert.encode(moved.reshape(-1, points.shape[1]))


def points_of_set(cert, x, own):
    """The kept points, mixtures of them, and the rim of a round set where each test is worst."""
    kept = np.delete(x, cert.left_out, axis=0)[np.delete(Y, cert.left_out) == own]
    points = [kept, np.random.default_rng(own).dirichlet([0.05] * len(kept), 50) @ kept]
    if cert.model != "hull":
        axes = cert.axes[own] * np.eye(6) if cert.model == "ball" else cert.axes[own]
        u = -np.delete(cert.duals[own], own, axis=0) @ cert.phi @ axes
        rim = cert.centers[own] + u / np.linalg.norm(u, axis=1, keepdims=True) @ axes.T
        points.append(cert.offset + rim * (1 if cert.scale is None else cert.scale))
    return np.vstack(points)


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (HEAVY, {"bits": 10, "outliers": 0.3, "noise": 1.5}),
        (HEAVY, {"bits": 9, "outliers": 0.5, "noise": 0.5}),
        (
            HEAVY * UNITS,
            {"bits": 9, "outliers": 0.5, "noise": 0.1, "scale": True, "weight_bits": 3},
        ),
        (X, {"bits": 10, "noise": 1.0, "model": "ellipsoid", "weight_bits": 1}),
        (X, {"bits": 3, "noise": 1.0}),
        (X, {"m": 12, "noise": 1.0, "weight_bits": 2}),
        (X, {"m": 12, "noise": 1.0, "model": "ball"}),
        (HEAVY, {"m": 12, "noise": 1.5, "outliers": 0.3}),
        pytest.param(
            X, {"m": 4, "noise": 1.0, "learn": True, "weight_bits": 1}, marks=pytest.mark.slow
        ),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_no_move_within_the_noise_changes_a_label(x, options):
    cert = qe.certify(x, Y, **options)
    assert cert.certified and cert.verify(x, Y)
    for own in range(5):
        points = points_of_set(cert, x, own)
        assert (cert.classify(after_moves(cert, points, cert.noise)) == own).all()
        assert (cert.radius(points) >= cert.noise * (1 - 1e-5)).all()
    for noise in (1.01 * cert.noise, -cert.noise, np.nan):
        assert not replace(cert, noise=noise).verify(x, Y)


def test_without_noise_those_moves_do_change_labels():
    cert = qe.certify(HEAVY, Y, bits=10, outliers=0.3)
    points = [points_of_set(cert, HEAVY, own) for own in range(5)]
    assert any((cert.predict(after_moves(cert, points[own], 1.5)) != own).any() for own in range(5))


def test_the_margin_under_noise_is_nearly_a_conic_solvers():
    x = X[:60] * [1, 1, 2, 3, 1, 0.1]
    cert = qe.certify(x, Y[:60], m=12, noise=2.0)
    first = cp.Variable(30, nonneg=True)
    second = cp.Variable(30, nonneg=True)
    moves = cp.Variable(6)
    gap = cert.phi @ (x[:30].T @ first - x[30:].T @ second + moves)
    limits = [cp.sum(first) == 1, cp.sum(second) == 1, cp.norm(moves) <= 2 * cert.noise]
    exact = solve(cp.Problem(cp.Minimize(cp.norm_inf(gap)), limits))
    assert 0.99 * exact <= cert.max_delta <= exact * (1 + 1e-7)


@pytest.mark.parametrize("options", [{"bits": 1}, {"m": 12}], ids=str)
def test_noise_may_take_up_to_half_the_distance_between_two_classes(options):
    x = np.array([[0, 0], [0, 9], [-4, 3], [2, 8], [6, -5], [9, 2]])  # (2, 8) is 2 from the first
    y = [0, 0, 0, 1, 1, 1]
    assert qe.certify(x, y, noise=0.999, **options).verify(x, y)
    too_much = qe.certify(x, y, noise=1.001, **options)
    assert too_much.failures[0].more_rows_help is False and "widened by the noise" in str(too_much)


@pytest.mark.parametrize("options", [{"bits": 10}, {"bits": 9}, {"m": 12}], ids=str)
@pytest.mark.parametrize("width", [1, 4, 24])
def test_the_certified_matrix_is_exactly_scales_times_integers(width, options):
    cert = qe.certify(X, Y, weight_bits=width, outliers=0.3, **options)
    assert cert.verify(X, Y) and f"{width}-bit weights" in str(cert)
    sizes = np.abs(cert.phi_integers)
    assert (sizes == 1).all() if width == 1 else sizes.max() == 2 ** (width - 1) - 1
    for (row, column), entry in np.ndenumerate(cert.phi):
        assert Fraction(cert.phi_scales[row]) * int(cert.phi_integers[row, column]) == entry


def test_verify_fails_on_an_altered_file(tmp_path):
    path = tmp_path / "c.npz"
    qe.certify(X, Y, bits=10, weight_bits=4, noise=0.5).save(path)
    assert qe.load(path).verify(X, Y)
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].item())
    integers = arrays["phi_integers"]
    assert header["format_version"] == 3 and integers.dtype == np.int8
    one_changed = integers.copy()
    one_changed[0, 0] -= np.sign(integers[0, 0]) or 1
    changes = [
        {"header": json.dumps(header | {"noise": 0.51})},
        {"header": json.dumps(header | {"weight_bits": 3})},
        {"header": json.dumps(header | {"weight_bits": 1})},
        {"phi_integers": one_changed},
        {"phi_scales": arrays["phi_scales"] * (1 + 1e-15)},
        {"phi_integers": integers / 2, "phi_scales": 2 * arrays["phi_scales"]},
    ]
    for change in changes:
        np.savez(path, **arrays | change)
        assert not qe.load(path).verify(X, Y), change


@pytest.mark.parametrize(
    "options",
    [{"bits": 10}, {"bits": 9, "scale": True}, {"m": 12}, {"m": 12, "delta": 30.0}],
    ids=str,
)
def test_no_move_within_the_radius_changes_a_prediction(options):
    cert = qe.certify(X + 1e3, Y, **options)
    units = 1 if cert.scale is None else cert.scale
    rng = np.random.default_rng(1)
    near = 1e3 + 4 + 5 * rng.standard_normal((150, 6))

    # Move each point to a cell's edge of one row, and to either side of it by a hair.
    rows = np.arange(150) % cert.m
    positions = ((near - cert.offset) / units @ cert.phi.T + cert.dither) / cert.delta
    positions = positions[np.arange(150), rows]
    edges = np.round(positions).clip(cert.code_range[0, rows] + 1, cert.code_range[1, rows])
    steps = cert.delta * (edges - positions) + rng.choice([0, 1e-12, -1e-9, 1e-6], 150)
    normals = cert.phi[rows] / np.square(cert.phi[rows]).sum(axis=1, keepdims=True)
    points = np.vstack([near, near + steps[:, None] * normals * units, 1e9 * near[:20]])

    radii = cert.radius(points)
    labels = cert.predict(cert.encode(points))
    for share in (1, 0.5):
        moved = cert.predict(after_moves(cert, points, share * radii)).reshape(len(points), -1)
        assert (moved == labels[:, None]).all()
    assert (radii[:150] > 0).all() and cert.radius(points[3]) == pytest.approx(radii[3], rel=1e-5)


def test_the_radius_of_one_bit_is_the_distance_to_its_hyperplane():
    cert = qe.certify(X[:60] * UNITS, Y[:60], bits=1, scale=True)
    images = (X * UNITS - cert.offset) / cert.scale @ cert.phi[0]
    exact = np.abs(images + cert.dither - cert.delta) / np.linalg.norm(cert.phi)
    radii = cert.radius(X * UNITS)
    assert (radii <= exact).all() and (radii >= exact * (1 - 1e-5)).all()
