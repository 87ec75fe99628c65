"""What programs rely on. A line of public_interface.txt goes only with an upgrade step."""

import re
from pathlib import Path

import pytest
from public_names import interface

PINNED = Path(__file__).with_name("public_interface.txt").read_text().splitlines()


def still_holds(pinned, current):
    """Whether a line is unchanged, or is a signature that has gained only optional parameters."""
    if pinned == current:
        return True
    start = pinned.removesuffix(")").removesuffix(", **options").removesuffix(", **kwargs")
    rest = pinned.removeprefix(start)
    if not (pinned.endswith(")") and current.startswith(start) and current.endswith(rest)):
        return False
    added = current.removeprefix(start).removesuffix(rest)
    return re.fullmatch(r"(, \*|, \w+=(\(\)|[^,]+))+", added) is not None


def test_everything_that_was_promised_still_holds():
    current = list(interface())
    assert [line for line in PINNED if not any(still_holds(line, now) for now in current)] == []


def test_everything_public_is_promised():
    assert sorted(set(interface()) - set(PINNED)) == []


@pytest.mark.parametrize(
    ("current", "holds"),
    [
        ("f(a, b=1, *, c=None, d=(), **options)", True),
        ("f(a, b=1, c, **options)", False),
        ("f(a, b=12, **options)", False),
        ("f(a, c=2, b=1, **options)", False),
        ("f(a, b=1)", False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(current, holds):
    assert still_holds("f(a, b=1, **options)", current) == holds
