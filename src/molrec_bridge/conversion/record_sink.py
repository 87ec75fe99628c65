"""Writing a conversion into a record, all or nothing."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from molrec_bridge.codec.keys import PACKED, RAGGED
from molrec_bridge.conversion import readback as comparing
from molrec_bridge.conversion.observables import Gathering
from molrec_bridge.conversion.plan import Run
from molrec_bridge.errors import InputError, Notices, RecordNotFoundError, StorageError
from molrec_bridge.formats.lammps.continuing import offer_record_to_logs
from molrec_bridge.formats.mrec import RecordSource
from molrec_bridge.formats.source import Job, Source, Stream, mismatch
from molrec_bridge.formats.stated_methods import merged_methods, stated_method
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.frame import columns_of, same_value
from molrec_bridge.options import Options
from molrec_bridge.record.host import host_of
from molrec_bridge.record.sections.attachments import files_to_attach, put_attachments
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import Location, PathLike, is_occupied

_SERIES_ARRAYS = ("values", "times", "steps")


class RecordOutput:
    """`processing` says what the run does to the frames, for a note in the record."""

    def __init__(self, run: Run, processing: Mapping[str, object], job: Job) -> None:
        self._run, self._processing, self._job = run, processing, job
        self._sources = run.inputs.sources
        if run.continued is not None and job.lammps_logs and not run.inputs.with_frames:
            offer_record_to_logs(run.continued, job)
        candidates = run.inputs.with_frames or self._sources
        records = [source for source in candidates if isinstance(source, RecordSource)]
        #: The input whose units a new record gets. If it is a record, the new one is a copy of it.
        self._first = records[0] if run.join and records else candidates[0]
        #: `packed` or `ragged`, or the section that a single state went to.
        self.layout = "no frames"
        self.observables = self.dropped_samples = 0

    def write(
        self, location: Location, attach: Sequence[str], *, append: bool, tiled: bool, verify: bool
    ) -> None:
        first, run = self._first, self._run
        mode, host = "a" if append else "w", host_of(first.host, first.units)
        options = self._options(append, tiled)
        with Writer(location, mode, options, host, notices=self._job.notices) as writer:
            if len(writer) != (run.continued.count() if run.continued else 0):
                raise StorageError(f"{location.name} was changed by another program; try again")
            copied = first if isinstance(first, RecordSource) and not writer.continues else None
            self._announce_leftovers(copied)
            if copied is not None:
                copied.begin_copy(writer)
            elif not writer.continues:
                writer.documents["meta"]["source"] = ", ".join(_provenance(self._sources))
            self._write_frames(writer, copied)
            if copied is not None:
                change = functools.partial(run.change, copied)
                copied.finish_copy(writer, change, selects="select" in run.steps)
            self._write_observables(writer, copied or run.continued, verify)
            self._describe(writer)
            for source in self._sources:
                if isinstance(source, RecordSource) and source is not copied:
                    source.carry_attachments(writer)
            attach_files(writer, attach)
            if tiled:
                writer.tile()
            if verify:
                self._verify(writer)
            contents = writer.contents()
            layout = contents.layout()
            if len(writer) or not self.observables:
                self.layout = layout.kind if layout else contents.frames_section() or self.layout

    def _options(self, append: bool, tiled: bool) -> Options:
        first, options = self._first, self._job.options
        if tiled:
            options = replace(options, layout=PACKED)
        elif isinstance(first, RecordSource) and first.is_ragged and not (options.layout or append):
            options = replace(options, layout=RAGGED)
        # These two describe the inputs.
        return replace(options, section=None, units=None)

    def _announce_leftovers(self, copied: RecordSource | None) -> None:
        for source in self._sources:
            if isinstance(source, RecordSource) and source is not copied:
                others = source.content_that_stays_behind()
                if others:
                    self._job.notices.lost(
                        f"only the frames of {source.name} are taken, not its {', '.join(others)}"
                    )

    def _write_frames(self, writer: Writer, copied: RecordSource | None) -> None:
        first, run = self._first, self._run
        if not run.inputs.with_frames:
            return
        is_alone = len(run.inputs.with_frames) == 1 and not writer.continues
        if is_alone and first.length == 0 and (copied or first.system):
            if copied is None and first.system is not None:
                changed = run.change(first, Parts(first.system, Frame()))
                writer.put_frame("system", changed.system or Frame())
        elif is_alone and copied and copied.section == "frame" and writer.may_write_structure:
            for _ in run.frames():
                pass  # counted here, and written with the copy's other sections
        else:
            self._add(writer, run.frames())

    def _add(self, writer: Writer, stream: Stream) -> None:
        # The first frame decides where a record that is continued must be cut.
        stream = itertools.chain(list(itertools.islice(stream, 1)), stream)
        if self._run.untouched < len(writer):
            writer.keep_first_frames(self._run.untouched)
        current = None
        for source, parts, _ in stream:
            if source is not current:
                current = source
                writer.switch_host(host_of(source.host, source.units))
            if parts.system is None and (writer.continues or source is not self._first):
                parts = Parts.split(parts.state)
            writer.add(parts if source.names_atoms else _with_earlier_atoms(writer, source, parts))
        writer.end_frames()

    def _write_observables(self, writer: Writer, base: RecordSource | None, verify: bool) -> None:
        gathering = Gathering(self._run, base, writer.units, self._job.notices)
        if observables := gathering.observables():
            writer.put_observables(observables)
        for name, given in observables.items() if verify else ():
            stored = writer.sections.observables()[name]
            if not all(same_value(getattr(given, a), getattr(stored, a)) for a in _SERIES_ARRAYS):
                raise InputError(
                    f"{writer.location.name} was not written: {name!r} reads back differently"
                )
        self.observables = gathering.count_from_inputs()
        self.dropped_samples = gathering.clocked.dropped

    def _describe(self, writer: Writer) -> None:
        if method := merged_methods(source.method for source in self._sources):
            writer.describe("method", method)
        note_processing(writer.documents["meta"], self._processing)
        warn_of_unlike_processing(self._run, self._job.notices)
        for keyword, step in self._run.steps.items():
            if step.follows_on and self._run.untouched:
                self._job.notices.assumed(
                    f"--{keyword} starts afresh at the first frame added, and does not follow on "
                    f"from those that {writer.location.name} has; convert the whole run for that"
                )

    def _verify(self, writer: Writer) -> None:
        contents, run, name = writer.contents(), self._run, writer.location.name
        reader, snapshot = contents.sequence(), contents.frame("frame")
        if not run.inputs.with_frames:
            return
        if reader is not None and reader.length:
            found = (reader.read(number).joined() for number in range(run.untouched, reader.length))
            precisions = reader.layout.precisions()
        elif snapshot is not None:
            found = (Parts(contents.frame("system"), frame).joined() for frame in [snapshot])
            precisions = {
                ("atoms", column): p for column, p in self._job.options.column_precisions().items()
            }
        else:
            if self._first.system is not None:
                given = run.change(self._first, Parts(self._first.system, Frame())).joined()
                comparing.verify_exact([given], [contents.frame("system") or Frame()], {}, name)
            return

        def expected(source: Source, parts: Parts, _: object) -> Frame:
            writer.switch_host(host_of(source.host, source.units))
            return writer.fitted(parts).joined()

        comparing.verify_exact(itertools.starmap(expected, run.frames()), found, precisions, name)


def _with_earlier_atoms(writer: Writer, source: Source, parts: Parts) -> Parts:
    """Bare coordinates continue the atoms of the frames before them."""
    earlier = None if columns_of(parts.system) else writer.system_to_inherit()
    if earlier is None or "atoms" not in earlier:
        return parts
    if earlier["atoms"].count != parts.atom_count():
        raise mismatch(source.name, parts.atom_count() or 0, earlier["atoms"].count)
    return Parts(None, parts.state)


def _provenance(sources: list[Source]) -> list[str]:
    """File names without their folders, which may say more than a user meant to share."""
    names = [os.path.basename(source.name).encode(errors="replace").decode() for source in sources]
    return names if len(names) <= 20 else [*names[:19], f"and {len(names) - 19} more"]


_KEY = "processing"
_MOVING_ATOMS = ("unwrap", "whole", "center", "fit")


def note_processing(meta: Document, flags: Mapping[str, object]) -> None:
    if flags:
        meta[_KEY] = [*_notes_in(meta), dict(flags)]


def warn_of_unlike_processing(run: Run, notices: Notices) -> None:
    """Atoms would jump where frames that were moved meet frames that were not."""
    moves = {
        source.name: _earlier_moves(source) | run.steps.keys() for source in run.inputs.with_frames
    }
    if moves and run.continued is not None and run.untouched:
        moves[run.continued.name] = _earlier_moves(run.continued)
    for flag in _MOVING_ATOMS:
        moved = [name for name, flags in moves.items() if flag in flags]
        unmoved = [name for name, flags in moves.items() if flag not in flags]
        if moved and unmoved:
            notices.assumed(
                f"the frames of {moved[0]} have been through --{flag}, and those of {unmoved[0]} "
                "have not, so atoms may jump where they meet"
            )


def _earlier_moves(source: Source) -> set[str]:
    if not isinstance(source, RecordSource):
        return set()
    notes = _notes_in(source.contents.document("meta") or {})
    return {flag for note in notes if isinstance(note, dict) for flag in note}


def _notes_in(meta: Document) -> list[object]:
    """Another program may use the key for one note of any kind."""
    notes = meta.get(_KEY, [])
    return notes if isinstance(notes, list) else [notes]


def attach_files(writer: Writer, paths: Sequence[PathLike], replace: bool = False) -> None:
    """What `method` says already stays as it is."""
    put_attachments(writer, files_to_attach(paths), replace)
    stated = [stated_method(os.fspath(path)) for path in paths]
    if any(stated) and (method := merged_methods([writer.documents.get("method"), *stated])):
        writer.sections.put_document("method", method)


def attach_to_record(
    path: PathLike, paths: Sequence[PathLike], options: Options, replace: bool
) -> None:
    location = Location.of(path)
    if not location.remote and not is_occupied(location.address):
        raise RecordNotFoundError(f"{location.name}: no such record")
    with Writer(location, "a", options) as writer:
        attach_files(writer, paths, replace)
