"""`qeclipse size`."""

import math
from dataclasses import asdict
from json import dumps
from typing import Annotated, Any

import typer

from .._core.checks import check_count, check_radii
from .options import Device, Dimension, Effort, Json, Radii, Seed, numbers
from .runtime import prepare_jax
from .tables import print_table


def size(
    sigma: Annotated[float, typer.Option(help="Distance between the balls.")],
    n: Dimension = 256,
    radii: Radii = "1,1",
    delta: Annotated[float, typer.Option(help="Resolution; 0 for no quantiser.")] = 1.0,
    eta: Annotated[float, typer.Option(help="Probability of failure that you accept.")] = 0.05,
    eclipse: Annotated[
        bool, typer.Option("--eclipse", help="Simulate the true eclipse, not tau > delta.")
    ] = False,
    confidence: Annotated[float, typer.Option(help="Of the simulated answer.")] = 0.95,
    trials: Annotated[int | None, typer.Option(help="About 30/eta unless given.")] = None,
    max_m: Annotated[int, typer.Option(help="Most rows to simulate.")] = 4096,
    effort: Effort = 1.0,
    seed: Seed = 0,
    device: Device = "auto",
    json: Json = False,
) -> None:
    """How many rows keep two balls apart? By simulation, beside the theory."""
    pair = tuple(numbers("--radii", radii))
    check_radii(pair)
    prepare_jax()
    from ..studies import sizing
    from ..studies.subject import Subject
    from ..trials.settings import MAX_REDUCED_N

    balls = {"n": check_count("n", n, most=MAX_REDUCED_N), "sigma": sigma, "radii": pair}
    answers = _theory(balls, delta, eta)
    try:
        simulated = asdict(
            sizing.measurements_for(
                Subject.of_balls(n, sigma + sum(pair), pair),
                delta=delta,
                eta=eta,
                eclipse=eclipse,
                confidence=confidence,
                trials=trials,
                max_m=max_m,
                effort=effort,
                progress=True,
                seed=seed,
                dtype="float32",
                device=device,
            )
        )
    except sizing.TooRare as refusal:
        simulated = {"m": None, "estimate": None, "message": str(refusal)}
    event = "p_0" if delta == 0 else "p_delta" if eclipse else "P[tau > delta]"
    promise = f"{event} >= {1 - eta:.12g}, at confidence {confidence:g}"
    answers = {"simulated": simulated | {"guarantee": simulated["m"] and promise}, **answers}
    if json:
        print(dumps({**balls, "delta": delta, "eta": eta, "eclipse": eclipse, **answers}, indent=2))
    else:
        print(f"n = {n:,}, sigma = {sigma:g}, radii = {radii}, delta = {delta:g}, eta = {eta:g}\n")
        _report(answers)


def _theory(balls: dict[str, Any], delta: float, eta: float) -> dict[str, dict[str, Any]]:
    from .. import theory

    width, linear = theory.cone_width(**balls), f"p_0 >= {1 - eta:.12g}, without a quantiser"
    critical = float(theory.critical_measurements(**balls, delta=delta))
    proposition = math.inf
    if delta > 0 and width > 0:
        proposition = theory.proposition_measurements(**balls, delta=delta, eta=eta)
    return {
        "linear": {"m": int(theory.linear_measurements(**balls, eta=eta)), "guarantee": linear},
        "gordon": {"m": int(theory.gordon_measurements(width=width, eta=eta)), "guarantee": linear},
        "critical": {
            "m": critical if math.isfinite(critical) else None,
            "guarantee": None,
            "in_range": bool(theory.critical_applies(**balls, delta=delta)),
        },
        "proposition": {
            "m": int(proposition) if math.isfinite(proposition) else None,
            "guarantee": None,
            "constant": 1.0,
        },
    }


def _report(answers: dict[str, dict[str, Any]]) -> None:
    simulated = answers["simulated"]
    outside = "" if answers["critical"]["in_range"] else ", and is out of its range here"
    lines = {
        "simulated": ("simulated", simulated["message"]),
        "linear": ("exact linear", ""),
        "gordon": ("Gordon", ""),
        "critical": ("m*", f"it predicts where P[tau > delta] is 1/2{outside}"),
        "proposition": ("Proposition 1", "its constant is unknown, and taken as 1"),
    }
    rows = []
    for key, (name, caveat) in lines.items():
        m, promise = answers[key]["m"], answers[key]["guarantee"]
        shown = "-" if m is None else f"{m:,}" if isinstance(m, int) else f"{m:,.1f}"
        shown = f"{m:.2e}" if m and m >= 1e12 else shown
        rows.append([name, shown, f"yes: {promise}" if promise else f"no: {caveat}"])
    print_table(["", "m", "a guarantee?"], rows, left=(0, 2))
    if simulated["estimate"]:
        print(
            f"\nThe point estimate is m = {simulated['estimate']:,}, from {simulated['trials']:,} "
            f"trials. Unresolved trials, which count against m: {simulated['unresolved']:,}."
        )
