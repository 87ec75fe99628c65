"""Everything public documents its parameters in NumPy style, and is on the API page."""

import inspect
import re
from operator import attrgetter
from types import SimpleNamespace

import public_names as public
import pytest
from places import PROJECT

import molrec_bridge

API_PAGE = PROJECT / "docs/reference/api.md"


def public_things():
    """Each public function, class, method and property, by its name in `interface()`."""
    handed_out = {name: getattr(public, name, None) for name in public.HANDED_OUT}
    exported = {name: getattr(molrec_bridge, name) for name in molrec_bridge.__all__}
    package = SimpleNamespace(**(handed_out | vars(molrec_bridge) | exported))
    for line in public.interface():
        if not line.startswith(("option ", "mrec ")):
            name = line.partition("(")[0]
            thing = attrgetter(name)(package)
            if callable(thing) or isinstance(thing, property):
                yield name, thing


THINGS = dict(public_things())


def parameters(name, thing):
    is_error = inspect.isclass(thing) and issubclass(thing, BaseException)
    if is_error or name in public.HANDED_OUT or isinstance(thing, property):
        return set()
    return set(inspect.signature(thing).parameters) - {"self"}


def documented(docstring):
    """The names under Parameters, or under Attributes for a class that is only a result."""
    section = re.search(r"(?ms)^(?:Parameters|Attributes)\n-+\n(.*?)(?:^\w+\n-+\n|\Z)", docstring)
    entries = re.findall(r"(?m)^[*\w][*\w, ]*", section[1]) if section else []
    return set(re.findall(r"\w+", " ".join(entries)))


@pytest.mark.parametrize("name", THINGS)
def test_the_docstring_has_every_parameter_and_no_other(name):
    thing = THINGS[name]
    assert thing.__doc__, "there is no docstring"
    found, expected = documented(inspect.cleandoc(thing.__doc__)), parameters(name, thing)
    if name in public.HANDED_OUT:
        found = {word for word in found if not hasattr(thing, word)}
    assert found == expected


def test_the_api_page_lists_every_function_and_class():
    paths = re.findall(r"(?m)^\.\. auto\w+:: (\S+)", API_PAGE.read_text(encoding="utf-8"))
    top_level = {name for name in THINGS if name.rpartition(".")[0] not in THINGS}
    listed = {path.rpartition(".")[2] for path in paths}
    assert [name for name in top_level if name.rpartition(".")[2] not in listed] == []
