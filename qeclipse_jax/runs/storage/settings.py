"""An experiment as the settings that a file holds, and how the settings of two runs compare."""

from typing import Any

from ...balls.line import BallsOnALine
from ...io.settings import NAMES, Settings
from ...sensors.quantisers import Uniform
from ...sensors.quantisers.naming import to_text
from ...sensors.random import draws
from ...solvers.builtin import stored_name
from ...trials.experiment import Experiment
from ...trials.simplex import BallsOnSimplex
from .code import OwnCode

_MOST_SHOWN = 12  # values of one setting, in a message
_MOST_CHARACTERS = 120  # likewise


def settings_for(experiment: Experiment, code: OwnCode) -> Settings:
    settings: Settings = {
        "kind": experiment.kind,
        "n": experiment.n,
        "m": experiment.m,
        "sigma": experiment.sigma,
        "delta": experiment.delta,
        "seed": experiment.seed,
        "method": stored_name(experiment.solver),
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
        "fingerprints": code.fingerprints,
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


def differences(there: Settings, here: Settings) -> list[str]:
    """In words, how stored settings differ from those asked for. `OwnCode` compares the code."""
    return [
        f"{name} is {_shown(there[name])} there and {_shown(here[name])} here"
        for name in NAMES
        if name != "fingerprints" and there[name] != here[name]
    ]


def _shown(value: Any) -> str:
    if not isinstance(value, tuple):
        text = str(value)
        return text if len(text) <= _MOST_CHARACTERS else f"{text[:60]}...{text[-40:]}"
    items = [f"{item:.12g}" for item in value]
    if len(items) > _MOST_SHOWN:
        return f"{','.join(items[:3])},...,{items[-1]} ({len(items)} values)"
    return ",".join(items)
