"""All that leans on how JAX or XLA works inside. Each trick gives its reason, and has a test.

This is the lowest layer, so it imports nothing else of the package. Most of the tests are in
`tests/jax_tricks`. What only a GPU's compiler does is in `tests/rehearsal`, and the stores of
programs are in `tests/kernels/test_latency.py`.

| Module | What goes wrong without it |
|---|---|
| `wide` | float64 code is silently narrowed when JAX's x64 setting is off |
| `symbolic_sizes` | `wide` cannot be exported with symbolic shapes |
| `rounding` | XLA drops or regroups roundings that a proof counts on |
| `products` | a GPU multiplies in TF32, and a CPU copies a large Φ into float64 |
| `tracing` | a check of concrete numbers cannot run inside the caller's `jit` |
| `derivative` | a second derivative is silently wrong |
| `loops` | `shard_map` refuses a loop, and `vmap` runs both sides of a branch |
| `sharding` | JAX refuses arrays that are sharded over explicit axes |
| `guest` | a caller's mesh, transfer guard, NaN checks or wrapped parameters make a call fail |
| `batching` | a batch of large problems is slow on a CPU |
| `linalg` | a batch of factorisations can hang on a CPU |
| `fusion` | a program has several times as many kernels to compile |
| `options`, `programs`, `exported` | the first answer is slow, and a long session crashes |
| `disk_cache` | a damaged entry of JAX's cache is never replaced |
| `cuda`, `triton` | a GPU runs each step of the dual method as many small kernels |
| `fingerprints` | a program or a folder is reused after a user's code has changed |
| `jaxprs` | a chunk has no room for a user's measure |
| `hosts` | a job fails when a host starts late, or ignores SIGTERM |
"""
