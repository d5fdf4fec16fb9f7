"""The tricks for JAX's transforms. Each test also shows what goes wrong without the trick."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from qeclipse_jax._jax.batching import LARGE, in_turn_on_cpu
from qeclipse_jax._jax.derivative import guarded, with_derivative
from qeclipse_jax._jax.fusion import largest
from qeclipse_jax._jax.loops import varying, when
from qeclipse_jax._jax.reversible import plain_loop, reversible_loop
from qeclipse_jax._jax.sharding import left_to_xla
from qeclipse_jax._jax.tracing import eager_device, is_traced, outside_trace

X = np.arange(4, dtype="f4")


def mesh_of(axis_type):
    return jax.make_mesh((2,), ("i",), axis_types=(axis_type,))


def test_concrete_arrays_can_be_read_inside_a_trace():
    concrete = jnp.asarray(X)

    @jax.jit
    def check():
        assert is_traced(concrete + 1)
        with outside_trace():
            np.testing.assert_array_equal(concrete + 1, X + 1)

    check.trace()


def test_a_call_under_jit_is_not_eager_though_its_arguments_are_concrete():
    @jax.jit
    def check():
        assert not is_traced(X)
        assert eager_device(X) is None

    check.trace()
    assert eager_device(X) == jax.devices()[0]
    assert eager_device(jax.device_put(X, jax.devices()[1])) is None


def test_a_second_derivative_is_refused():
    """The least of (y − x)² + y² over y is x²/2, at y = x/2. Its second derivative is 1."""

    def surrogate(x):
        y = lax.stop_gradient(x / 2)
        return (y - x) ** 2 + y**2

    def least(x):
        return with_derivative(lax.stop_gradient(x**2 / 2), surrogate(x))

    def in_a_scan(x):
        return lax.scan(lambda total, _: (total + least(x), None), 0.0, length=1)[0]

    assert jax.grad(jax.grad(surrogate))(3.0) == 2  # wrong, and with no warning
    for function in (least, in_a_scan):
        assert jax.grad(function)(3.0) == 3
        with pytest.raises(TypeError, match="only a first derivative"):
            jax.grad(jax.grad(function))(3.0)


def test_a_member_that_is_masked_out_spoils_a_shared_gradient_unless_it_is_guarded():
    members = np.array([2, np.nan], "f4")

    def gradient(product):
        def total(shared):
            values = jax.vmap(product, (None, 0))(shared, members)
            return jnp.where(np.isnan(members), 0, values).sum()

        return jax.grad(total)(jnp.ones(()))

    assert np.isnan(gradient(jnp.multiply))
    assert gradient(lambda x, y: guarded(~jnp.isnan(y), jnp.multiply, x, y)) == 2


def test_a_loop_of_any_length_has_a_reverse_derivative():
    def last(loop, rate, start, count):
        def step(fixed, state):
            return state[0] + fixed[0] * jnp.sin(state[0]), state[1] + 1

        return loop(lambda fixed, state: state[1] < fixed[1], step, (rate, count), (start, 0))[0]

    def slopes(derivative, loop):
        each = derivative(partial(last, loop), (0, 1))
        return jax.jit(jax.vmap(each, (None, None, 0)))(0.05, 0.3, np.array([0, 1, 16, 17, 50]))

    expected = slopes(jax.jacfwd, plain_loop)
    np.testing.assert_allclose(slopes(jax.grad, reversible_loop), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="Reverse-mode"):
        slopes(jax.grad, plain_loop)


def test_a_fused_reduction_has_a_derivative_under_two_maps():
    points = np.random.default_rng(0).standard_normal((2, 40, 4), "f4")

    def gradient(maximum):
        def support(points, direction):
            return maximum(points @ direction) + points[0] @ direction

        each = jax.vmap(jax.vmap(support, (None, 0)), (0, None))
        return jax.grad(lambda rows: jax.jit(each)(points, rows).sum())(points[0, :3])

    np.testing.assert_allclose(gradient(largest), gradient(jnp.max), rtol=1e-5)


def test_a_loop_from_a_constant_runs_under_shard_map():
    def tripled(mark):
        def per_device(x):
            return lax.fori_loop(0, 3, lambda _, total: total + x, mark(jnp.zeros(2), x))

        spec = PartitionSpec("i")
        mesh = mesh_of(AxisType.Auto)
        return jax.jit(jax.shard_map(per_device, mesh=mesh, in_specs=spec, out_specs=spec))(X)

    np.testing.assert_array_equal(tripled(varying), 3 * X)
    with pytest.raises(TypeError, match="vary"):
        tripled(lambda state, _: state)


def test_a_branch_that_no_entry_needs_is_skipped_under_vmap():
    runs = []

    def noted(x):
        runs.append(x)
        return x

    def work(x):
        shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
        return jax.pure_callback(noted, shape, x, vmap_method="expand_dims")

    def with_when(x):
        return when(x < 0, lambda needed: work(jnp.where(needed, -x, x)), x, inputs=x)

    def with_cond(x):
        return lax.cond(x < 0, lambda: work(-x), lambda: x)

    def count_runs(absolute, x):
        runs.clear()
        np.testing.assert_array_equal(jax.jit(jax.vmap(absolute))(x), np.abs(x))
        return len(runs)

    assert count_runs(with_when, X) == 0
    assert count_runs(with_when, X - 1) == 1
    assert count_runs(with_cond, X) == 1


def test_a_product_over_a_sharded_axis_is_left_to_the_compiler():
    sharded = jax.device_put(X, NamedSharding(mesh_of(AxisType.Explicit), PartitionSpec("i")))
    assert jax.jit(left_to_xla(jnp.dot))(sharded, sharded) == X @ X
    with pytest.raises(Exception, match="shard"):
        jax.jit(jnp.dot)(sharded, sharded)


def test_large_problems_do_not_wait_for_the_slowest():
    steps_run = []

    def noted(left):
        steps_run.append(left.size)
        return left - 1

    def count_down(phi, steps):
        def step(left):
            shape = jax.ShapeDtypeStruct(left.shape, left.dtype)
            return jax.pure_callback(noted, shape, left, vmap_method="expand_dims")

        return lax.while_loop(lambda left: left > 0, step, steps) + phi[0]

    def work_done(solve):
        steps_run.clear()
        results = jax.jit(jax.vmap(solve))(np.ones((4, LARGE), "f4"), X)
        np.testing.assert_array_equal(results, np.ones(4))
        return sum(steps_run)

    assert work_done(in_turn_on_cpu(count_down)) == X.sum()
    assert work_done(count_down) == X.size * X.max()
