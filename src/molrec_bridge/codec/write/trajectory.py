"""The sections `trajectory` and `system`: growing them, cutting them and replacing them."""

from __future__ import annotations

import copy
import itertools
import shutil
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.frames import read_frame, write_frame
from molrec_bridge.codec.keys import LEGACY, PACKED, RAGGED
from molrec_bridge.codec.read.consistency import leftovers, sequence_nodes
from molrec_bridge.codec.read.layouts import Layout, Precisions
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.write.arrays import Target
from molrec_bridge.codec.write.copying import (
    copy_from_section,
    copy_from_sequence,
    has_annotated_short_forms,
)
from molrec_bridge.codec.write.schema import ANY_LAYOUT, Outgrown, Schema, coordinates_of
from molrec_bridge.codec.write.sequence import SequenceWriter, can_resume
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import conform
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.options import Options
from molrec_bridge.storage import files
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import COMPRESSIONS, Compression, compression_of
from molrec_bridge.storage.arrays.xtc_grid import XtcGrid
from molrec_bridge.storage.commit.workspace import Workspace, scratch_key
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import is_chunk_name


@dataclass(frozen=True)
class SequenceForm:
    kind: str = PACKED
    #: `split` or `xyz`. None leaves it to the first frame.
    coordinates: str | None = None
    compression: str = "none"
    precisions: Precisions = field(default_factory=dict)
    #: Whether regular steps and times, and a fixed cell, may be attributes in place of arrays.
    short_forms: bool = True
    #: The keys that are tagged `json`, whatever their values are.
    json_keys: frozenset[str] = frozenset()
    #: For positions that came from an XTC file: its grid, or pcodec once a frame has left that.
    xtc: Compression | None = None
    #: Whether the first two frames may show that they did.
    looks_for_xtc: bool = True

    @classmethod
    def of(cls, layout: Layout) -> SequenceForm:
        """The form that keeps a stored sequence as it is."""
        atoms = layout.tracks.get("atoms")
        compression = layout.notes.get("compression")
        columns = atoms.columns if atoms else {}
        position = columns.get("x") or columns.get("xyz")
        own = compression_of(position.array.codecs) if position else None
        return cls(
            PACKED if layout.kind == PACKED else RAGGED,
            None if atoms is None else coordinates_of(atoms.columns),
            compression if compression in tuple(COMPRESSIONS) else "none",
            layout.precisions(),
            not has_annotated_short_forms(layout),
            frozenset(key.column.name for key in layout.keys.values() if key.tag == "json"),
            own if own not in ("none", "zstd", compression) else None,
            not layout.length,
        )

    @property
    def _allows_xtc(self) -> bool:
        """Other MolRec readers lack the codecs, and take the ragged layout."""
        return self.kind == PACKED and ("atoms", "x") not in self.precisions

    @property
    def positions(self) -> Compression | None:
        """How the atoms' positions are stored, if not as other floats are."""
        return self.xtc if self._allows_xtc and self.xtc != self.compression else None

    def taking(self, state: Frame, number: int, previous: Frame | None) -> SequenceForm:
        """The form that keeps every bit of this frame's positions: mostly this very one.

        A run may start on a perfect lattice, so that only its second frame shows XTC's grid.
        """
        if self.xtc is not None and isinstance(grid := self.positions, XtcGrid):
            columns = _narrow_positions(state)
            return self if columns and grid.holds(columns) else replace(self, xtc="pcodec")
        if number < 2 and self.looks_for_xtc and self._allows_xtc:
            columns = _narrow_positions(state)
            first = columns if number == 0 else _narrow_positions(previous or Frame())
            if columns and first and (grid := XtcGrid.of(columns)) and grid.holds(first):
                return replace(self, xtc=grid)
        return self


#: That of a new sequence, unless options say otherwise.
NEW_FORM = SequenceForm()


def _narrow_positions(state: Frame) -> list[Array]:
    """The columns of positions, if they are complete and float32. Otherwise none."""
    atoms = state.blocks.get("atoms")
    if atoms is None or atoms.shape is not None or atoms.aligned_with:
        return []
    columns = [atoms.columns[name] for name in (*POSITION, "xyz") if name in atoms.columns]
    whole = [(atoms.count, 3)] if "xyz" in atoms.columns else [(atoms.count,)] * 3
    is_narrow = all(type(column) is np.ndarray and column.dtype == np.float32 for column in columns)
    return columns if is_narrow and [column.shape for column in columns] == whole else []


class SectionKeys(NamedTuple):
    """Where the two sections are written."""

    trajectory: str = "trajectory"
    system: str = "system"


_SCRATCH = SectionKeys(scratch_key("trajectory"), scratch_key("system"))


def write_sequence(
    workspace: Target,
    key: str,
    form: SequenceForm,
    system: Frame | None,
    frames: Iterable[Frame],
    after: Layout | None = None,
) -> None:
    """Write a whole sequence under a staged key, or the frames that come `after` a stored one."""
    writer = _sequence_writer(workspace, key, form, system)
    if after is not None:
        writer.resume(after)
    for frame in frames:
        if writer.add(frame):
            writer.drain()
    writer.commit()


def check_storable(frame: Frame, system: Frame | None = None) -> None:
    """Refuse a frame that no layout can hold."""
    Schema(ANY_LAYOUT, system, None, {}).prepare(frame)


def detach_structure(workspace: Workspace, options: Options) -> None:
    """Before `system` goes or changes, give the section `frame` what it inherits from it."""
    view = workspace.view()
    system = read_frame(view, "system") if view.node("frame") else None
    structure = None if system is None else read_frame(view, "frame", system)
    if structure is None:
        return
    unrounded = replace(options, precision=None, coordinates=None)
    with workspace.building("frame") as scratch:
        write_frame(workspace.path(scratch), Parts(system, structure).joined(), unrounded)
        copy_from_section(view, "frame", workspace, [scratch])


def _sequence_writer(
    workspace: Target, key: str, form: SequenceForm, system: Frame | None
) -> SequenceWriter:
    schema = Schema(form.kind, system, form.coordinates, form.precisions, form.json_keys)
    writer = SequenceWriter(workspace, key, schema, form.compression, form.short_forms)
    writer.store_positions_as(form.positions)
    return writer


class GrowingTrajectory:
    """Takes frames, and rewrites those before in a more general form when one does not fit.

    After the second frame it moves one way only: from XTC's integers to floats, from packed to
    ragged, and from having a `system` to having none. A frame that is refused changes nothing.
    """

    def __init__(
        self,
        workspace: Workspace,
        form: SequenceForm,
        options: Options,
        system: Frame | None,
        keys: SectionKeys,
    ) -> None:
        """Follow this with `start` or `resume`."""
        self._workspace, self._options, self._keys = workspace, options, keys
        #: Whether enough frames are queued that it is time to `drain`.
        self.is_full = False
        self.form = form
        self.system = None if system is None else conform(system)
        #: Whether the first frame gave the system, which then is no default for later frames.
        self.made_system = False
        #: The last frame, as the trajectory holds it.
        self.last: Frame | None = None
        self._matched_system: Frame | None = None
        self._has_uncommitted_rows = False
        self._writer: SequenceWriter

    @property
    def length(self) -> int:
        return self._writer.length

    @property
    def queued(self) -> int:
        return self._writer.queued

    def start(self) -> None:
        """Begin an empty trajectory."""
        self._workspace.stage(self._keys.trajectory)
        self._writer = self._new_writer()

    def resume(self, stored: Layout) -> None:
        """Continue a stored trajectory: in place if it is ours and has our form."""
        if stored.length and stored.kind != PACKED:
            self.form = replace(self.form, kind=RAGGED)
        current = SequenceForm.of(stored)
        is_same_form = (stored.kind, current.compression) == (self.form.kind, self.form.compression)
        is_same_form &= current.positions == self.form.positions
        if is_same_form and can_resume(stored):
            self._continue(stored)
            return
        keep_system = self._system_describes(stored)
        try:
            self._rewrite(stored, self.form, keep_system)
        except Outgrown as reason:
            if self._options.layout == PACKED:
                raise InputError(f"{self._workspace.name} cannot stay packed: {reason}") from None
            self._rewrite(stored, replace(self.form, kind=RAGGED), keep_system)

    def _system_describes(self, stored: Layout) -> bool:
        """Whether the system fits every frame of another writer's sequence."""
        if stored.kind == LEGACY:
            reader = SequenceReader(stored, self.system)
            return all(reader.read(n).system is self.system for n in range(stored.length))
        return not any(track.is_padded for track in stored.tracks.values())

    def _new_writer(self) -> SequenceWriter:
        return _sequence_writer(self._workspace, self._keys.trajectory, self.form, self.system)

    def _continue(self, stored: Layout) -> None:
        key = self._keys.trajectory
        # An array that lost its metadata looks like a leftover, but a frame still lists it.
        for number in {0, stored.length - 1} if stored.length else ():
            SequenceReader(stored, None).plan(number)
        for path in list(leftovers(stored.store, key, sequence_nodes(stored))):
            files.remove(self._workspace.path(f"{key}/{path}"))
        self._writer = self._new_writer()
        if stored.length:
            self._writer.resume(stored)
        else:
            self._writer.inherit(stored.attributes)
        stored.close()

    def reload(self) -> None:
        """Go on from the files, after they were changed from outside."""
        self._continue(Layout(self._workspace.view(), self._keys.trajectory))

    def queue(self, parts: Parts) -> bool:
        """Take a frame if that needs no work on files. Otherwise return False, and use `add`."""
        state = self._state_of(parts)
        form = self.form
        if state is None or form.taking(state, self._writer.length, self.last) is not form:
            return False
        try:
            self.is_full = self._writer.add(state)
        except Outgrown:
            return False
        self.last = state
        return True

    def _state_of(self, parts: Parts) -> Frame | None:
        """What the trajectory holds of a frame. None if `system` must change for it."""
        system, state = parts
        if system is None or system is self._matched_system or system is self.system:
            return state
        if self.system is None:
            is_first_system = not self._writer.length and (system.blocks or system.meta)
            return None if is_first_system else parts.joined()
        if system == self.system or conform(system) == self.system:
            self._matched_system = system
            return state
        return None

    def take_system(self, parts: Parts) -> None:
        """Let the first frame give the record its `system`. A failure changes nothing."""
        if self.system is not None or parts.system is None or self._state_of(parts) is not None:
            return
        with self._workspace.building(self._keys.system) as key:
            written = write_frame(self._workspace.path(key), parts.system, self._options)
            check_storable(parts.state, written)
        self.system = self._writer.schema.system = written
        self._matched_system, self.made_system = parts.system, True

    def add(self, parts: Parts) -> None:
        """Append a frame whose arrays nobody will change. Without a system, it has ours."""
        self.take_system(parts)
        state = self._state_of(parts)
        if state is None and not self.length:
            raise InputError(f"{self._workspace.name}: the first frame does not match `system`")
        if state is None:
            joined = parts.joined()
            self._generalize(joined, "the atoms or their topology change", False)
            self.last = joined
            return
        form = self.form.taking(state, self.length, self.last)
        if not self.length:
            self.form = form
            self._writer.store_positions_as(form.positions)
        try:
            if form is self.form:
                self.is_full = self._writer.add(state)
            else:
                # A Zarr array has one pipeline, so the frames before change their form too.
                check_storable(state, self.system)
                self._rewrite(self.snapshot(), form, True, [state])
        except Outgrown as reason:
            self._generalize(state, str(reason), keep_system=True)
        self.last = state

    def drain(self) -> None:
        self._writer.drain()
        self.is_full = False

    def _generalize(self, frame: Frame, reason: str, keep_system: bool) -> None:
        """Move to the ragged layout for a frame that does not fit, and add that frame."""
        if self._options.layout == PACKED:
            raise InputError(
                f"{self._workspace.name}: frame {self.length} does not fit "
                f"layout='packed', because {reason}; leave the layout to 'auto', "
                "and do without --access series"
            )
        # This spares the long rewrite for most frames that it would end by refusing.
        check_storable(frame, self.system if keep_system else None)
        self._rewrite(self.snapshot(), replace(self.form, kind=RAGGED), keep_system, [frame])

    def _rewrite(
        self, old: Layout, form: SequenceForm, keep_system: bool, new_frames: Iterable[Frame] = ()
    ) -> None:
        """Stream the ordinary reader into the ordinary writer, beside the old section."""
        workspace = self._workspace
        system = self.system if keep_system else None
        loses_system = self.system is not None and not keep_system
        frames = itertools.chain(self._frames_of(old, keep_system), new_frames)
        with workspace.building(self._keys.trajectory) as scratch:
            write_sequence(workspace, scratch, form, system, frames)
            copy_from_sequence(old, workspace, [scratch])
            if loses_system:
                copy_from_section(old.store, self._keys.system, workspace, [scratch])
            old.close()
        if loses_system:
            if self._keys == SectionKeys():
                detach_structure(workspace, self._options)
            workspace.remove(self._keys.system)
            self.system = self._matched_system = None
        self.form = form
        self.reload()

    def _frames_of(self, old: Layout, keep_system: bool) -> Iterator[Frame]:
        reader = SequenceReader(old, self.system)
        for number in range(old.length):
            parts = reader.read(number)
            yield parts.state if keep_system else parts.joined()

    def snapshot(self) -> Layout:
        """Every frame so far, readable, without committing any."""
        self._has_uncommitted_rows |= self._workspace.is_public(self._keys.trajectory)
        attributes = self._writer.prepare_commit()
        return Layout(self._workspace.view(), self._keys.trajectory, attributes)

    def commit(self) -> None:
        self._writer.commit()

    def discard(self) -> None:
        """Give up what is staged or uncommitted, and the space that it took."""
        workspace = self._workspace
        if workspace.is_public(self._keys.trajectory):
            self._writer.discard()
        workspace.unstage()
        if self._has_uncommitted_rows and not workspace.is_swapping:
            # Arrays that grew for a snapshot are cut back, for readers that ignore `nstep`.
            committed = Layout(workspace.view(), self._keys.trajectory)
            self.form, self.system = (
                SequenceForm.of(committed),
                read_frame(committed.store, "system"),
            )
            self._continue(committed)
            self._writer.commit()


def build_replacement(
    old: Contents, frames: Iterable[Parts], form: SequenceForm, workspace: Workspace
) -> GrowingTrajectory:
    """Write frames beside the old ones, which stay readable. A failure leaves nothing."""
    try:
        new = GrowingTrajectory(workspace, form, old.options, None, _SCRATCH)
        new.start()
        for parts in frames:
            new.add(parts)
            if new.is_full:
                new.drain()
        if not new.length and "system" in old.sections:
            new.system = old.frame("system")
        new.commit()
        if (layout := old.layout()) is not None:
            copy_from_sequence(layout, workspace, _SCRATCH)
        if "system" in old.sections and new.length:
            copy_from_section(old.store, "system", workspace, _SCRATCH[::-1])
    except BaseException:
        for key in _SCRATCH:
            workspace.drop(key)
        raise
    return new


def swap_in(new: GrowingTrajectory, old: Contents, workspace: Workspace) -> None:
    """Stage what `build_replacement` wrote in place of the old sections."""
    if new.system != old.frame("system"):
        detach_structure(workspace, old.options)
    old.close()
    workspace.rename(_SCRATCH.trajectory, "trajectory")
    if new.system is None:
        workspace.remove("system")
    elif new.made_system:
        workspace.rename(_SCRATCH.system, "system")
    workspace.drop(_SCRATCH.system)


def shorten(stored: Layout, length: int, system: Frame | None, workspace: Workspace) -> None:
    """Stage the first frames of a trajectory of ours. Whole shards are shared with the old one."""
    key, form = stored.key, SequenceForm.of(stored)
    attributes: Document = copy.deepcopy(stored.attributes) | {"nstep": length}
    # With another id, the old one's readers notice that it is gone.
    attributes[OURS] |= {"nstep": length, "id": uuid.uuid4().hex}
    stored.close()
    workspace.stage_copy(key)

    # To a writer, the rows past the cut look like those that a kill leaves, and it drops them.
    shorter = Layout(workspace.view(), key, attributes)
    writer = _sequence_writer(workspace, key, form, system)
    writer.resume(shorter)
    shorter.close()
    workspace.put_group(key, writer.prepare_commit())

    for array in Layout(workspace.view(), key).arrays.values():
        _release_end(array, workspace)


def _release_end(array: StoredArray, workspace: Workspace) -> None:
    """Remove the shards past the array's end, and stop sharing the one that will be written to."""
    shard_rows = array.document["chunk_grid"]["configuration"]["chunk_shape"][0]
    whole_shards, rows_in_last = divmod(array.shape[0], shard_rows)
    for key in list(array.store.walk(array.key)):
        name = key.removeprefix(f"{array.key}/").replace("/", ".")
        if not is_chunk_name(name):
            continue
        shard, path = int(name.removeprefix("c.").partition(".")[0]), workspace.path(key)
        if shard == whole_shards and rows_in_last:
            with files.replacing(path) as temporary:
                shutil.copyfile(path, temporary)
        elif shard >= whole_shards:
            files.remove(path)
