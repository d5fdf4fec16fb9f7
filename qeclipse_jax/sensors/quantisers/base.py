"""The interface of a quantiser, and the check of a user's."""

from collections.abc import Sequence

import numpy as np

from ..._core.arrays import Numbers
from ..._core.checks import check_count
from ..._core.subclasses import first_override
from .partition import Partition

MOST_EDGES = 2**12 - 1  # the proof of a separation looks at every uneven cell
_MOST_CELL = 2**23  # float32 holds the difference of any two such cells
_DECLARING_METHODS = ("edges", "cell_range", "period")


class Quantiser:
    """How one row's position (y + ξ)/δ becomes a code.

    The line is cut into cells, which are numbered in ascending order and closed below. By default
    cell k runs from k to k + 1, for every integer k, and its code is k. A subclass overrides one or
    more of `edges`, `cell_range` and `period` to say how it differs. Everything else is derived
    from those three, which are plain Python and are never traced.

    `cell`, `code` and `separates` are for you to inspect a quantiser with. If you override one, it
    is compared with the derived one at a sample of positions, and a contradiction is refused.

    >>> class Ternary(Quantiser):
    ...     def edges(self):
    ...         return [-0.5, 0.5]
    >>> Ternary().code([-3.0, 0.2, 0.5]).tolist()
    [0, 1, 2]

    A quantiser is static under `jax.jit`, so it must not change once it is made. Give one with
    parameters the decorator `@dataclass(frozen=True)`.
    """

    def edges(self) -> Sequence[float] | np.ndarray | None:
        """The positions at which one cell ends and the next begins.

        Returns:
            At most 4,095 ascending numbers, which make one cell more than there are edges. The two
            end cells go on for ever. The default, None, puts an edge at every integer.
        """
        return None

    def cell_range(self) -> tuple[int, int] | None:
        """The numbers of the lowest cell and of the highest, which go on for ever.

        Returns:
            Two integers, or None if there is no lowest or highest cell. By default the cells
            between `edges` are numbered from 0, and without `edges` the range is unbounded.
        """
        edges = self.edges()
        return None if edges is None else (0, len(edges))

    def period(self) -> int | None:
        """Which cells share a code: those that differ by a multiple of the period.

        Returns:
            An integer of at least 2, or by default None, which gives each cell a code of its own.
            A period cannot go with `edges` or with a `cell_range`.
        """
        return None

    def cell(self, position: Numbers) -> np.ndarray:
        """Find the cell of each position, on the host.

        Args:
            position: Finite values of (y + ξ)/δ, in an array of any shape.

        Returns:
            The cells' numbers, as integers of that shape.
        """
        return _declared(self).cell(np.asarray(position, float)).astype(np.int64)

    def code(self, position: Numbers) -> np.ndarray:
        """Find the code of each position, on the host.

        Args:
            position: Finite values of (y + ξ)/δ, in an array of any shape.

        Returns:
            The cells' numbers, modulo the period if there is one.
        """
        return _declared(self).code(np.asarray(self.cell(position))).astype(np.int64)

    def separates(self, gap: Numbers) -> np.ndarray:
        """Tell whether any two positions that are `gap` apart have different codes.

        Args:
            gap: A margin in units of δ, that is τ/δ.

        Returns:
            True where the gap exceeds one cell. With end cells or a period it is never true.
        """
        return _declared(self).separates(np.asarray(gap, float), 1.0)

    # JAX reuses a program for an equal static argument, so equal must mean the same codes.
    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Quantiser) or type(other) is not type(self):
            return NotImplemented
        return _declared(self) == _declared(other)

    def __hash__(self) -> int:
        return hash(_declared(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def partition_of(quantiser: Quantiser) -> Partition:
    """The quantiser as the kernels take it. One that contradicts itself is refused by name."""
    name = type(quantiser).__name__
    partition = _declared(quantiser)
    try:
        hash(quantiser)
    except TypeError:
        raise ValueError(
            f"the quantiser {name} must be hashable: declare it with @dataclass(frozen=True), "
            "and keep tuples in its fields, not lists or arrays"
        ) from None
    if first_override(type(quantiser), Quantiser, ("cell", "code", "separates")):
        _check_overrides(quantiser, partition)
    is_subclass = type(quantiser) is not Quantiser
    if is_subclass and not first_override(type(quantiser), Quantiser, _DECLARING_METHODS):
        raise ValueError(
            f"the quantiser {name} overrides none of edges, cell_range and period; "
            "check the spelling, or use Uniform()"
        )
    return partition


def _declared(quantiser: Quantiser) -> Partition:
    """What `edges`, `cell_range` and `period` say, checked."""
    name = type(quantiser).__name__
    for method in _DECLARING_METHODS:
        if not callable(getattr(quantiser, method)):
            raise ValueError(f"{name}.{method} must be a method; give the field another name")
    edges = quantiser.edges()
    table = None if edges is None else checked_edges(f"{name}.edges()", edges)
    cell_range = quantiser.cell_range()
    period = quantiser.period()

    if period is not None:
        if table is not None or cell_range is not None:
            raise ValueError(f"{name}.period() cannot go with edges() or with a cell_range()")
        period = check_count(f"{name}.period()", period, least=2, most=2 * _MOST_CELL)
        return Partition(period=float(period))
    if table is None and cell_range is None:
        return Partition()

    if cell_range is None or np.shape(cell_range) != (2,):
        raise ValueError(
            f"{name}.cell_range() must be the lowest cell and the highest, got {cell_range!r}"
        )
    first, last = (
        check_count(f"{name}.cell_range()", end, least=-_MOST_CELL, most=_MOST_CELL)
        for end in cell_range
    )
    if first >= last:
        raise ValueError(f"{name}.cell_range() must ascend, got {cell_range!r}")
    if table is not None and last - first != len(table):
        raise ValueError(
            f"{name}.cell_range() holds {last - first + 1} cells, "
            f"but its {len(table)} edges make {len(table) + 1}"
        )
    return Partition(float(first), float(last), table=table)


def checked_edges(name: str, given: Sequence[float] | np.ndarray) -> tuple[float, ...]:
    """Return the edges as a tuple of floats, or refuse them by name."""
    try:
        edges = np.asarray(given, float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numbers, got {given!r}") from None
    if edges.ndim != 1 or not 1 <= len(edges) <= MOST_EDGES:
        raise ValueError(
            f"{name} must be a list of 1 to {MOST_EDGES:,} numbers, got shape {edges.shape}"
        )
    if not (np.abs(edges) <= _MOST_CELL).all():
        raise ValueError(
            f"{name} must be finite and at most 2^23 in size, in units of delta; "
            "the end cells go on for ever without an edge at infinity"
        )
    if not (np.diff(edges) > 0).all():
        raise ValueError(f"{name} must ascend strictly")
    # A device may read a subnormal number as zero.
    if ((edges != 0) & (np.abs(edges) < np.finfo(float).tiny)).any():
        raise ValueError(f"{name} must not be subnormal")
    return tuple((edges + 0.0).tolist())  # adding zero turns −0.0 into 0.0


def _check_overrides(quantiser: Quantiser, partition: Partition) -> None:
    """The kernels never call a derived method, so a subclass's own must agree with ours."""
    if partition.table is not None:
        edges = np.array(partition.table)
    else:
        landmarks = [0, partition.first or 0, partition.last or 0, partition.period or 0]
        edges = np.unique(np.add.outer(landmarks, np.arange(-8.0, 9)))
    # The probes avoid the edges themselves, where a formula may round the other way.
    inside = [edges[:-1] + share * np.diff(edges) for share in (0.01, 0.5, 0.99)]
    outside = [edges[0] - np.array([0.5, 1000.5]), edges[-1] + np.array([0.5, 1000.5])]
    positions = np.concatenate(inside + outside)
    cells = partition.cell(positions)
    gaps = np.array([0.5, 1.5, 1e9])

    for method, arguments, expected in (
        ("cell", positions, cells),
        ("code", positions, partition.code(cells)),
        ("separates", gaps, partition.separates(gaps, 1.0)),
    ):
        found = np.broadcast_to(getattr(quantiser, method)(arguments), expected.shape)
        for index in np.flatnonzero(found != expected)[:1]:
            raise ValueError(
                f"{type(quantiser).__name__}.{method}({arguments[index]:g}) is {found[index]}, but "
                f"its edges(), cell_range() and period() make it {expected[index]:g}; "
                "describe the quantiser by those three"
            )
