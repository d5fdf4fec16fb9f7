"""How a user's code is known: by what it computes. All kinds of it are known in this one way.

A function's name and address say nothing of what it computes, and its source leaves out the globals
that it reads and the functions that it calls. Its jaxpr holds all of that, so the code is traced
afresh at every call, and the trace is hashed. JAX prints a jaxpr with addresses and without the
constants' values, so it is walked here instead.

A callback is the one thing that a trace does not show. A process can hold on to the callback
itself, but a file cannot; `runs/storage/code.py` says what a file holds.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from .cuda import traced_as_without_a_card


@dataclass(frozen=True)
class Fingerprint:
    """Of some traces and arrays. Two are equal only if those are, to the last bit.

    Its hashes are the same in every process, but may change with the version of JAX, or of any
    library that the traced code calls.

    Attributes:
        exact: a hash of all that can be read.
        unread: what stands, within this process, for each call of code that cannot be read.
        operations: a hash that leaves out the values of the floats.
        floats: those values.
    """

    exact: str
    unread: tuple[Hashable, ...] = field(repr=False)
    operations: str = field(compare=False, repr=False)
    floats: list[np.ndarray] = field(compare=False, repr=False)

    @classmethod
    def of(cls, *things: Any) -> "Fingerprint":
        """Of jaxprs, arrays and plain values, or of lists of them."""
        listing = _Listing()
        operations = _hash(listing.describe(things).encode())
        bits = [f"{array.dtype}{_hash(array.tobytes())}" for array in listing.floats]
        exact = _hash("".join([operations, *bits]).encode())
        return cls(exact, tuple(listing.unread), operations, listing.floats)


def traced_afresh(function: Callable[..., Any], *arguments: Any) -> tuple[ClosedJaxpr, Any]:
    """The jaxpr and the result's shapes. JAX alone would reuse its last trace of that function."""
    with traced_as_without_a_card():  # or a CPU would refuse the folder that a GPU began
        return jax.make_jaxpr(lambda *same: function(*same), return_shape=True)(*arguments)


def inner_jaxprs(equation: Any) -> Iterator[Any]:
    """The bodies of a loop or a call, or the branches of a condition."""
    for parameter in equation.params.values():
        for item in parameter if isinstance(parameter, tuple | list) else [parameter]:
            if isinstance(item, ClosedJaxpr):
                yield item.jaxpr
            elif isinstance(item, Jaxpr):
                yield item


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _cannot_be_read(equation: Any) -> bool:
    """Whether its values come from Python or from a foreign function. A debug print gives none."""
    name = equation.primitive.name
    return bool(equation.outvars) and ("callback" in name or name == "ffi_call")


@dataclass(frozen=True)
class _Itself:
    """Equal only for the very same object, which it keeps alive so that no other gets its id."""

    address: int
    thing: Any = field(compare=False)


def _stand_in(thing: Any, outer: tuple[int, ...] = ()) -> Hashable:
    """Equal for two callbacks only if a program that holds one may serve for the other.

    Each trace makes its lambdas anew, so a function counts by its code and by what it has captured.
    Its globals need not count, since it reads them whenever it is called.
    """
    if id(thing) in outer or isinstance(thing, jax.core.Tracer):
        return None
    if isinstance(thing, np.ndarray | jax.Array) and thing.dtype != object:
        return Fingerprint.of(thing)

    parts: Any
    if isinstance(thing, FunctionType):
        captured = [cell.cell_contents for cell in thing.__closure__ or () if cell != CellType()]
        module = id(thing.__globals__)
        parts = thing.__code__, module, captured, thing.__defaults__, thing.__kwdefaults__
    elif isinstance(thing, MethodType):
        parts = thing.__func__, thing.__self__
    elif isinstance(thing, partial):
        parts = thing.func, thing.args, thing.keywords
    elif isinstance(thing, dict):
        parts = [*thing.keys(), *thing.values()]
    elif isinstance(thing, tuple | list):
        parts = thing
    elif is_dataclass(thing) and not isinstance(thing, type):
        parts = [getattr(thing, one.name, None) for one in fields(thing)]
    elif not jax.tree_util.all_leaves([thing]):
        parts = jax.tree.flatten(thing)
    elif isinstance(thing, Hashable):
        return type(thing), hash(thing), thing  # hashes first, since `==` may not give a bool
    else:
        return _Itself(id(thing), thing)
    return type(thing), *(_stand_in(part, (*outer, id(thing))) for part in parts)


class _Listing:
    """Describes traces as text, and sets aside their floats and the code that cannot be read."""

    def __init__(self) -> None:
        self.floats: list[np.ndarray] = []
        self.unread: list[Hashable] = []
        # For each jaxpr so far, its text and what it set aside. How often JAX shares one between
        # two places depends on its caches, so a shared one must count as two equal ones do.
        self._known: dict[int, tuple[str, list[np.ndarray], list[Hashable]]] = {}

    def describe(self, thing: Any) -> str:
        if isinstance(thing, ClosedJaxpr | Jaxpr):
            return self._describe_jaxpr(thing)
        if isinstance(thing, tuple | list):
            return f"({','.join(map(self.describe, thing))})"
        if isinstance(thing, set | frozenset):  # whose order differs between processes
            return self.describe(sorted(map(self.describe, thing)))
        if isinstance(thing, jax.core.Tracer):  # it belongs to one trace, and so must the program
            return uuid.uuid4().hex
        if hasattr(thing, "shape") and hasattr(thing, "__array__") and not isinstance(thing, type):
            return self._describe_array(thing)
        if callable(thing) and not isinstance(thing, type):
            return "rule"  # for a derivative or a batch; the values are those of a jaxpr beside it
        return re.sub(r" at 0x\w+", "", repr(thing))

    def _describe_array(self, given: Any) -> str:
        is_key = jnp.issubdtype(given.dtype, jax.dtypes.prng_key)
        with jax.core.eval_context():
            array = np.asarray(jax.random.key_data(given) if is_key else given)
        if np.iscomplexobj(array):
            array = np.stack([array.real, array.imag])
        if jnp.issubdtype(array.dtype, jnp.floating):
            self.floats.append(array)
            return f"floats{given.shape}"
        return f"{given.dtype}{given.shape}{_hash(array.tobytes())}"

    def _describe_jaxpr(self, jaxpr: Any) -> str:
        if id(jaxpr) in self._known:
            text, floats, unread = self._known[id(jaxpr)]
            self.floats += floats
            self.unread += unread
            return text
        first_float = len(self.floats)
        first_unread = len(self.unread)
        text = _hash("\n".join(self._lines(jaxpr)).encode())
        self._known[id(jaxpr)] = text, self.floats[first_float:], self.unread[first_unread:]
        return text

    def _lines(self, jaxpr: Any) -> Iterator[str]:
        """Variables are numbered in the order of their definition."""
        if isinstance(jaxpr, ClosedJaxpr):
            yield self.describe(list(jaxpr.consts))
            jaxpr = jaxpr.jaxpr
        numbers: dict[Any, int] = {}

        def define(variables: Any) -> str:
            for variable in variables:
                numbers[variable] = len(numbers)
            return ",".join(str(variable.aval) for variable in variables)

        def use(atom: Any) -> str:
            if isinstance(atom, Literal):
                return self.describe(np.asarray(atom.val, getattr(atom.aval, "dtype", None)))
            return str(numbers[atom])

        yield define([*jaxpr.constvars, *jaxpr.invars])
        for equation in jaxpr.eqns:
            operands = ",".join(map(use, equation.invars))
            given = dict(equation.params)
            if _cannot_be_read(equation):
                self.unread.append(_stand_in(list(filter(callable, given.values()))))
            if list(inner_jaxprs(equation)):
                given.pop("name", None)  # a called function counts by its body
            parameters = self.describe(sorted(given.items()))
            yield f"{define(equation.outvars)} = {equation.primitive.name}{parameters}({operands})"
        yield ",".join(map(use, jaxpr.outvars))
