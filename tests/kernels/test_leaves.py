"""Any numbers may be in any leaf. A bracket or a verdict is then true of them, or says nothing."""

import math
from dataclasses import replace
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from exact import holds, rational, root
from jax.experimental.sparse import BCOO
from scipy.linalg import null_space
from shapes import ROUNDS, stack

import qeclipse_jax as qe
from qeclipse_jax.kernels import arguments
from qeclipse_jax.sensors.matrices import CirculantMatrix, HadamardMatrix

KEY = jax.random.key(0)
M, N = 4, 8
MATRICES = ["gaussian", "hadamard", "circulant", "bcoo"]


def one_entry(x, rng, value):
    x = np.array(x)
    x.flat[rng.integers(x.size)] = value
    return x


DISTURBANCES = [
    lambda x, rng: x * rng.uniform(0.9, 1.1, x.shape),
    lambda x, rng: x + rng.standard_normal(x.shape),
    lambda x, rng: x * 10 ** rng.uniform(-9, 9),
    lambda x, rng: -x,
    lambda x, rng: 0 * x,
    lambda x, rng: rng.choice(x.ravel(), x.shape),
    lambda x, rng: one_entry(x, rng, 1000),
    lambda x, rng: one_entry(x, rng, np.nan),
    lambda x, rng: one_entry(x, rng, np.inf),
]


def disturbed(tree, rng, dtype="float32"):
    """The tree with each of its leaves disturbed in turn, in each way. Integers become floats."""
    leaves, structure = jax.tree.flatten(tree)
    leaves = [np.asarray(leaf, dtype) for leaf in leaves]
    for index, leaf in enumerate(leaves):
        for disturb in DISTURBANCES * ROUNDS:
            changed = np.asarray(disturb(leaf, rng), dtype)
            yield structure.unflatten([*leaves[:index], changed, *leaves[index + 1 :]])


def is_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def entry(results, index):
    return jax.tree.map(lambda x: x[index], results)


def exact_matrix(phi):
    """In fractions, or None if the leaves describe no matrix."""
    if not is_finite(phi):
        return None
    if isinstance(phi, BCOO):
        entries = rational(np.zeros(phi.shape))
        for value, (row, column) in zip(rational(phi.data), phi.indices.tolist(), strict=True):
            if row in range(-M, M) and column in range(-N, N):
                entries[row, column] += value
        return entries
    if not isinstance(phi, HadamardMatrix | CirculantMatrix):
        return rational(phi)
    numbers = phi.rows.tolist()
    if not all(number in range(N) for number in numbers):
        return None
    if isinstance(phi, HadamardMatrix):
        rows = [[(-1) ** (int(r) & k).bit_count() for k in range(N)] for r in numbers]
    else:
        rows = [np.roll(rational(phi.taps[0]), int(r)) for r in numbers]
    return np.array(rows, object) * rational(phi.signs)


def exact_codes(emb, images):
    positions = (images + rational(emb.dither)) / Fraction(float(emb.delta))
    if emb.quantiser is None:
        return [math.floor(position) for position in positions]
    return [sum(position >= edge for edge in emb.quantiser.edges()) for position in positions]


def drawn(kind, rng):
    if kind != "bcoo":
        return qe.draw_embedding(KEY, M, N, 1.0, kind).phi
    places = rng.integers(0, [M, N], (48, 2))  # many of which are duplicates
    return BCOO((rng.standard_normal(48), places), shape=(M, N))


def disturbed_matrices(kind, rng, dtype="float32"):
    for phi in disturbed(drawn(kind, rng), rng, dtype):
        if kind == "bcoo":  # JAX takes only integers for its indices
            phi.indices = np.nan_to_num(phi.indices).clip(-1e9, 1e9).astype("int32")
        yield phi


def at_an_edge(phi, rng):
    """Two near points, and an embedding with an edge that rounding Φ would move past them."""
    x1 = 100 * rng.standard_normal(N)
    x2 = x1 + 1e-8 * rng.standard_normal(N)
    entries = exact_matrix(phi)
    dither = np.zeros(M)
    if entries is not None:
        rounded = np.asarray(entries, "float32") if rng.random() < 0.7 else entries
        dither = -np.asarray(rounded, float) @ (x1 + x2) / 2 + [0, 0.5, 0.5, 0.5]
    return qe.Embedding(phi, dither, np.float64(1)), x1, x2


def answers(emb, x1, x2):
    a, b = qe.Ball(x1, 0.0), qe.Ball(x2, 0.0)
    return qe.margin(emb.phi, a, b), qe.eclipse(emb, a, b, effort=0)


def check_points(emb, x1, x2, margin, verdict, codes):
    """Returns whether the verdict says anything."""
    entries = exact_matrix(emb.phi)
    if entries is None:
        assert np.isnan(margin.lower) and not margin.converged
        assert not verdict.separated and not verdict.collided
        return False
    first, second = entries @ rational(x1), entries @ rational(x2)
    tau = max(abs(first - second))
    assert holds(margin, tau, tau)
    are_equal = exact_codes(emb, first) == exact_codes(emb, second)
    assert not (verdict.separated if are_equal else verdict.collided)
    if verdict.separated or verdict.collided:
        assert (codes[0] == codes[1]).all() == are_equal
    return verdict.separated or verdict.collided


@pytest.mark.parametrize("leaf_dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", MATRICES)
def test_a_direct_call_is_true_of_any_matrix(kind, leaf_dtype):
    """With x64 off, NumPy's float64 leaves must still enter whole."""
    rng = np.random.default_rng(0)
    decided = []
    for phi in disturbed_matrices(kind, rng, leaf_dtype):
        emb, x1, x2 = at_an_edge(phi, rng)
        margin, verdict = answers(emb, x1, x2)
        codes = emb.codes([x1, x2]) if verdict.separated or verdict.collided else None
        decided.append(check_points(emb, x1, x2, margin, verdict, codes))
    assert any(decided)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MATRICES[1:])
def test_a_traced_call_is_true_of_any_matrix(kind, x64, monkeypatch):
    """The margin takes Φ through its products, and the eclipse forms it."""
    monkeypatch.setattr(arguments, "MOST_FORMED", 0)
    rng = np.random.default_rng(1)
    cases = [at_an_edge(phi, rng) for phi in disturbed_matrices(kind, rng)]

    @jax.jit
    def traced(emb, x1, x2):
        return *answers(emb, x1, x2), emb.codes(jnp.stack([x1, x2]))

    decided = [check_points(*case, *traced(*case)) for case in cases]
    assert sum(decided) > len(cases) / 3


def test_a_trained_circulant_embedding_never_separates_equal_codes():
    emb = qe.draw_embedding(KEY, M, N, 1.0, "circulant")
    rng = np.random.default_rng(2)
    x = rng.standard_normal((16, N), "float32")

    def with_floats(taps, signs):
        return replace(emb, phi=replace(emb.phi, taps=taps, signs=signs))

    slope = jax.jit(jax.grad(lambda w: (with_floats(*w)(x, straight_through=True) ** 2).mean()))
    weights, adam = (emb.phi.taps, emb.phi.signs), optax.adam(0.01)
    state = adam.init(weights)
    for _ in range(5):
        updates, state = adam.update(slope(weights), state)
        weights = optax.apply_updates(weights, updates)
    phi = with_floats(*weights).phi
    assert (np.abs(phi.signs) != 1).all()
    assert (rational(np.asarray(phi, float)) == exact_matrix(phi)).all()

    for _ in range(40):
        trained, x1, x2 = at_an_edge(phi, rng)
        check_points(trained, x1, x2, *answers(trained, x1, x2), trained.codes([x1, x2]))


@pytest.mark.parametrize("kind", ["hadamard", "circulant"])
def test_codes_under_large_signs_are_those_of_the_formed_matrix(kind, x64):
    """Every image is on an edge, where only a sum in the fixed order gives the same code."""
    rng = np.random.default_rng(3)
    phi = qe.draw_embedding(KEY, 32, 64, 1.0, kind).phi
    phi = replace(phi, signs=1e9 * rng.standard_normal(phi.signs.shape))
    x = null_space(np.asarray(phi)) @ rng.standard_normal(32)
    emb = qe.Embedding(phi, np.zeros(32), 1.0)
    np.testing.assert_array_equal(emb.codes(x), replace(emb, phi=np.asarray(phi)).codes(x))


@pytest.mark.parametrize("kind", ["gaussian", "hadamard", "circulant"])
def test_codes_count_a_subnormal_beside_a_huge_factor(kind, x64):
    rng = np.random.default_rng(7)
    phi = drawn(kind, rng)
    scales = [(1e300, 1e-310), (1e-310, 1e300)] if kind == "gaussian" else [(1e300, 1e-310)]
    for gain, size in scales:
        if kind == "gaussian":
            scaled = gain * np.asarray(phi)
        else:
            scaled = replace(phi, signs=gain * np.asarray(phi.signs))
        emb = qe.Embedding(scaled, np.zeros(M), 1e-12)
        x = size * rng.standard_normal(N)
        entries = exact_matrix(jax.device_get(scaled))
        assert emb.codes(x).tolist() == exact_codes(emb, entries @ rational(x))


def test_an_entry_that_underflows_proves_nothing():
    phi = CirculantMatrix(np.full((1, 1), 1e-200), np.full((1, 1), 1e-200), np.zeros(1, int), 1)
    assert np.isnan(qe.margin(phi, qe.Ball([1e300], 0.0)).upper)


def test_a_row_that_does_not_exist_has_no_code():
    emb = qe.draw_embedding(KEY, M, N, 1.0, "hadamard")
    emb = replace(emb, phi=replace(emb.phi, rows=np.array([0, N, -1, 1.5])))
    assert np.isnan(jax.jit(emb.__call__)(np.ones(N))).tolist() == [False, True, True, True]
    with pytest.raises(ValueError, match="a row number names no row"):
        emb.codes(np.ones(N))


def test_factors_of_another_shape_are_refused():
    phi = qe.draw_embedding(KEY, M, N, 1.0, "circulant").phi
    with pytest.raises(ValueError, match=r"phi.taps must have shape \(1, 8\)"):
        qe.margin(replace(phi, taps=np.ones((1, N + 1))), qe.Ball(np.ones(N), 1.0))


@pytest.mark.parametrize("delta", [-1.0, 0.0, np.inf, np.nan])
def test_a_traced_delta_that_is_no_width_gives_no_code_and_no_distance(delta):
    emb = replace(qe.draw_embedding(KEY, M, N, 1.0), delta=delta)
    assert (jax.jit(qe.Embedding.codes)(emb, np.ones(N)) == -(2**31)).all()
    assert np.isnan(jax.jit(qe.Embedding.distance)(emb, np.ones(M, int), np.zeros(M, int)))


@pytest.mark.parametrize("kind", ["gaussian", "circulant"])
def test_distance_tests_the_entries_of_any_matrix(kind):
    emb = qe.draw_embedding(KEY, M, 256, 1.0, kind)
    phi = 3 * emb.phi if kind == "gaussian" else replace(emb.phi, signs=3 * emb.phi.signs)
    codes = np.ones(M, int), np.zeros(M, int)
    traced = jax.jit(qe.Embedding.distance)
    assert traced(emb, *codes) == pytest.approx(emb.distance(*codes))
    assert np.isnan(traced(replace(emb, phi=phi), *codes))
    with pytest.raises(ValueError, match="mean magnitude"):
        replace(emb, phi=phi).distance(*codes)


# Under one row, a convex set is an interval, and this row gives every kind a closed form.
ROW = np.array([1, -1, 1, -1])
FAR = 4.0 * ROW
POINTS = np.random.default_rng(4).standard_normal((4, 4))
SETS = {
    "ball": qe.Ball(FAR, 1.0),
    "hull": qe.Hull(POINTS, mask=np.array([1, 0, 1, 1])),
    "box": qe.Box(FAR - 1, FAR + 0.5),
    "ellipsoid": qe.Ellipsoid(POINTS[0], POINTS[:, 1:3]),
    "sparse": qe.SparseBall(FAR, 1.0, 2.0),
    "lowrank": qe.LowRankBall(POINTS[0], 1.0, 1, (2, 2)),
    "within": qe.Intersection(qe.Box(FAR - 1, FAR + 1), qe.Box(FAR - 2, FAR + 0.5)),
    "union": qe.Union(qe.Ball(POINTS[0], 1.0), qe.Ball(-FAR, 0.5)),
}


def intervals(one):
    """What each piece covers along `ROW`, to 200 bits. It is None if the leaves describe no set."""
    if isinstance(one, qe.Union):
        pieces = [intervals(piece) for piece in one.pieces]
        return None if None in pieces else [piece for (piece,) in pieces]
    if isinstance(one, qe.Intersection):
        if intervals(one.a) is None:
            return None
        sides = np.maximum(one.a.lower, one.k.lower), np.minimum(one.a.upper, one.k.upper)
        return intervals(qe.Box(*sides))
    if isinstance(one, qe.Hull):
        counted = one.points[one.mask != 0]
        if not np.isin(one.mask, (0, 1)).all() or not is_finite(counted):
            return None
        images = rational(counted) @ ROW
        return [(min(images), max(images))] if len(images) else []
    if isinstance(one, qe.SparseBall):
        one = replace(one, sparsity=np.minimum(one.sparsity, 4))
    if not is_finite(one) or getattr(one, "radius", 0) < 0 or getattr(one, "sparsity", 1) <= 0:
        return None
    if isinstance(one, qe.Box):
        terms = np.stack([rational(one.lower) * ROW, rational(one.upper) * ROW])
        ends = terms.min(axis=0).sum(), terms.max(axis=0).sum()
        return [ends] if (one.lower <= one.upper).all() else None
    if isinstance(one, qe.Ellipsoid):
        square = sum((ROW @ rational(one.axes)) ** 2)
    else:
        square = rational(one.radius) ** 2 * rational(getattr(one, "sparsity", 4))
    middle, (reach, _) = rational(one.center) @ ROW, root(square)
    return [(middle - reach, middle + reach)]


def check_sets(emb, a, b, margin, verdict):
    """Returns whether the answers say anything."""
    first, second = intervals(a), intervals(b)
    is_decided = verdict.separated or verdict.collided
    if first is None or second is None:
        assert np.isnan(margin.lower) or margin.upper == np.inf
        assert not verdict.collided
        # An intersection that is empty by a hair is not always known to be so.
        assert isinstance(a, qe.Intersection) or (np.isnan(margin.lower) and not is_decided)
        return False
    pairs = [(one, other) for one in first for other in second]
    if not pairs:
        assert margin.lower == np.inf and verdict.separated
        return True
    tau = min(max(one[0] - other[1], other[0] - one[1], 0) for one, other in pairs)
    assert holds(margin, tau, tau)
    if not (is_finite(emb) and emb.delta > 0):
        assert not is_decided
        return False

    def share_a_code(*both):
        lowest, highest = (exact_codes(emb, np.array(ends)) for ends in zip(*both, strict=True))
        return max(lowest) <= min(highest)

    do_collide = any(share_a_code(*pair) for pair in pairs)
    assert not (verdict.separated if do_collide else verdict.collided)
    return is_decided and margin.converged


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "quantiser"),
    [
        ("ball", "union", qe.quantisers.Edges([-1.0, 0.5, 3.0])),
        ("box", "hull", None),
        ("sparse", "lowrank", None),
        ("within", "ellipsoid", None),
    ],
)
def test_a_traced_call_is_true_of_any_sets_dither_and_delta(first, second, quantiser):
    rng = np.random.default_rng(5)
    phi = np.float32(ROW[None])
    cases = list(disturbed((np.ones(1), 6.0, SETS[first], SETS[second]), rng))

    def traced(case):
        dither, delta, a, b = case
        emb = qe.Embedding(phi, dither, delta, quantiser=quantiser)
        return qe.margin(phi, a, b, max_steps=200), qe.eclipse(emb, a, b, effort=0.05)

    results = jax.device_get(jax.jit(lambda cases: jax.lax.map(traced, cases))(stack(cases)))
    decided = []
    for index, (dither, delta, a, b) in enumerate(cases):
        emb = qe.Embedding(phi, dither, delta, quantiser=quantiser)
        decided.append(check_sets(emb, a, b, *entry(results, index)))
    assert sum(decided) > len(cases) / 3


@pytest.mark.parametrize("kind", ["ball", "hull", "box", "ellipsoid", "sparse", "lowrank"])
def test_the_traced_support_of_no_set_is_not_finite(kind):
    cases = list(disturbed(SETS[kind], np.random.default_rng(6)))
    found = jax.jit(jax.vmap(lambda one: one.support(np.float32(ROW))))(stack(cases))
    for one, value in zip(cases, np.asarray(found), strict=True):
        assert np.isfinite(value) == bool(intervals(one))
