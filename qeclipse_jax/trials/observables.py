"""What is recorded of a trial.

- `every_grid_point` serves sweeps, and the sizing that tries several m or δ at once.
- `critical_gaps` serves transitions.
- `one_grid_point` serves rare events, and the sizing of the true eclipse.
- `first_rows` serves the sizing of the margin.

Where rows nest, more rows can only tell more points apart. So classes that are separated at some m
are separated at every larger m, and two points that collide at some m collide at every smaller m.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import concatenate, select
from ..balls.batches import RowGroup
from ..eclipses.verdict import Reason, Verdicts
from ..solvers.limits import Limits, Wanted
from .inputs import Measure, TrialInputs
from .projection import Projection

Observable: TypeAlias = Callable[[TrialInputs, Projection], dict[str, Array]]
_MOST_THRESHOLDS = 32  # every step looks at each δ, so with more of them a full solve is cheaper


def every_grid_point(inputs: TrialInputs, projection: Projection) -> dict[str, Array]:
    """The brackets over (m, σ), and any verdicts and measure over (m, σ, δ)."""
    brackets, pair = projection.margins(inputs.row_groups(), _limits(inputs, inputs.cutoff))
    results = {
        "lower": brackets.lower,
        "upper": brackets.upper,
        "steps": brackets.steps,
        "converged": brackets.converged,
    }
    if pair is not None:
        results["pair"] = pair
    if inputs.effort is not None:
        results |= _verdicts(inputs, projection, brackets.lower)
    if inputs.measure is not None:
        results |= _measured(inputs, projection, inputs.measure)
    return results


def critical_gaps(inputs: TrialInputs, projection: Projection) -> dict[str, Array]:
    """The bracket of σ* over (m, δ), or for a user's classes that of d*."""
    gaps = projection.critical_gaps(inputs.row_groups())
    if inputs.distance is not None:
        return {
            "distance_star": gaps.upper,
            "distance_star_lower": gaps.lower,
            "converged": gaps.converged,
        }
    return {
        "sigma_star": gaps.upper,
        "sigma_star_lower": gaps.lower,
        "steps": gaps.steps,
        "converged": gaps.converged,
    }


def one_grid_point(inputs: TrialInputs, projection: Projection) -> dict[str, Array]:
    """The `_Outcome` for one m, σ and δ, and the trial's log weight."""
    outcome = _outcome(inputs, projection, inputs.m[0])
    return outcome._asdict() | {"log_weight": jnp.asarray(projection.log_weight)}


class _Bisection(NamedTuple):
    fails: Array  # the most rows that were not shown to separate
    works: Array  # the fewest rows that were
    unresolved: Array  # whether neither outcome was proved at `fails`


def first_rows(inputs: TrialInputs, projection: Projection) -> dict[str, Array]:
    """For one σ and δ: the `rows` that separate the classes, while one row fewer is not shown to.

    The rows must nest. The search goes up to the m of the `inputs`, and gives m + 1 if that fails.
    It is `unresolved` if neither outcome was proved with one row fewer. The search is dearest near
    its end, so it stops at once if `inputs.enough_rows` separate.
    """
    (most,) = inputs.m

    def halve(state: _Bisection) -> _Bisection:
        none_works_yet = state.works > most
        m = jnp.where(none_works_yet, most, (state.fails + state.works) // 2)
        m = jnp.where(state.fails < inputs.enough_rows, inputs.enough_rows, m)
        outcome = _outcome(inputs, projection, m)
        if_separated = state._replace(works=m)
        otherwise = state._replace(fails=m, unresolved=outcome.unresolved)
        return select(outcome.separated, if_separated, otherwise)

    start = _Bisection(
        fails=jnp.maximum(inputs.enough_rows - 1, 0),
        works=most + 1,
        unresolved=jnp.zeros((), bool),
    )
    end = lax.while_loop(lambda state: state.works - state.fails > 1, halve, start)
    return {"rows": end.works, "unresolved": end.unresolved}


def _limits(inputs: TrialInputs, cutoff: Array | None) -> Limits:
    """Over (m, σ), these want τ's side of each threshold, and τ unless it exceeds `cutoff`."""
    count = len(inputs.deltas)
    if cutoff is None or count > _MOST_THRESHOLDS:
        return inputs.limits
    thresholds = jnp.broadcast_to(inputs.thresholds, (*cutoff.shape, count))
    return inputs.limits._replace(wanted=Wanted(thresholds, cutoff))


def _margin_separates(inputs: TrialInputs, lower: Array) -> Array:
    """Over (σ, δ), from lower bounds over σ.

    It does no harm that δ and the noise were rounded to the dtype. That moves δ + 2·noise by at
    most half a unit in its last place, and the proof rounds a lower bound down by that much more
    than it must. A sweep has no points to encode, so unlike `eclipse` it leaves no further room for
    the rounding in `codes`.
    """
    return inputs.partition.separates(lower[:, None], inputs.deltas[None], inputs.noise)


def _is_separated(reason: Array) -> Array:
    return reason > Reason.WITNESS.value


def _verdicts(inputs: TrialInputs, projection: Projection, lower: Array) -> dict[str, Array]:
    """Over (m, σ, δ), from the margins' lower bounds over (m, σ)."""
    nests = inputs.law.ensemble.nests

    def decide(
        size: int, separated_before: Array, case: tuple[Array, Array]
    ) -> tuple[Array, Verdicts]:
        m, lower = case
        apart = _margin_separates(inputs, lower)
        if nests:
            apart |= separated_before
        reasons, pair = projection.verdicts(size, m, apart)
        separated = apart | _is_separated(reasons)
        # Here `MARGIN` also stands for a separation at a smaller m, whatever proved that.
        return separated, Verdicts(jnp.where(apart, Reason.MARGIN.value, reasons), pair)

    separated = jnp.zeros((inputs.sigma_count, len(inputs.deltas)), bool)
    by_group = []
    for group, own_lower in zip(inputs.row_groups(), inputs.padding.split(lower), strict=True):
        separated, verdicts = lax.scan(partial(decide, group.size), separated, (group.m, own_lower))
        by_group.append(verdicts)
    reasons, pair = concatenate(by_group)

    has_witness = reasons == Reason.WITNESS.value
    collided = has_witness
    if nests:  # a collision holds for every smaller m
        collided = lax.cummax(has_witness.astype(jnp.int32), reverse=True) > 0
    results = {"separated": _is_separated(reasons), "collided": collided}
    if pair is not None:
        results["eclipse_pair"] = _pair_with_witness(pair, has_witness) if nests else pair
    return results


def _pair_with_witness(pair: Array, has_witness: Array) -> Array:
    """At each m, the pair of the next m that has a witness, from this one on, or else its own."""
    count = len(has_witness)
    own = lax.broadcasted_iota(jnp.int32, has_witness.shape, 0)
    following = lax.cummin(jnp.where(has_witness, own, count), reverse=True)
    source = jnp.where(following < count, following, own)
    return jnp.take_along_axis(pair, source[..., None], axis=0)


def _measured(inputs: TrialInputs, projection: Projection, measure: Measure) -> dict[str, Array]:
    """Over (m, σ, δ). Each m has a trace of its own, for a matrix of exactly m rows."""
    values_by_m = []
    for m, trace in zip(measure.m, measure.traces, strict=True):
        trial = inputs.law.leading_rows(projection.trial_for(m), m)
        values_by_m.append(trace(measure.classes, trial, inputs.deltas))
    return jax.tree.map(lambda *values: jnp.stack(values), *values_by_m)


class _Outcome(NamedTuple):
    apart: Array  # the margin alone proves that the classes separate
    separated: Array  # that is proved in any way that the experiment asks for
    unresolved: Array  # if they are not `separated`: the opposite is not proved either


def _outcome(inputs: TrialInputs, projection: Projection, m: Array) -> _Outcome:
    """For a grid with one padded size, one σ and one δ."""
    (size,) = inputs.padding.sizes
    (threshold,) = inputs.thresholds
    apart = jnp.zeros((1, 1), bool)
    if inputs.partition.margin_can_separate:
        no_value_is_needed = jnp.full((1, 1), -jnp.inf, inputs.dtype)
        limits = _limits(inputs, cutoff=no_value_is_needed)
        bracket = projection.margins([RowGroup(size, m[None])], limits).bracket
        apart = _margin_separates(inputs, bracket.lower[0])

    if inputs.effort is None:
        separated = apart
        # Rounding keeps an upper bound off zero, so convergence has to stand for τ <= 0.
        # An infinite bound proves nothing, even against a threshold that overflowed too.
        is_below = (bracket.upper <= threshold) & jnp.isfinite(bracket.upper)
        unresolved = ~jnp.where(threshold > 0, is_below, bracket.converged)
    else:
        reason = projection.verdicts(size, m, apart).reason
        separated = _is_separated(reason)
        unresolved = reason == Reason.UNDECIDED.value
    return _Outcome(apart[0, 0], separated[0, 0], unresolved[0, 0])
