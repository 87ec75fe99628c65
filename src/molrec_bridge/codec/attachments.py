"""The section `attachments`: original files, each an array of its bytes."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.errors import DamageError, FormatError, damaged
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.store import METADATA, Store

SECTION = "attachments"

Bytes = NDArray[np.uint8]


class Attachment(NamedTuple):
    array: StoredArray
    sha256: str

    @property
    def size(self) -> int:
        return self.array.shape[0]

    @property
    def stored_name(self) -> str:
        return self.array.key.rpartition("/")[2]

    def pieces(self) -> Iterator[bytes]:
        """The file a chunk at a time. The digest also shows chunks that changed places."""
        digest, step = hashlib.sha256(), self.array.chunks[0]
        for start in range(0, self.size, step):
            piece = self.array.read((start, min(start + step, self.size))).tobytes()
            digest.update(piece)
            yield piece
        if digest.hexdigest() != self.sha256:
            raise DamageError(
                f"{self.array.store.name}: {self.array.key} is damaged "
                "(its SHA-256 is not that of the file that was attached)"
            )


def holds_attachments(store: Store) -> bool:
    """Whether the section is ours. Any user may have a section of their own by this name."""
    return (store.attributes(SECTION) or {}).get("holds") == "files"


def read_attachments(store: Store) -> dict[str, Attachment]:
    """By file name. No file's bytes are read."""
    if not holds_attachments(store):
        return {}
    arrays = store.children(SECTION, "array")
    documents = store.children(f"{SECTION}/meta", "group")
    if halves := arrays.keys() ^ documents.keys():
        raise damaged(store.name, f"{SECTION}/{min(halves)}", "half of it is missing")
    found = {}
    for stored, document in arrays.items():
        array = StoredArray(store, f"{SECTION}/{stored}", document)
        name, digest = (documents[stored]["attributes"].get(key) for key in ("name", "sha256"))
        is_described = isinstance(name, str) and isinstance(digest, str)
        if not (is_described and array.dtype == np.uint8 and len(array.shape) == 1):
            raise FormatError(f"{store.name}: {array.key} is not the bytes of a named file")
        found[name] = Attachment(array, digest)
    return dict(sorted(found.items()))


def write_attachment(folder: str, name: str, content: Bytes) -> None:
    """Add a file to the section in `folder`."""
    if not os.path.exists(os.path.join(folder, METADATA)):
        nodes.write_group(folder, {"holds": "files"})
        nodes.write_group(os.path.join(folder, "meta"))
    stored = Folder(os.listdir(folder)).claim(name)
    nodes.write_array(os.path.join(folder, stored), content)
    facts = description(name, hashlib.sha256(content.data).hexdigest())
    nodes.write_group(os.path.join(folder, "meta", stored), facts)


def description(name: str, sha256: str) -> Document:
    return {
        "kind": "vector",
        "description": "the bytes of an original file",
        "time_dependent": False,
        "name": name,
        "sha256": sha256,
    }


def remove_attachment(folder: str, attachment: Attachment) -> None:
    files.remove(os.path.join(folder, attachment.stored_name))
    files.remove(os.path.join(folder, "meta", attachment.stored_name))
