"""A damaged record with files replaced or hidden in memory, and the mending of its metadata."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import MALFORMED, FormatError, LimitError
from molrec_bridge.limits import Limits
from molrec_bridge.storage import nodes, seals
from molrec_bridge.storage.arrays.codecs import BYTES
from molrec_bridge.storage.arrays.metadata import Written, chunk_key
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.overlay import OverlayStore
from molrec_bridge.storage.stores.store import METADATA, Store, join, parse_node

# Each bit is tried in turn, so the time grows with the square of the size.
_LARGEST_SEARCHED = 8 << 10


class PatchedStore(OverlayStore):
    """The record itself is never changed."""

    def __init__(self, damaged: Store) -> None:
        super().__init__(damaged)
        #: What cannot be saved, and the files that were restored with nothing lost.
        self.left_out: list[str] = []
        self.restored: list[str] = []

    def hide(self, key: str) -> None:
        self.hidden.add(key)
        for path in [path for path in self._files if path.startswith(f"{key}/")]:
            del self._files[path]

    def leave_out(self, key: str) -> None:
        self.hide(key)
        self.left_out.append(key)

    def put(self, key: str, document: Document) -> None:
        self._files[join(key, METADATA)] = nodes.serialize(document)

    def put_group(self, key: str, attributes: Document | None = None) -> None:
        self.put(key, nodes.group_document(attributes))

    def put_array(self, key: str, values: NDArray[Any]) -> None:
        self.hide(key)
        document = nodes.array_document(values.shape, values.dtype, values.shape, [BYTES], {})
        self.put(key, document)
        data = values.astype(values.dtype.newbyteorder("<")).tobytes()
        self._files[join(key, chunk_key(document, (0,) * values.ndim))] = data

    def put_unreadable(self, key: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        """An array that opens, and of which every row is damaged."""
        self.hide(key)
        notes = Written(0, shape[0]).noted_in({})
        self.put(key, nodes.array_document(shape, dtype, (1, *shape[1:]), [BYTES], notes))


def is_sound(data: bytes, limits: Limits) -> bool:
    document, seal = _parsed(data, limits)
    return document is not None and seals.is_unchanged(document, seal) and not _lengthen(document)


def mended(data: bytes, limits: Limits) -> Document | None:
    """The metadata that was written, if only a length or a single bit has changed."""
    document, seal = _parsed(data, limits)
    if document and _lengthen(document) and (seal is None or seals.matches(document, seal)):
        return document
    if len(data) > _LARGEST_SEARCHED:
        return None
    for candidate in _with_one_bit_flipped(data):
        document, seal = _parsed(candidate, limits)
        if document is None:
            continue
        is_bare_group = document["node_type"] == "group" and not document["attributes"]
        if seals.matches(document, seal) if seal else is_bare_group:
            return document
    return None


def _parsed(data: bytes, limits: Limits) -> tuple[Document | None, str | None]:
    try:
        document = parse_node(data, "", limits)
    except (FormatError, LimitError):
        return None, None
    return document, seals.take_seal(document)


def _lengthen(document: Document) -> bool:
    """Give an array or a sequence the length in our notes. False if it was not shorter."""
    attributes = document["attributes"]
    with contextlib.suppress(*MALFORMED):
        notes = attributes[OURS]
        if document["node_type"] == "group":
            if attributes["nstep"] < notes["nstep"]:
                attributes["nstep"] = notes["nstep"]
                return True
        elif document["shape"][0] < notes["written"][1] and seals.MOLRS_MARK not in attributes:
            document["shape"][0] = notes["written"][1]
            return True
    return False


def _with_one_bit_flipped(data: bytes) -> Iterator[bytes]:
    for place, byte in enumerate(data):
        for bit in range(8):
            yield data[:place] + bytes([byte ^ 1 << bit]) + data[place + 1 :]
