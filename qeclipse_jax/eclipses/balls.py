"""One eclipse of two balls. The search steers in the result's dtype, and float64 checks it."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import dot
from .._jax.kernels import every, sums, total
from .._jax.loops import when
from ..margins.proof import length, rounding
from ..margins.scaling import ScaledInputs
from .bound import Coupling
from .lattice import Lattice
from .tree import search
from .verdict import Reason, first_reason


def step_budget(effort: Array, m: Array | int) -> Array:
    """A step costs about m², beyond a fixed part, so fewer are allowed as m grows."""
    steps = jnp.maximum(2**28 / (jnp.square(1.0 * m) + 2**12), 4000)
    return jnp.minimum(effort * steps, 2**30).astype(jnp.int32)


def decide(
    lattice: Lattice, coupling: Coupling, remoteness: Array, budget: Array, dtype: np.dtype
) -> tuple[Array, Array]:
    """The reason, and each ball's u. `remoteness` is each centre's length over its radius."""
    eps, phi = float(jnp.finfo(dtype).eps), coupling.rows.phi
    # What is left of each radius once the points have been rounded.
    room = jnp.fmax(1 - rounding(phi.shape) - eps * (16 + remoteness), 0)
    cells = jnp.stack(lattice.common_cells())
    # The search numbers the cells in its own dtype, which must tell neighbours apart.
    budget = jnp.where(every(jnp.abs(cells) < 1 / eps), budget, 0)
    outcome = search(lattice, coupling, room.astype(dtype), cells.astype(dtype), budget)

    unit = dot(outcome.w.astype(float), phi)
    unit *= jnp.fmin(room / length(unit), 1)[:, None]
    reason = first_reason(
        (outcome.found & lattice.share_a_cell(lattice.reach * dot(unit, phi.T)), Reason.WITNESS),
        (outcome.separated & (outcome.branchings == 0), Reason.BOUND),
        (outcome.separated, Reason.BRANCHING),
    )
    return reason, unit


def settle(
    inputs: ScaledInputs, lattice: Lattice, apart: Array, effort: Array, searching: bool
) -> tuple[Array, Array]:
    """The reason and two points of the inputs. Before the search, the centres are the witness."""
    centers = jnp.stack([lift.center for lift in inputs.lifts])
    radii = jnp.stack([lift.axes[0] for lift in inputs.lifts])
    settled = lattice.screen(apart, lattice.share_a_cell())
    if not searching:
        return settled, centers
    norms = jnp.sqrt(*sums(inputs.phi**2))
    budget = step_budget(effort, total(jnp.sign(norms)))  # rows of zeros may be padding
    budget = jnp.where(settled == Reason.UNDECIDED.value, budget, 0)

    def look(needed: Array) -> tuple[Array, Array]:
        coupling = Coupling.of(inputs.phi, norms)
        remoteness = length(inputs.origin[None] + centers) / radii
        reason, unit = decide(lattice, coupling, remoteness, budget * needed, effort.dtype)
        return reason, centers + radii[:, None] * unit

    return when(budget > 0, look, (settled, centers), (inputs, lattice, budget))
