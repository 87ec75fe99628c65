"""A record as a host sees it: a run of frames with atoms, in the host's units."""

from __future__ import annotations

from collections.abc import Mapping

from molrec_bridge.codec.contents import Contents, retrying
from molrec_bridge.codec.frames import Wanted
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.frame import merged
from molrec_bridge.model.transforms import rescaler_for_host
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options
from molrec_bridge.record.writer import with_journal
from molrec_bridge.storage.commit import ownership
from molrec_bridge.storage.stores.locations import Location, open_store
from molrec_bridge.storage.stores.store import DirectoryStore, Store


def read_contents(location: Location, options: Options) -> Contents:
    contents = Contents(with_journal(committed_store(location, options), options), options)
    ownership.add_reader(location, contents)
    return contents


def committed_store(location: Location, options: Options) -> Store:
    """The files of a record, with everything that this process has open committed."""
    if options.mmap and location.remote:
        raise InputError(f"{location.name} is remote, and mmap=True needs local files")
    writer = ownership.writer_of(location)
    if writer is not None:
        writer.commit_for_readers()
    store = open_store(location, options)
    if isinstance(store, DirectoryStore):
        ownership.add_reader(location, store)
    return store


def with_aligned_joined(frame: Frame) -> Frame:
    """The frame with the blocks that share the atoms' rows folded into `atoms`."""
    aligned = [name for name, block in frame.blocks.items() if block.aligned_with == "atoms"]
    if not aligned:
        return frame
    blocks = dict(frame.blocks)
    for name in aligned:
        block = blocks.pop(name)
        blocks["atoms"] = merged(blocks["atoms"], block) if "atoms" in blocks else block
    return frame.with_blocks(blocks)


def parts_with_aligned_joined(parts: Parts) -> Parts:
    system, state = parts
    return Parts(system and with_aligned_joined(system), with_aligned_joined(state))


class FrameSource:
    """Reads `trajectory`, or else `frame`; a record with only `system` has no frames."""

    def __init__(
        self,
        location: Location,
        options: Options,
        units: Mapping[str, str],
        wanted: Wanted | None = None,
        wanted_of_system: Wanted | None = None,
    ) -> None:
        self._arguments = location, options, units, wanted, wanted_of_system
        self.name, self.notices = location.name, Notices(options.strict)
        retrying(self._open)

    def _open(self) -> None:
        location, options, units, wanted, wanted_of_system = self._arguments
        self.contents = contents = read_contents(location, options)
        section = contents.frames_section()
        if section is None:
            raise self.no_atoms(None)
        self.section = section
        self.system = contents.frame("system", wanted_of_system)
        self.reader = contents.sequence(wanted=wanted) if self.section == "trajectory" else None
        self.length = self.reader.length if self.reader else int(self.section == "frame")
        self.units = contents.units(self.section)
        self.rescaler = rescaler_for_host(self.units, Units(units), self.name, self.notices)
        has_aligned = self.reader is not None and self.reader.layout.has_aligned_blocks
        self._is_as_stored = self.rescaler.idle and not has_aligned
        if self.system is not None:
            self.system = with_aligned_joined(self.system)
            if self.reader is not None:
                self.reader.system = self.system

    def no_atoms(self, parts: Parts | None) -> InputError:
        holds = "the sections " + ", ".join(self.contents.sections)
        if parts is not None and parts.joined().blocks:
            holds += ", with the blocks " + ", ".join(parts.joined().blocks)
        return InputError(f"{self.name} has no atoms; it holds {holds}. Use molrec_bridge.open")

    def read(self, number: int) -> Parts:
        if self.reader is not None:
            parts = self.reader.read(number)
            if self._is_as_stored:
                return parts
        else:
            snapshot = self.contents.frame("frame") if self.section == "frame" else None
            parts = Parts(self.system, snapshot or Frame())
            if self.system and any(
                block.count != self.system[name].count
                for name, block in parts.state.blocks.items()
                if name in self.system
            ):
                raise InputError(f"{self.name}: frame and system differ in their numbers of rows")
        return self.rescaler(Parts(parts.system, with_aligned_joined(parts.state)))

    def read_atoms(self, number: int | None) -> Parts:
        """A frame that must have atoms. None gives the system alone."""
        parts = self.rescaler(Parts(self.system, Frame())) if number is None else self.read(number)
        if parts.atom_count() is None:
            raise self.no_atoms(parts)
        return parts

    def first(self, frames: range) -> Parts:
        """The first of the frames, or the system alone if there are none."""
        return self.read_atoms(frames[0] if frames else None)

    def same_count_until(self, frames: range) -> int:
        """How many of the frames, from the first, have one number of atoms."""
        return self.reader.fixed_count(frames)[1] if self.reader and frames else len(frames)

    def unlimited(self) -> FrameSource:
        """The same open record, with all its fields. `copy.copy` would open its path again."""
        twin = object.__new__(FrameSource)
        vars(twin).update(vars(self), reader=self.reader and self.reader.limited_to(None))
        return twin

    def reopened(self) -> FrameSource:
        return FrameSource(*self._arguments)

    def close(self) -> None:
        """Let go of open files. Reading again reopens them."""
        self.contents.close()

    def __reduce__(self) -> tuple[type[FrameSource], tuple[object, ...]]:
        return FrameSource, self._arguments
