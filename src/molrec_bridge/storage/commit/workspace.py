"""One writer's hold on a path: its lock, its staged sections, and their all-or-nothing swap."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from molrec_bridge.errors import StorageError
from molrec_bridge.model.tagged import dump_json
from molrec_bridge.storage import files, nodes
from molrec_bridge.storage.commit.ownership import Claim, readers_of
from molrec_bridge.storage.seals import Document
from molrec_bridge.storage.stores import zips
from molrec_bridge.storage.stores.locations import (
    Location,
    beside,
    check_writable,
    is_occupied,
    names_in,
)
from molrec_bridge.storage.stores.store import (
    JOURNAL,
    METADATA,
    NEXT,
    REMOVALS,
    STAGING,
    Changes,
    DirectoryStore,
    Store,
    join,
    read_removals,
)

if TYPE_CHECKING:
    from molrec_bridge.options import Options

_COPY_BYTES = 8 << 20
_SCRATCH_PREFIX = "__"


def scratch_key(section: str) -> str:
    """A name to build a section under. No real section can have it."""
    return _SCRATCH_PREFIX + section


class Workspace:
    """Sections are written in place, or staged out of readers' sight until `publish`."""

    def __init__(self, location: Location, mode: str, options: Options) -> None:
        self.name, self._root = location.name, location.address
        self._options = options
        self._limits, self.syncs = options.limits, options.sync
        # A zip cannot grow safely, so until its last commit it is a folder of the zip's name.
        self._ends_as_zip = location.name.lower().endswith(".zip")
        #: The metadata that this writer found changed, in any of its views.
        self.changes = Changes()
        self._staged: set[str] = set()
        self._removed: set[str] = set()
        # Where a replaced record stays while this process still reads it.
        self._previous = beside(self._root, "previous")
        self._moved_readers: list[DirectoryStore] = []
        self._acquire(location, mode)

    def _acquire(self, location: Location, mode: str) -> None:
        """Take the lock, and clear up after a writer that was killed."""
        check_writable(location, mode)
        self.claim = Claim(location, self._options.lock)
        self._exists = os.path.isdir(self._root)
        try:
            self.claim.note_record()
            check_writable(location, mode)
            _empty_trash(self._root)
            self._clear_scratch()
            self._discard(self._previous)
            if self._exists:
                self._finish_swap()
            if self.claim.follows_a_kill and mode == "a":
                files.remove_temporaries(self._root)
            #: Whether there is an earlier record that this writer continues.
            self.continues = mode == "a" and is_occupied(self._root)
            if self._exists and not self.continues:
                self._removed = names_in(self._root)
            if not self.continues:
                self._staged.add(METADATA)
                nodes.write_group(self._staging)
            self.claim.note_record()
        except BaseException:
            self.release()
            raise

    @property
    def _staging(self) -> str:
        return os.path.join(self._root, STAGING) if self._exists else beside(self._root, "partial")

    def _clear_scratch(self) -> None:
        self._discard(beside(self._root, "partial"))
        self._discard(beside(self._root, "packing"))
        if self._exists and self.claim.is_same_record():
            self._discard(os.path.join(self._root, STAGING))

    def is_public(self, key: str) -> bool:
        """Whether readers see `key` where it is written, so that each change must be atomic."""
        section = key.partition("/")[0]
        return self._exists and section not in self._staged and section not in self._removed

    def is_durable(self, key: str) -> bool:
        """Whether each change to `key` must reach the disk before the next is made."""
        return self.syncs and self.is_public(key)

    def path(self, key: str) -> str:
        return f"{self._root if self.is_public(key) else self._staging}/{key}"

    def view(self) -> Store:
        """The record as it will be once published."""
        if self._exists:
            if self._staged or self._removed:
                self._write_removals()
            store = DirectoryStore(self._root, self.name, self._limits, self._staging)
        else:
            store = DirectoryStore(self._staging, self.name, self._limits)
        store.changes = self.changes
        store.follows_links = self._options.follow_links
        return store

    def stage(self, section: str, is_folder: bool = True) -> str:
        """Start `section` afresh, and return the folder to write it in."""
        # The folder is made at once, so that from now on it hides the section that it replaces.
        path = self._vacate(section)
        if is_folder:
            os.makedirs(path)
        return path

    def _vacate(self, section: str) -> str:
        self._staged.add(section)
        os.makedirs(self._staging, exist_ok=True)
        self._discard(self.path(section))
        return self.path(section)

    @contextlib.contextmanager
    def building(self, section: str) -> Iterator[str]:
        """A key to build under. It becomes `section` only if all goes well."""
        scratch = scratch_key(section)
        self.stage(scratch)
        try:
            yield scratch
            self.rename(scratch, section)
        finally:
            self.drop(scratch)

    @property
    def is_building(self) -> bool:
        return any(section.startswith(_SCRATCH_PREFIX) for section in self._staged)

    def rename(self, scratch: str, section: str) -> None:
        """Stage what was built under `scratch` as `section`."""
        self._move(self.path(scratch), self._vacate(section))
        self.drop(scratch)

    def drop(self, scratch: str) -> None:
        """Forget what was built under `scratch`."""
        if scratch in self._staged:
            self._discard(self.path(scratch))
        self._staged.discard(scratch)
        self._removed.discard(scratch)

    def stage_copy(self, section: str) -> str:
        """The folder of a staged copy of `section`. Its files may be removed, but not changed."""
        current = self.path(section)
        if not os.path.isdir(current):
            return self.stage(section)
        if self.is_public(section):
            with self.building(section) as scratch:
                files.link_tree(current, self.path(scratch), self._options.follow_links)
        return self.path(section)

    @contextlib.contextmanager
    def adding(self, section: str, paths: Sequence[str]) -> Iterator[str]:
        """A folder to write in. Its `paths` then move into the public `section`, in that order."""
        scratch = scratch_key(section)
        folder = self.stage(scratch)
        try:
            yield folder
            self._sync(files.sync_tree, folder)
            for path in paths:
                target = self.path(f"{section}/{path}")
                self._discard(target)  # what a killed writer left
                self._move(f"{folder}/{path}", target)
                self.sync_parents(target)
        finally:
            self.drop(scratch)

    def keep(self, sections: Iterable[str]) -> None:
        """Spare these from the replacement of the whole record."""
        self._removed.difference_update(sections)

    def remove(self, section: str) -> None:
        self._vacate(section)
        self._staged.discard(section)
        self._removed.add(section)

    def put(self, key: str, data: bytes) -> None:
        path = self.path(key)
        is_durable = self.is_durable(key)
        is_new = is_durable and not os.path.exists(path)
        try:
            files.replace(path, data, is_durable)
        finally:
            self.claim.note_file(key)
        if is_new:
            self.sync_parents(path)

    def put_group(self, key: str, attributes: Document | None) -> None:
        self.put(join(key, METADATA), nodes.serialize(nodes.group_document(attributes)))

    def sync_parents(self, *paths: str) -> None:
        folders = set()
        for path in paths:
            while len(path := os.path.dirname(path)) >= len(self._root):
                folders.add(path)
        for folder in sorted(folders, reverse=True):
            self._sync(files.sync_directory, folder)

    def _sync(self, sync: Callable[[str], None], path: str) -> None:
        if self.syncs:
            sync(path)

    def copy_in(self, source: Store, key: str, target: str) -> None:
        """Copy one file byte for byte into a staged section."""
        blob, path = source.open(key), self.path(target)
        files.write(path, b"")
        with files.writing(path) as descriptor:
            for offset in range(0, blob.size() if blob else 0, _COPY_BYTES):
                assert blob is not None
                files.write_at(descriptor, offset, blob.read(offset, _COPY_BYTES))

    def _write_removals(self) -> None:
        names = dump_json(sorted(self._removed - self._staged))
        files.replace(os.path.join(self._staging, REMOVALS), names.encode(), durable=False)

    @property
    def has_staged(self) -> bool:
        return bool(self._staged or self._removed)

    def publish(self, is_last: bool) -> None:
        """Make every staged change visible at once.

        Unless that `is_last`, this process goes on reading a replaced record until `release`.
        """
        packs = is_last and self._ends_as_zip
        if not (self.has_staged or packs):
            return
        self.claim.check()
        readers = readers_of(self._root) if METADATA in self._staged and not is_last else []
        try:
            if self.has_staged and (self._exists or not packs):
                self._publish([each for each in readers if isinstance(each, DirectoryStore)])
            if packs:
                self._pack()
        finally:
            self.claim.note_record()
        self._sync(files.sync_directory, os.path.dirname(self._root))
        self._staged, self._removed = set(), set()

    def _pack(self) -> None:
        folder = self._root if self._exists else self._staging
        files.remove(os.path.join(folder, JOURNAL))  # its frames have just been committed
        packing = beside(self._root, "packing")
        zips.pack(folder, packing)
        self._sync(files.sync, packing)
        self._take_path(packing)
        self._exists = False

    def _take_path(self, new: str) -> None:
        """Put a file or a folder at the record's path. `release` removes what was there."""
        if os.path.lexists(self._root) and (os.path.isdir(new) or os.path.isdir(self._root)):
            # No rename puts a folder in the place of a file, or the reverse.
            if files.exchange(new, self._root):
                return
            self._discard(self._previous)
            self._move(self._root, self._previous)
        self._move(new, self._root)

    def _publish(self, readers: Sequence[DirectoryStore]) -> None:
        if self._exists:
            self._check_removable(self._staged | self._removed)
            self._write_removals()
            self._sync(files.sync_tree, self._staging)
            self._move(self._staging, os.path.join(self._root, NEXT))
            self._sync(files.sync_directory, self._root)
            self._finish_swap(readers)
        else:
            self._sync(files.sync_tree, self._staging)
            self._take_path(self._staging)
            self._exists = True

    def _check_removable(self, sections: set[str]) -> None:
        """A swap cannot be taken back, so whatever would stop it halfway is found first."""
        for section in sorted(sections):
            for folder, _, _ in os.walk(os.path.join(self._root, section)):
                if not os.access(folder, os.W_OK):
                    key = os.path.relpath(folder, self._root)
                    raise StorageError(f"{self.name}: cannot write it: {key} is write-protected")

    @property
    def is_swapping(self) -> bool:
        """Whether a committed replacement is only partly moved in, so that nothing is in place."""
        return os.path.isdir(os.path.join(self._root, NEXT))

    def _finish_swap(self, readers: Sequence[DirectoryStore] = ()) -> None:
        """Move a committed replacement into place. Any step of this can be repeated."""
        pending, trash = os.path.join(self._root, NEXT), os.path.join(self._root, STAGING)
        if not self.is_swapping:
            return
        arriving = names_in(pending) - {REMOVALS}
        os.makedirs(trash, exist_ok=True)
        for name in sorted(arriving | read_removals(pending, self.name, self._limits)):
            place = os.path.join(self._root, name)
            # Renaming is instant; the slow deleting waits until every section is in place.
            if os.path.lexists(place) and name not in (NEXT, STAGING):
                self._move(place, os.path.join(trash, name))
            if name in arriving:
                self._move(os.path.join(pending, name), place)
        self._sync(files.sync_directory, self._root)
        self._move(pending, os.path.join(trash, NEXT))
        if not readers:
            self._discard(trash)
            return
        self._discard(os.path.join(trash, NEXT))
        shutil.move(trash, self._previous)
        for store in readers:
            store.root = self._previous
        self._moved_readers += readers

    def _move(self, source: str, target: str) -> None:
        self._with_files_closed(lambda: os.replace(source, target))

    def _discard(self, path: str) -> None:
        self._with_files_closed(lambda: _discard(path, self._root))

    def _with_files_closed(self, change: Callable[[], None]) -> None:
        try:
            change()
        except PermissionError:
            # Windows moves and removes no open file, nor a folder that holds one.
            for reader in readers_of(self._root):
                if not isinstance(reader, DirectoryStore):
                    reader.close()
            change()

    def unstage(self) -> None:
        self._clear_scratch()
        self._staged, self._removed = set(), set()

    def release(self) -> None:
        """Drop whatever is not published, and the lock."""
        while self._moved_readers:
            self._moved_readers.pop().root = self._root
        try:
            with contextlib.suppress(OSError):
                if self.claim.is_alone():
                    self._clear_scratch()
                    self._discard(self._previous)
        finally:
            self.claim.release()


def _discard(path: str, root: str) -> None:
    """Remove part of the record at `root`, or else move it out of the way.

    NFS removes no folder in which a reader has a file open. A later writer empties the trash.
    """
    try:
        files.remove(path)
    except OSError:
        trash = beside(root, "trash")
        os.makedirs(trash, exist_ok=True)
        os.replace(path, os.path.join(trash, uuid.uuid4().hex))
        _empty_trash(root)


def _empty_trash(root: str) -> None:
    shutil.rmtree(beside(root, "trash"), ignore_errors=True)
