"""`qeclipse bench`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .._core.checks import check_count
from .options import Device, Dimension, Format, Json, list_option, parse_list
from .runtime import prepare_jax
from .streams import print_table

# For each field of a result that the table shows: its title and its format.
_COLUMNS = {
    "method": ("method", "{}"),
    "dtype": ("dtype", "{}"),
    "m": ("m", "{}"),
    "batch": ("batch", "{}"),
    "margins_per_second": ("margins/s", "{:,.0f}"),
    "compile_seconds": ("compile s", "{:.1f}"),
    "mean_steps": ("steps", "{:.1f}"),
    "worst_gap": ("worst gap", "{:.1e}"),
    "converged": ("converged", "{:.1%}"),
}


def bench(
    n: Dimension = 256,
    m: Annotated[str, list_option("Rows of the embedding.")] = "16,64,256",
    batch: Annotated[
        str | None, list_option("Trials in one call (CPU: 1,32; GPU: 64,4096).")
    ] = None,
    method: Annotated[
        str, list_option("Solvers, such as dual and subgradient.")
    ] = "dual,subgradient",
    dtype: Annotated[str, list_option("Any of float32 and float64.")] = "float32,float64",
    seconds: Annotated[float, typer.Option(help="Least time for each measurement.")] = 0.3,
    device: Device = "auto",
    out: Annotated[Path, typer.Option(help="Folder for the results.")] = Path("qeclipse-bench"),
    format: Format = "png",
    json: Json = False,
) -> None:
    """Measure this machine's margins a second, by m, batch size, method and dtype."""
    prepare_jax(cache=False)  # so that the compile times are real
    from ..experiments.throughput import throughput
    from ..experiments.trials.devices import local_devices
    from ..io.bench import write_report
    from ..plots import canvas, speed

    if not batch:
        on_cpu = local_devices(device)[0].platform == "cpu"
        batch = "1,32" if on_cpu else "64,4096"
    rows = [check_count("m", value) for value in parse_list("--m", m, whole=True)]
    sizes = [check_count("batch", value) for value in parse_list("--batch", batch, whole=True)]
    out.mkdir(parents=True, exist_ok=True)
    table = throughput(
        n=n,
        m=rows,
        batch=sizes,
        method=method.split(","),
        dtype=dtype.split(","),
        device=device,
        seconds=seconds,
    )
    results = table.to_dict("records")
    text = write_report(out / "bench.json", n, results)
    canvas.save(partial(speed.throughput, table), out / f"bench.{format}", size=(7.5, 4.3))
    if json:
        print(text)
        return
    cells = [[form.format(row[name]) for name, (_, form) in _COLUMNS.items()] for row in results]
    print_table([title for title, _ in _COLUMNS.values()], cells, left=(0, 1))
    print(f"\nn = {n}, on {results[0]['device']}. The gap is (upper - lower) / |c|.")
    print(f"In {out}: bench.json, bench.{format}")
