"""MkDocs hooks that put the README and the changelog on the site, with no second copy of them."""

import re
from pathlib import Path

from mkdocs.structure.files import File

PROJECT = Path(__file__).parent.parent
OUTSIDE_DOCS = {"index.md": "README.md", "CHANGELOG.md": "CHANGELOG.md", "LICENSE": "LICENSE"}


def on_files(files, config):
    for name, source in OUTSIDE_DOCS.items():
        text = (PROJECT / source).read_text(encoding="utf-8")
        files.append(File.generated(config, name, content=text.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown, **_):
    """The tests are not on the site, so a link to one is left as its text."""
    return re.sub(r"\[([^]]*)\]\(\.\./tests/[^)]*\)", r"\1", markdown)
