"""The sections of a record as they stand at one moment, each read when first asked for."""

from __future__ import annotations

from functools import cached_property

from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.codec.sections import documents
from molrec_bridge.codec.sections.frames import Wanted, read_frame
from molrec_bridge.errors import DamageError, FormatError, InputError
from molrec_bridge.model import Frame
from molrec_bridge.model.conventions import CONTENT_SECTIONS, DOCUMENT_SECTIONS
from molrec_bridge.model.units import Units, expand
from molrec_bridge.options import Options
from molrec_bridge.storage.array import parsing
from molrec_bridge.storage.store import Document, Store

_KINDS = dict.fromkeys(DOCUMENT_SECTIONS, "document") | {
    **dict.fromkeys(("frame", "system", "forcefield"), "frame"),
    "trajectory": "sequence",
    "observables": "arrays",
    "metrics": "other",
}


class Contents:
    def __init__(
        self,
        store: Store,
        options: Options,
        complete: bool = True,
        trajectory: Layout | None = None,
    ) -> None:
        """A record that is not `complete` is its writer's view, with that writer's `trajectory`."""
        self.store, self.options = store, options
        self._frames: dict[str, Frame | None] = {}
        self._layouts: dict[str, Layout | None] = {}
        meta = store.attributes("meta")
        folders = store.listing("")[0]
        self.sections = [
            name for name in folders if name in _KINDS or store.open(f"{name}/zarr.json")
        ]
        if trajectory is not None:
            self._layouts["trajectory"] = trajectory
            self.sections = sorted({*self.sections, "trajectory"})
        if complete and (meta is None or store.node("") is None):
            missing = "meta section" if store.open("zarr.json") else "zarr.json at its root"
            raise FormatError(f"{store.name} is not a MolRec record: it has no {missing}")
        self.meta: Document = meta or {}
        with parsing(store, "meta"):
            problem = documents.version_problem(self.meta) or documents.module_problem(self.modules)
        if problem:
            raise FormatError(f"{store.name}: {problem}")
        if complete and not set(self.sections) & set(CONTENT_SECTIONS):
            raise FormatError(
                f"{store.name} has none of the sections {', '.join(CONTENT_SECTIONS)}"
            )

    @cached_property
    def modules(self) -> Document:
        """The declared modules, whether as attributes or as the specification's subgroups."""
        groups = {}
        if "modules" in self.store.listing("meta")[0]:
            groups = self.store.children("meta/modules", "group")
        return {**{n: g["attributes"] for n, g in groups.items()}, **self.meta.get("modules", {})}

    def document(self, name: str) -> Document | None:
        if name not in self.sections:
            return None
        if (layout := self._layouts.get(name)) is not None:
            return layout.attributes
        attributes = self.store.attributes(name)
        if attributes is None:
            raise DamageError(f"{self.store.name}: {name} is damaged (its zarr.json is missing)")
        return attributes

    def kind(self, name: str) -> str:
        """Which of the four kinds a section is; for one of the user's own, by its looks."""
        if name in _KINDS:
            return _KINDS[name]
        document = self.store.node(name) or {}
        if document.get("node_type") != "group":
            return "other"
        if document["attributes"].keys() & {"nstep", "sequence_schema"}:
            return "sequence"
        if self.store.children(name, "array"):
            return "arrays"
        is_frame = "_meta_types" in document["attributes"] or self.store.children(name, "group")
        return "frame" if is_frame else "document"

    def frame(self, name: str, wanted: Wanted | None = None) -> Frame | None:
        """A frame-shaped section. It is read once, so the first call settles what is `wanted`."""
        if name not in self._frames:
            around = self.frame("system") if name == "frame" else None
            exists = self.document(name) is not None
            self._frames[name] = read_frame(self.store, name, around, wanted) if exists else None
        return self._frames[name]

    def layout(self, name: str = "trajectory") -> Layout | None:
        if name not in self._layouts:
            layout = None if self.document(name) is None else Layout(self.store, name)
            if layout and layout.notes.get("system") and "system" not in self.sections:
                raise DamageError(f"{self.store.name}: system is missing, and {name} needs it")
            self._layouts[name] = layout
        return self._layouts[name]

    def sequence(
        self, name: str = "trajectory", wanted: Wanted | None = None
    ) -> SequenceReader | None:
        layout = self.layout(name)
        system = self.frame("system") if name == "trajectory" else None
        return SequenceReader(layout, system, wanted) if layout else None

    def frames_section(self) -> str | None:
        """Where hosts take frames from: the section asked for, or the first that has any."""
        asked = self.options.section
        if asked is not None and asked not in self.sections:
            raise InputError(
                f"{self.store.name} has no {asked} section; it holds {', '.join(self.sections)}"
            )
        layout = None if asked else self.layout()
        if layout is not None and (layout.length or "frame" not in self.sections):
            return "trajectory"
        return asked or next((name for name in ("frame", "system") if name in self.sections), None)

    def stated_labels(self) -> dict[str, str]:
        """The unit that `meta` states for each quantity."""
        with parsing(self.store, "meta/units"):
            return expand(self.meta.get("units") or {})

    def units(self, section: str = "trajectory") -> Units:
        """The units of a section's frames: what `meta` and its arrays state, then the option."""
        labels = self.stated_labels() | self.options.unit_labels()
        paths = []
        for name in {"system", section} & set(self.sections) - {"trajectory"}:
            for group in ("atoms", "box"):
                paths += [f"{name}/{group}/{n}" for n in self.store.listing(f"{name}/{group}")[0]]
        found = {path: self.store.attributes(path) or {} for path in paths}
        layout = self.layout() if section == "trajectory" else None
        if layout is not None:
            found |= {
                path: array.attributes
                for path, array in layout.arrays.items()
                if path.partition("/")[0] in ("atoms", "box", "meta", "time")
            }
        own = {
            path.rpartition("/")[2]: attributes["unit"]
            for path, attributes in found.items()
            if isinstance(attributes.get("unit"), str)
        }
        if "vectors" in own:
            own.setdefault("origin", own["vectors"])
        return Units(labels, own)

    def close(self) -> None:
        for layout in self._layouts.values():
            if layout is not None:
                layout.close()
