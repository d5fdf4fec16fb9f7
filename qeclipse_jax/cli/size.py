"""`qeclipse size`: the rows that balls need, by simulation and by the theory."""

import math
from dataclasses import asdict
from functools import partial
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._core.checks import check_count, check_positive, check_radii, warn_ignored
from ..balls.line import BallsOnALine, checked_direction
from ..sensors.ensembles import Gaussian
from ..trials.limits import MAX_REDUCED_N
from .options import (
    Bits,
    ClassCount,
    Device,
    Dimension,
    Direction,
    Dither,
    Effort,
    EnsembleOption,
    Format,
    Json,
    Noise,
    OverwriteFigure,
    QuantiserOption,
    Radii,
    Seed,
    SetsOption,
    is_given,
    load_sets,
    parse_direction,
    parse_ensemble,
    parse_list,
)
from .runtime import prepare_jax
from .streams import print_table

if TYPE_CHECKING:
    from ..studies.simulator import Simulator
    from ..studies.sizing import bits as bit_sizing
    from ..studies.sizing.requirement import Requirement

# One line of the table, as the JSON has it: an `m`, its `guarantee` or None, and other details.
Answer = dict[str, Any]
_PASSED_ON = ("eclipse", "quantiser", "dither", "noise", "effort", "seed", "device")
_FORMULAS = ("linear", "gordon", "critical", "proposition")


def size(
    context: typer.Context,
    sigma: Annotated[float, typer.Option(help="Distance between the balls.")],
    n: Dimension = 256,
    radii: Radii = "1,1",
    classes: ClassCount = 2,
    sets: SetsOption = None,
    delta: Annotated[float, typer.Option(help="Resolution; 0 for no quantiser.")] = 1.0,
    eta: Annotated[float, typer.Option(help="Probability of failure that you accept.")] = 0.05,
    eclipse: Annotated[
        bool, typer.Option("--eclipse", help="Simulate the true eclipse, not tau > delta.")
    ] = False,
    ensemble: EnsembleOption = "gaussian",
    direction: Direction = "random",
    bits: Bits = None,
    quantiser: QuantiserOption = None,
    dither: Dither = True,
    noise: Noise = 0.0,
    min_bits: Annotated[
        bool, typer.Option("--min-bits", help="Search delta and bits for the least m x bits.")
    ] = False,
    out: Annotated[Path, typer.Option(help="Folder for the figure of --min-bits.")] = Path(),
    overwrite: OverwriteFigure = False,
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
    """How many rows keep two classes, or more, apart? By simulation, beside the theory."""
    radius_pair = tuple(parse_list("--radii", radii))
    check_radii(radius_pair)
    prepare_jax()
    from ..studies.simulator import Simulator
    from ..studies.sizing.requirement import Requirement
    from ..trials.describe import on_simplex
    from ..trials.families import Family

    check_positive("sigma", sigma)
    check_count("n", n, most=MAX_REDUCED_N)
    _check_flags_fit(context, min_bits, accept_estimate)
    line = checked_direction("direction", parse_direction(direction), n)
    sensor: Any = {name: context.params[name] for name in _PASSED_ON}
    sensor["ensemble"] = parse_ensemble(ensemble)
    sensor["bits"] = 1 if min_bits else bits  # the search starts from any finite range
    if sets is None:
        placed = on_simplex(BallsOnALine(n, (sigma,), radius_pair, line), classes)
        simulator = Simulator.of(placed, sensor)
    else:
        simulator = Simulator.of(Family.of(load_sets(context, sets), [sigma], "float64"), sensor)
    if line != "random" and simulator.experiment.ensemble.rotation_invariant:
        warn_ignored("--direction", f"{ensemble} rows treat every direction alike")
    requirement = Requirement.checked(eta, confidence, trials, accept_estimate)

    n = simulator.experiment.n
    classes = simulator.experiment.classes.count
    balls = {"n": n, "sigma": sigma, "radii": radius_pair}
    settings = {**balls, "eta": eta, "ensemble": ensemble, "direction": line, "dither": dither}
    shapes = f"radii = {radii}"
    if sets is not None:
        settings |= {"sets": sets, "radii": None, "direction": None}
        shapes = f"sets = {sets}"
    heading = f"n = {n:,}, sigma = {sigma:g}, {shapes}, eta = {eta:g}, {ensemble} rows"
    settings |= {"classes": classes, "noise": noise}
    if classes > 2:
        heading += f", {classes:,} classes"
    if noise > 0:
        heading += f", noise = {noise:g}"
    if min_bits:
        from ..io.overwriting import FIGURE, check_replaceable
        from ..plots import canvas, trade_off
        from ..studies.sizing.bits import bits_for

        out.mkdir(parents=True, exist_ok=True)
        figure = out / f"min_bits.{format}"
        # Only the new figure can show whether an earlier one of ours would be changed.
        check_replaceable(figure, FIGURE, overwrite=True)
        found = bits_for(simulator, max_m, requirement)
        if json:
            _print_bits_as_json(found, settings, figure)
        else:
            _print_bits(found, heading, figure)
        canvas.save(partial(trade_off, found), figure, overwrite=overwrite)
        return

    # The formulas come first, since they refuse a bad value at once.
    if sets is None:
        by_theory = _by_theory(simulator, balls, delta, eta)
    else:
        by_theory = {name: _left_out("balls") for name in _FORMULAS}
    answers = {"simulated": _by_simulation(simulator, delta, max_m, requirement), **by_theory}
    if json:
        settings |= {"delta": delta, "bits": bits, "quantiser": quantiser}
        settings["eclipse"] = simulator.asks_true_eclipse
        print(dumps(settings | answers, indent=2))
    else:
        heading += f", delta = {delta:g}"
        if bits is not None:
            heading += f", {bits}-bit codes"
        elif quantiser is not None:
            heading += f", quantiser {quantiser}"
        print(f"{heading}\n")
        _print_answers(answers, simulator)


def _margin_event(simulator: "Simulator") -> str:
    return "P[tau > delta + 2 noise]" if simulator.experiment.noise > 0 else "P[tau > delta]"


def _check_flags_fit(context: typer.Context, min_bits: bool, accept_estimate: bool) -> None:
    """Refuse the flags that contradict --min-bits, and warn of those that would be ignored."""
    if not min_bits:
        for name in ("out", "overwrite", "format"):
            if is_given(context, name):
                warn_ignored(f"--{name}", "only --min-bits draws a figure")
        return
    for name in ("delta", "bits", "quantiser"):
        if is_given(context, name):
            raise ValueError(f"--min-bits chooses {name} itself, so it cannot go with --{name}")
    if accept_estimate:
        warn_ignored("--accept-estimate", "--min-bits uses plain trials only")


def _by_simulation(
    simulator: "Simulator", delta: float, max_m: int, requirement: "Requirement"
) -> Answer:
    from ..runs.confidence import APPROXIMATE, ESTIMATE, TooRare
    from ..studies.sizing.measurements import measurements_for

    try:
        found = measurements_for(simulator, delta, max_m, requirement)
    except TooRare as refusal:  # the theory's answers are still worth printing
        return {"m": None, "estimate": None, "message": str(refusal), "guarantee": None}
    if found.m is None or found.kind == ESTIMATE:
        return asdict(found) | {"guarantee": None}

    if simulator.failing_margin(delta) == 0:
        event = "p_0"
    elif simulator.for_resolution(delta).asks_true_eclipse:
        event = "p_delta"
    else:
        event = _margin_event(simulator)
    guarantee = f"{event} >= {1 - requirement.eta:.15g}, at confidence {requirement.confidence:g}"
    if found.kind == APPROXIMATE:
        guarantee += " (approximate: from importance sampling)"
    return asdict(found) | {"guarantee": guarantee}


def _by_theory(
    simulator: "Simulator", balls: dict[str, Any], delta: float, eta: float
) -> dict[str, Answer]:
    """A formula that does not hold for this sensor has no m, and says why under `left_out`."""
    from .. import theory

    experiment = simulator.experiment
    pairs = math.comb(experiment.classes.count, 2)
    check_positive("delta", delta, or_zero=True)
    failing_margin = simulator.failing_margin(delta)

    width = theory.cone_width(**balls)
    # Some pair fails with at most the sum of the pairs' chances.
    linear = int(theory.linear_measurements(**balls, eta=eta / pairs))
    gordon = int(theory.gordon_measurements(width=width, eta=eta / pairs))
    critical = float(theory.critical_measurements(**balls, delta=failing_margin))
    proposition = math.inf  # where it is undefined
    if delta > 0 and width > 0:
        proposition = theory.proposition_measurements(**balls, delta=delta, eta=eta)

    linear_guarantee = f"p_0 >= {1 - eta:.15g}, without a quantiser"
    if experiment.noise > 0:
        linear_guarantee += " or noise"
    if pairs > 1:
        linear_guarantee += f", by the union bound over {pairs:,} pairs"
    answers: dict[str, Answer] = {
        "linear": {"m": linear, "guarantee": linear_guarantee},
        "gordon": {"m": gordon, "guarantee": linear_guarantee},
        "critical": {
            "m": critical if math.isfinite(critical) else None,
            "guarantee": None,
            "in_range": bool(theory.critical_applies(**balls, delta=failing_margin)),
        },
        "proposition": {
            "m": int(proposition) if math.isfinite(proposition) else None,
            "guarantee": None,
            "constant": 1.0,
        },
    }

    def leave_out(*names: str, assumption: str) -> None:
        for name in names:
            answers[name] = _left_out(assumption)

    # The linear problem sees only the null space, which is uniform under any invariant law.
    if not experiment.ensemble.rotation_invariant:
        leave_out(*answers, assumption="a rotation-invariant matrix")
    if experiment.ensemble != Gaussian():
        leave_out("critical", "proposition", assumption="a Gaussian matrix")
    if not simulator.has_papers_quantiser:
        leave_out("critical", "proposition", assumption="an unbounded range")
    if not experiment.dither:
        leave_out("proposition", assumption="a dither")
    if experiment.noise > 0:
        leave_out("proposition", assumption="no noise")
    if pairs > 1:
        leave_out("critical", "proposition", assumption="two classes")
    return answers


def _left_out(assumption: str) -> Answer:
    return {"m": None, "guarantee": None, "left_out": f"it assumes {assumption}"}


def _print_answers(answers: dict[str, Answer], simulator: "Simulator") -> None:
    simulated = answers["simulated"]
    has_two_classes = simulator.experiment.classes.count == 2
    critical_caveat = f"it predicts where {_margin_event(simulator)} is 1/2"
    if not answers["critical"].get("in_range"):
        critical_caveat += ", and is out of its range here"
    lines = [
        _table_line("simulated", simulated, simulated["message"]),
        _table_line("exact linear" if has_two_classes else "linear", answers["linear"]),
        _table_line("Gordon", answers["gordon"]),
        _table_line("m*", answers["critical"], critical_caveat),
        _table_line(
            "Proposition 1", answers["proposition"], "its constant is unknown, and taken as 1"
        ),
    ]
    print_table(["", "m", "a guarantee?"], lines, left=(0, 2))
    if simulated["estimate"]:
        print(
            f"\nThe point estimate is m = {simulated['estimate']:,}, from {simulated['trials']:,} "
            f"trials. Unresolved trials, which count against m: {simulated['unresolved']:,}."
        )
    elif simulated["m"]:  # an answer through blocks of rows, which the message explains
        print(f"\n{simulated['message']}.")


def _table_line(label: str, answer: Answer, caveat: str = "") -> list[str]:
    """The `caveat` says why the answer is no guarantee, if it is none."""
    m = answer["m"]
    if m is None:
        rows = "-"
    elif m >= 1e12:
        rows = f"{m:.2e}"
    elif isinstance(m, int):
        rows = f"{m:,}"
    else:
        rows = f"{m:,.1f}"
    if answer["guarantee"]:
        return [label, rows, f"yes: {answer['guarantee']}"]
    return [label, rows, f"no: {answer.get('left_out', caveat)}"]


def _print_bits(found: "bit_sizing.Bits", heading: str, figure: Path) -> None:
    best = found.best_by_width().itertuples(index=False)
    lines = [[str(bits), f"{delta:g}", f"{m:,}", f"{total:,}"] for bits, delta, m, total in best]
    print(f"{heading}\n\nThe best delta for each width, estimated from pilot trials:")
    print_table(["bits", "delta", "m", "m x bits"], lines)
    print(f"\nOn {found.trials:,} fresh trials: {found.message}.\nThe figure is {figure}.")


def _print_bits_as_json(found: "bit_sizing.Bits", settings: dict[str, Any], figure: Path) -> None:
    without_nan = found.table.astype(object).where(found.table.notna(), None)  # JSON has no NaN
    report = settings | vars(found) | {"table": without_nan.to_dict("records")}
    print(dumps(report | {"figure": str(figure)}, indent=2))
