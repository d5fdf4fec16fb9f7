"""One use of each library that the package needs. CI also runs this at their lowest versions."""

import numpy as np

import qeclipse_jax as qe
from qeclipse_jax.classify.tables.delimited import Dialect
from qeclipse_jax.classify.tables.reading import read_data
from qeclipse_jax.cli.main import run


def test_a_sweep_is_saved_resumed_and_drawn(tmp_path):
    line = ["sweep", "--n=16", "--m=2,8", "--sigma=1,8", f"--out={tmp_path}"]
    assert run([*line, "--trials=6", "--shard=1/2"]) == run([*line, "--trials=6"]) == 0
    assert run(["plot", str(tmp_path), "--theory"]) == 0
    assert qe.load(tmp_path).converged.sum() == 24 and (tmp_path / "sweep_fig2b.png").exists()


def test_a_lambda_is_sent_to_its_own_process():
    table = qe.bench(method=lambda *_: 1 / 0, n=2, m=1, sigma=4, sets="ball", instances=1)
    assert table.error.item().startswith("ZeroDivisionError")


def test_floats_in_a_table_are_read_exactly_and_certified(tmp_path):
    x = np.random.default_rng(0).standard_normal((200, 2)) + 20 * (np.arange(200) % 2)[:, None]
    rows = (f"{u!r},{v!r},{k % 2}" for k, (u, v) in enumerate(x.tolist()))
    (table := tmp_path / "data.csv").write_text("\n".join(["u,v,y", *rows]))
    np.testing.assert_array_equal(read_data(table, "y", None, [], Dialect())[0], x)
    assert run(["certify", str(table), "--label=y", "--m=2", "--learn", f"--out={tmp_path}"]) == 0
    assert qe.load(tmp_path).verify(x, np.arange(200) % 2)
