"""From what a user calls a record to the store that holds it."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, NamedTuple

from molrec_bridge.errors import FormatError, InputError, RecordExistsError, RecordNotFoundError
from molrec_bridge.storage import files
from molrec_bridge.storage.stores.blobs import ClosableBlob, FileBlob
from molrec_bridge.storage.stores.remote import open_remote
from molrec_bridge.storage.stores.store import METADATA, NEXT, STAGING, DirectoryStore, Store
from molrec_bridge.storage.stores.zips import ZipStore

if TYPE_CHECKING:
    from molrec_bridge.options import Options

PathLike = str | os.PathLike[str]

# fsspec chains protocols, as in simplecache::s3://bucket/run.mrec.
_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")


class Location(NamedTuple):
    """`address` finds the record from any process; `name` is safe to print."""

    address: str
    name: str
    remote: bool

    @classmethod
    def of(cls, path: PathLike | Location) -> Location:
        if isinstance(path, Location):
            return path
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise InputError(f"a record is given by its path or URL, not by {path!r}")
        text = os.fsdecode(path)
        if _URL.match(text):
            return cls(text, re.sub(r"(?<=://)[^/]*@|[?#].*", "", text).rstrip("/"), True)
        return cls(os.path.realpath(text), text.rstrip("/" + os.sep) or text, False)

    @property
    def is_zip(self) -> bool:
        return self.name.lower().endswith(".zip") and not os.path.isdir(self.address)

    @property
    def is_branded(self) -> bool:
        return self.name.lower().endswith((".mrec", ".mrec.zip"))


def looks_like_record(thing: object) -> bool:
    """Whether `thing` is a path with a record's suffix. Never raises."""
    try:
        return isinstance(thing, str | os.PathLike) and Location.of(thing).is_branded
    except (ValueError, TypeError):
        return False


def describe_plain_file(location: Location) -> str | None:
    """Why the file at the location is no record, or None if it is a zip."""
    start = FileBlob(location.address).read(0, 8)
    if start == b"- of Ulm":
        return (
            f"{location.name} is an ASE .traj file under another name, which is what "
            "trajectory='...' writes when given a string. Read it with format='traj', and "
            "pass trajectory=molrec_bridge.ase.Trajectory(path, 'w') to write a record"
        )
    if start.startswith(b"PK"):
        return None
    return f"{location.name} is not a MolRec record: it is a file, and not a zip"


def open_store(location: Location, options: Options) -> Store:
    limits = options.limits
    if location.remote:
        return open_remote(location.address, location.name, limits, options.storage_options or {})
    with files.reporting(location.name, "read it"):
        if os.path.isdir(location.address):
            store = DirectoryStore(location.address, location.name, limits)
            store.follows_links = options.follow_links
            return store
        if not os.path.exists(location.address):
            raise RecordNotFoundError(f"{location.name}: no such record")
        if reason := describe_plain_file(location):
            raise FormatError(reason)
        return ZipStore(ClosableBlob(location.address, location.name), location.name, limits)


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
