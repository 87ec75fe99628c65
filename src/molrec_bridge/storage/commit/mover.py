"""Moving the parts of a record into and out of place, though readers may have files open."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Sequence

from molrec_bridge.errors import StorageError
from molrec_bridge.limits import Limits
from molrec_bridge.storage import files
from molrec_bridge.storage.commit.occupancy import beside, discard, names_in
from molrec_bridge.storage.stores.directory import DirectoryStore, read_removals
from molrec_bridge.storage.stores.locations import Location
from molrec_bridge.storage.stores.store import NEXT, REMOVALS, STAGING


class Mover:
    """The part of `Workspace` that renames and removes."""

    def __init__(
        self, location: Location, limits: Limits, syncs: bool, close_files: Callable[[], None]
    ) -> None:
        self._name, self._root = location.name, location.address
        self._limits, self._syncs, self._close_files = limits, syncs, close_files
        #: Where a replaced record stays while this process still reads it.
        self.previous = beside(self._root, "previous")
        self._moved_readers: list[DirectoryStore] = []

    def discard(self, path: str) -> None:
        self._with_files_closed(lambda: discard(path, self._root))

    def move(self, source: str, target: str) -> None:
        self._with_files_closed(lambda: os.replace(source, target))

    def _with_files_closed(self, change: Callable[[], None]) -> None:
        try:
            change()
        except PermissionError:
            # Windows moves and removes no open file, nor a folder that holds one.
            self._close_files()
            change()

    def check_removable(self, sections: set[str]) -> None:
        """A swap cannot be taken back, so whatever would stop it halfway is found first."""
        for section in sorted(sections):
            for folder, _, _ in os.walk(os.path.join(self._root, section)):
                if not os.access(folder, os.W_OK):
                    key = os.path.relpath(folder, self._root)
                    raise StorageError(f"{self._name}: cannot write it: {key} is write-protected")

    @property
    def is_swapping(self) -> bool:
        """Whether a committed replacement is only partly moved in, so that nothing is in place."""
        return os.path.isdir(os.path.join(self._root, NEXT))

    def finish_swap(self, readers: Sequence[DirectoryStore] = ()) -> None:
        """Move a committed replacement into place. Any step of this can be repeated."""
        pending, trash = os.path.join(self._root, NEXT), os.path.join(self._root, STAGING)
        if not self.is_swapping:
            return
        arriving = names_in(pending) - {REMOVALS}
        os.makedirs(trash, exist_ok=True)
        for name in sorted(arriving | read_removals(pending, self._name, self._limits)):
            place = os.path.join(self._root, name)
            # Renaming is instant; the slow deleting waits until every section is in place.
            if os.path.lexists(place) and name not in (NEXT, STAGING):
                self.move(place, os.path.join(trash, name))
            if name in arriving:
                self.move(os.path.join(pending, name), place)
        if self._syncs:
            files.sync_directory(self._root)
        self.move(pending, os.path.join(trash, NEXT))
        if not readers:
            self.discard(trash)
            return
        self.discard(os.path.join(trash, NEXT))
        shutil.move(trash, self.previous)
        for store in readers:
            store.root = self.previous
        self._moved_readers += readers

    def return_readers(self) -> None:
        """Point the readers of the replaced record at its path again."""
        while self._moved_readers:
            self._moved_readers.pop().root = self._root
