"""The journal: the frames since a record's last commit, where a kill cannot take them.

It is a file of checksummed entries, which is only ever created, appended to and removed, so a
hard link to it is never harmed. The first entry is a header. Each other is a frame: a line of JSON
that describes its arrays, a line with its other values, and then the bytes of the arrays.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import os
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.errors import DamageError, InputError, StorageError
from molrec_bridge.limits import Limits, remember
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.tagged import PLAIN, dump_json, load_json, plain_dtype
from molrec_bridge.options import Options
from molrec_bridge.storage import files
from molrec_bridge.storage.arrays.compressors import crc32c
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.blobs import Blob
from molrec_bridge.storage.stores.store import JOURNAL, Store

#: A reader holds a journal's frames in memory, so a commit comes before it grows beyond this.
MOST_BYTES = 128 << 20
# Copying more bytes than this takes longer than a second call to the system.
_WORTH_A_CALL = 64 << 10
_VERSION = 1
_APPEND = os.O_WRONLY | os.O_APPEND | files.BINARY
# The length of an entry, the checksum of that length, and the checksum of the entry.
_PREFIX = struct.Struct("<8sII")
_RAW_KINDS = "biufcSU"
_FORM = operator.attrgetter("__class__", "dtype", "shape")


class JournalBase(NamedTuple):
    """The committed trajectory that a journal continues. It fits no other, nor this one later."""

    id: str | None
    nstep: int

    @classmethod
    def of(cls, attributes: Document | None) -> JournalBase:
        attributes = attributes or {}
        return cls(attributes.get(OURS, {}).get("id"), attributes.get("nstep", 0))


class JournalWriter:
    """The file is begun by the first frame after a commit, and removed by the next commit.

    Nothing is synced: the operating system keeps what a dead process wrote.
    """

    def __init__(self, root: str, options: Options) -> None:
        self.path, self._options = os.path.join(root, JOURNAL), options
        #: None while there is no commit that frames could be added to.
        self.base: JournalBase | None = None
        #: How many frames it has.
        self.frames = self._size = 0
        self._descriptor: int | None = None
        self._identity: files.Identity | None = None
        self._encoder = _EntryEncoder()

    @property
    def is_in_place(self) -> bool:
        """Whether it has been begun, and nobody has taken it or moved the record since."""
        return self._size > 0 and files.identity(self.path) == self._identity

    def add(self, number: int, frame: Frame, has_system: bool) -> bool:
        """Write down the frame of that number. False means that only a commit can keep it."""
        if self.base is None or number != self.base.nstep + self.frames:
            return False
        try:
            entry = self._encoder.encode(frame, has_system)
            if self._size + len(entry) > MOST_BYTES:
                return False
            if not self._size:
                self._begin(self.base)
            elif self._descriptor is None:
                self._descriptor = os.open(self.path, _APPEND)
            self._append(entry)
        except (InputError, OSError):
            return False
        self.frames += 1
        return True

    def _begin(self, base: JournalBase) -> None:
        self._descriptor = os.open(self.path, _APPEND | os.O_CREAT | os.O_EXCL, 0o666)
        self._identity = files.identity(self.path)
        precision = self._options.group_precisions()
        header = {"version": _VERSION, "base": base._asdict(), "precision": precision}
        self._append(dump_json(header).encode())

    def _append(self, entry: bytes) -> None:
        assert self._descriptor is not None
        length = len(entry).to_bytes(8, "little")
        prefix = _PREFIX.pack(length, crc32c(length), crc32c(entry))
        if len(entry) > _WORTH_A_CALL:
            files.write_all(self._descriptor, prefix)
            files.write_all(self._descriptor, entry)
        else:
            files.write_all(self._descriptor, prefix + entry)
        self._size += len(entry)

    def restart(self, base: JournalBase | None) -> None:
        """Everything in it has been committed, as `base`."""
        self.close()
        # If it stays, as on Windows while it is being read, an opener sees that it is spent.
        with contextlib.suppress(OSError):
            os.unlink(self.path)
        self.base, self.frames, self._size = base, 0, 0

    def close(self) -> None:
        """Let go of the file, which the next frame opens again."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)


class JournalReader:
    """The frames that a record's journal had when it was opened. Reading them writes nothing."""

    def __init__(self, store: Store, blob: Blob) -> None:
        self._store, self._limits = store, store.limits
        self._blob, self._size = blob, blob.size()
        self.name = f"{store.name}: {JOURNAL}"
        self.header: Document = {}
        first = self._entry_at(0, "metadata_bytes")
        self._start = self._size if first is None else _PREFIX.size + len(first)
        if first is not None:
            self.header = load_json(first, self.name, self._limits)
            if not isinstance(self.header, dict) or self.header.get("version") != _VERSION:
                raise StorageError(f"{self.name} is of a version that this release cannot read")

    @classmethod
    def of(cls, store: Store) -> JournalReader | None:
        """None without a journal. The header is empty if its writer has not got that far."""
        blob = store.open(JOURNAL)
        return None if blob is None else cls(store, blob)

    @property
    def base(self) -> JournalBase:
        return JournalBase(**self.header["base"])

    def frames(self) -> Iterator[Parts]:
        return (_decode(entry, self.name, self._limits) for entry in self._entries())

    def _entry_at(self, offset: int, limit: str) -> bytes | None:
        """None at the end, which a kill may have left in the middle of an entry."""
        start = offset + _PREFIX.size
        if start > self._size:
            return None
        stated, of_length, of_entry = _PREFIX.unpack(self._blob.read(offset, _PREFIX.size))
        if crc32c(stated) == of_length:
            length = int.from_bytes(stated, "little")
            if start + length > self._size:
                return None
            self._limits.check(limit, length, f"{self.name}: an entry")
            entry = self._blob.read(start, length)
            if crc32c(entry) == of_entry:
                return entry
        raise DamageError(f"{self.name} is damaged at byte {offset} (checksum mismatch)")

    def _entries(self) -> Iterator[bytes]:
        offset = self._start
        while (entry := self._entry_at(offset, "frame_bytes")) is not None:
            yield entry
            offset += _PREFIX.size + len(entry)


class _Kind(NamedTuple):
    """What the entries of frames with the same columns and keys have in common."""

    description: bytes
    #: The places of the arrays that are written as text, and not as their bytes.
    as_text: list[int]
    #: The second line, with a place for each value. None where `meta` needs tagging as a whole.
    line: str | None


class _EntryEncoder:
    """Describes each kind of frame once."""

    def __init__(self) -> None:
        self._kinds: dict[object, _Kind] = {}

    def encode(self, frame: Frame, has_system: bool) -> bytes:
        """`has_system` says that the record's `system` completes the frame.

        Raises InputError for a value of a type that tagged JSON does not list.
        """
        key: list[object] = [has_system, tuple(frame.meta)]
        arrays: list[Array] = []
        for name, block in frame.blocks.items():
            key += name, block.count, block.shape, block.aligned_with, tuple(block.columns)
            if block.targets or block.units:
                key += tuple(block.targets.items()), tuple(block.units.items())
            arrays += block.columns.values()
        if (box := frame.box) is not None:
            arrays += box.vectors, box.origin, box.boundary
        signature = *key, *map(_FORM, arrays)
        kind = self._kinds.get(signature)
        if kind is None:
            kind = remember(self._kinds, signature, _kind(frame, has_system, arrays))
        others = ""
        if kind.as_text:
            others = ",".join([_column_text(arrays[place]) for place in kind.as_text])
            for place in reversed(kind.as_text):
                del arrays[place]
        if kind.line is None:
            line = f"[{_text(frame.step)},{_text(frame.time)},{_text(frame.meta)},[{others}]]\n"
        else:
            values = frame.step, frame.time, *frame.meta.values()
            texts = [_TEXT_OF.get(type(value), _text)(value) for value in values]
            line = kind.line % (*texts, others)
        try:
            return b"".join([kind.description, line.encode(), *arrays])
        except TypeError:  # one is not contiguous
            return b"".join([kind.description, line.encode(), *map(np.ndarray.tobytes, arrays)])


def _kind(frame: Frame, has_system: bool, arrays: list[Array]) -> _Kind:
    line = None
    if "$" not in PLAIN.encode(dict.fromkeys(frame.meta)):
        places = ",".join(dump_json(key).replace("%", "%%") + ":%s" for key in frame.meta)
        line = f"[%s,%s,{{{places}}},[%s]]\n"
    as_text = [place for place, values in enumerate(arrays) if not _is_raw(values)]
    return _Kind(_description(frame, has_system) + b"\n", as_text, line)


def _text(value: object) -> str:
    return dump_json(PLAIN.encode(value))


def _float_text(value: float) -> str:
    return repr(value) if math.isfinite(value) else _text(value)


def _integer_text(value: int) -> str:
    return str(value) if abs(value) < 2**53 else _text(value)


_repeated_text = functools.lru_cache(maxsize=32)(_text)
# The same text as `_text` gives for the usual values, in a tenth of its time.
_TEXT_OF: dict[type, Callable[[Any], str]] = {
    float: _float_text,
    int: _integer_text,
    str: _repeated_text,
    type(None): _repeated_text,
}


def _is_raw(values: Array) -> bool:
    return type(values) is np.ndarray and values.dtype.kind in _RAW_KINDS


def _column_text(values: Array) -> str:
    """A column of ASCII names, as most are, is a plain list. Any other is tagged."""
    if type(values) is np.ndarray and values.dtype.kind == "O":
        names = values.tolist()
        try:
            letters = "".join(names)
        except TypeError:
            letters = ""
        if letters and letters.isascii():
            return '["' + '","'.join(names) + '"]' if letters.isalnum() else dump_json(names)
    return _text(values)


def _description(frame: Frame, has_system: bool) -> bytes:
    def described(values: Array) -> object:
        return [values.dtype.str, values.shape] if _is_raw(values) else None

    blocks = {
        name: {
            "count": int(block.count),
            "columns": {column: described(values) for column, values in block.columns.items()},
            "labels": [block.shape, block.aligned_with, block.targets, block.units],
        }
        for name, block in frame.blocks.items()
    }
    box = frame.box
    parts = box and [described(part) for part in (box.vectors, box.origin, box.boundary)]
    return dump_json({"system": has_system, "blocks": blocks, "box": parts}).encode()


def _decode(entry: bytes, name: str, limits: Limits) -> Parts:
    """The frame, as a trajectory takes it. One that needs no `system` has an empty one."""
    second_line = entry.index(b"\n") + 1
    offset = entry.index(b"\n", second_line) + 1
    limits.check("metadata_bytes", offset, f"{name}: an entry")
    description = load_json(entry[:second_line], name, limits)
    step, time, meta, others = PLAIN.decode(load_json(entry[second_line:offset], name, limits))
    others.reverse()

    def built(described: Any) -> Array:
        nonlocal offset
        if described is None:
            other = others.pop()
            return other if isinstance(other, np.ndarray) else np.array(other, object)
        dtype, shape = plain_dtype(described[0]), described[1]
        values: Array = np.frombuffer(entry, dtype, math.prod(shape), offset)
        offset += values.nbytes
        return values.reshape(shape).copy()

    blocks = {}
    for block_name, block in description["blocks"].items():
        limits.check("rows", block["count"], f"{name}: {block_name}")
        shape, aligned_with, targets, units = block["labels"]
        blocks[block_name] = Block(
            {column: built(each) for column, each in block["columns"].items()},
            count=block["count"],
            shape=shape,
            targets=targets,
            aligned_with=aligned_with,
        )
        blocks[block_name].units = dict(units)
    box = description["box"] and Box(*map(built, description["box"]))
    frame = Frame(blocks, box=box, meta=meta, step=step, time=time)
    return Parts(None if description["system"] else Frame(), frame)
