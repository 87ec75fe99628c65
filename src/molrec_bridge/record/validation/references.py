"""What one part of a record says of another: row numbers, targets and ids."""

from __future__ import annotations

import numpy as np

from molrec_bridge.codec.contents import Contents
from molrec_bridge.model import Block, Frame
from molrec_bridge.model.checks import check_references
from molrec_bridge.record.validation.findings import Findings


class References:
    def __init__(self, contents: Contents, findings: Findings) -> None:
        self._contents, self._findings = contents, findings

    def _block_at(self, path: str) -> Block | None:
        """The block that a path such as `/system/atoms` names in a frame-shaped section."""
        section, _, name = path[1:].partition("/")
        if section not in self._contents.sections or self._contents.kind(section) != "frame":
            return None
        return (self._contents.frame(section) or Frame()).get(name)

    def _is_in_a_sequence(self, path: str) -> bool:
        section, _, name = path[1:].partition("/")
        if section not in self._contents.sections or self._contents.kind(section) != "sequence":
            return False
        layout = self._contents.layout(section)
        return layout is not None and name in layout.tracks

    def check_frame(self, section: str, frame: Frame, system: Frame | None, where: str) -> None:
        """`where` is the section, or the frame of a sequence."""
        around = dict(system.blocks) if system else {}
        for name, block in frame.blocks.items():
            for column, target in block.targets.items():
                if target.startswith("/"):
                    is_own = target.startswith(f"/{section}/")
                    found = frame.get(target.split("/", 2)[2]) if is_own else self._block_at(target)
                    around |= {} if found is None else {target: found}
                exists = target in around or target in frame or self._is_in_a_sequence(target)
                if not exists and np.ma.count(block[column]):
                    self._findings.fails(
                        f"{section}/{name}/{column} refers to {target}, which does not exist"
                    )
            self._check_ids(section, name, block, system)
        with self._findings.noting(where):
            # Each path is resolved above, so that none is looked for in the system again.
            check_references(Frame.of(around | frame.blocks, {}, None, None, None))

    def _check_ids(self, section: str, name: str, block: Block, system: Frame | None) -> None:
        fixed = system.get(name) if system else None
        if fixed is None or "id" not in fixed or "id" not in block:
            return
        if not np.array_equal(block["id"], fixed["id"]):
            self._findings.fails(f"{section}/{name}/id differs from system/{name}/id")

    def check_declared(self, block: str, targets: object, columns: set[str]) -> None:
        for column in sorted(targets.keys() - columns) if isinstance(targets, dict) else ():
            self._findings.fails(f"{block} has a target for {column!r}, which is not a column")

    def check_observable(self, key: str, target: object, rows: int | None) -> None:
        """`rows` is the length of the axis that belongs to the target, if there is such an axis."""
        if not isinstance(target, str) or not target.startswith("/"):
            return
        if self._is_in_a_sequence(target):
            return
        block = self._block_at(target)
        if block is None:
            self._findings.fails(f"{key} refers to {target}, which does not exist")
        elif rows not in (None, block.count):
            self._findings.fails(f"{key} has {rows} rows, but {target} has {block.count}")
