"""The command line that the figure scripts share."""

import argparse
from pathlib import Path


def save_figures(description, *makers):
    """Save what each maker returns, under its name."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("qeclipse-figures"))
    parser.add_argument("--format", choices=["png", "pdf", "svg"], default="png")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for make in makers:
        path = options.out / f"{make.__name__}.{options.format}"
        make().savefig(path, dpi=130, bbox_inches="tight")
        print(path)
