"""The section `forcefield`."""

from __future__ import annotations

import re
from typing import cast

from molrec_bridge.checking.salvage import Salvage
from molrec_bridge.checking.validation import Validation
from molrec_bridge.codec.contents import Contents
from molrec_bridge.errors import FormatError
from molrec_bridge.model import Frame
from molrec_bridge.model.checks import check_labels
from molrec_bridge.model.forcefield import LINKED_BLOCKS, ForceField
from molrec_bridge.record.access import Access
from molrec_bridge.record.sections.frames import FrameSection
from molrec_bridge.record.writer import Writer
from molrec_bridge.storage.seals import Document

_RELATIONS = "|".join(["pairs", *(block for block in LINKED_BLOCKS.values() if block != "atoms")])
_LINKS = re.compile(rf"(system|frame)/({_RELATIONS}|atoms/type|atoms/charge)(/|$)")


class ForceFieldSection(FrameSection):
    """A frame of tables. Its keys are a plain document, which states units of its own."""

    def read(self, access: Access, name: str) -> ForceField:
        return stored_forcefield(access.contents(), name).copy()

    def write(self, writer: Writer, name: str, value: object) -> None:
        check_labels(value)
        # A plain frame is carried as it is, and `validate` says what it breaks.
        if isinstance(value, ForceField):
            value.check()
        writer.sections.put_frame(name, cast(Frame, value))

    def summarize(self, contents: Contents, name: str) -> Document:
        forcefield, summary = stored_forcefield(contents, name), super().summarize(contents, name)
        forcefield.meta.setdefault("styles", [])  # molrs does without
        if rules := [f"{name} {rule}" for rule in forcefield.broken_rules()]:
            return summary | {"molrs_obstacles": rules + summary["molrs_obstacles"]}
        stated = {key: forcefield.meta.get(key) for key in ("name", "units", "special_bonds")}
        styles = {
            style.key: {"rows": style.table.count, **style.params} for style in forcefield.styles
        }
        facts = {key: value for key, value in stated.items() if value} | styles
        return {"kind": self.kind, "molrs_obstacles": summary["molrs_obstacles"], **facts}

    def check(self, validation: Validation, name: str) -> None:
        super().check(validation, name)
        contents = validation.contents
        forcefield = stored_forcefield(contents, name)
        rules = list(forcefield.broken_rules())
        for rule in rules:
            validation.fails(f"{name} {rule}")
        linked = contents.frame("system") or contents.frame("frame")
        # MolRec has readers report a name that leads nowhere, and not refuse it.
        for link in forcefield.broken_links(linked) if linked and not rules else ():
            validation.departs(link)

    def salvage(self, salvage: Salvage, name: str) -> None:
        """With a parameter or a link gone, what is left would give wrong energies."""
        super().salvage(salvage, name)
        if "frame" in salvage.store.listing("")[0]:
            salvage.check_arrays("frame")
        if any(key.startswith(f"{name}/") or _LINKS.match(key) for key in salvage.lost):
            raise FormatError(f"{name} is not whole")


def stored_forcefield(contents: Contents, name: str = "forcefield") -> ForceField:
    return ForceField.from_frame(contents.frame(name) or Frame())
