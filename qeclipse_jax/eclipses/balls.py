"""One eclipse of two balls. The search steers in the result's dtype, and float64 checks it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import dot
from .._jax.fusion import every, sums, total
from .._jax.loops import when
from ..margins.proof import rounding
from ..margins.scaling import ScaledInputs
from ..solvers.center import length
from .constants import WITNESS_ROOM
from .coupling import Coupling
from .lattice import Lattice
from .tree import search
from .verdict import Finding, Reason, first_reason

# At an effort of 1. Work is counted in multiplications.
_WORK = 2**28
_STEP_OVERHEAD = 2**12
_LEAST_ROW_COST = 128  # of a tall Φ, where choosing a row's cell outweighs a short product
_LEAST_STEPS = 4000
_MOST_STEPS = 2**30  # at any effort, so that int32 can count them


def _used_rows(matrix: Array) -> Array:
    """How many rows are not all zeros."""
    (sizes,) = sums(jnp.abs(matrix))
    return total(jnp.sign(sizes))


def step_budget(effort: Array, phi: Array) -> Array:
    """The steps that a search may take. They cost more as Φ grows, so fewer are allowed."""
    # Rows and columns of zeros may be padding, which must not change the budget.
    m = _used_rows(phi)
    n = _used_rows(phi.T)
    # A step multiplies by the Gram matrix, or twice by a tall Φ.
    row_cost = jnp.minimum(m, jnp.maximum(2 * n, _LEAST_ROW_COST))
    step_cost = m * row_cost + _STEP_OVERHEAD
    steps = effort * jnp.maximum(_WORK / step_cost, _LEAST_STEPS)
    return jnp.minimum(steps, _MOST_STEPS).astype(jnp.int32)


def search_balls(
    lattice: Lattice, coupling: Coupling, remoteness: Array, budget: Array, dtype: np.dtype
) -> Finding:
    """Run the search, and check what it finds.

    Args:
        lattice: The balls among the cells.
        coupling: Of the rows of Φ.
        remoteness: (2,): each centre's distance from the caller's origin, over its ball's radius.
        budget: The steps allowed.
        dtype: That of the result.

    Returns:
        The finding, whose points are each ball's u.
    """
    eps = float(jnp.finfo(dtype).eps)
    unit_rows = coupling.rows.phi
    # The share of each radius within which a point stays in its ball when it is rounded.
    room = jnp.fmax(1 - rounding(unit_rows.shape) - eps * (WITNESS_ROOM + remoteness), 0)
    box = lattice.common_cells()
    # The search numbers the cells in its own dtype, which must tell neighbours apart.
    can_number = every(jnp.abs(jnp.stack(box)) < 1 / eps)
    budget = jnp.where(can_number, budget, 0)
    narrow_box = jax.tree.map(lambda x: x.astype(dtype), box)
    result = search(lattice, coupling, room.astype(dtype), narrow_box, budget)

    u = dot(result.w.astype(float), unit_rows)
    u *= jnp.fmin(room / length(u), 1)[:, None]
    is_witness, noise = lattice.try_witness(lattice.reach * dot(u, unit_rows.T))
    reason = first_reason(
        (result.has_witness & is_witness, Reason.WITNESS),
        (result.is_separated & (result.branchings == 0), Reason.BOUND),
        (result.is_separated, Reason.BRANCHING),
    )
    return Finding(reason, u, noise)


def decide_balls(
    inputs: ScaledInputs, lattice: Lattice, is_apart: Array, effort: Array, with_search: bool
) -> Finding:
    """Decide two balls. The points are in the units of `inputs`.

    `is_apart` is whether the margin separates. Before any search, the centres are tried as a
    witness.
    """
    centers = jnp.stack([lift.center for lift in inputs.lifts])
    radii = jnp.stack([lift.axes[0] for lift in inputs.lifts])
    is_witness, noise = lattice.try_witness()
    screened = Finding(lattice.screen(is_apart, is_witness), centers, noise)
    if not with_search:
        return screened

    (square_norms,) = sums(inputs.phi**2)
    norms = jnp.sqrt(square_norms)
    is_open = screened.reason == Reason.UNDECIDED.value
    budget = jnp.where(is_open, step_budget(effort, inputs.phi), 0)

    def run_search(needed: Array) -> Finding:
        coupling = Coupling.of(inputs.phi, norms)
        remoteness = length(inputs.origin[None] + centers) / radii
        allowed = jnp.where(needed, budget, 0)
        found = search_balls(lattice, coupling, remoteness, allowed, effort.dtype)
        return found._replace(points=centers + radii[:, None] * found.points)

    return when(budget > 0, run_search, screened, (inputs, lattice, budget))
