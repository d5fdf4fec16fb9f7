"""Trace a JAX function, and write each of its equations by the rules of `operations.py`."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from ..cuda import Unsupported
from ..fingerprints import traced_afresh
from ..tracing import is_traced
from .operations import GRAM, MOST_UNROLLED, RULES, Operation, Value
from .source import Source, names_of, triton_type

# The primitives that only call another traced function, and the parameter that holds it.
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}
_OUT_OF_REACH = "out_of_reach"  # the name of a matrix other than G


def _shape_of_names(source: Source, array: Any) -> tuple[int, ...]:
    """For an array that a kernel can hold: a vector has one name, and a small array many."""
    triton_type(array.dtype)
    if array.shape == (source.size,):
        return ()
    if array.size > MOST_UNROLLED:
        raise Unsupported(f"an array of shape {array.shape}")
    return array.shape


def _constant(source: Source, value: Any, array: Any) -> Value:
    if is_traced(value):
        raise Unsupported("a value from the caller's own trace")
    if _shape_of_names(source, array) != array.shape:
        raise Unsupported("a constant vector")
    entries = np.asarray(value, array.dtype).ravel().tolist()
    return names_of([source.constant(entry, array.dtype) for entry in entries]).reshape(array.shape)


def _written_equation(source: Source, equation: Any, operands: Sequence[Value]) -> list[Value]:
    operation = Operation(source, equation, operands)
    if operation.name in _CALLS:
        return _written(source, operation.params[_CALLS[operation.name]], operands)

    operation.require(operation.name in RULES)
    if operation.name != "dot_general":
        names = {name for operand in operands for name in operand.ravel()}
        operation.require(names.isdisjoint([GRAM, _OUT_OF_REACH]))
    shapes = [_shape_of_names(source, variable.aval) for variable in equation.outvars]
    results = RULES[operation.name](operation)
    if not isinstance(results, list):
        results = [results]
    return [names_of(names).reshape(shape) for names, shape in zip(results, shapes, strict=True)]


def _written(source: Source, traced: Any, arguments: Sequence[Value]) -> list[Value]:
    """Write a traced function's equations, and return its results."""
    jaxpr = traced.jaxpr
    values = dict(zip(jaxpr.invars, arguments, strict=True))
    for variable, constant in zip(jaxpr.constvars, traced.consts, strict=True):
        values[variable] = _constant(source, constant, variable.aval)

    def read(atom: Any) -> Value:
        return _constant(source, atom.val, atom.aval) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        results = _written_equation(source, equation, list(map(read, equation.invars)))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _entries_of_tuple(source: Source, parameter: str, shapes: Any) -> list[Value]:
    """The leaves of a pytree that arrives as one flat tuple."""
    places = count()
    leaves = []
    for array in jax.tree.leaves(shapes):
        shape = _shape_of_names(source, array)
        names = [f"{parameter}[{next(places)}]" for _ in np.ndindex(shape)]
        leaves.append(names_of(names).reshape(shape))
    return leaves


def triton_function(
    function: Callable[..., Any], product: Any, gram: Any, phi: Any, *arguments: Any
) -> Any:
    """`function(gram, phi, *arguments)` for Triton, or else raise `Unsupported`.

    The new function has no parameter for Φ. Each of its other arguments, and its result, is a flat
    tuple, with a tensor for each vector and a scalar for each entry of a small array.

    Args:
        function: a function of pytrees. It may multiply vectors by G, and must not read Φ.
        product: the Triton function `product(x, gram)` that gives Gx.
        gram: the shape and dtype of G.
        phi: those of Φ.
        *arguments: those of the other arguments.
    """
    traced, _ = traced_afresh(function, gram, phi, *arguments)
    source = Source(len(gram), product=product)
    parameters = [f"a{number}" for number in range(len(arguments))]
    values = [names_of(GRAM), names_of(_OUT_OF_REACH)]
    for parameter, shapes in zip(parameters, arguments, strict=True):
        values += _entries_of_tuple(source, parameter, shapes)

    results = _written(source, traced, values)
    for array in traced.out_avals:  # a matrix may have been passed straight through
        _shape_of_names(source, array)
    names = [name for result in results for name in result.ravel()]
    return source.function(function.__name__, [GRAM, *parameters], names)
