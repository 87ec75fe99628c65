"""The frames of the inputs in the order given, which is what there is without `--join`."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from molrec_bridge.conversion.inputs import Inputs
from molrec_bridge.conversion.joining.clock import picoseconds, quick_clock_of
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.errors import Notices
from molrec_bridge.formats.source import WHOLE, Source
from molrec_bridge.model import Array, Parts
from molrec_bridge.model.quantities import TIME_TOLERANCE


class Numbered(NamedTuple):
    source: Source
    parts: Parts
    #: What `origins` takes, to say where the frame is from.
    number: int


class EndToEnd:
    """`continued` is the record that the frames are added to.

    `by_step` says that the times of the inputs are to be replaced, and so count for nothing.
    """

    def __init__(
        self, inputs: Inputs, continued: RecordSource | None, by_step: bool, notices: Notices
    ) -> None:
        self._by_step = by_step
        self._inputs, self._sources = inputs, inputs.with_frames
        self._continued, self._notices = continued, notices

    @property
    def length(self) -> int | None:
        lengths = [source.length for source in self._sources]
        return None if None in lengths else sum(filter(None, lengths))

    def count(self) -> int:
        return sum(source.count() for source in self._sources)

    def times(self) -> Array | None:
        """The time of each frame as in a `Clock`, if that is known without reading them."""
        known = []
        for source in self._sources:
            clock = quick_clock_of(source)
            if clock is None or clock.times is None:
                return None
            if clock.failure and source is not self._sources[-1]:
                return None
            known.append(clock.times)
        return np.concatenate(known) if known else None

    def origins(self, source: Source, number: int) -> Sequence[tuple[Source, int]]:
        """The inputs that a frame is from, each with the frame's number there."""
        return [(source, number)]

    def read(self, frames: slice) -> Iterator[Numbered]:
        if (frames.step or 1) < 0:
            yield from self._backwards(frames)
            return
        before = self._last_of_record()
        for source, own in self._pieces(frames):
            frame = None
            for frame in self._numbered(source, own):
                if before is not None:
                    self._check_clock(before, frame)
                    before = None
                yield frame
            if frame is None and frames == WHOLE:
                raise source.no_frames()
            before = frame or before

    def _numbered(self, source: Source, own: slice) -> Iterator[Numbered]:
        numbers = itertools.count(own.start or 0, own.step or 1)
        return (Numbered(source, parts, next(numbers)) for parts in self._inputs.read(source, own))

    def _backwards(self, frames: slice) -> Iterator[Numbered]:
        for source, own in reversed(self._pieces(frames)):
            if source.length is None:  # it can only be read forwards
                yield from reversed(list(self._numbered(source, own)))
            else:
                for number in range(source.length)[own][::-1]:
                    yield from self._numbered(source, slice(number, number + 1))

    def _pieces(self, frames: slice) -> list[tuple[Source, slice]]:
        """For each input, the frames that a slice of all of them picks, in rising order."""
        is_forward = all((bound or 0) >= 0 for bound in (frames.start, frames.stop, frames.step))
        if frames == WHOLE or (is_forward and len(self._sources) == 1):
            return [(source, frames) for source in self._sources]
        counts = [source.count() for source in self._sources]
        numbers, offset, pieces = range(sum(counts))[frames], 0, []
        rising = numbers if numbers.step > 0 else numbers[::-1]
        for source, count in zip(self._sources, counts, strict=True):
            if not count:
                raise source.no_frames()
            before = [
                len(range(rising.start, min(end, rising.stop), rising.step))
                for end in (offset, offset + count)
            ]
            if own := rising[before[0] : before[1]]:
                pieces.append((source, slice(own[0] - offset, own[-1] - offset + 1, own.step)))
            offset += count
        return pieces

    def _last_of_record(self) -> Numbered | None:
        record = self._continued
        if record is None or not record.length:
            return None
        last = record.length - 1
        return Numbered(record, record.frame(last), last)

    def _check_clock(self, before: Numbered, after: Numbered) -> None:
        names = before.source.name, after.source.name
        ours, theirs = before.parts.state, after.parts.state
        if ours.time is not None and theirs.time is not None and not self._by_step:
            end = ours.time * picoseconds(before.source.units)
            start = theirs.time * picoseconds(after.source.units)
            warn_of_clock(names, "time", end, start, self._notices)
        elif ours.step is not None and theirs.step is not None and not _is_counted(before):
            warn_of_clock(names, "step", ours.step, theirs.step, self._notices)
            if ours.time is not None and not self._by_step:
                warn_of_missing_times(*names, self._notices)


def _is_counted(frame: Numbered) -> bool:
    """A record numbers the frames that came without a step."""
    return isinstance(frame.source, RecordSource) and frame.parts.state.step == frame.number


def warn_of_missing_times(timed: str, untimed: str, notices: Notices) -> None:
    notices.assumed(
        f"{timed} has times, and {untimed} only steps, so some frames will have no time; "
        "--timestep makes times of steps, and so does a LAMMPS log among the inputs",
        kind="missing times",
    )


def warn_of_clock(
    names: tuple[str, str], clock: str, end: float, start: float, notices: Notices
) -> None:
    """Warn if the second of two inputs does not start after the first one ends."""
    tolerance = TIME_TOLERANCE * end if clock == "time" else 0
    # Structures that are no part of a run all say zero.
    if end > 0 and start <= end + tolerance:
        notices.assumed(
            f"{names[0]} ends at {clock} {end:.7g}, and {names[1]} starts at {start:.7g}, yet they "
            "are put end to end, which is right if each starts its own clock, as VASP runs do; "
            "for parts on one clock, use --join time",
            kind="clock",
        )
