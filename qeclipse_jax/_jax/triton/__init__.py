"""Write a JAX function of vectors and scalars as a Triton function, and launch a Triton kernel.

- `source` collects the lines of one function, and hands them to Triton.
- `operations` has a rule for each of JAX's operations that can be written.
- `translation` applies those rules to a traced function.
- `launch` calls a kernel from JAX.

All four need Triton, so import them only once `_jax/cuda.py` has found that it works.
"""
