"""Run a kernel on the CPU, in Triton's interpreter, as a callback of the program that holds it."""

import threading

import jax
import numpy as np
from jax import lax
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle

_running = threading.Lock()  # the interpreter keeps its state in globals

# Triton 3.6 would turn a comparison's result into floats as it repeats it.
InterpreterBuilder.create_splat = lambda _, kind, x: TensorHandle(
    np.full(kind.shape, x.data[0]), x.dtype
)
# These two would copy PyTorch's tensors to the host and back.
GridExecutor._init_args_hst = lambda _, args, kwargs: (args, kwargs)
GridExecutor._restore_args_dev = lambda *_: None
_patch_tensors = interpreter._patch_lang_tensor


def patch_tensors(tensor, scope):
    """The interpreter holds a scalar in a vector, which NumPy 2.4 no longer takes as an integer."""
    _patch_tensors(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())


interpreter._patch_lang_tensor = patch_tensors


class Pointer:
    """What the interpreter needs of a tensor."""

    def __init__(self, array, dtype):
        self.array = array
        self.dtype = dtype.name

    def data_ptr(self):
        return self.array.ctypes.data


def as_bytes(x):
    """A callback would narrow a float64, unless the caller's x64 setting is on."""
    return lax.bitcast_convert_type(x, "uint8")


def interpreted(kernel, *arrays, warps, out_shape, grid, **constants):
    dtypes = [x.dtype for x in (*arrays, *out_shape)]
    shapes = [jax.eval_shape(as_bytes, x) for x in out_shape]

    def run(*given):
        # A card's memory is not cleared either.
        results = [np.full(x.shape, 0x7F, x.dtype) for x in shapes]
        pointers = map(Pointer, [*map(np.array, given), *results], dtypes)
        with _running, np.errstate(all="ignore"):
            kernel[grid](*pointers, **constants)
        return results

    results = jax.pure_callback(run, shapes, *map(as_bytes, arrays))
    return [lax.bitcast_convert_type(x, y.dtype) for x, y in zip(results, out_shape, strict=True)]
