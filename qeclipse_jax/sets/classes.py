"""Several classes as the kernels take them: the pieces of each kind, stacked along a first axis.

A program then holds one copy of its code for each two kinds, however many pieces there are.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import concatenate, doubles, is_sequence, is_traced, library_of
from .._jax.rounding import as_stored
from .._jax.tracing import node_types
from .base import LiftedSet
from .custom import check_set, lifted
from .ellipsoid import Ellipsoid
from .hull import Hull
from .union import AnyClass, Union, pieces_of

MAX_CLASSES = 2**10
MAX_PIECES = 2**14  # in all classes together
MAX_PAIRS = 2**19  # of pieces from different classes
MAX_KINDS = 8  # each two of them take seconds to compile
MAX_PADDED_NUMBERS = 2**27  # in the hulls, or the ellipsoids, once they all have one size


def check_classes(
    classes: Sequence[AnyClass], names: Sequence[str] | None = None, needs_pair: bool = True
) -> int:
    """Refuse classes that are malformed, too many or of unequal dimension, and return that one.

    Errors call the classes by their `names`, or else by their index.
    """
    if needs_pair and len(classes) < 2:
        raise ValueError(f"a list of classes must hold at least two, got {len(classes)}")
    _check_counts([len(pieces_of(one)) for one in classes])
    if names is None:
        names = [f"classes[{index}]" for index in range(len(classes))]

    dimensions = {}
    for class_name, one in zip(names, classes, strict=True):
        for index, piece in enumerate(pieces_of(one)):
            name = f"{class_name}.pieces[{index}]" if isinstance(one, Union) else class_name
            dimensions[name] = check_set(name, piece)

    first_name, n = next(iter(dimensions.items()))
    for name, dimension in dimensions.items():
        if dimension != n:
            raise ValueError(
                f"{first_name} has dimension {n}, but {name} has dimension {dimension}"
            )
    return n


def _pair_count(piece_counts: list[int]) -> int:
    """The pairs of pieces from different classes, given the number of pieces in each class."""
    pieces = sum(piece_counts)
    return sum(count * (pieces - count) for count in piece_counts) // 2


def _check_counts(piece_counts: list[int]) -> None:
    for count, most, what in (
        (len(piece_counts), MAX_CLASSES, "classes"),
        (sum(piece_counts), MAX_PIECES, "pieces in all"),
        (_pair_count(piece_counts), MAX_PAIRS, "pairs of pieces from different classes"),
    ):
        if count > most:
            raise ValueError(f"there may be at most {most:,} {what}, got {count:,}")


class _Piece(NamedTuple):
    """A convex set, and where the caller put it."""

    convex: Any  # each leaf is a tracer, or else a float64 array on the host
    owner: int
    place: int


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Stack:
    """The pieces of one kind.

    Attributes:
        parts: Sets with one more axis on every leaf, as `as_given` returns them. Traced and
            concrete numbers are in different parts, since no one dtype need hold both exactly.
        owners: For each piece, part after part, the index of its class.
        places: For each piece, its index among the pieces of its class.
    """

    parts: list[LiftedSet]
    owners: tuple[int, ...] = field(metadata={"static": True})
    places: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, pieces: list[_Piece]) -> "Stack":
        by_dtypes = _grouped(_padded(pieces), _traced_dtypes)
        parts = [jax.tree.map(_stacked, *(one.convex for one in group)) for group in by_dtypes]
        in_order = [piece for group in by_dtypes for piece in group]
        return cls(
            parts=[lifted(part, batch_axes=1) for part in parts],
            owners=tuple(piece.owner for piece in in_order),
            places=tuple(piece.place for piece in in_order),
        )

    @property
    def kind(self) -> type[LiftedSet]:
        return self.parts[0].kind

    def joined(self, convert: Callable[[LiftedSet], LiftedSet]) -> LiftedSet:
        """All the pieces along one axis, once `convert` has given every part one dtype."""
        return concatenate(map(convert, self.parts))

    def pairs_with(self, other: "Stack") -> tuple[Array, Array]:
        """For each pair of pieces from different classes, its index in each of the two stacks.

        The list is made inside the program, which would otherwise hold it as a constant.
        """
        tables = _partner_tables(self.owners, other.owners, is_one_stack=self is other)
        size = int(tables.partners.sum())
        # Without a barrier XLA would work out the list as it compiles, which is slow.
        tables = as_stored(jax.tree.map(jnp.int32, tables))
        return tables.pairs(jnp.arange(size, dtype=jnp.int32))


class _PartnerTables(NamedTuple):
    """Sorted by class, a piece's partners are all of a second stack but for one run.

    That run is its own class, and within one stack the earlier classes too, so that no pair comes
    twice. All but the first table have an entry for each piece of the first stack.
    """

    by_class: Any
    run_start: Any
    run_length: Any
    partners: Any
    first_pair: Any

    def pairs(self, numbers: Any) -> tuple[Any, Any]:
        """The two pieces of the pairs with these numbers."""
        xp = numbers.__array_namespace__()
        index = xp.searchsorted(self.first_pair, numbers, side="right") - 1
        partner = numbers - self.first_pair[index]
        is_before_run = partner < self.run_start[index]
        partner = xp.where(is_before_run, partner, partner + self.run_length[index])
        return index, self.by_class[partner]


def _partner_tables(owners: Any, other_owners: Any, is_one_stack: bool) -> _PartnerTables:
    by_class = np.argsort(other_owners, kind="stable")
    sorted_owners = np.array(other_owners)[by_class]
    run_end = np.searchsorted(sorted_owners, owners, side="right")
    run_start = np.searchsorted(sorted_owners, owners, side="left")
    if is_one_stack:
        run_start = np.zeros_like(run_end)
    run_length = run_end - run_start
    partners = len(by_class) - run_length
    return _PartnerTables(by_class, run_start, run_length, partners, np.cumsum(partners) - partners)


def rival_pairs(owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """On the host, the two pieces of each pair from different classes, given each one's class."""
    tables = _partner_tables(owners, owners, is_one_stack=True)
    return tables.pairs(np.arange(tables.partners.sum()))


def pair_labels(stacks: Sequence[Stack], indices: Sequence[Array]) -> tuple[Array, Array, Array]:
    """For pairs with these indices in two stacks: their classes, their pieces, and a flag.

    The classes of a pair are in ascending order, and the flag says whether that swaps the two.
    """
    sides = list(zip(stacks, indices, strict=True))
    owners = [jnp.array(stack.owners, jnp.int32)[index] for stack, index in sides]
    places = [jnp.array(stack.places, jnp.int32)[index] for stack, index in sides]
    first_owner, second_owner = owners
    is_swapped = first_owner > second_owner

    def in_order(both: list[Array]) -> Array:
        stacked = jnp.stack(both, axis=-1)
        return jnp.where(is_swapped[..., None], stacked[..., ::-1], stacked)

    return in_order(owners), in_order(places), is_swapped


def piece_at(joined: LiftedSet, index: Array) -> LiftedSet:
    """One piece of a joined stack."""
    return jax.tree.map(lambda leaf: leaf[index], joined)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Classes:
    """One or more classes, as a stack for each kind of piece."""

    stacks: list[Stack]

    @classmethod
    def of(cls, classes: Sequence[AnyClass]) -> "Classes":
        """From classes that `check_classes` has passed."""
        pieces = [
            _Piece(jax.tree.map(_as_leaf, convex, is_leaf=is_sequence), owner, place)
            for owner, one in enumerate(classes)
            for place, convex in enumerate(pieces_of(one))
        ]
        by_kind = _grouped(pieces, _kind)
        if len(by_kind) > MAX_KINDS:
            raise ValueError(
                f"there may be at most {MAX_KINDS} kinds of piece, got {len(by_kind)}; sets that "
                "differ in a static field or in their shapes count apart, but for hulls and "
                "ellipsoids"
            )
        return cls([Stack.of(group) for group in by_kind])

    @property
    def count(self) -> int:
        """The number of classes."""
        return 1 + max(max(stack.owners) for stack in self.stacks)

    @property
    def pair_count(self) -> int:
        """The number of pairs of pieces from different classes."""
        owners = [owner for stack in self.stacks for owner in stack.owners]
        return _pair_count(np.bincount(owners).tolist())

    @property
    def kinds(self) -> list[type[LiftedSet]]:
        return [stack.kind for stack in self.stacks]


def _as_leaf(numbers: Any) -> Any:
    return jnp.asarray(numbers) if is_traced(numbers) else doubles(numbers)


def _stacked(*leaves: Any) -> Any:
    return library_of(leaves).stack(leaves)


def _grouped(pieces: list[_Piece], key: Callable[[Any], Hashable]) -> list[list[_Piece]]:
    groups = defaultdict(list)
    for piece in pieces:
        groups[key(piece.convex)].append(piece)
    return list(groups.values())


def _kind(convex: Any) -> Hashable:
    """What two pieces must have in common to share a stack."""
    if type(convex) in (Hull, Ellipsoid):  # `_padded` evens out their sizes
        return type(convex).__name__
    leaves, structure = jax.tree.flatten(convex)
    return node_types(convex), structure, *(leaf.shape for leaf in leaves)


def _traced_dtypes(convex: Any) -> Hashable:
    return tuple(leaf.dtype.name if is_traced(leaf) else None for leaf in jax.tree.leaves(convex))


def _padded(pieces: list[_Piece]) -> list[_Piece]:
    """Pieces of one kind, with any hulls or ellipsoids padded to the size of the largest."""
    first = pieces[0].convex
    pad: Callable[[Any, int], LiftedSet]
    if type(first) is Hull:
        sizes = [len(piece.convex.points) for piece in pieces]
        n = first.points.shape[1]
        pad = Hull.padded
    elif type(first) is Ellipsoid:
        sizes = [piece.convex.axes.shape[1] for piece in pieces]
        n = len(first.center)
        pad = _padded_ellipsoid
    else:
        return pieces

    size = max(sizes)
    structures = {jax.tree.structure(piece.convex) for piece in pieces}  # only some may have masks
    if min(sizes) == size and len(structures) == 1:
        return pieces
    numbers = len(pieces) * size * n
    if numbers > MAX_PADDED_NUMBERS:
        raise ValueError(
            f"every {type(first).__name__} is padded to the size of the largest, and they may then "
            f"hold at most {MAX_PADDED_NUMBERS:,} numbers, got {numbers:,}"
        )
    return [piece._replace(convex=pad(piece.convex, size)) for piece in pieces]


def _padded_ellipsoid(ellipsoid: Ellipsoid, size: int) -> Ellipsoid:
    missing = size - ellipsoid.axes.shape[1]
    axes = library_of(ellipsoid.axes).pad(ellipsoid.axes, [(0, 0), (0, missing)])
    return Ellipsoid(ellipsoid.center, axes)
