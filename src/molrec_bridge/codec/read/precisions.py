"""The precision that stored columns were rounded to."""

from __future__ import annotations

from typing import TypeAlias

from molrec_bridge.codec.read.layouts import Layout
from molrec_bridge.codec.sections.frames import arrays_in, given_name
from molrec_bridge.options import is_precision
from molrec_bridge.storage.stores.store import Store

#: By the names of the block and the column. A column that was not rounded is not listed.
Precisions: TypeAlias = dict[tuple[str, str], float]


def declared_precisions(layout: Layout) -> Precisions:
    """Those of a sequence."""
    return {
        (name, layout.tracks[name].columns[stored].name): float(facts["precision"])
        for name, block in (layout.declaration or {}).get("blocks", {}).items()
        for stored, facts in block["columns"].items()
        if name in layout.tracks and is_precision(facts.get("precision"))
    }


def section_precisions(store: Store, section: str) -> Precisions:
    """Those of the atoms in a frame-shaped section."""
    return {
        ("atoms", given_name(array)): float(array.attributes["precision"])
        for array in arrays_in(store, f"{section}/atoms").values()
        if is_precision(array.attributes.get("precision"))
    }
