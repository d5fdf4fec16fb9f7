"""Nothing outside `_jax/` leans on JAX's inner workings by name."""

import re
from pathlib import Path

import qeclipse_jax

INNER_WORKINGS = re.compile(
    r"jax\.(_src|core|extend|interpreters|experimental)\b"
    r"|from jax import .*\b(core|extend|interpreters|experimental)\b"
    r"|optimization_barrier|XLA_FLAGS|\bxla_[a-z]|F32_F32"
)


def test_the_tricks_live_in_one_folder():
    package = Path(qeclipse_jax.__file__).parent
    sources = package.rglob("*.py")
    with_tricks = [file for file in sources if INNER_WORKINGS.search(file.read_text("utf-8"))]
    assert {file.relative_to(package).parts[0] for file in with_tricks} == {"_jax"}, with_tricks
