"""Compile for an H100 on a machine with no GPU. The result can be read, but not run.

It needs the `rehearsal` extra.
"""

import jax
from jax.experimental import topologies

# NVIDIA's published figures for the H100 SXM, as XLA's GpuTargetConfigProto.
CARD = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84929347584,
    "memory_bandwidth": 3352320000000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}


def h100s(count):
    """Devices that can be compiled for."""
    fields = " ".join(f"{name}: {value}" for name, value in CARD.items())
    target = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        "runtime_version { major: 13 } dnn_version_info { major: 9 } "
        f"gpu_device_info {{ {fields} }}"
    )
    layout = f"1x1x{count}"
    return topologies.get_topology_desc(
        "h100", "cuda", target_config=target, topology=layout
    ).devices


def h100():
    return h100s(1)[0]


def compiled_for_h100(function, arguments, options=None):
    """For a sequence of pytrees whose leaves have these shapes and dtypes."""
    there = jax.sharding.make_single_device_sharding(h100())
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there), arguments
    )
    return jax.jit(function, keep_unused=True).lower(*shapes).compile(options)
