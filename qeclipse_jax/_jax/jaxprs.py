"""A user's function, traced once: what it computes, and how much memory it needs.

A function's name and address say nothing of what it computes, and its source leaves out the
constants that it closes over and the functions that it calls. Its jaxpr holds all of that. JAX
prints a jaxpr with addresses and without the constants' values, so it is walked here instead.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun

_CALLBACKS = ("pure_callback", "io_callback")


class TracedFunction:
    """A function for arguments of fixed shapes. Two are equal if they compute the same.

    Calling it evaluates the trace and never the Python function, so whatever that function would
    do another time, the fingerprint describes what is run.

    Attributes:
        result: the shapes and dtypes that it returns.
        fingerprint: a hash of its operations and constants. It is the same in every process, but
            may change with the version of JAX or of any library that the function calls.
    """

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._jaxpr, self.result = jax.make_jaxpr(function, return_shape=True)(*arguments)
        described = _describe(self._jaxpr, known={}) + str(jax.tree.structure(self.result))
        self.fingerprint = _hash(described.encode())

    def __call__(self, *arguments: Any) -> Any:
        leaves = jaxpr_as_fun(self._jaxpr)(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(self.result), leaves)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def calls_python(self) -> bool:
        """Whether a value comes from a callback, whose code the fingerprint cannot see."""
        return _calls_python(self._jaxpr.jaxpr)

    def peak_bytes(self) -> int:
        """The most memory that its intermediate values take at once, if XLA fuses none of them."""
        return _peak_bytes(self._jaxpr.jaxpr)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _describe(thing: Any, known: dict[int, str]) -> str:
    """Text for a jaxpr or a parameter of one. `known` holds that of each jaxpr seen so far."""
    if isinstance(thing, ClosedJaxpr | Jaxpr):
        if id(thing) not in known:
            known[id(thing)] = _hash("\n".join(_lines(thing, known)).encode())
        return known[id(thing)]
    if isinstance(thing, tuple | list):
        return f"({','.join(_describe(item, known) for item in thing)})"
    if isinstance(thing, set | frozenset):  # whose order differs between processes
        return _describe(sorted(_describe(item, known) for item in thing), known)
    if hasattr(thing, "shape") and hasattr(thing, "__array__") and not isinstance(thing, type):
        return _describe_array(thing)
    if callable(thing) and not isinstance(thing, type):
        return "rule"  # for a derivative or a batch; the values are those of a jaxpr beside it
    return re.sub(r" at 0x\w+", "", repr(thing))


def _describe_array(array: Any) -> str:
    dtype = array.dtype
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return f"{dtype}{array.shape}{_hash(np.asarray(array).tobytes())}"


def _lines(jaxpr: Any, known: dict[int, str]) -> Iterator[str]:
    """A listing of a jaxpr, in which variables are numbered in the order of their definition."""
    if isinstance(jaxpr, ClosedJaxpr):
        yield _describe(list(jaxpr.consts), known)
        jaxpr = jaxpr.jaxpr
    numbers: dict[Any, int] = {}

    def define(variables: Any) -> str:
        for variable in variables:
            numbers[variable] = len(numbers)
        return ",".join(str(variable.aval) for variable in variables)

    def use(atom: Any) -> str:
        if isinstance(atom, Literal):
            return f"{atom.aval}={_describe(atom.val, known)}"
        return str(numbers[atom])

    yield define([*jaxpr.constvars, *jaxpr.invars])
    for equation in jaxpr.eqns:
        operands = ",".join(map(use, equation.invars))
        given = dict(equation.params)
        if list(_inner_jaxprs(equation)):
            given.pop("name", None)  # a called function counts by its body
        parameters = _describe(sorted(given.items()), known)
        yield f"{define(equation.outvars)} = {equation.primitive.name}{parameters}({operands})"
    yield ",".join(map(use, jaxpr.outvars))


def _inner_jaxprs(equation: Any) -> Iterator[Any]:
    """The bodies of a loop or a call, or the branches of a condition."""
    for parameter in equation.params.values():
        for item in parameter if isinstance(parameter, tuple | list) else [parameter]:
            if isinstance(item, ClosedJaxpr):
                yield item.jaxpr
            elif isinstance(item, Jaxpr):
                yield item


def _calls_python(jaxpr: Any) -> bool:
    return any(
        equation.primitive.name in _CALLBACKS or any(map(_calls_python, _inner_jaxprs(equation)))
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
        inner_bytes = max(map(_peak_bytes, _inner_jaxprs(equation)), default=0)
        peak = max(peak, alive_bytes + inner_bytes)
        defined = alive.intersection(equation.outvars)
        alive_bytes -= sum(map(_bytes, defined))
        alive -= defined
    return peak
