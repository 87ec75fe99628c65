"""Writing the sections other than the trajectory. Each change is staged until the next commit."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from molrec_bridge.codec import documents, keys, observables
from molrec_bridge.codec.frames import FRAME_SECTIONS, write_frame
from molrec_bridge.codec.keys import RAGGED
from molrec_bridge.codec.observables import CLOCKS, Encoded, ObservableSection
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.write.trajectory import SequenceForm, write_sequence
from molrec_bridge.errors import InputError
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.quantities import DOCUMENT_SECTIONS
from molrec_bridge.model.series import Observable, Ticks, rows_of, rows_up_to
from molrec_bridge.record.writer.transaction import Transaction
from molrec_bridge.storage import nodes
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.seals import Document

# What `meta` says of the stored values. Frames would be misread without it.
_KEPT_IN_META = ("molrec_version", "units")


class Sections:
    """`writer.sections`: everything in a record but its frames."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._options = transaction, transaction.options
        self._workspace = transaction.workspace
        self._observables: dict[str, ObservableSection] = {}
        #: The numbers of frames at which an observable may have been given a row for each.
        self.earlier_lengths = {transaction.length}

    def names(self) -> list[str]:
        with self._transaction.locked():
            folders = self._workspace.view().listing("")[0]
        return sorted({*folders, *self._transaction.documents})

    @contextlib.contextmanager
    def editing(self, name: str) -> Iterator[str]:
        """The folder of a copy of a section, or an empty one. Remove a file before writing it anew.

        Check the input first: after any failure in here, the writer ends without a commit.
        """
        self._check_name(name)
        with self._transaction.changing():
            yield self._workspace.stage_copy(name)
        self._transaction.changed_section()

    @contextlib.contextmanager
    def _building(self, name: str) -> Iterator[str]:
        """A key to write a section under. It replaces `name` only if all goes well."""
        self._check_name(name)
        with self._transaction.locked():
            with self._workspace.building(name) as key:
                yield key
            self._transaction.documents.forget(name)
            self._observables.pop(name, None)
        self._transaction.changed_section()

    def extend_file(self, key: str, data: bytes) -> None:
        """Add to a plain file that this writer has written. Readers see it at once."""
        with self._transaction.changing(), open(self._workspace.path(key), "ab") as file:
            file.write(data)

    def _check_name(self, name: str) -> None:
        others = [other for other in self.names() if other != name]
        if not Folder([*others, *DOCUMENT_SECTIONS, "trajectory"]).is_free(name):
            raise InputError(f"{name!r} cannot name a section: it is taken or is no folder name")

    def put_frame(self, name: str, frame: Frame) -> None:
        """Write a frame-shaped section. A `frame` given so stays beside any trajectory."""
        system = None
        if name == "system":
            self._check_system(frame)
        elif name == "frame" and "system" in self.names():
            system = self._transaction.contents().frame("system")
        with self._building(name) as key:
            folder = self._workspace.path(key)
            typed = name != "forcefield"
            marked = name not in FRAME_SECTIONS
            write_frame(folder, frame, self._options, system, typed=typed, marked=marked)
        if name == "frame":
            self._transaction.structure = None

    def _check_system(self, system: Frame) -> None:
        """A system is joined to every frame, so it may not contradict those already there."""
        self._transaction.close_trajectory()
        if "trajectory" not in self.names():
            return
        contents = self._transaction.contents()
        layout, old = contents.layout(), contents.frame("system") or Frame()
        if layout is None or not layout.length:
            return
        for name, track in layout.tracks.items():
            block = system.get(name, Block() if name in old else None)
            stored = {column.name for column in track.columns.values()} - {"id"}
            if block is not None and (track.rows != block.count or stored & block.keys()):
                raise InputError(
                    f"{self._workspace.name}: the trajectory's {name} must have the rows of the "
                    "system's, and none of its columns"
                )

    def put_sequence(self, name: str, frames: Iterable[Frame]) -> None:
        """Write a sequence other than the trajectory, of frames that nobody will change."""
        form = SequenceForm(RAGGED, self._options.coordinates, self._options.compression or "none")
        with self._building(name) as key:
            write_sequence(self._workspace, key, form, None, frames)

    def put_document(self, name: str, document: Document) -> None:
        nodes.serialize(document)
        if name not in DOCUMENT_SECTIONS:
            with self._building(name) as key:
                nodes.write_group(self._workspace.path(key), document)
            return
        if missing := documents.missing_keys(name, document):
            raise InputError(f"{name} needs a string for {' and '.join(missing)}")
        if name == "meta":
            document = _replacing_meta(self._transaction.documents["meta"], document)
        self._transaction.documents[name] = document
        self._transaction.changed_section()

    def document(self, name: str) -> Document:
        """A document of the record. Changes to it are saved by the next commit."""
        open_documents = self._transaction.documents
        if name not in open_documents:
            open_documents.track(name, self._transaction.contents().document(name) or {})
        return open_documents[name]

    def reading(self, section: str) -> contextlib.AbstractContextManager[None]:
        """Keeps a commit from moving the section while it is read."""
        return self._transaction.locked()

    def observables(self, section: str = "observables") -> ObservableSection:
        """The observables as they are now, for reading at once."""
        with self._transaction.locked():
            store = self._workspace.view()
            if section not in self._observables:
                self._observables[section] = ObservableSection(store, section)
            self._observables[section].store = store
            return self._observables[section]

    def put_observables(
        self, given: Mapping[str, Observable], section: str = "observables", replace: bool = False
    ) -> None:
        """Add observables, or replace those of the same names. With `replace`, drop all others."""
        encoded = {name: observables.encode(name, each) for name, each in given.items()}
        with self._transaction.locked():
            if replace:
                with self._building(section) as key:
                    nodes.write_group(self._workspace.path(key))
            self.earlier_lengths.add(self._transaction.length)
            if not encoded:
                return
            stored = self.observables(section)
            if self._can_add_in_place(stored, section, encoded):
                self._add_in_place(stored, section, *encoded.popitem())
                return
            with self.editing(section) as folder:
                for name, observable in encoded.items():
                    stored.write(folder, name, observable)

    def _can_add_in_place(
        self, stored: ObservableSection, section: str, encoded: Mapping[str, Encoded]
    ) -> bool:
        """A live writer commits each observable, and must not copy all the others for each."""
        is_live = self._transaction.is_live and self._workspace.is_public(section)
        if not is_live or len(encoded) > 1 or any(name in stored for name in encoded):
            return False
        has_clocks = any(each.clocks for each in encoded.values())
        groups = ["meta", CLOCKS] if has_clocks else ["meta"]
        return all(stored.store.node(f"{section}/{group}") for group in groups)

    def _add_in_place(
        self, stored: ObservableSection, section: str, name: str, encoded: Encoded
    ) -> None:
        clocks = [f"{CLOCKS}/{clock}" for clock in encoded.clocks]
        paths = [path for path in clocks if not stored.store.node(f"{section}/{path}")]
        with self._transaction.changing(), self._workspace.adding(section, paths) as folder:
            stored.write(folder, name, encoded)
            # An observable is there once its array is.
            array = stored.key_of(name).removeprefix(f"{section}/")
            paths += [f"meta/{array}", array]
        self._transaction.changed_section()

    def remove(self, name: str) -> None:
        with self._transaction.changing():
            self._workspace.remove(name)
        self._transaction.changed_section()

    def remove_observable(self, name: str, section: str = "observables") -> None:
        stored = self.observables(section)
        with self.editing(section) as folder:
            stored.remove(folder, name)

    def observables_cut_to(self, frames: SequenceReader, length: int) -> dict[str, Observable]:
        """The observables that change if `length` frames are kept. Any that cannot is reported."""
        section, notices = self.observables(), self._transaction.notices
        cutting = f"{self._workspace.name} is cut to {length} frames, but these observables are"
        cut, too_long, unmatched = {}, [], []
        for name, count in section.without_clock().items():
            if count > frames.length:
                too_long.append(name)
            elif count > length:
                cut[name] = rows_of(section[name], slice(length))
        if too_long:
            notices.lost(
                f"{cutting} not, as they had more rows than its {frames.length}: "
                + ", ".join(too_long)
            )
        if not section.with_own_clock():
            return cut
        ticks = ticks_of(frames)
        for name in section.with_own_clock():
            series = section[name]
            rows = rows_up_to(series, ticks, length)
            if rows is None:
                unmatched.append(name)
            else:
                cut[name] = rows_of(series, rows)
        if unmatched:
            notices.lost(
                f"{cutting} kept whole, as their clocks do not show which rows go with those "
                f"frames: {', '.join(unmatched)}"
            )
        return cut

    def report_left_behind(self) -> None:
        """Name the observables that had a row for each frame when there were fewer or more."""
        length = self._transaction.length
        earlier = self.earlier_lengths - {0, length}
        counts = self.observables().without_clock() if earlier else {}
        if names := [name for name, count in counts.items() if count in earlier]:
            self._transaction.notices.lost(
                f"{self._workspace.name} now has {length} frames, and these observables no longer "
                f"have a value for each: {', '.join(names)}"
            )

    def keep(self, names: Iterable[str]) -> None:
        """Spare these sections of the record that is being replaced."""
        self._workspace.keep(names)
        self._transaction.may_be_consolidated = True
        self._observables.clear()


def _replacing_meta(old: Document, new: Document) -> Document:
    if problem := documents.version_problem(new):
        raise InputError(problem)
    kept = {key: old[key] for key in _KEPT_IN_META if key in old}
    modules = old.get("modules", {}) | new.get("modules", {})
    return kept | new | ({"modules": modules} if modules else {})


def ticks_of(frames: SequenceReader) -> Ticks:
    """Each frame's time or NaN, and its step as it was given, which need not rise."""
    layout, numbers = frames.layout, np.arange(frames.length)
    times = layout.times.at_all(numbers) if layout.times else np.full(frames.length, np.nan)
    steps = layout.steps.at_all(numbers) if layout.steps else None
    if steps is not None and keys.SOURCE_STEP in layout.keys:
        given = frames.values(numbers, keys.SOURCE_STEP)
        steps = np.where(np.ma.getmaskarray(given), steps, np.ma.getdata(given))
    return Ticks(times, steps)
