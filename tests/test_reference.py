"""The site's strict build checks what the API reference lists. This checks what it leaves out."""

import dataclasses
import inspect
import re
import typing
from pathlib import Path

import qeclipse_jax as qe

PAGES = Path(__file__).parents[1] / "docs" / "reference"


def listed(pages="*.md"):
    text = "\n".join(page.read_text("utf-8") for page in PAGES.glob(pages))
    return set(re.findall(r"^::: qeclipse_jax\.(\S+)$", text, re.MULTILINE))


def test_every_public_name_is_in_the_reference():
    assert set(qe.__all__) - listed() == {"__version__"}


def test_the_index_gives_each_public_name_with_its_page():
    index = (PAGES / "index.md").read_text("utf-8")
    assert set(qe.__all__) <= set(re.findall(r"`(\w+)`", index))

    rows = dict(re.findall(r"^\| \[.+?\]\((.+?)\) \| (.+) \|$", index, re.MULTILINE))
    assert set(rows) == {page.name for page in PAGES.glob("*.md")} - {"index.md"}
    for page, row in rows.items():
        assert set(re.findall(r"`(\w+)`", row)) == listed(page) & set(qe.__all__), page


def test_every_result_is_in_the_reference():
    functions = filter(inspect.isfunction, (getattr(qe, name) for name in qe.__all__))
    returned = [typing.get_type_hints(function)["return"] for function in functions]
    results = {kind.__name__ for kind in returned if dataclasses.is_dataclass(kind)}
    assert "Margin" in results
    assert results <= {path.split(".")[-1] for path in listed()}
