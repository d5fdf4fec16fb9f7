"""Stand-ins for the GPU libraries that a compiled program calls, written with JAX for the CPU.

Each takes the text of the call's attributes, the shapes of its results, and its operands.
"""

import json
import re

import jax.numpy as jnp
import numpy as np
from jax import lax


def _options(attributes):
    return json.loads(attributes.partition("backend_config=")[2])


def _status(failed):
    return failed.astype(jnp.int32)


def potrf(attributes, results, matrix):
    """cuSOLVER reports a failure by its status alone, and leaves finite numbers in the factor."""
    assert "lower = true" in attributes
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    failed = jnp.isnan(factor).any(axis=(-2, -1))
    factor = jnp.where(failed[..., None, None], matrix, factor)
    return factor + jnp.triu(matrix, 1), _status(failed)


def syevd(attributes, results, matrix):
    lower = "lower = true" in attributes
    vectors, values = lax.linalg.eigh(matrix, lower=lower, symmetrize_input=False)
    return vectors, values, _status(jnp.isnan(values).any(axis=-1))


def triangular_solve(attributes, results, matrix, right):
    options = _options(attributes)
    solution = lax.linalg.triangular_solve(
        matrix,
        right,
        left_side=options["left_side"],
        lower=options["lower"],
        transpose_a=options["transpose_a"] != "NO_TRANSPOSE",
        unit_diagonal=options["unit_diagonal"],
    )
    return solution, _scratch(results)


def gemm(attributes, results, left, right, bias=None):
    options = _options(attributes)["gemm_backend_config"]
    assert options["epilogue"] == "DEFAULT"
    axes = {name: [*map(int, own)] for name, own in options["dot_dimension_numbers"].items()}
    contracted = axes["lhs_contracting_dimensions"], axes["rhs_contracting_dimensions"]
    batch = axes["lhs_batch_dimensions"], axes["rhs_batch_dimensions"]
    product = options["alpha_real"] * lax.dot_general(left, right, (contracted, batch))
    if bias is not None:
        product += options["beta"] * bias
    return product, _scratch(results)


def top_k(attributes, results, values):
    return tuple(lax.top_k(values, results[0].shape[-1]))


def _scratch(results):
    return np.zeros(results[-1].shape, results[-1].dtype)


_STAND_INS = {
    "cusolver_potrf_ffi": potrf,
    "cusolver_syevd_ffi": syevd,
    "__cublas$triangularSolve": triangular_solve,
    "__cublas$gemm": gemm,
    "__cublas$lt$matmul": gemm,
    "__gpu$TopK": top_k,
}


def stand_in(attributes):
    target = re.search(r'custom_call_target="(.*?)"', attributes)[1]
    if target not in _STAND_INS:
        raise NotImplementedError(f"the rehearsal has no stand-in for {target}: {attributes}")
    return _STAND_INS[target]
