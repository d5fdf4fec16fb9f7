"""The least margin of many classes and of unions."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, PartitionSpec
from oracles import conic_margin, wide
from shapes import Cube, conic_pair, distance_to, make, support

import qeclipse_jax as qe
from qeclipse_jax.margins import many
from qeclipse_jax.sets.classes import Classes
from qeclipse_jax.sets.union import pieces_of
from qeclipse_jax.solvers.limits import Limits, Wanted

PHI = np.random.default_rng(0).standard_normal((3, 4)).astype("float32")
CENTERS = 2 * np.random.default_rng(1).standard_normal((6, 4))


def balls(centers=CENTERS, radius=0.4):
    return [qe.Ball(center, radius) for center in centers]


def piece_pairs(classes):
    """Each pair of pieces from different classes, under its four indices."""
    return {
        (i, j, p, q): (a, b)
        for (i, one), (j, other) in itertools.combinations(enumerate(classes), 2)
        for p, a in enumerate(pieces_of(one))
        for q, b in enumerate(pieces_of(other))
    }


def check_certificates(phi, classes, result):
    """Every pair must be listed once, with a λ that proves its bound in NumPy."""
    pairs = piece_pairs(classes)
    held = result.certificates
    labels = list(map(tuple, np.hstack([held.pair, held.pieces]).tolist()))
    assert sorted(labels) == sorted(pairs)
    phi, duals, lowers = wide(phi, held.dual(slice(None)), held.lower)
    for label, dual, lower in zip(labels, duals, lowers, strict=True):
        a, b = pairs[label]
        assert np.abs(dual).sum() <= 1 + 1e-6
        proved = -support(a, -dual @ phi) - support(b, dual @ phi)
        assert lower <= proved / max(np.abs(dual).sum(), 1)
    assert result.tau == result.lower == lowers.min()
    assert np.abs(phi @ wide(result.z)[0]).max() <= result.upper
    return pairs[(*result.pair.tolist(), *result.pieces.tolist())]


@pytest.mark.parametrize("origin", [0, 2**24])
@pytest.mark.parametrize("radius", [0.05, 0.4])
def test_balls_agree_with_a_conic_solver(origin, radius):
    centers = CENTERS.astype("float32").astype(float)  # so that moving them rounds nothing
    result = qe.margin(PHI, balls(centers + origin, radius))
    truth = {
        (i, j): conic_margin(PHI, centers[i] - centers[j], 2 * radius)
        for i, j in itertools.combinations(range(len(centers)), 2)
    }
    assert result.converged and tuple(result.pair.tolist()) == min(truth, key=truth.get)
    assert 0 < result.lower <= min(truth.values()) <= result.upper <= result.lower + 1e-4
    check_certificates(PHI, balls(centers, radius), result)
    assert 1 <= (result.certificates.slot >= 0).sum() <= 4  # of 15


def test_a_duplicate_or_touching_class_gives_zero():
    for offset in (0, 0.8):
        centers = CENTERS.copy()
        centers[4] = centers[2] + [offset, 0, 0, 0]
        result = qe.margin(PHI, balls(centers))
        assert result.lower == 0 and result.upper < 1e-4 and result.converged
        assert result.pair.tolist() == [2, 4]
        check_certificates(PHI, balls(centers), result)

    all_alike = qe.margin(PHI, balls(0 * CENTERS))
    assert all_alike.lower == 0 and (all_alike.certificates.slot >= 0).sum() == 1


def test_an_early_stop_leaves_a_true_bracket():
    result = qe.margin(PHI, balls(radius=0.6), max_steps=0)
    full = qe.margin(PHI, balls(radius=0.6))
    assert result.lower <= full.upper and full.lower <= result.upper
    assert result.converged == (result.upper - result.lower < 1e-4)
    check_certificates(PHI, balls(radius=0.6), result)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_no_invalid_piece_is_skipped(bad):
    centers = CENTERS.copy()
    centers[5] = [1000, 0, bad, 0]
    result = qe.margin(PHI, balls(centers))
    assert np.isnan([result.lower, result.upper]).all() and not result.converged
    assert np.isnan(result.certificates.lower).all() and result.pair.tolist() == [-1, -1]


def test_pieces_of_one_class_may_overlap():
    """Under one coordinate the balls are intervals, and the nearest ends are 3 and 5."""
    a = qe.Union(qe.Ball([0.0], 1), qe.Union(qe.Ball([1.0], 2), qe.Ball([20.0], 1)))
    b = qe.Union(qe.Ball([12.0], 1), qe.Ball([6.0], 1), qe.Ball([6.0], 0.5))
    result = pickle.loads(pickle.dumps(qe.margin([[1.0]], pickle.loads(pickle.dumps(a)), b)))
    assert result.lower <= 2 <= result.upper and result.converged
    assert result.pair.tolist() == [0, 1] and result.pieces.tolist() == [1, 1]
    assert result.z == pytest.approx(-2, abs=1e-4)
    check_certificates([[1.0]], [a, b], result)


@pytest.mark.slow
def test_balls_in_several_blocks_whose_rows_settle_nothing():
    """All 780 pairs nearly tie, and overlap on every row, so most need a λ of their own."""
    phi = np.random.default_rng(4).standard_normal((60, 40)).astype("float32")
    classes = balls(5 * np.eye(40), radius=1.4)
    result = qe.margin(phi, classes)
    one_by_one = qe.margin(phi, classes, method="interior")
    assert result.converged and result.pair.tolist() == one_by_one.pair.tolist()
    assert 0 < result.lower <= one_by_one.upper and one_by_one.lower <= result.upper
    assert (result.certificates.slot >= 0).sum() > 512
    check_certificates(phi, classes, result)


@pytest.mark.slow
def test_balls_under_shard_map_and_at_any_scale():
    mesh = jax.make_mesh((2,), ("i",), axis_types=(AxisType.Auto,), devices=jax.devices("cpu"))
    scales = np.float32([1e-15, 1, 1e15, 1e-3])[:, None, None]

    def least(phi, centers):
        return qe.margin(phi, balls(centers, 0.1 * centers.max())).tau

    spec = PartitionSpec("i")
    solve = jax.jit(jax.shard_map(jax.vmap(least), mesh=mesh, in_specs=spec, out_specs=spec))
    taus = solve(PHI * scales, (CENTERS * scales).astype("float32"))
    np.testing.assert_allclose(taus / scales.ravel() ** 2, taus[1], rtol=1e-3)
    assert taus[1] > 0


@pytest.mark.slow
def test_a_lone_union_is_a_difference_set():
    result = qe.margin([[1.0]], qe.Union(qe.Ball([-7.0], 1), qe.Ball([5.0], 2)))
    assert result.lower <= 3 <= result.upper and result.converged
    assert result.pieces.tolist() == [1, 0]


@pytest.mark.slow
def test_a_list_of_two_agrees_with_two_arguments():
    a, b = balls()[:2]
    listed = qe.margin(PHI, (a, b))
    plain = qe.margin(PHI, a, b)
    for name in ("lower", "upper", "z", "dual", "converged"):
        np.testing.assert_allclose(getattr(listed, name), getattr(plain, name), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", [("hull", "ellipsoid"), ("cube", "sparse")], ids="-".join)
def test_mixed_kinds_and_sizes(kinds):
    rng = np.random.default_rng(2)
    phi = rng.standard_normal((5, 4)).astype("float32")

    def piece(kind, center, size):
        one = make(kind, rng, center)
        if kind == "hull":
            return qe.Hull(center + 0.3 * (one.points[:size] - center))
        return qe.Ellipsoid(center, one.axes[:, : size % 3 + 1]) if kind == "ellipsoid" else one

    for order in itertools.islice(itertools.permutations(2 * CENTERS), 0, 720, 103):
        first, second = kinds
        classes = [
            qe.Union(piece(first, order[0], 3), piece(second, order[1], 4)),
            piece(second, order[2], 5),
            qe.Union(piece(first, order[3], 6), piece(first, order[4], 1)),
        ]
        result = qe.margin(phi, classes)
        truth = min(conic_pair(phi, *pair) for pair in piece_pairs(classes).values())
        assert result.converged and result.lower - 1e-7 <= truth <= result.upper + 1e-7
        nearest = check_certificates(phi, classes, result)
        assert distance_to(result.z, *nearest) < 1e-5


@pytest.mark.slow
def test_the_derivative_is_that_of_the_nearest_pair(x64):
    """Traced and concrete pieces share a stack, and each block of pairs has its turn."""
    phi = PHI.astype(float)

    @jax.jit
    @jax.value_and_grad
    def tau(inputs):
        phi, centers, radius = inputs
        first = qe.Union(qe.Ball(CENTERS[0], 0.1), Cube(centers[0], radius))
        return qe.margin(phi, [first, qe.Ball(centers[1], radius), qe.Ball(centers[2], 0.1)]).tau

    rng = np.random.default_rng(3)
    for near, to in [(1, CENTERS[0]), (2, CENTERS[1]), (2, CENTERS[2])]:
        centers = CENTERS[1:4].copy()
        centers[near] = to + np.array([0.5, 0.2, -0.3, 0.4])
        inputs = phi, centers, np.float64(0.05)
        step = [1e-4 * rng.standard_normal(np.shape(x)) for x in inputs]
        value, gradient = tau(inputs)
        above, _ = tau(tuple(x + dx for x, dx in zip(inputs, step, strict=True)))
        below, _ = tau(tuple(x - dx for x, dx in zip(inputs, step, strict=True)))
        slope = sum(np.vdot(g, dx) for g, dx in zip(gradient, step, strict=True))
        assert value > 0 and slope == pytest.approx(float(above - below) / 2, rel=1e-3)


@pytest.mark.slow
def test_vmap_agrees_with_single_calls():
    batch = np.stack([CENTERS, CENTERS[::-1], 0 * CENTERS, CENTERS]).astype("float32")
    radii = np.float32([0.4, 0.1, 0.4, -1])
    results = jax.jit(jax.vmap(lambda c, r: qe.margin(PHI, balls(c, r))))(batch, radii)
    for index in range(3):
        classes = balls(batch[index], radii[index])
        result = jax.tree.map(lambda x, index=index: x[index], results)
        assert abs(result.tau - qe.margin(PHI, classes).tau) < 1e-4
        check_certificates(PHI, classes, result)
    assert np.isnan(results.tau[3])
    with pytest.raises(ValueError, match="a batch"):
        results.certificates.dual(0)


@pytest.mark.slow
def test_what_is_wanted_is_settled():
    classes = Classes.of(balls())
    full = qe.margin(PHI, balls())

    @jax.jit
    def bracket(wanted):
        limits = Limits(np.float32(1e-5), np.int32(1000), wanted)
        return many.many_bracket("auto", PHI, classes, limits)[0]

    for share in (0.1, 0.999, 1.001, 30):
        wanted = Wanted(share * full.tau[None], jnp.float32(-np.inf))
        result = bracket(wanted)
        assert wanted.is_settled_by(result.lower, result.upper)
        assert result.lower <= full.upper and full.lower <= result.upper
    assert bracket(wanted._replace(least=2 * full.tau)).converged


@pytest.mark.slow
def test_a_dual_for_which_there_was_no_room_is_nan(monkeypatch):
    monkeypatch.setattr(many, "MAX_HELD_NUMBERS", 2)
    corners = 3 * np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
    held = qe.margin([[1, 0.5], [0.5, -1]], balls(corners, 1.4), max_steps=0).certificates
    assert (held.slot > 0).any()
    assert (np.isnan(held.dual(slice(None))).all(axis=1) == (held.slot > 0)).all()


@pytest.mark.slow
def test_the_program_does_not_grow_with_the_classes():
    def lines(count):
        rng = np.random.default_rng(count)
        hulls = [qe.Hull(rng.standard_normal((2 + index % 5, 4))) for index in range(count)]
        return jax.jit(lambda phi: qe.margin(phi, hulls)).lower(PHI).as_text().count("\n")

    assert lines(30) <= 1.01 * lines(3)


def test_refusals():
    ball = qe.Ball([0.0], 1)
    kinds = [Cube(np.zeros(1), np.ones((1,) * rank)) for rank in range(9)]
    uneven = [qe.Hull(np.zeros((2**17 + 1, 1))), *[qe.Hull([[0.0]])] * 1023]
    for arguments, message in [
        ([[ball]], "at least two, got 1"),
        ([[ball, ball], ball], "b must be left out"),
        ([[ball, [ball]]], r"classes\[1\] must be a set"),
        ([ball, qe.Union(ball, qe.Ball([0.0], -1))], r"b.pieces\[1\].radius"),
        ([[ball, qe.Ball([0.0, 1.0], 1)]], r"classes\[1\] has dimension 2"),
        ([[qe.Ball([0.0, 1.0], 1)] * 2], "phi has 1 columns"),
        ([qe.Union(qe.Ball([0.0, 1.0], 1))], "each row of phi has dimension 1"),
        ([[ball] * 1025], "at most 1,024 classes"),
        ([qe.Union(*[ball] * 2**14), ball], "at most 16,384 pieces"),
        ([qe.Union(*[ball] * 725)] * 2, "at most 524,288 pairs"),
        ([kinds], "at most 8 kinds"),
        ([uneven], "padded to the size of the largest"),
    ]:
        with pytest.raises(ValueError, match=message):
            qe.margin([[1.0]], *arguments)
    with pytest.raises(ValueError, match="at least one piece"):
        qe.Union()
    with pytest.raises(ValueError, match="a is a Union"):
        qe.prove([[1.0]], qe.Union(ball, ball), ball)
