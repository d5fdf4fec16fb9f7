"""Each operation that can be written for Triton, beside JAX's own result, and the refusals."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import triton
import triton.language as tl
from jax import lax

from qeclipse_jax._jax import fusion
from qeclipse_jax._jax.cuda import Unsupported
from qeclipse_jax._jax.triton import launch, operations
from qeclipse_jax._jax.triton.translation import triton_function
from qeclipse_jax.solvers.gram.kernel import product

SIZE = 64
INT = np.int32


def whole(x):
    return (10 * x).astype(INT)


def odd(x):
    """With NaN, both infinities and zero among its entries."""
    return x * (x > -1) / (x > 0) / (x < 1) - jnp.where(x > 1.5, np.inf, 0) ** 3


def small(s):
    return jnp.stack([s, 2 * s, -s, s * s, s - 1, 3 - s])


# Each takes G, two vectors and a scalar, and gives vectors and small arrays.
CASES = {
    "arithmetic": lambda g, x, y, s: (x + y, x - s, x * y, x / y, -x, abs(x), lax.square(x), x**3),
    "functions": lambda g, x, y, s: (jnp.sqrt(abs(x)), jnp.exp(x), jnp.log(abs(y)), jnp.sign(x)),
    "integers": lambda g, x, y, s: (
        (whole(x) // 3, whole(x) % 7, lax.div(whole(x), INT(-4)), lax.rem(whole(x), INT(-4))),
        (whole(x) & whole(y), whole(x) | whole(y), abs(whole(x)), jnp.sign(whole(x)), -whole(x)),
    ),
    "comparisons": lambda g, x, y, s: [
        compare(odd(x), odd(other))
        for compare in (lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)
        for other in (x, y)
    ],
    "NaN": lambda g, x, y, s: (
        (jnp.maximum(odd(x), y), jnp.minimum(y, odd(x)), jnp.fmax(odd(x), y)),
        (jnp.isfinite(odd(x)), jnp.isnan(odd(x)), odd(x).astype(bool)),
    ),
    "logic": lambda g, x, y, s: (
        (x > 0) & (y > 0),
        (x > 0) | (s > 0),
        ~(x > 0),
        (x > 0) != (y > 0),
    ),
    "selection": lambda g, x, y, s: (
        (jnp.where(x > 0, x, y), jnp.where(s > 0, x, 0), jnp.clip(x, -0.5, 0.5), jax.nn.relu(x)),
        fusion.packed([s, 2 * s, 3 * s]),
    ),
    "unchanged": lambda g, x, y, s: (lax.stop_gradient(x), jnp.copy(y), fusion.computed_once(s)),
    "reductions": lambda g, x, y, s: (
        (x.sum(), x.max(), x.min(), x.argmax(), x.argmin(), whole(x).sum(), (x > 0).sum()),
        ((x > 0).any(), (x > 9).any(), (x > 0).all(), (x > -9).all(), jnp.sign(x).argmax()),
    ),
    "together": lambda g, x, y, s: (
        fusion.sums(x, y, x * y),
        fusion.sums_and_maxima([x], [y]),
        (fusion.largest(x), fusion.total(y)),
    ),
    "small reductions": lambda g, x, y, s: (
        (small(s).sum(), small(s).max(), small(s).min()),
        ((small(s) > 0).any(), (small(s) > 0).all()),
    ),
    "products": lambda g, x, y, s: (x @ y, jnp.where(x > 0, x, 0) @ g, g @ y, (0 * x) @ g),
    "making": lambda g, x, y, s: (jnp.arange(SIZE), jnp.full(SIZE, s), lax.iota(INT, 3) * whole(s)),
    "reading": lambda g, x, y, s: (x[3], x[y.argmax()], x[whole(s) - 9], x[whole(s) + 99]),
    "writing": lambda g, x, y, s: (
        (x.at[y.argmax()].set(s), x.at[5].add(s)),
        x.at[whole(s) + 99].set(s),
    ),
    "rearranging": lambda g, x, y, s: (
        (small(s).reshape(2, 3)[1], small(s)[1::2], lax.slice(small(s), [1], [6], [2])),
        (jnp.split(small(s), [2]), jnp.unstack(small(s).reshape(3, 2), axis=1)),
        jnp.concatenate([small(s), s[None]]),
        small(s).reshape(2, 3) * small(s)[:2, None],
        lax.reshape(small(s).reshape(2, 3), [6], dimensions=[1, 0]),
    ),
}


@triton.jit
def evaluate(matrix, x, y, s, results, rows, weights, function: tl.constexpr, COUNT: tl.constexpr):
    columns = tl.arange(0, 64)
    gram = (matrix, 64, rows, weights, tl.arange(0, 16))
    found = function(gram, (tl.load(x + columns), tl.load(y + columns), tl.load(s)))
    for line in tl.static_range(COUNT):
        tl.store(results + line * 64 + columns, found[line].to(results.dtype.element_ty))


def translated(case, dtype="float32"):
    def function(gram, phi, arguments):
        return case(gram, *arguments)

    square = jax.ShapeDtypeStruct((SIZE, SIZE), dtype)
    vector, scalar = jax.ShapeDtypeStruct((SIZE,), dtype), jax.ShapeDtypeStruct((), dtype)
    return triton_function(function, product, square, square, (vector, vector, scalar))


def by_triton(case, lines, gram, x, y, s):
    shapes = [((lines, SIZE), s.dtype), ((SIZE,), "int16"), ((SIZE,), s.dtype)]
    out_shape = [jax.ShapeDtypeStruct(*shape) for shape in shapes]
    constants = {"function": translated(case, s.dtype), "COUNT": lines}
    arrays = gram, x, y, s[None]
    return launch.launch(evaluate, *arrays, out_shape=out_shape, grid=(1,), warps=1, **constants)[0]


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_jax(name, dtype, with_kernel):
    rng = np.random.default_rng(0)
    phi, (x, y) = rng.standard_normal((SIZE, 8)), rng.standard_normal((2, SIZE))
    arguments = [jnp.asarray(array, dtype) for array in (phi @ phi.T, x, y, 0.75)]
    with jax.default_matmul_precision("highest"):
        leaves = jax.tree.leaves(jax.jit(CASES[name])(*arguments))
    # A line for each vector, and for each entry of a small array.
    lines = [leaf[None] if leaf.shape == (SIZE,) else leaf.reshape(-1, 1) for leaf in leaves]
    expected = np.concatenate([np.broadcast_to(own, (len(own), SIZE)) for own in lines])

    found = by_triton(CASES[name], len(expected), *arguments)
    tol = 200 * np.finfo(dtype).eps
    np.testing.assert_allclose(found, expected, rtol=tol, atol=tol)


def test_the_cases_use_every_rule(monkeypatch):
    used = set()

    def noting(name, rule):
        return lambda operation: used.add(name) or rule(operation)

    for name, rule in list(operations.RULES.items()):
        monkeypatch.setitem(operations.RULES, name, noting(name, rule))
    for case in CASES.values():
        translated(case)
    assert used == set(operations.RULES) - {"reshard"}  # the rehearsal's `shard_map` needs that


REFUSED = {
    "no rule": lambda g, x, y, s: jnp.sort(x),
    "a loop": lambda g, x, y, s: lax.while_loop(lambda s: s < 9, lambda s: 2 * s, s),
    "a branch": lambda g, x, y, s: lax.cond(s > 0, lambda: x, lambda: y),
    "a callback": lambda g, x, y, s: jax.debug.print("{}", s),
    "a row of G": lambda g, x, y, s: g[0],
    "G as a result": lambda g, x, y, s: g,
    "a new matrix": lambda g, x, y, s: jnp.outer(x, y) @ x,
    "part of a vector": lambda g, x, y, s: x[:8],
    "a window of a vector": lambda g, x, y, s: lax.dynamic_slice(x, [whole(s)], [2]),
    "a reshaped vector": lambda g, x, y, s: x.reshape(8, 8),
    "a constant vector": lambda g, x, y, s: x * np.arange(SIZE, dtype="f4"),
    "too many scalars": lambda g, x, y, s: jnp.full(33, s),
    "a traced place in a small array": lambda g, x, y, s: small(s)[whole(s)],
    "part of a reduction": lambda g, x, y, s: small(s).reshape(2, 3).sum(0),
    "a start that counts": lambda g, x, y, s: lax.reduce(
        [x, y], [1.0, 0.0], lambda a, b: [a[0] + b[0], a[1] + b[1]], [0]
    ),
    "crossed reductions": lambda g, x, y, s: lax.reduce(
        [x, y], [0.0, 0.0], lambda a, b: [a[0] + b[1], a[1] + b[0]], [0]
    ),
    "a clipped write": lambda g, x, y, s: x.at[whole(s)].set(s, mode="clip"),
    "three choices": lambda g, x, y, s: lax.select_n(whole(s), x, y, x),
    "a negative power": lambda g, x, y, s: x**-2,
    "the remainder of floats": lambda g, x, y, s: lax.rem(x, y),
    "an integer's complement": lambda g, x, y, s: ~whole(x),
    "half precision": lambda g, x, y, s: x.astype("float16"),
    "complex numbers": lambda g, x, y, s: x * 1j,
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses(name):
    with pytest.raises(Unsupported):
        translated(REFUSED[name])


def test_phi_is_not_taken_for_g():
    square = jax.ShapeDtypeStruct((SIZE, SIZE), "float32")
    vector = jax.ShapeDtypeStruct((SIZE,), "float32")
    with pytest.raises(Unsupported):
        triton_function(lambda gram, phi, x: x @ phi, product, square, square, vector)
