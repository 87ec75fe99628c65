"""Which warnings the command shows."""

import warnings

from molrec_bridge.cli.arguments import reporting


class LibraryDeprecation(UserWarning, DeprecationWarning):
    """As pyparsing raises while an older matplotlib is imported."""


def test_a_deprecation_in_another_library_is_not_shown(capsys):
    with reporting(debug=False):
        warnings.warn("parseString is deprecated", LibraryDeprecation, stacklevel=1)
        warnings.warn("no box", UserWarning, stacklevel=1)
    assert capsys.readouterr().err == "warning: no box\n"
