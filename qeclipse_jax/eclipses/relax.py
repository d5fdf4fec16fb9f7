"""One iteration that both raises the bound of `bound.py` on a box of cells, and looks for a cell.

The bound holds for any w and θ, and the iteration ascends in both. A row that is torn between two
cells takes a blend of them, and is the one to branch on. Each blend starts from an anchor that
trails it, without which the blends and w would circle each other and the bound would not rise. The
iteration only proposes, so it may round freely.

A dive runs the same steps with ρ rising until a row can hardly change its cell. The blends
then settle on whole cells at a local optimum, and aiming a little inside them gives a witness.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import select
from .._jax.kernels import sums
from .bound import Coupling, Node, cheapest_cell
from .lattice import Lattice

# Measured on Gaussian rows. They change how soon an answer comes, never whether it is right.
_FLIP_COST = 7.0  # ρ at the end of a dive
_TILT = 0.2  # the step in log(θ₁/θ₂)
_ANCHOR = 0.5  # the share of a blend's move that outlasts the step
_MOST_MOMENTUM = 0.8


class Run(NamedTuple):
    node: Node
    pruned: Array  # the node's w seems to show that no cell of the box is shared
    found: Array  # or to be a witness
    size: Array  # the larger |u|²
    lower_cell: Array  # the last one below the middle of the two that each row blends
    doubt: Array  # how torn each row is
    steps: Array


class Plan(NamedTuple):
    dive: Array
    steps: Array  # at most
    stiffness: Array  # damps the blends


class _State(NamedTuple):
    run: Run
    previous: Array
    streak: Array
    inset: Array  # (2,): how far inside its cell each class aims, as a share of its reach


def _cheaper_two(options: list[tuple], other: tuple) -> list[tuple]:
    """Of three (cell, move, cost), row by row and in order. An end cell can beat nearer ones."""

    def where(condition: Array, chosen: tuple, otherwise: tuple) -> tuple:
        pairs = zip(chosen, otherwise, strict=True)
        return tuple(jnp.where(jnp.broadcast_to(condition, x.shape), x, y) for x, y in pairs)

    low, high = options
    new = (other[0] != low[0]) & (other[0] != high[0])
    taken, kept = (
        new & (other[2] < jnp.maximum(low[2], high[2])),
        where(low[2] < high[2], low, high),
    )
    under = other[0] < kept[0]
    return [
        where(taken, where(under, other, kept), low),
        where(taken, where(under, kept, other), high),
    ]


def relax(lattice: Lattice, coupling: Coupling, room: Array, node: Node, plan: Plan) -> Run:
    """Iterate until the box is pruned or a witness is found.

    `room` is the share of each radius that a witness may use.
    """
    dtype, (dive, steps, stiffness) = node.w.dtype, plan
    eps = jnp.finfo(dtype).eps
    safe, first, last = 1 / coupling.bound, node.first, node.last
    # A class with no extent is given that of its rounding errors, which can only weaken a bound.
    reach = jnp.maximum(lattice.reach, eps * lattice.guard.min(axis=1, keepdims=True))
    reach = jnp.where((coupling.rows.norms > 0)[None], reach, 1)
    per_cell = 1 / reach
    share = (reach[1] / reach[0]) ** 2
    deepest = 0.05 / jnp.sqrt(jnp.sum(coupling.rows.norms > 0).astype(dtype))
    ramp = 1.5 / steps.astype(dtype)

    def step(s: _State) -> _State:
        w, age = s.run.node.w, s.run.steps.astype(dtype)
        image = jnp.stack([coupling.rows.gram_product(own) for own in w])
        theta = 1 / (1 + jnp.exp(jnp.stack([-s.run.node.balance, s.run.node.balance])))
        rho = jnp.where(dive, safe * (_FLIP_COST / safe) ** jnp.minimum(age * ramp, 1), safe)
        inset = jnp.minimum(
            4 * (lattice.guard + lattice.blur) + s.inset[:, None] * lattice.reach, 0.5
        )
        inset = jnp.where(dive, inset, -lattice.guard)

        # The cost is convex in the cell, so the best is one of two around its continuous minimum.
        aim = image - w / rho[None]
        point = lattice.position + reach * aim
        pull = 1 / (1 + theta[1] / (theta[0] * share))
        middle = cheapest_cell(point, pull)
        below = jnp.maximum(jnp.minimum(jnp.floor(middle), last - 1), first)
        above = jnp.minimum(below + 1, last)

        def enter(cell: Array) -> tuple[Array, Array]:
            (no_floor, no_roof), edge = lattice.endless(cell[None]), cell[None] - lattice.position
            floor = jnp.where(no_floor, aim, (edge + inset) * per_cell)
            roof = jnp.where(no_roof, jnp.inf, (edge + 1 - inset) * per_cell)
            move = jnp.clip(aim, floor, roof) - image
            cost = move * (2 * w + rho[None] * move)
            return move, theta[0] * cost[0] + theta[1] * cost[1]

        options = [(cell, *enter(cell)) for cell in (below, above)]
        if lattice.ends is not None:
            for cell in (first, last):
                options = _cheaper_two(options, (cell, *enter(cell)))
        (below, down, down_cost), (above, up, up_cost) = options
        span = jnp.maximum(above - below, 1)
        jump = theta[0] * (up[0] - down[0]) ** 2 + theta[1] * (up[1] - down[1]) ** 2
        drift = (down_cost - up_cost) / (stiffness * rho * jump + jnp.finfo(dtype).tiny)
        anchor = jnp.clip((s.run.node.cell - below) / span, 0, (above - below) / span)
        blend = jnp.clip(anchor + drift, 0, (above - below) / span)
        anchor += _ANCHOR * (blend - anchor)
        ascent = safe[None] * (down + blend[None] * (up - down))

        best = jnp.abs(jnp.where((down_cost < up_cost)[None], down, up))
        own = w * image
        onward = ascent * (w + ascent - s.previous)
        size0, size1, weight0, weight1, cost, strain, onward_sum = sums(
            own[0],
            own[1],
            jnp.abs(w[0]),
            jnp.abs(w[1]),
            jnp.minimum(down_cost, up_cost),
            rho * (jnp.sqrt(theta[0]) * best[0] + jnp.sqrt(theta[1]) * best[1]),
            onward[0] + onward[1],
        )
        size, weight = jnp.stack([size0, size1]), jnp.stack([weight0, weight1])
        rounding = 8 * eps * (1 + (jnp.sum(jnp.sqrt(theta) * weight) + strain) ** 2)
        pruned = ~dive & (jnp.sum(theta * size) + cost - rounding > 1)

        fit = jnp.minimum(1, room * lax.rsqrt(jnp.maximum(size, 0) + 2 * eps * weight**2))
        fit = jnp.where(room > 0, fit, 0)[:, None]
        slack = lattice.guard / 2 + eps * fit * weight[:, None] * lattice.reach
        found = lattice.share_a_cell(fit * image * lattice.reach, slack)

        streak = jnp.where(onward_sum < 0, 0, s.streak + 1)
        momentum = jnp.minimum(streak / (streak + 3), _MOST_MOMENTUM)
        ahead = w + ascent + momentum * (w + ascent - s.previous)
        tilt = _TILT * (size[0] - size[1]) / jnp.maximum(jnp.max(size), 0.1)
        balance = jnp.clip(s.run.node.balance + tilt, -16, 16)
        # Spend about half of the unused radius on depth: |u|² grows by 2|w|₁ for each unit of it.
        wanted = s.inset / 2 + (1 - size) / (4 * weight + 1) + eps * weight
        kept = select(pruned, (w, s.run.node.balance), (jnp.where(found, fit * w, ahead), balance))
        after = Node(first, last, below + anchor * span, *kept)
        doubt = anchor * (1 - anchor) * jump
        cut = below + jnp.floor((span - 1) / 2)
        run = Run(after, pruned, found, jnp.max(size), cut, doubt, s.run.steps + 1)
        return _State(run, w + ascent, streak, jnp.clip(wanted, 0, deepest))

    def running(s: _State) -> Array:
        return ~s.run.pruned & ~s.run.found & (s.run.steps < steps)

    zero = 0 * node.balance
    run = Run(node, zero > 0, zero > 0, zero, first, 0 * first, zero.astype(jnp.int32))
    return lax.while_loop(running, step, _State(run, node.w, zero, jnp.stack([zero, zero]))).run
