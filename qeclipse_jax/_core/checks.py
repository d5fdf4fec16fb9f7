"""Checks of concrete arguments. Traced values pass: a kernel answers those with NaN."""

import contextlib
import inspect
import operator
import traceback
import warnings
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from .arrays import is_traced, shape_of


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or refuse it by name."""
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    try:
        count = int(value) if whole else operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be a whole number, got {value!r}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, got {count}")
    if most is not None and count > most:
        raise ValueError(f"{name} must be at most {most:,}, got {count:,}")
    return count


def _as_floats(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be numeric, got {value!r:.200}") from None


def check_positive(name: str, value: Any, *, or_zero: bool = False) -> None:
    """Refuse concrete numbers that are not finite and above zero (or at it, with `or_zero`)."""
    if is_traced(value):
        return
    numbers = _as_floats(name, value)
    large_enough = numbers >= 0 if or_zero else numbers > 0
    good = np.isfinite(numbers) & large_enough
    if not good.all():
        wanted = "zero or positive" if or_zero else "positive"
        raise ValueError(f"{name} must be finite and {wanted}, got {numbers[~good].flat[0]:g}")


def check_probability(name: str, value: Any) -> None:
    """Refuse numbers that do not lie strictly between 0 and 1."""
    numbers = _as_floats(name, value)
    good = (numbers > 0) & (numbers < 1)
    if not good.all():
        raise ValueError(
            f"{name} must lie strictly between 0 and 1, got {numbers[~good].flat[0]:g}"
        )


def check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """Return `value` if it is one of the `choices`, or refuse it by name."""
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}")
    return value


def check_rank(name: str, value: Any, rank: int) -> tuple[int, ...]:
    """Return the shape of a non-empty scalar, vector or matrix."""
    shape = shape_of(value)
    if len(shape) != rank or 0 in shape:
        wanted = ("a scalar", "a non-empty vector", "a non-empty matrix")[rank]
        hint = "; use jax.vmap for a batch" if len(shape) > rank else ""
        raise ValueError(f"{name} must be {wanted}, got shape {shape}{hint}")
    return shape


def check_radii(radii: Any) -> None:
    """Refuse anything but the radii of two balls."""
    if shape_of(radii) != (2,):
        raise ValueError(f"radii must be two numbers, one for each ball, got {radii!r}")
    check_positive("radii", radii, or_zero=True)


def check_flag(name: str, value: Any) -> bool:
    """True or False, or 1 or 0. Python's own truth would read "none" and [False] as true."""
    if not is_traced(value):
        given = np.asarray(value, object)
        is_number = given.ndim == 0 and isinstance(given.item(), Real | np.bool_)
        if is_number and given.item() in (0, 1):
            return bool(given.item())
    raise ValueError(f"{name} must be True or False, got {value!r}")


class IgnoredSetting(UserWarning):
    """An argument was given that has no effect on the answer."""


def warn_ignored(name: str, reason: str) -> None:
    """Warn that the argument `name` has no effect. The warning points at the caller's line."""
    package = str(Path(__file__).parents[1])
    level = 1
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        # The package's own context managers put frames of `contextlib` between its frames.
        if not file.startswith(package) and file != contextlib.__file__:
            break
        level += 1
    warnings.warn(f"{name} is ignored: {reason}", IgnoredSetting, stacklevel=level)
