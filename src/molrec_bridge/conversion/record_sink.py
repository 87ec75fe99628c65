"""Writing a conversion into a record, all or nothing."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence
from dataclasses import replace

from molrec_bridge.codec.keys import PACKED, RAGGED
from molrec_bridge.conversion.observables import OutputObservables
from molrec_bridge.conversion.plan import Plan
from molrec_bridge.conversion.readback import verify_exact
from molrec_bridge.conversion.resuming import MEMORY, PROCESSING, flags_of, memory_of, notes_in
from molrec_bridge.conversion.settings import shared_method
from molrec_bridge.conversion.steps import NOTED
from molrec_bridge.conversion.topology import describes_same_atoms
from molrec_bridge.errors import InputError, RecordNotFoundError, StorageError
from molrec_bridge.formats.contract import Source, Stream, StreamFrame, mismatch
from molrec_bridge.formats.detection import stated_method
from molrec_bridge.formats.labels import Hint
from molrec_bridge.formats.lammps.dump import offer_record_to_logs
from molrec_bridge.formats.methods import merged_methods
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.frame import columns_of, same_value
from molrec_bridge.model.groups import groups_in, with_groups
from molrec_bridge.options import Options
from molrec_bridge.record.host import host_of
from molrec_bridge.record.sections.attachments import files_to_attach, put_attachments
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location, PathLike, is_occupied

_SERIES_ARRAYS = ("values", "times", "steps")
_MOVING_ATOMS = ("unwrap", "whole", "center", "wrap", "fit")


class RecordSink:
    """One writer takes all, so the record changes when that closes, and not before."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._request, self._job = plan, plan.request, plan.job
        self._sources = plan.inputs.sources
        if plan.continued is not None and plan.job.lammps_logs and not plan.inputs.with_frames:
            offer_record_to_logs(plan.continued, plan.job)
        candidates = plan.inputs.with_frames or self._sources
        records = [source for source in candidates if isinstance(source, RecordSource)]
        #: The input whose units a new record gets. If it is a record, the new one is a copy of it.
        self._first = records[0] if plan.request.join and records else candidates[0]
        #: `packed` or `ragged`, or the section that a single state went to.
        self.layout = "no frames"
        self.observables = self.dropped_samples = 0
        # The latest system that came with bare coordinates, and the one to store for it.
        self._systems: tuple[Frame | None, Frame | None] = None, None

    def write(self) -> None:
        first, plan, request = self._first, self._plan, self._request
        location, mode = request.output, "a" if request.append else "w"
        host = host_of(first.host, first.units)
        with Writer(location, mode, self._options(), host, notices=self._job.notices) as writer:
            if len(writer) != (plan.continued.count() if plan.continued else 0):
                raise StorageError(f"{location.name} was changed by another program; try again")
            copied = first if isinstance(first, RecordSource) and not writer.continues else None
            self._announce_leftovers(copied)
            if copied is not None:
                copied.begin_copy(writer)
            elif not writer.continues:
                writer.documents["meta"]["source"] = ", ".join(_provenance(self._sources))
            self._write_frames(writer, copied)
            if copied is not None:
                change = functools.partial(plan.change, copied)
                copied.finish_copy(writer, change, selects="select" in plan.steps)
            self._write_observables(writer, copied or plan.continued)
            self._write_forcefield(writer, copied or plan.continued)
            self._write_memory(writer, copied or plan.continued)
            self._describe(writer)
            for source in self._sources:
                if isinstance(source, RecordSource) and source is not copied:
                    source.carry_attachments(writer)
            attach_files(writer, request.attach)
            if request.access == "series":
                writer.frames.tile()
            if request.verify:
                self._verify(writer)
            contents = writer.contents()
            layout = contents.layout()
            if len(writer) or not self.observables:
                self.layout = layout.kind if layout else contents.frames_section() or self.layout

    def _options(self) -> Options:
        first, options, append = self._first, self._job.options, self._request.append
        if self._request.access == "series":
            options = replace(options, layout=PACKED)
        elif isinstance(first, RecordSource) and first.is_ragged and not (options.layout or append):
            options = replace(options, layout=RAGGED)
        # These two describe the inputs.
        return replace(options, section=None, units=None)

    def _announce_leftovers(self, copied: RecordSource | None) -> None:
        for source in self._sources:
            if isinstance(source, RecordSource) and source is not copied:
                others = [n for n in source.content_that_stays_behind() if n != MEMORY]
                if others:
                    self._job.notices.lost(
                        f"only the frames of {source.name} are taken, not its {', '.join(others)}"
                    )

    def _write_frames(self, writer: Writer, copied: RecordSource | None) -> None:
        first, plan = self._first, self._plan
        if not plan.inputs.with_frames:
            return
        is_alone = len(plan.inputs.with_frames) == 1 and not writer.continues
        if is_alone and first.length == 0 and (copied or first.system):
            if copied is None and first.system is not None:
                changed = plan.change(first, Parts(first.system, Frame()))
                writer.sections.put_frame("system", changed.system or Frame())
        elif (
            is_alone and copied and copied.section == "frame" and writer.frames.may_write_structure
        ):
            for _ in plan.frames():
                pass  # counted here, and written with the copy's other sections
        else:
            self._add(writer, plan.frames())

    def _add(self, writer: Writer, stream: Stream) -> None:
        # The first frame decides where a record that is continued must be cut.
        first = list(itertools.islice(stream, 1))
        stream = itertools.chain(first, stream)
        if first and self._request.index and self._plan.continued is not None:
            _give_groups(writer, self._plan.continued.system, first[0].parts.system)
        if self._plan.untouched < len(writer):
            writer.frames.keep_first(self._plan.untouched)
        current, hint = None, Hint((self._request.rename or {}).values())
        for source, parts, _ in stream:
            if not isinstance(source, RecordSource):
                hint.note(source, parts)
            if source is not current:
                current = source
                writer.frames.switch_host(host_of(source.host, source.units))
            if parts.system is None and (writer.continues or source is not self._first):
                parts = Parts.split(parts.state)
            parts = self._with_stored_system(writer, source, parts)
            writer.add(parts if source.names_atoms else _with_earlier_atoms(writer, source, parts))
        if message := hint.message():
            self._job.notices.assumed(message, kind="labels")
        writer.frames.end()

    def _with_stored_system(self, writer: Writer, source: Source, parts: Parts) -> Parts:
        """A run has one system, though its topology may read otherwise than when it was stored."""
        record, given = self._plan.continued, parts.system
        if record is None or source.names_atoms or given is None or not columns_of(given):
            return parts
        if given is not self._systems[0]:
            stored = writer.frames.system_to_inherit()
            is_own = source.host == record.host  # the writer fits the frames of other hosts
            is_same = is_own and stored is not None and describes_same_atoms(given, stored)
            self._systems = given, stored if is_same else given
        return Parts(self._systems[1], parts.state)

    def _write_observables(self, writer: Writer, base: RecordSource | None) -> None:
        output = OutputObservables(self._plan, base, writer.units, self._job.notices)
        if observables := output.observables():
            writer.sections.put_observables(observables)
        for name in output.renamed:
            writer.sections.remove_observable(name)
        for name, given in observables.items() if self._request.verify else ():
            stored = writer.sections.observables()[name]
            if not all(same_value(getattr(given, a), getattr(stored, a)) for a in _SERIES_ARRAYS):
                raise InputError(
                    f"{writer.location.name} was not written: {name!r} reads back differently"
                )
        self.observables = output.count_from_inputs()
        self.dropped_samples = output.clocked.dropped

    def _write_forcefield(self, writer: Writer, base: RecordSource | None) -> None:
        """`base` is the record whose sections the output has so far."""
        given, stored = self._plan.forcefield(), base and base.forcefield
        if given == stored or (writer.continues and given is None):
            return
        if given is None:
            writer.sections.remove("forcefield")
        elif not writer.continues or (stored is None and self._plan.has_links_of(base)):
            writer.sections.put_frame("forcefield", given)
        else:
            name = writer.location.name
            self._job.notices.lost(
                f"the force field of the input is not kept, as {name} was made with "
                f"{'another' if stored else 'none'}; "
                f"mrec convert {name} NEW -t FILE gives it to all frames"
            )

    def _describe(self, writer: Writer) -> None:
        methods = [source.method for source in self._sources]
        is_mixed = "settings" in self._plan.steps
        if method := shared_method(methods) if is_mixed else merged_methods(methods):
            writer.describe("method", method)
        if note := _processing(self._plan):
            meta = writer.documents["meta"]
            meta[PROCESSING] = [*notes_in(meta), note]
        if not isinstance(self._first, RecordSource):
            writer.documents["meta"].setdefault("units", {})  # empty where the file states none
        writer.documents["meta"].update(self._plan.request.credits)
        _warn_of_unlike_processing(self._plan)

    def _write_memory(self, writer: Writer, base: RecordSource | None) -> None:
        """`base` is the record whose sections the output has so far."""
        plan = self._plan
        is_plain_copy = not writer.continues and plan.keeps_every_frame and not plan.steps
        if not plan.inputs.with_frames or is_plain_copy:
            return
        memory, is_outdated = plan.memory(), base is not None and memory_of(base) is not None
        is_needed = len(memory.blocks) + len(memory.meta) > 1
        if is_outdated or (is_needed and MEMORY not in writer.sections.names()):
            writer.sections.put_frame(MEMORY, memory)

    def _verify(self, writer: Writer) -> None:
        contents, plan, name = writer.contents(), self._plan, writer.location.name
        reader, snapshot = contents.sequence(), contents.frame("frame")
        if not plan.inputs.with_frames:
            return
        if reader is not None and reader.length:
            found = (reader.read(n).joined() for n in range(plan.untouched, reader.length))
            precisions = reader.layout.precisions()
        elif snapshot is not None:
            found = (Parts(contents.frame("system"), frame).joined() for frame in [snapshot])
            precisions = {
                ("atoms", column): p for column, p in self._job.options.column_precisions().items()
            }
        else:
            if self._first.system is not None:
                given = plan.change(self._first, Parts(self._first.system, Frame())).joined()
                verify_exact([given], [contents.frame("system") or Frame()], {}, name)
            return

        def expected(frame: StreamFrame) -> Frame:
            writer.frames.switch_host(host_of(frame.source.host, frame.source.units))
            parts = self._with_stored_system(writer, frame.source, frame.parts)
            return writer.frames.fitted(parts).joined()

        verify_exact(map(expected, plan.frames()), found, precisions, name)


def _give_groups(writer: Writer, stored: Frame | None, given: Frame | None) -> None:
    """An index file that comes with later frames holds for the earlier ones of the same atoms."""
    if stored is None or given is None or "atoms" not in stored:
        return
    if stored["atoms"].count == given["atoms"].count:
        grouped = with_groups(stored, groups_in(given))
        if grouped != stored:
            writer.sections.put_frame("system", grouped)


def _with_earlier_atoms(writer: Writer, source: Source, parts: Parts) -> Parts:
    """Bare coordinates continue the atoms of the frames before them."""
    earlier = None if columns_of(parts.system) else writer.frames.system_to_inherit()
    if earlier is None or "atoms" not in earlier:
        return parts
    if earlier["atoms"].count != parts.atom_count():
        raise mismatch(source.name, parts.atom_count() or 0, earlier["atoms"].count)
    return Parts(None, parts.state)


def _provenance(sources: list[Source]) -> list[str]:
    """File names without their folders, which may say more than a user meant to share."""
    names = [os.path.basename(source.name).encode(errors="replace").decode() for source in sources]
    return names if len(names) <= 20 else [*names[:19], f"and {len(names) - 19} more"]


def _processing(plan: Plan) -> dict[str, object]:
    """The flags that make the frames differ from the engine's own."""
    flags = {name: getattr(plan.request, name) for name in NOTED if name in plan.steps}
    note: dict[str, object] = {
        name: value if isinstance(value, bool) else str(value) for name, value in flags.items()
    }
    if reference := plan.request.reference:
        note["reference"] = os.path.basename(reference)
    return note | ({"salvage": list(plan.left_out)} if plan.left_out else {})


def _warn_of_unlike_processing(plan: Plan) -> None:
    """Atoms would jump where frames that were moved meet frames that were not."""
    moves = {
        source.name: _earlier_moves(source) | plan.steps.keys()
        for source in plan.inputs.with_frames
    }
    if moves and plan.continued is not None and plan.untouched:
        moves[plan.continued.name] = _earlier_moves(plan.continued)
    for flag in _MOVING_ATOMS:
        moved = [name for name, flags in moves.items() if flag in flags]
        unmoved = [name for name, flags in moves.items() if flag not in flags]
        if moved and unmoved:
            plan.job.notices.assumed(
                f"the frames of {moved[0]} have been through --{flag}, and those of {unmoved[0]} "
                "have not, so atoms may jump where they meet"
            )


def _earlier_moves(source: Source) -> set[str]:
    return flags_of(source) if isinstance(source, RecordSource) else set()


def attach_files(writer: Writer, paths: Sequence[PathLike], replace: bool = False) -> int:
    """Attach files, and count them. `method` gains what they state, and keeps what it says."""
    found = files_to_attach(paths, writer.location.address)
    put_attachments(writer, found, replace)
    stated = [stated_method(os.fspath(path)) for path in found.values()]
    if any(stated) and (method := merged_methods([writer.documents.get("method"), *stated])):
        writer.sections.put_document("method", method)
    return len(found)


def attach_to_record(
    path: PathLike, paths: Sequence[PathLike], options: Options, replace: bool
) -> int:
    location = Location.of(path)
    if not location.remote and not is_occupied(location.address):
        raise RecordNotFoundError(f"{location.name}: no such record")
    with Writer(location, "a", options) as writer:
        return attach_files(writer, paths, replace)
