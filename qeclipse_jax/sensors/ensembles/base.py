"""What the rest of the package asks of a law of Φ."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import ClassVar, Self

import jax
import numpy as np
from jax import Array

from ..._jax.tracing import outside_trace
from ..matrices import Matrix, Operator


@dataclass(frozen=True)
class Ensemble:
    """A law from which Φ is drawn. Subclass it to add your own.

    A subclass is a frozen dataclass with a `name` and a `draw`. Its fields, if any, are numbers.
    Files store the name and the fields, with a fingerprint of what `draw` computes.

    The other attributes and methods state facts about the law. The exact laws and the bounds on
    rare failures rest on them, so leave them as they are unless you are sure.

    Attributes:
        name: What files and figures call it. It has no colon.
        nests: Whether a smaller m gives the leading rows of the same matrix. If so, a sweep draws
            one matrix for all its m.
        rotation_invariant: Whether Φ has the same law as ΦQ for every rotation Q. If not, it
            matters where the classes point, and each trial draws its own line between the centres.
        by_columns: Whether its random numbers belong to the columns, and not to the rows.
        entrywise: Whether it is an array of independent, equally distributed entries.
    """

    name: ClassVar[str]
    nests: ClassVar[bool] = True
    rotation_invariant: ClassVar[bool] = False
    by_columns: ClassVar[bool] = False
    entrywise: ClassVar[bool] = False

    def draw(self, words: Array, m: int, n: int) -> Array | Matrix:
        """Draw one matrix. JAX traces this method.

        Args:
            words: The trial's key, from which all the randomness must come. Pass it to
                `uniform_draws` or `normal_draws`. If `nests` is false, it is always two 32-bit
                words, and `jax.random.wrap_key_data(words, impl="threefry2x32")` makes a JAX key
                of them. Otherwise it may hold a key for each row, for the rare-event sampler.
            m: The number of rows.
            n: The number of columns.

        Returns:
            A float32 matrix of shape (m, n), whose entries have mean 0 and variance 1.
        """
        raise NotImplementedError

    def checked(self, rows: Sequence[int], n: int) -> Self:
        """Try `draw` on one key, before any trial is run.

        Args:
            rows: The numbers of rows that will be drawn.
            n: The number of columns.

        Returns:
            The ensemble.

        Raises:
            ValueError: If `draw` gives anything but finite float32 numbers of the right shape, or
                if its rows do not nest though `nests` says so.
        """
        m = min(rows)
        words = np.array([1, 0], np.uint32)
        phi = self._sample(words, m, n)
        if not self.nests:
            return self

        remedy = "draw with uniform_draws or normal_draws, or set nests = False"
        # The rare-event sampler gives each row or column a key. Equal keys must act as one.
        keys_shape = (2, 1, m + 1) if self.by_columns else (2, m + 1, 1)
        equal_keys = np.broadcast_to(words[:, None, None], keys_shape)
        try:
            taller = self._sample(equal_keys, m + 1, n)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"the ensemble {self.name} cannot take a key for each row; {remedy}"
            ) from error
        if not np.allclose(taller[:m], phi, atol=1e-5):
            raise ValueError(
                f"the ensemble {self.name} gave other leading rows for m = {m + 1} than for "
                f"m = {m}; {remedy}"
            )
        return self

    def _sample(self, words: np.ndarray, m: int, n: int) -> np.ndarray:
        draw = jax.jit(lambda words: self.draw(words, m, n))
        # With 64-bit types on, a sampler that was not told its dtype shows up as float64.
        with outside_trace(), jax.enable_x64(True):
            phi = np.asarray(draw(words))
        if phi.shape != (m, n) or phi.dtype != np.float32:
            raise ValueError(
                f"the ensemble {self.name} must draw float32 numbers of shape {(m, n)}, even with "
                f"64-bit types on; got {phi.dtype} of shape {phi.shape}"
            )
        if not np.isfinite(phi).all():
            raise ValueError(f"the ensemble {self.name} drew numbers that are not finite")
        return phi

    def block_rows(self, n: int) -> int | None:
        """The rows in each of its independent, equally distributed blocks.

        Args:
            n: The number of columns.

        Returns:
            1 if the rows are independent, or None if the matrix has no such blocks.
        """
        return 1 if self.entrywise else None

    def stored_numbers(self, m: int, n: int) -> int:
        """How many numbers a draw holds, at least. It serves to refuse a Φ that cannot fit.

        Args:
            m: The number of rows.
            n: The number of columns.

        Returns:
            m·n, unless the matrix is structured.
        """
        return m * n

    def mean_projection(self, n: int) -> float | None:
        """E|φ·u| for a row φ and a unit vector u, which `Embedding.distance` needs.

        Args:
            n: The number of columns.

        Returns:
            That mean, or None unless it is the same for every u.
        """
        return None

    def __str__(self) -> str:
        """The name and then the fields, with colons between them, as files store it."""
        return ":".join([self.name, *map(repr, astuple(self))])


@dataclass(frozen=True)
class BuiltInEnsemble(Ensemble):
    """One of the package's own ensembles, whose draws the tests have checked."""

    def checked(self, rows: Sequence[int], n: int) -> Self:
        return self  # a trial draw would only add to the wait for the first answer

    def operator_numbers(self, m: int, n: int) -> int | None:
        """How many numbers `operator` holds, or None if this law has no such form."""
        return None

    def operator(self, words: Array, m: int, n: int) -> Operator:
        """The matrix of `draw`, in a form that is only ever multiplied by."""
        raise NotImplementedError
