"""A certificate's matrix of margins."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from .._core.text import counted, printable
from ..classify.certificate import Certificate
from .canvas import axes_or_new

_FAILED_COLOR = "#f4b6ab"
_MOST_NUMBERED = 14  # classes; with more, a number does not fit in a cell
_LONGEST_NAME = 24  # characters
_AXIS_WIDTH = 36  # characters of the classes' names that fit side by side


def margins(cert: Certificate, ax: Axes | None = None) -> Axes:
    """The margin of each pair of classes, as a matrix of colours.

    Pairs that fail are red, and are crossed out where the classes themselves overlap.

    Args:
        cert: What `certify` returned.
        ax: The axes to draw on. By default a new figure is made.

    Returns:
        The axes.
    """
    ax = axes_or_new(ax)
    count = len(cert.labels)
    passed = cert.margins > (cert.delta or 0)
    failed = ~passed & ~np.eye(count, dtype=bool)
    overlapping = _overlapping(cert)

    # A failed pair is drawn as a negative number, which takes the colour for "under the range".
    top = np.nanmax(cert.margins) or 1
    colors = colormaps["viridis"].with_extremes(under=_FAILED_COLOR, bad="white")
    image = ax.imshow(np.where(failed, -top, cert.margins), colors, vmin=0, vmax=top, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=r"margin $\tau$")

    size = float(np.clip(220 / count, 2.5, 9))  # of the crosses and the names, in points
    across, down = np.nonzero(overlapping)
    ax.scatter(across, down, s=size**2, marker="x", color="black", linewidths=size / 8)
    if count <= _MOST_NUMBERED:
        is_dark = passed & (cert.margins < 0.55 * top)
        _write_numbers(ax, cert.margins, (passed | failed) & ~overlapping, is_dark)

    _name_classes(ax, cert, size)
    ax.set_title(_title(cert), fontsize=10)
    keys = []
    if failed.any():
        keys.append(r"red: $\tau \leq \delta$")
    if overlapping.any():
        keys.append("×: the classes overlap")
    ax.set_xlabel(";  ".join(keys), fontsize=9)
    return ax


def _overlapping(cert: Certificate) -> np.ndarray:
    """For each pair of classes, whether they are known to meet, so that no rows would part them."""
    index_of = {label: index for index, label in enumerate(cert.labels.tolist())}
    overlapping = np.zeros(cert.margins.shape, bool)
    for failure in cert.failures:
        if failure.more_rows_help is False:  # None means that it is not known
            first, second = (index_of[label] for label in failure.pair)
            overlapping[first, second] = True
    return overlapping | overlapping.T


def _write_numbers(ax: Axes, values: np.ndarray, where: np.ndarray, is_dark: np.ndarray) -> None:
    for row, column in np.argwhere(where):
        text = f"{values[row, column]:.3g}"
        color = "white" if is_dark[row, column] else "black"
        size_that_fits = min(9, 330 / len(values) / max(len(text), 4))
        ax.text(column, row, text, color=color, fontsize=size_that_fits, ha="center", va="center")


def _name_classes(ax: Axes, cert: Certificate, fontsize: float) -> None:
    names = [printable(label, _LONGEST_NAME) for label in cert.labels.tolist()]
    fit_side_by_side = max(map(len, names)) * len(names) <= _AXIS_WIDTH
    # A user's label is not mathematics, whatever signs it has.
    style: dict = {"parse_math": False, "usetex": False, "fontsize": fontsize}
    ax.set_xticks(range(len(names)), names, rotation=0 if fit_side_by_side else 90, **style)
    ax.set_yticks(range(len(names)), names, **style)


def _title(cert: Certificate) -> str:
    facts = [f"$m$ = {cert.m}"]
    if cert.delta is not None:
        facts.append(rf"$\delta$ = {cert.delta:.3g}")
        facts.append(counted(cert.bits or 0, "bit"))
    if cert.outliers:
        facts.append(f"{len(cert.left_out):,} left out")
    verdict = "Certified" if cert.certified else "Not certified"
    title = f"{verdict}: {', '.join(facts)}"

    conditions = []
    if cert.noise:
        conditions.append(f"noise up to {cert.noise:g}")
    if cert.weight_bits is not None:
        conditions.append(f"{cert.weight_bits}-bit weights")
    return f"{title}\nwith {' and '.join(conditions)}" if conditions else title
