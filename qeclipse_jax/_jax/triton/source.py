"""The source of one Triton function, as a list of expressions that each have a name."""

import hashlib
import linecache
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import triton
import triton.language as tl

from ..cuda import Unsupported

_TYPES = {
    "bool": "tl.int1",
    "int32": "tl.int32",
    "int64": "tl.int64",
    "float32": "tl.float32",
    "float64": "tl.float64",
}


def triton_type(dtype: Any) -> str:
    if str(dtype) not in _TYPES:
        raise Unsupported(f"an array of {dtype}")
    return _TYPES[str(dtype)]


def names_of(names: Any) -> np.ndarray:
    """One name, or nested lists of them, as an array."""
    return np.array(names, object)


class Source:
    """A function that is being written, for vectors of `size` entries.

    Attributes:
        constants: the value of each name that stands for a constant.
        helpers: the other Triton functions that it calls, by name.
    """

    def __init__(self, size: int, **helpers: Any) -> None:
        self.size = size
        self.constants: dict[str, Any] = {}
        self.helpers = helpers
        self._names: dict[str, str] = {}  # of the expressions, in the order of their first use

    def named(self, expression: str) -> str:
        """The name of an expression, which is written only once however often it is asked for."""
        return self._names.setdefault(expression, f"v{len(self._names)}")

    def each(self, template: str, *operands: np.ndarray) -> np.ndarray:
        """The template, filled in with each entry of the operands, which are broadcast together."""

        def filled(*names: str) -> str:
            return self.named(template.format(*names))

        return names_of(np.frompyfunc(filled, len(operands), 1)(*operands))

    def constant(self, value: Any, dtype: Any) -> str:
        # Python has no literal for infinity or NaN.
        text = f'float("{value}")' if isinstance(value, float) else int(value)
        name = self.named(f"tl.full([], {text}, {triton_type(dtype)})")
        self.constants[name] = value
        return name

    def places(self) -> str:
        """The vector 0, 1, 2, …"""
        return self.named(f"tl.arange(0, {self.size})")

    def function(self, name: str, parameters: Sequence[str], results: Sequence[str]) -> Any:
        """The finished function, which returns a tuple."""
        lines = [f"{own} = {expression}" for expression, own in self._names.items()]
        lines.append(f"return ({', '.join(results)},)")
        return _function(name, tuple(parameters), tuple(lines), tuple(self.helpers.items()))


@lru_cache(maxsize=256)  # jax-triton compiles a kernel again unless it is given the same objects
def _function(name: str, parameters: tuple, lines: tuple, helpers: tuple) -> Any:
    body = "".join(f"    {line}\n" for line in lines)
    # Triton tells the functions of one kernel apart by name alone.
    name += "_" + hashlib.sha256(body.encode()).hexdigest()[:16]
    text = f"def {name}({', '.join(parameters)}):\n{body}"
    # Triton reads a function's source with `inspect`, which looks in `linecache`.
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    scope = dict(helpers, tl=tl, __name__=__name__)
    exec(compile(text, name, "exec"), scope)
    return triton.jit(scope[name])
