"""The section `attachments`: original files, each an array of its bytes."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.validation import Validation
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.frames import arrays_in
from molrec_bridge.errors import (
    DamageError,
    FormatError,
    InputError,
    RecordExistsError,
    damaged,
    suggestion,
)
from molrec_bridge.record.access import Access
from molrec_bridge.record.sections import Section
from molrec_bridge.record.sections.observables import hide_idle_documents, replace_document
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.names import Folder
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.locations import PathLike
from molrec_bridge.storage.stores.store import METADATA, Store, is_safe_name

SECTION = "attachments"
_MARK = {"holds": "files"}
_DESCRIPTION = "the bytes of an original file"
_LONGEST_NAME = 255

Bytes = NDArray[np.uint8]


class AttachmentSection(Section):
    kind = "arrays"

    def recognizes(self, store: Store, name: str) -> bool:
        return holds_attachments(store)

    def read(self, access: Access, name: str) -> Attachments:
        return Attachments(access)

    def summarize(self, contents: Contents, name: str) -> Document:
        stored = read_attachments(contents.store)
        return {"files": {file: attachment.size for file, attachment in stored.items()}}

    def check(self, validation: Validation, name: str) -> None:
        for attachment in read_attachments(validation.store).values():
            with validation.trying():
                for _ in attachment.pieces():
                    pass

    def salvage(self, salvage: Salvage, name: str) -> None:
        super().salvage(salvage, name)
        store = salvage.store
        store.put_group(name, (store.attributes(name) or {}) | _MARK)
        hide_idle_documents(store, name)
        for folder, array in arrays_in(store, name).items():
            key = f"{name}/meta/{folder}"
            if store.node(key) is None:
                words = f"the original name of {array.key}, if it had another"
                replace_document(salvage, key, _document(folder, array.read()), words)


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
    attributes = store.attributes(SECTION)
    if attributes != {}:
        return (attributes or {}).get("holds") == _MARK["holds"]
    # Salvage gives a group that lost its metadata no attributes.
    documents = store.children(f"{SECTION}/meta", "group").values()
    return any(each["attributes"].get("description") == _DESCRIPTION for each in documents)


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


def _write(folder: str, name: str, content: Bytes) -> None:
    """Add a file to the section in `folder`."""
    if not os.path.exists(os.path.join(folder, METADATA)):
        nodes.write_group(folder, _MARK)
        nodes.write_group(os.path.join(folder, "meta"))
    stored = Folder(os.listdir(folder)).claim(name)
    nodes.write_array(os.path.join(folder, stored), content)
    nodes.write_group(os.path.join(folder, "meta", stored), _document(name, content))


def _document(name: str, content: Bytes) -> Document:
    return {
        "kind": "vector",
        "description": _DESCRIPTION,
        "time_dependent": False,
        "name": name,
        "sha256": _digest(content),
    }


def _digest(content: Bytes) -> str:
    return hashlib.sha256(content.data).hexdigest()


def _remove(folder: str, attachment: Attachment) -> None:
    files.remove(os.path.join(folder, attachment.stored_name))
    files.remove(os.path.join(folder, "meta", attachment.stored_name))


def files_to_attach(paths: Iterable[PathLike], record: str | None = None) -> dict[str, Path]:
    """Each file by its name. In a folder that is the path from the folder's own name down."""
    found: dict[str, Path] = {}
    for given in map(Path, paths):
        for name, path in _files_in(given, record) if given.is_dir() else [(given.name, given)]:
            if not path.is_file():
                reason = "it is not a file" if path.exists() else "no such file"
                raise InputError(f"cannot attach {path}: {reason}")
            other = found.setdefault(name, path)
            if not other.samefile(path):
                raise InputError(f"cannot attach both {other} and {path}: they have the same name")
    return found


def _files_in(folder: Path, record: str | None) -> list[tuple[str, Path]]:
    """Not the record itself, nor hidden files, which are seldom meant to be handed on."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot attach {error.filename}: {error.strerror}")

    # The name of the working folder may say more than the user meant to share.
    top = Path(folder.name if folder.name != ".." else "")
    itself, found = record and os.path.realpath(record), []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        for entries in (folders, names):
            entries[:] = [
                name
                for name in sorted(entries)
                if not name.startswith(".") and os.path.realpath(Path(parent, name)) != itself
            ]
        found += [Path(parent, name) for name in names]
    if not found:
        raise InputError(f"cannot attach {folder}: it has no files")
    return [((top / path.relative_to(folder)).as_posix(), path) for path in found]


def _bytes_of(content: Bytes | Path) -> Bytes:
    """A file is mapped, so that a large one takes no memory."""
    if not isinstance(content, Path):
        return content
    with files.reporting(str(content), "read it"):
        return np.memmap(content, mode="r") if content.stat().st_size else np.empty(0, np.uint8)


def _is_extractable(name: object) -> bool:
    """Whether it is a path that stays inside a folder, and that file systems take."""
    return isinstance(name, str) and all(
        is_safe_name(part) and len(part.encode()) <= _LONGEST_NAME for part in name.split("/")
    )


def put_attachments(writer: Writer, contents: Mapping[str, Bytes | Path], replace: bool) -> None:
    """Without `replace`, another file by the same name is an error, and the same one is spared."""
    if not contents:
        return
    store = writer.contents().store
    if SECTION in writer.sections.names() and not holds_attachments(store):
        raise InputError(f"{store.name} has a section {SECTION!r} that holds something else")
    stored, new = read_attachments(store), {}
    for name, content in contents.items():
        if not _is_extractable(name):
            raise InputError(
                f"{name!r:.80} cannot name an attachment: it is not a plain file name of at most "
                f"{_LONGEST_NAME} bytes, or a path of such names"
            )
        if name in stored and stored[name].sha256 == _digest(_bytes_of(content)):
            continue
        if name in stored and not replace:
            raise InputError(
                f"{store.name} has another file called {name}; rename this one, "
                "or replace that one with: mrec attach --force"
            )
        new[name] = content
    names = {*stored, *new}
    if both := names & {str(up) for name in names for up in PurePosixPath(name).parents}:
        raise InputError(f"{min(both)} cannot be both an attached file and a folder of them")
    if new:
        with writer.sections.editing(SECTION) as folder:
            for name, content in new.items():
                if name in stored:
                    _remove(folder, stored[name])
                _write(folder, name, _bytes_of(content))


def copy_attachment(writer: Writer, name: str, attachment: Attachment) -> None:
    """Add another record's attachment by way of a mapped file, so that it takes no memory."""
    beside = os.path.dirname(writer.location.address)
    with (
        files.reporting(writer.location.name, "write it"),
        tempfile.TemporaryFile(dir=beside) as spool,
    ):
        spool.writelines(attachment.pieces())
        spool.flush()
        content = np.memmap(spool, mode="r") if attachment.size else np.empty(0, np.uint8)
        put_attachments(writer, {name: content}, replace=False)


class Attachments(MutableMapping[str, bytes]):
    """The original files of a record: the bytes of each by its name, read when asked for.

    A record that is open for writing saves what is put in here.
    """

    def __init__(self, access: Access) -> None:
        self._access = access

    def _stored(self) -> dict[str, Attachment]:
        return read_attachments(self._access.contents().store)

    def _named(self, name: str, stored: Mapping[str, Attachment]) -> Attachment:
        if name not in stored:
            record = self._access.location.name
            raise KeyError(f"{record} has no attachment {name!r}; {suggestion(name, stored)}")
        return stored[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored())

    def __len__(self) -> int:
        return len(self._stored())

    def __contains__(self, name: object) -> bool:
        return name in self._stored()

    def __getitem__(self, name: str) -> bytes:
        attachment = self._named(name, self._stored())
        what = f"{self._access.location.name}: the attachment {name}"
        self._access.options.limits.check("frame_bytes", attachment.size, what)
        return b"".join(attachment.pieces())

    def __setitem__(self, name: str, content: bytes) -> None:
        if not isinstance(content, bytes | bytearray):
            raise InputError(f"an attachment is bytes, not {type(content).__name__}")
        put_attachments(self._access.writer(), {name: np.frombuffer(content, np.uint8)}, True)

    def __delitem__(self, name: str) -> None:
        writer = self._access.writer()
        attachment = self._named(name, self._stored())
        with writer.sections.editing(SECTION) as folder:
            _remove(folder, attachment)

    def __repr__(self) -> str:
        return f"<Attachments {list(self)}>"

    def extract(
        self, folder: PathLike, names: Iterable[str] | None = None, *, force: bool = False
    ) -> list[Path]:
        """Write attachments out as files, none of which appears unless it is whole.

        Parameters
        ----------
        folder : path
            Where they go. It is made if need be.
        names : list of str, optional
            By default, all.
        force : bool
            Replace files that are there.

        Returns
        -------
        list of Path
        """
        stored, record = self._stored(), self._access.location.name
        if names is None:
            names = stored
        elif isinstance(names, str):
            names = [names]
        try:
            chosen = {name: self._named(name, stored) for name in names}
        except KeyError as error:
            raise InputError(*error.args) from None
        for name in chosen:
            if not (_is_extractable(name) and _stays_in(Path(folder), name)):
                raise FormatError(
                    f"{record}: the attachment {name!r:.80} would reach outside {folder}, "
                    "or its name is too long"
                )
            _check_vacant(Path(folder, name), force)
        with files.reporting(str(folder), "write in it"):
            for name, attachment in chosen.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                _write_out(attachment, Path(folder, name), force)
        return [Path(folder, name) for name in chosen]


def _stays_in(folder: Path, name: str) -> bool:
    """Whether no link among the folders that are there already leads the file elsewhere."""
    return (folder / name).parent.resolve().is_relative_to(folder.resolve())


def _check_vacant(path: Path, force: bool) -> None:
    if os.path.lexists(path) and not force:
        raise RecordExistsError(f"{path} exists; replace it with --force")


def _write_out(attachment: Attachment, path: Path, force: bool) -> None:
    """By renaming, which replaces a link at `path` and never writes through it."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as stream:
            stream.writelines(attachment.pieces())
        _check_vacant(path, force)  # again, for names that this file system does not tell apart
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
