import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from places import FIXTURES

from molrec_bridge.cli import main


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A comparison with a simulation program that did not run must not pass for one that did."""
    report = yield
    if report.skipped and item.get_closest_marker("engines"):
        report.outcome = "failed"
    return report


@pytest.fixture
def here(tmp_path, monkeypatch):
    """The working directory, holding copper.xyz, solvated.pdb and solvated.xtc."""
    for name in ("copper.xyz", "solvated.pdb", "solvated.xtc"):
        shutil.copy(FIXTURES / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


class Command:
    """Runs `mrec`, and returns what it printed."""

    def __call__(self, *arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    def fails(self, *arguments):
        """A failure is one line, a non-zero exit, and no change to any file."""
        before = self._files()
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        errors = [line for line in result.stderr.splitlines() if not line.startswith("warning: ")]
        assert result.exit_code == 1, result.output
        assert len(errors) == 1 and errors[0].startswith("error: "), result.output
        assert "--debug" not in errors[0], "it was not one of our own errors"
        assert self._files() == before
        return errors[0]

    def _files(self):
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def command(here):
    return Command()
