"""Whether a program can hold a Triton kernel, and how it gets one on an NVIDIA card alone.

A caller's `jit` does not say which device it will run on until it is lowered. JAX's own
`platform_dependent` would import Triton and trace the kernel for a CPU too, and `jax.export` would
then refuse the program. So the choice is left to a primitive of our own, which makes it as it is
lowered. A program that we compile ourselves knows its device, and traces only the side it needs.
"""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache, partial
from typing import Any

import jax
from jax import Array
from jax.custom_batching import custom_vmap
from jax.extend.core import ClosedJaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import mlir

from .batching import all_batched, batch_axes
from .tracing import Tree, is_traced

SETTING = "QECLIPSE_KERNEL"
CALL_TARGETS = ("triton_kernel_call", "triton_kernel_call_ffi")  # as a lowered program names them
_LEAST_CAPABILITY = 80  # Ampere, the oldest generation that Triton supports
# The versions of jax-triton and Triton that have run the kernel together. Each leans on the other's
# private modules, and a wrong pair fails only once a program is compiled or run.
_PAIRS = (("0.3.1", "3.6"), ("0.4.1", "3.9"))

# Whether a trace is to hold kernels, or None to leave that open. It is part of the key under
# which JAX keeps a trace, so one that was made for a card is never reused for a CPU.
_wants_kernels = jax.make_user_context(default_value=None)


class Unsupported(Exception):
    """A function cannot be written for Triton. XLA can still run it."""


def card_capability() -> int | None:
    """The compute capability of this process's NVIDIA cards, such as 90 for an H100.

    It is None if there is no card, or if the cards are of several generations, since one kernel is
    compiled for them all.
    """
    try:
        cards = jax.local_devices(backend="cuda")
    except RuntimeError:
        return None
    capabilities = {int(card.compute_capability.replace(".", "")) for card in cards}
    return capabilities.pop() if len(capabilities) == 1 else None


def _is_switched_on() -> bool:
    value = os.environ.get(SETTING) or "1"
    if value not in ("0", "1"):
        raise ValueError(f"{SETTING} must be 0 or 1, got {value!r}")
    return value == "1"


def _has_a_card_for_it() -> bool:
    if _wants_kernels.value is False:
        return False
    return (card_capability() or 0) >= _LEAST_CAPABILITY and _is_switched_on()


@cache
def triton_versions() -> tuple[str, str] | None:
    """Those of jax-triton and Triton, or None unless they import and work together."""
    cache_folder = os.environ.get("TRITON_CACHE_DIR")
    try:
        import jax_triton
        import triton
    except Exception:  # a version that does not suit JAX's may raise anything
        return None
    finally:
        # jax-triton empties this variable, which the user's other kernels need.
        os.environ.pop("TRITON_CACHE_DIR", None)
        if cache_folder is not None:
            os.environ["TRITON_CACHE_DIR"] = cache_folder
    pair = jax_triton.__version__, ".".join(triton.__version__.split(".")[:2])
    return pair if pair in _PAIRS else None


def runs_kernels(device: Any) -> bool:
    """Whether a program for this device may hold a kernel. Only a card makes it import Triton."""
    return device.platform == "gpu" and _has_a_card_for_it() and triton_versions() is not None


def traced_for_the_card() -> AbstractContextManager[None]:
    """A context for tracing a program that will run only on a device which `runs_kernels`."""
    return _wants_kernels(True)


def traced_as_without_a_card() -> AbstractContextManager[None]:
    """A context for a trace that must be the same on every machine."""
    return _wants_kernels(False) if _has_a_card_for_it() else nullcontext()


def holds_a_kernel(lowered: Any) -> bool:
    text = lowered.as_text()
    return any(f"@{target}(" in text for target in CALL_TARGETS)


def _evaluate(*leaves: Array, by_xla: ClosedJaxpr, by_kernel: Any) -> list[Array]:
    return jaxpr_as_fun(by_xla)(*leaves)


def _lower_for_cuda(context: Any, *leaves: Any, by_xla: ClosedJaxpr, by_kernel: Any) -> Any:
    # An exported program must run on later versions of JAX, which a Triton call does not promise.
    if not context.is_forward_compat() and triton_versions() is not None:
        with suppress(Unsupported):
            return mlir.lower_fun(by_kernel)(context, *leaves)
    return mlir.lower_fun(_evaluate)(context, *leaves, by_xla=by_xla, by_kernel=by_kernel)


_either = Primitive("kernel_or_xla")
_either.multiple_results = True
_either.def_impl(_evaluate)
_either.def_abstract_eval(lambda *_, by_xla, by_kernel: by_xla.out_avals)
mlir.register_lowering(_either, mlir.lower_fun(_evaluate))
mlir.register_lowering(_either, _lower_for_cuda, platform="cuda")


def _chosen_when_lowered(by_kernel: Callable, by_xla: Callable, *arguments: Any) -> Any:
    jaxpr, shapes = jax.make_jaxpr(by_xla, return_shape=True)(*arguments)
    as_given = partial(jax.tree.unflatten, jax.tree.structure(arguments))
    as_returned = partial(jax.tree.unflatten, jax.tree.structure(shapes))

    def as_traced(*arguments: Any) -> Any:
        return as_returned(jaxpr_as_fun(jaxpr)(*jax.tree.leaves(arguments)))

    # A user's method may close over tracers, or print. No kernel can do either.
    if is_traced(jaxpr.consts) or jaxpr.effects:
        return as_traced(*arguments)

    def flat_kernel(*leaves: Array) -> list[Array]:
        return jax.tree.leaves(by_kernel(*as_given(leaves)))

    @custom_vmap
    def run(*arguments: Any) -> Any:
        leaves = jax.tree.leaves(arguments)
        return as_returned(_either.bind(*leaves, by_xla=jaxpr, by_kernel=flat_kernel))

    @run.def_vmap
    def run_batch(size: int, batched: list[Any], *arguments: Any) -> tuple[Any, Any]:
        axes = batch_axes(batched)
        results = _chosen_when_lowered(
            jax.vmap(by_kernel, axes), jax.vmap(as_traced, axes), *arguments
        )
        return results, all_batched(results)

    return run(*arguments)


def kernel_or_xla(
    by_kernel: Callable[..., Tree], by_xla: Callable[..., Tree], *arguments: Any
) -> Tree:
    """`by_kernel(*arguments)` on a card that can run it, and `by_xla(*arguments)` elsewhere.

    Both must give the same shapes and dtypes. `by_kernel` may raise `Unsupported`.
    """
    if _wants_kernels.value:
        with suppress(Unsupported):
            return by_kernel(*arguments)
    elif _has_a_card_for_it():
        return _chosen_when_lowered(by_kernel, by_xla, *arguments)
    return by_xla(*arguments)
