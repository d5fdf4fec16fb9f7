"""Pipes give the file's result, flags are never dropped in silence, and statuses hold."""

import io
import os
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qeclipse_jax as qe
from qeclipse_jax.classify.files.signatures import write_signatures
from qeclipse_jax.classify.tables import delimited as tables

TABLE = pd.DataFrame({"u": [0.5, 1, 9, 8], "v": [0, 1, 9, 8]})
LABELS = ["a", "a", "b", "b"]
QECLIPSE = [sys.executable, "-m", "qeclipse_jax"]


@pytest.fixture(scope="module")
def cert():
    return qe.certify(TABLE, LABELS, m=2)


@pytest.fixture(autouse=True)
def files(command, cert, tmp_path, monkeypatch):
    cert.save("cert.npz")
    TABLE.assign(y=LABELS).to_csv("train.csv", index=False)
    TABLE.assign(y=LABELS).to_csv("train.tsv", index=False, sep="\t", decimal=",")
    np.save("x.npy", TABLE)
    np.save("y.npy", LABELS)
    np.savez("both.npz", x=TABLE, y=LABELS)
    Path("y.txt").write_text("\n".join(LABELS))
    packed = cert.pack(cert.encode(TABLE))
    Path("bare").write_bytes(packed.tobytes())
    for name in ("codes.sig", "codes.txt"):
        with open(name, "wb") as file:
            write_signatures(file, cert, [packed], text=name == "codes.txt")

    def search(points, labels, *_, **__):
        """In place of the slow search, a check that it would be given the right data."""
        np.testing.assert_array_equal(points, TABLE)
        assert labels.tolist() == LABELS
        return cert

    monkeypatch.setattr(import_module("qeclipse_jax.classify.certify"), "certify", search)
    spool = tmp_path / "spool"
    spool.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(spool))
    yield
    assert not list(spool.glob("qeclipse-*"))


@contextmanager
def piped(kind, content, monkeypatch):
    """The argument that stands for a pipe with this content."""
    if kind == "fifo":
        os.mkfifo("data.fifo")
        read_end = os.open(os.devnull, os.O_RDONLY)
        write_end = "data.fifo"
    else:
        read_end, write_end = os.pipe()

    def feed():
        with open(write_end, "wb") as pipe:
            pipe.write(content)

    threading.Thread(target=feed, daemon=True).start()
    with open(read_end) as reader:
        monkeypatch.setattr(sys, "stdin", reader)
        names = {"dash": "-", "stdin": "/dev/stdin", "fifo": "data.fifo"}
        yield names.get(kind, f"/dev/fd/{read_end}")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("certify {} --label y --m 2", "train.csv"),
        ("certify {0} --labels {0} --label y --ignore y --m 2", "train.csv"),
        ("certify {} --label y --m 2", "both.npz"),
        ("certify {} --labels y.npy --m 2", "x.npy"),
        ("certify x.npy --labels {} --m 2", "y.txt"),
        ("certify x.npy --labels {} --m 2", "y.npy"),
        ("encode cert.npz {}", "train.tsv"),
        ("encode cert.npz {}", "x.npy"),
        ("classify cert.npz {} --ignore y", "both.npz"),
        ("classify cert.npz {}", "codes.sig"),
        ("classify cert.npz {}", "codes.txt"),
        ("classify cert.npz {} --packed", "bare"),
        ("classify {} train.csv", "cert.npz"),
    ],
)
def test_a_pipe_gives_the_result_of_the_file(command, monkeypatch, line, name):
    expected = command(line.format(name))
    for kind in ("dash", "stdin", "fifo", "descriptor"):
        with piped(kind, Path(name).read_bytes(), monkeypatch) as pipe:
            assert command(line.format(pipe))[:2] == (0, expected[1]), kind


def test_load_takes_a_pipe(cert, monkeypatch):
    with piped("descriptor", Path("cert.npz").read_bytes(), monkeypatch) as pipe:
        np.testing.assert_array_equal(qe.load(pipe).phi, cert.phi)


@pytest.mark.slow
def test_a_long_pipe_loses_no_row_and_takes_no_more_memory(command, monkeypatch):
    monkeypatch.setattr(tables, "_NUMBERS_AT_ONCE", 2**13)
    peaks = []
    for rows in (40_000, 100_000):
        with piped("descriptor", b"1.2345678901234,7.6543210987654\n" * rows, monkeypatch) as pipe:
            tracemalloc.start()
            assert command(f"classify cert.npz {pipe} --no-header --out {rows}.csv")[0] == 0
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        assert len(pd.read_csv(f"{rows}.csv")) == rows
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize(
    ("line", "content", "cause"),
    [
        ("classify cert.npz -", b"", "standard input is empty"),
        ("classify cert.npz -", b"u,v\n1,x\n", "standard input, data row 1"),
        ("classify - -", b"", "cannot both"),
        ("classify cert.npz train.csv --packed", b"", "--packed is for"),
        ("classify cert.npz train.csv --out labels.npy", b"", "--out"),
        ("classify cert.npz train.csv --decimal 5", b"", "--decimal"),
        ("certify train.csv --label y --out -", b"", "--out"),
    ],
)
def test_refusals(command, monkeypatch, line, content, cause):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    status, out, err = command(line)
    assert status == 2 and not out and cause in err


def test_a_dash_for_out_is_standard_output(command):
    assert command("encode cert.npz x.npy --out -") == (0, Path("codes.txt").read_text(), "")


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("certify x.npy --labels y.npy --m 2", "--sep ;"),
        ("certify x.npy --labels y.txt --m 2", "--decimal ,"),
        ("certify x.npy --labels y.txt --m 2", "--no-header"),
        ("certify both.npz --label y --m 2", "--ignore z"),
        ("certify train.csv --label y --m 2", "--ignore y"),
        ("certify train.csv --label y --m 2", "--format pdf"),
        ("certify train.csv --label y --m 2", "--overwrite"),
        ("encode cert.npz x.npy", "--skip-rows 1"),
        ("encode cert.npz x.npy", "--ignore u"),
        ("encode cert.npz train.csv", "--ignore u"),
        ("encode cert.npz train.csv", "--overwrite"),
        ("classify cert.npz x.npy", "--encoding cp1252"),
        ("classify cert.npz codes.sig", "--drop-empty"),
        ("classify cert.npz codes.sig", "--ignore u"),
        ("classify cert.npz codes.sig", "--packed"),
    ],
)
def test_an_ignored_flag_gets_one_plain_warning(command, line, flag):
    _, expected, quiet = command(line)
    status, out, err = command(f"{line} {flag}")
    assert (status, out, quiet) == (0, expected, "")
    assert err.startswith(f"warning: {flag.split()[0]}") and err.count("\n") == 1


def test_flags_that_apply_get_no_warning(command):
    assert "warning" not in command("certify x.npy --labels y.txt --m 2 --encoding ascii")[2]
    assert "warning" not in command("classify cert.npz both.npz --ignore y --drop-empty")[2]


@pytest.mark.slow
def test_encode_into_classify(command):
    encode = [*QECLIPSE, "encode", "cert.npz", "/dev/stdin"]
    with (
        open("x.npy") as file,
        subprocess.Popen(encode, stdin=file, stdout=subprocess.PIPE) as first,
    ):
        out = subprocess.check_output([*QECLIPSE, "classify", "cert.npz", "-"], stdin=first.stdout)
    assert out.decode() == command("classify cert.npz x.npy")[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "unbuffered"), [("certify train.csv --label y --m 2", "1"), ("--version", "")]
)
def test_a_closed_pipe_is_status_141(line, unbuffered):
    read_end, write_end = os.pipe()
    os.close(read_end)
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    with open(write_end, "wb") as pipe:
        done = subprocess.run(
            [*QECLIPSE, *line.split()], stdout=pipe, stderr=subprocess.PIPE, env=environment
        )
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("classify cert.npz x.npy >/dev/full", "standard output: No space"),
        ("certify absent.csv --label y 2>/dev/full", ""),
        ("--version >&-", "standard output is closed"),
    ],
)
def test_output_that_cannot_be_written_is_status_2(line, said):
    shell = ["sh", "-c", f'"$@" {line}', "sh", *QECLIPSE]
    done = subprocess.run(shell, capture_output=True, text=True)
    assert done.returncode == 2 and said in done.stderr and done.stderr.count("\n") <= 1
