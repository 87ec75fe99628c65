"""The plan that every conversion follows: sources, then steps, and then a sink takes `frames`."""

from __future__ import annotations

import itertools
from array import array
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from molrec_bridge.conversion.forcefield import OutputForceField, same_links
from molrec_bridge.conversion.inputs import EndToEnd, Grouping, Inputs
from molrec_bridge.conversion.join import Continuation, Joined
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.resuming import LENGTH, Earlier, memory_of
from molrec_bridge.conversion.salvaging import SalvagedSource, WithoutDropped
from molrec_bridge.conversion.settings import OwnSettings
from molrec_bridge.conversion.steps import Filter, Setting, Step, steps_for
from molrec_bridge.conversion.steps.having import Having
from molrec_bridge.conversion.steps.times import TimeRange
from molrec_bridge.conversion.turning import MotionLog
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import ANY_FRAME, WHOLE, Job, Source, Stream, StreamFrame
from molrec_bridge.formats.lammps.data import LAMMPS_DATA
from molrec_bridge.formats.mrec import RECORD, RecordSource
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import different_element
from molrec_bridge.model.forcefield import ForceField
from molrec_bridge.model.groups import groups_in

#: Keys of the memory: the stride, and how many of the next frames it passes over.
_STRIDE, _TO_SKIP = "stride", "frames_to_skip"

Item = TypeVar("Item")


class Plan:
    """The frames to write, which `--verify` goes through a second time."""

    def __init__(self, request: Request, job: Job) -> None:
        self.request, self.job = request, job
        self.steps = steps_for(request, job)
        self.inputs = inputs = Inputs(request, job)
        #: The record that the frames are added to.
        self.continued = inputs.continued
        salvaged = [source for source in inputs.sources if isinstance(source, SalvagedSource)]
        #: What `--salvage` could not save.
        self.left_out = tuple(what for source in salvaged for what in source.left_out)
        if any(source.drops_frames for source in salvaged):
            self.steps = {"salvage": WithoutDropped(request, job), **self.steps}
        if own_settings := OwnSettings.if_mixed(inputs):
            self.steps = {"settings": own_settings, **self.steps}
        self._sequence: EndToEnd | Joined = EndToEnd(inputs)
        if request.join and inputs.with_frames:
            self._sequence = Joined(inputs)
        #: The frames to take, by their numbers among those of the inputs.
        self._chosen = request.frames
        self.continuation: Continuation | None = None
        earlier = self._follow_on() if inputs.with_frames else None
        setting = Setting(self.steps, earlier, inputs.reference(), inputs.selected_rows)
        for step in self.steps.values():
            step.setting = setting
        if (request.frames.step or 1) < 0 and (request.unwrap or self.continuation):
            raise InputError("frames cannot go backwards with --unwrap, or with --join --append")
        self._count_among_kept_frames()
        self._system = self.continued.system if self.continued else None
        self._groups = Grouping(groups_in(self._system), gives_way=True)
        #: What `--center` and `--fit` did to each frame, if there are observables to follow it.
        self.motions = MotionLog()
        is_moved = not self.steps.keys().isdisjoint(("center", "fit"))
        self._logs_motions = is_moved and any(source.observables() for source in inputs.sources)
        #: The frames from the inputs, and the first and the last of them.
        self.count = 0
        self.ends: list[StreamFrame] = []
        #: The fewest and the most atoms in a frame.
        self.atoms: tuple[int, int] | None = None
        #: For each record, pairs of a place among the frames written and a frame of that record.
        self._taken: defaultdict[Source, array[int]] = defaultdict(lambda: array("q"))
        self._written = 0
        has_room = request.target in (RECORD, LAMMPS_DATA) or request.target.topology_only
        self._forcefield = OutputForceField(inputs.naming if has_room else [], job.notices)

    def forcefield(self) -> ForceField | None:
        """The one that fits the frames so far, with a warning if an input's does not."""
        return self._forcefield.chosen(getattr(self.steps.get("select"), "rows", None))

    def has_links_of(self, record: Source | None) -> bool:
        """Whether the frames so far have the types and the bonds of a record's `system`."""
        system = record.system if record else None
        return system is not None and same_links(system, self._forcefield.system or Frame())

    @property
    def _stride(self) -> int:
        """The C of `-n ::C`, which goes on counting where frames are appended; otherwise 1."""
        chosen = self.request.frames
        return max(chosen.step or 1, 1) if not chosen.start and chosen.stop is None else 1

    def _follow_on(self) -> Earlier | None:
        record, sequence, stride = self.continued, self._sequence, self._stride
        if record is None or not record.length:
            return None
        earlier = Earlier(record, memory_of(record) or Frame(), record.length)
        if isinstance(sequence, Joined):
            takes_span = any(self.cut_ends) or "time" in self.steps
            self.continuation = Continuation(record, sequence, self.job.notices, takes_span)
            earlier = self.continuation.earlier(earlier.memory)
            row, lead = self.continuation.lead(stride)
            skipped = -lead % stride if earlier.before else 0
            sequence.first_number = row * stride + lead if earlier.before else 0
        else:
            is_same = earlier.is_as_left and earlier.memory.meta.get(_STRIDE) == stride
            skipped = int(earlier.memory.meta[_TO_SKIP]) if is_same else 0
        if skipped:
            self._chosen = slice(skipped, None, stride)
        return earlier

    def _count_among_kept_frames(self) -> None:
        """With `--having`, -1 is the last frame that has it, and that a killed run has finished."""
        having, chosen, sequence = self.steps.get("having"), self._chosen, self._sequence
        is_from_end = (chosen.start or 0) < 0 and (chosen.stop or 0) <= 0 and chosen.step is None
        if isinstance(having, Having) and is_from_end:
            if isinstance(sequence, Joined):
                sequence.passes_cut_ends = True
            self._chosen = having.from_the_end(sequence.read, sequence.count(), chosen)

    def memory(self) -> Frame:
        """What a later `--append` needs in order to go on from here."""
        memory = Frame(meta={LENGTH: self.length_of_output})
        if self._stride > 1:
            to_skip = ((self._chosen.start or 0) - self._sequence.count()) % self._stride
            memory.meta |= {_STRIDE: self._stride, _TO_SKIP: to_skip} if to_skip else {}
        for step in self.steps.values():
            step.remember(memory)
        return memory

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
        return self.request.frames == WHOLE and not self.request.join and not is_picked

    @property
    def cut_ends(self) -> tuple[bool, bool]:
        """Whether the range leaves out frames at the start, and at the end."""
        chosen = self.request.frames if self._stride > 1 else self._chosen
        if (chosen.step or 1) < 0:
            return chosen.stop is not None, chosen.start not in (None, -1)
        return bool(chosen.start), chosen.stop is not None

    def frames_taken(self, record: Source) -> tuple[Array, Array]:
        """Where the frames of a record are in the output, and which of its frames those are."""
        places, numbers = np.array(self._taken[record], np.intp).reshape(-1, 2).T
        own = np.arange(self.untouched if record is self.continued else 0)
        return np.append(own, places + self.untouched), np.append(own, numbers)

    @property
    def dropped(self) -> int:
        """The frames that gave way to those of a later part."""
        return self._sequence.dropped + (self.continuation.dropped if self.continuation else 0)

    def frames(self) -> Stream:
        stream = self._new_frames()
        self._taken.clear()
        self._written, self.motions = 0, MotionLog()
        for frame in self.continuation.around(stream) if self.continuation else stream:
            for origin, number in frame.origins:
                if isinstance(origin, RecordSource):
                    self._taken[origin].extend((self._written, number))
            if self._logs_motions and any(
                origin is not self.continued for origin, _ in frame.origins
            ):
                self.motions.add(self.untouched + self._written, frame, self.steps.values())
            self._written += 1
            yield frame

    def change(self, source: Source, parts: Parts) -> Parts:
        """Do to a `system` or a snapshot what is done to the frames."""
        steps = [step for step in self.steps.values() if not step.picks_frames]
        given = StreamFrame(source, self.inputs.with_topology(source, parts))
        [changed] = _through(steps, iter([given]))
        self._note_atoms(changed.parts)
        return changed.parts

    def _new_frames(self) -> Stream:
        chosen = self._chosen_frames()
        self.count, self.ends = 0, []
        later_steps = [step for keyword, step in self.steps.items() if keyword != "unwrap"]
        for frame in _through(later_steps, chosen):
            self._note_atoms(frame.parts)
            self.ends = [*self.ends[:1], frame]
            self.count += 1
            yield self._with_groups_of_record(frame)

    def _with_groups_of_record(self, frame: StreamFrame) -> StreamFrame:
        """More frames of the same atoms need not be given the record's index file again."""
        if not self._groups.groups or self._system is None:
            return frame
        ours, theirs = frame.parts.joined().get("atoms"), self._system["atoms"]
        if (
            ours is None
            or ours.count != theirs.count
            or different_element(ours, theirs) is not None
        ):
            return frame
        return frame.with_parts(self._groups.added_to(frame.parts))

    def _chosen_frames(self) -> Stream:
        chosen = self._chosen
        stream: Stream
        if "unwrap" in self.steps:
            # Jumps are counted over every frame from the start, whichever of them are kept.
            is_open = chosen.stop is None and (chosen.start or 0) >= 0
            wanted = (ANY_FRAME if is_open else range(self._sequence.count()))[chosen]
            stop = None if chosen.stop is None else wanted.stop
            unwrapped = self.steps["unwrap"](self._read(slice(stop)))
            stream = itertools.islice(unwrapped, wanted.start, None, wanted.step)
        elif (matches := self._matches()) is not None:
            stream = self._read_each(matches)
        else:
            stream = self._read(self._worth_reading())
        first = next(stream, None)
        if first is None and chosen != WHOLE and self._stride == 1:
            raise InputError(f"the frame range picks none of the {self._sequence.count()} frames")
        return itertools.chain([first] if first else [], stream)

    def _matches(self) -> Array | None:
        """The frames of a lone record that the first step keeps, if it can tell before reading."""
        first, sources = next(iter(self.steps.values()), None), self.inputs.with_frames
        if not isinstance(first, Filter) or len(sources) > 1 or self.request.join:
            return None
        is_as_stored = sources and type(sources[0]) is RecordSource and not self.request.topology
        return first.foresee(sources[0], self._chosen) if is_as_stored else None

    def _read_each(self, numbers: Array) -> Stream:
        for number in self._progress(numbers.tolist(), len(numbers)):
            yield from self.inputs.read(self.inputs.with_frames[0], slice(number, number + 1))

    def _worth_reading(self) -> slice:
        """The range asked for, or for `--time` the frames around its span, if those are known."""
        chosen, span = self._chosen, self.steps.get("time")
        if not isinstance(span, TimeRange) or chosen != WHOLE or "timestep" in self.steps:
            return chosen
        times = self._sequence.times()
        return WHOLE if times is None else span.around(times, self.inputs.with_frames[0])

    def _read(self, frames: slice) -> Stream:
        length = self._sequence.length
        total = None if length is None else len(range(length)[frames])
        yield from self._progress(self._sequence.read(frames), total)

    def _progress(self, items: Iterable[Item], total: int | None) -> Iterable[Item]:
        return tqdm(
            items,
            desc="verifying" if self.count else "converting",
            total=total,
            unit="frame",
            leave=False,
            disable=None if self.request.progress else True,
        )

    def _note_atoms(self, parts: Parts) -> None:
        self._forcefield.note(parts)
        count = parts.atom_count() or 0
        fewest, most = self.atoms or (count, count)
        self.atoms = min(fewest, count), max(most, count)


def _through(steps: Iterable[Step], stream: Stream) -> Stream:
    for step in steps:
        stream = step(stream)
    return stream
