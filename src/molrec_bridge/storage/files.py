"""The few file operations that all writing is built from."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterator

from molrec_bridge.errors import MolRecError, StorageError
from molrec_bridge.storage.parallel import SYNCING_THREADS, map_in_threads

_NFS_NAME = re.compile(r"\.nfs[0-9a-fA-F.]+")
BINARY = getattr(os, "O_BINARY", 0)
TEMPORARY_SUFFIX = ".mrec-tmp"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
_renameat2 = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None

#: A device and an inode.
Identity = tuple[int, int]


def identity(path: str) -> Identity | None:
    """What tells the file or folder at `path` from one that takes its place."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def is_leftover(name: str) -> bool:
    """Whether a file is half-written, or is what NFS keeps of one that was removed while open."""
    return name.endswith(TEMPORARY_SUFFIX) or _NFS_NAME.fullmatch(name) is not None


@contextlib.contextmanager
def reporting(name: str, doing: str) -> Iterator[None]:
    """Turn the system's errors into ours, naming the record."""
    try:
        yield
    except MolRecError:
        raise
    except OSError as error:
        raise StorageError(f"{name}: cannot {doing}: {error.strerror or error}") from error


@contextlib.contextmanager
def writing(path: str, flags: int = 0) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDWR | BINARY | flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def write_at(descriptor: int, offset: int, *pieces: bytes) -> None:
    os.lseek(descriptor, offset, os.SEEK_SET)
    for piece in pieces:
        write_all(descriptor, piece)


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]


def _create(path: str) -> int:
    """Open a new file. One that is in the way is not emptied, as a copy may share its bytes."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
    except FileExistsError:
        os.unlink(path)
    return os.open(path, flags, 0o666)


def write(path: str, data: bytes, durable: bool = False) -> None:
    """Write a file that no reader is looking at yet."""
    descriptor = _create(path)
    try:
        write_all(descriptor, data)
        if durable:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: str, durable: bool = True) -> Iterator[str]:
    """A file to write that then takes the place of `path`.

    Where that is to be `durable`, the caller syncs the file and then the folder.
    """
    temporary = path + TEMPORARY_SUFFIX
    try:
        yield temporary
        if not durable and exchange(temporary, path):
            os.unlink(temporary)
        else:
            os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def replace(path: str, data: bytes, durable: bool = True) -> None:
    """Write a file so that readers, and whoever comes after a crash, see all of it or none."""
    with replacing(path, durable) as temporary:
        write(temporary, data, durable)
    if durable:
        sync_directory(os.path.dirname(path))


def sync(path: str) -> None:
    with writing(path) as descriptor:
        os.fsync(descriptor)


def sync_directory(path: str) -> None:
    # Windows cannot open a directory, and some network file systems cannot sync one.
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_tree(path: str) -> None:
    folders, contents = [], []
    for folder, _, names in os.walk(path):
        folders.append(folder)
        contents += [os.path.join(folder, name) for name in names if not is_leftover(name)]
    map_in_threads(sync, [file for file in contents if not os.path.islink(file)], SYNCING_THREADS)
    map_in_threads(sync_directory, folders, SYNCING_THREADS)


def stamps_under(path: str, most: int) -> dict[str, tuple[int, int, int]] | None:
    """The inode, size and time of change of each file in a tree; None if it has over `most`."""
    stamps, folders = {}, [path]
    while folders:
        with os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                    continue
                status = entry.stat(follow_symlinks=False)
                changed = max(status.st_mtime_ns, status.st_ctime_ns)
                stamps[entry.path] = status.st_ino, status.st_size, changed
                if len(stamps) > most:
                    return None
    return stamps


def link_tree(source: str, target: str, follows_links: bool) -> None:
    """Copy a tree, sharing the bytes of its files where the file system can.

    With `follows_links`, a link to a file becomes a copy: a relative one would break as it moves.
    """
    os.makedirs(target, exist_ok=True)
    for name in os.listdir(source):
        file, copy = os.path.join(source, name), os.path.join(target, name)
        if is_leftover(name):
            continue
        if os.path.islink(file):
            shutil.copyfile(file, copy, follow_symlinks=follows_links and os.path.isfile(file))
        elif os.path.isdir(file):
            link_tree(file, copy, follows_links)
        else:
            try:
                os.link(file, copy)
            except OSError:
                shutil.copyfile(file, copy)


def remove(path: str) -> None:
    """Remove a file or a tree if it is there. A link goes, and what it points to stays."""
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def remove_temporaries(path: str) -> None:
    """Remove what a `replace` that was killed left anywhere under `path`."""
    for folder, _, names in os.walk(path):
        for name in (name for name in names if name.endswith(TEMPORARY_SUFFIX)):
            os.unlink(os.path.join(folder, name))


def exchange(first: str, second: str) -> bool:
    """Swap two names in one step. False, with nothing changed, if that cannot be done.

    When a file is renamed over another, ext4 sends it to the disk at once, asked or not. Swapping
    the two and removing the old one looks the same to readers, and takes a quarter of the time.
    """
    if _renameat2 is None:
        return False
    status: int = _renameat2(
        _AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE
    )
    return status == 0
