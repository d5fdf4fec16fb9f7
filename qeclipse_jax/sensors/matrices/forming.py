"""A caller's Φ as the proofs take it, which is the same matrix whether or not it is formed."""

from typing import Any

from .base import check_formable, dense
from .chosen import ChosenRows
from .listed import Listed
from .products import Operator
from .sparse import SparseMatrix


def as_operator(phi: Any) -> Operator | None:
    """A structured Φ, or a sparse one of JAX or SciPy. It is None for anything else."""
    if isinstance(phi, ChosenRows):
        return phi.with_checked_rows()
    listed = Listed.of(phi)
    return None if listed is None else SparseMatrix.of(listed)


def formed(phi: Any) -> Any:
    """Φ with all its entries, for `as_given`.

    Unlike `dense`, it never rounds to Φ's own dtype an entry that is a product of factors, or a sum
    of duplicates. A proof would then be about another matrix.
    """
    if not hasattr(phi, "todense"):
        return dense(phi)
    check_formable(phi)
    if isinstance(phi, ChosenRows):
        return phi.with_checked_rows().formed()
    listed = Listed.of(phi)
    if listed is None:
        return dense(phi)
    # SciPy copies single entries on the host, so that no program is compiled for their number.
    if hasattr(phi, "toarray") and not listed.may_have_duplicates():
        return dense(phi)
    return SparseMatrix.of(listed).formed()
