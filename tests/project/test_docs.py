"""The manual's examples print what it shows, and its links lead somewhere."""

import contextlib
import doctest
import glob
import io
import os
import re
import runpy
import shlex
import shutil

import pytest
from click.testing import CliRunner
from places import PROJECT

from molrec_bridge.cli import main
from molrec_bridge.options import OPTION_NAMES

PAGES = {
    page: page.read_text(encoding="utf-8")
    for page in [*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/*/*.md"))]
}


def examples(text):
    """Each example's language, its code, and the output that the page shows for it."""
    blocks = re.findall(r"(?ms)^```(\w*)[^\n]*\n(.*?)^```", text)
    for (language, body), (next_language, next_body) in zip(
        blocks, [*blocks[1:], ("", "")], strict=False
    ):
        if language == "python":
            shows_output = next_language == "text" and "print(" in body
            yield language, body, next_body if shows_output else ""
        elif language == "console":
            for command in re.split(r"(?m)^\$ ", body.replace("\\\n", ""))[1:]:
                line, _, output = command.partition("\n")
                yield language, line, output


def run_python(code, names):
    assert not re.search(r"(?m)^\s*assert ", code), "examples print their results"
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, "example", "exec"), names)
    return printed.getvalue()


def run_command(line):
    program, *words = shlex.split(line, comments=True)
    if program == "cd":
        os.chdir(*words)
        return ""
    assert program == "mrec"
    arguments = []
    for word in words:
        is_quoted = f"'{word}'" in line or f'"{word}"' in line
        arguments += [word] if is_quoted else sorted(glob.glob(word)) or [word]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (result.exit_code == 0) != ("error: " in result.output), f"{line}\n{result.output}"
    return result.output


@pytest.mark.parametrize(
    "page", [p for p, text in PAGES.items() if any(examples(text))], ids=lambda p: p.name
)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    shutil.copytree(
        PROJECT / "fixtures", tmp_path / "fixtures", ignore=shutil.ignore_patterns("archive")
    )
    monkeypatch.chdir(tmp_path)
    names, leeway = {}, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    wrong = []
    for language, code, shown in examples(PAGES[page]):
        printed = run_python(code, names) if language == "python" else run_command(code)
        if not doctest.OutputChecker().check_output(shown, printed, leeway):
            wrong.append(f"{code}\nprinted:\n{printed}\nbut the page shows:\n{shown}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", PAGES[page]):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)$", linked.read_text(encoding="utf-8"))
            anchors = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{target}#{anchor}"


def test_the_generated_tables_are_current():
    """If not, run tools/tables.py."""
    filled = runpy.run_path(PROJECT / "tools/tables.py")["filled"]
    assert [page.name for page, text in PAGES.items() if filled(text) != text] == []


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w/-]+\.md)", PAGES[PROJECT / "README.md"]))
    assert linked == {page.relative_to(PROJECT).as_posix() for page in PROJECT.glob("docs/*/*.md")}


@pytest.mark.parametrize(
    ("page", "names"), [("options.md", OPTION_NAMES), ("command.md", main.commands)]
)
def test_every_option_and_command_has_a_row(page, names):
    rows = re.findall(r"(?m)^\| `(\w+)", PAGES[PROJECT / "docs/reference" / page])
    assert set(names) - set(rows) == set()
