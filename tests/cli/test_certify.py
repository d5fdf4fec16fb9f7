import json

import numpy as np
import pandas as pd
import pytest

import qeclipse_jax as qe

LABELS = ["=1+1", "[bold]", "$x$", "\x1b[31m"]


@pytest.fixture(autouse=True)
def table(tmp_path):
    rows = {"u": [0, 1, 9, 8, 0, 1, 9, 8], "v": [0, 1, 0, 1, 9, 8, 9, 8], "y": sorted(LABELS * 2)}
    pd.DataFrame(rows).to_csv(tmp_path / "data.csv")
    return pd.DataFrame(rows)


def test_certified_and_labels_stay_text(command, table, tmp_path):
    line = "certify data.csv --label y --max-m 8 --out here --format svg"
    status, out, err = command(line)
    assert status == 0 and "Certified" in out and "fewest" in out and "left out" in err
    assert qe.load("here").verify(table, table.y) and "\x1b" not in out
    figure = (tmp_path / "here/margins.svg").read_text("utf-8")
    for label in [*LABELS[:3], r"\x1b[31m"]:
        assert label in out and f"<!-- {label} -->" in figure
    assert "Oblique-78" not in figure  # the italic x of mathematics

    before = (tmp_path / "here/certificate.npz").read_bytes()
    status, _, err = command(f"{line} --seed 1")
    assert status == 2 and "--overwrite" in err
    assert (tmp_path / "here/certificate.npz").read_bytes() == before
    assert command(f"{line} --seed 1 --overwrite")[0] == 0 and qe.load("here").seed == 1


@pytest.mark.parametrize("name", ["more.csv", "more.npz"])
def test_noise_rounding_groups_and_weights(command, name):
    y = np.arange(60) % 2
    x = np.random.default_rng(0).standard_normal((60, 2)) + 3 * y[:, None]
    subject = np.char.add("s", (np.arange(60) // 6).astype(str))
    weight = 0.5 * (np.arange(60) % 4)
    table = pd.DataFrame({"u": x[:, 0], "Weight": weight, "y": y, "v": x[:, 1], "who": subject})
    table.to_csv("more.csv", sep=";", decimal=",", index=False)
    np.savez("more.npz", x=x, y=y, who=subject, weight=weight)
    status, out, _ = command(
        f"certify {name} --label y --bits 4 --outliers 0.2 --noise 0.1 --weight-bits 4 --json "
        "--holdout 0.3 --groups who --sample-weight weight --class-weight 1=3 --out here"
    )
    options = {"bits": 4, "outliers": 0.2, "noise": 0.1, "weight_bits": 4, "holdout": 0.3}
    direct = qe.certify(x, y, **options, groups=subject, sample_weight=weight, class_weight={1: 3})
    result = json.loads(out)
    assert status == 0 and result["message"] == str(direct)
    assert result["holdout"]["low"] == direct.holdout.low and result["noise"] == 0.1
    np.testing.assert_allclose(qe.load("here").thresholds, direct.thresholds)


def test_a_row_of_totals_is_refused(command, table):
    assert command("certify data.csv --label y --bits 6 --out here")[0] == 0
    table.loc[8] = [36, 36, "Total"]
    table.to_csv("total.csv", index=False)
    for verb in ("encode", "classify"):
        status, _, error = command(f"{verb} here total.csv")
        assert status == 2 and "data row 9 of total.csv is the sum" in error
        assert command(f"{verb} here total.csv --as-is")[0] == 0
        assert "sum" not in command(f"{verb} here data.csv")[2]
    assert "is the sum" in command("certify total.csv --label y --bits 10")[2]


def test_not_certified(command):
    status, out, _ = command("certify data.csv --label y --m 8 --delta 1000 --json")
    result = json.loads(out)
    assert status == 1 and not result["certified"] and result["labels"] == sorted(LABELS)
    assert [failure["more_rows_help"] for failure in result["failures"]] == [True] * 6


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("absent.csv --label y", "absent.csv"),
        ("data.csv --label z", "no column 'z'"),
        ("data.csv --label y --m 0", "m must"),
        ("data.csv --label y --noise -1", "noise must"),
        ("data.csv --label y --weight-bits 0", "weight_bits must"),
        ("data.csv --label y --groups z", "no column 'z'"),
        ("data.csv --label y --groups y", "holds the labels"),
        ("data.csv --label y --sample-weight y", "--sample-weight names 'y'"),
        ("data.csv --label y --class-weight z=2", "--class-weight names 'z'"),
        ("data.csv --label y --class-weight =1+1=two", "needs a number"),
    ],
)
def test_bad_input(command, line, cause):
    status, out, err = command(f"certify {line}")
    assert status == 2 and not out and cause in err.splitlines()[-1]
