"""No call replaces a file that it did not write, or a finished result without `overwrite`."""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from matplotlib.figure import Figure
from stored.cases import FINISHED_4, LABELS, POINTS, SWEEPS, in_a_box

import qeclipse_jax as qe
from qeclipse_jax.plots import canvas

STORED = Path(__file__).parents[1] / "stored"
SMALL = {"n": 16, "m": [2, 8], "trials": 2, "progress": False}
SWEEP = "sweep --n 16 --m 2,8 --sigma 1,8 --trials 2 --out out"
TRANSITION = "transition --n 16 --m 2,8 --trials 2 --out out"
BENCH = "bench --n 8 --m 4 --sigma 4 --method dual --batch 1 --seconds 0.001 --out out"
EXPORT = "bench --n 8 --m 4 --sigma 4 --sets ball --export out"
SIZE = "size --n 8 --sigma 8 --eta 0.3 --trials 20 --max-m 16 --min-bits --out out"
CERTIFY = "certify data.csv --label y --m 4 --out out"
PLOT = "plot a --out out"
COMPARE = "plot a b --out out"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, name in (("a", "sweep-1-dense"), ("b", "sweep-4")):
        Path(folder).mkdir()
        shutil.copy(STORED / f"{name}.nc", f"{folder}/sweep.nc")
    shutil.copy(STORED / "certificate-2.npz", "cert.npz")
    rows = [f"{u},{v},{y}" for (u, v), y in zip(POINTS, LABELS, strict=True)]
    Path("data.csv").write_text("\n".join(["u,v,y", *rows]))
    Path("out").mkdir()


def contents(folder="out"):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def put_users_own(name):
    """A sound file of the kind that its name says, which the package did not write."""
    path = Path("out", name)
    path.parent.mkdir(exist_ok=True)
    if path.suffix in (".png", ".pdf", ".svg"):
        Figure(figsize=(1, 1)).savefig(path)
    elif path.suffix == ".nc":
        xr.Dataset({"x": 1}).to_netcdf(path, engine="h5netcdf")
    else:
        path.write_text('{"n": 1}' if path.suffix == ".json" else "n,m,note\n1,2,mine\n")
    return path


@pytest.mark.parametrize("flag", ["", "--overwrite"])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((SWEEP, name) for name in ("sweep.nc", "summary.csv", "settings.json", ".lock")),
        (TRANSITION, "summary.csv"),
        (TRANSITION, "transition.nc"),
        (BENCH, "bench.json"),
        (BENCH, "work_precision.png"),
        (SIZE, "min_bits.png"),
        (CERTIFY, "certificate.npz"),
        (f"{CERTIFY} --format svg", "margins.svg"),
        (f"{PLOT} --format pdf", "sweep_fig2a.pdf"),
        (COMPARE, "comparison.png"),
        pytest.param(EXPORT, "ball-m-4-000.npz", marks=pytest.mark.slow),
    ],
)
def test_a_users_file_is_refused_and_nothing_changes(command, line, name, flag):
    put_users_own(name)
    before = contents()
    status, _, err = command(f"{line} {flag}")
    assert status == 2 and name in err and "never replaced" in err
    assert contents() == before


@pytest.mark.parametrize("call", [qe.sweep, qe.transition])
def test_the_library_keeps_a_users_summary(call):
    put_users_own("summary.csv")
    before = contents()
    with pytest.raises(ValueError, match="never replaced"):
        call(**SMALL, out="out", overwrite=True)
    assert contents() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "change", "repeats"),
    [
        (SWEEP, "--seed 1", True),
        (TRANSITION, "--seed 1", True),
        (BENCH, "--tol 0.01", False),
        (EXPORT, "--sigma 5", True),
        (SIZE, "--eta 0.4", True),
        (CERTIFY, "--seed 1", False),
        (PLOT, "--theory", True),
        (f"{COMPARE} --format pdf", "--delta 16", True),
        (f"{COMPARE} --format svg", "--delta 16", True),
        ("encode cert.npz data.csv --ignore y --out out/x.sig", "", False),
        ("classify cert.npz data.csv --ignore y --out out/x.csv", "--json", False),
    ],
)
def test_a_finished_result_is_replaced_only_on_request(command, line, change, repeats):
    assert command(line)[0] == 0
    before = contents()
    assert command(line)[0] == (0 if repeats else 2)
    status, _, err = command(f"{line} {change}")
    assert status == 2 and "--overwrite" in err and contents() == before
    assert command(f"{line} {change} --overwrite")[0] == 0
    assert not change or contents() != before


@pytest.mark.slow
def test_a_sweep_redraws_and_discards_only_its_own_figures(command):
    mine = [put_users_own(name) for name in ("sweep_mine.png", "sweep_fig2a.pdf", "parts/0-1.npz")]
    mine.append(Path(shutil.copy(STORED / "figure-unmarked.png", "out/sweep_fig2a_final.png")))
    before = [file.read_bytes() for file in mine]
    for line in (SWEEP, f"{SWEEP} --trials 3", "plot out --theory", "plot out --quantile 0.5"):
        assert command(line)[0] == 0
    assert command(f"{SWEEP} --seed 1 --overwrite")[0] == 0
    assert not Path("out/sweep_fig2a_quantile0.5.png").exists()
    assert command(f"{SWEEP} --seed 1 --format pdf")[0] == 2
    assert command(PLOT)[0] == command(f"{PLOT} --format pdf --overwrite")[0] == 2
    assert [file.read_bytes() for file in mine] == before


def test_a_summary_that_the_folder_cannot_give_again_is_kept():
    options = FINISHED_4 | {"sets": in_a_box(3), "trials": 4, "out": "out"}
    summary = Path(shutil.copy(STORED / "finished-4/summary.csv", "out"))
    with pytest.raises(ValueError, match=r"a result that is not in that folder.*--overwrite"):
        qe.sweep(**options)
    shutil.copy(STORED / "finished-4/sweep.nc", "out")
    summary.write_text(summary.read_text().replace("\n", ",remark\n"))
    with pytest.raises(ValueError, match=r"the column 'remark'.*--overwrite"):
        qe.sweep(**options)


@pytest.mark.slow
def test_a_damaged_result_is_replaced_on_request():
    Path("out/sweep.nc").write_bytes(Path("a/sweep.nc").read_bytes()[:-5000])
    with pytest.raises(ValueError, match=r"damaged.*--overwrite"):
        qe.sweep(**SWEEPS["sweep-1-dense"], trials=2, out="out")
    assert qe.sweep(**SWEEPS["sweep-1-dense"], trials=2, out="out", overwrite=True).trials == 2


def test_a_png_of_an_earlier_release_is_known():
    path = Path(shutil.copy(STORED / "figure-unmarked.png", "out"))
    with pytest.raises(ValueError, match="--overwrite"):
        canvas.save(lambda ax: None, path, (1, 1))
    canvas.save(lambda ax: None, path, (1, 1), overwrite=True)
    assert path.read_bytes() != (STORED / "figure-unmarked.png").read_bytes()


def test_a_finished_benchmark_is_refused():
    shutil.copy(STORED / "bench-2.json", "out/bench.json")
    with pytest.raises(ValueError, match=r"finished benchmark.*--overwrite"):
        qe.bench(out="out")


def test_saving_a_certificate():
    cert = qe.load("cert.npz")
    for _ in range(2):
        cert.save("out/c.npz")
    other = qe.load(STORED / "certificate-3.npz")
    for name in ("out/c.npz", "data.csv"):
        with pytest.raises(ValueError, match="overwrite"):
            other.save(name)
    assert qe.load("out/c.npz").noise == 0 and Path("data.csv").read_text().startswith("u,v")
    other.save("out/c.npz", overwrite=True)
    assert qe.load("out/c.npz").noise == 0.25
