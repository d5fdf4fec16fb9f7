"""`cover` clips no point and wastes no cell, and `separation_loss` is finite for any batch."""

import cvxpy as cp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from exact import rational
from jax.test_util import check_grads
from oracles import solve
from shapes import KINDS, conic_point, make, stack, support

import qeclipse_jax as qe

RNG = np.random.default_rng(0)
PHI = RNG.standard_normal((3, 4), "f4")
LABELS = np.array([0, 1, 2, 1, 0, 2, 2, 9, 1, 0, 0, 9])  # 9 marks padding
POINTS = RNG.standard_normal((12, 4), "f4") + 3 * np.float32(LABELS[:, None] % 9)


def hulls(points, labels):
    return [qe.Hull(points, mask=labels == label) for label in range(3)]


def covered_loss(phi, points, labels):
    emb = qe.cover(phi, hulls(points, labels), bits=2)
    return qe.separation_loss(emb.phi, hulls(points, labels), emb.delta)


def plain_loss(phi, points, labels):
    return qe.separation_loss(phi, hulls(points, labels))


@jax.jit
def both_losses(phi, points, labels):
    """One program, which most tests of the loss share."""
    cover = qe.cover(phi, hulls(points, labels), bits=2)
    return jax.value_and_grad(plain_loss, (0, 1))(phi, points, labels), cover


def exact_positions(emb, points):
    return rational(points) @ rational(emb.phi).T + rational(emb.dither)


def hostile_batch(rng, dtype):
    """At any scale and origin, with terms of one sign, constant rows and absent classes."""
    octaves = np.finfo(dtype).maxexp - 30
    scale = 2.0 ** rng.uniform(-octaves, octaves)
    origin = rng.choice([0, 1]) * 2 ** rng.uniform(0, np.finfo(dtype).nmant + 2)
    extends = rng.random(4) < rng.choice([0.5, 1])
    points = scale * 2.0**-26 * (origin * rng.random(4) + extends * rng.random((12, 4)))
    phi = rng.choice([np.abs, np.positive])(rng.standard_normal((3, 4))) * (rng.random(4) < 0.8)
    phi *= 2.0 ** rng.uniform(-octaves, octaves, (3, 1))
    labels = np.where(rng.random(12) < rng.choice([0.1, 0.7]), 9, LABELS)
    points[labels == 9] = rng.choice([np.nan, np.inf, 1e38])
    return phi.astype(dtype), points.astype(dtype), labels


@pytest.mark.parametrize(
    ("bits", "precision"),
    [
        (2, "float32"),
        pytest.param(1, "float64", marks=pytest.mark.slow),
        pytest.param(24, "float32", marks=pytest.mark.slow),
    ],
)
def test_no_point_is_clipped_in_exact_arithmetic(bits, precision):
    rng = np.random.default_rng(bits)
    batches = [hostile_batch(rng, precision) for _ in range(150)]
    extremes = np.finfo(precision).max / 16, np.finfo(precision).smallest_subnormal * 64
    batches += [(PHI.astype(precision), size * POINTS, LABELS) for size in extremes]
    with jax.enable_x64(precision == "float64"):
        cover = jax.vmap(lambda phi, *batch: qe.cover(phi, hulls(*batch), bits))
        embeddings = jax.device_get(cover(*stack(batches)))
    assert embeddings.phi.dtype == precision and embeddings.bits == bits

    half, full_rows = 2 ** (bits - 1), 0
    for k, (_, points, labels) in enumerate(batches):
        emb = jax.tree.map(lambda x, k=k: x[k], embeddings)
        positions = exact_positions(emb, points[labels != 9])
        assert (np.abs(positions) < half).all()
        if len(positions):
            full_rows += np.sum(np.ptp(positions, axis=0) > 0.999 * 2 * half)
    assert full_rows > 150


def test_the_cells_just_cover_whatever_the_size_of_a_row_or_of_the_points():
    _, emb = both_losses(PHI, POINTS, LABELS)
    positions = np.float64(exact_positions(emb, POINTS[LABELS != 9]))
    assert np.allclose(positions.min(axis=0), -2, atol=1e-4)
    assert np.allclose(positions.max(axis=0), 2, atol=1e-4)
    factors = emb.phi / PHI
    assert (factors > 0).all() and np.allclose(factors, factors[:, :1]) and emb.delta == 1

    for size in np.float32([1e-28, 1e28]):
        _, other = both_losses(PHI * np.float32([[1e-30], [1], [1e30]]), size * POINTS, LABELS)
        assert np.allclose(size * other.phi, emb.phi, rtol=1e-5)
        assert np.allclose(other.dither, emb.dither, atol=1e-5)


def test_a_constant_row_becomes_zero_and_invalid_input_nan():
    flat = np.where([True, False, False, False], np.float32(5), POINTS)
    _, emb = both_losses(np.eye(3, 4, dtype="f4"), flat, LABELS)
    assert not emb.phi[0].any() and emb.dither[0] == 0.5 and emb.phi[1:].any(axis=1).all()

    for phi, points in ((PHI * np.nan, POINTS), (PHI, np.where(flat == 5, np.inf, flat))):
        (loss, slopes), emb = both_losses(phi, points, LABELS)
        assert np.isnan(loss) and np.isnan(emb.phi).all() and np.isnan(emb.dither).all()
        assert not any(slope.any() for slope in slopes)


HARD_BATCHES = {
    "one class": (POINTS, 0 * LABELS),
    "no class": (POINTS, 0 * LABELS + 9),
    "single points": (POINTS, np.arange(12)),
    "collapsed": (0 * POINTS + 3, LABELS),
    "zero": (0 * POINTS, LABELS),
    "collapsed but for rounding": (3 + 1e-7 * POINTS, LABELS),
    "two classes alike": (POINTS[np.arange(12) // 3], np.arange(12) % 3),
    "tiny": (1e-36 * POINTS, LABELS),
    "subnormal": (1e-43 * POINTS, LABELS),
    "huge": (3e38 * np.tanh(POINTS - 3), LABELS),
    "huge single points": (3e38 * np.tanh(POINTS - 3), np.arange(12)),
}


def is_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize("name", HARD_BATCHES)
def test_the_loss_and_its_gradient_are_finite(name):
    ((loss, slopes), _) = found = both_losses(PHI, *HARD_BATCHES[name])
    assert is_finite(found)
    if name in ("one class", "no class"):
        assert loss == 0 and not any(slope.any() for slope in slopes)
    if name in ("single points", "tiny"):
        assert all(slope.any() for slope in slopes)


@pytest.mark.slow
def test_one_invalid_class_has_no_loss():
    hull = qe.Hull(np.float32([[1, np.nan]]), mask=np.ones(1, bool))
    assert np.isnan(qe.separation_loss(np.eye(2, dtype="float32"), [hull]))


def test_they_are_finite_through_a_cover_too():
    gradient = jax.jit(jax.value_and_grad(covered_loss, (0, 1)))
    for name, batch in HARD_BATCHES.items():
        assert is_finite(gradient(PHI, *batch)), name

    # Nothing is gained by growing a row of Φ, or by growing or moving all the points.
    _, (by_phi, by_points) = gradient(PHI, POINTS, LABELS)
    assert np.abs(by_phi).max() > 0.1 and np.abs(by_points).max() > 0.1
    assert np.allclose((by_phi * PHI).sum(axis=1), 0, atol=1e-3)
    assert np.allclose([np.vdot(by_points, POINTS), *by_points.sum(axis=0)], 0, atol=1e-3)


def test_the_loss_is_the_mean_over_the_pairs_that_are_there():
    points = np.float32(np.eye(12, 1) * 2 + np.eye(12, 1, -1) * 5) * np.eye(1, 4, dtype="f4")
    phi = np.eye(3, 4, dtype="f4")
    ((of_three, _), _) = both_losses(phi, points, np.arange(12))  # at 2, 5 and 0
    ((of_two, _), _) = both_losses(phi, points, np.array([0, 2, *[9] * 10]))
    assert of_three == pytest.approx(np.log((3**-4 + 2**-4 + 5**-4) / 3), rel=1e-5)
    assert of_two == pytest.approx(np.log(3**-4), rel=1e-5)
    assert qe.separation_loss(PHI, []) == qe.separation_loss(PHI, [qe.Hull(POINTS)]) == 0


@pytest.mark.slow
def test_a_cover_among_a_callers_strict_settings(small_heap):
    points, labels = jax.device_put((POINTS, LABELS))
    classes = hulls(points, labels)
    mesh = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Explicit,))
    by_columns = jax.NamedSharding(mesh, jax.P(None, "i"))
    with jax.numpy_dtype_promotion("strict"), jax.debug_nans(True), jax.checking_leaks():
        plain, sharded = (
            qe.cover(phi, classes, bits=2).phi for phi in (PHI, jax.device_put(PHI, by_columns))
        )
    assert np.allclose(plain, sharded, rtol=1e-6)


def test_refusals():
    classes = hulls(POINTS, LABELS)
    for message, call in {
        "bits must be a whole number": lambda: qe.cover(PHI, classes, None),
        "bits must be at least 1": lambda: qe.cover(PHI, classes, 0),
        "bits must be at most 24": lambda: qe.cover(PHI, classes, 25),
        "dimension 4, but phi has 3": lambda: qe.cover(PHI.T, classes, 2),
        r"classes\[0\] must be a set": lambda: qe.cover(PHI, POINTS, 2),
        "classes must be a list of sets, got Hull": lambda: qe.separation_loss(PHI, classes[0]),
        "delta must be finite and positive": lambda: qe.separation_loss(PHI, classes, 0.0),
        "power must be finite and positive": lambda: qe.separation_loss(PHI, classes, power=-1),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
def test_every_kind_of_set_is_just_covered_and_has_a_derivative(x64):
    rng = np.random.default_rng(1)
    kinds = (*KINDS, "cube")
    # Each set lies far out along an axis of its own, so that it ends one row.
    centers = 6 * np.eye(len(kinds), 8)
    sets = [make(kind, rng, center, "float64") for kind, center in zip(kinds, centers, strict=True)]
    phi = np.eye(len(kinds), 8) + 0.1 * rng.standard_normal((len(kinds), 8))

    @jax.jit
    def covered(phi, sets):
        emb = qe.cover(phi, [qe.Union(*sets[:2]), *sets[2:]], bits=3)
        return emb.phi, emb.dither

    for row, dither in zip(*map(np.asarray, covered(phi, sets)), strict=True):
        for sign in (1, -1):
            assert 3.999 < max(support(one, sign * row) for one in sets) + sign * dither < 4
    arguments = jax.tree.map(jnp.asarray, (phi, sets))
    check_grads(covered, arguments, order=1, modes=["rev"], eps=1e-6, atol=1e-5, rtol=1e-5)


@pytest.mark.slow
def test_an_intersection_is_just_covered_and_then_separated_by_its_margin():
    """A short search for its support is off by a tenth, which is many of these cells."""
    rng = np.random.default_rng(0)
    phi = rng.standard_normal((3, 12), "f4")
    within = qe.Intersection(make("hull", rng, np.zeros(12)), qe.Box(-0.15, np.inf))
    emb = qe.cover(phi, within, bits=6)
    x, inside = conic_point(within)
    positions = np.float64(emb.phi) @ x + np.float64(emb.dither)
    for end in (*positions, *-positions):
        assert 31.9 < solve(cp.Problem(cp.Maximize(end), inside)) < 32

    # The image of this point is 1.1 cells from the set's, on the way to a corner of the range.
    gap = solve(cp.Problem(cp.Minimize(cp.norm(positions - 20, "inf")), inside))
    image = positions.value + (20 - positions.value) * 1.1 / gap
    point = np.linalg.lstsq(np.float64(emb.phi), image - np.float64(emb.dither))[0]
    verdict = qe.eclipse(emb, within, qe.Ball(point, 0.0), effort=0)
    assert gap > 1.1 and verdict.reason == qe.Reason.MARGIN


@pytest.mark.slow
def test_a_structured_or_sparse_matrix_is_covered_as_its_entries_are():
    circulant = qe.draw_embedding(jax.random.key(0), 3, 4, 1.0, "circulant").phi
    one = qe.Hull(POINTS)
    for phi, entries in ((circulant, np.asarray(circulant)), (scipy.sparse.coo_array(PHI), PHI)):
        emb = qe.cover(phi, one, bits=2)
        assert (np.abs(exact_positions(emb, POINTS)) < 2).all()
        assert np.allclose(emb.phi, qe.cover(entries, one, bits=2).phi, rtol=1e-6)


def near_ties(build, bits, count=24):
    """The least ratio and the verdict, on the way by bisection to a ratio of 1 from both sides."""

    @jax.jit
    def ratio_and_verdict(phi, shapes, gap):
        classes = build(shapes, gap)
        emb = qe.cover(phi, classes, bits)
        ratio = qe.separation_ratio(emb.phi, *classes, delta=emb.delta).value
        return ratio, qe.eclipse(emb, *classes, effort=0).separated

    rng = np.random.default_rng(bits)
    for _ in range(count):
        problem = rng.standard_normal((5, 4), "f4"), rng.standard_normal((2, 6, 4), "f4")
        low, high = np.float32([0, 64])
        while low < (gap := (low + high) / 2) < high:
            ratio, is_separated = ratio_and_verdict(*problem, gap)
            yield float(ratio), bool(is_separated)
            low, high = (low, gap) if ratio > 1 else (gap, high)


def two_hulls(shapes, gap):
    return [qe.Hull(shapes[0] + gap), qe.Hull(shapes[1])]


def two_balls(shapes, gap):
    return [qe.Ball(shapes[0, 0] + gap, 1.0), qe.Ball(shapes[1, 0], 2.0)]


@pytest.mark.slow
@pytest.mark.parametrize(("build", "bits"), [(two_hulls, 2), (two_balls, 1)])
def test_a_ratio_above_one_is_separated_with_no_search_however_near_the_tie(build, bits):
    ratios, separated = np.transpose(list(near_ties(build, bits)))
    assert separated[ratios > 1].all() and not separated.all()
    assert np.sum((ratios > 1) & (ratios < 1 + 3e-7)) >= 12
