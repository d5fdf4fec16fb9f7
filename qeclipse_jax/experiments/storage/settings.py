"""An experiment as the settings that a file holds, and how the settings of two runs compare."""

from typing import Any

from ..._jax.fingerprints import Fingerprint, same_code
from ...balls.line import BallsOnALine
from ...io.settings import NAMES, Settings
from ...quantisers import Uniform
from ...quantisers.naming import to_text
from ...random import draws
from ...solvers import Solver
from ...solvers.builtin import built_in_method, built_in_name
from ..experiment import Experiment
from ..trials.families import Family
from ..trials.simplex import BallsOnSimplex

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
        "measure": ",".join(experiment.measure_names) or None,
        "fingerprints": _fingerprints(experiment),
    }
    classes = experiment.classes
    settings["classes"] = None if classes.is_convex_pair else classes.count
    if isinstance(classes, BallsOnALine):
        settings |= {"radii": classes.radii, "direction": classes.direction, "sets": None}
    elif isinstance(classes, BallsOnSimplex):
        settings |= {"radii": (classes.radius,) * 2, "direction": "random", "sets": None}
    else:
        settings |= {"radii": (), "direction": "random", "sets": classes.name}
    if type(experiment.quantiser) is Uniform:
        return settings | {"bits": experiment.quantiser.bits, "quantiser": None}
    return settings | {"bits": None, "quantiser": to_text(experiment.quantiser)}


def _solver_text(solver: Solver) -> str:
    """A user's solver is marked, so that no name can pass for a built-in one."""
    is_built_in = built_in_name(solver) == solver.name
    return solver.name if is_built_in else f"own:{solver.name}"


def _fingerprints(experiment: Experiment) -> dict[str, str]:
    """For each setting that stands for a user's code. A quantiser's is stored in full instead."""
    dtype = experiment.dtype
    texts = {}
    if type(experiment.classes) is Family:
        texts["sets"] = experiment.classes.fingerprint.text(dtype)
    if experiment.ensemble_fingerprint is not None:
        texts["ensemble"] = experiment.ensemble_fingerprint.text("float32")
    solver = experiment.solver
    if solver.fingerprint is not None:
        texts["method"] = solver.fingerprint.text(dtype)
    elif built_in_name(solver) != solver.name:  # a variant of a built-in one
        variant = built_in_method(solver), solver.retries, solver.float64
        texts["method"] = Fingerprint.of(variant).text(dtype)
    if experiment.measure is not None:
        texts["measure"] = experiment.measure.fingerprint.text(dtype)
    return texts


def differences(there: Settings, here: Settings) -> list[str]:
    """In words, each way in which stored settings surely differ from those that were asked for."""
    found = [
        f"{name} is {_shown(there[name])} there and {_shown(here[name])} here"
        for name in NAMES
        if name != "fingerprints" and there[name] != here[name]
    ]
    if found:  # another grid or dtype gives even the same code another fingerprint
        return found
    return [
        f"{name} ({here[name]}) computes something else now"
        for name, is_same in compared_code(there, here).items()
        if is_same is False
    ]


def compared_code(there: Settings, here: Settings) -> dict[str, bool | None]:
    """`same_code` for each piece of a user's code that is given `here`."""
    return {
        name: same_code(there["fingerprints"].get(name, ""), text)
        for name, text in here["fingerprints"].items()
    }


def _shown(value: Any) -> str:
    if not isinstance(value, tuple):
        text = str(value)
        return text if len(text) <= _MOST_CHARACTERS else f"{text[:60]}...{text[-40:]}"
    items = [f"{item:.12g}" for item in value]
    if len(items) > _MOST_SHOWN:
        return f"{','.join(items[:3])},...,{items[-1]} ({len(items)} values)"
    return ",".join(items)
