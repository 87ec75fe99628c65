"""Records in zip files."""

from __future__ import annotations

import functools
import os
import struct
import zipfile
import zlib

from molrec_bridge.errors import BeyondSalvageError, DamageError, FormatError
from molrec_bridge.limits import Limits
from molrec_bridge.storage.stores.blobs import Blob, BlobFile, BlobPart, ClosableBlob, MemoryBlob
from molrec_bridge.storage.stores.store import METADATA, FileTree, Store, check_keys

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 0x1


class ZipStore(Store):
    """Reads stored entries in place, and deflated ones through memory."""

    def __init__(self, blob: Blob, name: str, limits: Limits) -> None:
        super().__init__(name, limits)
        self._blob = blob
        try:
            # Info-ZIP writes UTF-8 names without the flag that says so.
            with zipfile.ZipFile(BlobFile(blob), metadata_encoding="utf-8") as archive:
                listed = archive.infolist()
        except UnicodeDecodeError:
            raise FormatError(
                f"{name} has a file whose name is not UTF-8; unzip it first"
            ) from None
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError) as error:
            raise BeyondSalvageError(
                f"{name} is not a whole zip file ({error}); if it is a copy, make it again"
            ) from None
        entries = {e.filename.removeprefix("./"): e for e in listed if not e.is_dir()}
        check_keys(entries, name)
        prefix = _root_folder(list(entries))
        self._entries = {
            k.removeprefix(prefix): e for k, e in entries.items() if k.startswith(prefix)
        }
        #: Whether it is laid out as the specification asks, which is all that molrs reads.
        self.is_canonical = not prefix and not any(e.compress_type for e in entries.values())
        self._tree = FileTree(self._entries, name, limits)

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        return self._tree.listing(key)

    def close(self) -> None:
        if isinstance(self._blob, ClosableBlob):
            self._blob.close()

    def file_size(self, key: str) -> int:
        return self._entries[key].compress_size

    def stored_bytes(self, key: str) -> BlobPart:
        """An entry as it lies in the zip, unchecked."""
        entry = self._entries[key]
        header = self._blob.read(max(entry.header_offset, 0), _LOCAL_HEADER.size)
        if len(header) < _LOCAL_HEADER.size or not header.startswith(b"PK\x03\x04"):
            raise DamageError(f"{self.name}: the zip entry {key} is damaged (no header)")
        start = entry.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header)[1:])
        return BlobPart(self._blob, start, entry.compress_size)

    def open(self, key: str) -> Blob | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        stored = self.stored_bytes(key)
        deflated = entry.compress_type == zipfile.ZIP_DEFLATED
        if entry.flag_bits & _ENCRYPTED or not (deflated or entry.compress_type == 0):
            raise FormatError(f"{self.name}: {key} is neither stored nor deflated; unzip it first")
        is_metadata = key.endswith(METADATA)
        if not (deflated or is_metadata):
            return stored
        limit = "metadata_bytes" if is_metadata else "chunk_bytes"
        size = max(entry.file_size, entry.compress_size)
        self.limits.check(limit, size, f"{self.name}: the zip entry {key}")
        try:
            return _unpacked(stored, entry) if is_metadata else _LateBlob(self, stored, entry)
        except zlib.error as error:
            raise DamageError(f"{self.name}: the zip entry {key} is damaged ({error})") from None


def _unpacked(stored: Blob, entry: zipfile.ZipInfo) -> MemoryBlob:
    data = stored.read(0, stored.size())
    if entry.compress_type == zipfile.ZIP_DEFLATED:
        data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, entry.file_size + 1)
    if len(data) != entry.file_size or zlib.crc32(data) != entry.CRC:
        raise zlib.error("checksum mismatch")
    return MemoryBlob(data)


class _LateBlob:
    """A deflated entry. Only the few last used stay inflated, so open shards cost no memory."""

    def __init__(self, store: Store, stored: BlobPart, entry: zipfile.ZipInfo) -> None:
        self._name, self._stored, self._entry = store.name, stored, entry

    def size(self) -> int:
        return self._entry.file_size

    def read(self, offset: int, length: int, until: int | None = None) -> bytes:
        try:
            return _recently_unpacked(self._stored, self._entry).read(offset, length)
        except zlib.error as error:
            name = self._entry.filename
            raise DamageError(f"{self._name}: the zip entry {name} is damaged ({error})") from None


_recently_unpacked = functools.lru_cache(maxsize=24)(_unpacked)


def _root_folder(keys: list[str]) -> str:
    """The prefix that an ordinary zip tool adds when it is given the folder itself."""
    roots = [key.removesuffix(METADATA) for key in keys if key.rpartition("/")[2] == METADATA]
    top = min(roots, key=len, default="")
    return top if all(root.startswith(top) for root in roots) else ""


def pack(folder: str, path: str) -> None:
    """Write the files under `folder` as a zip with stored entries and no directory entries."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_STORED, strict_timestamps=False) as archive:
        members = [os.path.join(at, name) for at, _, names in os.walk(folder) for name in names]
        # Metadata together, so that a remote reader gets all of it in a request or two.
        for member in sorted(members, key=lambda name: (name.endswith(METADATA), name)):
            archive.write(member, os.path.relpath(member, folder))
