"""What a file holds in place of a user's code, and whether the code at hand is still that code.

The operations must be the same exactly, and each float in all but its `last_bits`. What a callback
does cannot be read at all, so only a `version` from its author can say that it is unchanged.

Each float may differ from the stored one by 15 units in its own last place, however large the
others are. A number of a set may also move by no more than 10⁻⁵ of the least distance between two
classes' centres, and 10⁻³ of δ.
"""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from ..._jax.fingerprints import Fingerprint
from ..._version import __version__
from ...io.settings import Settings, settings_of
from ...sensors.ensembles.own import Own
from ...sets.base import LiftedSet
from ...sets.custom import trace_of_set
from ...sets.union import pieces_of
from ...solvers.builtin import built_in_method, built_in_name
from ...trials.experiment import Experiment
from ...trials.families import Family
from .last_bits import differ_by_rounding, digest, last_bits

LAST_BITS = "last_bits"  # an attribute, or in a series a coordinate
_TEXT = re.compile(r"(?P<operations>[0-9a-f]{64}) (?P<floats>[0-9a-f]{64}) (?P<tracer>.*)")
# The most by which a number of a set may move, over the distance between two centres, and over δ.
_OF_DISTANCE = 1e-5
_OF_DELTA = 1e-3
_VERSIONED = {
    "sets": "the set's class",
    "ensemble": "its function or its class",
    "method": "its solve function",
}


class Stamp(NamedTuple):
    """What a file holds of the code. Both parts have a text for each setting that stands for code.

    The last bits can be long, so they are not among the settings, which every saved part repeats.
    """

    fingerprints: dict[str, str]
    last_bits: dict[str, str]

    @classmethod
    def of_dataset(cls, ds: xr.Dataset) -> "Stamp":
        bits = ds[LAST_BITS].item() if LAST_BITS in ds.coords else ds.attrs.get(LAST_BITS, "{}")
        return cls(settings_of(ds)["fingerprints"], json.loads(bits))

    @property
    def attributes(self) -> dict[str, str]:
        """Those that a dataset needs beside its settings."""
        return {LAST_BITS: json.dumps(self.last_bits)} if self.last_bits else {}

    def on(self, settings: Settings) -> Settings:
        return settings | {"fingerprints": self.fingerprints}


class _Traced(NamedTuple):
    """One piece of code, and the version that its author has given it, if any."""

    fingerprint: Fingerprint
    version: str | None = None


@dataclass(frozen=True)
class OwnCode:
    """The user's code in an experiment. A quantiser is stored in full, and so is not among it."""

    _experiment: Experiment
    _traced: dict[str, list[_Traced]]  # for each setting that stands for code

    @classmethod
    def of(cls, experiment: Experiment) -> "OwnCode":
        traced = {}
        if type(experiment.classes) is Family:
            traced["sets"] = list(_traced_sets(experiment.classes))
        if experiment.ensemble_fingerprint is not None:
            ensemble = experiment.ensemble
            written = ensemble.function if isinstance(ensemble, Own) else ensemble
            traced["ensemble"] = [_Traced(experiment.ensemble_fingerprint, _version(written))]
        solver = experiment.solver
        if solver.fingerprint is not None:
            functions = vars(solver.solve).values() if solver.shares_gram else [solver.solve]
            traced["method"] = [_Traced(solver.fingerprint, _version(*functions))]
        elif built_in_name(solver) != solver.name:  # a variant of a built-in one
            variant = built_in_method(solver), solver.retries, solver.float64
            traced["method"] = [_Traced(Fingerprint.of(variant))]
        if experiment.measure is not None:
            traced["measure"] = [_Traced(experiment.measure.fingerprint)]
        return cls(experiment, traced)

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """For each setting: hashes of the operations and of the floats, and what traced them."""
        texts = {}
        for name, pieces in self._traced.items():
            operations = Fingerprint.of([(one.operations, version) for one, version in pieces])
            texts[name] = f"{operations.exact} {digest(self._floats(name))} {_tracer()}"
        return texts

    @cached_property
    def stamp(self) -> Stamp:
        bits = {name: last_bits(self._floats(name), self._dtype(name)) for name in self._traced}
        return Stamp(self.fingerprints, bits)

    @property
    def has_callback(self) -> bool:
        """Whether any of it calls code that cannot be read."""
        return any(one.unread for pieces in self._traced.values() for one, _ in pieces)

    @property
    def unversioned(self) -> list[str]:
        """The settings for whose code nothing can vouch, whatever `compared` says of them."""
        return [
            name
            for name, pieces in self._traced.items()
            if any(one.unread and version is None for one, version in pieces)
        ]

    @property
    def doubt(self) -> str:
        """Why the first of the `unversioned` cannot be taken for unchanged, and the remedy."""
        name = self.unversioned[0]
        cause = f"{name} calls code that cannot be read, such as a callback, and may have changed"
        if name not in _VERSIONED:
            return cause
        return (
            f"{cause} (to reuse trials, give {_VERSIONED[name]} an attribute `version`, a string "
            "or an integer that you change with that code)"
        )

    def compared(self, stored: Stamp) -> dict[str, bool | None]:
        """For each setting, whether all that can be read of its code is as it was.

        It is None where that cannot be told, since other versions took the stored fingerprint.
        """
        return {name: self._is_same(name, stored) for name in self._traced}

    def _is_same(self, name: str, stored: Stamp) -> bool | None:
        there = _TEXT.fullmatch(stored.fingerprints.get(name, ""))
        if there is None:
            return None
        operations, floats, tracer = self.fingerprints[name].split(" ", 2)
        if there["operations"] == operations:
            if there["floats"] == floats:
                return True
            most = _most_moved(self._experiment) if name == "sets" else math.inf
            bits = stored.last_bits.get(name, "")
            if differ_by_rounding(
                self._floats(name), self._dtype(name), there["floats"], bits, most
            ):
                return True
        return False if there["tracer"] == tracer else None

    def _floats(self, name: str) -> list[np.ndarray]:
        return [array for piece in self._traced[name] for array in piece.fingerprint.floats]

    def _dtype(self, name: str) -> str:
        return "float32" if name == "ensemble" else self._experiment.dtype


def _tracer() -> str:
    """Other versions may trace the same code differently."""
    return f"jax-{jax.__version__} qeclipse_jax-{__version__}"


def _version(*written: Any) -> str | None:
    """What the authors of these functions or objects call their versions."""
    given = [getattr(one, "version", None) for one in written]
    versions = [version for version in given if isinstance(version, str | int)]
    return repr(versions) if versions else None


def _traced_sets(family: Family) -> Iterator[_Traced]:
    """The classes at every σ, which stand for the function that gave them."""
    yield _Traced(Fingerprint.of([len(pieces_of(one)) for one in family.sets]))
    for piece in family.pieces:
        if isinstance(piece, LiftedSet):
            yield _Traced(Fingerprint.of(_kind_and_fields(piece)))
        else:
            _, trace = trace_of_set(piece, batch_axes=1)
            yield _Traced(Fingerprint.of(jax.tree.leaves(piece), trace), _version(piece))


def _kind_and_fields(piece: Any) -> list[Any]:
    """Of a built-in set. They do not depend on the version of JAX, as its pytree's text does."""
    values = [getattr(piece, field.name) for field in fields(piece)]
    nested = [_kind_and_fields(one) if isinstance(one, LiftedSet) else one for one in values]
    return [type(piece).__name__, *nested]


def _most_moved(experiment: Experiment) -> float:
    """Far from the origin, even a number's last bits can decide whether two classes touch."""
    from scipy.spatial.distance import cdist  # for which the default sweep should not wait

    family = experiment.classes
    assert isinstance(family, Family)
    centers = np.stack([_centers(piece) for piece in family.pieces], axis=1)
    ends = np.cumsum([len(pieces_of(one)) for one in family.sets])
    distance = min(
        float(cdist(at_sigma[start:stop], at_sigma[stop:]).min())  # from a class to the later ones
        for at_sigma in centers
        for start, stop in pairwise([0, *ends[:-1]])
    )
    return min(_OF_DISTANCE * distance, _OF_DELTA * min(experiment.delta))


def _centers(piece: Any) -> np.ndarray:
    """Over σ. That of a built-in set is the mean of its positions, which compiles nothing."""
    if isinstance(piece, LiftedSet):
        uncut = piece.uncut
        positions = np.stack([getattr(uncut, name) for name in uncut.POSITIONS], axis=1)
        return positions.reshape(len(positions), -1, positions.shape[-1]).mean(axis=1)
    with jax.enable_x64(True):
        return np.asarray(jax.vmap(lambda one: jnp.asarray(one.center))(piece), float)
