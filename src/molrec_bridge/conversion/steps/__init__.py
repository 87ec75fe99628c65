"""What a step in the stream of frames is, and the table of all steps."""

from __future__ import annotations

import pkgutil
from collections.abc import Mapping
from typing import NamedTuple

from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.resuming import Earlier
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Job, Source, Stream, StreamFrame
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.transforms import Motion

#: The field of the request that asks for each step, and its class in this package, in the order
#: in which frames pass. They are imported on use, because a host takes a second to import.
STEPS = {
    "unwrap": "unwrap:Unwrap",
    "timestep": "times:Timestep",
    "time": "times:TimeRange",
    "where": "filters:Where",
    "rename": "rename:Rename",
    "having": "having:Having",
    "unique": "filters:Unique",
    "whole": "images:Whole",
    "center": "moving:Center",
    "wrap": "images:Wrap",
    "fit": "moving:Fit",
    "select": "selection:Selection",
    "frames": "ranges:FrameRange",
}
#: Those that a record lists in `meta.processing`, because nothing else would show them.
NOTED = tuple(keyword for keyword in STEPS if keyword not in ("rename", "select", "frames"))


class Setting(NamedTuple):
    """What a step can know beyond the request, once the inputs are open."""

    steps: Mapping[str, Step]
    #: The record that the frames are added to.
    earlier: Earlier | None = None
    #: The frame of `--reference`.
    reference: StreamFrame | None = None
    #: The atoms of `--select`, if the frames come with only those.
    selected_rows: Array | None = None


class Step:
    """Takes frames and yields frames.

    A step that works frame by frame gives `applied`; any other overrides `__call__`. That is
    called a second time for `--verify`, so what belongs to one pass starts afresh there.
    A step that goes by earlier frames takes up from `setting.earlier`, and gives `remember`.
    Frames share arrays and objects with their source: make new ones, and change none.
    """

    #: True for a step that is about the sequence, and so leaves a lone `system` alone.
    picks_frames = False
    setting = Setting({})
    #: For a step that moves each frame as a rigid body, what it did to the last one.
    motion: Motion | None = None

    def __init__(self, request: Request, job: Job) -> None:
        self.request, self.job = request, job

    def __call__(self, stream: Stream) -> Stream:
        for frame in stream:
            yield frame.with_parts(self.applied(frame.source, frame.parts))

    def applied(self, source: Source, parts: Parts) -> Parts:
        raise NotImplementedError

    def remember(self, memory: Frame) -> None:
        """Add what `--append` will need to go on from here, and the record's frames do not tell."""


class Filter(Step):
    """A step that keeps some frames as they are. Subclasses give `keeps` and `none_kept`."""

    picks_frames = True

    def __call__(self, stream: Stream) -> Stream:
        self.seen = kept = 0
        for frame in stream:
            self.seen += 1
            if self.keeps(frame):
                kept += 1
                yield frame
        if self.seen and not kept:
            raise InputError(self.none_kept(frame.source))

    def foresee(self, record: Source, frames: slice) -> Array | None:
        """The numbers of those of these frames that it keeps, if it can tell without reading all.

        It is then given only those.
        """
        return None

    def keeps(self, frame: StreamFrame) -> bool:
        raise NotImplementedError

    def none_kept(self, source: Source) -> str:
        """The error if no frame is left."""
        raise NotImplementedError


def steps_for(request: Request, job: Job) -> dict[str, Step]:
    """The steps that are asked for, by keyword, and what the output's format needs."""
    names = {keyword: name for keyword, name in STEPS.items() if request.asks_for(keyword)}
    if request.target.whole_molecules and not request.whole:
        names["target"] = "images:WholeWherePossible"
    return {
        keyword: pkgutil.resolve_name(f"{__name__}.{name}")(request, job)
        for keyword, name in names.items()
    }
