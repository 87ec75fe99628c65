"""`open`, and the record that it returns."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self

from molrec_bridge.codec.read.contents import Contents
from molrec_bridge.codec.read.layouts import RAGGED
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.rewrite.ladder import write_sequence
from molrec_bridge.codec.sections import documents, observables
from molrec_bridge.codec.sections.frames import write_frame
from molrec_bridge.codec.sections.observables import Observable
from molrec_bridge.codec.write.schema import Schema
from molrec_bridge.codec.write.writer import SequenceWriter
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.checks import check_labels, checked_copy
from molrec_bridge.model.conventions import DOCUMENT_SECTIONS
from molrec_bridge.model.units import is_same_unit
from molrec_bridge.options import Options
from molrec_bridge.record.display import as_html
from molrec_bridge.record.sequence import FrameSequence
from molrec_bridge.record.session import Session, check_mode, read_contents
from molrec_bridge.record.summary import summarize
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.locations import Location, PathLike
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.store import Document


def open(path: PathLike, mode: str = "r", **options: Any) -> Record:
    """Open a record: `r` to read, `w` to replace, `x` to create, `a` to add to or create."""
    return Record(Location.of(path), mode, Options.of(options))


class _Section:
    """A standard section as an attribute, which is None where the record lacks it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, record: Record | None, owner: type) -> Any:
        if record is None:
            return self
        if self._name not in record:
            return None
        return record[self._name]

    def __set__(self, record: Record, value: Any) -> None:
        record[self._name] = value


class Record:
    """An open record. Sections are attributes, and `record[name]` reaches any other.

    Documents are dicts, whose changes a writer saves. A frame-shaped section is saved by
    assigning it. A record open for reading pickles as its path.
    """

    meta = _Section()
    status = _Section()
    method = _Section()
    system = _Section()
    frame = _Section()
    forcefield = _Section()

    def __init__(self, location: Location, mode: str, options: Options) -> None:
        check_mode(mode)
        self._location, self._options, self.mode = location, options, mode
        self._session: Session | None = None
        self._opened: Contents | None = None
        self._readers: dict[str, SequenceReader] = {}
        if mode == "r":
            self._opened = read_contents(location, options)
            return
        self._session = Session(location, mode, options, live=True)
        # Exit is the session's own business: it knows whether the program failed.
        weakref.finalize(self, self._session.close_dropped).atexit = False
        if options.units and not self._session.workspace.continues:
            self.meta["units"] = options.unit_labels()
        elif options.units:
            with self._session.guard():
                self._check_units(options.unit_labels())

    def _check_units(self, given: Mapping[str, str]) -> None:
        """The core converts nothing, so frames in other units would get wrong labels."""
        stated = self._contents().stated_labels()
        for quantity, label in given.items():
            if not is_same_unit(label, stated.get(quantity, label)):
                raise InputError(
                    f"{self.path} has {quantity} in {stated[quantity]}, not {label}; give values "
                    "in the record's units, or correct record.meta['units']"
                )

    @property
    def path(self) -> str:
        return self._location.name

    def _contents(self) -> Contents:
        if self._session is not None:
            return self._session.contents()
        if self._opened is None:
            raise InputError(f"{self.path} is closed")
        return self._opened

    def _writer(self) -> Session:
        if self._session is None:
            raise InputError(f"{self.path} is open for reading; open it with mode 'a' to change it")
        self._session.check_open()
        return self._session

    def _sequence_reader(self, name: str) -> SequenceReader:
        if self._session is not None and name == "trajectory" and name not in self:
            _ = self._session.ladder
        contents, reader = self._contents(), self._readers.get(name)
        if reader is None or reader.layout is not contents.layout(name):
            reader = contents.sequence(name)
            if reader is None:
                raise InputError(f"{self.path} no longer has a section {name!r}")
            self._readers[name] = reader
        return reader

    def _sequence_length(self, name: str) -> int:
        if self._session is not None and name == "trajectory" and self._session.is_appending:
            return self._session.ladder.writer.length
        layout = self._contents().layout(name)
        return layout.length if layout else 0

    @property
    def sections(self) -> list[str]:
        return sorted(
            {*self._contents().sections, *(self._session.documents if self._session else ())}
        )

    @property
    def trajectory(self) -> FrameSequence | None:
        """The frames. A writer always has a trajectory, which is stored once it is used."""
        if self._session is None and "trajectory" not in self:
            return None
        return FrameSequence(self, "trajectory")

    @property
    def observables(self) -> MutableMapping[str, Observable] | None:
        """Results by name. A writer always has this mapping, and saves what is put in it."""
        if self._session is None and "observables" not in self:
            return None
        return _Observables(self, "observables")

    def __contains__(self, name: str) -> bool:
        if self._session is not None and name in DOCUMENT_SECTIONS:
            return name in self._writer().documents
        return name in self._contents().sections

    def __getitem__(self, name: str) -> Any:
        """A dict, a Frame, a mapping of Observables or a FrameSequence, by the section's kind."""
        if name not in self:
            raise KeyError(
                f"{self.path} has no section {name!r}; {suggestion(name, self.sections)}"
            )
        if self._session is not None and name in DOCUMENT_SECTIONS:
            return self._session.documents[name]
        contents = self._contents()
        kind = contents.kind(name)
        if kind == "frame":
            frame = contents.frame(name)
            return frame and frame.copy()
        if kind == "sequence":
            return FrameSequence(self, name)
        return _Observables(self, name) if kind == "arrays" else contents.document(name)

    def __setitem__(self, name: str, value: Any) -> None:
        """Write a whole section, of the kind that `value` is."""
        session = self._writer()
        if name in DOCUMENT_SECTIONS:
            self._set_document(session, name, value)
            return
        if name == "trajectory":
            raise InputError("frames are added with record.trajectory.append()")
        others = [n for n in session.workspace.view().listing("")[0] if n != name]
        if not Folder({*others, *DOCUMENT_SECTIONS, "trajectory"}).is_free(name):
            raise InputError(f"{name!r} cannot name a section: it is taken or is no folder name")
        if name in ("frame", "system", "forcefield"):
            check_labels(value)
        if name == "system":
            self._check_system(session, value)
        system = self._contents().frame("system") if name == "frame" else None
        with session.section(name) as key:
            folder = session.workspace.path(key)
            if isinstance(value, Frame):
                write_frame(folder, value, self._options, system, typed=name != "forcefield")
            elif not isinstance(value, Iterable) or isinstance(value, str):
                raise InputError(f"a {type(value).__name__} is none of the four kinds of section")
            elif not isinstance(value, Mapping):
                schema = Schema(RAGGED, None, self._options.coordinates, {})
                writer = SequenceWriter(session.workspace, key, schema, False)
                write_sequence(writer, map(checked_copy, value))
            elif name == "observables" or any(isinstance(v, Observable) for v in value.values()):
                nodes.write_group(folder)
                for label, observable in value.items():
                    observables.write_observable(folder, label, observable)
            else:
                nodes.write_group(folder, dict(value))

    def _set_document(self, session: Session, name: str, value: Any) -> None:
        if not isinstance(value, Mapping):
            raise InputError(f"{name} must be a mapping, not {type(value).__name__}")
        document: Document = dict(value)
        nodes.serialize(document)
        if missing := documents.missing_keys(name, document):
            raise InputError(f"{name} needs a string for {' and '.join(missing)}")
        if name == "meta" and (problem := documents.version_problem(document)):
            raise InputError(problem)
        session.documents[name] = document
        session.changed()

    def _check_system(self, session: Session, system: Frame) -> None:
        """A system is joined to every frame, so it may not contradict those already there."""
        session.end_appending()
        if self._sequence_length("trajectory"):
            contents = self._contents()
            layout, old = contents.layout(), contents.frame("system") or Frame()
            assert layout is not None
            for name, track in layout.tracks.items():
                block = system.get(name, Block() if name in old else None)
                stored = {column.name for column in track.columns.values()} - {"id"}
                if block is not None and (track.rows != block.count or stored & block.keys()):
                    raise InputError(
                        f"{self.path}: the trajectory's {name} must have the rows of the "
                        "system's, and none of its columns"
                    )

    def flush(self) -> None:
        """Make everything written so far durable."""
        self._writer().commit()

    def refresh(self) -> None:
        """See what has been committed since the record was opened."""
        if self._session is None:
            self._contents().close()
            self._opened = read_contents(self._location, self._options)

    def close(self) -> None:
        self._finish(failed=False)

    def _finish(self, failed: bool) -> None:
        self._readers.clear()
        if self._session is not None:
            self._session.close(failed)
        elif self._opened is not None:
            self._opened.close()
            self._opened = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._finish(failed=kind is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._session is not None:
            raise InputError(f"{self.path} is open for writing, and only a reader can be pickled")
        return Record, (self._location, "r", self._options)

    def _is_closed(self) -> bool:
        return self._session.closed if self._session else self._opened is None

    def __repr__(self) -> str:
        if self._is_closed():
            return f"<Record {self.path!r}, closed>"
        frames = self._sequence_length("trajectory")
        return f"<Record {self.path!r} mode={self.mode!r} sections={self.sections} frames={frames}>"

    def _repr_html_(self) -> str | None:
        return None if self._is_closed() else as_html(summarize(self._contents()))


class _Observables(MutableMapping[str, Observable]):
    def __init__(self, record: Record, section: str) -> None:
        self._record, self._section = record, section

    def __iter__(self) -> Iterator[str]:
        return iter(observables.observable_names(self._record._contents().store, self._section))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> Observable:
        if name not in (names := list(iter(self))):
            raise KeyError(
                f"{self._record.path} has no observable {name!r}; {suggestion(name, names)}"
            )
        return observables.read_observable(self._record._contents().store, self._section, name)

    def __setitem__(self, name: str, observable: Observable) -> None:
        self._edit(lambda folder: observables.write_observable(folder, name, observable))

    def __delitem__(self, name: str) -> None:
        self[name]

        def remove(folder: str) -> None:
            files.remove(os.path.join(folder, name))
            files.remove(os.path.join(folder, "meta", name))

        self._edit(remove)

    def _edit(self, change: Any) -> None:
        """Change a copy of the section, so that an array never appears without its document."""
        session, section = self._record._writer(), self._section
        with session.section(section) as key:
            store = session.workspace.view()
            for path in list(store.walk(section)):
                session.workspace.copy_in(store, path, key + path.removeprefix(section))
            change(session.workspace.path(key))

    def __repr__(self) -> str:
        return f"<Observables {list(self)}>"
