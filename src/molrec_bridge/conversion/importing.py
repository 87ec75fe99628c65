"""Writing frames into a record, all or nothing."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from molrec_bridge.codec.read.layouts import PACKED, RAGGED
from molrec_bridge.codec.rewrite.ladder import declared_precisions
from molrec_bridge.conversion import comparing
from molrec_bridge.conversion.exporting import Stream
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.conversion.source import Job, Source, mismatch
from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.sink import FrameSink
from molrec_bridge.storage import files, tiles
from molrec_bridge.storage.locations import Location


class RecordOutput:
    """`change` applies the topology and the selection to a frame of a source."""

    def __init__(
        self, sources: list[Source], change: Callable[[Source, Parts], Parts], job: Job
    ) -> None:
        self._sources, self._change, self._job = sources, change, job

    def write(
        self,
        location: Location,
        frames: Callable[[], Stream],
        chosen: slice,
        *,
        append: bool,
        tiled: bool,
        verify: bool,
        selects: bool,
    ) -> str:
        """Returns the layout: `packed` or `ragged`, or the section that a single state went to."""
        first, options = self._sources[0], self._job.options
        if tiled:
            options = replace(options, layout=PACKED)
        elif isinstance(first, RecordSource) and first.is_ragged and not (options.layout or append):
            options = replace(options, layout=RAGGED)
        options = replace(options, section=None)
        with FrameSink(
            location, "a" if append else "w", options, first.host, first.units, live=False
        ) as sink:
            sink.notices = self._job.notices
            continues = sink.session.workspace.continues
            copied = first if isinstance(first, RecordSource) and not continues else None
            self._announce_leftovers(copied)
            if copied is not None:
                copied.begin_copy(sink)
            elif not continues:
                sink.session.documents["meta"]["source"] = ", ".join(_provenance(self._sources))
            is_alone = len(self._sources) == 1 and not continues
            earlier = len(sink)
            if is_alone and first.length == 0 and (copied or first.system):
                if copied is None and first.system is not None:
                    sink.write_section(
                        "system",
                        self._change(first, Parts(first.system, Frame())).system or Frame(),
                    )
            elif (
                is_alone and copied is not None and copied.section == "frame" and sink.may_snapshot
            ):
                for _ in frames():
                    pass  # counted here, and written with the other sections below
            else:
                self._add(sink, frames())
            if copied is not None:
                copied.finish_copy(sink, chosen, lambda parts: self._change(first, parts), selects)
            for source in self._sources:
                if source.method is not None:
                    sink.describe("method", source.method)
            if tiled:
                _retile(sink)
            contents = sink.session.contents()
            if verify:
                self._verify(sink, frames, earlier)
            layout = contents.layout()
            return layout.kind if layout else contents.frames_section() or "no frames"

    def _announce_leftovers(self, copied: RecordSource | None) -> None:
        for source in self._sources:
            if isinstance(source, RecordSource) and source is not copied:
                others = source.other_content()
                if source.section == "trajectory" and "frame" in source.contents.sections:
                    others.append("frame")
                if others:
                    self._job.notices.lost(
                        f"only the frames of {source.name} are taken, not its {', '.join(others)}"
                    )

    def _add(self, sink: FrameSink, stream: Stream) -> None:
        current, is_continued = None, sink.session.workspace.continues
        for source, parts in stream:
            if source is not current:
                current = source
                sink.fit(source.host, source.units)
            if parts.system is None and (is_continued or source is not self._sources[0]):
                parts = Parts.split(parts.state)
            sink.add(parts if source.names_atoms else _with_earlier_atoms(sink, source, parts))
        sink.settle()

    def _verify(self, sink: FrameSink, frames: Callable[[], Stream], earlier: int) -> None:
        contents = sink.session.contents()
        reader, snapshot = contents.sequence(), contents.frame("frame")
        if reader is not None and reader.length:
            found = (reader.read(number).joined() for number in range(earlier, reader.length))
            precisions = declared_precisions(reader.layout)
        elif snapshot is not None:
            found = (Parts(contents.frame("system"), frame).joined() for frame in [snapshot])
            precisions = {
                ("atoms", name): p for name, p in self._job.options.column_precisions().items()
            }
        else:
            first = self._sources[0]
            if first.system is not None:
                given = self._change(first, Parts(first.system, Frame())).joined()
                comparing.verify_exact(
                    [given], [contents.frame("system") or Frame()], {}, sink.session.location.name
                )
            return

        def expected(source: Source, parts: Parts) -> Frame:
            sink.fit(source.host, source.units)
            return sink.as_stored(parts).joined()

        comparing.verify_exact(
            (expected(*pair) for pair in frames()), found, precisions, sink.session.location.name
        )


def _with_earlier_atoms(sink: FrameSink, source: Source, parts: Parts) -> Parts:
    """Bare coordinates continue the atoms of the frames before them."""
    earlier = None if columns_of(parts.system) else sink.earlier_system()
    if earlier is None or "atoms" not in earlier:
        return parts
    if earlier["atoms"].count != parts.atom_count():
        raise mismatch(source.name, parts.atom_count() or 0, earlier["atoms"].count)
    return Parts(None, parts.state)


def _provenance(sources: list[Source]) -> list[str]:
    """File names without their folders, which may say more than a user meant to share."""
    names = [os.path.basename(source.name).encode(errors="replace").decode() for source in sources]
    return names if len(names) <= 20 else [*names[:19], f"and {len(names) - 19} more"]


def _retile(sink: FrameSink) -> None:
    session = sink.session
    session.end_appending()
    layout = session.contents().layout()
    if layout is None or "atoms" not in layout.tracks:
        raise InputError("access='series' needs a trajectory of atoms")
    with session.guard():
        for column in layout.tracks["atoms"].columns.values():
            if column.array.dtype.kind == "f":
                folder = session.workspace.path(column.array.key)
                tiles.write_tiled(column.array, tiled := folder + files.TEMPORARY_SUFFIX)
                column.array.close()
                files.remove(folder)
                os.replace(tiled, folder)
    session.changed()
