"""An experiment as a file holds it. A sweep's result, its parts and its folder all have a copy.

The *settings* are plain values that determine the results, and are stored as JSON. A user's code
cannot be stored, so a name or a fingerprint stands for it. The number of trials is not among the
settings: it only says how far the one sequence of trials has been run.
"""

import json
from typing import Any, TypeAlias

import xarray as xr

from ...balls.line import BallsOnALine
from ...quantisers import Uniform
from ...quantisers.naming import to_text
from ...random import draws
from ...solvers import Solver
from ...solvers.builtin import built_in_name, choose_solver
from ..experiment import Experiment
from ..trials.families import Family
from ..trials.simplex import BallsOnSimplex

Settings: TypeAlias = dict[str, Any]

_ALWAYS_STORED = (
    *("n", "m", "sigma", "radii", "delta", "seed", "method", "tol", "max_steps", "dtype"),
    *("sampler", "keep", "eclipse", "effort", "sets", "drawing_scheme"),
)
# The settings that each later format version added. One that has the value given here is left out,
# so that a file takes the earliest version that can hold it.
_ADDED_IN: dict[int, Settings] = {
    2: {"ensemble": "gaussian", "direction": "random", "bits": None, "dither": True},
    3: {"quantiser": None, "measure": None, "classes": None, "noise": 0.0},
    4: {"kind": "sweep"},
}
_USUAL = {name: value for added in _ADDED_IN.values() for name, value in added.items()}
_OWN_SOLVER = "own:"  # before the name of a user's solver, which format version 3 added
_MOST_SHOWN = 12  # values of one setting, in a message
_MOST_CHARACTERS = 120  # likewise


def settings_for(experiment: Experiment) -> Settings:
    settings: Settings = {
        "kind": experiment.kind,
        "n": experiment.n,
        "m": experiment.m,
        "sigma": experiment.sigma,
        "delta": experiment.delta,
        "seed": experiment.seed,
        "method": _solver_text(experiment.solver),
        "tol": experiment.tol,
        "max_steps": experiment.max_steps,
        "dtype": experiment.dtype,
        "ensemble": str(experiment.ensemble),
        "dither": experiment.dither,
        "noise": experiment.noise,
        "sampler": experiment.sampler,
        "keep": experiment.keep,
        "eclipse": experiment.effort is not None,
        "effort": 1.0 if experiment.effort is None else experiment.effort,
        "drawing_scheme": draws.SCHEME,
    }
    classes = experiment.classes
    if isinstance(classes, BallsOnALine):
        settings |= {"radii": classes.radii, "direction": classes.direction, "sets": None}
    elif isinstance(classes, BallsOnSimplex):
        settings |= {"radii": (classes.radius, classes.radius), "sets": None}
    else:
        settings |= {"radii": (), "sets": classes.fingerprint}
    if not classes.is_convex_pair:
        settings["classes"] = classes.count
    if type(experiment.quantiser) is Uniform:
        settings["bits"] = experiment.quantiser.bits
    else:
        settings["quantiser"] = to_text(experiment.quantiser)
    if experiment.measure is not None:
        names = ",".join(experiment.measure.names)
        settings["measure"] = f"{names}:{experiment.measure.fingerprint}"
    return _USUAL | settings


def _solver_text(solver: Solver) -> str:
    """A user's solver is marked, so that no name can pass for a built-in one."""
    is_built_in = built_in_name(solver) == solver.name
    return solver.name if is_built_in else _OWN_SOLVER + solver.name


def accepted_settings(experiment: Experiment) -> list[Settings]:
    """The experiment's settings, and then any other way in which a release has stored them."""
    settings = settings_for(experiment)
    classes = experiment.classes
    rankless = rankless_settings(experiment)
    if rankless is not None:
        return [settings, rankless]
    if not isinstance(classes, Family) or not classes.short_fingerprint_suffices():
        return [settings]
    # Release 0.1.0 had a shorter fingerprint, and called the fastest solver of any sets "dual".
    released = settings | {"sets": classes.short_fingerprint}
    if experiment.solver == choose_solver("auto", classes.kinds):
        return [settings, released, released | {"method": "dual"}]
    return [settings, released]


def rankless_settings(experiment: Experiment) -> Settings | None:
    """The settings as release 0.2.0 stored them, if that left out the rank of a `LowRankBall`."""
    classes = experiment.classes
    if not isinstance(classes, Family) or not classes.is_convex_pair:
        return None
    if classes.rankless_fingerprint == classes.fingerprint:
        return None
    return settings_for(experiment) | {"sets": classes.rankless_fingerprint}


def measure_names(settings: Settings) -> list[str]:
    if settings["measure"] is None:
        return []
    names, _fingerprint = settings["measure"].split(":")
    return names.split(",")


def version_for(settings: Settings) -> int:
    """The earliest format version that can hold a sweep with these settings."""
    versions = [1]
    for version, added in _ADDED_IN.items():
        if any(settings[name] != usual for name, usual in added.items()):
            versions.append(version)
    if settings["method"].startswith(_OWN_SOLVER):
        versions.append(3)
    return max(versions)


def to_json(settings: Settings) -> str:
    unusual = [name for name, usual in _USUAL.items() if settings[name] != usual]
    return json.dumps({name: settings[name] for name in (*_ALWAYS_STORED, *unusual)})


def from_json(text: str) -> Settings:
    stored = json.loads(text)
    unknown = stored.keys() - {*_ALWAYS_STORED, *_USUAL}
    if unknown:
        raise ValueError(f"this sweep has the setting {min(unknown)!r}; upgrade qeclipse_jax")
    missing = _ALWAYS_STORED - stored.keys()
    if missing:
        raise ValueError(f"this sweep has lost the setting {min(missing)!r}")
    settings = _USUAL | stored
    return {name: tuple(x) if isinstance(x, list) else x for name, x in settings.items()}


def settings_of(ds: xr.Dataset) -> Settings:
    if "settings" not in ds.attrs:
        raise ValueError("this dataset is not a sweep, or has lost its attributes")
    return from_json(ds.attrs["settings"])


def differences(there: Settings, here: Settings) -> list[str]:
    """In words, each setting in which a folder's sweep differs from the one that was asked for."""
    return [
        f"{name} is {_shown(there[name])} there and {_shown(here[name])} here"
        for name in (*_ALWAYS_STORED, *_USUAL)
        if there[name] != here[name]
    ]


def _shown(value: Any) -> str:
    if not isinstance(value, tuple):
        text = str(value)
        return text if len(text) <= _MOST_CHARACTERS else f"{text[:60]}...{text[-40:]}"
    items = [f"{item:.12g}" for item in value]
    if len(items) > _MOST_SHOWN:
        return f"{','.join(items[:3])},...,{items[-1]} ({len(items)} values)"
    return ",".join(items)
