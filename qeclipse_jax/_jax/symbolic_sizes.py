"""What `wide` needs under `jax.export` with symbolic shapes, and under nothing else."""

from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo


def with_64_bit_sizes(context: Any) -> Any:
    """A lowering context whose symbolic sizes suit code that has 64-bit types on.

    `jax.export` passes those sizes to every function, as integers of the default width. So they
    are widened here. The caches are emptied, so that no function is shared with the program
    outside, which passes narrow sizes.
    """
    int64 = ir.RankedTensorType.get((), ir.IntegerType.get_signless(64))
    module = context.module_context.replace(lowering_cache={}, cached_primitive_lowerings={})
    sizes = [stablehlo.convert(int64, size) for size in context.dim_var_values]
    return context.replace(module_context=module, dim_var_values=sizes)
