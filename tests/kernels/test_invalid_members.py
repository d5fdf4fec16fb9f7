"""An invalid member of a batch gives NaN, and once it is masked out it spoils no gradient."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from shapes import KINDS, make

import qeclipse_jax as qe

RNG = np.random.default_rng(0)
PHI = RNG.standard_normal((3, 4), "f4")
SETS = {kind: make(kind, RNG, np.full(4, 3.0)) for kind in (*KINDS, "cube")}
SETS["within"] = qe.Intersection(SETS["ball"], qe.Box(np.full(4, 3.1, "f4"), np.full(4, 9, "f4")))
OTHER = qe.Ball(np.zeros(4, "f4"), np.float32(0.5))
CIRCULANT = qe.draw_embedding(jax.random.key(0), 3, 4, 0.5, "circulant")
SPOILERS = np.nan, np.inf, -1e3, 1e3  # the last two give negative radii and crossed sides
SLOW = pytest.mark.slow


def check(kernel, arguments, spoilers=SPOILERS):
    """Each member adds a spoiler to the first entry of one leaf. All share all the arguments."""
    leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, arguments))
    offsets = [np.zeros(len(leaves))]
    offsets += [np.where(place, bad, 0) for place in np.eye(len(leaves)) for bad in spoilers]
    offsets = np.float32(offsets)

    def member(leaves, offsets):
        spoilt = [
            leaf + jnp.where(jnp.arange(leaf.size).reshape(leaf.shape) == 0, offset, 0)
            for leaf, offset in zip(leaves, offsets, strict=True)
        ]
        return kernel(*structure.unflatten(spoilt))

    def loss(leaves, offsets, counts):
        values = jax.vmap(member, (None, 0))(leaves, offsets)
        # The square sends NaN backward, and not zero.
        return jnp.where(counts, (values + 0.1) ** 2, 0).sum(), values

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    is_first = np.arange(len(offsets)) == 0
    expected, _ = gradient(leaves, np.zeros_like(offsets), is_first)
    _, values = gradient(leaves, offsets, is_first)
    is_invalid = np.isnan(values)
    assert is_invalid[np.isnan(offsets).any(axis=1)].all() and not is_invalid[0]

    found, _ = gradient(leaves, np.where(is_invalid[:, None], offsets, 0), is_first)
    assert any(slope.any() for slope in expected)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-7, equal_nan=False)


KERNELS = {
    "margin": lambda phi, a, b: qe.margin(phi, a, b).tau,
    "margin of a list": lambda phi, a, b: qe.margin(phi, [a, b]).tau,
    "prove": lambda phi, a, b: qe.prove(phi, a, b, dual=np.sign(PHI.sum(axis=1))).lower,
    "loss": lambda phi, a, b: qe.separation_loss(phi, [a, b]),
    "cover": lambda phi, a, b: qe.cover(phi, [a, b], bits=2).dither.sum(),
}


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("margin", "ball"),
        pytest.param("margin of a list", "ball", marks=SLOW),
        pytest.param("prove", "cube", marks=SLOW),
        pytest.param("loss", "hull", marks=SLOW),
        pytest.param("cover", "box", marks=SLOW),
    ],
)
def test_kernels_of_sets(kernel, kind):
    check(KERNELS[kernel], (PHI, SETS[kind], OTHER))


@pytest.mark.parametrize(
    "kind", ["sparse", *(pytest.param(kind, marks=SLOW) for kind in ("lowrank", "hull", "within"))]
)
def test_support_functions(kind):
    check(lambda one, direction: one.support(direction), (SETS[kind], PHI[0]))


def circulant(taps, signs):
    return replace(CIRCULANT.phi, taps=taps, signs=signs)


@SLOW
def test_the_factors_of_a_structured_matrix_and_delta():
    def ratio(taps, signs, ball, delta):
        return qe.separation_ratio(circulant(taps, signs), ball, delta=delta).value

    check(ratio, (CIRCULANT.phi.taps, CIRCULANT.phi.signs, SETS["ball"], 0.5))


@SLOW
def test_a_grid():
    def tau(sigma, radii):
        return qe.margin_grid(jax.random.key(0), n=4, m=3, sigma=sigma, radii=radii, trials=1).tau

    check(lambda *sizes: tau(*sizes).sum(), (5.0, np.ones(2, "f4")))


@pytest.mark.parametrize("straight_through", [True, pytest.param(False, marks=SLOW)])
def test_signatures(straight_through):
    def signature(taps, signs, dither, delta, x, noise):
        emb = qe.Embedding(circulant(taps, signs), dither, delta)
        return emb(x, noise=noise, straight_through=straight_through)[0]

    phi = CIRCULANT.phi
    arguments = phi.taps, phi.signs, CIRCULANT.dither, 0.5, PHI[0], PHI[:, 0] + 4
    check(signature, arguments, (*SPOILERS, 3e38))


@SLOW
def test_a_distance_from_a_point_with_no_code():
    def distance(delta, x):
        emb = replace(CIRCULANT, delta=delta)
        return emb.distance(emb.codes(x), emb.codes(PHI[1]))

    check(distance, (0.5, PHI[0]))
