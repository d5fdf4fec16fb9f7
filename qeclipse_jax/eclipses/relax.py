"""The iteration that raises the bound of `bound.py` on one box of cells, and looks for a witness.

The symbols are those of `bound.py`. The multipliers stand for the points uᵢ = Φ̂ᵀwᵢ, whose shifts
are sᵢ = Cwᵢ. One step does this:

1. On each row, find the cheapest cells, and the move of sᵢ that would enter each.
2. Blend them, as `blend.py` explains. The blend is the relaxation of a choice that should be whole.
3. The blended move is the direction in which the bound rises. Add it to w, with momentum, and shift
   the weight β towards the ball that needs more of its radius.

A *dive* is a search for a witness. It runs the same steps while ρ rises far beyond what a proof
allows, until a row can hardly change its cell. The blends then settle on whole cells, at a local
optimum. Since a dive aims a little inside each cell, its points come to share a code.

The iteration only proposes, so it runs in the result's dtype and may round freely.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import select
from .._jax.fusion import materialised, sums
from .blend import Choice, Doubt, blend_of, weighted
from .bound import Multipliers
from .boxes import CellBox
from .candidates import likely_candidates
from .coupling import Coupling
from .lattice import Lattice

# These were tuned on Gaussian rows. They change how soon an answer comes, never its truth.
_FINAL_RHO = 7.0  # of a dive, which reaches it after two thirds of its steps
_ODDS_STEP = 0.2  # in log(β₁/β₂)
_MOST_LOG_ODDS = 16
_MOST_MOMENTUM = 0.8
_MOST_DEPTH = 0.05  # the share of the radius that a dive spends on aiming inside its cells


class Node(NamedTuple):
    """A box of cells, and the iteration's state within it.

    Attributes:
        box: The cells that are allowed.
        anchor: In the box's shape, the cells from which the next blends start. It is a fraction
            where two cells are blended.
        multipliers: Those of the bound.
    """

    box: CellBox
    anchor: Array
    multipliers: Multipliers


class Schedule(NamedTuple):
    """How to iterate on one node.

    Attributes:
        is_dive: Whether to look for a witness, and not for a bound.
        max_steps: The most steps to take.
        damping: The larger it is, the more slowly a blend moves.
    """

    is_dive: Array
    max_steps: Array
    damping: Array


class Relaxation(NamedTuple):
    """Where the iteration stopped.

    Attributes:
        node: The last state.
        seems_ruled_out: The bound is above 1, as far as this dtype can tell.
        has_witness: The two points Φ̂ᵀwᵢ share a code, as far as this dtype can tell.
        square_norm: The larger of ‖u₁‖² and ‖u₂‖².
        doubt: Where the box is worth splitting.
        steps: How many were taken.
    """

    node: Node
    seems_ruled_out: Array
    has_witness: Array
    square_norm: Array
    doubt: Doubt
    steps: Array


class _State(NamedTuple):
    result: Relaxation
    plain_w: Array  # the last w before momentum was added
    streak: Array  # the steps since momentum last carried w the wrong way
    depth: Array  # (2,): how far inside its cells each ball aims in a dive, as a shift


def relax(
    lattice: Lattice, coupling: Coupling, room: Array, node: Node, schedule: Schedule
) -> Relaxation:
    """Iterate until the box seems ruled out, a witness is found, or the steps run out.

    `room` (2,) is the share of each radius that a witness may use.
    """
    dtype = room.dtype
    eps = jnp.finfo(dtype).eps
    proved_rho = 1 / coupling.inverse_rho
    is_used = coupling.rows.norms > 0
    # A ball with no extent is given that of its rounding errors, which can only weaken a bound.
    reach = jnp.maximum(lattice.reach, eps * lattice.error.min(axis=1, keepdims=True))
    reach = jnp.where(is_used[None], reach, 1)
    shift_per_unit = 1 / reach
    price_ratio = (reach[1] / reach[0]) ** 2  # c₁/c₂ at equal weights β
    most_depth = _MOST_DEPTH / jnp.sqrt(jnp.sum(is_used).astype(dtype))
    log_rho_rise = jnp.log(_FINAL_RHO / proved_rho)  # over a whole dive
    progress_per_step = 1.5 / schedule.max_steps.astype(dtype)

    def choices_by_wrap(
        w: Array, shift: Array, beta: Array, rho: Array, depth: Array
    ) -> list[list[Choice]]:
        aim = shift - w / rho[None]  # a
        target = lattice.position + reach * aim
        first_weight = 1 / (1 + beta[1] / (beta[0] * price_ratio))
        dive_inset = 4 * (lattice.error + lattice.output_error) + depth[:, None] * lattice.reach

        def choice(cell: Array) -> Choice:
            # A dive aims inside the cell. A bound must allow for error, so it widens the cell.
            width = lattice.partition.width(cell)
            inset = jnp.where(schedule.is_dive, jnp.minimum(dive_inset, width / 2), -lattice.error)
            if lattice.noise is not None:
                inset -= jnp.where(schedule.is_dive, lattice.noise.usable, lattice.noise.most)
            lower_edge, _ = lattice.partition.edges_of(cell)
            to_edge = lower_edge - lattice.position
            has_no_lower_edge, has_no_upper_edge = lattice.partition.endless(cell)
            least = jnp.where(has_no_lower_edge, aim, (to_edge + inset) * shift_per_unit)
            most = jnp.where(has_no_upper_edge, jnp.inf, (to_edge + width - inset) * shift_per_unit)
            move = materialised(jnp.clip(aim, least, most) - shift)
            # This is ρ·(s + move − a)² − w²/ρ, without the cancellation.
            cost = move * (2 * w + rho[None] * move)
            return Choice(cell, move, weighted(beta, cost))

        by_wrap = likely_candidates(
            lattice.partition, node.box, target, first_weight, lattice.widening
        )
        return [[choice(cell) for cell in cells] for cells in by_wrap]

    def step(state: _State) -> _State:
        _, anchor, multipliers = state.result.node
        w, log_odds = multipliers
        shift = jnp.stack([coupling.rows.gram_product(own) for own in w])
        beta = 1 / (1 + jnp.exp(jnp.stack([-log_odds, log_odds])))
        progress = jnp.minimum(state.result.steps.astype(dtype) * progress_per_step, 1)
        dive_rho = proved_rho * jnp.exp(progress * log_rho_rise)
        rho = jnp.where(schedule.is_dive, dive_rho, proved_rho)

        choices = choices_by_wrap(w, shift, beta, rho, state.depth)
        blend = blend_of(choices, anchor, beta, schedule.damping * rho)
        ascent = proved_rho[None] * blend.mixed.move
        plain_w = w + ascent

        # All the sums over the rows are made together, in one kernel.
        square_terms = w * shift
        agreement_terms = ascent * (plain_w - state.plain_w)
        square0, square1, w_size0, w_size1, cost, move_size, agreement = sums(
            square_terms[0],
            square_terms[1],
            jnp.abs(w[0]),
            jnp.abs(w[1]),
            blend.cheapest.cost,
            rho * weighted(jnp.sqrt(beta), jnp.abs(blend.cheapest.move)),
            agreement_terms[0] + agreement_terms[1],
        )
        square_norms = jnp.stack([square0, square1])  # ‖uᵢ‖²
        w_size = jnp.stack([w_size0, w_size1])  # ‖wᵢ‖₁

        # Is the bound above 1, by more than this dtype's rounding?
        bound = jnp.sum(beta * square_norms) + cost
        bound_error = 8 * eps * (1 + (jnp.sum(jnp.sqrt(beta) * w_size) + move_size) ** 2)
        seems_ruled_out = ~schedule.is_dive & (bound - bound_error > 1)

        # Do the two points share a code, once they are drawn back into their balls?
        inverse_norms = lax.rsqrt(jnp.maximum(square_norms, 0) + 2 * eps * w_size**2)
        shrink = jnp.where(room > 0, jnp.minimum(1, room * inverse_norms), 0)[:, None]
        slack = lattice.error / 2 + eps * shrink * w_size[:, None] * lattice.reach
        has_witness = lattice.seem_to_collide(shrink * shift * lattice.reach, slack)

        # Nesterov's momentum, which starts again whenever it opposes the ascent.
        streak = jnp.where(agreement < 0, 0, state.streak + 1)
        momentum = jnp.minimum(streak / (streak + 3), _MOST_MOMENTUM)
        next_w = plain_w + momentum * (plain_w - state.plain_w)
        square_norm = jnp.max(square_norms)
        tilt = _ODDS_STEP * (square_norms[0] - square_norms[1]) / jnp.maximum(square_norm, 0.1)
        next_log_odds = jnp.clip(log_odds + tilt, -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        # The multipliers that gave a bound or a witness are kept, to be checked in float64.
        moved = Multipliers(jnp.where(has_witness, shrink * w, next_w), next_log_odds)
        kept = select(seems_ruled_out, multipliers, moved)

        # Spend about half of the unused radius on depth: ‖u‖² grows by 2‖w‖₁ for each unit of it.
        affordable = (1 - square_norms) / (4 * w_size + 1)
        against_rounding = eps * w_size
        depth = state.depth / 2 + affordable + against_rounding
        result = Relaxation(
            node=Node(node.box, blend.mixed.cell, kept),
            seems_ruled_out=seems_ruled_out,
            has_witness=has_witness,
            square_norm=square_norm,
            doubt=blend.doubt,
            steps=state.result.steps + 1,
        )
        return _State(result, plain_w, streak, jnp.clip(depth, 0, most_depth))

    def is_running(state: _State) -> Array:
        result = state.result
        is_decided = result.seems_ruled_out | result.has_witness
        return ~is_decided & (result.steps < schedule.max_steps)

    return lax.while_loop(is_running, step, _start(node)).result


def _start(node: Node) -> _State:
    # Under `shard_map` a loop's state must depend on its input, so the constants are computed.
    zero = 0 * node.multipliers.log_odds
    result = Relaxation(
        node=node,
        seems_ruled_out=zero > 0,
        has_witness=zero > 0,
        square_norm=zero,
        doubt=Doubt(fractionality=0 * node.box.first, middle=node.anchor),
        steps=zero.astype(jnp.int32),
    )
    return _State(result, node.multipliers.w, streak=zero, depth=jnp.stack([zero, zero]))
