"""The manual's examples run, its links lead somewhere, and its generated page is current."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from molrec_bridge.cli import main

PROJECT = Path(__file__).parent.parent
PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
}


def examples(text):
    for language, code in re.findall(r"(?ms)^```(python|sh)\n(.*?)^```", text):
        if language == "python":
            yield language, code
        else:
            yield from ((language, line) for line in code.splitlines() if line.startswith("mrec "))


@pytest.mark.parametrize(
    "page", [p for p, text in PAGES.items() if any(examples(text))], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    shutil.copytree(
        PROJECT / "fixtures", tmp_path / "fixtures", ignore=shutil.ignore_patterns("archive")
    )
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in examples(PAGES[page]):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            result = CliRunner().invoke(main, shlex.split(code, comments=True)[1:])
            assert result.exit_code == 0, f"{code}\n{result.output}"
    assert list(tmp_path.glob("*.mrec*"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, heading in re.findall(r"\]\(([\w/.-]+)#?([\w-]*)\)", PAGES[page]):
        text = (page.parent / target).read_text(encoding="utf-8")
        assert not heading or re.search(rf"(?mi)^#+ {heading.replace('-', ' ')}$", text), heading


def test_the_page_of_fields_is_current():
    assert (
        runpy.run_path(PROJECT / "docs/generate_fields.py")["page"]()
        == PAGES[PROJECT / "docs/fields.md"]
    )
