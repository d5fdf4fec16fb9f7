"""Run the code of docs/tutorial.md, which draws that page's figures."""

import argparse
import contextlib
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=DOCS / "figures")
    folder = parser.parse_args().out
    folder.mkdir(parents=True, exist_ok=True)

    page = (DOCS / "tutorial.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    # The page saves its figures in the current folder.
    with contextlib.chdir(folder):
        exec("\n".join(blocks), {"__name__": __name__})
    print(*sorted(folder.glob("tutorial_*.png")), sep="\n")


if __name__ == "__main__":
    main()
