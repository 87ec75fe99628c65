"""Checking a whole record: structure, conventions, references and every checksum."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from molrec_bridge.codec.contents import Contents
from molrec_bridge.options import Options
from molrec_bridge.record.reader import store_to_read
from molrec_bridge.record.validation.chunks import ChunkCheck
from molrec_bridge.record.validation.findings import Findings
from molrec_bridge.record.validation.sections import SectionCheck
from molrec_bridge.storage.stores.locations import Location, PathLike
from molrec_bridge.storage.stores.store import Changes


@dataclass
class Report:
    """What `validate` found.

    Attributes
    ----------
    errors : list of str
        What makes data unreadable or wrong.
    departures : list of str
        What strays from the conventions, and each metadata file that has changed since this
        package wrote it.
    """

    errors: list[str] = field(default_factory=list)
    departures: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there are no errors."""
        return not self.errors


def validate(path: PathLike, **options: Any) -> Report:
    """Read all of a record, and list every problem found.

    Parameters
    ----------
    path : str or path-like
        A folder, a zip or a URL.
    **options
        The read options, such as `limits`.

    Returns
    -------
    Report
    """
    location, settings = Location.of(path), Options.of(options)
    findings = Findings(location.name)
    with findings.noting():
        store = store_to_read(location, settings)
        store.changes = Changes(warns=False)
        chunks = ChunkCheck(store, findings)
        with findings.noting():
            SectionCheck(Contents(store, settings), findings, chunks).run()
        with findings.noting():
            chunks.run()
        for file in sorted(store.changes.files):
            findings.departs(Changes.describe(file))
    return Report(list(findings.errors), list(findings.departures))
