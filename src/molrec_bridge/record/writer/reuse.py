"""Appending call after call, as `ase.io.write(path, atoms, append=True)` does in a loop.

Opening every array again costs more than the append. So the closed writer is kept, without its
lock, and goes on at the next call if no file of the record has changed since.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from molrec_bridge.options import Options
from molrec_bridge.record.host import Host
from molrec_bridge.record.writer.writer import Writer
from molrec_bridge.storage.stores.locations import Location

_MOST_KEPT = 8
_kept: dict[tuple[Location, str], Writer] = {}


@contextlib.contextmanager
def writing(location: Location, mode: str, options: Options, host: Host) -> Iterator[Writer]:
    """A writer for one call, which changes the record all at once or not at all."""
    key = location, host.name
    writer = _kept.pop(key, None)
    if writer is None or mode != "a" or writer.options != options or not writer.reopen(host):
        writer = Writer(location, mode, options, host)
    with writer:
        yield writer
        if writer.continues:
            writer.prepare_to_reopen()
    if writer.continues:
        _kept[key] = writer
        for oldest in list(_kept)[:-_MOST_KEPT]:
            _kept.pop(oldest, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_kept.clear)
