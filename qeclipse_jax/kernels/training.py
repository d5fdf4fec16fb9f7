"""`cover` and `separation_loss`: what a training loop needs, to keep to a budget of bits."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._core.arrays import Numbers, cast, float_dtype
from .._core.checks import check_positive, check_rank
from .._core.exact import as_given
from .._jax.derivative import guarded
from .._jax.guest import kernel
from ..eclipses.covering import covering
from ..margins.calls import run_unpadded
from ..sensors.embedding import Embedding
from ..sensors.matrices import formed
from ..sensors.quantisers.uniform import checked_bits
from ..sets.classes import Classes
from ..sets.union import AnyClass
from .arguments import batch_of_classes, is_list_of_classes
from .growth import separation_ratio

_FLOOR = 1e-6  # it is added to every ratio, so that one of 0 has a finite loss


@kernel
def cover(phi: Numbers, classes: AnyClass | Sequence[AnyClass], bits: int) -> Embedding:
    """Scale and shift each row of `phi`, so that its 2^`bits` cells just cover the classes.

    No point of a class is clipped, whatever the rounding. So if the separation ratio under the
    result's `phi` exceeds 1, the classes share no signature of m·`bits` bits, and `eclipse` finds
    them separated, but for a tie within 10⁻¹² in float64. That ratio does not depend on the size of
    a row, or on that of the points, so training cannot raise it by growing either.

    A row on which the classes are constant, or which no class is there to cover, becomes a row of
    zeros. The cells are wider than the classes need where the dtype demands it: in float32, for
    classes that lie a million times their own size from the origin, or that are smaller than 10⁻³⁰.

    >>> from qeclipse_jax import Ball
    >>> emb = cover([[1.0]], [Ball([10.0], 1.0), Ball([16.0], 1.0)], bits=2)
    >>> emb.codes([[9.0], [11.5], [14.5], [17.0]]).ravel().tolist()
    [-2, -1, 0, 1]

    Args:
        phi: the (m, n) matrix. A sparse or structured one is formed in full.
        classes: a list of any number of classes, or one class. Absent ones count for nothing.
        bits: the bits of each row's code, from 1 to 24. It is static.

    Returns:
        An embedding with δ = 1. Its `phi` is an array, and that and its `dither` have a derivative
        in `phi` and in the classes. Both are NaN for invalid input.
    """
    _, n = check_rank("phi", phi, 2)
    count = checked_bits("bits", bits)
    if count is None:
        raise ValueError("bits must be a whole number, since an unbounded range needs no cover")
    listed = batch_of_classes(n, classes)
    phi = formed(phi)
    dtype = float_dtype(phi, listed)
    rows, dither = run_unpadded(covering, (count, dtype), (as_given(phi), Classes.of(listed)))
    # δ stays on the host, since a ratio is faster for a δ that is known to be positive.
    return Embedding(rows, dither, np.ones((), dtype), count)


@kernel
def separation_loss(
    phi: Numbers, classes: Sequence[AnyClass], delta: Numbers = 1.0, *, power: Numbers = 4.0
) -> Array:
    """A loss that falls as the classes draw apart: log mean (ρ + 10⁻⁶)^−`power`.

    The mean is over the separation ratios ρ of all pairs of classes. A pair with an absent class
    counts for nothing, and if no pair is left the loss is 0. The loss and its gradient are finite
    for any finite classes. Two classes whose centres have the same image have ρ = 0, which
    outweighs the other pairs and has no gradient.

    The loss proves nothing. For that, ask `eclipse` or `separation_ratio`.

    >>> from qeclipse_jax import Ball
    >>> balls = [Ball([0.0], 0.5), Ball([4.0], 0.5)]  # ρ = 2
    >>> round(float(separation_loss([[1.0]], balls, power=1)), 3)
    -0.693

    Args:
        phi: the (m, n) matrix, such as that of `cover`.
        classes: a list of any number of classes.
        delta: the width δ of a cell, which must be positive.
        power: a positive number. The larger it is, the more the nearest pairs weigh.

    Returns:
        A scalar, which is NaN for invalid input.
    """
    _, n = check_rank("phi", phi, 2)
    for name, number in (("delta", delta), ("power", power)):
        check_rank(name, number, 0)
        check_positive(name, number)
    if not is_list_of_classes(classes):
        raise ValueError(f"classes must be a list of sets, got {type(classes).__name__}")
    listed = batch_of_classes(n, classes)
    if len(listed) == 1:  # an absent partner adds no pair, and lets invalid input show
        listed += batch_of_classes(n, [])
    ratios = separation_ratio(phi, listed, delta=delta).pairwise
    return _loss(ratios, cast(delta, ratios.dtype), cast(power, ratios.dtype))


@jax.jit
def _loss(ratios: Array, delta: Array, power: Array) -> Array:
    is_valid = ~jnp.isnan(ratios).any() & (delta > 0) & (power > 0) & (power < np.inf)
    return jnp.where(is_valid, guarded(is_valid, _log_mean, None, ratios, power), np.nan)


def _log_mean(_: None, ratios: Array, power: Array) -> Array:
    is_pair = ratios < np.inf  # for δ > 0, only an absent class gives an infinite ratio
    exponents = -power * jnp.log(jnp.where(is_pair, ratios, 1) + _FLOOR)
    # With no pair at all, each place counts as a pair with a loss of 0.
    counts = is_pair | ~is_pair.any()
    exponents = jnp.where(is_pair, exponents, 0)
    return jax.nn.logsumexp(exponents, where=counts) - jnp.log(counts.sum(dtype=ratios.dtype))
