"""Keeping `system` and `trajectory` able to hold whatever frame comes next."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator

from molrec_bridge.codec.read.layouts import LEGACY, PACKED, RAGGED, Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.rewrite import unknown
from molrec_bridge.codec.sections.frames import read_frame, write_frame
from molrec_bridge.codec.write.schema import Outgrown, Precisions, Schema
from molrec_bridge.codec.write.writer import SequenceWriter, can_resume
from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.checks import conform
from molrec_bridge.model.frame import merged, same_value, subset
from molrec_bridge.options import Options, is_precision
from molrec_bridge.storage import files
from molrec_bridge.storage.store import Store
from molrec_bridge.storage.workspace import Workspace

SECTION = "trajectory"
Guard = Callable[..., contextlib.AbstractContextManager[None]]


def declared_precisions(layout: Layout) -> Precisions:
    return {
        (name, layout.tracks[name].columns[stored].name): float(facts["precision"])
        for name, block in (layout.declaration or {}).get("blocks", {}).items()
        for stored, facts in block["columns"].items()
        if name in layout.tracks and is_precision(facts.get("precision"))
    }


def write_sequence(writer: SequenceWriter, frames: Iterable[Frame]) -> None:
    for frame in frames:
        if writer.add(frame):
            writer.drain()
    writer.commit()


class Ladder:
    """Appends frames, rewriting the record in a more general form when one does not fit.

    A record moves one way only: from packed to ragged, and from having a `system` to not.
    `guard` is entered around all work on files, which a committing thread must not overlap.
    """

    def __init__(self, workspace: Workspace, options: Options, guard: Guard) -> None:
        self._workspace, self._options, self._guard = workspace, options, guard
        self.precisions: Precisions = {
            ("atoms", name): value for name, value in options.column_precisions().items()
        }
        self.short_forms = True
        self._matched: Frame | None = None
        self._made_system = False
        self._unmarked = False
        with guard():
            view = workspace.view()
            stored = read_frame(view, "system")
            self.system = stored and conform(stored)
            old = Layout(view, SECTION) if view.node(SECTION) else None
            self._kind = self._first_kind(old)
            self._compress = (
                options.compression or (old and old.notes.get("compression"))
            ) == "zstd"
            if old is None:
                workspace.stage(SECTION)
                self.writer = self._new_writer(SECTION)
            elif can_resume(old) and old.kind == self._kind:
                self._resume()
            else:
                self.precisions = self.precisions | declared_precisions(old)
                self._rewrite(old, keep_system=self._system_fits(old))

    def _system_fits(self, old: Layout) -> bool:
        """Whether the system describes every frame of another writer's sequence."""
        if old.kind == LEGACY:
            reader = SequenceReader(old, self.system)
            return all(reader.read(number).system is self.system for number in range(old.length))
        return not any(track.is_padded for track in old.tracks.values())

    def _first_kind(self, old: Layout | None) -> str:
        asked = self._options.layout
        if old is None or not old.length or old.kind == PACKED:
            return (
                RAGGED if asked == RAGGED or (not asked and old and old.kind != PACKED) else PACKED
            )
        if asked == PACKED:
            raise InputError(
                f"{self._workspace.name} is ragged, and appending cannot pack it; "
                "use mrec convert with --layout packed first"
            )
        return RAGGED

    def _new_writer(self, key: str, coordinates: str | None = None) -> SequenceWriter:
        schema = Schema(
            self._kind, self.system, coordinates or self._options.coordinates, self.precisions
        )
        return SequenceWriter(self._workspace, key, schema, self._compress, self.short_forms)

    def _resume(self) -> None:
        layout = Layout(self._workspace.view(), SECTION)
        for path in list(unknown.leftovers(layout.store, SECTION, unknown.sequence_nodes(layout))):
            files.remove(self._workspace.path(f"{SECTION}/{path}"))
        self.writer = self._new_writer(SECTION)
        if layout.length:
            self.writer.resume(layout)
        else:
            self.writer.inherit(layout.attributes)
        layout.close()

    def parts_of(self, frame: Frame) -> Parts:
        """Divide a whole frame. It inherits what it leaves out of a `system` given beforehand."""
        system = self.system
        if system is None or self._made_system:
            return Parts.split(frame)
        if "atoms" in system and "atoms" in frame and system["atoms"].count != frame["atoms"].count:
            return Parts.split(frame)
        fixed, moving = dict(system.blocks), {}
        for name, block in frame.blocks.items():
            if name not in system:
                moving[name] = block
            elif block.count != system[name].count:
                fixed[name] = block
            else:
                fixed[name] = merged(system[name], subset(block, system[name].columns))
                moving[name] = subset(block, block.keys() - system[name].keys())
        state = frame.with_blocks(moving)
        state.meta = {
            key: value
            for key, value in frame.meta.items()
            if key not in system.meta or not same_value(value, system.meta[key])
        }
        return Parts(system.with_blocks(fixed), state)

    def add(self, parts: Parts) -> None:
        """Append a frame whose arrays nobody will change. A `system` of None inherits ours."""
        system, state = parts
        if system is not None and system is not self._matched and not self._holds(system):
            state = parts.joined()
        try:
            is_full = self.writer.add(state)
        except Outgrown as reason:
            self._climb(str(reason), keep_system=True)
            is_full = self.writer.add(state)
        if is_full:
            with self._guard():
                self.writer.drain()

    def _holds(self, system: Frame) -> bool:
        """Whether the `system` section, which the first frame makes, stands for this one."""
        if self.system is None:
            if self.writer.length or not (system.blocks or system.meta):
                return False
            with self._guard(fatal=False), self._workspace.building("system") as key:
                written = write_frame(self._workspace.path(key), system, self._options)
            self.system = self.writer.schema.system = written
            self._made_system = True
        elif conform(system) != self.system:
            self._climb("the atoms or their topology change", keep_system=False)
            return False
        self._matched = system
        return True

    def _climb(self, reason: str, keep_system: bool) -> None:
        if self._options.layout == PACKED:
            raise InputError(
                f"{self._workspace.name}: frame {self.writer.length} does not fit "
                f"layout='packed', because {reason}; leave the layout to 'auto', "
                "and do without --access series"
            )
        if not keep_system and not self.writer.length and not self._made_system:
            raise InputError(f"{self._workspace.name}: the first frame does not match `system`")
        with self._guard():
            self._kind = RAGGED
            self._rewrite(self.snapshot(), keep_system)

    def _rewrite(self, old: Layout, keep_system: bool) -> None:
        """Stream the ordinary reader into the ordinary writer, beside the old section."""
        workspace, reader = self._workspace, SequenceReader(old, self.system)
        dissolves = self.system is not None and not keep_system
        if dissolves:
            self.system = self._matched = None
        self.short_forms &= not unknown.has_annotated_short_forms(old)
        stored = old.tracks.get("atoms")
        form = ("xyz" if "xyz" in stored.columns else "split") if stored else None

        def frames() -> Iterator[Frame]:
            for number in range(old.length):
                parts = reader.read(number)
                yield parts.state if keep_system else parts.joined()

        def build() -> None:
            with workspace.building(SECTION) as scratch:
                write_sequence(self._new_writer(scratch, form), frames())
                carrier = unknown.Carrier(old.store, workspace)
                carrier.sequence(old, [scratch])
                if dissolves:
                    carrier.frame_section("system", [scratch])
                old.close()

        try:
            build()
        except Outgrown as reason:
            if self._options.layout == PACKED:
                raise InputError(f"{workspace.name} cannot stay packed: {reason}") from None
            self._kind = RAGGED
            build()
        if dissolves:
            workspace.remove("system")
        self._resume()

    def follow(self, source: Layout) -> None:
        """Before the first frame: take over what another sequence declares for its arrays."""
        self.precisions = declared_precisions(source) | self.precisions
        self._compress |= (
            not self._options.compression and source.notes.get("compression") == "zstd"
        )
        self.short_forms = not unknown.has_annotated_short_forms(source)
        self.writer = self._new_writer(SECTION)

    @contextlib.contextmanager
    def carrying(self, source: Store) -> Iterator[unknown.Carrier]:
        """Bring unknown content from `source` into sections that are still staged."""
        with self._guard():
            self.writer.commit()
            yield unknown.Carrier(source, self._workspace)
            self._resume()

    def snapshot(self) -> Layout:
        """Every frame so far, readable, without committing any."""
        self._unmarked |= self._workspace.is_public(SECTION)
        attributes = self.writer.land()
        return Layout(self._workspace.view(), SECTION, attributes)

    def discard(self) -> None:
        """Give up what is staged or uncommitted, and the space that it took."""
        if self._workspace.is_public(SECTION):
            self.writer.discard()
        self._workspace.unstage()
        if self._unmarked and not self._workspace.is_swapping:
            # Arrays that grew for a snapshot are cut back, for readers that ignore `nstep`.
            view = self._workspace.view()
            self._kind, self.system = Layout(view, SECTION).kind, read_frame(view, "system")
            self._resume()
            self.writer.commit()
