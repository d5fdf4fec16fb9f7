"""`qeclipse size`."""

import math
from dataclasses import asdict
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._core.checks import check_count, check_positive, check_radii, warn_ignored
from ..ensembles import Gaussian, named
from ..experiments.trials.balls import checked_direction
from ..quantisers.converter import checked_bits
from .options import (
    Bits,
    Device,
    Dimension,
    Direction,
    Dither,
    Effort,
    Ensemble,
    Format,
    Json,
    Radii,
    Seed,
    law,
    line,
    numbers,
)
from .runtime import prepare_jax
from .tables import print_table

if TYPE_CHECKING:
    from ..experiments.sizing import bits as search
    from ..experiments.subject import Sensor


def size(
    context: typer.Context,
    sigma: Annotated[float, typer.Option(help="Distance between the balls.")],
    n: Dimension = 256,
    radii: Radii = "1,1",
    delta: Annotated[float, typer.Option(help="Resolution; 0 for no quantiser.")] = 1.0,
    eta: Annotated[float, typer.Option(help="Probability of failure that you accept.")] = 0.05,
    eclipse: Annotated[
        bool, typer.Option("--eclipse", help="Simulate the true eclipse, not tau > delta.")
    ] = False,
    ensemble: Ensemble = "gaussian",
    direction: Direction = "random",
    bits: Bits = None,
    dither: Dither = True,
    min_bits: Annotated[
        bool, typer.Option("--min-bits", help="Search delta and bits for the least m x bits.")
    ] = False,
    out: Annotated[Path, typer.Option(help="Folder for the figure of --min-bits.")] = Path(),
    format: Format = "png",
    confidence: Annotated[float, typer.Option(help="Of the simulated answer.")] = 0.95,
    trials: Annotated[int | None, typer.Option(help="About 30/eta unless given.")] = None,
    accept_estimate: Annotated[
        bool,
        typer.Option("--accept-estimate", help="For a tiny eta: fewer rows, with no confidence."),
    ] = False,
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
    from ..experiments.confidence import APPROXIMATE, ESTIMATE, Goal, Test, TooRare
    from ..experiments.sizing.measurements import measurements_for
    from ..experiments.subject import Run, Sensor, Subject
    from ..experiments.trials.settings import MAX_REDUCED_N

    check_positive("sigma", sigma)
    balls = {"n": check_count("n", n, most=MAX_REDUCED_N), "sigma": sigma, "radii": pair}
    for name in ("delta", "bits") if min_bits else ():
        if _is_given(context, name):
            raise ValueError(f"--min-bits chooses {name} itself, so it cannot go with --{name}")
    if min_bits and accept_estimate:
        warn_ignored("--accept-estimate", "--min-bits uses plain trials only")
    for name in () if min_bits else ("out", "format"):
        if _is_given(context, name):
            warn_ignored(f"--{name}", "only --min-bits draws a figure")
    width = 1 if min_bits else checked_bits("bits", bits)
    sensor = Sensor.of(named(law(ensemble)), width, dither, eclipse, effort)
    along = checked_direction("direction", line(direction))
    if along != "random" and sensor.ensemble.rotation_invariant:
        warn_ignored("--direction", f"{ensemble} rows treat every direction alike")
    subject = Subject.of_balls(n, sigma + sum(pair), pair, sensor, along)
    run, eclipse = Run.of(seed, "float32", device, True), sensor.effort is not None
    asked = {**balls, "eta": eta, "ensemble": ensemble, "direction": along, "dither": dither}
    heading = f"n = {n:,}, sigma = {sigma:g}, radii = {radii}, eta = {eta:g}, {ensemble} rows"
    if min_bits:
        from ..experiments.sizing.bits import bits_for

        out.mkdir(parents=True, exist_ok=True)
        found = bits_for(subject, max_m, Test.of(eta, confidence, trials), run)
        _report_bits(found, asked if json else heading, out / f"min_bits.{format}")
        return

    answers = _theory(balls, delta, eta, sensor)
    try:
        goal = Goal.of(eta, confidence, trials, accept_estimate)
        simulated = asdict(measurements_for(subject, delta, max_m, goal, run))
    except TooRare as refusal:
        simulated = {"m": None, "estimate": None, "message": str(refusal)}
    event = "p_0" if delta == 0 else "p_delta" if eclipse else "P[tau > delta]"
    promise = f"{event} >= {1 - eta:.15g}, at confidence {confidence:g}"
    if simulated.get("kind") == APPROXIMATE:
        promise += " (approximate: from importance sampling)"
    guaranteed = simulated["m"] and simulated["kind"] != ESTIMATE
    answers = {"simulated": simulated | {"guarantee": promise if guaranteed else None}, **answers}
    if json:
        asked |= {"delta": delta, "bits": bits, "eclipse": eclipse}
        print(dumps(asked | answers, indent=2))
    else:
        print(f"{heading}, delta = {delta:g}" + f", {bits}-bit codes" * bool(bits) + "\n")
        _report(answers)


def _is_given(context: typer.Context, name: str) -> bool:
    return getattr(context.get_parameter_source(name), "name", "") == "COMMANDLINE"


def _report_bits(found: "search.Bits", asked: dict[str, Any] | str, figure: Path) -> None:
    """As JSON, or under a heading."""
    from ..plots import canvas, trade_off

    if isinstance(asked, dict):
        table = found.table.astype(object).where(found.table.notna(), None).to_dict("records")
        print(dumps(asked | vars(found) | {"table": table, "figure": str(figure)}, indent=2))
    else:
        best = found.best_by_width().itertuples(index=False)
        rows = [[str(bits), f"{delta:g}", f"{m:,}", f"{total:,}"] for bits, delta, m, total in best]
        print(f"{asked}\n\nThe best delta for each width, estimated from pilot trials:")
        print_table(["bits", "delta", "m", "m x bits"], rows)
        print(f"\nOn {found.trials:,} fresh trials: {found.message}.\nThe figure is {figure}.")
    canvas.save(partial(trade_off, found), figure)


def _theory(balls: dict[str, Any], delta: float, eta: float, sensor: "Sensor") -> dict[str, Any]:
    """What does not hold for this sensor has no m, and says why under `left_out`."""
    from .. import theory

    width, linear = theory.cone_width(**balls), f"p_0 >= {1 - eta:.15g}, without a quantiser"
    critical = float(theory.critical_measurements(**balls, delta=delta))
    proposition = math.inf
    if delta > 0 and width > 0:
        proposition = theory.proposition_measurements(**balls, delta=delta, eta=eta)
    answers: dict[str, Any] = {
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
    # The linear problem sees only the null space, which is uniform under any invariant law.
    reasons = (
        (list(answers), sensor.ensemble.rotation_invariant, "a rotation-invariant matrix"),
        (["critical", "proposition"], sensor.ensemble == Gaussian(), "a Gaussian matrix"),
        (["critical", "proposition"], sensor.bits is None, "an unbounded range"),
        (["proposition"], sensor.dither, "a dither"),
    )
    for names, holds, need in reasons:
        if not holds:
            blank = {"m": None, "guarantee": None, "left_out": f"it assumes {need}"}
            answers |= dict.fromkeys(names, blank)
    return answers


def _report(answers: dict[str, dict[str, Any]]) -> None:
    simulated = answers["simulated"]
    outside = "" if answers["critical"].get("in_range") else ", and is out of its range here"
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
        caveat = answers[key].get("left_out", caveat)
        shown = "-" if m is None else f"{m:,}" if isinstance(m, int) else f"{m:,.1f}"
        shown = f"{m:.2e}" if m and m >= 1e12 else shown
        rows.append([name, shown, f"yes: {promise}" if promise else f"no: {caveat}"])
    print_table(["", "m", "a guarantee?"], rows, left=(0, 2))
    if simulated["m"] and not simulated["estimate"]:
        print(f"\n{simulated['message']}.")
    if simulated["estimate"]:
        print(
            f"\nThe point estimate is m = {simulated['estimate']:,}, from {simulated['trials']:,} "
            f"trials. Unresolved trials, which count against m: {simulated['unresolved']:,}."
        )
