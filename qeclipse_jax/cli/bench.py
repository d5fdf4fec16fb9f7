"""`qeclipse bench`."""

import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from .._core.text import printable
from ..io.overwriting import FIGURE, check_replaceable, holds_something
from . import options as flags
from .options import list_option, parse_list
from .runtime import prepare_jax
from .stopping import unwinding_on_sigterm
from .streams import print_table

if TYPE_CHECKING:
    import pandas as pd

# For each column that a table shows: its title and its format.
_LABELS = {"case": ("case", "{}"), "method": ("method", "{}")}
_SETTINGS = {"tol": ("tol", "{:g}"), "dtype": ("dtype", "{}"), "batch": ("batch", "{}")}
_ROWS = {
    **_LABELS,
    "solver": ("ran", "{}"),
    **_SETTINGS,
    "setting": ("setting", "{:g}"),
    "problems": ("problems", "{:,}"),
    "margins_per_second": ("margins/s", "{:,.4g}"),
    "spread": ("spread", "{:.0%}"),
    "direct_per_second": ("direct/s", "{:,.4g}"),
    "prepare_ms": ("prepare ms", "{:.2f}"),
    "compile_seconds": ("compile s", "{:.1f}"),
    "mean_steps": ("steps", "{:.1f}"),
    "worst_gap": ("worst gap", "{:.1e}"),
    "converged": ("solved", "{:.1%}"),
    "error": ("failure", "{}"),
}
_WIDTHS = {"error": 200}  # in characters; any other column has 40
_MEANS = {
    "sets": ("sets", "{}"),
    "method": ("method", "{}"),
    "tol": ("tol", "{:g}"),
    "dtype": ("dtype", "{}"),
    "seconds": ("mean s", "{:.3g}"),
    "ratio": ("times the best", "{:,.1f}"),
    "solved": ("solved", "{:.0%}"),
}
_COMPARED = {
    **_LABELS,
    **_SETTINGS,
    "seconds_old": ("old s", "{:.3g}"),
    "seconds_new": ("new s", "{:.3g}"),
    "speedup": ("times as fast", "{:.2f}"),
    "change": ("change", "{}"),
}
_AS_GIVEN = ("instances", "seed", "seconds", "time_limit", "threads", "device")


def bench(
    context: typer.Context,
    method: Annotated[
        str, list_option("Solvers: built-in ones, cvxpy:NAME or FILE.py:NAME.")
    ] = "dual,interior",
    tol: Annotated[str | None, list_option("Relative gaps to ask for.")] = None,
    suite: Annotated[
        Literal["paper", "large", "sets", "hard"] | None,
        typer.Option(help="The problems: paper, unless the next five flags make your own."),
    ] = None,
    n: Annotated[int | None, typer.Option(help="Dimension of the classes (256).")] = None,
    m: Annotated[str | None, list_option("Rows of the embedding (16,64,256).")] = None,
    sigma: Annotated[str | None, list_option("Gaps between the classes (1:512:x2).")] = None,
    sets: Annotated[
        str | None,
        list_option("Kinds, such as box,hull, or FILE.py:FUNCTION; else grids of balls."),
    ] = None,
    ensemble: Annotated[str | None, typer.Option(help="Law of the matrix, as for sweep.")] = None,
    batch: Annotated[
        str | None, list_option("Problems or trials in one call (CPU: 1,8; GPU: 1,64,4096).")
    ] = None,
    dtype: Annotated[str, list_option("Any of float32 and float64.")] = "float32",
    instances: Annotated[int, typer.Option(help="Fresh problems in each round of a case.")] = 20,
    seed: flags.Seed = 0,
    seconds: Annotated[float, typer.Option(help="Least time for a case's slowest solver.")] = 0.3,
    time_limit: Annotated[float, typer.Option(help="Most seconds for one problem.")] = 10.0,
    threads: Annotated[int, typer.Option(help="Threads of BLAS and OpenMP.")] = 1,
    device: flags.Device = "auto",
    out: Annotated[Path, typer.Option(help="Folder for the results.")] = Path("qeclipse-bench"),
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a finished report, or exported problems.")
    ] = False,
    format: flags.Format = "png",
    json: flags.Json = False,
    export: Annotated[
        Path | None, typer.Option(help="Only write the suite's problems here, as NPZ files.")
    ] = None,
    compare: Annotated[
        tuple[Path, Path] | None, typer.Option(metavar="OLD NEW", help="Only compare two reports.")
    ] = None,
) -> None:
    """Time solvers on the same problems, and judge every answer by the gap that it proves."""
    prepare_jax(cache=False)  # so that the compile times are real
    from ..benchmark import bench as running
    from ..benchmark import report, suites, summary
    from ..benchmark.process import SHARING_A_CARD
    from ..plots.report import BENCH_FIGURES, write_bench_figures

    if any(":" in name for name in method.split(",")):  # those run in other processes
        os.environ.update(SHARING_A_CARD | dict(os.environ))

    if compare is not None:
        old, new = (report.as_table(*report.read(path)) for path in compare)
        _print_comparison(old, new, summary.compared(old, new), json)
        return

    problems: dict[str, Any] = {
        "n": n,
        "m": m and parse_list("--m", m, whole=True),
        "sigma": sigma and parse_list("--sigma", sigma),
        "sets": sets and (flags.load_sets(context, sets) if ".py:" in sets else sets.split(",")),
        "ensemble": ensemble and flags.parse_ensemble(ensemble),
    }
    if export is not None:
        instances, seed = running.checked_draws(instances, seed)
        chosen = running.chosen_suite(suite, instances, **problems)
        files = suites.export(chosen, instances, seed, export, overwrite)
        print(f"In {export}: {len(files):,} problems")
        return

    others: dict[str, Any] = {
        "method": [flags.parse_method(one) for one in dict.fromkeys(method.split(","))],
        "tol": tol and parse_list("--tol", tol),
        "dtype": dtype.split(","),
        "batch": batch and parse_list("--batch", batch, whole=True),
        **{name: context.params[name] for name in _AS_GIVEN},
    }
    has_report = holds_something(out / report.FILE_NAME)  # which then decides for its figures
    for name in BENCH_FIGURES:
        check_replaceable(out / f"{name}.{format}", FIGURE, overwrite or has_report)
    with unwinding_on_sigterm():
        table = running.bench(suite=suite, out=out, overwrite=overwrite, **problems, **others)
    figures = write_bench_figures(table, out, format)
    if json:
        for row in table[table["error"] != ""].itertuples():
            why = printable(row.error, _WIDTHS["error"])
            print(f"note: {row.method} failed on {row.case}: {why}", file=sys.stderr)
        print((out / report.FILE_NAME).read_text())
        return

    table["spread"] = (table["seconds_high"] - table["seconds_low"]) / table["seconds"]
    table["direct_per_second"] = 1 / table["direct_seconds"]
    table["prepare_ms"] = 1e3 * table["prepare_seconds"]
    for is_shared, rows in table.groupby("shared", sort=False):
        print("Grids, whose margins share one matrix" if is_shared else "Independent problems")
        _print(rows, _ROWS)
    means = summary.geometric_means(table)
    if not means.empty:
        print("Shifted geometric means of the independent problems, solved one at a time")
        _print(means, _MEANS)
    print(f"The solvers ran on {'; '.join(table['device'].unique())}.")
    print(f"{_machine(table)}. The gap is (upper - lower) / |c|.")
    print(f"In {out}:", ", ".join([report.FILE_NAME, *(path.name for path in figures)]))


def _machine(table: "pd.DataFrame") -> str:
    known = table.attrs
    devices = ", ".join([known.get("cpu", "an unnamed CPU"), *known.get("cards", [])])
    return (
        f"On {devices}, with JAX {known['jax_version']} and release {known['qeclipse_jax_version']}"
    )


def _print(table: "pd.DataFrame", columns: dict[str, tuple[str, str]]) -> None:
    def cell(value: Any, form: str, width: int) -> str:
        if isinstance(value, float) and math.isnan(value):
            return "-"
        if form == "{:,.4g}" and value >= 1000:
            return f"{value:,.0f}"
        return printable(form.format(value), width)

    is_used = (table.notna() & (table != "")).any()
    columns = {name: column for name, column in columns.items() if is_used[name]}
    rows = table.to_dict("records")
    cells = [
        [cell(row[name], form, _WIDTHS.get(name, 40)) for name, (_, form) in columns.items()]
        for row in rows
    ]
    is_text = [isinstance(rows[0][name], str) for name in columns]
    left = [index for index, text in enumerate(is_text) if text]
    print_table([title for title, _ in columns.values()], cells, left)
    print()


def _print_comparison(
    old: "pd.DataFrame", new: "pd.DataFrame", both: "pd.DataFrame", as_json: bool
) -> None:
    if as_json:
        print(both.to_json(orient="records", indent=1))
        return
    _print(both, _COMPARED)
    print(f"Old: {_machine(old)}.\nNew: {_machine(new)}.")
