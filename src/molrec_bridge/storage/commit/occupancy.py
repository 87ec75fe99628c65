"""What is at the path of a record, and the hidden files beside it."""

from __future__ import annotations

import os
import shutil
import uuid

from molrec_bridge.errors import InputError, RecordExistsError
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.locations import Location, describe_plain_file
from molrec_bridge.storage.stores.store import METADATA, NEXT, STAGING


def beside(path: str, suffix: str) -> str:
    """A hidden name in the folder that holds `path`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{suffix}")


def is_record_directory(path: str) -> bool:
    def has(*parts: str) -> bool:
        return any(os.path.isfile(os.path.join(path, at, *parts)) for at in ("", NEXT))

    return has(METADATA) and has("meta", METADATA)


def names_in(folder: str) -> set[str]:
    return {name for name in os.listdir(folder) if not files.is_leftover(name)}


def is_occupied(path: str) -> bool:
    """Whether replacing `path` would lose anything."""
    if os.path.isdir(path):
        return bool(names_in(path) - {STAGING})
    return os.path.exists(path) and os.path.getsize(path) > 0


def check_writable(location: Location, mode: str) -> None:
    """Refuse a path that cannot be opened in this mode."""
    name, root = location.name, location.address
    if location.remote:
        raise InputError(f"{name}: remote records are read-only; write locally, then upload")
    if not os.path.isdir(os.path.dirname(root)):
        raise InputError(f"{name}: the folder that should hold it does not exist")
    if not is_occupied(root):
        return
    if mode == "x":
        raise RecordExistsError(f"{name} exists already")
    if os.path.isdir(root):
        if not is_record_directory(root):
            raise RecordExistsError(
                f"{name} is a directory that is not a MolRec record, and is never replaced"
            )
    elif reason := describe_plain_file(location):
        raise RecordExistsError(f"{reason}. It is left as it is")
    elif mode == "a" or not location.is_zip:
        unpacked = name[:-4] if location.is_zip else "unpacked.mrec"
        raise InputError(
            f"{name} is a zip, which cannot be changed; "
            f"unpack it with: mrec convert {name} {unpacked}"
        )


def discard(path: str, root: str) -> None:
    """Remove part of the record at `root`, or else move it out of the way.

    NFS removes no folder in which a reader has a file open. A later writer empties the trash.
    """
    try:
        files.remove(path)
    except OSError:
        trash = beside(root, "trash")
        os.makedirs(trash, exist_ok=True)
        os.replace(path, os.path.join(trash, uuid.uuid4().hex))
        empty_trash(root)


def empty_trash(root: str) -> None:
    shutil.rmtree(beside(root, "trash"), ignore_errors=True)
