"""The paper's constants for one sweep, with bootstrap intervals.

Every cell of a trial comes from one Φ, so the cells are correlated, and only whole trials are
independent. The bootstrap therefore resamples whole trials, and fits each resample afresh.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from . import rules, sweeps
from .bootstrap import LEAST_IN_TAIL, Bootstrap

if TYPE_CHECKING:  # the formulas beside this file should not wait for xarray to load
    import xarray as xr

_LEAST_TRIALS = 100  # with fewer, a resample hardly resolves the contour p̄ = 0.95
_MOST_DOUBT = 0.01  # the share of a margin, or of a cell's trials, that brackets may leave open
_TOO_WIDE = "the brackets are too wide, so lower tol or raise max_steps"


@dataclass(frozen=True)
class FittedConstant:
    """One constant of a `Fit`.

    Attributes:
        value: the constant, by least squares in log₂ m.
        low: the lower end of its bootstrap interval, or None if it has none.
        high: the upper end of that interval, or None.
        misfit: the root mean square error of the constant's rule in log₂ m, so that 1 is a factor
            of two. The interval shows sampling error alone, and this shows how wrong the rule is.
    """

    value: float
    low: float | None
    high: float | None
    misfit: float


@dataclass(frozen=True)
class Fit:
    """The answer of `fit`.

    Attributes:
        K: of the rule m = K·δ²n/σ², for the level curves of the margin. None if no margin that it
            would be fitted to is above zero.
        c: of the rule m = c(r² + δ²)n/σ² + C·log(1/η), for the contours p̄_δ = 1 − η. None if the
            contours cross the grid at fewer than three points.
        C: the other constant of that rule, or None with `c`.
        delta: the δ of those contours.
        quantile: the quantile of the margin that `K` was fitted to, or None for its minimum.
        confidence: the nominal level of each interval. None if there is no interval.
        trials: the trials that the fit rests on.
        message: the answer in words, with the reason for each interval that is missing.
    """

    K: FittedConstant | None
    c: FittedConstant | None
    C: FittedConstant | None
    delta: float
    quantile: float | None
    confidence: float | None
    trials: int
    message: str


def fit(
    ds: xr.Dataset,
    *,
    delta: float | None = None,
    quantile: float | None = None,
    confidence: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
) -> Fit:
    """Fit the paper's two rules to a sweep. These are the constants that `theory=True` plots.

    An interval is for the constant that endless trials would give on the same grid. It comes from
    the bootstrap, so its confidence is approximate: the manual gives the measured coverage.

    There are no intervals with `keep="counts"`, with fewer than 100 trials, or where the brackets
    are wide enough to bias the fit. Nor has K one for the least margin, which never settles as
    trials are added. Give a `quantile` for that.

    All the results of one trial share a matrix, so whole trials are resampled. An interval does not
    say that the rule is right: each constant's `misfit` measures that. A fit jumps when a contour
    leaves the grid, so choose a grid that holds the whole transition. If the contours barely cross
    it, there is no interval, and `message` says why.

    Args:
        ds: a sweep of two balls under Gaussian rows, with the paper's quantiser and no noise, and
            with at least two m and two σ. It may be a selection, of trials too.
        delta: one of the sweep's δ, for c and C. By default it is the smallest.
        quantile: from 0 to 1, to fit K to that quantile of the margin in place of its minimum.
        confidence: the nominal level of each interval.
        resamples: how many times to resample the trials.
        seed: of the resampling.

    Returns:
        K, c and C, each with its interval and the misfit of its rule.

    Raises:
        ValueError: for a sweep that the rules do not describe.
    """
    if not {"p_bar", "contour"} & set(getattr(ds, "data_vars", ())):
        raise TypeError("ds must be a dataset that sweep or load returned")
    sweeps.check_is_sweep(ds, "fit")
    ds = sweeps.with_axes(ds)
    sweeps.check_two_balls(ds)
    sweeps.check_papers_sensor(ds)
    delta = float(sweeps.chosen(ds, "delta", delta, default=ds.delta.values[0]))
    if quantile is not None:
        quantile = sweeps.checked_quantile(ds, quantile)
    bootstrap = Bootstrap.checked(confidence, resamples, seed)

    if "tau" in ds:
        tau = rules.over_grid(ds.tau).reshape(-1, ds.sigma.size, ds.m.size)
        trials = len(tau)
        # In float64, as the sweep compared them. A cell that was not computed stays NaN.
        is_above = np.where(np.isnan(tau), np.float32(np.nan), tau > np.float64(delta))
        p_bar = _shares(is_above)
        margins = np.quantile(tau, quantile or 0, axis=0)
    else:
        trials = int(ds.attrs["trials"])
        p_bar = rules.over_grid(ds.p_bar.sel(delta=delta))
        margins = rules.over_grid(ds.tau_min)

    margin_name = "the least margin" if quantile is None else f"the margin's {quantile:g}-quantile"
    lines = [f"From {trials:,} trials:"]
    constants: dict[str, FittedConstant] = {}
    obstacle = _obstacle(ds, trials)

    level_curves = rules.fit_level_curves(ds, margins)
    if np.isnan(level_curves.K):
        lines.append(f"K cannot be fitted, since {margin_name} is nowhere above zero.")
    else:
        margin_obstacle = obstacle or _quantile_obstacle(ds, quantile, trials)
        resampled = None
        if margin_obstacle is None:
            quantiles = bootstrap.of(tau, lambda drawn: np.quantile(drawn, quantile or 0, axis=0))
            resampled = np.concatenate([rules.fit_level_curves(ds, batch).K for batch in quantiles])
        constants["K"] = _constant(bootstrap, level_curves.K, level_curves.misfit, resampled)
        lines.append(f"m = K·δ²n/σ², for {margin_name}, has a misfit of {level_curves.misfit:.3g}.")
        lines.append(_described("K", constants["K"], margin_obstacle))

    contours = rules.fit_equal_probability(ds, delta, p_bar)
    if np.isnan(contours.c):
        lines.append(f"c and C cannot be fitted: at δ = {delta:g}, p̄ hardly changes on this grid.")
    else:
        rule = "m = c(r² + δ²)n/σ² + C·log(1/η)"
        lines.append(f"{rule}, at δ = {delta:g}, has a misfit of {contours.misfit:.3g}.")
        contour_obstacle = obstacle or _contour_obstacle(ds, delta)
        refits = []
        if contour_obstacle is None:
            shares = bootstrap.of(is_above, _shares)
            refits = [rules.fit_equal_probability(ds, delta, batch) for batch in shares]
        for name in ("c", "C"):
            resampled = np.concatenate([getattr(one, name) for one in refits]) if refits else None
            value = getattr(contours, name)
            constants[name] = _constant(bootstrap, value, contours.misfit, resampled)
            lines.append(_described(name, constants[name], contour_obstacle))

    has_interval = any(constant.low is not None for constant in constants.values())
    if has_interval:
        lines.append(f"The intervals are by the bootstrap, at a nominal {100 * confidence:g}%.")
    return Fit(
        K=constants.get("K"),
        c=constants.get("c"),
        C=constants.get("C"),
        delta=delta,
        quantile=quantile,
        confidence=bootstrap.confidence if has_interval else None,
        trials=trials,
        message="\n".join(lines),
    )


def _shares(is_above: np.ndarray) -> np.ndarray:
    return is_above.mean(axis=0, dtype=float)


def _obstacle(ds: xr.Dataset, trials: int) -> str | None:
    """Why this sweep's trials cannot be resampled, or None if they can."""
    if "tau" not in ds:
        return 'keep="counts" left no trials to resample'
    if "upper" not in ds:
        return "this selection has lost the brackets' upper ends"
    if trials < _LEAST_TRIALS:
        return f"the bootstrap needs at least {_LEAST_TRIALS} trials"
    return None


def _quantile_obstacle(ds: xr.Dataset, quantile: float | None, trials: int) -> str | None:
    """Why the bootstrap fails for this quantile of the margin, or None if it does not."""
    if quantile is None:
        return "the bootstrap is not valid for a minimum, so give a quantile"
    if round(min(quantile, 1 - quantile) * trials) < LEAST_IN_TAIL:
        return f"fewer than {LEAST_IN_TAIL} trials lie beyond this quantile"
    lower = np.quantile(rules.over_grid(ds.tau), quantile, axis=0)
    upper = np.quantile(rules.over_grid(ds.upper), quantile, axis=0)
    is_fitted = lower > 0
    mean_width = np.log(upper[is_fitted] / lower[is_fitted]).mean()  # the fit is in logarithms
    return None if mean_width <= _MOST_DOUBT else _TOO_WIDE


def _contour_obstacle(ds: xr.Dataset, delta: float) -> str | None:
    """A bracket that straddles δ counts as a failure, which biases every resample alike."""
    straddles = (ds.tau <= np.float64(delta)) & (ds.upper > np.float64(delta))
    return None if straddles.mean("trial").max() <= _MOST_DOUBT else _TOO_WIDE


def _described(name: str, constant: FittedConstant, obstacle: str | None) -> str:
    value = f"  {name} = {constant.value:.3g}"
    if constant.low is None:
        return f"{value}, with no interval: {obstacle or 'too many resamples had nothing to fit'}."
    return f"{value}, from {constant.low:.3g} to {constant.high:.3g}."


def _constant(
    bootstrap: Bootstrap, value: np.ndarray, misfit: np.ndarray, resampled: np.ndarray | None
) -> FittedConstant:
    """The constant, with the interval that its `resampled` values give, if there are any."""
    alone = FittedConstant(value=float(value), low=None, high=None, misfit=float(misfit))
    if resampled is None:
        return alone

    # A resample with nothing to fit counts as lying beyond both ends.
    ratios = resampled / value
    tail = (1 - bootstrap.confidence) / 2
    above = np.quantile(np.where(np.isnan(ratios), np.inf, ratios), 1 - tail, method="higher")
    below = np.quantile(np.where(np.isnan(ratios), 0, ratios), tail, method="lower")
    if np.isinf(above):
        return alone

    # The longer arm of the percentile interval serves on both sides. A fit jumps when a cell's
    # margin leaves zero or a contour leaves the grid, and the shorter arm is then too short.
    factor = float(max(above, 1 / below))
    return replace(alone, low=alone.value / factor, high=alone.value * factor)
