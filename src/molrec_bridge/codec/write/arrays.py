"""The set of arrays and groups that a sequence writer grows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from molrec_bridge.codec.write.in_memory import ExtendedStore, MemoryAppender
from molrec_bridge.storage import nodes
from molrec_bridge.storage.arrays.appender import Appender
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import Compression
from molrec_bridge.storage.arrays.forms import ArraySpec
from molrec_bridge.storage.commit.workspace import Workspace
from molrec_bridge.storage.parallel import SYNCING_THREADS, map_in_threads
from molrec_bridge.storage.seals import Document

#: Where a sequence is written: to files, or to a reader's memory.
Target = Workspace | ExtendedStore
AnyAppender = Appender | MemoryAppender

# Small enough that a random frame reads little else, large enough that a file holds many frames.
_CHUNK_BYTES = 8 << 10
# zstd is half as fast on 13 kB as on 50 kB.
_COMPRESSED_CHUNK_BYTES = 48 << 10
_VALUES_PER_COMPRESSED_CHUNK = 2048
_STRINGS_PER_CHUNK = 256
_TEXT_PER_CHUNK = 64 << 10


def chunk_rows(dtype: np.dtype[Any], row: Sequence[int], compressed: bool, text: int = 0) -> int:
    """How many rows of the given shape go in a chunk. `text` is the length of a typical string."""
    values = math.prod(row)
    if dtype.kind == "O":
        return max(1, min(_STRINGS_PER_CHUNK // values, _TEXT_PER_CHUNK // max(1, text * values)))
    budget = _COMPRESSED_CHUNK_BYTES if compressed and dtype.kind in "fc" else _CHUNK_BYTES
    if dtype.kind in "iu":
        budget = min(budget, _VALUES_PER_COMPRESSED_CHUNK * dtype.itemsize)
    return max(1, round(budget / (values * dtype.itemsize)))


class GrowingArrays:
    """Creates and resumes appenders, and commits them with their groups in a safe order."""

    def __init__(self, workspace: Target, key: str, compression: str, packed: bool) -> None:
        self.key, self.compression, self._packed = key, compression, packed
        #: How the atoms' positions are stored, if not as other floats are.
        self.positions: Compression | None = None
        self._workspace, self._store = workspace, workspace.view()
        self._appenders: list[AnyAppender] = []
        self._groups: dict[str, Document] = {}
        self._changed_groups: set[str] = set()

    def create(
        self,
        path: str,
        dtype: np.dtype[Any],
        row: Sequence[int],
        start: int,
        *,
        attributes: Document | None = None,
        dimensions: Sequence[str | None] | None = None,
        fill: nodes.Fill = None,
        compression: Compression | None = None,
        rows_per_chunk: int | None = None,
    ) -> AnyAppender:
        """A new array whose first `start` rows have no chunks, and so read as `fill`."""
        compression = compression or self.compression
        chunks = (rows_per_chunk or chunk_rows(dtype, row, compression != "none"), *row)
        fill = nodes.blank(dtype) if fill is None else fill
        spec = ArraySpec(dtype, chunks, compression, fill, attributes or {}, dimensions)
        parent = path
        while parent := parent.rpartition("/")[0]:
            self.group(parent)
        target, key = self._workspace, f"{self.key}/{path}"
        if isinstance(target, ExtendedStore):
            return self._keep(MemoryAppender(target, key, spec, start, None), dtype)
        return self._keep(Appender.create(target, key, spec, start), dtype)

    def resume(self, array: StoredArray, rows: int) -> AnyAppender:
        target = self._workspace
        if isinstance(target, ExtendedStore):
            spec = ArraySpec.of(array)
            return self._keep(MemoryAppender(target, array.key, spec, rows, array), array.dtype)
        return self._keep(Appender.resume(target, array, rows), array.dtype)

    def _keep(self, appender: AnyAppender, dtype: np.dtype[Any]) -> AnyAppender:
        # molrs, which appends to ragged sequences, takes an empty string for any fill value.
        appender.allows_constant = self._packed or dtype.kind != "O"
        self._appenders.append(appender)
        return appender

    def group(self, path: str, **changes: object) -> None:
        """Make sure that a group exists, and set its attributes; None removes one."""
        if path not in self._groups:
            found = self._store.attributes(f"{self.key}/{path}")
            self._groups[path] = found or {}
            if found is None:
                self._changed_groups.add(path)
        old = self._groups[path]
        new = {k: v for k, v in (old | changes).items() if v is not None or k not in changes}
        if new != old:
            self._groups[path] = new
            self._changed_groups.add(path)

    def flush(self) -> None:
        """Everything but the commit marker: the arrays, and then their groups."""
        changed = [appender for appender in self._appenders if appender.has_changes]
        threads = SYNCING_THREADS if self._workspace.is_durable(self.key) else 1
        changed.sort(key=self._turn)
        turns = [list(together) for _, together in itertools.groupby(changed, key=self._turn)]
        for together in turns:
            map_in_threads(lambda appender: appender.commit(), together, threads)
        for path in sorted(self._changed_groups):
            self._workspace.put_group(f"{self.key}/{path}", self._groups[path])
        self._changed_groups.clear()

    def _turn(self, appender: AnyAppender) -> int:
        """When the array is committed. Those of one turn wait for the disk together."""
        if self._packed and appender.is_declared:
            return 2  # only the commit marker says how many of its rows count
        # A reader that finds `step_index` needs `offset`; one that finds more rows needs both;
        # and one that finds `box/vectors` needs the rest of the box.
        return {"offset": 0, "step_index": 1, "vectors": 3}.get(appender.key.rpartition("/")[2], 2)

    def discard(self) -> None:
        for appender in self._appenders:
            appender.discard()
