"""How each of JAX's operations is written for Triton.

A *vector* has an entry for each row of Φ, and is one Triton tensor. Any other array is *small*, and
is unrolled into scalars. So a value is a NumPy array of names, which has no axes for a vector. A
*matrix* is never held: the only thing to be done with one is to multiply a vector by G.

A kernel only proposes, so it may differ from XLA in two ways. Its division, square root, `exp` and
`log` in float32 are the card's approximate ones. And a NaN has the sign 0, and is skipped by the
maximum or minimum of a vector.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from jax import lax

from ..cuda import Unsupported
from .source import Source, names_of, triton_type

GRAM = "gram"  # the name of G, which is the first parameter of every function
MOST_UNROLLED = 32  # entries of a small array. A vector has more, so no shape could be either

Value = np.ndarray


@dataclass(frozen=True)
class Operation:
    """One equation of a traced function, with the names of its operands."""

    source: Source
    equation: Any
    operands: Sequence[Value]

    @property
    def name(self) -> str:
        return self.equation.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.equation.params

    @property
    def given(self) -> list[Any]:
        """The shape and dtype of each operand."""
        return [variable.aval for variable in self.equation.invars]

    @property
    def result(self) -> Any:
        """The shape and dtype of the first result."""
        return self.equation.outvars[0].aval

    def is_vector(self, array: Any) -> bool:
        return array.shape == (self.source.size,)

    def require(self, condition: Any) -> None:
        if not condition:
            raise Unsupported(f"{self.name} of {', '.join(map(str, self.given))}")

    def each(self, template: str) -> Value:
        return self.source.each(template, *self.operands)


# Operations on each entry.

_KEEPS_NAN = "propagate_nan=tl.PropagateNan.ALL"
_MAXIMUM = f"tl.maximum({{}}, {{}}, {_KEEPS_NAN})"
_MINIMUM = f"tl.minimum({{}}, {{}}, {_KEEPS_NAN})"
# The templates, by the kinds of dtype that the operands may have: float, integer and boolean.
_TEMPLATES = {
    "add": {"fi": "{} + {}"},
    "sub": {"fi": "{} - {}"},
    "mul": {"fi": "{} * {}"},
    "div": {"f": "{} / {}", "i": "{} // {}"},  # Triton's `//` rounds towards zero, as XLA does
    "rem": {"i": "{} % {}"},
    "neg": {"fi": "-{}"},
    "abs": {"fi": "tl.abs({})"},
    "sign": {"fi": "({0} > 0).to({0}.dtype) - ({0} < 0).to({0}.dtype)"},
    "square": {"fi": "{0} * {0}"},
    "sqrt": {"f": "tl.sqrt({})"},
    "exp": {"f": "tl.exp({})"},
    "log": {"f": "tl.log({})"},
    "is_finite": {"f": 'tl.abs({}) < float("inf")'},
    "max": {"fi": _MAXIMUM},
    "min": {"fi": _MINIMUM},
    "eq": {"fib": "{} == {}"},
    "ne": {"fib": "({} == {}) == 0"},  # so that it holds for a NaN
    "lt": {"fi": "{} < {}"},
    "le": {"fi": "{} <= {}"},
    "gt": {"fi": "{} > {}"},
    "ge": {"fi": "{} >= {}"},
    "and": {"ib": "{} & {}"},
    "or": {"ib": "{} | {}"},
    "not": {"b": "{} == 0"},
}


def _template(operation: Operation, name: str, dtype: np.dtype) -> str:
    templates = [text for kinds, text in _TEMPLATES[name].items() if dtype.kind in kinds]
    operation.require(templates)
    return templates[0]


def _elementwise(operation: Operation) -> Value:
    return operation.each(_template(operation, operation.name, operation.given[0].dtype))


def _power(operation: Operation) -> Value:
    exponent = operation.params["y"]
    operation.require(exponent > 0)
    return operation.each(" * ".join(["{0}"] * exponent))


def _converted(operation: Operation) -> Value:
    return operation.each(f"{{}}.to({triton_type(operation.result.dtype)})")


def _bits_converted(operation: Operation) -> Value:
    operation.require(operation.given[0].dtype.itemsize == operation.result.dtype.itemsize)
    return operation.each(f"{{}}.to({triton_type(operation.result.dtype)}, bitcast=True)")


def _selected(operation: Operation) -> Value:
    operation.require(operation.given[0].dtype == bool and len(operation.operands) == 3)
    source = operation.source

    def chosen(condition: str, otherwise: str, then: str) -> str:
        if condition in source.constants:  # as when scalars are packed into one array
            return then if source.constants[condition] else otherwise
        return source.named(f"tl.where({condition}, {then}, {otherwise})")

    return names_of(np.frompyfunc(chosen, 3, 1)(*operation.operands))


def _unchanged(operation: Operation) -> list[Value]:
    return list(operation.operands)


# Reductions.

# For each operation that combines two entries: its neutral value, and its reduction of a vector.
_REDUCTIONS = {
    "add": (0, "tl.sum({}, 0)"),
    "max": (-math.inf, "tl.max({}, 0)"),
    "min": (math.inf, "tl.min({}, 0)"),
    "or": (False, "tl.max({}.to(tl.int32), 0) > 0"),
    "and": (True, "tl.min({}.to(tl.int32), 0) > 0"),
}


def _reduced(combiner: str, operation: Operation) -> Value:
    """Over all the entries."""
    (given,) = operation.given
    (operand,) = operation.operands
    is_logical = combiner in ("and", "or")
    operation.require(operation.result.shape == () and is_logical == (given.dtype == bool))
    if operation.is_vector(given):
        _, template = _REDUCTIONS[combiner]
        return operation.each(template)
    operation.require(given.size > 0)
    combine = partial(operation.source.each, _template(operation, combiner, given.dtype))
    return reduce(combine, map(names_of, operand.ravel()))


def _combiners(operation: Operation) -> list[str]:
    """For `lax.reduce`, if each operand is reduced on its own: the operation that does that."""
    body = operation.params["jaxpr"]
    count = len(body.outvars)
    operation.require(len(body.eqns) == count)
    for place, equation in enumerate(body.eqns):
        operation.require(equation.primitive.name in ("add", "max", "min"))
        operation.require(list(equation.invars) == list(body.invars[place::count]))
        operation.require(equation.outvars[0] is body.outvars[place])
    return [equation.primitive.name for equation in body.eqns]


def _reduced_together(operation: Operation) -> list[Value]:
    """`lax.reduce` of several vectors, as `_jax/fusion.py` writes it."""
    source = operation.source
    combiners = _combiners(operation)
    vectors = operation.operands[: len(combiners)]
    starts = [source.constants.get(start.item()) for start in operation.operands[len(combiners) :]]
    operation.require(operation.is_vector(operation.given[0]) and operation.result.shape == ())
    operation.require(starts == [_REDUCTIONS[combiner][0] for combiner in combiners])

    if set(combiners) == {"add"} and len(vectors) > 2:
        return _sums(source, vectors)
    templates = [_REDUCTIONS[combiner][1] for combiner in combiners]
    return list(map(source.each, templates, vectors))


def _sums(source: Source, vectors: Sequence[Value]) -> list[Value]:
    """In one reduction, since the warps of a program wait for one another in each."""
    places = range(len(vectors))
    adder = Source(source.size)
    pairs = [adder.named(f"x{place} + y{place}") for place in places]
    parameters = [f"{side}{place}" for side in "xy" for place in places]
    name = f"add{len(vectors)}"
    source.helpers[name] = adder.function("add", parameters, pairs)

    terms = ", ".join(vector.item() for vector in vectors)
    sums = source.named(f"tl.reduce(({terms}), 0, {name})")
    return [names_of(f"{sums}[{place}]") for place in places]


def _place_of_extreme(operation: Operation) -> Value:
    (given,) = operation.given
    operation.require(operation.is_vector(given) and given.dtype != bool)
    return operation.each(f"tl.{operation.name}({{}}, 0).to({triton_type(operation.result.dtype)})")


def _product(operation: Operation) -> Value:
    """Of a vector with G, on either side since G is symmetric, or of two vectors."""
    _, batch_axes = operation.params["dimension_numbers"]
    operation.require(not any(batch_axes))
    operation.require(all(given.dtype == operation.result.dtype for given in operation.given))
    pairs = zip(operation.operands, operation.given, strict=True)
    vectors = [operand for operand, given in pairs if operation.is_vector(given)]
    if len(vectors) == 2:
        operation.require(operation.result.shape == () and operation.result.dtype != bool)
        return operation.each("tl.sum({} * {}, 0)")
    operation.require(len(vectors) == 1 and operation.is_vector(operation.result))
    operation.require(any(operand.tolist() == GRAM for operand in operation.operands))
    return operation.source.each(f"product({{}}, {GRAM})", *vectors)


# Making vectors, and reading or writing one entry of them.


def _counted(operation: Operation) -> Value:
    source = operation.source
    result = operation.result
    if operation.is_vector(result):
        return names_of(source.named(f"{source.places()}.to({triton_type(result.dtype)})"))
    numbers = np.indices(result.shape, result.dtype)[operation.params["dimension"]]
    return names_of([source.constant(number, result.dtype) for number in numbers.ravel().tolist()])


def _broadcast(operation: Operation) -> Value:
    (given,) = operation.given
    (operand,) = operation.operands
    result = operation.result
    if operation.is_vector(given):
        return operand
    if operation.is_vector(result):
        return operation.each(f"tl.broadcast_to({{}}, [{operation.source.size}])")
    sides = np.ones(result.ndim, int)
    sides[list(operation.params["broadcast_dimensions"])] = given.shape
    return np.broadcast_to(operand.reshape(sides), result.shape)


def _entry(operation: Operation, place: Any) -> Value:
    """Of the first operand. A tensor cannot be indexed, so the other entries are masked."""
    given = operation.given[0]
    operation.require(operation.is_vector(given) and operation.result.shape == (1,))
    operation.require(given.dtype != bool)
    source = operation.source
    template = f"tl.sum(tl.where({source.places()} == {place}, {{}}, 0), 0)"
    return source.each(template, operation.operands[0])


def _entry_at_traced_place(operation: Operation) -> Value:
    # As in XLA, a place beyond either end stands for that end.
    place = operation.operands[-1].item()
    return _entry(operation, f"tl.minimum(tl.maximum({place}, 0), {operation.source.size - 1})")


def _sliced(operation: Operation) -> Value:
    starts = operation.params["start_indices"]
    if operation.is_vector(operation.given[0]):
        return _entry(operation, starts[0])
    strides = operation.params["strides"] or [1] * len(starts)
    slices = map(slice, starts, operation.params["limit_indices"], strides)
    return operation.operands[0][tuple(slices)]


def _with_entry(template: str, operation: Operation) -> Value:
    """`vector.at[place].set(value)`, or `.add(value)`. A place beyond the ends changes nothing."""
    vector, place, value = operation.given
    operation.require(operation.is_vector(vector) and place.shape == (1,) and value.shape == ())
    operation.require(operation.params["mode"] != lax.GatherScatterMode.CLIP)
    operation.require(vector.dtype != bool)
    return operation.each(f"tl.where({operation.source.places()} == {{1}}, {template}, {{0}})")


# Rearranging small arrays only moves their names.


def _rearranged(rearrange: Callable[..., Any], operation: Operation) -> Any:
    operation.require(not any(map(operation.is_vector, [*operation.given, operation.result])))
    return rearrange(*operation.operands, **operation.params)


def _reshape(x: Value, *, dimensions: Any, **_: Any) -> Value:
    return x.transpose(dimensions or range(x.ndim))  # every result is given its shape afterwards


def _squeeze(x: Value, **_: Any) -> Value:
    return x


def _concatenate(*parts: Value, dimension: int) -> Value:
    return np.concatenate(parts, dimension)


def _split(x: Value, *, sizes: Sequence[int], axis: int) -> list[Value]:
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _stack(*parts: Value, axis: int) -> Value:
    return np.stack(parts, axis)


def _unstack(x: Value, *, axis: int) -> list[Value]:
    return np.split(x, x.shape[axis], axis)


# A rule returns a list if its primitive has several results.
RULES: dict[str, Callable[[Operation], Any]] = {
    **dict.fromkeys(_TEMPLATES, _elementwise),
    "integer_pow": _power,
    "convert_element_type": _converted,
    "bitcast_convert_type": _bits_converted,
    "select_n": _selected,
    "optimization_barrier": _unchanged,
    "stop_gradient": _unchanged,
    "copy": _unchanged,
    "reshard": _unchanged,  # which JAX inserts under `shard_map`
    "reduce_sum": partial(_reduced, "add"),
    "reduce_max": partial(_reduced, "max"),
    "reduce_min": partial(_reduced, "min"),
    "reduce_and": partial(_reduced, "and"),
    "reduce_or": partial(_reduced, "or"),
    "reduce": _reduced_together,
    "argmax": _place_of_extreme,
    "argmin": _place_of_extreme,
    "dot_general": _product,
    "iota": _counted,
    "broadcast_in_dim": _broadcast,
    "slice": _sliced,
    "dynamic_slice": _entry_at_traced_place,
    "scatter": partial(_with_entry, "{2}"),
    "scatter-add": partial(_with_entry, "{0} + {2}"),
    "reshape": partial(_rearranged, _reshape),
    "squeeze": partial(_rearranged, _squeeze),
    "concatenate": partial(_rearranged, _concatenate),
    "split": partial(_rearranged, _split),
    "stack": partial(_rearranged, _stack),
    "unstack": partial(_rearranged, _unstack),
}
