"""A record in a local folder."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from molrec_bridge.errors import DamageError, FormatError
from molrec_bridge.limits import Limits
from molrec_bridge.model.tagged import load_json
from molrec_bridge.storage import files
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores.blobs import Blob, FileBlob
from molrec_bridge.storage.stores.store import (
    JOURNAL,
    METADATA,
    NEXT,
    REMOVALS,
    STAGING,
    Stamp,
    Store,
    is_safe_name,
    join,
)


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
