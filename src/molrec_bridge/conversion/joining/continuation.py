"""`--join time --append`: the record's own frames, around and among the new ones."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from molrec_bridge.conversion.joining.end_to_end import Numbered
from molrec_bridge.conversion.joining.joined import Joined
from molrec_bridge.conversion.joining.merging import Merger, check_same_atoms
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.source import Source
from molrec_bridge.model import Parts

#: A frame to write, and the inputs that it is from, each with the frame's number there.
Traced = tuple[Source, Parts, Sequence[tuple[Source, int]]]


class Continuation:
    """The record is cut where the new frames start, and what stays of the rest is written again.

    This comes after the steps, which the record's frames have been through once already.
    """

    def __init__(self, record: RecordSource, joined: Joined, notices: Notices) -> None:
        self._record, self._joined, self._notices = record, joined, notices
        self._part, *others = joined.record_parts
        if others:
            raise InputError(
                f"the clock of {record.name} runs backwards at frame {others[0].rows[0]}; "
                "convert it with --join time before adding to it"
            )
        self._merger = Merger(notices)
        #: How many of the record's frames stay where they are. Known from the first frame on.
        self.untouched = len(self._part.rows)
        self.dropped = 0

    def around(self, frames: Iterator[Numbered]) -> Iterator[Traced]:
        instants, kept = self._part.instants, self._part.kept
        self.dropped = 0
        row = None
        for source, parts, number in frames:
            instant = self._joined.instants[number]
            if row is None:
                row = self.untouched = int(np.searchsorted(instants, instant))
                nearest = self._frame(min(row, len(instants) - 1))
                check_same_atoms(nearest, (source, parts), self._joined.counts_are_fixed)
            origins = list(self._joined.origins(source, number))
            while row < len(instants) and instants[row] <= instant:
                if not kept[row]:
                    self.dropped += 1
                elif instants[row] < instant:
                    yield self._again(row)
                else:
                    source, parts = self._merger.merged([self._frame(row), (source, parts)], [0, 0])
                    origins.insert(0, (self._record, row))
                row += 1
            yield source, parts, origins
        if row is not None and row < len(instants):
            if self.dropped:
                self._notices.assumed(
                    f"the frames added end before {self._record.name} does; from "
                    f"{self._joined.timeline.label(instants[row])} it goes on with its own"
                )
            yield from map(self._again, range(row, len(instants)))
        self._warn_of_lost_columns()

    def _frame(self, row: int) -> tuple[Source, Parts]:
        return self._record, self._record.frame(row)

    def _again(self, row: int) -> Traced:
        return *self._frame(row), [(self._record, row)]

    def _warn_of_lost_columns(self) -> None:
        others = [part for part in self._joined.timeline.parts if part is not self._part]
        lacking = self._part.clock.columns.difference(*(part.clock.columns for part in others))
        if self.dropped and lacking:
            self._notices.lost(
                f"{self._record.name} has {', '.join(sorted(lacking))}, which the frames that "
                f"replace {self.dropped} of its own lack; give all streams of a part together"
            )
