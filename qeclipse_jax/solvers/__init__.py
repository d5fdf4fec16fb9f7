"""Kernels: pure functions that compose with jit, vmap, scan and shard_map."""
