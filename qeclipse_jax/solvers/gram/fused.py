"""The fused schedule: translate a `GramIteration`, and run it in the kernel of `kernel.py`.

It needs Triton, so it is imported only for a card that can run it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax
from jax.custom_batching import custom_vmap

from ..._core.arrays import padded_rows
from ..._jax.batching import all_batched
from ..._jax.cuda import Unsupported
from ..._jax.loops import varying
from ..._jax.triton import launch
from ..._jax.triton.translation import triton_function
from . import kernel
from .iteration import GramIteration
from .problems import BallProblem, SharedTerms
from .rows import Rows

_ALL_TRIALS = 2**30  # as the number that share one G, so that any batch can use the same kernel


class _Trials(NamedTuple):
    """The kernel's arrays. The first axis is over trials, or over those that share a G."""

    grams: Array
    norms: Array
    images: Array
    inverse_diagonals: Array
    table: Array


def _translated(
    iteration: GramIteration, shared: SharedTerms, problems: BallProblem, size: int
) -> dict[str, Any]:
    """The five functions that the kernel calls, for vectors that are padded to this size."""
    dtype = shared.image.dtype
    leaves, structure = jax.tree.flatten(problems)

    def posed(gram: Array, phi: Array, vectors: Any, fields: Any) -> tuple[Any, Any]:
        """The shared terms and the problem. The table holds all of a problem in one dtype."""
        norms, image, inverse_diagonal = vectors
        own = [field.astype(leaf.dtype) for field, leaf in zip(fields, leaves, strict=True)]
        terms = SharedTerms(Rows(phi, gram, norms), image, inverse_diagonal)
        return terms, jax.tree.unflatten(structure, own)

    matrices = (
        ShapeDtypeStruct((size, size), dtype),
        ShapeDtypeStruct((size, shared.rows.phi.shape[1]), dtype),
    )
    vectors = [ShapeDtypeStruct((size,), dtype)] * 3
    fields = [ShapeDtypeStruct(leaf.shape[1:], dtype) for leaf in leaves]
    state = jax.eval_shape(
        lambda *given: iteration.cold_start(*posed(*given)), *matrices, vectors, fields
    )

    def blank(gram: Array, phi: Array, vectors: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), state)

    def start(
        gram: Array, phi: Array, vectors: Any, fields: Any, previous: Any, same_rows: Array
    ) -> Any:
        return iteration.start(*posed(gram, phi, vectors, fields), previous, same_rows)

    def step(gram: Array, phi: Array, vectors: Any, fields: Any, state: Any) -> Any:
        return iteration.step(*posed(gram, phi, vectors, fields), state)

    def is_open(gram: Array, phi: Array, state: Any) -> Array:
        return iteration.open_gap(state) > 0

    def answer(gram: Array, phi: Array, state: Any) -> tuple[Array, Array]:
        return iteration.answer(state)

    def for_triton(function: Callable[..., Any], *arguments: Any) -> Any:
        return triton_function(function, kernel.product, *matrices, *arguments)

    return {
        "blank": for_triton(blank, vectors),
        "start": for_triton(start, vectors, fields, state, ShapeDtypeStruct((), bool)),
        "step": for_triton(step, vectors, fields, state),
        "is_open": for_triton(is_open, state),
        "answer": for_triton(answer, state),
    }


def _launched(functions: dict[str, Any], width: int, arrays: _Trials) -> tuple[Array, Array]:
    trials, problems, fields = arrays.table.shape
    matrices, size, _ = arrays.grams.shape
    dtype = arrays.grams.dtype
    runs = problems // width
    answers, steps, _, _ = launch.launch(
        kernel.solve_runs,
        *arrays,
        out_shape=(
            ShapeDtypeStruct((trials, problems, size), dtype),
            ShapeDtypeStruct((trials, problems), jnp.int32),
            ShapeDtypeStruct((trials, runs, size), jnp.int16),
            ShapeDtypeStruct((trials, runs, size), dtype),
        ),
        grid=(trials * runs,),
        warps=kernel.warps(size),
        SIZE=size,
        FIELDS=fields,
        RUNS=runs,
        WIDTH=width,
        CHUNK=kernel.CHUNK_BYTES // dtype.itemsize,
        SHARING=_ALL_TRIALS if matrices == 1 else trials // matrices,
        **functions,
    )
    return answers, steps


def _with_batches_as_trials(solve_trials: Callable[[_Trials], Any]) -> Callable[[_Trials], Any]:
    """A kernel has no rule for `vmap`. This one folds each new axis into that of the trials."""
    solve = custom_vmap(solve_trials)

    @solve.def_vmap
    def solve_batch(size: int, batched: list[Any], arrays: _Trials) -> tuple[Any, Any]:
        def folded(x: Array, is_batched: bool) -> Array:
            whole = x if is_batched else lax.broadcast(x, [size])
            return whole.reshape(-1, *whole.shape[2:])

        (is_batched,) = batched
        trials = _Trials(*map(folded, arrays, is_batched))
        if not is_batched.grams and len(arrays.grams) == 1:  # all still share it
            trials = trials._replace(grams=arrays.grams)
        results = jax.tree.map(lambda x: x.reshape(size, -1, *x.shape[1:]), solve(trials))
        return results, all_batched(results)

    return solve


def solve(
    iteration: GramIteration, width: int, shared: SharedTerms, problems: BallProblem
) -> tuple[Array, Array]:
    """Each problem's weights and steps. The problems come in runs of `width` with the same m."""
    gram = shared.rows.gram
    assert gram is not None
    rows = len(gram)
    size = padded_rows(rows)  # a tensor's length must be a power of two
    try:
        functions = _translated(iteration, shared, problems, size)
    except (TypeError, ValueError) as error:  # a user's method may hold a vector of its own
        raise Unsupported(f"the method cannot be traced for {size} rows") from error

    count = len(problems.m)
    columns = [x.reshape(count, -1).astype(gram.dtype) for x in jax.tree.leaves(problems)]
    shared_arrays = gram, shared.rows.norms, shared.image, shared.inverse_diagonal
    padded = [jnp.pad(x, (0, size - rows)) for x in shared_arrays]
    one_trial = _Trials(*(x[None] for x in [*padded, jnp.concatenate(columns, axis=1)]))

    weights, steps = _with_batches_as_trials(partial(_launched, functions, width))(one_trial)
    # The kernel's results do not say that they differ between devices, as `shard_map` requires.
    return varying((weights[0, :, :rows], steps[0]), (shared, problems))
