"""Growing a record's arrays in memory, for a reader that must write nothing."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from molrec_bridge.model import Array
from molrec_bridge.storage import nodes
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import chunk_encoder, codecs_for
from molrec_bridge.storage.arrays.forms import ArraySpec
from molrec_bridge.storage.arrays.metadata import Written, fill_value
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.blobs import Blob, MemoryBlob
from molrec_bridge.storage.stores.overlay import OverlayStore
from molrec_bridge.storage.stores.store import METADATA, Stamp, Store, join

# No file of a growing array has such a name, so these chunks hide none.
_CHUNK_KEYS = {"name": "default", "configuration": {"separator": "/"}}


class ExtendedStore(OverlayStore):
    """A record as if rows had been appended to it. It stands in for a writer's workspace."""

    def __init__(self, stored: Store, is_current: Callable[[], bool]) -> None:
        """Once `is_current` is false, the additions belong to a record that is gone."""
        super().__init__(stored)
        self.changes, self._is_current = stored.changes, is_current
        self.arrays: dict[str, MemoryAppender] = {}

    def view(self) -> Store:
        return self

    def is_durable(self, key: str) -> bool:
        return False

    def put_group(self, key: str, attributes: Document | None) -> None:
        self.put_node(key, nodes.group_document(attributes))

    def put_node(self, key: str, document: Document) -> None:
        self._files[join(key, METADATA)] = nodes.serialize(document)

    def open(self, key: str) -> Blob | None:
        array, _, place = key.rpartition("/c/")
        number = place.partition("/")[0]
        if array in self.arrays and number.isdigit():
            return MemoryBlob(self.arrays[array].chunk(int(number)))
        return super().open(key)

    def file_size(self, key: str) -> int:
        return len(self._files[key]) if key in self._files else self._stored.file_size(key)

    def stamp(self, key: str) -> Stamp | None:
        # Whoever reads a section asks this first.
        if not self._is_current():
            self._files, self.hidden = {}, set()
        return self._stored.stamp(key)

    def watch(self, key: str, identity: Callable[[Document | None], object]) -> Callable[[], bool]:
        return self._stored.watch(key, identity)

    def close(self) -> None:
        for array in self.arrays.values():
            if array.earlier is not None:
                array.earlier.close()
        self._stored.close()


class MemoryAppender:
    """As `Appender`. Each chunk is made when it is read, from the stored rows and the new ones."""

    def __init__(
        self,
        store: ExtendedStore,
        key: str,
        spec: ArraySpec,
        rows: int,
        earlier: StoredArray | None,
    ) -> None:
        """The first `rows` rows are those of `earlier`, or without it the fill value."""
        self._store, self.key, self._spec, self.earlier = store, key, spec, earlier
        self.rounding: Callable[[Array], Array] | None = None
        self.allows_constant = self.has_changes = True
        self.is_declared = False
        self.rows = self._first_new = rows
        self._new = [np.empty((0, *spec.chunks[1:]), spec.dtype)]
        self._codecs = codecs_for(spec.dtype, "none")
        self._encode = chunk_encoder(self._codecs, spec.chunks, spec.dtype)

    def append(self, *pieces: Array) -> None:
        self._new += map(self.rounding, pieces) if self.rounding else pieces
        self.rows += sum(map(len, pieces))

    def commit(self) -> None:
        spec = self._spec
        self._new = [np.concatenate(self._new, dtype=spec.dtype)]
        shape = self.rows, *spec.chunks[1:]
        attributes = Written(0, self.rows).noted_in(spec.attributes)
        document = nodes.array_document(
            shape, spec.dtype, spec.chunks, self._codecs, attributes, spec.dimensions, spec.fill
        )
        self._store.put_node(self.key, document | {"chunk_key_encoding": _CHUNK_KEYS})
        self._store.arrays[self.key] = self

    def chunk(self, number: int) -> bytes:
        spec, first_new = self._spec, self._first_new
        values = np.full(spec.chunks, fill_value(spec.fill, spec.dtype), spec.dtype)
        start, stop = number * len(values), (number + 1) * len(values)
        old_rows = max(0, min(stop, first_new) - start)
        if old_rows and self.earlier is not None:
            values[:old_rows] = self.earlier.read((start, start + old_rows))
        new = self._new[0][max(0, start - first_new) : max(0, stop - first_new)]
        values[old_rows : old_rows + len(new)] = new
        return b"".join(self._encode(values))

    def discard(self) -> None:
        """Nothing was written."""
