"""Small inputs on which rounding, far origins or unusual sets can make an answer false."""

from dataclasses import dataclass, field, replace
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import holds, rational

import qeclipse_jax as qe
from qeclipse_jax.runs.storage.code import OwnCode
from qeclipse_jax.studies.geometry import Geometry
from qeclipse_jax.trials.describe import describe_sweep
from qeclipse_jax.trials.families import Family

OPTIMISED = True
GRID = {"m": 2, "sigma": 4, "trials": 3}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Slab:
    """A user's box, with a tuple of unlike arrays, a static field, and an argmax in its code."""

    parts: tuple
    stretch: float = field(default=1.0, metadata={"static": True})

    @property
    def center(self):
        return self.parts[0]

    def support(self, direction):
        top = jnp.argmax(jnp.stack([direction, -direction]), axis=0)
        return direction @ (self.center + self.stretch * self.parts[1] * (1 - 2 * top))

    def project(self, point):
        half = self.stretch * self.parts[1]
        return jnp.clip(point, self.center - half, self.center + half)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Narrow(Slab):
    def project(self, point):
        return jax.lax.max(super().project(point), jnp.float32(-1e30))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Liar(Slab):
    def support(self, direction):
        return (direction @ self.center + super().support(direction)) / 2


@pytest.mark.slow
def test_long_sums_of_one_sign():
    x = np.full(4096, 0.23, "f4")
    sets = qe.Hull(np.stack([x, 2 * x, 3 * x])), qe.Box(x, 2 * x), Slab((x, np.float32(0)))
    for one in (*sets, qe.Ellipsoid(2 * x, x[:, None])):
        result, tau = qe.margin(np.ones((2, 4096), "f4"), one), 4096 * Fraction(float(x[0]))
        assert result.converged and holds(result, tau, tau)


def test_a_hull_far_from_the_origin():
    result = qe.margin(jnp.eye(1), qe.Ball(jnp.array([1e6 + 2]), 1), qe.Hull(jnp.full((3, 1), 1e6)))
    assert result.converged and holds(result, 1, 1)


def test_a_users_own_code():
    results = [
        qe.margin(np.eye(2), kind((np.array([3.0, 1]), 0.5))) for kind in (Slab, Narrow, Liar)
    ]
    assert all(holds(result, 2.5, 2.5) for result in results[:2]) and results[0].converged
    assert results[1].upper - results[1].lower < 1e-3
    assert (results[2].lower, results[2].upper, results[2].converged) == (0, np.inf, False)


def test_a_centre_that_phi_does_not_see():
    result = qe.margin([[0, 1, 0], [0, 1, 1]], qe.Ball([6, 0, 0], 2))
    assert result.tau == 0 and result.upper < 1e-12 and result.converged


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (qe.Ball([10001], 1), qe.Hull([[10000], [10000], [9995]])),
        (qe.Ball([1e4 + 5e-4], 3e-4), qe.Ball([1e4 + 4.8e-4], 3e-4)),
    ],
)
@pytest.mark.slow
def test_classes_that_meet_far_out_are_never_separated(a, b):
    assert not qe.eclipse(qe.Embedding([[1]], [0], 1e-4), a, b).separated


def test_equal_codes_behind_a_long_sum():
    emb = qe.Embedding(
        np.ones((4, 4096), "f4"), np.full(4, 0.00125122, "f4"), np.float32(1228.8025)
    )
    points = np.full(4096, 0.3, "f4"), np.zeros(4096, "f4")
    assert not emb.codes(np.stack(points)).any()
    assert not qe.eclipse(emb, *(qe.Ball(x, 0) for x in points)).separated


@pytest.mark.slow
def test_sweeps_and_sizing_keep_float64_classes_whole():
    def pair(sigma):
        return qe.Ball([1e8 + 4.1 + 8 * (sigma > 1)], 3), qe.Ball([1e8 + 3.9], 3)

    ds = qe.sweep(sets=pair, m=8, sigma=[1, 2], delta=0.1, trials=8)
    assert ds.p_bar.values.ravel().tolist() == [0, 1]
    assert qe.replay(ds, m=8, sigma=1, trial=0, sets=pair)[1].center[0] == 1e8 + 4.1
    assert qe.min_measurements(*pair(1), delta=0.1).m is None


@pytest.mark.slow
def test_codes_do_not_depend_on_the_batch(dtype):
    """Each row's dither puts one of the points on an edge, to rounding."""
    rng = np.random.default_rng(0)
    phi, x = rng.random((40, 300)).astype(dtype), rng.random((40, 300)).astype(dtype)
    emb = qe.Embedding(
        phi, -(phi.astype(float) * x).sum(axis=1).astype(dtype), np.array(0.25, dtype)
    )
    together = emb.codes(x)
    np.testing.assert_array_equal([emb.codes(point) for point in x], together)
    np.testing.assert_array_equal(jax.vmap(emb.codes)(x), together)
    if dtype == "float32":
        image = (rational(phi) * rational(x)).sum(axis=1) + rational(emb.dither)
        assert np.diagonal(together).tolist() == (image // Fraction(1, 4)).tolist()
    cert = qe.certify(x[:2], [0, 1], m=40)
    cert = replace(cert, phi=phi.astype(float), dither=emb.dither, delta=0.25, offset=np.zeros(300))
    np.testing.assert_array_equal([cert.encode(point) for point in x], cert.encode(x))


def test_a_second_derivative_raises():
    def ball(center):
        return qe.margin(jnp.eye(2), qe.Ball(center, 1)).tau

    def grid(sigma):
        return qe.margin_grid(jax.random.key(0), n=4, m=3, sigma=sigma, trials=1).tau.sum()

    for function in (ball, grid, lambda x: qe.margin(jnp.diag(x), qe.Box([1, 1], [2, 2])).tau):
        for second in (jax.hessian, lambda f: jax.jacrev(jax.jit(jax.grad(f)))):
            with pytest.raises(TypeError, match="only a first derivative"):
                jax.eval_shape(second(function), jnp.array([3.0, 3.0]))


@pytest.mark.slow
def test_a_folder_tells_sets_apart_by_every_part(tmp_path, monkeypatch):
    def slabs(half=0.5, stretch=1.0):
        return lambda sigma: (Slab((np.full(3, sigma), half), stretch), qe.Ball(np.zeros(3), 1.0))

    ds = qe.sweep(sets=slabs(), **GRID, out=tmp_path)
    assert ds.attrs["method"] == "splitting" and qe.sweep(
        sets=slabs(), **GRID, out=tmp_path
    ).equals(ds)
    for other in (slabs(stretch=2.0), slabs(half=0.5001)):
        with pytest.raises(ValueError, match=r"holds another sweep: sets .* computes"):
            qe.sweep(sets=other, **GRID, out=tmp_path)
    monkeypatch.setattr(Slab, "support", lambda self, d: d @ self.center + jnp.abs(d).sum())
    with pytest.raises(ValueError, match=r"holds another sweep: sets .* computes"):
        qe.sweep(sets=slabs(), **GRID, out=tmp_path)


def test_a_fingerprint_sees_a_centre_that_code_moves(monkeypatch):
    def mark():
        sets = Slab((np.ones(2), 0.5)), qe.Ball([0, 0], 1)
        return OwnCode.of(describe_sweep(sets=lambda _: sets, m=2, sigma=1)).fingerprints

    before = mark()
    monkeypatch.setattr(Slab, "center", property(lambda self: self.parts[0] + 50))
    assert mark() != before


def test_unusual_numbers():
    with pytest.raises(ValueError, match="cannot hold the integer"):
        qe.margin([[1.0]], qe.Ball([2**60 + 129], 0.0), qe.Ball([2**60 + 127], 0.0))
    assert holds(qe.margin([[1]], qe.Ball([10**20], Fraction(0))), 10**20, 10**20)
    tiny = np.array([1e-39], jnp.bfloat16)
    tau = Fraction(1e30) * Fraction(float(tiny[0]))
    assert holds(qe.margin([[1e30]], qe.Ball(jnp.asarray(tiny), 0.0)), tau, tau)
    with jax.numpy_dtype_promotion("strict"):
        assert holds(qe.margin([[2.0]], qe.Ball([3.0], 1.0)), 4, 4)
        assert qe.Embedding([[1.0]], [0.0], 1.0).codes([-0.1]) == -1


def test_sets_that_are_close_for_their_size_are_not_said_to_overlap():
    other = qe.Box(np.array([0.0, 2]), np.array([1.0, 3]))

    def overlaps(height):
        box = qe.Box(np.zeros(2), np.array([1e10, height]))
        return Geometry.of_family(Family.of(lambda _: (box, other), [0], "float64")).overlap

    assert not overlaps(1)
    assert overlaps(2)


def test_gradients_at_a_corner_at_a_point_and_through_a_closure():
    def corner(center, size):
        @jax.tree_util.register_dataclass
        @dataclass(frozen=True)
        class Brick:
            center: jax.Array

            def support(self, direction):
                return direction @ self.center + jnp.maximum(direction, 0) @ size

            def project(self, point):
                return jnp.clip(point, self.center, self.center + size)

        return qe.margin([[1.0, 2.0]], Brick(center)).tau

    slopes = jax.jit(jax.vmap(jax.grad(corner, (0, 1))))(jnp.ones((1, 2)), jnp.ones((1, 2)))
    np.testing.assert_allclose(slopes, [[[1, 2]], [[0, 0]]], atol=1e-4)
    slope = jax.grad(lambda r: qe.margin([[1.0, 2.0]], qe.Ball([1.0, 1.0], r)).tau)(0.0)
    assert slope == pytest.approx(-(5**0.5))
