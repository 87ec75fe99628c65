"""The steps, in the order in which frames pass through them."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping

from molrec_bridge.conversion.source import Job
from molrec_bridge.conversion.steps.step import Step

#: The keyword of `convert` that asks for each step, and its class in this package. They are
#: imported on use, because some need a host, which takes a second to import.
STEPS = {
    "select": "select:Selection",
}


def steps_for(keywords: Mapping[str, object], job: Job) -> dict[str, Step]:
    """The steps that the keywords of `convert` ask for, by keyword."""
    return {
        keyword: pkgutil.resolve_name(f"{__package__}.{name}")(keywords[keyword], job)
        for keyword, name in STEPS.items()
        if keywords[keyword] is not None and keywords[keyword] is not False
    }
