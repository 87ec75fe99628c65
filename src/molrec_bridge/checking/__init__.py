"""One walk over a record: to list what is wrong with it, or to save what is intact."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable

from molrec_bridge.codec.read.consistency import leftovers, sequence_nodes
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import Store, join


class Walk(abc.ABC):
    """Goes over every node, known to the codec or not. A subclass says what damage leads to."""

    def __init__(self, store: Store) -> None:
        self.store = store
        #: The nodes that the walk passes by.
        self.skipped: set[str] = set()
        self._in_sequences: dict[str, StoredArray] = {}

    @abc.abstractmethod
    def trying(self, key: str) -> contextlib.AbstractContextManager[None]:
        """Deal with a failure to read the node at `key`, so that the walk can go on."""

    @abc.abstractmethod
    def check_array(self, array: StoredArray) -> None:
        """Decode its chunks."""

    def know(self, layout: Layout) -> None:
        """Use the arrays of a sequence, whose errors name frames, and skip what a kill left."""
        self._in_sequences |= {array.key: array for array in layout.arrays.values()}
        if layout.notes:
            uncommitted = leftovers(self.store, layout.key, sequence_nodes(layout))
            self.skipped |= {join(layout.key, path) for path in uncommitted}

    def check_arrays(self, key: str = "") -> None:
        """Check each array at or below `key`."""
        self.walk(key, self._check_node)

    def walk(self, key: str, visit: Callable[[str], Document | None]) -> None:
        """Visit the folder `key` and those below it. `visit` returns its metadata, if any."""
        if key in self.skipped:
            return
        document = visit(key)
        if document is None or document["node_type"] != "array":
            for name in self.store.listing(key)[0]:
                self.walk(join(key, name), visit)

    def _check_node(self, key: str) -> Document | None:
        document = None
        with self.trying(key):
            document = self.store.node(key)
            if document is not None and document["node_type"] == "array":
                known = self._in_sequences.get(key)
                self.check_array(known or StoredArray(self.store, key, document))
        return document
