"""A certificate's matrix of margins."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from ..classify.certificate import Certificate
from ..classify.inputs import printable
from .canvas import axes_or_new

_FAILED = "#f4b6ab"
_MOST_NUMBERED = 14


def margins(cert: Certificate, ax: Axes | None = None) -> Axes:
    """Each pair's margin. Pairs that fail are red, and crossed where the classes overlap."""
    ax, count = axes_or_new(ax), len(cert.labels)
    safe = cert.margins > (cert.delta or 0)
    failed = ~safe & ~np.eye(count, dtype=bool)
    top = np.nanmax(cert.margins) or 1
    colours = colormaps["viridis"].with_extremes(under=_FAILED, bad="white")
    values = np.where(failed, -top, cert.margins)
    image = ax.imshow(values, colours, vmin=0, vmax=top, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label=r"margin $\tau$")

    place = {name: k for k, name in enumerate(cert.labels.tolist())}
    overlaps = [[place[x] for x in f.pair] for f in cert.failures if f.more_rows_help is False]
    crossed = np.zeros_like(safe)
    for a, b in overlaps:
        crossed[a, b] = crossed[b, a] = True
    size = float(np.clip(220 / count, 2.5, 9))
    across, down = np.nonzero(crossed)
    ax.scatter(across, down, s=size**2, marker="x", color="black", linewidths=size / 8)
    if count <= _MOST_NUMBERED:
        for a, b in np.argwhere((safe | failed) & ~crossed):
            dark = safe[a, b] and cert.margins[a, b] < 0.55 * top
            text, colour = f"{cert.margins[a, b]:.3g}", "white" if dark else "black"
            fit = min(9, 330 / count / max(len(text), 4))
            ax.text(b, a, text, color=colour, fontsize=fit, ha="center", va="center")

    names = [printable(name, 24) for name in place]
    turned = 90 if max(map(len, names)) * count > 36 else 0
    ax.set_xticks(
        range(count), names, parse_math=False, usetex=False, fontsize=size, rotation=turned
    )
    ax.set_yticks(range(count), names, parse_math=False, usetex=False, fontsize=size)
    bits = f"{cert.bits or 0:,} bit{'s' * (cert.bits != 1)}"
    verdict = "Certified" if cert.certified else "Not certified"
    resolution = "" if cert.delta is None else rf", $\delta$ = {cert.delta:.3g}, {bits}"
    resolution += f", {len(cert.left_out):,} left out" * bool(cert.outliers)
    ax.set_title(f"{verdict}: $m$ = {cert.m}{resolution}", fontsize=10)
    keys = {r"red: $\tau \leq \delta$": failed, "×: the classes overlap": crossed}
    ax.set_xlabel(";  ".join(key for key, cells in keys.items() if cells.any()), fontsize=9)
    return ax
