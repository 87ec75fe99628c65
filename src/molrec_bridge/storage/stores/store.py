"""Read access to the files of a record and to its Zarr metadata, and the store of a folder."""

from __future__ import annotations

import abc
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from molrec_bridge.errors import ChangeWarning, DamageError, FormatError, warn
from molrec_bridge.limits import Limits
from molrec_bridge.model.tagged import load_json
from molrec_bridge.storage import files, seals
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.blobs import Blob, FileBlob

METADATA = "zarr.json"
#: The field in which zarr-python keeps a copy of the metadata of all nodes below a group.
CONSOLIDATED = "consolidated_metadata"

#: A replacement is built in STAGING, committed by renaming that to NEXT, and then moved in.
STAGING, NEXT, REMOVALS = "__staging", "__next", "__removals.json"
#: The frames since the last commit, while a writer runs and after it was killed.
JOURNAL = "__journal"

_KNOWN_FIELDS = {
    *("zarr_format", "node_type", "attributes", "storage_transformers", CONSOLIDATED),
    *seals.ARRAY_FIELDS,
}


class Stamp(NamedTuple):
    inode: int
    modified: int


def join(*parts: str) -> str:
    return "/".join(part for part in parts if part)


def is_chunk_name(name: str) -> bool:
    """Whether a file in the folder of an array is named as a chunk is."""
    return re.fullmatch(r"c|(c\.)?\d+(\.\d+)*", name) is not None


def is_metadata(key: str) -> bool:
    return key.rpartition("/")[2] == METADATA


def is_safe_name(name: object) -> bool:
    """Whether a name from a record stays inside the folder it is looked up in."""
    return (
        isinstance(name, str)
        and name not in ("", ".", "..")
        and not set(name) & set("/\\\0")
        and not os.path.splitdrive(name)[0]
        and name.encode(errors="replace").decode() == name
    )


def parse_node(data: bytes, what: str, limits: Limits) -> Document:
    """Metadata with its checksum still in it, and always with an `attributes` object."""
    try:
        document = load_json(data, what, limits)
    except FormatError as error:
        raise DamageError(str(error)) from None
    if isinstance(document, dict) and document.get("attributes") is None:
        document["attributes"] = {}
    if not (
        isinstance(document, dict)
        and document.get("zarr_format") == 3
        and document.get("node_type") in ("group", "array")
        and isinstance(document["attributes"], dict)
    ):
        raise DamageError(f"{what} is not Zarr v3 metadata")
    for name in document.keys() - _KNOWN_FIELDS:
        field = document[name]
        if not isinstance(field, dict) or field.get("must_understand") is not False:
            raise DamageError(
                f"{what} has the unknown field {name!r:.60}, which lacks must_understand: false; "
                "it is damaged, or needs an extension of Zarr"
            )
    return document


class Changes:
    """The metadata files that are not as we wrote them, and the nodes that are gone."""

    def __init__(self, warns: bool = True) -> None:
        self.files: set[str] = set()
        self.warns = warns

    def add(self, record: str, file: str) -> None:
        is_new = file not in self.files
        self.files.add(file)
        if is_new and self.warns:
            warn(f"{record}: {self.describe(file)}", ChangeWarning)

    @staticmethod
    def describe(file: str) -> str:
        if not is_metadata(file):
            return (
                f"{file} is missing: a copy was interrupted, or another tool deleted it; "
                "mrec convert accepts the record without it"
            )
        return (
            f"{file} has changed since molrec-bridge wrote it, by an edit or by damage; "
            "mrec convert accepts it as it is, and mrec convert --salvage does not"
        )


class Store(abc.ABC):
    """Files by key. `name` is what messages call the record, and never holds credentials."""

    def __init__(self, name: str, limits: Limits) -> None:
        self.name, self.limits = name, limits
        self.changes = Changes()

    @abc.abstractmethod
    def open(self, key: str) -> Blob | None:
        """The file, or None if there is none."""

    @abc.abstractmethod
    def listing(self, key: str) -> tuple[list[str], list[str]]:
        """The folders and the files directly under `key`."""

    def close(self) -> None:  # noqa: B027
        """Let go of any open file. Reading opens it again."""

    def watch(self, key: str, identity: Callable[[Document | None], object]) -> Callable[[], bool]:
        """A cheap test of whether the node at `key` still has the identity that it has now."""
        return lambda: True

    def stamp(self, key: str) -> Stamp | None:
        """Something that changes when the file or folder at `key` is replaced, if known."""
        return None

    def walk(self, key: str = "") -> Iterator[str]:
        folders, names = self.listing(key)
        yield from (join(key, name) for name in names)
        for folder in folders:
            yield from self.walk(join(key, folder))

    def file_size(self, key: str) -> int:
        blob = self.open(key)
        return blob.size() if blob else 0

    def metadata_bytes(self, key: str) -> bytes | None:
        with files.reporting(self.name, f"read {key}"):
            blob = self.open(key)
            if blob is None:
                return None
            self.limits.check("metadata_bytes", blob.size(), f"{self.name}: {key}")
            return blob.read(0, blob.size())

    def node(self, key: str) -> Document | None:
        """The metadata of the group or array at `key`, checked and without its checksum."""
        path = join(key, METADATA)
        data = self.metadata_bytes(path)
        if data is None:
            return None
        document = parse_node(data, f"{self.name}: {path}", self.limits)
        if not seals.is_unchanged(document, seals.take_seal(document)):
            self.changes.add(self.name, path)
        return document

    def attributes(self, key: str) -> Document | None:
        document = self.node(key)
        return None if document is None else document["attributes"]

    def children(self, key: str, kind: str) -> dict[str, Document]:
        """The arrays or groups directly under `key`. Other files and folders are not nodes."""
        found = {}
        for name in self.listing(key)[0]:
            path = join(key, name)
            document = self.node(path)
            if document is None and self._was_node(path):
                raise DamageError(f"{self.name}: {path} is damaged (its {METADATA} is missing)")
            if document is not None and document["node_type"] == kind:
                found[name] = document
        return found

    def _was_node(self, key: str) -> bool:
        folders, names = self.listing(key)
        if "c" in folders or any(map(is_chunk_name, names)):
            return True
        return any(self.open(join(key, name, METADATA)) for name in folders)


def check_keys(keys: Iterable[str], record_name: str) -> None:
    for key in keys:
        if not all(map(is_safe_name, key.split("/"))):
            raise FormatError(f"{record_name}: the entry {key!r} would reach outside the record")


class FileTree:
    def __init__(self, keys: Iterable[str], record_name: str, limits: Limits) -> None:
        self._folders: dict[str, set[str]] = defaultdict(set)
        self._files: dict[str, set[str]] = defaultdict(set)
        for key in keys:
            *folders, file = key.split("/")
            depth = len(folders) + 1
            limits.check("metadata_depth", depth, f"{record_name}: the depth of an entry")
            self._files["/".join(folders)].add(file)
            for level, folder in enumerate(folders):
                self._folders["/".join(folders[:level])].add(folder)

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        """The folders and the files directly under `key`."""
        return sorted(self._folders.get(key, ())), sorted(self._files.get(key, ()))


class DirectoryStore(Store):
    """A local directory, seen through a pending replacement if it has one."""

    def __init__(self, root: str, name: str, limits: Limits, overlay: str | None = None) -> None:
        super().__init__(name, limits)
        self.root = root
        #: Whether a file may be a link to one outside the record.
        self.follows_links = False
        self._own_overlay = overlay
        self._overlaid = os.path.isdir(self._overlay)

    @property
    def _overlay(self) -> str:
        return self._own_overlay or f"{self.root}/{NEXT}"

    def _hidden(self) -> set[str]:
        return read_removals(self._overlay, self.name, self.limits) if self._overlaid else set()

    def _paths(self, key: str) -> list[str]:
        """Where to look, in order: a section may be moved out of the overlay at any moment."""
        plain = f"{self.root}/{key}"
        if self._overlaid and key:
            section = key.partition("/")[0]
            if os.path.lexists(f"{self._overlay}/{section}"):
                return [f"{self._overlay}/{key}", f"{self._overlay}/{section}", plain]
            if section in self._hidden():
                return []
        return [plain]

    def _find(self, key: str, action: Callable[[str], Any]) -> Any:
        paths = self._paths(key)
        if not paths:
            return None
        try:
            return action(paths[0])
        except (FileNotFoundError, NotADirectoryError):
            moved = len(paths) > 1 and not os.path.lexists(paths[1])
            return self._find(key, action) if moved else None

    def open(self, key: str) -> Blob | None:
        blob: Blob | None = self._find(key, FileBlob)
        return blob

    def listing(self, key: str) -> tuple[list[str], list[str]]:
        with files.reporting(self.name, f"list {key or 'its sections'}"):
            entries = self._find(key, _scan) or {}
            if not key:
                if self._overlaid:
                    hidden = self._hidden()
                    entries = {name: entries[name] for name in entries.keys() - hidden}
                    entries |= _scan(self._overlay) if os.path.isdir(self._overlay) else {}
                for name in (STAGING, NEXT, REMOVALS, JOURNAL):
                    entries.pop(name, None)
            for name in [name for name, folder in entries.items() if folder is None]:
                self._check_link(join(key, name))
        names = sorted(name for name in entries if not files.is_leftover(name))
        return [n for n in names if entries[n]], [n for n in names if not entries[n]]

    def _check_link(self, key: str) -> None:
        path = f"{self.root}/{key}"
        if _is_inside(path, self.root):
            return
        problem = f"{self.name}: {key} links outside the record"
        if os.path.isdir(path):
            raise FormatError(f"{problem}, to a folder")
        if not self.follows_links:
            raise FormatError(
                f"{problem}; if its files are in a cache that you trust, as with Hugging Face "
                "or git-annex, pass follow_links=True (--follow-links)"
            )
        if not os.path.isfile(path):
            raise FormatError(f"{problem}, to a file that is not there; fetch it first")

    def stamp(self, key: str) -> Stamp | None:
        # A replacement counts from its commit, though its sections are moved in one by one.
        self._overlaid = os.path.isdir(self._overlay)
        try:
            status = self._find(key, os.stat)
        except OSError:  # reading it says why
            return None
        return None if status is None else Stamp(status.st_ino, status.st_mtime_ns)

    def watch(self, key: str, identity: Callable[[Document | None], object]) -> Callable[[], bool]:
        def stamp() -> object:
            status = self._find(join(key, METADATA), os.stat)
            return status and (status.st_ino, status.st_ctime_ns)

        seen = stamp()
        original = identity(self.node(key))

        def unchanged() -> bool:
            nonlocal seen
            now = stamp()
            if now != seen:
                if identity(self.node(key)) != original:
                    return False
                seen = now
            return True

        return unchanged


def _scan(path: str) -> dict[str, bool | None]:
    """For each entry: True if a folder, False if a file, None if a link."""
    with os.scandir(path) as entries:
        return {entry.name: None if entry.is_symlink() else entry.is_dir() for entry in entries}


def _is_inside(path: str, root: str) -> bool:
    return os.path.realpath(path).startswith(os.path.realpath(root) + os.sep)


def read_removals(overlay: str, name: str, limits: Limits) -> set[str]:
    """The top-level names that a pending replacement removes."""
    try:
        blob = FileBlob(os.path.join(overlay, REMOVALS))
    except FileNotFoundError:
        return set()
    limits.check("metadata_bytes", blob.size(), f"{name}: {REMOVALS}")
    names = load_json(blob.read(0, blob.size()), f"{name}: {REMOVALS}", limits)
    if not isinstance(names, list) or not all(map(is_safe_name, names)):
        raise DamageError(f"{name}: {REMOVALS} is not a list of section names")
    return set(names)
