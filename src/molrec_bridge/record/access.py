"""An open record behind the objects that users hold: a reader's contents, or a writer."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.keys import PACKED
from molrec_bridge.codec.observables import ObservableSection
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import FormatError, InputError
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options
from molrec_bridge.record.reader import read_contents
from molrec_bridge.record.writer import LiveWriter
from molrec_bridge.storage.stores.locations import Location

_NO_FRAMES = {"nstep": 0, "sequence_schema": PACKED, "packed_schema": {"blocks": {}, "meta": {}}}


class Access:
    """A record, its trajectory and its observables share one. It pickles as its path."""

    def __init__(self, location: Location, mode: str, options: Options) -> None:
        self.location, self.options = location, options
        self._writer: LiveWriter | None = None
        self._contents: Contents | None = None
        self._readers: dict[str, SequenceReader] = {}
        # The last answer of `units`, which every frame that is read asks for.
        self._units: tuple[Contents | None, str, Units | None] = None, "", None
        if mode == "r":
            self._contents = read_contents(location, options)
        else:
            self._writer = LiveWriter(location, mode, options, owner=self)

    @property
    def writes(self) -> bool:
        return self._writer is not None

    @property
    def is_closed(self) -> bool:
        return self._contents is None if self._writer is None else self._writer.is_closed

    def writer(self) -> LiveWriter:
        if self._writer is None:
            raise InputError(
                f"{self.location.name} is open for reading; open it with mode 'a' to change it"
            )
        self._writer.check_open()
        return self._writer

    def contents(self) -> Contents:
        if self._writer is not None:
            return self._writer.contents()
        if self._contents is None:
            raise InputError(f"{self.location.name} is closed")
        return self._contents

    def sequence(self, name: str) -> SequenceReader:
        contents = self.contents()
        layout, reader = contents.layout(name), self._readers.get(name)
        if reader is not None and reader.layout is layout:
            return reader
        reader = contents.sequence(name)
        if reader is None and self.writes and name == "trajectory":
            return SequenceReader(Layout(contents.store, name, _NO_FRAMES), None)
        if reader is None:
            raise InputError(f"{self.location.name} no longer has a section {name!r}")
        self._readers[name] = reader
        return reader

    def sequence_length(self, name: str) -> int:
        if self._writer is not None and name == "trajectory":
            return self.writer().frames.in_trajectory
        layout = self.contents().layout(name)
        return 0 if layout is None else layout.length

    def units(self, section: str) -> Units | None:
        """The units for the frames of a section, if the record states any that can be read."""
        contents = self.contents()
        if self._units[:2] != (contents, section):
            try:
                units = contents.units(section) or None
            except FormatError:
                units = None
            self._units = contents, section, units
        return self._units[2]

    @contextlib.contextmanager
    def observables(self, section: str) -> Iterator[ObservableSection]:
        source = self.contents() if self._writer is None else self._writer.sections
        with source.reading(section):
            yield source.observables(section)

    def refresh(self) -> None:
        if self._writer is None:
            self.contents().close()
            self._contents = read_contents(self.location, self.options)

    def close(self, failed: bool) -> None:
        self._readers.clear()
        self._units = None, "", None
        if self._writer is not None:
            self._writer.close(failed)
        elif self._contents is not None:
            self._contents.close()
            self._contents = None

    def __reduce__(self) -> tuple[type[Access], tuple[Location, str, Options]]:
        if self._writer is not None:
            raise InputError(
                f"{self.location.name} is open for writing, and only a reader can be pickled"
            )
        return Access, (self.location, "r", self.options)
