"""`--salvage`: a damaged record as an input."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from molrec_bridge.codec import documents
from molrec_bridge.codec.contents import Contents
from molrec_bridge.conversion.steps import Step
from molrec_bridge.errors import FormatError
from molrec_bridge.formats.contract import Job, Stream
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.model import Frame, Parts
from molrec_bridge.record.inspection import salvaged
from molrec_bridge.record.reader import committed_store
from molrec_bridge.record.writer import Writer, with_journal
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import JOURNAL

_DROPPED = "mrec_dropped"


class SalvagedSource(RecordSource):
    """Frames keep their numbers, so that ranges and observables go by those of the record."""

    is_intact = False

    def _open(self, location: Location, job: Job) -> Contents:
        store, self.left_out = committed_store(location, job.options), []
        try:
            store = with_journal(store, job.options)
        except FormatError:
            self.left_out.append(f"any frames in {JOURNAL}, which its last writer never committed")
        self._survey = survey = salvaged(store)
        self.left_out += survey.store.left_out
        contents = Contents(survey.store, job.options)
        if "trajectory" in survey.sequences:
            contents.use_trajectory(survey.sequences["trajectory"].layout)
        for sequence in survey.sequences.values():
            self.left_out += sequence.left_out()
        for key in survey.store.restored:
            job.notices.assumed(f"{location.name}: restored {key}, with nothing lost")
        for what in self.left_out:
            job.notices.lost(f"{location.name}: left out {what}")
        return contents

    @property
    def drops_frames(self) -> bool:
        return self.reader is not None and bool(self._survey.sequences["trajectory"].dropped)

    def _frame(self, number: int) -> Parts:
        if self.reader is None:
            return super()._frame(number)
        sequence = self._survey.sequences["trajectory"]
        parts = sequence.read(number)
        if sequence.is_dropped(number):
            parts.state.meta[_DROPPED] = True
        return parts

    def begin_copy(self, writer: Writer) -> None:
        unverified = self.contents.meta.get(documents.UNVERIFIED)
        super().begin_copy(writer)
        if unverified:
            writer.documents["meta"][documents.UNVERIFIED] = unverified

    def finish_copy(self, writer: Writer, change: Callable[[Parts], Parts], selects: bool) -> None:
        super().finish_copy(writer, change, selects)
        # The user's own sequences were copied as files, damage and all.
        for name, sequence in self._survey.sequences.items():
            if name != "trajectory" and any(sequence.left_out()):
                writer.sections.put_sequence(name, self._kept_frames(name))

    def _kept_frames(self, name: str) -> Iterator[Frame]:
        sequence = self._survey.sequences[name]
        numbers = range(sequence.layout.length)
        return (sequence.read(n).state for n in numbers if not sequence.is_dropped(n))


class WithoutDropped(Step):
    picks_frames = True

    def __call__(self, stream: Stream) -> Stream:
        return (frame for frame in stream if _DROPPED not in frame.parts.state.meta)
