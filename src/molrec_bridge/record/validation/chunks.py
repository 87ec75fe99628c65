"""Decoding every chunk of every array, known to the codec or not."""

from __future__ import annotations

from molrec_bridge.codec.read.consistency import leftovers, sequence_nodes
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.model.quantities import COLUMN_DTYPES
from molrec_bridge.record.validation.findings import MOST_PROBLEMS, Findings
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import data_type
from molrec_bridge.storage.stores.store import METADATA, Store, join


class ChunkCheck:
    def __init__(self, store: Store, findings: Findings) -> None:
        self._store, self._findings = store, findings
        self._in_sequences: dict[str, StoredArray] = {}
        self._uncommitted: set[str] = set()

    def know(self, layout: Layout) -> None:
        """Use the arrays of a sequence, whose errors name frames."""
        self._in_sequences |= {array.key: array for array in layout.arrays.values()}
        if layout.notes:
            junk = leftovers(self._store, layout.key, sequence_nodes(layout))
            self._uncommitted |= {join(layout.key, path) for path in junk}

    def run(self, key: str = "") -> None:
        store = self._store
        with self._findings.noting():
            document = store.node(key)
            if document is not None and document["node_type"] == "array":
                array = self._in_sequences.get(key) or StoredArray(store, key, document)
                self._check_dtype(array)
                self._decode(array)
                return
        for name in store.listing(key)[0]:
            child = join(key, name)
            holds_only_chunks = name == "c" or child in self._uncommitted
            if not holds_only_chunks or store.open(join(child, METADATA)):
                self.run(child)

    def _check_dtype(self, array: StoredArray) -> None:
        parts = array.key.split("/")
        if parts[0] not in ("frame", "system", "trajectory") or {"meta", "_validity"} & set(parts):
            return
        stored = data_type(array.dtype)
        is_packed = parts[0] == "trajectory" and len(array.shape) > 1
        wanted = COLUMN_DTYPES.get(parts[-1], stored)
        if wanted != stored and not (is_packed and stored == "float32"):
            self._findings.departs(f"{array.key} is {stored}, not {wanted}")

    def _decode(self, array: StoredArray) -> None:
        findings = self._findings
        if not array.has_checksums and 0 not in array.shape:
            section = array.key.partition("/")[0]
            findings.departs(f"{section} has arrays without checksums, whose damage cannot be seen")
        known = len(findings.errors)
        for coordinates in array.stored_chunks():
            with findings.noting():
                array.chunk(coordinates)
            if len(findings.errors) - known >= MOST_PROBLEMS:
                findings.fails(f"{array.key} has more damaged chunks than are listed")
                break
