"""The tricks that keep numbers as they are. Each test also shows what goes wrong without it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from qeclipse_jax._core import exact
from qeclipse_jax._jax import products
from qeclipse_jax._jax.rounding import as_stored
from qeclipse_jax._jax.tracing import has_callback
from qeclipse_jax._jax.wide import wide

OPTIMISED = True
ONES = np.ones(3, "f4")
SMALL = 2.0**-40  # float64 can add this to 1, and float32 cannot


def test_wide_keeps_float64_through_batching_and_lowering():
    def excess(x):
        sums = jnp.stack([x.astype(float), x.astype(float) + SMALL])
        return (sums[jnp.argmax(sums)] - 1).astype("f4")

    def plain(x):
        with jax.enable_x64(True):
            return excess(x)

    np.testing.assert_array_equal(jax.jit(jax.vmap(wide(excess)))(ONES), [SMALL] * 3)
    with pytest.raises(Exception, match=r"i32|i64|int32|int64"):
        jax.jit(jax.vmap(plain))(ONES)


def test_wide_takes_a_function_that_closes_over_a_tracer():
    def doubled(x):
        return wide(lambda y: (x.astype(float) + y).astype("f4"))(x)

    np.testing.assert_array_equal(jax.jit(jax.vmap(doubled))(ONES), 2 * ONES)


def test_a_callback_is_found_at_any_depth():
    def calls_back(x):
        return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    assert has_callback(jax.make_jaxpr(jax.jit(calls_back))(ONES))
    assert not has_callback(jax.make_jaxpr(jax.jit(jnp.sin))(ONES))


def test_a_stored_value_keeps_its_rounding():
    big = np.float32(2**25)  # adding 1 to this changes nothing

    def there_and_back(fence):
        return jax.jit(lambda x: fence(x + big) - big)(ONES)

    np.testing.assert_array_equal(there_and_back(as_stored), 0 * ONES)
    if jax.__version_info__ < (0, 11):  # later ones may not regroup this sum on a CPU
        np.testing.assert_array_equal(there_and_back(lambda x: x), ONES)


def test_operations_that_jax_expands_late_run_in_float64():
    def apart_in_float64(x):
        edges = 1 + jnp.ldexp(jnp.arange(4.0), -40)
        return jnp.searchsorted(edges, jnp.einsum("i,->i", x, edges[2])).astype("int32")

    batch = jax.vmap(wide(apart_in_float64))
    for call in (batch, jax.jit(batch)):
        np.testing.assert_array_equal(call(ONES[None]), 2 * ONES[None])


def test_widening_keeps_a_subnormal(x64):
    subnormals = np.array([1e-42, -1e-45], "f4")
    np.testing.assert_array_equal(jax.jit(exact.widened)(subnormals), subnormals.astype(float))
    assert not jax.jit(lambda x: x.astype(float))(subnormals).any()


def test_a_product_asks_for_full_precision():
    def for_a_gpu(product):
        return jax.jit(product).trace(ONES, ONES).lower(lowering_platforms=("cuda",)).as_text()

    assert "accumulation_type = f32" in for_a_gpu(products.dot)
    assert "precision = [DEFAULT, DEFAULT]" in for_a_gpu(jnp.matmul)


def test_products_in_blocks_do_not_copy_the_matrix(x64):
    phi = jax.ShapeDtypeStruct((256, 256), "f4")
    vector = jax.ShapeDtypeStruct((256,), "f8")
    copy_bytes = 256 * 256 * 8

    def both_products(combination, image):
        program = jax.jit(lambda phi, w: image(phi, combination(w, phi)))
        return program.lower(phi, vector).compile().memory_analysis().temp_size_in_bytes

    assert both_products(products.combination, products.image) < copy_bytes / 4
    assert both_products(jnp.matmul, jnp.matmul) >= copy_bytes
