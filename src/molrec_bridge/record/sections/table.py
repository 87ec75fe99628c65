"""The table of sections. A new section is a row here, and a module beside this one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from molrec_bridge.codec.contents import stored_kind
from molrec_bridge.model import Frame
from molrec_bridge.model.series import Observable
from molrec_bridge.record.sections import DocumentSection, Section
from molrec_bridge.record.sections.attachments import AttachmentSection
from molrec_bridge.record.sections.forcefield import ForceFieldSection
from molrec_bridge.record.sections.frames import FrameSection
from molrec_bridge.record.sections.metrics import MetricsSection
from molrec_bridge.record.sections.observables import ArraySection
from molrec_bridge.record.sections.sequences import SequenceSection
from molrec_bridge.storage.stores.store import Store

SECTIONS: dict[str, Section] = {
    "meta": DocumentSection(standard=True),
    "status": DocumentSection(standard=True),
    "method": DocumentSection(standard=True),
    "system": FrameSection(standard=True),
    "frame": FrameSection(standard=True),
    "trajectory": SequenceSection(standard=True),
    "forcefield": ForceFieldSection(standard=True),
    "observables": ArraySection(standard=True),
    "attachments": AttachmentSection(),
    "metrics": MetricsSection(),
}

#: For the sections under names of the user's, by kind.
_OWN = {
    section.kind: section()
    for section in (DocumentSection, FrameSection, SequenceSection, ArraySection, Section)
}


def stored_section(store: Store, name: str) -> Section:
    """The row for a section that a record has."""
    if name in SECTIONS and SECTIONS[name].recognizes(store, name):
        return SECTIONS[name]
    return _OWN[stored_kind(store, name)]


def section_for(name: str, value: object) -> Section:
    """The row that stores `value` under `name`."""
    if name in SECTIONS and SECTIONS[name].is_standard:
        return SECTIONS[name]
    if isinstance(value, Frame):
        return _OWN["frame"]
    if isinstance(value, Mapping):
        has_observables = any(isinstance(item, Observable) for item in value.values())
        return _OWN["arrays" if has_observables else "document"]
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str)
    return _OWN["sequence" if is_sequence else "other"]
