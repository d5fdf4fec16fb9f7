"""The tail of the probability of failure, beside the theory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes

from ..studies.rare.probability import FailureProbability
from ..theory import proposition_measurements
from ..theory.linear import linear_failure
from .canvas import UNLABELLED, axes_or_new

_LOG_ANCHOR = -4.6  # log η, for the η near 10⁻² at which Proposition 1 is made to meet a curve


class _Estimates(NamedTuple):
    """The results at one δ and noise, as arrays in order of m."""

    m: np.ndarray
    eta: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def at(cls, delta: float, noise: float, results: Sequence[FailureProbability]) -> "_Estimates":
        chosen = [result for result in results if (result.delta, result.noise) == (delta, noise)]
        chosen.sort(key=lambda result: result.m)
        rows = [(result.m, result.estimate, result.low, result.high) for result in chosen]
        return cls(*np.transpose(rows))


def tail(
    results: Sequence[FailureProbability],
    ax: Axes | None = None,
    *,
    n: int | None = None,
    sigma: float | None = None,
    radii: Any = (1.0, 1.0),
) -> Axes:
    """Estimates of the probability of failure η against m, in one curve for each δ and noise.

    An estimate has its interval as an error bar. Where there is only an upper bound, that is a
    triangle, and an estimate below it is a hollow circle.

    Given the `n`, `sigma` and `radii` of two balls under a Gaussian Φ, it adds the exact law at
    δ = 0, and the paper's Proposition 1 with its constant set to meet each curve near η = 10⁻².

    A result does not record its classes or its quantiser. So draw one kind of experiment at a time,
    and give `n` and `sigma` only for the paper's.

    Args:
        results: What `failure_probability` returned, for one setting or more.
        ax: The axes to draw on. By default a new figure is made.
        n: The dimension of the balls. Give it together with `sigma`, or give neither.
        sigma: The gap between the balls.
        radii: The radii of the two balls.

    Returns:
        The axes.
    """
    if not results or (n is None) != (sigma is None):
        raise ValueError("give one result of failure_probability or more, and n with sigma")
    ax = axes_or_new(ax)
    balls: dict[str, Any] = {"n": n, "sigma": sigma, "radii": radii}
    values = [x for result in results for x in (result.low, result.estimate, result.high)]
    bottom = min((x for x in values if x > 0), default=1e-12) / 10

    label = "Proposition 1's shape"
    for delta, noise in sorted({(result.delta, result.noise) for result in results}):
        estimates = _Estimates.at(delta, noise, results)
        setting = f"δ = {delta:g}, noise = {noise:g}" if noise else f"δ = {delta:g}"
        color = _draw_estimates(ax, estimates, label=setting)
        proposition_applies = n is not None and n > 1 and delta > 0 and sum(radii) > 0
        anchor = _anchor(estimates)
        if proposition_applies and noise == 0 and anchor is not None:
            eta = np.geomspace(estimates.eta[anchor], bottom, 50)
            rows = _proposition_through(estimates.m[anchor], eta, delta, balls)
            ax.plot(rows, eta, ":", color=color)
            ax.plot([], [], ":", color="0.4", label=label)
            label = UNLABELLED  # one grey entry in the legend serves every δ

    if n is not None:
        most_rows = max(result.m for result in results)
        rows = np.unique(np.linspace(1, most_rows, 400).round())
        ax.plot(rows, linear_failure(m=rows, **balls), "k--", lw=1, label="exact, at δ = 0")
        ax.set_title(rf"The tail of failure  ($n$ = {n:,}, $\sigma$ = {sigma:g})", fontsize=10)
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xlabel="rows $m$", ylabel=r"probability of failure $\eta$", ylim=(bottom, 2))
    ax.grid(alpha=0.25)
    ax.legend(fontsize=8)
    return ax


def _draw_estimates(ax: Axes, estimates: _Estimates, label: str) -> Any:
    """Draw one curve, and return its colour."""
    m, eta, low, high = estimates
    has_interval = low > 0
    errors = [(eta - low)[has_interval], (high - eta)[has_interval]]
    line, *_ = ax.errorbar(
        m[has_interval], eta[has_interval], errors, fmt="o-", ms=3, lw=1, label=label
    )
    color = line.get_color()

    has_only_upper_bound = (low == 0) & (high > 0)
    ax.plot(m[has_only_upper_bound], high[has_only_upper_bound], "v", color=color)
    is_unconfirmed = ~has_interval & (eta > 0)
    ax.plot(m[is_unconfirmed], eta[is_unconfirmed], "o", ms=4, mfc="none", color=color)
    return color


def _anchor(estimates: _Estimates) -> int | None:
    """The index of the estimate nearest to 10⁻², among those below 1 that have an interval."""
    usable = np.flatnonzero((estimates.low > 0) & (estimates.eta < 1))
    if usable.size == 0:
        return None
    distance = np.abs(np.log(estimates.eta[usable]) - _LOG_ANCHOR)
    return usable[distance.argmin()]


def _proposition_through(
    m: float, eta: np.ndarray, delta: float, balls: dict[str, Any]
) -> np.ndarray:
    """Proposition 1's rows for each η, with the constant that gives `m` for the first."""
    constants = np.geomspace(1e-3, 1e3, 4000)
    rows = proposition_measurements(**balls, delta=delta, eta=eta[0], constant=constants)
    constant = constants[np.abs(rows - m).argmin()]
    return proposition_measurements(**balls, delta=delta, eta=eta, constant=constant)
