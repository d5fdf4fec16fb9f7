"""How a user's code is known: by what it computes. All kinds of it are known in this one way.

A function's name and address say nothing of what it computes, and its source leaves out the globals
that it reads and the functions that it calls. Its jaxpr holds all of that, so the code is traced
afresh at every call, and the trace is hashed. JAX prints a jaxpr with addresses and without the
constants' values, so it is walked here instead.

A process reuses a program only for the very same trace. A file must be less strict, since a
constant that the user has computed, such as a random matrix, differs between machines in its last
bits. So a file holds the operations exactly, and two sums that stand for the floats.
"""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal

from .._version import __version__

# The relative change in a float that a file takes for rounding. A step of the sums is 1/4 of it.
_ROUNDING = {"float32": 4e-6, "float64": 1e-11}
_STEPS_IN_ROUNDING = 4
_TEXT = re.compile(r"([0-9a-f]{16})([-+]\d+)([-+]\d+) (.*)")


@dataclass(frozen=True)
class Fingerprint:
    """Of some traces and arrays. Two are equal only if those are, to the last bit.

    It is the same in every process, but may change with the version of JAX, or of any library that
    the traced code calls.
    """

    exact: str
    _operations: str = field(compare=False, repr=False)
    _floats: list[np.ndarray] = field(compare=False, repr=False)

    @classmethod
    def of(cls, *things: Any) -> "Fingerprint":
        """Of jaxprs, arrays and plain values, or of lists of them."""
        listing = _Listing()
        operations = _hash(listing.describe(things).encode())
        bits = [_hash(array.tobytes()) for array in listing.floats]
        return cls(_hash("".join([operations, *bits]).encode()), operations, listing.floats)

    def text(self, dtype: str) -> str:
        """For a file, whose code runs in this dtype. Compare two with `same_code`."""
        generator = np.random.RandomState(0)  # NumPy has promised never to change this stream
        sizes = 0.0
        shapes = 0.0
        # Each array counts by its relative changes, so that a large one cannot hide a small one.
        for array in self._floats:
            values = np.where(np.isfinite(array), array, 0).astype(float).ravel()
            weights = generator.uniform(1, 2, len(values) + 1)
            signs = generator.choice([-1, 1], len(values))
            length = np.hypot.reduce(values, initial=0)
            if length > 0:
                sizes += weights[-1] * np.log(length)
                shapes += (signs * weights[:-1]) @ (values / length)
        step = _ROUNDING[dtype] / _STEPS_IN_ROUNDING
        sums = f"{round(sizes / step):+d}{round(shapes / step):+d}"
        return f"{self._operations[:16]}{sums} {_tracer()}"


def _tracer() -> str:
    """What made a trace. Other versions may trace the same code differently."""
    return f"jax-{jax.__version__} qeclipse_jax-{__version__}"


def same_code(first: str, second: str) -> bool | None:
    """Whether two texts stand for the same operations, and for floats that agree to rounding.

    It is None if they cannot be compared, as when they differ and so do the versions behind them.
    """
    one = _TEXT.fullmatch(first)
    other = _TEXT.fullmatch(second)
    if one is None or other is None:
        return None
    steps = [abs(int(one[part]) - int(other[part])) for part in (2, 3)]
    if one[1] == other[1] and max(steps) <= _STEPS_IN_ROUNDING:
        return True
    return False if one[4] == other[4] else None


def traced_afresh(function: Callable[..., Any], *arguments: Any) -> tuple[ClosedJaxpr, Any]:
    """The jaxpr and the result's shapes. JAX alone would reuse its last trace of that function."""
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


class _Listing:
    """Describes traces as text, and sets the values of their floats aside."""

    def __init__(self) -> None:
        self.floats: list[np.ndarray] = []
        # For each jaxpr so far, its text and its floats. How often JAX shares one between two
        # places depends on its caches, so a shared one must count as two equal ones do.
        self._known: dict[int, tuple[str, list[np.ndarray]]] = {}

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
            array = array[~np.isfinite(array)].astype(str)  # which no sum can hold
        return f"{given.dtype}{given.shape}{_hash(array.tobytes())}"

    def _describe_jaxpr(self, jaxpr: Any) -> str:
        if id(jaxpr) in self._known:
            text, floats = self._known[id(jaxpr)]
            self.floats += floats
            return text
        first = len(self.floats)
        text = _hash("\n".join(self._lines(jaxpr)).encode())
        self._known[id(jaxpr)] = text, self.floats[first:]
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
            if list(inner_jaxprs(equation)):
                given.pop("name", None)  # a called function counts by its body
            parameters = self.describe(sorted(given.items()))
            yield f"{define(equation.outvars)} = {equation.primitive.name}{parameters}({operands})"
        yield ",".join(map(use, jaxpr.outvars))
