"""The tail of the probability of failure, beside the theory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..experiments.rare.probability import FailureProbability
from ..theory import proposition_measurements
from ..theory.linear import linear_failure
from .canvas import axes_or_new


def tail(
    results: Sequence[FailureProbability],
    ax: Axes | None = None,
    *,
    n: int | None = None,
    sigma: float | None = None,
    radii: Any = (1.0, 1.0),
) -> Axes:
    """Estimates of η against m, with their intervals, in one curve for each δ.

    Where there is only an upper bound, it is a triangle, and an estimate below it a hollow circle.

    Given the `n`, `sigma` and `radii` of two balls under a Gaussian Φ, it adds the exact law at
    δ = 0, and Proposition 1 with its constant set to meet each curve near η = 10⁻².
    """
    if not results or (n is None) != (sigma is None):
        raise ValueError("give one result of failure_probability or more, and n with sigma")
    ax, balls = axes_or_new(ax), dict[str, Any](n=n, sigma=sigma, radii=radii)
    drawn = [x for own in results for x in (own.low, own.estimate, own.high) if x > 0]
    bottom = min(drawn, default=1e-12) / 10
    label = "Proposition 1's shape"
    for delta in sorted({own.delta for own in results}):
        curve = sorted((own for own in results if own.delta == delta), key=lambda own: own.m)
        m, value, low, high = np.transpose([(r.m, r.estimate, r.low, r.high) for r in curve])
        seen = low > 0
        bounded = (low == 0) & (high > 0)
        unconfirmed = ~seen & (value > 0)
        errors = [(value - low)[seen], (high - value)[seen]]
        line, *_ = ax.errorbar(
            m[seen], value[seen], errors, fmt="o-", ms=3, lw=1, label=f"δ = {delta:g}"
        )
        ax.plot(m[bounded], high[bounded], "v", color=line.get_color())
        ax.plot(m[unconfirmed], value[unconfirmed], "o", ms=4, mfc="none", color=line.get_color())
        if n is not None and n > 1 and delta > 0 and sum(radii) > 0 and (value[seen] < 1).any():
            at = np.where(seen & (value < 1), np.abs(np.log(value + 1e-300) + 4.6), np.inf).argmin()
            eta = np.geomspace(value[at], bottom, 50)
            constants = np.geomspace(1e-3, 1e3, 4000)
            fitted = proposition_measurements(**balls, delta=delta, eta=eta[0], constant=constants)
            constant = constants[np.abs(fitted - m[at]).argmin()]
            rows = proposition_measurements(**balls, delta=delta, eta=eta, constant=constant)
            ax.plot(rows, eta, ":", color=line.get_color())
            ax.plot([], [], ":", color="0.4", label=label)
            label = "_"
    if n is not None:
        rows = np.unique(np.linspace(1, max(own.m for own in results), 400).round())
        ax.plot(rows, linear_failure(m=rows, **balls), "k--", lw=1, label="exact, at δ = 0")
        ax.set_title(rf"The tail of failure  ($n$ = {n:,}, $\sigma$ = {sigma:g})", fontsize=10)
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="rows $m$", ylabel=r"probability of failure $\eta$", ylim=(bottom, 2))
    ax.grid(alpha=0.25)
    ax.legend(fontsize=8)
    return ax
