"""Reading each section by its kind, and holding it against MolRec's conventions."""

from __future__ import annotations

import datetime
from typing import Any

from molrec_bridge.codec import attachments, documents
from molrec_bridge.codec.contents import Contents
from molrec_bridge.codec.frames import FRAME_SECTIONS, META_TYPES
from molrec_bridge.codec.keys import fits_tag
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import InputError
from molrec_bridge.model import Frame
from molrec_bridge.model.checks import conform_column
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import COLUMN_QUANTITIES, KEY_QUANTITIES
from molrec_bridge.model.units import ASE_UNITS, Units, factor
from molrec_bridge.record.validation.chunks import ChunkCheck
from molrec_bridge.record.validation.findings import MOST_PROBLEMS, Findings
from molrec_bridge.record.validation.references import References
from molrec_bridge.record.validation.sequences import check_layout
from molrec_bridge.storage.stores.store import METADATA


class SectionCheck:
    def __init__(self, contents: Contents, findings: Findings, chunks: ChunkCheck) -> None:
        self._contents, self._store = contents, contents.store
        self._findings, self._chunks = findings, chunks
        self._references = References(contents, findings)
        #: The quantity of each column and key that was seen.
        self._quantities: dict[str, str] = {}

    def run(self) -> None:
        contents = self._contents
        for name in contents.sections:
            with self._findings.noting():
                kind = contents.kind(name)
                if kind == "document":
                    for key in documents.missing_keys(name, contents.document(name) or {}):
                        self._findings.fails(f"{name} has no {key}")
                elif kind == "frame":
                    self._frame_section(name)
                elif kind == "sequence":
                    self._sequence(name)
                elif name == "observables":
                    self._observables()
                elif name == attachments.SECTION:
                    self._attachments()
        with self._findings.noting():
            self._meta()
            self._units(contents.units())

    def _attachments(self) -> None:
        for attachment in attachments.read_attachments(self._store).values():
            with self._findings.noting():
                for _ in attachment.pieces():
                    pass

    def _meta(self) -> None:
        meta, findings = self._contents.meta, self._findings
        if "meta" not in self._contents.sections:
            if f"meta/{METADATA}" in self._store.changes.files:
                findings.fails("meta is missing, and the units with it")
            findings.departs("the record has no meta section")
        elif "molrec_version" not in meta:
            findings.departs("meta has no molrec_version")
        if "created_at" in meta and not _has_offset(meta["created_at"]):
            findings.departs("meta.created_at is not an RFC 3339 time with an offset")

    def _units(self, units: Units) -> None:
        for name, quantity in self._quantities.items():
            label, assumed = units.label(quantity, name)
            for unstated in assumed:
                self._findings.departs(f"meta.units does not state {unstated}")
            try:
                factor(label, Units(ASE_UNITS).label(quantity)[0])
            except InputError as error:
                self._findings.departs(f"{quantity}: {error}")

    def _frame_section(self, name: str) -> None:
        contents, store = self._contents, self._store
        if name not in FRAME_SECTIONS and not self._has_counted_blocks(name):
            return  # a tree of the user's own, which only looks like a frame
        frame = contents.frame(name) or Frame()
        attributes = contents.document(name) or {}
        for key, tag in attributes.get(META_TYPES, {}).items():
            if key in attributes and not fits_tag(tag, attributes[key]):
                self._findings.fails(
                    f"{name}: {key!r} is {attributes[key]!r:.60}, but its tag is {tag}"
                )
        for block, group in store.children(name, "group").items():
            path = f"{name}/{block}"
            targets = group["attributes"].get("targets")
            self._references.check_declared(path, targets, set(store.listing(path)[0]))
        system = contents.frame("system") if name == "frame" else None
        self._references.check_frame(name, frame, system, name)
        if name in FRAME_SECTIONS:
            self._conventions(name, frame)

    def _has_counted_blocks(self, name: str) -> bool:
        groups = self._store.children(name, "group")
        return all(key == "box" or "count" in groups[key]["attributes"] for key in groups)

    def _conventions(self, section: str, frame: Frame) -> None:
        for name, block in frame.blocks.items():
            for column, values in block.rows().items():
                try:
                    conform_column(column, values)
                except InputError as error:
                    self._findings.departs(f"{section}/{name}: {error}")
                if name == "atoms" and column in COLUMN_QUANTITIES:
                    self._quantities[column] = COLUMN_QUANTITIES[column]
        self._quantities |= {
            key: KEY_QUANTITIES[key] for key in frame.meta if key in KEY_QUANTITIES
        }
        if frame.time is not None:
            self._quantities["time"] = "time"

    def _sequence(self, name: str) -> None:
        layout = self._contents.layout(name)
        assert layout is not None
        self._chunks.know(layout)
        check_layout(layout, self._findings)
        reader = self._contents.sequence(name)
        assert reader is not None
        for block, track in layout.tracks.items():
            path = f"{name}/{block}"
            declared = (layout.declaration or {}).get("blocks", {}).get(block, {})
            facts = (self._store.attributes(path) or {}) | declared
            self._references.check_declared(path, facts.get("targets"), set(track.columns))
            own = {column.name for column in track.columns.values()} - {"id"}
            if shared := own & set(columns_of(reader.system, block)):
                self._findings.departs(f"{path} repeats {sorted(shared)} from system")
        self._frames(name, reader)

    def _frames(self, name: str, reader: SequenceReader) -> None:
        findings, seen = self._findings, set()
        known = len(findings.errors)
        for number in range(reader.length):
            with findings.noting():
                system, state = reader.read(number)
                self._references.check_frame(name, state, system, f"{name} at frame {number}")
                names = tuple(tuple(block) for block in state.blocks.values()), tuple(state.meta)
                if names not in seen:
                    seen.add(names)
                    self._conventions(name, state)
            if len(findings.errors) - known >= MOST_PROBLEMS:
                findings.fails(f"{name} has too many problems to list those after frame {number}")
                break

    def _observables(self) -> None:
        observables = self._contents.observables()
        for name, array in self._store.children("observables", "array").items():
            facts = self._store.attributes(f"observables/meta/{name}") or {}
            for key in sorted({"kind", "description", "time_dependent"} - facts.keys()):
                self._findings.fails(f"observables/meta/{name} has no {key}")
            axes = array["shape"][1:] if facts.get("time_dependent") else array["shape"]
            rows = axes[0] if axes else None
            self._references.check_observable(f"observables/{name}", facts.get("target"), rows)
        layout = self._contents.layout()
        for name, rows in observables.without_clock().items():
            if layout and rows != layout.length:
                key = observables.key_of(name)
                shape = tuple((self._store.node(key) or {})["shape"])
                self._findings.departs(f"{key} is {shape}, for {layout.length} frames")


def _has_offset(time: Any) -> bool:
    try:
        return datetime.datetime.fromisoformat(time).tzinfo is not None
    except (TypeError, ValueError):
        return False
