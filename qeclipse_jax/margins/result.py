"""The results of `margin`, `margin_grid`, `clearance` and `separation_ratio`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from .._core.arrays import Tree, select
from .._jax.derivative import with_derivative


@dataclass(frozen=True, eq=False)
class _Bounded:
    """A result with the fields `lower` and `upper`, and one more that is the same as `lower`."""

    _ESTIMATE: ClassVar[str]  # the name of that one

    def varying_as(self: Any, surrogate: Array) -> Any:
        """With the first derivative of `surrogate`."""
        lower, upper = (with_derivative(end, surrogate) for end in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper, **{self._ESTIMATE: lower})


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bracket(_Bounded):
    """Bounds on margins: `lower <= τ <= upper` holds after any number of steps.

    `tau`, `lower` and `upper` all have τ's derivative.

    Attributes:
        tau: the same as `lower`. Exactly 0 where no separation is shown.
        lower: the lower bound, proved for the inputs as given. NaN for invalid input.
        upper: the upper bound, likewise.
        steps: the steps that the solver took.
        converged: whether `upper - lower <= tol * max(‖Φc‖∞, ‖S‖∞ / 8)`. Here c is the difference
            of the centres, and S = |Φ||c| sums the sizes of the terms of Φc. That is waived if
            Φc and `upper` both vanish beside the sets' own size. However far off the centres are,
            the gap must also be within max(100·tol, 0.001) of the largest entry of |Φ||z|, where z
            attains `upper`, or of the smaller set's size if the sets meet. A margin in another norm
            takes all these sizes in that norm.
    """

    _ESTIMATE = "tau"

    tau: Array
    lower: Array
    upper: Array
    steps: Array
    converged: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Margin(Bracket):
    """A `Bracket` on one margin, with its certificate, which counts as a constant in a derivative.

    A tolerance relative to τ could never be met where τ is 0, so it is relative to b = Φc, the
    image of the difference of the centres. With Sⱼ = Σᵢ |φⱼᵢ|·|cᵢ|, a bracket has converged when

        upper − lower  ≤  tol · max(‖b‖∞, ‖S‖∞ / 8).

    The second term takes over when the terms of Φc cancel. Where Φc is zero, or below the rounding
    of the sets' own size, a bracket has converged once `upper` is that small too.

    That alone would accept a useless bracket if a centre lay far enough from the solution, as that
    of a box with sides of 10⁹ does. So the gap must also be small where the margin is attained:

        upper − lower  ≤  max(100·tol, 10⁻³) · maxⱼ Σᵢ |φⱼᵢ|·|zᵢ|.

    Where the sets meet, z is zero, and the size of the smaller set's image stands in for it. The
    dual and interior methods must show that they meet, to 10⁻¹⁰ of the first scale. Other solvers
    cannot come so near, and always get that size. A bracket that has not converged is still true.

    Attributes:
        z: a point of C₁ − C₂ at which ‖Φz‖∞ attains `upper`, to rounding.
        dual: λ with ‖λ‖₁ <= 1, for which min λᵀΦz over C₁ − C₂ attains `lower`, to rounding.
            For `norm=1` it has ‖λ‖∞ <= 1, and for `norm=2` ‖λ‖₂ <= 1.
    """

    z: Array
    dual: Array

    def bracket(self) -> Bracket:
        """The bounds alone, without the certificate."""
        return Bracket(self.tau, self.lower, self.upper, self.steps, self.converged)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PairCertificates:
    """A lower bound, and the λ that proves it, for each pair of pieces from different classes.

    There are P such pairs. Most have a λ with a single entry, so only the others are held in full,
    and `dual` gives any of them as a vector.

    A result takes about 30 bytes for each pair. There is room in full for 2²⁴ numbers, which is
    262,144 pairs at m = 64. If yet more pairs are solved, the bracket is still proved, but `dual`
    gives NaN for them. Under `vmap`, each entry of the batch takes this memory.

    Attributes:
        pair: (P, 2): the indices of the two classes, in ascending order.
        pieces: (P, 2): the index of each piece within its class.
        lower: (P,): a lower bound on that pair's margin. It need not be tight, since work on a
            pair ends once it is shown not to be the nearest. NaN for invalid input.
        row: (P,): for a pair that has no slot, the row of Φ that bounds it.
        sign: (P,): the entry of its λ on that row: 1 or −1, or 0 if the bound is 0.
        slot: (P,): for a pair that its row did not settle, its line of `solved_duals`, or else −1.
        solved_duals: the λ of those pairs. It holds at most 2²⁴ numbers.
    """

    pair: Array
    pieces: Array
    lower: Array
    row: Array
    sign: Array
    slot: Array
    solved_duals: Array

    def dual(self, index: Array | int | slice) -> Array:
        """The λ of one pair, or of several. Under `vmap`, call it inside the mapped function.

        Args:
            index: Which of the P pairs: an integer, an array of them, or a slice.

        Returns:
            For each, λ with ‖λ‖₁ <= 1 for which min λᵀΦ(x₁ − x₂) over the two pieces is at least
            `lower`, to rounding. It is NaN if the pair was solved after `solved_duals` was full.
        """
        if self.slot.ndim != 1:
            raise ValueError("these certificates are a batch; call dual under jax.vmap")
        slot = self.slot[index]
        m = self.solved_duals.shape[1]
        is_own_row = jax.nn.one_hot(self.row[index], m, dtype=bool)
        of_one_row = jnp.where(is_own_row, self.sign[index][..., None], 0)
        solved = jnp.take(self.solved_duals, slot, axis=0, mode="fill", fill_value=jnp.nan)
        return jnp.where(slot[..., None] < 0, of_one_row.astype(solved.dtype), solved)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ManyMargin(Margin):
    """The least `Margin` over many pairs of classes, or of their pieces.

    `lower` is the least of all the pairs' lower bounds, and `steps` counts the steps of them all.
    `upper`, `z`, `dual` and the derivative belong to the nearest pair: the one with the least upper
    bound. It has `converged` if its bracket meets the tolerance of a pair that attains it.

    If two pairs are equally near, within the tolerance, either may be named.

    Attributes:
        pair: (2,): the indices of the nearest pair's classes, in ascending order. `z` is a point of
            the first less a point of the second. Both are −1 for invalid input.
        pieces: (2,): the index of the nearest piece within each of those classes. A convex class
            has the one piece 0.
        certificates: the proof of `lower`, pair by pair.
    """

    pair: Array
    pieces: Array
    certificates: PairCertificates


class Margins(NamedTuple):
    """The least margin between any two classes, at each point of a grid."""

    bracket: Bracket
    # The two classes that give its upper bound, ascending, along one more axis. None for two sets.
    pair: Array | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Growth(_Bounded):
    """Bounds on a clearance or a separation ratio, proved for the inputs as given.

    They are NaN for invalid input. `value`, `lower` and `upper` all have that quantity's
    derivative.

    Attributes:
        value: the same as `lower`.
        lower: the lower bound.
        upper: the upper bound.
        converged: whether `upper - lower <= tol * max(lower, 1)`.
    """

    _ESTIMATE = "value"

    value: Array
    lower: Array
    upper: Array
    converged: Array

    @classmethod
    def between(cls, lower: Array, upper: Array, tol: Array) -> "Growth":
        """From two bounds that have been rounded outward."""
        return Growth(lower, lower, upper, converged=upper <= lower + tol * jnp.maximum(lower, 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ManyGrowth(Growth):
    """The least `Growth` over the P pairs of K classes, and that of each pair.

    The pairs come in the order of `jnp.triu_indices(K, 1)`. Two unions have the least value of any
    two of their pieces. A pair with an absent class has infinite bounds, and a derivative of 0.

    Attributes:
        pair: (2,): the indices of the two classes with the least lower bound, in ascending order.
            Both are −1 for invalid input.
        pairwise: (P,): each pair's lower bound, with its derivative.
        pairwise_upper: (P,): each pair's upper bound, likewise.
    """

    pair: Array
    pairwise: Array
    pairwise_upper: Array


def voided(result: Tree, valid: Array) -> Tree:
    """`result` where the input was valid, and otherwise NaN and unconverged."""

    def blank(x: Array) -> Array:
        is_float = jnp.issubdtype(x.dtype, jnp.floating)
        return jnp.asarray(jnp.nan if is_float else 0, x.dtype)

    return select(valid, result, jax.tree.map(blank, result))
