"""Folders made from a flat list of file names, as a zip or an object store gives one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from molrec_bridge.errors import FormatError
from molrec_bridge.limits import Limits
from molrec_bridge.storage.stores.store import is_safe_name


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
