"""Writing frames into a record, all or nothing."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace

from molrec_bridge.codec.read.layouts import PACKED, RAGGED
from molrec_bridge.codec.read.precisions import declared_precisions
from molrec_bridge.conversion import comparing
from molrec_bridge.conversion.exporting import Stream
from molrec_bridge.conversion.records import RecordSource
from molrec_bridge.conversion.source import Job, Source, mismatch
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.host import host_of
from molrec_bridge.record.writer import Writer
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
        # These two describe the inputs.
        options = replace(options, section=None, units=None)
        mode, host = "a" if append else "w", host_of(first.host, first.units)
        with Writer(location, mode, options, host, notices=self._job.notices) as writer:
            continues = writer.continues
            copied = first if isinstance(first, RecordSource) and not continues else None
            self._announce_leftovers(copied)
            if copied is not None:
                copied.begin_copy(writer)
            elif not continues:
                writer.documents["meta"]["source"] = ", ".join(_provenance(self._sources))
            is_alone = len(self._sources) == 1 and not continues
            earlier = len(writer)
            if is_alone and first.length == 0 and (copied or first.system):
                if copied is None and first.system is not None:
                    writer.put_frame(
                        "system",
                        self._change(first, Parts(first.system, Frame())).system or Frame(),
                    )
            elif (
                is_alone
                and copied is not None
                and copied.section == "frame"
                and writer.may_write_structure
            ):
                for _ in frames():
                    pass  # counted here, and written with the other sections below
            else:
                self._add(writer, frames())
            if copied is not None:
                copied.finish_copy(
                    writer, chosen, lambda parts: self._change(first, parts), selects
                )
            for source in self._sources:
                if source.method is not None:
                    writer.describe("method", source.method)
            if tiled:
                writer.tile()
            contents = writer.contents()
            if verify:
                self._verify(writer, frames, earlier)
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

    def _add(self, writer: Writer, stream: Stream) -> None:
        current, is_continued = None, writer.continues
        for source, parts in stream:
            if source is not current:
                current = source
                writer.switch_host(host_of(source.host, source.units))
            if parts.system is None and (is_continued or source is not self._sources[0]):
                parts = Parts.split(parts.state)
            writer.add(parts if source.names_atoms else _with_earlier_atoms(writer, source, parts))
        writer.end_frames()

    def _verify(self, writer: Writer, frames: Callable[[], Stream], earlier: int) -> None:
        contents = writer.contents()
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
                    [given], [contents.frame("system") or Frame()], {}, writer.location.name
                )
            return

        def expected(source: Source, parts: Parts) -> Frame:
            writer.switch_host(host_of(source.host, source.units))
            return writer.fitted(parts).joined()

        comparing.verify_exact(
            (expected(*pair) for pair in frames()), found, precisions, writer.location.name
        )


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
