"""A record as an input, and everything besides frames that goes from one record to the next."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator

from molrec_bridge.codec import documents
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.keys import RAGGED
from molrec_bridge.codec.observables import ObservableSection
from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format, InputFile, Job, Source
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.forcefield import ForceField
from molrec_bridge.record.host import host_module
from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.sections import attachments
from molrec_bridge.record.sections.attachments import copy_attachment
from molrec_bridge.record.sections.forcefield import stored_forcefield
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import METADATA, Store

_REWRITTEN = ("trajectory", "frame", "system")


class RecordSource(Source):
    #: False where `reader` may fail, so that frames must come through `read`.
    is_intact = True

    def __init__(self, file: InputFile) -> None:
        location, job = Location.of(file.path), file.job
        super().__init__(file._replace(name=location.name))
        self.contents = contents = self._open(location, job)
        job.cleanup.callback(contents.close)
        job.consulted |= {"units", "section"}
        self.section = contents.frames_section()
        self.reader = contents.sequence() if self.section == "trajectory" else None
        self.length = self.reader.length if self.reader else int(self.section == "frame")
        self.system, self.units = contents.frame("system"), contents.units(self.section or "frame")
        self.host = host_module(contents.modules)
        self.method = contents.document("method")
        has_observables = "observables" in contents.sections
        self.has_frames = bool(self.length or self.system is not None or not has_observables)

    @functools.cached_property
    def forcefield(self) -> ForceField | None:  # type: ignore[override]
        return stored_forcefield(self.contents) if "forcefield" in self.contents.sections else None

    def _open(self, location: Location, job: Job) -> Contents:
        return read_contents(location, job.options)

    @property
    def is_ragged(self) -> bool:
        return self.reader is not None and self.reader.layout.kind == RAGGED

    def read(self, frames: slice) -> Iterator[Parts]:
        # A ragged record that stays ragged keeps its identity where molrs looks: in the frames.
        keeps_form = self.is_ragged and self.job.options.layout in (None, RAGGED)
        for number in range(self.length or 0)[frames]:
            parts = self._frame(number)
            yield parts if parts.system or keeps_form else Parts.split(parts.state)

    def _frame(self, number: int) -> Parts:
        if self.reader is not None:
            return self.reader.read(number)
        return Parts(self.system, self.contents.frame("frame") or Frame())

    def observables(self) -> ObservableSection:  # type: ignore[override]
        return self.contents.observables()

    def no_frames(self) -> InputError:
        sections = ", ".join(self.contents.sections)
        return InputError(f"{self.name} has no frames; it holds the sections {sections}")

    def other_content(self) -> list[str]:
        """The top-level names that hold neither frames nor documents."""
        return self.contents.other_content()

    def content_that_stays_behind(self) -> list[str]:
        """What is lost when the frames go into a record that is not a copy of this one."""
        carried = ["observables", "forcefield"]
        if attachments.holds_attachments(self.contents.store):
            carried.append(attachments.SECTION)
        names = [name for name in self.other_content() if name not in carried]
        has_snapshot = self.section == "trajectory" and "frame" in self.contents.sections
        return [*names, "frame"] if has_snapshot else names

    def carry_attachments(self, writer: Writer) -> None:
        """One whose name another file has taken gets a number, as in `md (2).mdp`."""
        given = attachments.read_attachments(self.contents.store)
        stored = attachments.read_attachments(writer.contents().store) if given else {}
        digests = {name: attachment.sha256 for name, attachment in stored.items()}
        for name, attachment in given.items():
            stem, suffix = os.path.splitext(name)
            names = itertools.chain([name], (f"{stem} ({n}){suffix}" for n in itertools.count(2)))
            free = next(n for n in names if digests.get(n, attachment.sha256) == attachment.sha256)
            if free not in digests:
                copy_attachment(writer, free, attachment)
                digests[free] = attachment.sha256

    def begin_copy(self, writer: Writer) -> None:
        """Make the new record this one again: its documents, its unknown sections, its files."""
        writer.start_copy(self.contents, self.reader.layout if self.reader else None)
        meta = writer.documents["meta"]
        meta.pop(documents.UNVERIFIED, None)
        if self.job.options.units:
            documents.state_units(meta, self.units.labels)

    def finish_copy(self, writer: Writer, change: Callable[[Parts], Parts], selects: bool) -> None:
        """After the frames: the other frame-shaped sections, and what is unknown inside any."""
        written = writer.sections.names()
        has_trajectory = "trajectory" in written
        snapshot = self.contents.frame("frame")
        if snapshot is not None and (self.section != "frame" or not has_trajectory):
            parts = change(Parts(self.system, snapshot))
            keeps_system = "system" in written if has_trajectory else self.system is not None
            structure = parts.state if keeps_system else parts.joined()
        else:
            structure = None
        if self.system is not None and not writer.frames.in_trajectory:
            writer.sections.put_frame(
                "system", change(Parts(self.system, snapshot or Frame())).system or Frame()
            )
        if structure is not None:
            writer.sections.put_frame("frame", structure)
        if (
            self.section != "trajectory"
            and "trajectory" in self.contents.sections
            and self.job.options.section
        ):
            self.job.notices.lost(
                f"{self.name}: the trajectory is left out, "
                f"as the section asked for is {self.section}"
            )
        writer.finish_copy(self.contents, self.reader.layout if self.reader else None)
        if selects:
            self._refuse_references_to_atoms(self.contents.store)

    def _refuse_references_to_atoms(self, store: Store) -> None:
        renumbered, suffix = tuple(f"/{name}/" for name in _REWRITTEN), f"/{METADATA}"
        keys = (key for name in self.other_content() for key in store.walk(name))
        for node in (key.removesuffix(suffix) for key in keys if key.endswith(suffix)):
            facts = store.attributes(node) or {}
            targets = facts.get("targets")
            named = [facts.get("target"), *(targets.values() if isinstance(targets, dict) else ())]
            if any(str(target).startswith(renumbered) for target in named):
                raise InputError(
                    f"cannot select atoms: {node} of {self.name} refers to rows that would be "
                    "renumbered"
                )


RECORD = Format(OWN, "mrec", "MolRec record", suffixes=("mrec",), reader=RecordSource)
