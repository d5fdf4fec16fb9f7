"""Run a kernel on the CPU, in Triton's interpreter, as a callback of the program that holds it."""

import threading

import numpy as np
from jax.experimental.buffer_callback import buffer_callback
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

    def __init__(self, buffer):
        self.array = np.asarray(buffer)
        self.dtype = self.array.dtype.name

    def data_ptr(self):
        return self.array.ctypes.data


def interpreted(kernel, *arrays, warps, out_shape, grid, **constants):
    def run(_, results, *given):
        for result in results:
            np.asarray(result).view("uint8").fill(0x7F)  # a card's memory is not cleared either
        with _running, np.errstate(all="ignore"):
            kernel[grid](*map(Pointer, [*given, *results]), **constants)

    # Not `pure_callback`, which has a thread of XLA's pool copy each argument of over 100 kB. Once
    # every thread is in a callback, as with two devices on two cores, they all wait for ever.
    return buffer_callback(run, list(out_shape))(*arrays)
