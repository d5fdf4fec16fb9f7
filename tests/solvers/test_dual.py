"""The dual method's own state."""

import jax
import jax.numpy as jnp
import numpy as np

from qeclipse_jax.solvers.center import CenterImage
from qeclipse_jax.solvers.gram import dual, posing
from qeclipse_jax.solvers.gram.rows import Rows
from qeclipse_jax.solvers.limits import Limits


def test_a_run_leaves_its_answer_for_the_next_warm_start(x64):
    """A warm start trusts Gw. After a long last move it was far off, and ended a run too soon."""

    def last_state(phi):
        center_image = CenterImage.of(phi, jnp.eye(1, 256)[0])
        unit = jnp.ones(())
        shared = posing.shared_terms(center_image, Rows.of(phi), unit)
        limits = Limits(jnp.float32(1e-5), jnp.int32(100))
        problem = posing.margin_problem(center_image, unit, limits, jnp.int32(3), unit / 8)
        return jax.lax.while_loop(
            lambda state: state.scalars.open_gap > 0,
            lambda state: dual.ITERATION.step(shared, problem, state),
            dual.ITERATION.cold_start(shared, problem),
        )

    phis = np.random.default_rng(0).standard_normal((4000, 3, 256), "f4")
    end = jax.device_get(jax.jit(jax.vmap(last_state))(phis))
    has_stepped = end.packed_scalars[:, -1] > 0
    products = np.einsum("tij,tkj,tk->ti", phis, phis, end.x, dtype=float)
    assert has_stepped.mean() > 0.5
    np.testing.assert_allclose(end.gw[has_stepped], products[has_stepped], atol=2e-6)
