"""Sphinx's settings. The README and the changelog join the site, with no second copy of them."""

import re
from pathlib import Path

PROJECT = Path(__file__).parent.parent
OUTSIDE_DOCS = {"index": "README.md", "changelog": "CHANGELOG.md"}

project = "molrec-bridge"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
default_role = "code"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
autodoc_default_options = {"members": True}
napoleon_use_ivar = True
html_theme = "furo"
html_title = project
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = False


def adapt_page(app, name, source):
    if name in OUTSIDE_DOCS:
        text = (PROJECT / OUTSIDE_DOCS[name]).read_text(encoding="utf-8")
        text = text.replace("](docs/", "](").replace("](CHANGELOG.md)", "](changelog.md)")
        source[0] = f"{text}\n{source[0]}"
    # The code is not on the site, so a link to it is left as its text.
    source[0] = re.sub(r"\[([^]]*)\]\((\.\./\.\./|LICENSE)[^)]*\)", r"\1", source[0])


def setup(app):
    app.connect("source-read", adapt_page)
