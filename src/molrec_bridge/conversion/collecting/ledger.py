"""What a set remembers of the files that it was collected from, to tell which are new."""

from __future__ import annotations

import hashlib
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from molrec_bridge.conversion.collecting.finding import Calculation, Found, as_text
from molrec_bridge.errors import InputError
from molrec_bridge.formats.text import READ_ERRORS, open_bytes, split_compression
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.writer import Writer

SECTION, _BLOCK = "sources", "files"


class Entry(NamedTuple):
    """A collected file. Older records have only the first two columns."""

    source: str
    sha256: str
    #: A digest of the way from the set to the file, which so names no folder.
    place: str = ""
    #: How many structures it had, skipped ones included.
    structures: int = 0
    #: Digests of its first structure, of all of them, and of their labels.
    first: str = ""
    geometry: str = ""
    labels: str = ""


class Ledger:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._folder = os.path.dirname(os.path.realpath(writer.location.address))
        #: By source, the oldest first.
        self.entries: dict[str, Entry] = {}
        self._has_changes = False
        if writer.continues and SECTION in writer.contents().sections:
            contents = writer.contents()
            stored = contents.frame(SECTION) if contents.kind(SECTION) == "frame" else None
            columns = columns_of(stored, _BLOCK)
            if not {"source", "sha256"} <= columns.keys() <= set(Entry._fields):
                raise InputError(
                    f"{writer.location.name} has a section {SECTION!r} that collect did not write"
                )
            for row in zip(*(values.tolist() for values in columns.values()), strict=True):
                entry = Entry(**dict(zip(columns, row, strict=True)))
                self.entries[entry.source] = entry

    def place_of(self, path: Path) -> str:
        real = os.path.realpath(split_compression(str(path))[0])
        try:
            way = os.path.relpath(real, self._folder)
        except ValueError:  # on another drive
            way = real
        return hashlib.sha256(os.fsencode(way)).hexdigest()[:16]

    def to_read(self, found: Sequence[Calculation]) -> list[tuple[Calculation, Entry | None]]:
        """The new calculations, and with its entry each whose file has other bytes now."""
        if not self.entries:
            return [(calculation, None) for calculation in found]
        places = {file.path: self.place_of(file.path) for files in found for file in files}
        present = set(places.values())
        by_place = {entry.place: entry for entry in self.entries.values()}
        # A file that is no longer where it was may have been moved, or be named from elsewhere.
        digests: defaultdict[str, set[str]] = defaultdict(set)
        for entry in self.entries.values():
            key = entry.place if entry.place in present else _plain_name(entry.source)
            digests[key].add(entry.sha256)

        def is_known(file: Found) -> bool:
            keys = places[file.path], _plain_name(as_text(file.path))
            return any(_has_digest(file, digests[key]) for key in keys if key in digests)

        tasks: list[tuple[Calculation, Entry | None]] = []
        for files in found:
            if not any(map(is_known, files)):
                changed = [
                    ([f], by_place[places[f.path]]) for f in files if places[f.path] in by_place
                ]
                tasks.append(changed[0] if changed else (files, None))
        return tasks

    def put(self, entry: Entry, path: Path) -> None:
        self.entries[entry.source] = entry._replace(place=self.place_of(path))
        self._has_changes = True

    def save(self) -> None:
        if self._has_changes:
            columns = zip(Entry._fields, zip(*self.entries.values(), strict=True), strict=True)
            block = {
                name: np.array(values, np.int64 if name == "structures" else object)
                for name, values in columns
            }
            self._writer.sections.put_frame(SECTION, Frame({_BLOCK: block}))


def _plain_name(source: str) -> str:
    """The file's own name, without any number that keeps its source apart from another."""
    return split_compression(source.rpartition("/")[2].partition(" (")[0])[0]


def _has_digest(file: Found, digests: set[str]) -> bool:
    """It may have been compressed since it was collected."""
    try:
        if digest_of(file) in digests:
            return True
        if not split_compression(str(file.path))[1]:
            return False
        with open_bytes(str(file.path)) as stream:
            unpacked = hashlib.file_digest(cast(io.BufferedIOBase, stream), "sha256")
        return unpacked.hexdigest() in digests
    except READ_ERRORS:  # reading it reports that
        return False


def digest_of(found: Found) -> str:
    """The SHA-256 of a file and its companions, or of the files of a record."""
    digest, path = hashlib.sha256(), found.path
    own: Iterable[Path] = sorted(path.rglob("*")) if path.is_dir() else [path]
    for file in (*own, *map(Path, found.companions)):
        if not file.is_dir():
            with file.open("rb") as stream:
                hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()
