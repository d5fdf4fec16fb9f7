"""What XLA's passes for a GPU do to numbers on their way into a proof."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exact import holds, rational
from jax import lax
from oracles import exact_codes
from rehearsal.translation import rehearsed

import qeclipse_jax as qe

OPTIMISED = True
NARROWINGS = [("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32")]


def test_the_rehearsal_shows_the_rewrite(x64):
    """Or else the tests below would prove nothing."""

    def there_and_back(x):
        return x.astype("float32").astype("float64")

    assert rehearsed(there_and_back)(np.array(0.1)) == 0.1 != jax.jit(there_and_back)(0.1)


def test_a_failed_factorisation_is_still_reported(x64):
    matrices = np.array([[[4.0, 2], [2, 2]], [[1, 2], [2, 1]]])
    good, bad = rehearsed(lax.linalg.cholesky)(matrices)
    assert good.tolist() == [[2, 0], [1, 1]] and np.isnan(np.diag(bad)).all()


@pytest.mark.parametrize(("wide", "narrow"), [*NARROWINGS, ("int32", "float32")])
def test_a_bracket_holds_for_the_callers_cast(wide, narrow):
    def bracket(phi, center):
        return qe.margin(phi.astype(narrow), qe.Ball(center.astype(narrow), 0.0), tol=1e-12)

    entry = 2**24 + 1 if wide == "int32" else 0.1
    phi, center = np.full((2, 4), entry, wide), np.full(4, entry, wide)
    tau = 4 * rational(phi.astype(jnp.dtype(narrow)))[0, 0] ** 2
    with jax.enable_x64(narrow == "float32"):
        result = rehearsed(bracket)(phi, center)
    assert holds(result, tau, tau) and result.upper < 1.00001 * result.lower


@pytest.mark.parametrize(("wide", "narrow"), NARROWINGS)
def test_codes_verdicts_and_clearances_hold_for_the_callers_cast(wide, narrow):
    """The point is just under an edge as it is given, and on the edge as it is cast."""

    def answers(x):
        x = x.astype(narrow)
        one = jnp.ones((1, 1), wide)
        emb = qe.Embedding(one, 0 * one[0], one[0, 0])
        verdict = qe.eclipse(emb, qe.Ball(x, 0.0), qe.Ball(one[0] / 2, 0.0))
        return emb.codes(x), verdict, qe.clearance(one, qe.Ball(x, one[0, 0]))

    x = np.array([1 - jnp.finfo(narrow).eps.astype(wide) / 8], wide)
    with jax.enable_x64(wide == "float64"):
        codes, verdict, clearance = jax.device_get(rehearsed(answers)(x))
    assert codes == 1 and not verdict.collided and holds(clearance, 1, 1)


def test_the_callers_constants_are_not_regrouped_with_ours(x64):
    """(x + 2⁵³) − 2⁵³ is not x, though XLA would say so."""
    emb = qe.Embedding(np.ones((1, 1)), np.full(1, -(2.0**53)), 0.25)
    assert rehearsed(lambda x: emb.codes(x + 2.0**53))(np.array([0.75])) == 0


def doubles(key, m, n):
    with jax.enable_x64(True):
        return jnp.sin(jax.random.key_data(key)[1] + jnp.arange(m * n, dtype=float)).reshape(m, n)


@pytest.mark.parametrize("ensemble", ["orthogonal", doubles])
def test_a_float64_draw_is_the_float32_one(ensemble, x64):
    def draw(key):
        emb = qe.draw_embedding(key, 6, 8, 2.0**-40, ensemble)
        return emb, emb.codes(jnp.ones(8))

    emb, codes = rehearsed(draw)(jax.random.PRNGKey(0))
    assert emb.phi.dtype == "float64" and (emb.phi == np.array(emb.phi).astype("float32")).all()
    assert (codes == exact_codes(emb, np.ones(8))).all()
