"""Call a Triton kernel from JAX, by either version of jax-triton that `_jax/cuda.py` accepts."""

from typing import Any

import jax_triton

from .. import cuda

# XLA assembles a kernel with the user's own CUDA, which may be older than the PTX that Triton 3.9
# writes. Triton 3.6 writes this version unasked, and jax-triton 0.3.1 could not pass it on.
_PTX_VERSION = 87


def launch(kernel: Any, *arrays: Any, warps: int, **options: Any) -> Any:
    """`options` are `out_shape`, `grid` and the kernel's constants."""
    if jax_triton.__version__ != "0.3.1":
        options["backend_options"] = {"ptx_version": _PTX_VERSION, "enable_fp_fusion": True}
    return jax_triton.triton_call(
        *arrays,
        kernel=kernel,
        num_warps=warps,
        num_stages=1,  # pipelining the loads gains nothing
        compute_capability=cuda.card_capability(),
        **options,
    )
