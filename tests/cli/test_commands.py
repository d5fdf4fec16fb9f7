import json
import runpy

import jax
import pandas as pd
import pytest

import qeclipse_jax as qe
from qeclipse_jax.cli.options import parse_list

SMALL = "sweep --n 16 --m 2,8,20 --sigma 1:8:x8 --trials 10"


def test_sweep_then_plot(command, tmp_path):
    status, out, _ = command(f"{SMALL} --delta 1,4 --out here")
    ds = qe.load("here")
    assert status == 0 and ds.equals(
        qe.sweep(n=16, m=[2, 8, 20], sigma=[1, 8], delta=[1, 4], trials=10)
    )
    assert "  ".join(f"{p:.2f}" for p in ds.p_bar.sel(sigma=8, delta=4).values) in out
    assert "0 did not converge. 0 straddle" in out
    assert (tmp_path / "here/sweep_fig2b_delta4.png").read_bytes().startswith(b"\x89PNG")
    assert command("plot here/sweep.nc --format pdf --delta 4")[0] == 0
    assert (tmp_path / "here/sweep_fig2a.pdf").read_bytes().startswith(b"%PDF")
    assert command("plot here --format svg --quantile 0.1 --out there")[0] == 0
    assert command("plot here --format svg --theory")[0] == 0
    assert "m^*" in (tmp_path / "here/sweep_fig2b_delta1.svg").read_text("utf-8")
    assert "<svg" in (tmp_path / "there/sweep_fig2a_quantile0.1.svg").read_text("utf-8")


@pytest.mark.slow
def test_shards_then_assembly(command):
    assert [command(f"{SMALL} --shard {i}/2")[0] for i in (1, 0)] == [0, 0]
    assert "unfinished" in command("plot")[2]
    assert command(SMALL)[0] == 0 and qe.load("qeclipse-sweep").sizes["trial"] == 10


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sweep --m 2,x", "cannot read --m '2,x'"),
        ("sweep --m 9:2", "cannot read --m"),
        ("sweep --sigma 1:1e12", "more than 1,000,000 values"),
        ("sweep --trials many", "--trials"),
        ("sweep --method magic", "method must be"),
        ("sweep --delta -1", "delta must be"),
        ("sweep --n 1000000000", "--sampler reduced"),
        ("sweep --shard 4/4", "from 0 to N - 1"),
        ("sweep --keep counts --quantile 0.5", "--keep counts"),
        ("sweep --quantile nan", "quantile"),
        ("sweep --measure mine", "--measure must be FILE.py:FUNCTION"),
        ("size --sigma 1 --sets mine.py:f --n 256", "cannot go with --n"),
        ("transition --sets mine.py:f --radii 1,2", "cannot go with --radii"),
        ("transition --n 16,64 --ratio 1/64", "rounds to no rows at n = 16"),
        ("sweep --m 4 --ratio 0.5", "only one of the two"),
        ("sweep --ratio 1/0", "cannot read --ratio"),
        ("size --sigma 1 --sets mine.py:f --radii 1,2", "cannot go with --radii"),
        ("sweep --quantiser magic", "quantiser must start with"),
        ("sweep --colour red", "--colour"),
        ("plot nowhere.nc", "nowhere.nc: No such file"),
        ("size --sigma 0", "sigma must be"),
        ("size --sigma 4 --eta 1", "eta must lie"),
        ("bench --method magic", "method must be"),
        pytest.param(
            "sweep --device gpu",
            "there is no GPU",
            marks=pytest.mark.skipif("jax.config.jax_platforms != 'cpu'", reason="there is a GPU"),
        ),
    ],
)
def test_bad_settings_get_one_line(command, line, cause, tmp_path):
    status, out, error = command(line)
    assert (status, out) == (2, "") and cause in error and error.count("\n") == 1
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_measure_from_a_file(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def rows(emb, a, b):\n    return {'rows': emb.phi.shape[0]}\n"
    )
    assert command(f"{SMALL} --measure mine.py:rows --out here")[0] == 0
    assert pd.read_csv(tmp_path / "here/summary.csv").eval("rows_mean == m").all()
    status, _, error = command(f"{SMALL} --out here")
    assert status == 2 and "measure is rows there" in error


def test_lists():
    assert parse_list("", "1:3,10:30:10,0.1:0.3:0.1") == [1, 2, 3, 10, 20, 30, 0.1, 0.2, 0.3]
    assert parse_list("", "2:7:x1.5", whole=True) == [2, 3, 4, 7]


@pytest.mark.slow
def test_bench(command, tmp_path):
    line = "bench --n 16 --m 4,8 --batch 2 --method dual --dtype float32 --seconds 0.01"
    status, out, _ = command(f"{line} --json")
    report = json.loads(out)
    assert status == 0 and report == json.loads(
        (tmp_path / "qeclipse-bench/bench.json").read_text()
    )
    assert [row["m"] for row in report["results"]] == [4, 8]
    for row in report["results"]:
        assert 0 < row["worst_gap"] < 1e-4
        assert row["converged"] >= 0.999
    assert report["jax_version"] == jax.__version__
    assert "margins/s" in command(f"{line} --overwrite")[1]
    assert (tmp_path / "qeclipse-bench/bench.png").exists()


def test_size(command):
    line = "size --n 256 --sigma 4 --delta 1 --eta 0.05"
    report = json.loads(command(f"{line} --json")[1])
    assert (report["linear"]["m"], report["gordon"]["m"]) == (42, 62)
    assert report["critical"]["m"] == pytest.approx(38.0, abs=0.05)
    assert 50 < report["simulated"]["estimate"] <= report["simulated"]["m"] < 64
    assert report["proposition"]["guarantee"] is None and report["simulated"]["guarantee"]
    status, out, _ = command(line)
    assert status == 0 and f"{report['simulated']['m']}  yes" in out and out.count("  no: ") == 2


@pytest.mark.slow
def test_sweeps_of_several_sensors_plot_together(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import jax\ndef rows(key, m, n):\n    return jax.random.normal(key, (m, n))\n"
    )
    flags = {"a": "--ensemble signs --direction axis", "b": "--ensemble mine.py:rows"}
    for name, own in flags.items():
        assert command(f"sweep --n 8 --m 2,8 --sigma 4 --trials 8 --out {name} {own}")[0] == 0
    assert command("plot a b --format svg")[0] == 0
    figure = (tmp_path / "comparison.svg").read_text("utf-8")
    assert "signs, direction = axis" in figure and "own:rows" in figure
    status, _, err = command("plot a --theory")
    assert status == 2 and "Gaussian" in err


@pytest.mark.slow
def test_a_union_from_a_file(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import qeclipse_jax as qe\n"
        "def flanks(sigma):\n"
        "    sides = [qe.Ball([side * (sigma + 2), 0.0], 1.0) for side in (-1, 1)]\n"
        "    return qe.Union(*sides), qe.Ball([0.0, 0.0], 1.0)\n"
    )
    flanks = runpy.run_path(tmp_path / "mine.py")["flanks"]
    assert command("sweep --sets mine.py:flanks --m 4 --sigma 4 --trials 10 --out here")[0] == 0
    assert qe.load("here").equals(qe.sweep(sets=flanks, m=4, sigma=4, trials=10))

    status, out, _ = command("size --sets mine.py:flanks --sigma 4 --eta 0.3 --json")
    report = json.loads(out)
    assert status == 0 and report["n"] == 2 and report["linear"]["left_out"] == "it assumes balls"
    assert report["simulated"]["m"] == qe.min_measurements(*flanks(4), delta=1, eta=0.3).m


@pytest.mark.slow
def test_the_theory_over_a_noisy_sweep(command, tmp_path):
    assert command(f"{SMALL} --noise 0.1 --out here")[0] == 0
    status, _, error = command("plot here --theory --format svg")
    assert status == 0 and "--theory for Figure 2b is ignored" in error
    assert (tmp_path / "here/sweep_fig2b.svg").exists()


def test_a_transition_is_printed_saved_and_drawn_again(command, tmp_path):
    line = "transition --n 16 --m 2,8 --delta 1,4 --trials 20 --levels 0.5,0.95"
    assert "Shard 1/2 is saved" in command(f"{line} --shard 1/2")[1]
    status, output, _ = command(line)
    ds = qe.load("qeclipse-transition").sel(m=8, delta=4, level=0.95)
    assert status == 0 and f"{ds.contour.item():.3g} [{ds.contour_low.item():.3g}, inf]" in output
    assert "transition.nc, summary.csv, transition_fig2b_delta1.png" in output
    assert command("plot qeclipse-transition --delta 4 --format svg")[0] == 0
    assert (tmp_path / "qeclipse-transition" / "transition_fig2b_delta4.svg").exists()
    status, _, error = command("transition --delta 0")
    assert status == 2 and "exact law" in error


@pytest.mark.slow
def test_a_scaling_study_of_sets_from_a_file(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\nimport qeclipse_jax as qe\n"
        "def classes(n):\n"
        "    return [qe.Ball(np.ones(n), 1.0), qe.Ball(np.zeros(n), 1.0)]\n"
    )
    line = "transition --n 8:32:x2 --ratio 1/4,1/2 --sets mine.py:classes --trials 50 --out a"
    status, output, _ = command(line)
    fit = qe.theory.scaling(qe.load("a")).iloc[0]
    assert status == 0 and f"{fit.width_exponent:.2f} [{fit.width_exponent_low:.2f}," in output
    assert output.count("The distance between the centres at which") == 3
    for name in ("contours", "width", "fig2b_n32"):
        assert (tmp_path / "a" / f"transition_{name}.png").exists()

    assert command("plot a a/n=8 --label _$x$ --label other --format svg")[0] == 0
    for name in ("contours", "comparison"):
        assert "_$x$" in (tmp_path / f"{name}.svg").read_text("utf-8")
    assert "one for each of the 2" in command("plot a a/n=8 --label one")[2]
    assert command(f"{line} --seed 1 --n 8,16 --overwrite")[0] == 0
    assert not (tmp_path / "a" / "transition_fig2b_n32.png").exists()
