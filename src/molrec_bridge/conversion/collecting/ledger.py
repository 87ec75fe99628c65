"""The section `sources`: the files that a set was collected from."""

from __future__ import annotations

import numpy as np

from molrec_bridge.conversion.collecting.finding import Calculation, Found
from molrec_bridge.conversion.collecting.reading import digest_of
from molrec_bridge.errors import InputError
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
            if found.source in self._digests:
                return found
            # It may have been collected when no other input had its short name.
            if found.short_name in self._digests and not self.has_changed(found):
                return found
        return None

    def has_changed(self, found: Found) -> bool:
        stored = self._digests.get(found.source) or self._digests[found.short_name]
        try:
            return digest_of(found.path) != stored
        except OSError:
            return True

    def add(self, source: str, digest: str) -> None:
        self._digests[source] = digest

    def save(self) -> None:
        columns = {"source": list(self._digests), "sha256": list(self._digests.values())}
        block = {name: np.array(texts, object) for name, texts in columns.items()}
        self._writer.put_frame(SECTION, Frame({_BLOCK: block}))
