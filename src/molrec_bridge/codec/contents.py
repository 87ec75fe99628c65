"""The sections of a record as they stand at one moment, each read when first asked for."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from molrec_bridge.codec import documents, keys
from molrec_bridge.codec.frames import FRAME_SECTIONS, META_TYPES, Wanted, read_frame
from molrec_bridge.codec.inventory import has, missing, take_inventory
from molrec_bridge.codec.observables import CLOCKS, ObservableSection
from molrec_bridge.codec.read.consistency import check_notes
from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.read.reader import SequenceReader
from molrec_bridge.errors import DamageError, FormatError, InputError, StorageError
from molrec_bridge.model import Frame
from molrec_bridge.model.quantities import CONTENT_SECTIONS, DOCUMENT_SECTIONS
from molrec_bridge.model.units import Units
from molrec_bridge.options import Options
from molrec_bridge.storage.arrays.metadata import parsing
from molrec_bridge.storage.seals import OURS, Document
from molrec_bridge.storage.stores.store import JOURNAL, METADATA, Stamp, Store, is_metadata

_ATTEMPTS = 5
_Result = TypeVar("_Result")


class ChangedError(StorageError):
    """What is at the path no longer goes with what was read from it."""

    @classmethod
    def of(cls, store: Store) -> ChangedError:
        return cls(
            f"{store.name} was replaced or restructured after it was opened; "
            "call refresh(), or open it again"
        )


def retrying(read: Callable[[], _Result]) -> _Result:
    """Open a record with `read`, and start again if it changes meanwhile."""
    for _ in range(_ATTEMPTS - 1):
        with contextlib.suppress(ChangedError):
            return read()
    return read()


class Watch:
    """The record at a path, as it was when this was made. Added frames are no change."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._root = store.stamp(METADATA)
        self._system = store.stamp(f"system/{METADATA}")
        self._had_structure = store.stamp("frame") is not None

    def is_replaced(self) -> bool:
        return self._store.stamp(METADATA) != self._root

    def is_restructured(self) -> bool:
        """Whether the sections that make up frames together have changed their parts."""
        if self._had_structure and self._store.stamp("frame") is None:
            return True
        return self._store.stamp(f"system/{METADATA}") != self._system

    @contextlib.contextmanager
    def reading(self, section: str, holds_frames: bool) -> Iterator[None]:
        """Refuse what is read in here if it may be a mixture, and do not call that damage."""
        before = _inode(self._store.stamp(section))

        def check() -> None:
            is_swapped = _inode(self._store.stamp(section)) != before
            if is_swapped or self.is_replaced() or (holds_frames and self.is_restructured()):
                raise ChangedError.of(self._store) from None

        try:
            yield
        except (FormatError, StorageError):
            check()
            raise
        check()


def _inode(stamp: Stamp | None) -> int | None:
    """A folder keeps this while files in it change."""
    return None if stamp is None else stamp.inode


#: The attributes that show the kind of a section under a name of the user's.
FRAME_MARK, SEQUENCE_MARK = META_TYPES, "sequence_schema"

_FRAME_HOLDERS = ("trajectory", "frame", "system")
_KINDS = {
    **dict.fromkeys(DOCUMENT_SECTIONS, "document"),
    **dict.fromkeys(FRAME_SECTIONS, "frame"),
    "trajectory": "sequence",
    "observables": "arrays",
}


def stored_kind(store: Store, name: str) -> str:
    """Which of MolRec's four kinds a section is; for one of the user's own, by its looks."""
    if name in _KINDS:
        return _KINDS[name]
    node = store.node(name)
    if node is None or node["node_type"] != "group":
        return "other"
    attributes, folders = node["attributes"], store.listing(name)[0]
    if SEQUENCE_MARK in attributes or ("nstep" in attributes and folders):
        return "sequence"
    if not attributes and store.open(f"{name}/meta/{keys.FIELDS}/{METADATA}"):
        return "sequence"  # of ours, as salvage finds it when its own metadata is lost
    has_only_documents = set(folders) - {CLOCKS} == {"meta"} and FRAME_MARK not in attributes
    if has_only_documents or store.children(name, "array"):
        return "arrays"
    return "frame" if FRAME_MARK in attributes or store.children(name, "group") else "document"


def is_frame_shaped(store: Store, name: str) -> bool:
    """Whether a section is known to be so, by its name or our mark, with no look at its arrays."""
    if name in _KINDS:
        return _KINDS[name] == "frame"
    with contextlib.suppress(FormatError):  # unknown content need not be Zarr that we can read
        return FRAME_MARK in (store.attributes(name) or {})
    return False


class Contents:
    """Whatever it gives is of one version of the record. If that is gone, it raises."""

    def __init__(self, store: Store, options: Options, is_writers_view: bool = False) -> None:
        """A writer's view may still lack what a record needs, and nobody else changes it."""
        self.store, self.options = store, options
        self._is_writers_view = is_writers_view
        self.sections: list[str] = []
        self._watch: Watch | None = None
        self._has_read = self._has_read_frames = False
        self._frames: dict[str, Frame | None] = {}
        self._layouts: dict[str, Layout | None] = {}
        self._units: dict[str, Units] = {}
        self._observables: dict[str, tuple[Stamp | None, ObservableSection]] = {}
        self._open()

    def use_trajectory(self, layout: Layout) -> None:
        """In a writer's view: the frames so far, of which some may not be committed."""
        self._layouts["trajectory"] = layout
        self.sections = sorted({*self.sections, "trajectory"})

    def _open(self) -> None:
        if self._is_writers_view:
            self._list_sections()
            return

        def attempt() -> None:
            self._watch = Watch(self.store)
            with self._watch.reading("trajectory", holds_frames=True):
                self._list_sections()

        retrying(attempt)
        self.note_missing("")

    def note_missing(self, section: str | None = None) -> None:
        """Report what `meta` lists and the record lacks: in a section, or anywhere."""
        if missing(self.store, self.inventory, section):
            # A writer may have removed it since `meta` was read.
            listed = take_inventory(self.store.attributes("meta") or {})
            for key in missing(self.store, listed, section):
                self.store.changes.add(self.store.name, key)

    def _note_missing_in(self, section: str) -> None:
        if not self._is_writers_view and section in self.sections:
            self.note_missing(section)

    def _list_sections(self) -> None:
        store, must_be_whole = self.store, not self._is_writers_view
        meta = store.attributes("meta")
        self.sections = [
            name
            for name in store.listing("")[0]
            if name in _KINDS or name == "metrics" or store.open(f"{name}/zarr.json")
        ]
        if must_be_whole and store.node("") is None:
            if meta is not None:
                raise DamageError(f"{store.name} is damaged (it has no zarr.json at its root)")
            raise FormatError(
                f"{store.name} is not a MolRec record: it has no zarr.json at its root"
            )
        if must_be_whole and meta is None:
            self._do_without_meta()
        self.meta: Document = meta or {}
        self.inventory = take_inventory(self.meta)
        with parsing(store, "meta"):
            problem = documents.version_problem(self.meta)
            if problem is None:
                self.modules = self._modules()
                problem = documents.module_problem(self.modules)
            unverified = self.meta.get(documents.UNVERIFIED)
            for file in unverified if isinstance(unverified, list) else ():
                if is_metadata(str(file)) or not has(store, str(file)):
                    store.changes.add(store.name, str(file))
        if problem:
            raise FormatError(f"{store.name}: {problem}")
        if must_be_whole and not set(self.sections) & set(CONTENT_SECTIONS):
            if gone := missing(store, self.inventory, ""):
                raise DamageError(f"{store.name} has lost {', '.join(gone)}")
            raise FormatError(
                f"{store.name} has none of the sections {', '.join(CONTENT_SECTIONS)}"
            )

    def _do_without_meta(self) -> None:
        """Other writers may leave it out. We never do, and it holds the units."""
        store = self.store
        if not set(self.sections) & set(CONTENT_SECTIONS):
            raise FormatError(f"{store.name} is not a MolRec record: it has no meta section")
        if "meta" in self.sections:
            raise DamageError(f"{store.name}: meta is damaged (its zarr.json is missing)")
        files = (key for name in self.sections for key in store.walk(name))
        nodes = (key.removesuffix(METADATA) for key in files if key.endswith(f"/{METADATA}"))
        if any(OURS in (store.attributes(node.rstrip("/")) or {}) for node in nodes):
            store.changes.add(store.name, f"meta/{METADATA}")

    @contextlib.contextmanager
    def reading(self, section: str) -> Iterator[None]:
        """Read a section, which must go with what was read before."""
        holds_frames = section in _FRAME_HOLDERS
        if self._watch is None:
            yield
            return
        # While nothing depends on the version that was opened, the present one does as well.
        if not self._has_read_frames:
            if self._watch.is_replaced():
                may_reopen = not self._has_read
            else:
                may_reopen = holds_frames and self._watch.is_restructured()
            if may_reopen:
                self._open()
        self._has_read = True
        self._has_read_frames |= holds_frames
        with self._watch.reading(section, holds_frames):
            yield

    def _modules(self) -> Document:
        """The declared modules, whether as attributes or as the specification's subgroups."""
        groups = {}
        if "modules" in self.store.listing("meta")[0]:
            groups = self.store.children("meta/modules", "group")
        return {**{n: g["attributes"] for n, g in groups.items()}, **self.meta.get("modules", {})}

    def other_content(self) -> list[str]:
        """The top-level names that hold neither frames nor the standard documents."""
        folders, names = self.store.listing("")
        known = (*_FRAME_HOLDERS, *DOCUMENT_SECTIONS, METADATA, JOURNAL)
        return [name for name in (*folders, *names) if name not in known]

    def document(self, name: str) -> Document | None:
        if (layout := self._layouts.get(name)) is not None:
            return layout.attributes
        with self.reading(name):
            return self._attributes(name)

    def _attributes(self, name: str) -> Document | None:
        if name not in self.sections:
            return None
        attributes = self.store.attributes(name)
        if attributes is None:
            raise DamageError(f"{self.store.name}: {name} is damaged (its zarr.json is missing)")
        if name == "meta":
            take_inventory(attributes)
        return attributes

    def is_group(self, name: str) -> bool:
        return (self.store.node(name) or {}).get("node_type") == "group"

    def kind(self, name: str) -> str:
        return stored_kind(self.store, name)

    def frame(self, name: str, wanted: Wanted | None = None) -> Frame | None:
        """A frame-shaped section. It is read once, so the first call settles what is `wanted`."""
        if name not in self._frames:
            with self.reading(name):
                around = self.frame("system") if name == "frame" else None
                exists = self._attributes(name) is not None
                frame = read_frame(self.store, name, around, wanted) if exists else None
            self._note_missing_in(name)
            self._frames[name] = frame
        return self._frames[name]

    def layout(self, name: str = "trajectory") -> Layout | None:
        if name not in self._layouts:
            with self.reading(name):
                layout = None if self._attributes(name) is None else Layout(self.store, name)
                if layout and layout.notes.get("system") and "system" not in self.sections:
                    raise DamageError(f"{self.store.name}: system is missing, and {name} needs it")
                if layout is not None:
                    check_notes(layout)
                if layout and self.options.mmap and not self._is_writers_view:
                    layout.map_files()
            self._layouts[name] = layout
        return self._layouts[name]

    def sequence(
        self, name: str = "trajectory", wanted: Wanted | None = None
    ) -> SequenceReader | None:
        layout = self.layout(name)
        system = self.frame("system") if name == "trajectory" else None
        return SequenceReader(layout, system, wanted) if layout else None

    def observables(self, section: str = "observables") -> ObservableSection:
        """The observables of a section. A record without it has none."""
        stamp = self.store.stamp(section)
        if section not in self._observables or self._observables[section][0] != stamp:
            self._observables[section] = stamp, ObservableSection(self.store, section)
            self._note_missing_in(section)
        return self._observables[section][1]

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
            return documents.stated_labels(self.meta)

    def units(self, section: str = "trajectory") -> Units:
        """The units of a section's frames: what `meta` and its arrays state, then the option."""
        if section not in self._units:
            with self.reading(section):
                units = self._read_units(section)
            self._units[section] = units
        return self._units[section]

    def _read_units(self, section: str) -> Units:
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
        self.store.close()
