"""The problems of a benchmark, which are drawn afresh for each round.

A suite's version stands for the law of its problems, so any change to that needs a new one.
"""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property, partial
from itertools import chain, count, islice, product
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile, is_zipfile

import jax
import numpy as np

from .._core.checks import check_choice
from .._core.memory import machine_bytes
from ..io.overwriting import Output, write_output
from ..kernels.margin import margin
from ..sensors.embedding import draw_embedding
from ..sensors.ensembles import as_ensemble
from ..sensors.matrices import dense
from ..sensors.random.draws import seed_words
from ..sets import Ball, Box, Ellipsoid, Hull, Intersection, LowRankBall, SparseBall
from ..sets.custom import kind_of
from ..trials.describe import REFERENCE_M, REFERENCE_SIGMA, describe_sweep
from ..trials.entry import entry_of
from ..trials.families import Family

Generator = np.random.RandomState  # NumPy has promised never to change its stream
_HULL_POINTS = 180


class Problem(NamedTuple):
    """One margin, in NumPy arrays of float64."""

    phi: np.ndarray
    a: Any
    b: Any

    @property
    def distance(self) -> float:
        """Between the centres. A gap is measured in this unit."""
        with jax.enable_x64(True):
            return float(np.linalg.norm(np.subtract(self.a.center, self.b.center))) or 1.0


@dataclass(frozen=True)
class Case:
    """Problems of one shape, or a grid of two balls whose problems share one Φ in each trial.

    Attributes:
        name: unique within its suite.
        sets: the kind of the sets.
        m: the most rows.
        n: the dimension.
        period: the number of σ, or of a grid's points. Successive problems go through them.
        make: from a seed and a number, a *group*: the problems of a grid's trial, or else one.
        grid: for a grid, the keywords of the sweep that draws it.
    """

    name: str
    sets: str
    m: int
    n: int
    period: int
    make: Callable[[int, int], list[Problem]] = field(repr=False)
    grid: dict[str, Any] | None = None

    @cached_property
    def kinds(self) -> list[Any]:
        """The classes of its two sets."""
        return [Ball, Ball] if self.grid else list(map(kind_of, self.make(0, 0)[0][1:]))

    def count(self, instances: int) -> int:
        """The problems in a round: at least so many, and as many for each σ."""
        return -(-instances // self.period) * self.period

    def round(
        self,
        instances: int,
        seed: int,
        number: int,
        tol: int = 0,
        variant: tuple[int, ...] = (0, 0),
    ) -> "Round":
        """`tol` is a place in the run's list, and `variant` the places of a dtype and a batch."""
        key = repr((seed, self.name, number, tol, variant)).encode()
        own_seed = int.from_bytes(hashlib.sha256(key).digest()[:7])
        return Round(self, own_seed, self.count(instances))


@dataclass(frozen=True)
class Round:
    """The first `count` problems that this seed gives. They are drawn once they are needed."""

    case: Case
    seed: int
    count: int

    @cached_property
    def groups(self) -> list[list[Problem]]:
        size = self.case.period if self.case.grid else 1
        return [self.case.make(self.seed, number) for number in range(self.count // size)]

    @property
    def problems(self) -> list[Problem]:
        return list(chain(*self.groups))

    def first(self, wanted: int) -> Iterator[Problem]:
        """Its problems, and as many further ones as it takes."""
        further = (self.case.make(self.seed, number) for number in count(len(self.groups)))
        return islice(chain(self.problems, chain.from_iterable(further)), wanted)


class Suite(NamedTuple):
    name: str
    version: int
    cases: list[Case]
    described: str = ""  # what the names of a user's own cases leave unsaid
    has_own_code: bool = False  # which may have changed on another run


def _in_float64(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), tree)


def _grid(name: str, **keywords: Any) -> Case:
    experiment = describe_sweep(**keywords)
    inputs = experiment.inputs()
    most_rows = experiment.m[-1]

    @jax.jit
    def draw(words: Any, number: Any) -> Any:
        return replace(inputs, seed=words).draw(number, most_rows, most_rows)

    def make(seed: int, number: int) -> list[Problem]:
        trial = draw(seed_words(seed), np.uint32(number))
        trial = _in_float64(trial._replace(phi=np.asarray(dense(trial.phi))))
        classes = _in_float64(inputs.classes)
        entries = [entry_of(experiment, classes, trial, j, 1.0) for j in range(len(classes.sigma))]
        return [Problem(trial.phi[:m], a, b) for m, (_, a, b) in product(experiment.m, entries)]

    period = len(experiment.m) * len(experiment.sigma)
    return Case(name, "ball", most_rows, experiment.n, period, make, keywords)


# Each kind makes a set of about unit radius about a centre.


def _ball(_: Generator, center: np.ndarray) -> Ball:
    return Ball(center, 1.0)


def _ellipsoid(generator: Generator, center: np.ndarray) -> Ellipsoid:
    n = len(center)
    return Ellipsoid(center, generator.standard_normal((n, n)) / n**0.5)


def _box(generator: Generator, center: np.ndarray, thinness: float = 1) -> Box:
    n = len(center)
    half = generator.uniform(0.5, 1.5, n) / n**0.5 * np.geomspace(1 / thinness, 1, n)
    return Box(center - half, center + half)


def _hull(
    generator: Generator, center: np.ndarray, count: int = _HULL_POINTS, thinness: float = 1
) -> Hull:
    n = len(center)
    widths = np.geomspace(1 / thinness, 1, n) / n**0.5
    return Hull(center + widths * generator.standard_normal((count, n)))


def _sparse(_: Generator, center: np.ndarray) -> SparseBall:
    return SparseBall(center, 1.0, 8.0)


def _low_rank(_: Generator, center: np.ndarray) -> LowRankBall:
    n = len(center)
    rows = max(side for side in range(1, int(n**0.5) + 1) if n % side == 0)
    return LowRankBall(center, 1.0, 2, (rows, n // rows))


def _ball_in_box(generator: Generator, center: np.ndarray) -> Intersection:
    return Intersection(Ball(center, 1.0), _box(generator, _nearby(generator, center)))


def _ball_in_l1(generator: Generator, center: np.ndarray) -> Intersection:
    radius = len(center) ** 0.5 / 4
    return Intersection(Ball(center, 1.0), SparseBall(_nearby(generator, center), radius, 1.0))


def _nearby(generator: Generator, center: np.ndarray) -> np.ndarray:
    """The centre of a signal model that cuts deep into a unit ball, and leaves out its centre."""
    return center + generator.standard_normal(len(center)) / (2 * len(center) ** 0.5)


KINDS: dict[str, Callable[..., Any]] = {
    "ball": _ball,
    "ellipsoid": _ellipsoid,
    "box": _box,
    "hull": _hull,
    "sparse": _sparse,
    "lowrank": _low_rank,
    "ball-in-box": _ball_in_box,
    "ball-in-l1": _ball_in_l1,
}


def _independent(
    name: str,
    sets: str,
    m: int,
    n: int,
    sigmas: Sequence[float] = REFERENCE_SIGMA,
    origin: float = 0,
    ensemble: Any = None,
    **shape: Any,
) -> Case:
    """Each problem has a Φ and sets of its own, whose centres are σ + 2 apart."""

    def make(seed: int, number: int) -> list[Problem]:
        generator = _generator(seed, number)
        one_set = partial(KINDS[sets], generator, **shape)
        line = generator.standard_normal(n)
        line *= (sigmas[number % len(sigmas)] + 2) / np.linalg.norm(line)
        phi = _drawn(generator, ensemble, m, n)
        problem = Problem(phi, one_set(origin + line), one_set(origin + 0 * line))
        # Float32 holds the numbers exactly, so that every solver is given the same problem.
        return [_in_float64(jax.tree.map(np.float32, problem))]

    return Case(name, sets, m, n, len(sigmas), make)


def _generator(seed: int, number: int) -> Generator:
    return Generator([*divmod(seed, 2**32), number])


def _drawn(generator: Generator, ensemble: Any, m: int, n: int) -> np.ndarray:
    if ensemble is None:
        return generator.standard_normal((m, n))
    key = jax.random.fold_in(jax.random.key(generator.randint(2**31)), generator.randint(2**31))
    return np.asarray(draw_embedding(key, m, n, 1.0, ensemble).phi, float)


def _of_function(function: Any, m: int, sigmas: Sequence[float], ensemble: Any) -> Case:
    """For a user's function from σ to two sets."""
    family = Family.of(function, sigmas, "float64")
    if not family.is_convex_pair:
        raise ValueError("a benchmark's sets must be two convex sets for each sigma")

    def make(seed: int, number: int) -> list[Problem]:
        pair = jax.tree.map(itemgetter(number % len(sigmas)), family.sets)
        return [Problem(_drawn(_generator(seed, number), ensemble, m, family.n), *pair)]

    return Case(f"{family.name}, m = {m}", family.name, m, family.n, len(sigmas), make)


def _paper() -> list[Case]:
    balls = [_independent(f"balls, m = {m}", "ball", m, 256) for m in (64, 256)]
    return [_grid("reference grid", m=REFERENCE_M), *balls]


def _large() -> list[Case]:
    sigmas = (1, 4, 16)
    return [
        _independent("square balls", "ball", 768, 768, sigmas),
        _independent("wide balls", "ball", 128, 4096, sigmas),
        _independent("large hulls", "hull", 32, 32, sigmas, count=20_000),
    ]


def _sets() -> list[Case]:
    return [
        _independent(kind, kind, *((32, 64) if kind == "hull" else (64, 256))) for kind in KINDS
    ]


def _hard() -> list[Case]:
    near = (0.01, 0.03, 0.1, 0.3)
    return [
        _independent("nearly singular", "ball", 64, 64, near),
        _independent("thin boxes", "box", 64, 64, near, thinness=1e4),
        _independent("thin hulls", "hull", 32, 32, near, count=100, thinness=1e4),
        _independent("far balls", "ball", 32, 64, (1, 4, 16, 64), origin=1e4),
        _independent("far hulls", "hull", 32, 64, (1, 4, 16, 64), origin=1e4),
    ]


SUITES = {"paper": (1, _paper), "large": (1, _large), "sets": (2, _sets), "hard": (1, _hard)}


def named_suite(name: str) -> Suite:
    version, cases = SUITES[check_choice("suite", name, list(SUITES))]
    return Suite(name, version, cases())


def _check_size(kind: str, m: int, n: int, problems: int, matrices: int | None = None) -> None:
    """A round holds all its problems at once, in float64. Each has its own Φ, unless told."""
    vectors_in_a_set = {"ellipsoid": n, "hull": _HULL_POINTS}.get(kind, 1)
    vectors = (matrices or problems) * m + problems * 2 * vectors_in_a_set
    size = 8 * vectors * n
    if size > machine_bytes():
        raise ValueError(
            f"the problems of {kind} at m = {m:,} and n = {n:,} would take "
            f"{size / 2**30:,.1f} GiB, and this machine has {machine_bytes() / 2**30:,.1f} GiB; "
            "choose a smaller n or m, or fewer instances or values of sigma"
        )


def own_suite(
    n: int, m: Iterable[int], sigma: Sequence[float], sets: Any, ensemble: Any, instances: int
) -> Suite:
    """Without `sets` it has a grid of two balls for each m, and with them independent problems."""
    law = as_ensemble(ensemble)
    trials = -(-instances // len(sigma))
    problems = trials * len(sigma)
    cases = []
    for rows in m:
        if sets is None:
            cases.append(_grid(f"grid, m = {rows}", n=n, m=rows, sigma=sigma, ensemble=law))
            _check_size("ball", rows, n, problems, matrices=trials)
        elif callable(sets):
            cases.append(_of_function(sets, rows, sigma, law))
            _check_size("ball", rows, cases[-1].n, problems)  # its sets exist already
        else:
            for kind in dict.fromkeys([sets] if isinstance(sets, str) else sets):
                check_choice("sets", kind, list(KINDS))
                _check_size(kind, rows, n, problems)
                cases.append(
                    _independent(f"{kind}, m = {rows}", kind, rows, n, sigma, ensemble=law)
                )
    has_own_code = callable(sets) or not isinstance(ensemble, str)
    return Suite("own", 1, cases, f"n = {n}, sigma = {list(sigma)}, {law} rows", has_own_code)


def _is_exported(path: Path) -> bool:
    if not is_zipfile(path):
        return False
    with ZipFile(path) as archive:
        return {"suite.npy", "suite_version.npy", "phi.npy"} <= set(archive.namelist())


_EXPORTED = Output("an exported problem", _is_exported)


def export(suite: Suite, instances: int, seed: int, folder: Path, overwrite: bool) -> list[Path]:
    """Write each problem of the first timed round as a plain NPZ file, with a reference bracket."""
    folder.mkdir(parents=True, exist_ok=True)
    files = []
    for case in suite.cases:
        stem = "-".join("".join(c if c.isalnum() else " " for c in case.name).split())
        for index, problem in enumerate(case.round(instances, seed, 1).problems):
            with jax.enable_x64(True):
                reference = jax.jit(margin)(*problem)
            arrays: dict[str, Any] = {
                "suite": suite.name,
                "suite_version": suite.version,
                "seed": seed,
                "phi": problem.phi,
                **_as_arrays("a", problem.a),
                **_as_arrays("b", problem.b),
                "lower": reference.lower,
                "upper": reference.upper,
            }
            buffer = io.BytesIO()
            np.savez(buffer, **arrays)
            files.append(folder / f"{stem}-{index:03d}.npz")
            write_output(files[-1], buffer.getvalue(), _EXPORTED, overwrite)
    return files


def _as_arrays(prefix: str, one: Any) -> dict[str, Any]:
    """The kind of a set, and each of its fields."""
    arrays: dict[str, Any] = {f"{prefix}_kind": type(one).__name__}
    for name in (part.name for part in fields(one)):
        value = getattr(one, name)
        if value is None:
            continue
        is_a_set = is_dataclass(value)
        arrays |= _as_arrays(f"{prefix}_{name}", value) if is_a_set else {f"{prefix}_{name}": value}
    return arrays
