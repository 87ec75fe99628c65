from typing import get_type_hints

from molrec_bridge.options import OptionArguments, Options


def test_the_keywords_that_type_checkers_see_are_the_options():
    assert get_type_hints(OptionArguments) == get_type_hints(Options)
