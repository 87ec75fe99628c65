"""What a step in the stream of frames is."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping

from molrec_bridge.formats.source import Job, Source, Stream
from molrec_bridge.model import Parts


class Step:
    """Takes frames and yields frames. It is made from the value of its keyword, and the job.

    A step that works frame by frame gives `applied`; any other overrides `__call__`. That is
    called a second time for `--verify`, so what belongs to one pass starts afresh there.
    Frames share arrays and objects with their source: make new ones, and change none.
    """

    #: True for a step that is about the sequence, and so leaves a lone `system` alone.
    picks_frames = False
    #: True for a step that goes by earlier frames, and so starts anew when frames are appended.
    follows_on = False

    def __call__(self, stream: Stream) -> Stream:
        for source, parts in stream:
            yield source, self.applied(source, parts)

    def applied(self, source: Source, parts: Parts) -> Parts:
        raise NotImplementedError


#: The keyword of `convert` that asks for each step, and its class in this package. They are
#: imported on use, because some need a host, which takes a second to import.
STEPS = {
    "unwrap": "images:Unwrap",
    "timestep": "times:Timestep",
    "time": "times:TimeRange",
    "where": "filters:Where",
    "rename": "rename:Rename",
    "having": "filters:Having",
    "unique": "filters:Unique",
    "whole": "images:Whole",
    "center": "selection:Center",
    "fit": "fit:Fit",
    "select": "selection:Selection",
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
            steps[keyword] = pkgutil.resolve_name(f"{__package__}.{name}")(value, job, exporting)
        elif is_asked_for(value):
            also = [keywords["rename"]] if keyword == "where" else []
            steps[keyword] = pkgutil.resolve_name(f"{__package__}.{name}")(value, job, *also)
    return steps
