"""A record as an input, and everything besides frames that goes from one record to the next."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from molrec_bridge.codec.read.layouts import RAGGED
from molrec_bridge.codec.rewrite.unknown import Carrier
from molrec_bridge.codec.sections import observables
from molrec_bridge.conversion.source import WHOLE, Job, Source
from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame, Parts
from molrec_bridge.model.conventions import DOCUMENT_SECTIONS
from molrec_bridge.record.session import read_contents
from molrec_bridge.record.sink import HOSTS, FrameSink
from molrec_bridge.storage import nodes
from molrec_bridge.storage.locations import Location
from molrec_bridge.storage.store import METADATA, Store, join

_REWRITTEN = ("trajectory", "frame", "system")


class RecordSource(Source):
    def __init__(self, path: str, job: Job) -> None:
        location = Location.of(path)
        super().__init__(path, location.name, "mrec", job)
        self.contents = contents = read_contents(location, job.options)
        job.cleanup.callback(contents.close)
        self.section = contents.frames_section()
        self.reader = contents.sequence() if self.section == "trajectory" else None
        self.length = self.reader.length if self.reader else int(self.section == "frame")
        self.system, self.units = contents.frame("system"), contents.units(self.section or "frame")
        self.host = next((name for name in contents.modules if name in HOSTS), None)
        self.method = contents.document("method")

    @property
    def is_ragged(self) -> bool:
        return self.reader is not None and self.reader.layout.kind == RAGGED

    def read(self, frames: slice) -> Iterator[Parts]:
        # A ragged record that stays ragged keeps its identity where molrs looks: in the frames.
        keeps_form = self.is_ragged and self.job.options.layout in (None, RAGGED)
        for number in range(self.length or 0)[frames]:
            parts = (
                self.reader.read(number)
                if self.reader
                else Parts(self.system, self.contents.frame("frame") or Frame())
            )
            yield parts if parts.system or keeps_form else Parts.split(parts.state)

    def no_frames(self) -> InputError:
        sections = ", ".join(self.contents.sections)
        return InputError(f"{self.name} has no frames; it holds the sections {sections}")

    def other_content(self) -> list[str]:
        """The top-level names that hold neither frames nor documents."""
        folders, names = self.contents.store.listing("")
        return [
            name
            for name in (*folders, *names)
            if name not in (*_REWRITTEN, *DOCUMENT_SECTIONS, METADATA)
        ]

    def begin_copy(self, sink: FrameSink) -> None:
        """Make the new record this one again: its documents, its unknown sections, its files."""
        store, session = self.contents.store, sink.session
        with session.guard():
            for name in set(DOCUMENT_SECTIONS) & set(self.contents.sections):
                session.documents[name] = self.contents.document(name) or {}
                if name != "meta":
                    session.workspace.stage(name)
                for key in store.walk(name):
                    if key != join(name, METADATA):
                        session.workspace.copy_in(store, key, key)
            if self.job.options.units:
                session.documents["meta"]["units"] = self.units.labels
            root = nodes.group_document(store.attributes(""))
            session.workspace.put(METADATA, nodes.serialize(root))
            folders = store.listing("")[0]
            for name in self.other_content():
                session.workspace.stage(name, is_folder=name in folders)
                for key in store.walk(name) if name in folders else [name]:
                    session.workspace.copy_in(store, key, key)
        session.changed()
        if self.reader is not None:
            sink.may_snapshot = False
            session.ladder.follow(self.reader.layout)

    def finish_copy(
        self, sink: FrameSink, frames: slice, change: Callable[[Parts], Parts], selects: bool
    ) -> None:
        """After the frames: the other frame-shaped sections, and what is unknown inside any."""
        store, session = self.contents.store, sink.session
        has_trajectory = session.is_appending
        snapshot = self.contents.frame("frame")
        if snapshot is not None and (self.section != "frame" or not has_trajectory):
            parts = change(Parts(self.system, snapshot))
            keeps_system = not has_trajectory or session.ladder.system is not None
            sink.write_section("frame", parts.state if keeps_system else parts.joined())
        if self.system is not None and not (has_trajectory and session.ladder.writer.length):
            sink.write_section(
                "system", change(Parts(self.system, snapshot or Frame())).system or Frame()
            )
        if (
            self.section != "trajectory"
            and "trajectory" in self.contents.sections
            and self.job.options.section
        ):
            self.job.notices.lost(
                f"{self.name}: the trajectory is left out, "
                f"as the section asked for is {self.section}"
            )

        def carry(carrier: Carrier) -> None:
            if self.reader is not None:
                carrier.sequence(self.reader.layout, ["trajectory", "system"])
            for name in {"system", "frame"} & set(self.contents.sections):
                carrier.frame_section(name, [name, "trajectory", "system"])

        if has_trajectory:
            with session.ladder.carrying(store) as carrier:
                carry(carrier)
        else:
            with session.guard():
                carry(Carrier(store, session.workspace))
        if selects:
            self._refuse_references_to_atoms(store)
        if frames != WHOLE and self.reader is not None and "observables" in self.contents.sections:
            self._slice_observables(sink, frames)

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

    def _slice_observables(self, sink: FrameSink, frames: slice) -> None:
        store, session = self.contents.store, sink.session
        with session.guard():
            for name in observables.observable_names(store, "observables"):
                found = observables.read_observable(store, "observables", name)
                if found.time_dependent and found.values.shape[:1] == (self.length,):
                    found.values = found.values[frames]
                    observables.write_observable(session.workspace.path("observables"), name, found)
                elif found.time_dependent:
                    self.job.notices.lost(
                        f"{self.name}: the observable {name!r} has no value for each frame, so it "
                        "is kept whole, and does not follow the frames chosen"
                    )
