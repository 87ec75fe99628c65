"""Where the tests find the project's files."""

from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
FIXTURES = PROJECT / "fixtures"
INPUTS = PROJECT / "tests" / "inputs"
SUPPORT = Path(__file__).resolve().parent
