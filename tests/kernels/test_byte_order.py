"""Arrays of the other byte order, as a FITS file gives, have the answers of this machine's."""

import jax
import numpy as np
import pytest

import qeclipse_jax as qe

KEY = jax.random.key(0)
PHI, X = np.random.default_rng(0).standard_normal((2, 3, 4))
CODES = np.array([1, 2, 3])
DENSE = qe.Embedding(PHI, np.array([0.1, 0.5, 0.8]), np.array(1.0))
BALLS = qe.Ball(np.full(4, 3.0), np.array(0.5)), qe.Ball(np.zeros(4), np.array(0.5))


def circulant():
    return qe.draw_embedding(KEY, 3, 4, 1.0, "circulant")


def straight_through(emb, x):
    return emb(x, straight_through=True)


# Each is given a function that puts the arrays of a pytree in some byte order.
CALLS = {
    "margin": lambda order: qe.margin(*order((PHI, *BALLS))),
    "eclipse": lambda order: qe.eclipse(*order((DENSE, *BALLS))),
    "codes": lambda order: order(DENSE).codes(order(X), noise=order(X[:, 0])),
    "straight_through": lambda order: straight_through(*order((circulant(), X))),
    "distance": lambda order: order(circulant()).distance(*order((CODES, 0 * CODES))),
    "product": lambda order: order(circulant()).phi @ order(X[0]),
    "draw": lambda order: qe.draw_embedding(KEY, 3, 4, order(np.array(2.0))),
    "support": lambda order: order(qe.Hull(X, mask=CODES % 2)).support(order(PHI[0])),
}


@pytest.mark.parametrize("size", [4, 8])
@pytest.mark.parametrize("name", CALLS)
def test_the_byte_order_changes_no_answer(name, size):
    def answer(mark):
        def in_order(x):
            return np.asarray(x).astype(f"{mark}{x.dtype.kind}{size}")

        result = CALLS[name](lambda tree: jax.tree.map(in_order, tree))
        return [(leaf.dtype, np.asarray(leaf)) for leaf in jax.tree.leaves(result)]

    np.testing.assert_equal(answer(">"), answer("<"))
