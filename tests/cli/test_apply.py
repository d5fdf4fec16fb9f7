"""`qeclipse encode` and `qeclipse classify`."""

import json
import tracemalloc
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qeclipse_jax as qe
from qeclipse_jax.classify.files.predictions import csv_cell
from qeclipse_jax.classify.tables import delimited as tables

LABELS = ["=1+1", "007", "é;=2", 'plain, "quoted"']
WRITTEN = ["'=1+1", "'007", *LABELS[2:]]
TABLE = pd.DataFrame({"u": [0.5, 1, 9, 8, 0, 1, 9, 8], "v": [0, 1, 0, 1, 9, 8, 9, 8]})


@pytest.fixture(autouse=True)
def saved(command):
    TABLE.assign(y=np.repeat(LABELS, 2)).to_csv("train.csv", index=False)
    assert command("certify train.csv --label y --bits 12 --m 2 --scale --out cert")[0] == 0


def labels_in(text):
    return pd.read_csv(StringIO(text), dtype=str).label.tolist()[::2]


def test_columns_are_matched_by_name_and_labels_stay_text(command):
    other = TABLE.assign(note="x")[["note", "v", "u"]].rename(columns=str.upper)
    Path("new.csv").write_text("New points\n" + other.to_csv(sep=";", decimal=",", index=False))
    status, out, err = command("classify cert new.csv")
    assert status == 0 and labels_in(out) == WRITTEN and err.count("note:") == 4 and '"é;=2"' in out
    records = list(map(json.loads, command("classify cert new.csv --json")[1].splitlines()))
    assert records[::2] == [
        {"row": 2 * k + 1, "label": x, "unanimous": True} for k, x in enumerate(LABELS)
    ]
    assert command("classify cert new.csv --out named.csv")[0] == 0
    assert Path("named.csv").read_text("utf-8") == "\ufeff" + out


def test_what_a_spreadsheet_would_change():
    for label in ("-1", "@a", " =a", "1e5", "1-Mar", "SEPT2", "$5", "(5)", "1/2", "'a"):
        assert csv_cell(label) == f"'{label}"
    for label in ("may", "E5", "3 oaks", "a=b", "class 1", -1):
        assert csv_cell(label) == str(label)


def test_every_form_of_points_and_signatures(command):
    cert, expected = qe.load("cert"), command("classify cert train.csv")[1]
    packed = cert.pack(cert.encode(TABLE))
    for name in ("a.sig", "a.csv"):
        assert command(f"encode cert train.csv --out {name}")[0] == 0
    assert Path("a.sig").read_bytes().split(b"\n", 1)[1] == packed.tobytes() and packed.shape == (
        8,
        2,
    )
    assert Path("a.csv").read_text() == command("encode cert train.csv")[1]
    Path("b.csv").write_bytes(b"\xef\xbb\xbf" + Path("a.csv").read_bytes().replace(b"\n", b"\r\n"))
    Path("bare").write_bytes(packed.tobytes())
    np.save("packed.npy", packed)
    np.save("points.npy", TABLE)
    TABLE.to_csv("bare.csv", header=False, index=False)
    files = ("a.sig", "a.csv", "b.csv", "bare --packed", "packed.npy --packed", "points.npy")
    for file in (*files, "bare.csv --no-header"):
        assert command(f"classify cert/certificate.npz {file}")[:2] == (0, expected), file


def test_signatures_of_another_certificate_or_cut_short(command):
    command("encode cert train.csv --out a.sig")
    command("certify train.csv --label y --bits 12 --m 2 --out other")
    assert "another certificate" in command("classify other a.sig")[2]
    Path("a.sig").write_bytes(Path("a.sig").read_bytes()[:-1])
    assert "cut short" in command("classify cert a.sig")[2]


@pytest.mark.parametrize("row", range(1, 6))
@pytest.mark.parametrize(
    ("bad", "cause"), [("1,", "--drop-empty"), ("1,5,2", "fit"), ("1,x", "'x'")]
)
def test_a_bad_row_in_any_chunk_loses_nothing(command, monkeypatch, row, bad, cause):
    monkeypatch.setattr(tables, "_NUMBERS_AT_ONCE", 4)
    lines = TABLE.to_csv(index=False).splitlines()
    Path("new.csv").write_text("\n".join([*lines[:row], bad, *lines[row:]]))
    Path("old.csv").write_text("kept")
    status, _, err = command("classify cert new.csv --out old.csv --overwrite")
    assert status == 2 and cause in err and Path("old.csv").read_text() == "kept"
    if bad == "1,":
        _, out, err = command("classify cert new.csv --drop-empty")
        assert labels_in(out) == WRITTEN and "dropped 1 row " in err and f"\n{row}," not in out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("classify cert lacking.csv", "no column 'v'"),
        ("classify cert bare.csv", "--no-header"),
        ("classify nameless.npz bare.csv", "--no-header"),
        ("classify nameless.npz train.csv", "--ignore"),
        ("classify train.csv train.csv", "not a saved certificate"),
        ("encode cert train.csv --out bare.csv", "--overwrite"),
        ("encode cert train.csv --out train.csv --overwrite", "one of the inputs"),
        ("encode cert absent.csv --out a.sig", "absent.csv"),
    ],
)
def test_refusals(command, line, cause):
    TABLE[["u"]].to_csv("lacking.csv", index=False)
    TABLE.to_csv("bare.csv", header=False, index=False)
    qe.certify(TABLE.to_numpy(), np.repeat(LABELS, 2), bits=8).save("nameless.npz")
    status, out, err = command(line)
    assert status == 2 and not out and cause in err


def test_memory_does_not_grow_with_the_file(command, monkeypatch):
    monkeypatch.setattr(tables, "_NUMBERS_AT_ONCE", 2**14)
    peaks = []
    for rows in (40_000, 200_000):
        Path("big.csv").write_text("u,v\n" + "1.23456789012345,7.65432109876543\n" * rows)
        tracemalloc.start()
        assert command("encode cert big.csv --out big.sig --overwrite")[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0] and Path("big.sig").stat().st_size > 2 * rows


def test_outliers_and_lookalike_labels_are_reported(command):
    Path("two.csv").write_text("1,oak\n2,oak\n\n3,Oak\n4,oak\n5,oak\n8,Oak\n9,Oak\n")
    status, out, err = command("certify two.csv --no-header --label 2 --bits 4 --outliers 0.2")
    assert (
        status == 0
        and "counting from 1: 3\n" in out
        and "warning: the labels 'Oak' and 'oak'" in err
    )
