"""Delimited text, read by pandas exactly as the flags say. Nothing about the format is guessed."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .inputs import check_size, checked_points

# Before 3.1, pandas reads most floats with an error in the last place unless it is told not to.
_OLDER = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT = {"float_precision": "round_trip"} if _OLDER else {}


@dataclass(frozen=True)
class Dialect:
    sep: str | None = None  # a tab for .tsv and .tab, and otherwise a comma
    decimal: str = "."
    skip_rows: int = 0
    encoding: str = "utf-8-sig"

    def separator(self, path: Path) -> str:
        if self.sep is None:
            return "\t" if path.suffix.lower() in (".tsv", ".tab") else ","
        return "\t" if self.sep in (r"\t", "tab") else self.sep

    def read(self, path: Path, **options: Any) -> pd.DataFrame:
        sep = self.separator(path)
        if len(self.decimal) != 1 or (len(sep) != 1 and sep != r"\s+"):
            raise ValueError(
                r"--decimal must be one character, and --sep one character, tab or \s+"
            )
        try:
            with warnings.catch_warnings():
                # With only a warning, pandas drops the cells that lie beyond the header.
                warnings.simplefilter("error", pd.errors.ParserWarning)
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                return pd.read_csv(
                    path,
                    sep=sep,
                    decimal=self.decimal,
                    skiprows=self.skip_rows,
                    encoding=self.encoding,
                    compression=None,
                    index_col=False,
                    **_EXACT,
                    skipinitialspace=True,
                    keep_default_na=False,
                    na_values=[""],
                    **options,
                )
        except UnicodeError:
            raise ValueError(
                f"{path} is not {self.encoding} text; give its --encoding, such as cp1252 or "
                "utf-16. A workbook or an archive must be saved as CSV first"
            ) from None
        except LookupError as error:
            raise ValueError(f"--encoding: {error}") from None
        except pd.errors.EmptyDataError:
            past = f" past --skip-rows {self.skip_rows}" if self.skip_rows else ""
            raise ValueError(f"{path} is empty{past}") from None
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            detail = str(error).split("C error: ")[-1].split(". This leads")[0].strip(" \n.")
            raise ValueError(
                f"the rows of {path} do not fit its header, with fields split at {sep!r} "
                f"({detail}). Check --sep, and give --skip-rows if a title stands above the header"
            ) from None


def _header(path: Path, dialect: Dialect, wanted: list[str]) -> list[str]:
    cells = dialect.read(path, header=None, nrows=1, dtype=str).iloc[0].fillna("")
    names = [cell.strip() or f"Unnamed: {k}" for k, cell in enumerate(cells)]
    for name in wanted:
        if names.count(name) > 1:
            raise ValueError(f"{path} has {names.count(name)} columns named {name!r}")
        if name not in names:
            shown = ", ".join(f"{cell!r:.60}" for cell in names[:8]) + ", ..." * (len(names) > 8)
            raise ValueError(
                f"{path} has no column {name!r}; its header reads as {shown}. Give --sep if fields "
                f"are not split at {dialect.separator(path)!r}, --skip-rows if a title stands "
                "above the header, or --encoding if it is garbled"
            )
    return names


def _body(path: Path, dialect: Dialect, names: list[str], text: list[str]) -> pd.DataFrame:
    """The rows that are not blank, numbered from 1, with columns numbered from 0."""
    with path.open("rb") as file:
        check_size(sum(1 for _ in file) - 1 - dialect.skip_rows, len(names) - len(text))
    types = {names.index(name): str for name in text}
    frame = dialect.read(path, header=0, names=range(len(names)), dtype=types)
    frame.index += 1
    blank = frame.isna().all(axis=1)
    if blank.all():
        raise ValueError(f"{path} has no rows below its header")
    return frame[~blank] if blank.any() else frame


def _labels(path: Path, column: pd.Series) -> np.ndarray:
    """Text, unless every label is an integer as Python would write it."""
    text = column.fillna("").str.strip().str.normalize("NFC")
    for row in text.index[text == ""]:
        raise ValueError(f"{path}, data row {row}, has no label")
    whole = text.str.fullmatch("0|-?[1-9][0-9]{0,17}").all()
    return np.array(text.tolist(), dtype=np.int64 if whole else str)


def read_labels(path: Path, label: str | None, dialect: Dialect) -> np.ndarray:
    """The column `label` of a table, or else one label on each line."""
    if label is None:
        frame = dialect.read(path, header=None, dtype=str)
        if frame.shape[1] > 1:
            raise ValueError(f"{path} has {frame.shape[1]} columns; name one with --label")
        frame.index += 1
        return _labels(path, frame[0])
    names = _header(path, dialect, [label])
    return _labels(path, _body(path, dialect, names, [label])[names.index(label)])


def _numbers(column: pd.Series, decimal: str) -> pd.Series:
    """A column that pandas left as text: the cells that are numbers, and the others as they are."""

    def parse(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        try:
            return float(cell.translate({ord("."): "!", ord("_"): "!", ord(decimal): "."}))
        except ValueError:
            return _Text(cell) if cell.strip() else np.nan

    return column.astype(object).map(parse)


class _Text(str):
    """Not a number in this dialect, even if Python would take it for one."""

    def __float__(self) -> float:
        return np.nan


def read_table(
    path: Path, label: str | None, ignore: list[str], dialect: Dialect
) -> tuple[pd.DataFrame, np.ndarray | None, list[str]]:
    """The features, the labels if they are in this file, and notes for the user."""
    text = [*ignore, *([] if label is None else [label])]
    names = _header(path, dialect, text)
    frame, notes = _body(path, dialect, names, text), []
    labels = None if label is None else _labels(path, frame[names.index(label)])
    others = [name for name in names if name not in text]
    numeric = pd.to_numeric(pd.Series(others).str.replace(",", "."), errors="coerce").notna().all()
    if labels is not None and others and numeric and names != list(map(str, range(len(names)))):
        if label in labels.astype(str):
            raise ValueError(
                f"the first row of {path} is data; add a header that names the columns"
            )
        notes.append(f"the first row of {path} is taken as its header, though it holds numbers")

    kept = []
    for k, name in enumerate(names):
        column, nameless = frame[k], name == f"Unnamed: {k}"
        if name in text or (nameless and column.isna().all()):
            continue
        counts = column.dtype.kind in "if" and len(column) > 2 and (column.diff()[1:] == 1).all()
        if nameless and counts:
            notes.append(f"column {k + 1} has no name and counts the rows, so it is left out")
        elif name.startswith("Unnamed: "):
            raise ValueError(
                f"column {k + 1} of {path} has no name, like a saved index; leave it out with "
                f"--ignore '{name.encode('unicode_escape').decode()}', or name it"
            )
        else:
            if counts or name.lower() in ("index", "id", "level_0"):
                notes.append(
                    f"column {name!r} looks like an index, and is used as a feature; leave it out "
                    f"with --ignore {name!r}"
                )
            if column.dtype.kind not in "iufb":
                frame[k] = _numbers(column, dialect.decimal)
            kept.append(k)
    if not kept:
        raise ValueError(f"{path} has no column of features")
    features = frame[kept].set_axis([names[k] for k in kept], axis=1)
    try:
        points = checked_points(features, lambda row: f"{path}, data row {frame.index[row]}")
    except ValueError as error:
        hint = (
            ""
            if "is empty" in str(error)
            else f"--decimal sets the decimal mark, now {dialect.decimal!r}, and "
        )
        raise ValueError(f"{error}; {hint}--ignore COLUMN leaves a column out") from None
    return pd.DataFrame(points, columns=features.columns, copy=False), labels, notes
