"""The stream of frames: from the inputs, through the range and the steps."""

from __future__ import annotations

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from tqdm import tqdm

from molrec_bridge.conversion.inputs import EndToEnd, Inputs, Numbered
from molrec_bridge.conversion.join import Continuation, Joined, Traced
from molrec_bridge.conversion.steps import Step
from molrec_bridge.conversion.steps.times import TimeRange
from molrec_bridge.errors import InputError
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.source import ANY_FRAME, WHOLE, Job, Source, Stream, StreamFrame
from molrec_bridge.model import Array, Frame, Parts

# Steps may leave frames out, so each frame takes its number through them, under this key.
_NUMBER = "mrec_number"
_RANGE = re.compile(r"(-?\d+)?(:(-?\d+)?){1,2}")


def parse_frames(frames: object) -> slice:
    """A slice, a frame number, or the text of either."""
    if isinstance(frames, str) and re.fullmatch(r"\s*-?\d+\s*", frames):
        frames = int(frames)
    elif isinstance(frames, str) and _RANGE.fullmatch(frames.replace(" ", "")):
        frames = slice(*(int(part) if part.strip() else None for part in frames.split(":")))
    if isinstance(frames, int | np.integer):
        return slice(int(frames), int(frames) + 1 or None)
    if frames is None or (isinstance(frames, slice) and frames.step != 0):
        return frames or WHOLE
    raise InputError(f"frames must be a number or a range such as 10:100:5, not {frames!r}")


class Run:
    """The frames to write, which `--verify` goes through a second time.

    `continued` is the record that they are added to, if there is one.
    """

    def __init__(
        self,
        inputs: Inputs,
        chosen: slice,
        steps: Mapping[str, Step],
        job: Job,
        *,
        join: bool,
        continued: RecordSource | None,
        progress: bool,
    ) -> None:
        self.inputs, self.chosen, self.steps = inputs, chosen, steps
        self.join, self.continued, self._progress = join, continued, progress
        by_step = "timestep" in steps
        self.sequence: EndToEnd | Joined = EndToEnd(inputs, continued, by_step, job.notices)
        self.continuation = None
        if join and inputs.with_frames:
            self.sequence = Joined(inputs, continued, by_step, job.notices)
            if continued is not None and continued.length:
                self.continuation = Continuation(continued, self.sequence, job.notices)
        if (chosen.step or 1) < 0 and ("unwrap" in steps or self.continuation):
            raise InputError("frames cannot go backwards with --unwrap, or with --join --append")
        #: The frames from the inputs, and the first and the last of them.
        self.count = 0
        self.ends: list[tuple[Source, Parts]] = []
        #: The fewest and the most atoms in a frame.
        self.atoms: tuple[int, int] | None = None
        #: For each record, pairs of a place among the frames written and a frame of that record.
        self._taken: defaultdict[Source, array[int]] = defaultdict(lambda: array("q"))
        self._written = 0

    @property
    def untouched(self) -> int:
        """How many frames of the continued record stay as they are. Known from the first frame."""
        if self.continuation is not None:
            return self.continuation.untouched
        return self.continued.count() if self.continued else 0

    @property
    def length_of_output(self) -> int:
        return self.untouched + self._written

    @property
    def keeps_every_frame(self) -> bool:
        """Whether the frames come out in the number, order and times that they go in with."""
        is_picked = any(step.picks_frames for step in self.steps.values())
        return self.chosen == WHOLE and not self.join and not is_picked

    @property
    def cut_ends(self) -> tuple[bool, bool]:
        """Whether the range leaves out frames at the start, and at the end."""
        start, stop = self.chosen.start, self.chosen.stop
        if (self.chosen.step or 1) < 0:
            return stop is not None, start not in (None, -1)
        return bool(start), stop is not None

    def frames_taken(self, record: Source) -> tuple[Array, Array]:
        """Where the frames of a record are in the output, and which of its frames those are."""
        places, numbers = np.array(self._taken[record], np.intp).reshape(-1, 2).T
        own = np.arange(self.untouched if record is self.continued else 0)
        return np.append(own, places + self.untouched), np.append(own, numbers)

    @property
    def dropped(self) -> int:
        """The frames that gave way to those of a later part."""
        of_inputs = self.sequence.dropped if isinstance(self.sequence, Joined) else 0
        return of_inputs + (self.continuation.dropped if self.continuation else 0)

    def frames(self) -> Stream:
        numbered = self._numbered_frames()
        traced: Iterator[Traced]
        if self.continuation is None:
            traced = ((s, parts, self.sequence.origins(s, n)) for s, parts, n in numbered)
        else:
            traced = self.continuation.around(numbered)
        self._taken.clear()
        self._written = 0
        for source, parts, origins in traced:
            for origin, number in origins:
                if isinstance(origin, RecordSource):
                    self._taken[origin].extend((self._written, number))
            self._written += 1
            yield StreamFrame(source, parts)

    def change(self, source: Source, parts: Parts) -> Parts:
        """Do to a `system` or a snapshot what is done to the frames."""
        steps = [step for step in self.steps.values() if not step.picks_frames]
        stream = iter([(source, self.inputs.with_topology(source, parts))])
        [(_, changed)] = _through(steps, stream)
        self._note_atoms(changed)
        return changed

    def _numbered_frames(self) -> Iterator[Numbered]:
        label = "verifying" if self.count else "converting"
        self.count, self.ends = 0, []
        later_steps = [step for keyword, step in self.steps.items() if keyword != "unwrap"]
        for source, parts in _through(later_steps, self._chosen_frames(label)):
            meta = dict(parts.state.meta)
            number = meta.pop(_NUMBER)
            parts = _with_meta(parts, meta)
            self._note_atoms(parts)
            self.ends = [*self.ends[:1], (source, parts)]
            self.count += 1
            yield Numbered(source, parts, number)

    def _chosen_frames(self, label: str) -> Stream:
        stream: Stream
        if "unwrap" in self.steps:
            # Jumps are counted over every frame from the start, whichever of them are kept.
            numbers = ANY_FRAME if self.chosen == WHOLE else range(self.sequence.count())
            wanted = numbers[self.chosen]
            stop = None if self.chosen == WHOLE else wanted.stop
            unwrapped = self.steps["unwrap"](self._read(slice(stop), label))
            stream = itertools.islice(unwrapped, wanted.start, None, wanted.step)
        else:
            stream = self._read(self._worth_reading(), label)
        first = next(stream, None)
        if first is None and self.chosen != WHOLE:
            raise InputError(f"the frame range picks none of the {self.sequence.count()} frames")
        return itertools.chain([first] if first else [], stream)

    def _worth_reading(self) -> slice:
        """The range asked for, or for `--time` the frames around its span, if those are known."""
        span = self.steps.get("time")
        if not isinstance(span, TimeRange) or self.chosen != WHOLE or "timestep" in self.steps:
            return self.chosen
        times = self.sequence.times()
        return WHOLE if times is None else span.around(times, self.inputs.with_frames[0])

    def _read(self, frames: slice, label: str) -> Stream:
        length = self.sequence.length
        total = None if length is None else len(range(length)[frames])
        hidden = None if self._progress else True
        with tqdm(total=total, desc=label, unit="frame", leave=False, disable=hidden) as bar:
            for source, parts, number in self.sequence.read(frames):
                yield source, _with_meta(parts, parts.state.meta | {_NUMBER: number})
                bar.update()

    def _note_atoms(self, parts: Parts) -> None:
        count = parts.atom_count() or 0
        fewest, most = self.atoms or (count, count)
        self.atoms = min(fewest, count), max(most, count)


def _through(steps: Iterable[Step], stream: Stream) -> Stream:
    for step in steps:
        stream = step(stream)
    return stream


def _with_meta(parts: Parts, meta: dict[str, object]) -> Parts:
    state = parts.state
    return Parts(parts.system, Frame.of(state.blocks, meta, state.box, state.step, state.time))
