"""The package's public calls and flags, each as a list of (name, kind, default)."""

import dataclasses
import inspect

import typer

import qeclipse_jax as qe
from qeclipse_jax.cli.main import app


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, None if p.default is p.empty else repr(p.default)] for p in found]


def still_serves(now, released):
    """Whether a call takes all that it did. A parameter that was required may gain a default."""
    required = [name for name, _, default in released if default is None]
    now = [[name, kind, None if name in required else default] for name, kind, default in now]
    by_position = [p for p in released if p[1] in ("POSITIONAL_OR_KEYWORD", "argument")]
    return all(p in now for p in released) and now[: len(by_position)] == by_position


def interface(*results):
    """`results` are examples of the classes that calls return."""
    public = {name: getattr(qe, name) for name in qe.__all__ if name != "ConvexSet"}
    for module in (qe.plots, qe.theory):
        public |= {
            f"{module.__name__[13:]}.{name}": getattr(module, name) for name in module.__all__
        }
    public.pop("Reason")
    calls = {name: parameters(x) for name, x in public.items() if callable(x)}
    for kind in [qe.Embedding, *map(type, results)]:
        methods = {name: x for name, x in vars(kind).items() if inspect.isfunction(x)}
        calls |= {f"{kind.__name__}.{k}": parameters(x) for k, x in methods.items() if k[0] != "_"}
        calls[f"{kind.__name__} fields"] = [
            [f.name, "FIELD", None] for f in dataclasses.fields(kind)
        ]
    calls["Reason"] = [[reason.name, "MEMBER", reason.value] for reason in qe.Reason]
    for name, command in typer.main.get_command(app).commands.items():
        flags = [[p.opts[0], p.param_type_name, str(p.default)] for p in command.params]
        calls[f"qeclipse {name}"] = flags
    return calls
