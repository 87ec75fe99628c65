"""What programs rely on.

A line of public_interface.txt may gain optional parameters. It changes otherwise, or goes, only
with an upgrade step in the changelog.
"""

from pathlib import Path

from public_names import interface

PINNED = set(Path(__file__).with_name("public_interface.txt").read_text().splitlines())


def test_everything_that_was_promised_still_holds():
    assert sorted(PINNED - set(interface())) == []


def test_everything_public_is_promised():
    assert sorted(set(interface()) - PINNED) == []
