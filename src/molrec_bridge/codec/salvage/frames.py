"""Reading each frame of a damaged sequence without the parts that are lost."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterator

from molrec_bridge.codec import keys
from molrec_bridge.codec.read.layouts import BOX_PARTS, LEGACY, Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.salvage.examination import Examination
from molrec_bridge.codec.salvage.patched import PatchedStore
from molrec_bridge.errors import FormatError
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.conventions import POSITION
from molrec_bridge.model.tagged import dump_json

_POSITIONS = {"atoms", *(f"atoms/{name}" for name in (*POSITION, "xyz"))}
_WHOLE_FRAME = ""
_REMARKS = {
    "step": ", which are numbered on from the step before",
    f"meta/{keys.FIELDS}": ", so keys that are False, NaN or empty count as absent",
    **dict.fromkeys(
        (f"box/{part}" for part in BOX_PARTS),
        ", which get no box; what is intact of it is kept as keys named box_...",
    ),
}


class _PartReader(SequenceReader):
    """Reads what an examination found intact."""

    def read_intact(self, frame: int, found: Examination) -> Parts:
        text = dump_json(found.intact)
        self._fields = lambda _: text
        self._step, self._time = (lambda _: found.step), (lambda _: found.time)
        system, state = self.read(frame)
        state.meta = found.box_keys | state.meta
        return Parts(system, state)


class SalvagedSequence:
    """Making one reads every frame, to find what is lost."""

    def __init__(
        self, store: PatchedStore, key: str, system: Frame | None, missing: set[str]
    ) -> None:
        self.layout = layout = Layout(store, key)
        self._missing, self._system = missing, system
        self._whole, self._parts = SequenceReader(layout, system), _PartReader(layout, system)
        self._reads_whole = not missing and not Examination.has_short_index(layout)
        #: For each path in the sequence, the frames that lost it.
        self._losses: defaultdict[str, list[range]] = defaultdict(list)
        self._unusable: list[range] = []
        for frame in range(layout.length):
            lost = self._read(frame)[1]
            for path in lost:
                _add(self._losses[path], frame)
            if lost & {_WHOLE_FRAME, *_POSITIONS}:
                _add(self._unusable, frame)
        if self._losses.get(_WHOLE_FRAME) == [range(layout.length)]:
            raise FormatError(f"{store.name}: no frame of {key} can be read")
        #: Frames without positions are of no use among others. If all are so, the rest is kept.
        self.dropped = [] if self._unusable == [range(layout.length)] else self._unusable

    def _read(self, frame: int) -> tuple[Parts, set[str]]:
        try:
            if self._reads_whole:
                return self._whole.read(frame), set()
        except FormatError:
            pass
        try:
            if self.layout.kind == LEGACY:
                return self._whole.read(frame), set()
            found = Examination(self.layout, frame, self._missing)
            return self._parts.read_intact(frame, found), found.lost
        except FormatError:
            return Parts(self._system, Frame()), {_WHOLE_FRAME}

    def read(self, frame: int) -> Parts:
        return self._read(frame)[0]

    def is_dropped(self, frame: int) -> bool:
        after = bisect.bisect_right(self.dropped, frame, key=lambda span: span.start)
        return after > 0 and frame in self.dropped[after - 1]

    def accounts_for(self, key: str) -> bool:
        """Whether `left_out` covers the node at this key of the record."""
        section, _, path = key.partition("/")
        layout = self.layout
        declared = {*layout.tracks, *self._missing, "meta", "box", "step", "time"}
        is_its_own = layout.declaration is not None and path.partition("/")[0] in {"", *declared}
        return section == layout.key and is_its_own

    def left_out(self) -> Iterator[str]:
        key = self.layout.key
        for path, spans in sorted(self._losses.items()):
            if path != _WHOLE_FRAME:
                yield f"{key}/{path} in {self._in_words(spans)}{_REMARKS.get(path, '')}"
        if self.dropped:
            yield f"all of {self._in_words(self.dropped)} of {key}, for want of positions"

    def _in_words(self, spans: list[range]) -> str:
        if spans == [range(self.layout.length)]:
            return "all frames"
        words = [f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans]
        return ("frames " if sum(map(len, spans)) > 1 else "frame ") + ", ".join(words)


def _add(spans: list[range], frame: int) -> None:
    if spans and spans[-1].stop == frame:
        spans[-1] = range(spans[-1].start, frame + 1)
    else:
        spans.append(range(frame, frame + 1))
