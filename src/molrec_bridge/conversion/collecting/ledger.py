"""The section `sources`: the files that a set was collected from."""

from __future__ import annotations

import hashlib
from pathlib import Path

import numpy as np

from molrec_bridge.conversion.collecting.finding import Calculation, Found, as_text
from molrec_bridge.conversion.collecting.reading import digest_of
from molrec_bridge.errors import InputError
from molrec_bridge.formats.text import PIECE, READ_ERRORS, open_bytes, split_compression
from molrec_bridge.model import Frame
from molrec_bridge.model.frame import columns_of
from molrec_bridge.record.writer import Writer

SECTION, _BLOCK = "sources", "files"


class Ledger:
    """The SHA-256 of each collected file, by its source."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._digests: dict[str, str] = {}
        if writer.continues and SECTION in writer.contents().sections:
            contents = writer.contents()
            stored = contents.frame(SECTION) if contents.kind(SECTION) == "frame" else None
            columns = columns_of(stored, _BLOCK)
            if columns.keys() != {"source", "sha256"}:
                raise InputError(
                    f"{writer.location.name} has a section {SECTION!r} that collect did not write"
                )
            self._digests = dict(zip(columns["source"], columns["sha256"], strict=True))

    def collected_file(self, calculation: Calculation) -> Found | None:
        """The file of this calculation that is in the set already, if any."""
        for found in calculation:
            if found.source in self._digests or self._has_under_another_name(found.path):
                return found
        return None

    def _has_under_another_name(self, path: Path) -> bool:
        """It may have been collected from another of its folders, or before it was compressed."""
        plain, compression = split_compression(str(path))
        alike = self._digests_of_endings(path)
        alike_unpacked = self._digests_of_endings(Path(plain)) if compression else set()
        try:
            if alike and digest_of(path) in alike:
                return True
            return bool(alike_unpacked) and _unpacked_digest(path) in alike_unpacked
        except READ_ERRORS:  # reading it reports that
            return False

    def _digests_of_endings(self, path: Path) -> set[str]:
        """Those of the sources that `path` ends in."""
        endings = (as_text(Path(*path.parts[start:])) for start in range(len(path.parts)))
        return {self._digests[ending] for ending in endings if ending in self._digests}

    def has_changed(self, found: Found) -> bool:
        """For a file that `collected_file` gave. One of another name was told by its contents."""
        stored = self._digests.get(found.source)
        try:
            return stored is not None and digest_of(found.path) != stored
        except OSError:
            return True

    def add(self, source: str, digest: str) -> None:
        self._digests[source] = digest

    def save(self) -> None:
        columns = {"source": list(self._digests), "sha256": list(self._digests.values())}
        block = {name: np.array(texts, object) for name, texts in columns.items()}
        self._writer.put_frame(SECTION, Frame({_BLOCK: block}))


def _unpacked_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with open_bytes(str(path)) as stream:
        while piece := stream.read(PIECE):
            digest.update(piece)
    return digest.hexdigest()
