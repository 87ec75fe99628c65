"""The list, kept with each frame, of a host's fields: where each is stored, and in what form.

A host's encoder stores its values through a `Place` and writes the entries that it gets back
with a `FieldListWriter`. Its decoder parses them once for each kind of frame, and adds the
`unlisted` fields, which another program wrote. docs/format.md describes the text.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

from molrec_bridge.adapter.packing import (
    foreign_value,
    is_free_column,
    is_free_key,
    pack_column,
    pack_value,
    unpack_column,
    unpack_value,
    without_nulls,
)
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.limits import remember
from molrec_bridge.model import Array, Frame
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import GUESSED_KEY, is_private
from molrec_bridge.model.tagged import PLAIN, TaggedJson


class Form(StrEnum):
    """How a field is held in a frame."""

    #: A per-step key.
    VALUE = "value"
    #: The frame's step or time, or the key `dt`.
    CLOCK = "clock"
    #: An atom column.
    COLUMN = "column"
    #: A conventional atom column that says what the atoms are.
    IDENTITY = "identity"
    #: Three atom columns, of which the entry names the first.
    VECTORS = "vectors"
    #: The velocity columns, times the masses.
    MOMENTA = "momenta"
    #: A block of relations, as the per-atom strings of ASE's LAMMPS reader.
    LAMMPS = "lammps"
    #: What no list speaks for. These two forms are never written.
    FOREIGN_VALUE = "foreign value"
    FOREIGN_COLUMN = "foreign column"


# The text of any other form is its packing alone.
_NAMED_FORMS = frozenset({Form.CLOCK, Form.COLUMN, Form.VECTORS, Form.MOMENTA, Form.LAMMPS})
_PER_STEP_FORMS = frozenset({Form.VALUE, Form.CLOCK, Form.FOREIGN_VALUE})

#: An entry as it is written: the key, the stored name, and the text of the form.
Row = Sequence[Any]


class Entry(NamedTuple):
    """One field of a frame."""

    #: What the host calls it.
    key: Hashable
    #: What the record calls it.
    name: str
    form: Form
    #: What `pack_value` or `pack_column` did to it.
    packing: str = ""

    @classmethod
    def parse(cls, row: Row, unnamed: Form = Form.VALUE) -> Entry:
        """`unnamed` is the form that, in this list, is written as its packing alone."""
        key, name, text = row
        form, _, packing = text.partition(":")
        if form in _NAMED_FORMS:
            return cls(key, name, Form(form), packing)
        return cls(key, name, unnamed, text)

    def row(self) -> Row:
        if self.form not in _NAMED_FORMS:
            text = self.packing
        elif self.packing or self.form in (Form.COLUMN, Form.CLOCK):
            text = f"{self.form}:{self.packing}"
        else:
            text = str(self.form)
        return [self.key, self.name, text]

    @property
    def is_per_step(self) -> bool:
        return self.form in _PER_STEP_FORMS

    def is_in(self, frame: Frame) -> bool:
        """Whether the frame has the field, which a reader may have skipped or a tool removed."""
        if self.form is Form.LAMMPS:
            return self.name in frame.blocks
        if self.is_per_step:
            return self.name in frame.meta
        columns = columns_of(frame)
        return self.name in columns or (self.name == "x" and "xyz" in columns)

    def unpacker(self, tagged: TaggedJson = PLAIN) -> Callable[[Any], Any]:
        """The function from one stored key or column to a value of the host's own."""
        if self.form is Form.FOREIGN_VALUE:
            return foreign_value
        if self.form is Form.FOREIGN_COLUMN:
            return without_nulls
        unpack = unpack_value if self.is_per_step else unpack_column
        return partial(unpack, packing=self.packing, tagged=tagged)


def unlisted(frame: Frame, listed: Iterable[Entry]) -> list[Entry]:
    """The atom columns and per-step keys that no entry speaks for, under their own names."""
    keys = {GUESSED_KEY}
    columns: set[str] = set()
    for entry in listed:
        (keys if entry.is_per_step else columns).add(entry.name)
    found = [Entry(n, n, Form.FOREIGN_COLUMN) for n in columns_of(frame) if n not in columns]
    found += [Entry(n, n, Form.FOREIGN_VALUE) for n in frame.meta if n not in keys]
    return [entry for entry in found if not is_private(entry.name)]


@dataclass(frozen=True)
class Place:
    """One of a host's dicts, such as `atoms.info`, whose values can go into a frame.

    A value keeps its key as its name unless that is taken. One that cannot be stored is
    reported to `notices`, and gets no entry.
    """

    #: What a message calls the dict.
    label: str
    #: The start of the name of a value whose own key is taken.
    prefix: str
    tagged: TaggedJson = PLAIN
    #: Names that this host reserves, beyond those that MolRec does.
    taken_keys: frozenset[str] = frozenset()
    taken_columns: frozenset[str] = frozenset()
    #: How a key that is no string appears in a name.
    spell: Callable[[object], str] = repr

    def escaped(self, key: Hashable) -> str:
        """The name for a key whose own is taken."""
        if type(key) is str:
            return f"{self.prefix}_{key}"
        self.tagged.encode(key)  # refuses a key that the list could not hold
        return f"{self.prefix}:{self.spell(key)}"

    def add_value(
        self, meta: dict[str, Any], key: Hashable, value: object, notices: Notices, name: str = ""
    ) -> Entry | None:
        """Store a per-step value, under `name` if the caller knows what it must be called."""
        try:
            if not name:
                is_free = key not in self.taken_keys and key not in meta and is_free_key(key, value)
                name = str(key) if is_free else self.escaped(key)
            meta[name], packing = pack_value(value, self.tagged)
        except InputError as error:
            self._report(key, error, notices)
            return None
        return Entry(key, name, Form.VALUE, packing)

    def add_column(
        self,
        columns: dict[str, Array],
        key: Hashable,
        values: Array,
        notices: Notices,
        name: str = "",
    ) -> Entry | None:
        """Store a per-atom array, under `name` if the caller knows what it must be called."""
        try:
            if not name:
                is_free = key not in columns and is_free_column(key, self.taken_columns)
                name = str(key) if is_free else self.escaped(key)
            columns[name], packing = pack_column(values, self.tagged)
        except InputError as error:
            self._report(key, error, notices)
            return None
        return Entry(key, name, Form.COLUMN, packing)

    def _report(self, key: Hashable, error: InputError, notices: Notices) -> None:
        field = f"{self.label}[{key!r}]"
        notices.lost(f"{field} is not stored: it holds {error}", kind=field)


class FieldListWriter:
    """Writes the text of a field list once for each kind of frame.

    `document` arranges it, given the rows of each list of entries and then the other facts.
    """

    def __init__(self, document: Callable[..., object], tagged: TaggedJson = PLAIN) -> None:
        self._document, self._tagged = document, tagged
        self._texts: dict[Hashable, str] = {}

    def text(self, lists: tuple[tuple[Entry, ...], ...], *facts: Hashable) -> str:
        text = self._texts.get((lists, facts))
        if text is None:
            rows = [[entry.row() for entry in entries] for entries in lists]
            text = self._tagged.dumps(self._document(*rows, *facts))
            # Keys of other types can be equal, as 1 and np.int64(1) are, and yet be written apart.
            if all(type(entry.key) is str for entries in lists for entry in entries):
                remember(self._texts, (lists, facts), text)
        return text
