import doctest
import importlib
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import qeclipse_jax as qe

ROOT = Path(__file__).parents[1]
PUBLIC = """
Ball Embedding Reason __version__ draw_embedding eclipse load margin margin_grid plots replay sweep
Box ConvexSet Ellipsoid Hull SparseBall certify max_resolution min_measurements theory
LowRankBall clearance ensembles failure_probability min_bits quantisers solvers Union
separation_ratio transition bench prove Intersection code_distance cover separation_loss
"""
OPTIONAL = re.compile(r"__main__|triton\.|gram\.(fused|kernel)")  # the last three need Triton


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
assert not {"xarray", "pandas", "matplotlib", "typer", "triton", "flax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def lint_imports(folder):
    """import-linter's report on the package in `folder`, by the contracts of pyproject.toml."""
    program = """
import sys
from importlinter.cli import lint_imports
sys.exit(lint_imports(config_filename=sys.argv[1], no_cache=True))
"""
    line = [sys.executable, "-c", program, ROOT / "pyproject.toml"]
    return subprocess.run(line, cwd=folder, capture_output=True, encoding="utf-8", check=False)


def test_imports_run_down_the_layout():
    report = lint_imports(ROOT)
    assert report.returncode == 0, report.stdout


def test_an_import_from_above_is_caught_in_any_spelling(tmp_path):
    package = shutil.copytree(ROOT / "qeclipse_jax", tmp_path / "qeclipse_jax")
    (package / "sets" / "relative.py").write_text("from .. import cli\n")
    (package / "sets" / "absolute.py").write_text("import qeclipse_jax.plots\n")
    report = lint_imports(tmp_path)
    assert report.returncode == 1
    assert "qeclipse_jax.sets.relative -> qeclipse_jax.cli" in report.stdout
    assert "qeclipse_jax.sets.absolute -> qeclipse_jax.plots" in report.stdout


@pytest.mark.slow
def test_docstring_examples():
    names = [found.name for found in pkgutil.walk_packages(qe.__path__, "qeclipse_jax.")]
    modules = [importlib.import_module(name) for name in names if not OPTIONAL.search(name)]
    results = [doctest.testmod(module) for module in modules]
    assert sum(r.attempted for r in results) > 0 and not any(r.failed for r in results)


PAGES = [
    pytest.param(page, id=page.name, marks=[] if page.name == "README.md" else pytest.mark.slow)
    for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
]


@pytest.mark.parametrize("folder", ["benchmarks", "scripts"])
def test_a_folder_of_scripts_has_them_all_in_its_index(folder):
    index = (ROOT / folder / "README.md").read_text("utf-8")
    scripts = {script.name for script in (ROOT / folder).glob("*.py")}
    assert set(re.findall(r"`(\w+\.py)`", index)) == scripts


def test_every_figure_is_shown():
    text = "\n".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    figures = {figure.name for figure in ROOT.glob("docs/figures/*")}
    assert set(re.findall(r"\]\(figures/(.+?)\)", text)) == figures


@pytest.mark.parametrize("page", PAGES)
def test_manual(page, tmp_path, monkeypatch):
    """Its Python examples run, with their assertions, and its links lead somewhere."""
    text = page.read_text("utf-8")
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": __name__})
