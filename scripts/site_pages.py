"""A hook of mkdocs: the README is the site's home, and its table of contents is the site's menu."""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}
PLAIN_FILES = ("LICENSE", "CITATION.cff")


def as_in_site(name):
    return (ROOT / name).read_text("utf-8").replace("](docs/", "](")


def on_config(config):
    contents = as_in_site("README.md").partition("## Manual")[2]
    config.nav = [{"Home": "index.md"}]
    for heading, links in re.findall(r"^\| ([^|]+) \| (\[.+) \|$", contents, re.MULTILINE):
        pages = [{title: page} for title, page in re.findall(r"\[(.+?)\]\((.+?)\)", links)]
        config.nav.append({heading: pages})
    generated = sorted(path.name for path in (ROOT / "docs/reference").glob("*.md"))
    config.nav.append({"API": [f"reference/{name}" for name in generated if name != "index.md"]})


def on_files(files, config):
    for name, page in PAGES.items():
        files.append(File.generated(config, page, content=as_in_site(name)))
    for name in PLAIN_FILES:
        files.append(File.generated(config, name, abs_src_path=str(ROOT / name)))
