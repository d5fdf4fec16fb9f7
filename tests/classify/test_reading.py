import csv
from pathlib import Path

import numpy as np
import pytest

from qeclipse_jax.classify.tables.dialect import Dialect
from qeclipse_jax.classify.tables.reading import read_data

CLEAN = "u,v,kind\n1.5,-2,café\n0.25,1000,NA\n7,3e-2,007\n"
POINTS, LABELS = [[1.5, -2], [0.25, 1000], [7, 0.03]], ["café", "NA", "007"]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, label="kind", labels=None, ignore=(), **dialect):
    x, y, *_ = read_data(Path(name), label, labels and Path(labels), [*ignore], Dialect(**dialect))
    return np.asarray(x).tolist(), y.tolist()


def saved(content, name="data.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def indexed(header, *values):
    return "".join(map("{},{}\n".format, (header, *values), CLEAN.splitlines()))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n\n") + ",,\n",
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("1.5", '"1.5"').replace("é", "e\u0301"),
        indexed("", 0, 1, 2),
    ],
)
def test_files_that_need_no_flag(content):
    assert read(saved(content)) == (POINTS, LABELS)


SEMICOLONS = CLEAN.replace(",", ";")
COMMAS = SEMICOLONS.replace(".", ",")


@pytest.mark.parametrize(
    ("content", "flags", "noted"),
    [
        (SEMICOLONS, {"sep": ";"}, ["';'"]),
        (CLEAN.replace(",", "\t"), {"sep": "tab"}, [r"'\t'"]),
        (COMMAS, {"sep": ";", "decimal": ","}, ["';'", "decimal commas"]),
        ("My data\n" + CLEAN, {"skip_rows": 1}, ["line 2"]),
        ("kind\n\nYear,2020,\n,,\n" + CLEAN, {"skip_rows": 4}, ["line 5"]),
        (
            "A, B and C;;\n" + COMMAS,
            {"sep": ";", "decimal": ",", "skip_rows": 1},
            ["';'", "line 2", "commas"],
        ),
    ],
)
def test_layouts_are_found_with_a_note(content, flags, noted):
    assert read(saved(content)) == read("data.csv", **flags) == (POINTS, LABELS)
    np.save("labels.npy", LABELS)
    assert read("data.csv", None, "labels.npy", ["kind"]) == (POINTS, LABELS)
    for given, expected in (({}, noted), (flags, [])):
        notes = read_data(Path("data.csv"), "kind", None, [], Dialect(**given))[2]
        assert all(part in note for part, note in zip(expected, notes, strict=True))


@pytest.mark.parametrize("sep", ",;\t|")
@pytest.mark.parametrize(
    ("group", "decimal"),
    [",.", ".,", " ,", " .", "\u00a0,", "\u202f,", "\u2009.", "'.", "\u2019.", "',"],
)
def test_thousands_marks(sep, group, decimal):
    points = [[1237.0, 1500], [-1234567.25, 12], [0.1, 999000]]
    marks = str.maketrans({",": group, ".": decimal})
    with open("data.csv", "w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=sep)
        writer.writerow(["u", "v", "kind"])
        for row, label in zip(points, LABELS, strict=True):
            writer.writerow([*(f"{value:,}".translate(marks) for value in row), label])
    assert read("data.csv") == read("data.csv", decimal=decimal) == (points, LABELS)
    notes = read_data(Path("data.csv"), "kind", None, [], Dialect())[2]
    assert "thousands marks" in notes[-1] and notes[-1].endswith("is read as 1237")


@pytest.mark.parametrize(
    ("cells", "decimal", "values"),
    [
        (["1,500", "12,250"], ",", [1.5, 12.25]),
        (["1,500", "12,250"], ".", [1500, 12250]),
        (["1.500", "12.250"], ",", [1500, 12250]),
        (["1.500", "12.250"], ".", [1.5, 12.25]),
        (["1.500", "1.000.000"], None, [1500, 10**6]),
        (["1,500", "0,250"], None, [1.5, 0.25]),
        (["1,500", "12,34,567"], None, [1500, 1234567]),
        (["1 500", "\u22122"], None, [1500, -2]),
    ],
)
def test_what_settles_a_doubtful_mark(cells, decimal, values):
    content = "u;kind\n" + "".join(f"{cell};a\n" for cell in cells)
    assert read(saved(content), decimal=decimal)[0] == [[value] for value in values]


def test_the_decimal_mark_is_sought_in_the_whole_table():
    start = "u;kind\n" + "7;a\n" * 3000 + "1,500;b\n"
    assert read(saved(start + "0,5;b\n"))[0][-2:] == [[1.5], [0.5]]
    assert read(saved(start + "0.5;b\n"))[0][-2:] == [[1500], [0.5]]
    with pytest.raises(ValueError, match="line 3002: the mark in '1,500'"):
        read(saved(start))


def test_a_title_is_found_with_no_name_to_look_for():
    np.save("labels.npy", LABELS)
    content = "Lengths, in mm\n\nu;v\n1,5;-2\n0,25;1000\n7;0,03\n"
    assert read(saved(content), None, "labels.npy") == (POINTS, LABELS)


def test_a_header_in_another_case():
    assert read(saved(CLEAN.replace("kind", "KIND"))) == (POINTS, LABELS)
    assert read(saved(CLEAN.replace("v", "KIND"))) == (POINTS, LABELS)  # the exact name wins


def test_a_table_with_no_header():
    body = CLEAN.split("\n", 1)[1]
    for content in (body, COMMAS.split("\n", 1)[1]):
        assert read(saved(content), "3", header=False) == (POINTS, LABELS)
    for label in ("3", "kind", "café"):
        with pytest.raises(ValueError, match="--no-header"):
            read(saved(2 * body), label)


def test_dropped_rows_are_counted_and_leave_other_labels_in_step():
    np.save("labels.npy", ["gone", *LABELS])
    saved("u,v\n1,\n1.5,-2\n0.25,1000\n7,0.03\n")
    x, y, notes, *_ = read_data(
        Path("data.csv"), None, Path("labels.npy"), [], Dialect(drop_empty=True)
    )
    assert (x.to_numpy().tolist(), y.tolist()) == (POINTS, LABELS) and "dropped 1 row " in notes[0]


def test_rows_of_empty_cells_and_labels_apart():
    saved("u,v\n1.5,-2\n,\n0.25,1000\n7,0.03\n")
    for lines in (LABELS, [LABELS[0], "gone", *LABELS[1:]]):
        x, y, notes, *_ = read_data(
            Path("data.csv"), None, Path(saved("\n".join(lines), "y.txt")), [], Dialect()
        )
        assert (x.to_numpy().tolist(), y.tolist()) == (POINTS, LABELS)
        assert "skipped 1 " in notes[0] and "if it is a header" in notes[1]


def test_a_missing_number_is_no_label():
    assert read(saved("u,kind\n1,0\n7,NA\n3,1\n"), drop_empty=True) == ([[1], [3]], [0, 1])


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN.replace(",", "   "), {"sep": r"\s+"}),
        ("1,2,3\n" + CLEAN, {"skip_rows": 1}),
        (CLEAN + "1,,café\n?,2,NA\n3,4,\n", {"drop_empty": True}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (indexed("", 5, 2, 9), {"ignore": ["Unnamed: 0"]}),
        (indexed("who", "p", "q", "r"), {"ignore": ["who"]}),
    ],
)
def test_each_missing_flag_is_named(content, flags):
    assert read(saved(content), **flags) == (POINTS, LABELS)
    for missing in flags:
        with pytest.raises(ValueError, match="--" + missing.replace("_", "-")):
            read("data.csv", **{name: value for name, value in flags.items() if name != missing})


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (CLEAN.replace("1000", ""), {}, "row 2, column 'v', is empty"),
        (CLEAN.replace("1000", "n/a"), {}, "row 2, column 'v', is empty"),
        (CLEAN.replace("1000", '"10,00"'), {}, "row 2, column 'v', holds '10,00'"),
        (CLEAN.replace("1000", "1 00"), {}, "row 2, column 'v', holds '1 00'"),
        (CLEAN.replace("1000", "1.12.2020"), {}, "row 2, column 'v', holds '1.12.2020'"),
        (CLEAN.replace("1000", '"1 000,000.5"'), {}, "row 2, column 'v', holds"),
        ('u,kind\n7,a\n\n"1,500",b\n', {}, "line 4: the mark in '1,500' .* --decimal . if .* 1500"),
        (CLEAN, {"decimal": "5"}, "--decimal must"),
        (CLEAN, {"decimal": "e"}, "--decimal must"),
        (CLEAN, {"decimal": "-"}, "--decimal must"),
        (CLEAN, {"sep": "."}, "--sep cannot"),
        (CLEAN, {"sep": "0"}, "--sep cannot"),
        (CLEAN, {"sep": "comma"}, "--sep must"),
        (CLEAN.replace("1000", "1_000"), {}, "row 2, column 'v', holds '1_000'"),
        (CLEAN.replace("1000", "inf"), {}, "row 2, column 'v'"),
        ("u;kind\n1,5;a\n1.25;b\n", {"sep": ";", "decimal": ","}, "row 2, column 'u', holds"),
        (CLEAN.replace("1000", "many"), {}, "row 2, column 'v', holds 'many'"),
        ("u;kind\n1,500;a\n12,250;b\n", {}, "may group thousands. Give --decimal ,"),
        ("u;kind\n1.500;a\n12.250;b\n", {}, "may group thousands. Give --decimal ."),
        ("u\tlot\tkind\n1,500\t1,2\ta\n900\t\tb\n", {"ignore": ["lot"]}, "may group thousands"),
        ("1,?,a\n7,8,b\n3,3,a\n", {"label": "a"}, "--no-header"),
        ("Kind,u,KIND\na,1,b\n", {}, "2 columns named 'kind'"),
        (CLEAN.replace("NA", ""), {}, "row 2, has no label"),
        (CLEAN.replace(".", ","), {}, "do not fit its header"),
        (CLEAN.replace("v", "kind"), {}, "2 columns named 'kind'"),
        ("1,2,a\n3,4,a\n5,6,b\n", {"label": "a"}, "add a header"),
        ("u,v,kind\n", {}, "no rows"),
        ("", {}, "empty"),
        (CLEAN, {"label": None}, "--label"),
        (CLEAN, {"encoding": "klingon"}, "--encoding"),
    ],
)
def test_refusals(content, flags, message):
    with pytest.raises(ValueError, match=message):
        read(saved(content), **flags)


def test_tabs_numpy_files_and_labels_apart():
    np.savez("both.npz", x=POINTS, kind=LABELS)
    np.save("images.npy", np.reshape(POINTS, (3, 2, 1)))
    np.save("labels.npy", LABELS)
    found = [
        read(saved(CLEAN.replace(",", "\t"), "data.tsv")),
        read("both.npz"),
        read("images.npy", None, "labels.npy"),
        read("images.npy", None, saved("\n".join(LABELS), "labels.txt")),
        read("images.npy", "kind", saved(CLEAN)),
    ]
    assert found == [(POINTS, LABELS)] * 5
    with pytest.raises(ValueError, match=r"3 points, but .* 4 labels"):
        read("images.npy", None, saved("\n".join(["kind", *LABELS]), "labels.txt"))


def test_numpy_files_that_are_refused():
    np.savez("objects.npz", x=POINTS, kind=np.array(LABELS, object))
    np.savez("three.npz", x=POINTS, other=POINTS, kind=LABELS)
    saved(Path("three.npz").read_bytes()[:-50], "cut.npz")
    for name, message in (("objects", "pickle"), ("three", "--ignore"), ("cut", "damaged")):
        with pytest.raises(ValueError, match=message):
            read(f"{name}.npz")
    assert read("three.npz", ignore=["other"]) == (POINTS, LABELS)


ROWS = ["u,v,kind", "5,2,a", "1,7,a", "9,4,b", "3,3,b"]


@pytest.mark.parametrize(
    ("lines", "named"),
    [
        ([f"{k or 'number'},{row}" for k, row in enumerate(ROWS)], "--ignore 'number'"),
        ([f"{k**2 or 'ID'},{row}" for k, row in enumerate(ROWS)], "--ignore 'ID'"),
        ([*ROWS, "18,16,Total"], "data row 5 of data.csv is the sum"),
        ([*ROWS[:2], '1,7,"', '9,4,"', ROWS[4]], 'line 3: a " opens'),
    ],
)
def test_what_may_not_be_data_is_refused_unless_it_is_vouched_for(lines, named):
    name = saved("\n".join(lines))
    with pytest.raises(ValueError, match=f"{named}.*--as-is"):
        read(name)
    assert read(name, as_is=True)[0][0][-2:] == [5, 2]


def test_a_note_of_several_lines_is_one_cell():
    name = saved('u,v,note,kind\n5,2,"one, two\nthree",a\n1,7,5" wide,b\n')
    assert read(name, ignore=["note"]) == ([[5, 2], [1, 7]], ["a", "b"])


@pytest.mark.parametrize(("sep", "flag"), [("\t", None), ("|", None), (";", ";"), (" ", r"\s+")])
@pytest.mark.parametrize("first", ["410", "12.000"])
def test_a_point_may_group_thousands_unless_a_cell_settles_it(first, sep, flag):
    def table(v="7", note="x"):
        text = f"u,v,note,kind\n{first},1,x,a\n1.520,5,x,b\n3.250,{v},{note},b\n"
        return saved(text.replace(",", sep))

    def column(name, **flags):
        return [u for u, _ in read(name, ignore=["note"], sep=flag, **flags)[0]]

    with pytest.raises(ValueError, match=r"--decimal \. if it is decimal.* number is (1520|12000)"):
        column(table())
    assert column(table(), decimal=",") == [int(first.replace(".", "")), 1520, 3250]
    decimals = [float(first), 1.52, 3.25]
    assert column(table(), decimal=".") == column(table(v="0.410")) == decimals
    assert column(table(note="2.5")) == decimals


def test_a_point_is_decimal_between_commas():
    assert read(saved("u,kind\n1.520,a\n12.000,b\n"))[0] == [[1.52], [12]]


BARE = "1,5\n2,3\n9,4\n7,7\n"


@pytest.mark.parametrize(
    ("points", "flags"),
    [
        (BARE, {"header": False}),
        ("u,v\n" + BARE, {}),
        ("Two lines\nof title\nu;v\n" + BARE.replace(",", ";"), {"skip_rows": 2, "sep": ";"}),
    ],
)
@pytest.mark.parametrize(
    ("labels", "label"),
    [
        ("0\n0\n1\n1\n", None),
        ("kind\n0\n0\n1\n1\n", None),
        ("kind\n0\n0\n1\n1\n", "kind"),
        ("who,kind\nx,0\ny,0\nz,1\nx,1\n", "kind"),
        ("who,kind\nx,0\ny,0\nz,1\nx,1\n", "2"),
        ("x,0\ny,0\nz,1\nx,1\n", "2"),
    ],
)
def test_points_and_labels_are_each_read_as_they_are(points, flags, labels, label):
    found = read(saved(points), label, saved(labels, "labels.csv"), **flags)
    assert found == ([[1, 5], [2, 3], [9, 4], [7, 7]], [0, 0, 1, 1])


def test_a_label_too_many_is_no_header():
    with pytest.raises(ValueError, match=r"4 points, but .* 5 labels"):
        read(saved(BARE), None, saved("0\n0\n1\n1\n1\n", "labels.csv"), header=False)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ("@relation r\n@ATTRIBUTE u numeric\n@attribute kind {a,b}\n@data\n1,a\n5,b\n", "ARFF"),
        (f"```csv\n{CLEAN}```\n", "Markdown fence"),
    ],
)
def test_other_formats_are_refused_by_name(content, named):
    with pytest.raises(ValueError, match=named):
        read(saved(content))
