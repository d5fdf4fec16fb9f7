"""Checks of the classes that a kernel is given."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.export import is_symbolic_dim

from .._core.arrays import shape_of
from ..sensors.embedding import Embedding
from ..sensors.matrices import as_operator, formed
from ..sensors.matrices.products import MOST_FORMED
from ..sets import Ball, Hull, Union
from ..sets.base import ConvexSet
from ..sets.classes import check_classes
from ..sets.custom import check_set
from ..sets.union import AnyClass
from ..solvers.solver import Solver


def check_embedding(caller: str, embedding: Any) -> tuple[int, int]:
    """Refuse an embedding whose codes the kernel `caller` cannot reason about. Return its shape."""
    if not isinstance(embedding, Embedding):
        raise ValueError(f"embedding must be an Embedding, got {type(embedding).__name__}")
    embedding._check_encoding(caller)
    return embedding.check()


def check_sets(n: int, sets: Sequence[ConvexSet]) -> None:
    """Refuse the arguments `a` and `b` if they are malformed, or are not in n dimensions."""
    for name, one in zip("ab", sets, strict=False):
        dimension = check_set(name, one)
        if dimension != n:
            raise ValueError(f"{name} has dimension {dimension}, but phi has {n} columns")


def matrix_for(solver: Solver, phi: Any) -> Any:
    """Φ's entries, unless it is large and structured, and the solver needs only its products."""
    size = math.prod(shape_of(phi))
    if not solver.shares_gram or is_symbolic_dim(size) or size <= MOST_FORMED:
        return formed(phi)
    operator = as_operator(phi)
    return formed(phi) if operator is None else operator


def is_list_of_classes(a: Any) -> bool:
    """Whether the argument is a sequence. A user's own set is not, even if it is a named tuple."""
    return isinstance(a, Sequence) and not hasattr(a, "support")


def listed_classes(n: int, a: Any, b: Any) -> list[AnyClass] | None:
    """The checked classes that `a` and `b` stand for, or None if these are convex sets."""
    if is_list_of_classes(a):
        if b is not None:
            raise ValueError(
                "a is a list of classes, so b must be left out; to make one class of several "
                "pieces, write Union(*pieces)"
            )
        classes = list(a)
        dimension = check_classes(classes)
    elif isinstance(a, Union) or isinstance(b, Union):
        # A difference set is a class whose partner is the origin.
        classes = [a, Ball(np.zeros(n, np.float32), 0) if b is None else b]
        dimension = check_classes(classes, ["a", "each row of phi" if b is None else "b"])
    else:
        return None
    _check_dimension(dimension, n)
    return classes


def batch_of_classes(n: int, given: Any) -> list[AnyClass]:
    """The checked classes of a batch, however few. If it has none, an absent one stands in."""
    classes = list(given) if is_list_of_classes(given) else [given]
    if not classes:
        return [Hull(np.zeros((1, n), np.float32), mask=np.zeros(1, bool))]
    _check_dimension(check_classes(classes, needs_pair=False), n)
    return classes


def _check_dimension(dimension: int, n: int) -> None:
    if dimension != n:
        raise ValueError(f"the classes have dimension {dimension}, but phi has {n} columns")
