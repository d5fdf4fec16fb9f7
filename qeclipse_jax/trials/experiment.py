"""The one description of an experiment, which sweeps, sizing, rare events and benchmarks share.

Everything else is derived from it: the compiled program's arguments by `Experiment.inputs`, and
what a file holds by `runs/storage/settings.py`. How the trials are run (their number, the devices,
the chunks) changes no result beyond the tolerance, and is left to the `Runner`.

To add a setting that changes the results:

1. Add a field to `Experiment`, and its keyword and check to `Experiment.of`.
2. If a trial needs it, pass it on in `Experiment.inputs`. Make it a traced field of `TrialInputs`
   if you can, so that a new value compiles nothing.
3. Store it in `settings_for`, in `runs/storage/settings.py`, and list it in `io/settings.py`. Raise
   the format version, and have `io/upgrade.py` give older files the value that they mean.
4. Add the keyword to `sweep` and to the other functions that should take it, and the flag to the
   command.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from .._core.arrays import Leaf, is_traced, shape_of
from .._core.checks import (
    check_choice,
    check_count,
    check_flag,
    check_positive,
    warn_ignored,
)
from .._jax.fingerprints import Fingerprint
from ..balls.line import BallsOnALine
from ..sensors.ensembles import Ensemble, EnsembleLike, Gaussian, as_ensemble
from ..sensors.ensembles.base import BuiltInEnsemble
from ..sensors.ensembles.own import ensemble_fingerprint
from ..sensors.matrices.products import MOST_FORMED
from ..sensors.quantisers import Quantiser
from ..sensors.quantisers.base import partition_of
from ..sensors.quantisers.naming import checked_quantiser
from ..sensors.random import draws
from ..sets import Ball
from ..sets.custom import lifted
from ..solvers import Solver
from ..solvers.builtin import built_in_method, choose_solver
from ..solvers.limits import default_tol
from ..solvers.own import fingerprinted
from .drawing import SAMPLERS, TrialLaw
from .families import Family
from .inputs import Measure, Padding, TrialInputs

DTYPES = ("float32", "float64")
KEEPS = ("all", "counts")


@dataclass(frozen=True, eq=False, kw_only=True)
class Experiment:
    """Classes under random embeddings, and what is asked about them.

    Make one with `Experiment.of`, which checks it, and choose its m and δ with `on_grid`.

    Attributes:
        kind: what a trial records. In a "sweep" it is the margin at each σ, and in a "transition"
            the distance from which the classes stay apart.
        classes: two or more, at each distance σ.
        ensemble: the law of Φ.
        ensemble_fingerprint: of a user's, which `on_grid` takes.
        sampler: "dense" draws Φ whole, "reduced" only what two balls can see of it, and
            "lazy" only what their solver asks for.
        m: the numbers of rows, ascending.
        quantiser: how each row's value becomes a code.
        delta: its resolutions.
        dither: whether each row's cells are shifted at random.
        noise: the most by which each row of an image may be off, before it is quantised.
        solver: the method that brackets the margins.
        tol: the relative gap at which it stops.
        max_steps: the most steps that it takes for one margin.
        effort: that of the search for true eclipses. With None, only margins are asked for.
        measure: a user's function of each entry, which `with_measure` adds.
        keep: "all" trials' results, or only their "counts" and minima.
        seed: with a trial's number, it determines the trial.
        dtype: "float32" or "float64".
    """

    kind: str = "sweep"
    classes: BallsOnALine | Family

    ensemble: Ensemble
    ensemble_fingerprint: Fingerprint | None = None
    sampler: str
    m: tuple[int, ...] = ()

    quantiser: Quantiser
    delta: tuple[float, ...] = ()
    dither: bool
    noise: float

    solver: Solver
    tol: Leaf
    max_steps: Leaf

    effort: float | None
    measure: Measure | None = None
    keep: str

    seed: int
    dtype: str

    @classmethod
    def of(
        cls,
        classes: BallsOnALine | Family,
        *,
        ensemble: EnsembleLike = "gaussian",
        sampler: str = "dense",
        bits: int | None = None,
        quantiser: Quantiser | None = None,
        dither: bool = True,
        noise: float = 0.0,
        method: str | Solver = "auto",
        tol: Any = None,
        max_steps: Any = None,
        eclipse: bool = False,
        effort: float = 1.0,
        keep: str = "all",
        seed: int = 0,
        dtype: Any = "float32",
    ) -> "Experiment":
        """Check the keywords that the public functions share. `sweep` describes them."""
        dtype = checked_dtype(dtype)
        ensemble = as_ensemble(ensemble)
        _check_sampler(sampler, ensemble, classes)
        solver = choose_solver(method, classes.kinds)
        limits = solver.limits(np.dtype(dtype), tol, max_steps)
        if tol is None:
            tol = default_tol(dtype)
        for name, value in (("noise", noise), ("effort", effort)):
            if shape_of(value):
                raise ValueError(f"{name} must be a scalar; call once for each value")
            check_positive(name, value, or_zero=True)

        experiment = cls(
            classes=classes,
            ensemble=ensemble,
            sampler=sampler,
            quantiser=checked_quantiser(bits, quantiser),
            dither=check_flag("dither", dither),
            noise=float(noise),
            solver=solver,
            # `margin_grid` may trace these two. A file holds `tol` as given, not rounded to dtype.
            tol=tol if is_traced(tol) else float(tol),
            max_steps=max_steps if is_traced(max_steps) else int(limits.max_steps),
            effort=float(effort),
            keep=check_choice("keep", keep, KEEPS),
            seed=check_count("seed", seed, least=0, most=2**63 - 1),
            dtype=dtype,
        )
        asks_eclipse = check_flag("eclipse", eclipse) or experiment.needs_eclipse
        if sampler == "lazy":
            _check_lazy(solver, asks_eclipse)
        if asks_eclipse:
            return experiment
        if effort != 1:
            warn_ignored("effort", "it scales the search for true eclipses, and eclipse is off")
        return replace(experiment, effort=None)

    def on_grid(self, m: Sequence[int], delta: Any = ()) -> "Experiment":
        """With these m, which must ascend, and with one δ or several.

        A user's ensemble is tried out at each m. It and a user's solver get their fingerprints.
        """
        ensemble = self.ensemble.checked(m, self.n)
        return replace(
            self,
            m=tuple(m),
            delta=tuple(np.ravel(delta).astype(float).tolist()),
            ensemble=ensemble,
            ensemble_fingerprint=ensemble_fingerprint(ensemble, m, self.n),
            solver=self._solver_with_fingerprint(max(m)),
        )

    def _solver_with_fingerprint(self, rows: int) -> Solver:
        if built_in_method(self.solver) is not None:
            return self.solver
        columns = self.law.columns(rows)
        pairs: list[Any]
        if isinstance(self.classes, BallsOnALine):
            pairs = [[lifted(Ball(np.zeros(columns), 0.0))]]
        else:
            pairs = self.classes.kinds_of_pair()
        return fingerprinted(self.solver, (rows, columns), pairs, self.dtype)

    @property
    def n(self) -> int:
        return self.classes.n

    @property
    def sigma(self) -> Leaf:
        return self.classes.sigma

    @property
    def has_balls(self) -> bool:
        return isinstance(self.classes, BallsOnALine)

    @property
    def moves_sets(self) -> bool:
        """Whether it is a transition of a user's classes, and not of two balls on a line."""
        return self.kind == "transition" and not self.has_balls

    @property
    def location_matters(self) -> bool:
        """Whether it matters where the classes lie, and not only how they lie to each other."""
        return partition_of(self.quantiser).has_ends or not self.dither

    @property
    def needs_eclipse(self) -> bool:
        """Whether the quantiser or the dither has an effect that no margin can show."""
        return self.location_matters or not partition_of(self.quantiser).margin_can_separate

    @property
    def measure_names(self) -> list[str]:
        return [] if self.measure is None else self.measure.names

    @property
    def law(self) -> TrialLaw:
        redrawn_rows = () if self.ensemble.nests else self.m
        return TrialLaw(
            n=self.n,
            ensemble=self.ensemble,
            fingerprint=self.ensemble_fingerprint,
            sampler=self.sampler,
            dtype=np.dtype(self.dtype),
            redrawn_rows=redrawn_rows,
            is_unformed=self.operator_numbers(max(self.m, default=0)) is not None,
        )

    def operator_numbers(self, rows: int) -> int | None:
        """How many numbers a Φ of so many rows holds if it is left unformed. None if it is not."""
        asks_only_products = self.solver.shares_gram and self.classes.is_convex_pair
        asks_only_products &= self.effort is None and self.measure is None and not self.moves_sets
        if not asks_only_products or not isinstance(self.ensemble, BuiltInEnsemble):
            return None
        return self.ensemble.operator_numbers(rows, self.n) if rows * self.n > MOST_FORMED else None

    def inputs(self) -> TrialInputs:
        """The arguments of the compiled program. They stay on the host, unless they are traced."""
        dtype = np.dtype(self.dtype)
        classes: Any
        share_a_pattern = True
        distance = None
        if isinstance(self.classes, BallsOnALine):
            is_directed = self.sampler == "dense"
            classes = self.classes.arrays(
                dtype, is_directed=is_directed, location_matters=self.location_matters
            )
        else:
            classes = self.classes.arrays(dtype)
            share_a_pattern = self.solver.shares_gram and self.classes.share_a_pattern(self.tol)
            if self.moves_sets:
                distance = np.array(self.classes.distance_bounds, dtype)
        partition = jax.tree.map(lambda x: np.array(x, dtype), partition_of(self.quantiser))
        return TrialInputs(
            law=self.law,
            padding=Padding.of(self.m),
            solver=self.solver,
            seed=draws.seed_words(self.seed),
            classes=classes,
            distance=distance,
            share_a_pattern=share_a_pattern,
            m=np.array(self.m, np.int32),
            partition=partition,
            deltas=np.array(self.delta, dtype),
            noise=None if self.noise == 0 else np.array(self.noise, dtype),
            is_dithered=np.array(self.dither),
            limits=self.solver.limits(dtype, self.tol, self.max_steps),
            effort=None if self.effort is None else np.array(self.effort, dtype),
            measure=self.measure,
        )


def checked_dtype(dtype: Any) -> str:
    """The name of a dtype that an experiment can run in."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return check_choice("dtype", name, DTYPES)


def _check_sampler(sampler: str, ensemble: Ensemble, classes: BallsOnALine | Family) -> None:
    if check_choice("sampler", sampler, SAMPLERS) == "dense":
        return
    if ensemble != Gaussian():
        raise ValueError(
            f"the {sampler} sampler draws the law of a Gaussian matrix, so it cannot go with the "
            f"{ensemble.name} ensemble; use the dense one"
        )
    if not isinstance(classes, BallsOnALine):
        raise ValueError(
            f"the {sampler} sampler holds only for two balls, so it cannot go with sets, or with "
            "more than two classes; use the dense one"
        )
    if not classes.has_random_direction:
        warn_ignored("direction", f"the {sampler} sampler's law is the same in every direction")


def _check_lazy(solver: Solver, asks_eclipse: bool) -> None:
    if asks_eclipse:
        raise ValueError(
            "the lazy sampler reveals too little of a matrix for a true eclipse, which eclipse, "
            "bits, another quantiser and no dither all ask for; use the reduced sampler"
        )
    if built_in_method(solver) != "dual":
        raise ValueError(
            f"the lazy sampler follows the queries of the dual method, and not of {solver.name!r}; "
            "leave method out, or use the reduced sampler"
        )
