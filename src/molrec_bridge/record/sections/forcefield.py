"""The section `forcefield`, and those of MolRec's rules for it that molrs enforces."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import cast

import numpy as np

from molrec_bridge.codec.contents import Contents
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.checks import check_labels
from molrec_bridge.model.quantities import COLUMN_DTYPES
from molrec_bridge.model.units import ASE_UNITS, PRESETS
from molrec_bridge.record.access import Access
from molrec_bridge.record.sections.frames import FrameSection
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.seals import Document

_ENDPOINTS = ("itom", "jtom", "ktom", "ltom", "mtom")
_ENDPOINT_COUNTS = {
    **dict.fromkeys(("atom", "virtual_site"), 0),
    **dict.fromkeys(("bond", "pair", "constraint", "drude"), 2),
    "angle": 3,
    "dihedral": 4,
    "improper": 4,
    "cmap": 5,
}


class ForceFieldSection(FrameSection):
    """A frame of tables. Its keys are a plain document, which states units of its own."""

    def read(self, access: Access, name: str) -> Frame:
        forcefield = super().read(access, name)
        forcefield.units = None
        return forcefield

    def write(self, writer: Writer, name: str, value: object) -> None:
        check_labels(value)
        writer.sections.put_frame(name, cast(Frame, value))

    def summarize(self, contents: Contents, name: str) -> Document:
        rules = [f"{name} {rule}" for rule in _broken_rules(contents.frame(name) or Frame())]
        summary = super().summarize(contents, name)
        return summary | {"molrs_obstacles": rules + summary["molrs_obstacles"]}


def _broken_rules(forcefield: Frame) -> Iterator[str]:
    document = forcefield.meta
    if not isinstance(document.get("name"), str):
        yield "has no name"
    if problem := _units_problem(document.get("units")):
        yield problem
    styles = document.get("styles", [])
    if not isinstance(styles, list) or not all(map(_is_style, styles)):
        yield "has styles that are not a list of categories and styles"
        return
    tables = [f"{style['category']}.{_escaped(style['style'])}" for style in styles]
    uses = Counter(tables)
    for style, table in zip(styles, tables, strict=True):
        if uses[table] > 1:
            yield f"lists {table} twice"
        elif table not in forcefield:
            yield f"has no table {table}"
        elif problem := _table_problem(style["category"], forcefield[table]):
            yield f"table {table} {problem}"


def _units_problem(units: object) -> str | None:
    if not isinstance(units, dict) or not units.keys() & {"preset", "angle", *ASE_UNITS}:
        return "states no units"
    if not all(isinstance(units[name], str) for name in units.keys() & ASE_UNITS.keys()):
        return "has units that are not labels"
    if units.get("preset") not in (None, "openmm", *PRESETS):
        return "has an unknown preset of units"
    return None


def _is_style(style: object) -> bool:
    names = ("category", "style")
    return isinstance(style, dict) and all(isinstance(style.get(name), str) for name in names)


def _escaped(style: str) -> str:
    def percent(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="replace"))

    return re.sub(r"[^A-Za-z0-9_-]", percent, style)


def _table_problem(category: str, table: Block) -> str | None:
    if "name" not in table or len(set(np.ma.compressed(table["name"]).tolist())) != table.count:
        return "does not give each row a name of its own"
    found = tuple(name for name in _ENDPOINTS if name in table)
    if found != _ENDPOINTS[: _ENDPOINT_COUNTS.get(category, len(found))]:
        return "has the wrong endpoint columns"
    for name, values in table.rows().items():
        if values.dtype.kind not in "fO" and name not in COLUMN_DTYPES:
            return f"has a parameter {name} that is neither floats nor strings"
    return None
