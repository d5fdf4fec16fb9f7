import doctest
import importlib.util
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import qeclipse_jax as qe

ROOT = Path(__file__).parents[1]
LAYERS = """
_jax _core random matrices ensembles quantisers sets embedding margins eclipses theory trials store
classify studies loading plots sklearn cli
""".split()  # noqa: SIM905
PUBLIC = """
Ball Embedding Reason __version__ draw_embedding eclipse load margin margin_grid plots replay sweep
Box ConvexSet Ellipsoid Hull SparseBall certify max_resolution min_measurements theory
LowRankBall clearance ensembles failure_probability min_bits
"""


def test_public_names():
    assert sorted(qe.__all__) == sorted(PUBLIC.split())
    assert all(getattr(qe, name) is not None for name in qe.__all__)


def test_kernels_load_no_heavy_library_and_change_no_setting():
    program = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import qeclipse_jax as qe
assert before == (dict(jax.config.values), dict(os.environ))
qe.margin([[1, 0]], qe.Ball([2, 0], 1))
assert not {"xarray", "pandas", "matplotlib", "typer"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_imports_run_down_the_layout():
    present = {path.stem for path in (ROOT / "qeclipse_jax").glob("[a-z]*")}
    assert present == {"py", *LAYERS[2:]}
    for height, layer in enumerate(LAYERS):
        home = ROOT / "qeclipse_jax" / layer
        for file in home.rglob("*.py") if home.is_dir() else [home.with_suffix(".py")]:
            package = ".".join(file.relative_to(ROOT).parent.parts)
            for name in re.findall(r"from (\.[.\w]*) import", file.read_text("utf-8")):
                imported = importlib.util.resolve_name(name, package).split(".")[1:2]
                above = LAYERS[height + 1 :] + ["classify"] * (layer == "studies")
                assert not set(imported) & set(above), (file, name)


@pytest.mark.slow
def test_docstring_examples():
    names = [found.name for found in pkgutil.walk_packages(qe.__path__, "qeclipse_jax.")]
    modules = [importlib.import_module(name) for name in names if "__main__" not in name]
    results = [doctest.testmod(module) for module in modules]
    assert sum(r.attempted for r in results) > 0 and not any(r.failed for r in results)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
@pytest.mark.slow
def test_manual(page, tmp_path, monkeypatch):
    """Its Python examples run, with their assertions, and its links lead somewhere."""
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": __name__})
