"""Attaching the input files of a run, and noting in `method` what they state."""

from __future__ import annotations

import os
from collections.abc import Sequence

from molrec_bridge.errors import RecordNotFoundError
from molrec_bridge.formats.stated_methods import merged_methods, stated_method
from molrec_bridge.options import Options
from molrec_bridge.record.attachments import files_to_attach, put_attachments
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.commit.occupancy import is_occupied
from molrec_bridge.storage.stores.locations import Location, PathLike


def attach_files(writer: Writer, paths: Sequence[PathLike], replace: bool = False) -> None:
    """What `method` says already stays as it is."""
    put_attachments(writer, files_to_attach(paths), replace)
    stated = [stated_method(os.fspath(path)) for path in paths]
    if any(stated) and (method := merged_methods([writer.documents.get("method"), *stated])):
        writer.sections.put_document("method", method)


def attach_to_record(
    path: PathLike, paths: Sequence[PathLike], options: Options, replace: bool
) -> None:
    location = Location.of(path)
    if not location.remote and not is_occupied(location.address):
        raise RecordNotFoundError(f"{location.name}: no such record")
    with Writer(location, "a", options) as writer:
        attach_files(writer, paths, replace)
