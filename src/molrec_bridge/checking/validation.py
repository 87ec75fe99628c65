"""Validating a record: what has been found so far, and the checks that span its sections."""

from __future__ import annotations

import contextlib
import datetime
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field

from molrec_bridge.checking import Walk
from molrec_bridge.codec.contents import Contents
from molrec_bridge.errors import InputError, MolRecError, RecordNotFoundError
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.quantities import COLUMN_DTYPES
from molrec_bridge.model.units import ASE_UNITS, Units, factor
from molrec_bridge.options import Options
from molrec_bridge.storage.arrays.array import StoredArray
from molrec_bridge.storage.arrays.codecs import data_type
from molrec_bridge.storage.stores.store import METADATA, Changes, Store, is_metadata

#: For one array or one sequence.
MOST_PROBLEMS = 100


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


class Validation(Walk):
    """What the `check` of each section is given, and reports to."""

    def __init__(self, store: Store, options: Options) -> None:
        super().__init__(store)
        store.changes = Changes(warns=False)
        self._options = options
        # Dicts keep order, and drop what is found twice.
        self.errors: dict[str, None] = {}
        self._departures: dict[str, None] = {}
        #: The quantity of each column and key that was seen.
        self.quantities: dict[str, str] = {}

    @functools.cached_property
    def contents(self) -> Contents:
        """Opened on first use, since the arrays are checked even of a record that won't open."""
        return Contents(self.store, self._options)

    def fails(self, text: str) -> None:
        self.errors[f"{self.store.name}: {text}"] = None

    def departs(self, text: str) -> None:
        self._departures[f"{self.store.name}: {text}"] = None

    @contextlib.contextmanager
    def trying(self, key: str = "") -> Iterator[None]:
        """Note an error, whose message says where it is, and go on."""
        try:
            yield
        except RecordNotFoundError:
            raise
        except MolRecError as error:
            self.errors[str(error)] = None

    def report(self) -> Report:
        for file in sorted(self.store.changes.files):
            found = self._departures if is_metadata(file) else self.errors
            found[f"{self.store.name}: {Changes.describe(file)}"] = None
        return Report(list(self.errors), list(self._departures))

    def block_at(self, path: str) -> Block | None:
        """The block that a path such as `/system/atoms` names in a frame-shaped section."""
        section, _, name = path[1:].partition("/")
        if section not in self.contents.sections or self.contents.kind(section) != "frame":
            return None
        return (self.contents.frame(section) or Frame()).get(name)

    def is_in_a_sequence(self, path: str) -> bool:
        """Whether a path such as `/trajectory/atoms` names a block of a sequence."""
        section, _, name = path[1:].partition("/")
        if section not in self.contents.sections or self.contents.kind(section) != "sequence":
            return False
        layout = self.contents.layout(section)
        return layout is not None and name in layout.tracks

    def check_meta(self) -> None:
        """Comes after the sections, whose quantities `meta` must give the units of."""
        meta = self.contents.meta
        self.contents.note_missing()
        if "meta" not in self.contents.sections:
            if f"meta/{METADATA}" in self.store.changes.files:
                self.fails("meta is missing, and the units with it")
            self.departs("the record has no meta section")
        if "created_at" in meta and not _has_offset(meta["created_at"]):
            self.departs("meta.created_at is not an RFC 3339 time with an offset")
        units = self.contents.units()
        for name, quantity in self.quantities.items():
            label, assumed = units.label(quantity, name)
            for unstated in assumed:
                self.departs(f"meta.units does not state {unstated}")
            try:
                factor(label, Units(ASE_UNITS).label(quantity)[0])
            except InputError as error:
                self.departs(f"{quantity}: {error}")

    def check_array(self, array: StoredArray) -> None:
        self._check_dtype(array)
        if not array.has_checksums and 0 not in array.shape:
            section = array.key.partition("/")[0]
            self.departs(f"{section} has arrays without checksums, whose damage cannot be seen")
        known = len(self.errors)
        for coordinates in array.stored_chunks():
            with self.trying():
                array.chunk(coordinates)
            if len(self.errors) - known >= MOST_PROBLEMS:
                self.fails(f"{array.key} has more damaged chunks than are listed")
                break

    def _check_dtype(self, array: StoredArray) -> None:
        parts = array.key.split("/")
        if parts[0] not in ("frame", "system", "trajectory") or {"meta", "_validity"} & set(parts):
            return
        stored = data_type(array.dtype)
        is_packed = parts[0] == "trajectory" and len(array.shape) > 1
        wanted = COLUMN_DTYPES.get(parts[-1], stored)
        if wanted != stored and not (is_packed and stored == "float32"):
            self.departs(f"{array.key} is {stored}, not {wanted}")


def _has_offset(time: object) -> bool:
    try:
        return isinstance(time, str) and datetime.datetime.fromisoformat(time).tzinfo is not None
    except ValueError:
        return False
