"""What a step in the stream of frames is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from molrec_bridge.conversion.source import Source
from molrec_bridge.model import Parts

#: Frames, each with the input that it came from, in whose units it is.
Stream: TypeAlias = Iterator[tuple[Source, Parts]]


class Step:
    """Takes frames and yields frames. It is made from the value of its keyword, and the job.

    A step that works frame by frame gives `applied`; any other overrides `__call__`. That is
    called a second time for `--verify`, so what belongs to one pass stays in its local variables.
    Frames share arrays and objects with their source: make new ones, and change none.
    """

    #: True for a step that leaves frames out, and so has nothing to say about a lone `system`.
    picks_frames = False

    def __call__(self, stream: Stream) -> Stream:
        for source, parts in stream:
            yield source, self.applied(source, parts)

    def applied(self, source: Source, parts: Parts) -> Parts:
        raise NotImplementedError
