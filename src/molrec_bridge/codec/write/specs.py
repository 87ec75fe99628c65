"""What a schema knows of each array, and a frame sorted into those arrays."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.codec.frames import column_names
from molrec_bridge.model import Array, Block, Box
from molrec_bridge.storage.names import Folder


@dataclass(frozen=True)
class ColumnSpec:
    name: str
    stored: str
    dtype: np.dtype[Any]
    trailing: tuple[int, ...]
    precision: float | None
    target: str | None
    unit: str | None

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.trailing)


@dataclass
class BlockSpec:
    #: An empty block with the shape and alignment that every frame's must have.
    template: Block
    count: int
    columns: dict[str, ColumnSpec] = field(default_factory=dict)
    names: Folder = field(default_factory=column_names)
    #: Whether any column has a unit or a target.
    is_annotated: bool = False
    row_bytes: int = 0
    #: The dtype of each column of single numbers, which is most columns.
    flat: dict[str, np.dtype[Any]] = field(default_factory=dict)

    def add(self, column: ColumnSpec) -> None:
        self.columns[column.name] = column
        self.is_annotated |= bool(column.target or column.unit)
        self.row_bytes += column.row_bytes
        if not column.trailing and column.dtype.kind != "O":
            self.flat[column.name] = column.dtype

    def remove(self, name: str) -> None:
        self.row_bytes -= self.columns.pop(name).row_bytes
        self.flat.pop(name, None)
        self.names = column_names(column.stored for column in self.columns.values())


class KeySpec(NamedTuple):
    name: str
    stored: str
    tag: str


class PreparedFrame(NamedTuple):
    """A frame in the form that the arrays take. Columns and keys go by their given names."""

    blocks: dict[str, tuple[int, dict[str, Array]]]
    keys: dict[str, Any]
    box: Box | None
    step: int
    time: float
    size: int


def coordinates_of(columns: Container[str]) -> str | None:
    """How atom columns of these names hold positions, if they do so in one way."""
    if ("xyz" in columns) == ("x" in columns):
        return None
    return "xyz" if "xyz" in columns else "split"
