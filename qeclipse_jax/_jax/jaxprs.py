"""A user's function, traced once: what it computes, and how much memory it needs."""

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Literal, jaxpr_as_fun

from .fingerprints import Fingerprint, inner_jaxprs, traced_afresh

_CALLBACKS = ("pure_callback", "io_callback")


class TracedFunction:
    """A function for arguments of fixed shapes. Two are equal if they compute the same.

    Calling it evaluates the trace and never the Python function, so whatever that function would
    do another time, the fingerprint describes what is run.

    Attributes:
        jaxpr: the trace.
        result: the shapes and dtypes that it returns.
        fingerprint: of the trace, and of the structure of its result.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.jaxpr, self.result = traced_afresh(function, *arguments)
        self.fingerprint = Fingerprint.of(self.jaxpr, jax.tree.structure(self.result))

    def __call__(self, *arguments: Any) -> Any:
        leaves = jaxpr_as_fun(self.jaxpr)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.result), leaves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def calls_python(self) -> bool:
        """Whether a value comes from a callback, whose code the fingerprint cannot see."""
        return _calls_python(self.jaxpr.jaxpr)

    def peak_bytes(self) -> int:
        """The most memory that its intermediate values take at once, if XLA fuses none of them."""
        return _peak_bytes(self.jaxpr.jaxpr)


def _calls_python(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in _CALLBACKS or any(map(_calls_python, inner_jaxprs(equation)))
        for equation in jaxpr.eqns
    )


def _bytes(variable: Any) -> int:
    aval = variable.aval
    return aval.size * aval.dtype.itemsize if hasattr(aval, "dtype") else 0  # or it is a token


def _peak_bytes(jaxpr: Any) -> int:
    """Walk backwards, so that a value comes alive at its last use and dies at its definition."""
    alive = {atom for atom in jaxpr.outvars if not isinstance(atom, Literal)}
    alive_bytes = sum(map(_bytes, alive))
    peak = alive_bytes
    for equation in reversed(jaxpr.eqns):
        operands = {atom for atom in equation.invars if not isinstance(atom, Literal)}
        alive_bytes += sum(map(_bytes, operands - alive))
        alive |= operands
        inner_bytes = max(map(_peak_bytes, inner_jaxprs(equation)), default=0)
        peak = max(peak, alive_bytes + inner_bytes)
        defined = alive.intersection(equation.outvars)
        alive_bytes -= sum(map(_bytes, defined))
        alive -= defined
    return peak
