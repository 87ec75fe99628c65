"""The choices that decide how a trajectory is stored."""

from __future__ import annotations

from dataclasses import dataclass, field

from molrec_bridge.codec.read.layouts import PACKED, RAGGED, Layout, Precisions, declared_precisions
from molrec_bridge.codec.rewrite import unknown
from molrec_bridge.codec.write.specs import coordinates_of
from molrec_bridge.storage.arrays.codecs import COMPRESSIONS


@dataclass(frozen=True)
class Form:
    kind: str = PACKED
    #: `split` or `xyz`. None leaves it to the first frame.
    coordinates: str | None = None
    compression: str = "none"
    precisions: Precisions = field(default_factory=dict)
    #: Whether regular steps and times, and a fixed cell, may be attributes in place of arrays.
    short_forms: bool = True
    #: The keys that are tagged `json`, whatever their values are.
    json_keys: frozenset[str] = frozenset()

    @classmethod
    def of(cls, layout: Layout) -> Form:
        """The form that keeps a stored sequence as it is."""
        atoms = layout.tracks.get("atoms")
        compression = layout.notes.get("compression")
        return cls(
            PACKED if layout.kind == PACKED else RAGGED,
            None if atoms is None else coordinates_of(atoms.columns),
            compression if compression in tuple(COMPRESSIONS) else "none",
            declared_precisions(layout),
            not unknown.has_annotated_short_forms(layout),
            frozenset(key.column.name for key in layout.keys.values() if key.tag == "json"),
        )
