"""Margins of concentric balls under one Φ: the kernel of `margin` and of the sweeps."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._core.arrays import binary_scale, dot, norm, shorten
from .frame import Frame, Proposal, certify, length
from .result import Limits, Margin, rescaled
from .solvers import dual, subgradient


def _descend(frame: Frame, radius: Array, limits: Limits) -> Proposal:
    phi = jnp.where(frame.rows.norms[:, None] > 0, frame.rows.phi, 0)
    multipliers, move, steps = subgradient.descend(
        phi,
        frame.image,
        -shorten(frame.center, radius),
        project=lambda move: shorten(move, radius),
        dual_value=lambda w: dot(w, frame.image) - radius * norm(dot(w, phi)),
        reach=radius,
        target=frame.target(limits.tol),
        max_steps=limits.max_steps,
    )
    return Proposal(multipliers, move, steps)


def concentric_margins(
    frame: Frame, radii: Array, limits: Limits, method: str, vectorize: bool
) -> Margin:
    """One margin for each radius.

    Vectorised, a step is one matrix product and every radius waits for the slowest, which suits a
    GPU. One at a time, each stops as soon as it is done, which suits a CPU.
    """
    # Any ball that holds the origin has the same margin, and a huge radius would overflow.
    radii = jnp.minimum(radii, 2 * length(frame.center))
    if method == "subgradient":
        descend = partial(_descend, frame, limits=limits)
        proposals = jax.vmap(descend)(radii) if vectorize else lax.map(descend, radii)
    else:
        proposals = dual.propose(frame, radii, limits, vectorize)
    return jax.vmap(partial(certify, frame, tol=limits.tol))(radii, proposals)


def ball_margin(phi: Array, center: Array, radius: Array, limits: Limits, method: str) -> Margin:
    """The margin of one ball, for finite input of any scale."""
    matrix_scale, set_scale = binary_scale(phi), binary_scale(center)
    frame = Frame.of(phi / matrix_scale, center / set_scale)
    if limits.threshold is not None:
        limits = limits._replace(threshold=limits.threshold / (matrix_scale * set_scale))
    batch = concentric_margins(frame, radius[None] / set_scale, limits, method, vectorize=False)
    return rescaled(jax.tree.map(lambda x: x[0], batch), matrix_scale, set_scale)
