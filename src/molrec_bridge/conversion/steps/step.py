"""What a step in the stream of frames is."""

from __future__ import annotations

from molrec_bridge.formats.source import Source, Stream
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
