"""`-n A:B` when appending. The plan reads the frames of the range, so none is dropped here."""

from __future__ import annotations

from molrec_bridge.conversion.resuming import LENGTH
from molrec_bridge.conversion.steps import Step
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import Stream
from molrec_bridge.model import Frame

#: The key in the memory of the range that a record was begun with.
_RANGE = "range"


class FrameRange(Step):
    """Refuses a range that the first part left open: it may be for the run, or for each part.

    One that is used up, or that counts from the end, can only be meant for the new inputs.
    """

    picks_frames = True

    def __call__(self, stream: Stream) -> Stream:
        earlier = self.setting.earlier
        if earlier and earlier.memory.meta.get(_RANGE) == self._span:
            raise InputError(
                f"{earlier.record.name} was begun with -n {self._span}, which would cut this part "
                "too; to count over the whole run, convert all the parts in one command or use "
                "--time, and to cut each part, convert it to a record of its own first"
            )
        return stream

    def remember(self, memory: Frame) -> None:
        chosen = self.request.frames
        start, stop, stride = chosen.start or 0, chosen.stop, chosen.step or 1
        if self.setting.earlier or start < 0 or stride < 0:
            return
        next_number = start + stride * int(memory.meta[LENGTH])
        is_open = start > 0 if stop is None else next_number < stop
        if is_open:
            memory.meta[_RANGE] = self._span

    @property
    def _span(self) -> str:
        return f"{self.request.frames.start or ''}:{self.request.frames.stop or ''}"
