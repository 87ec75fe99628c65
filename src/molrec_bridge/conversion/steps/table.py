"""The steps, in the order in which frames pass through them."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping

from molrec_bridge.conversion.steps.rename import Rename
from molrec_bridge.conversion.steps.step import Step
from molrec_bridge.formats.source import Job

#: The keyword of `convert` that asks for each step, and its class in this package. They are
#: imported on use, because some need a host, which takes a second to import.
STEPS = {
    "unwrap": "unwrap:Unwrap",
    "timestep": "times:Timestep",
    "time": "times:TimeRange",
    "where": "picking:Where",
    "rename": "rename:Rename",
    "having": "having:Having",
    "unique": "picking:Unique",
    "whole": "whole:Whole",
    "center": "center:Center",
    "fit": "fit:Fit",
    "select": "select:Selection",
}
#: Those that a record lists in `meta.processing`, because nothing else would show them.
NOTED = ("unwrap", "timestep", "time", "having", "where", "unique", "whole", "center", "fit")


def is_asked_for(value: object) -> bool:
    return value is not None and value is not False


def steps_for(keywords: Mapping[str, object], job: Job, exporting: bool) -> dict[str, Step]:
    """The steps that the keywords of `convert` ask for, by keyword."""
    steps: dict[str, Step] = {}
    for keyword, name in STEPS.items():
        value = keywords[keyword]
        if keyword == "rename":  # asked for or not, it points out names that want renaming
            steps[keyword] = Rename(value, job, exporting)  # type: ignore[arg-type]
        elif is_asked_for(value):
            also = [keywords["rename"]] if keyword == "where" else []
            steps[keyword] = pkgutil.resolve_name(f"{__package__}.{name}")(value, job, *also)
    return steps
