"""Whether a user's subclass has changed what a kernel takes for granted."""

from collections.abc import Sequence


def first_override(kind: type, base: type, names: Sequence[str]) -> str | None:
    """The first of the `names` that `base` defines, and its subclass `kind` defines otherwise."""
    if kind is base:
        return None
    for name in names:
        if hasattr(base, name) and getattr(kind, name) is not getattr(base, name):
            return name
    return None
