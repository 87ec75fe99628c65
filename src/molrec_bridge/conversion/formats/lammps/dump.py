"""LAMMPS text dumps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from molrec_bridge.conversion.formats.energies.lammps_log import tables_of_logs
from molrec_bridge.conversion.formats.lammps import common as lammps
from molrec_bridge.conversion.formats.lammps.clock import DumpClock
from molrec_bridge.conversion.formats.text import open_text, take_rows
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.errors import InputError
from molrec_bridge.model import Array, Box, Frame, Parts
from molrec_bridge.model.conventions import COLUMN_DTYPES, FORCE, POSITION, VELOCITY

_RENAMED = {"mol": "mol_id", "q": "charge"}
_WORDS = ("type", "typelabel", "element")
_INTEGERS = ("id", "mol", "proc", "procp1", "ix", "iy", "iz")
# In order of preference; those that end in `s` or `su` are fractions of the cell.
_COORDINATE_SUFFIXES = ("", "u", "s", "su")

Items = dict[str, tuple[list[str], list[str]]]


class DumpSource(Source):
    def __init__(self, path: str, name: str, format_name: str, job: Job) -> None:
        super().__init__(path, name, format_name, job)
        self._system: Frame | None = None
        try:
            first = next(self._snapshots())
        except (ValueError, EOFError, OSError, StopIteration) as error:
            raise self.unreadable(0, error) from error
        present = {*first["ATOMS"][0], *first}
        quantities = {"velocities": VELOCITY, "forces": FORCE, "times": ("TIME",)}
        needed_for = [label for label, names in quantities.items() if present & set(names)]
        stated = first["UNITS"][1][0].strip() if "UNITS" in first else None
        style = lammps.style_of(name, stated, needed_for, job)
        self.units, self._rescale = lammps.stored_units(style), lammps.rescaler(style, name, job)
        self._clock = None
        if job.lammps_logs and job.lammps_units and "TIME" not in first:
            self._clock = DumpClock.of(name, tables_of_logs(job), job.notices)

    def _snapshots(self) -> Iterator[Items]:
        """For each snapshot: by item, the words after its title and the lines under it."""
        items: Items = {}
        with open_text(self.path) as stream:
            lines = (line for line in stream if line.strip())
            for line in lines:
                first, *words = line.split()
                if first.upper() != "ITEM:" or not words:
                    raise ValueError(f"expected an ITEM line, and found {line.strip()[:40]!r}")
                title = words[0].upper()
                if title == "ATOMS":
                    count = int(items["NUMBER"][1][0])
                    yield items | {title: (words[1:], take_rows(lines, count, self.job, self.name))}
                    items = {}
                elif title in ("TIMESTEP", "TIME", "UNITS", "NUMBER", "BOX"):
                    items[title] = (
                        words[1:],
                        take_rows(lines, 3 if title == "BOX" else 1, self.job, self.name),
                    )
                else:
                    raise ValueError(f"ITEM: {words[0]} is not part of a dump of atoms")
        if items:
            raise EOFError("it ends before its atoms")

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return (functools.partial(self._parts, items) for items in self._snapshots())

    def _parts(self, items: Items) -> Parts:
        box = _box(items["BOX"][0][1:], items["BOX"][1])
        columns = _table(*items["ATOMS"])
        if "id" in columns:
            order = np.argsort(columns["id"], kind="stable")
            columns = {name: values[order] for name, values in columns.items()}
        else:
            self.job.notices.assumed(
                f"{self.name} has no id column; its rows are taken to keep their order"
            )
        atoms = _positions(columns, box)
        for name, values in columns.items():
            if name == "type":
                atoms = lammps.type_columns(values) | atoms
            elif name == "typelabel":
                atoms["type"] = values
            else:
                is_taken = (
                    name in COLUMN_DTYPES
                    and COLUMN_DTYPES[name] != "float64"
                    and name not in _INTEGERS + _WORDS
                )
                atoms[f"lammps_{name}" if is_taken else _RENAMED.get(name, name)] = values
        step = int(items["TIMESTEP"][1][0])
        time = float(items["TIME"][1][0]) if "TIME" in items else None
        if time is None and self._clock is not None:
            time = self._clock.time_at(step)
        frame = Frame({"atoms": atoms}, box=box, step=step, time=time)
        system, state = Parts.split(frame)
        if system != self._system:
            self._system = system
        return self._rescale(Parts(self._system, state))


def _dtype_of(column: str) -> str:
    if column in _WORDS:
        return "O"
    return "i8" if column in _INTEGERS or column.startswith(("i_", "i2_")) else "f8"


def _table(names: list[str], rows: list[str]) -> dict[str, Array]:
    if len(set(names)) < len(names) or not names:
        raise ValueError(f"its columns {names} are not named once each")
    kinds: list[Any] = [(f"f{at}", _dtype_of(name)) for at, name in enumerate(names)]
    table = np.loadtxt(rows, kinds, comments=None, ndmin=1) if rows else np.empty(0, kinds)
    return {name: np.ascontiguousarray(table[f"f{at}"]) for at, name in enumerate(names)}


def _box(words: list[str], rows: list[str]) -> Box:
    numbers = np.array([row.split() for row in rows], float)
    flags = [word for word in words if len(word) == 2 and set(word) <= set("pfsm")]
    if len(flags) not in (0, 3):
        raise ValueError(f"{' '.join(words)!r} does not give three boundaries")
    boundary = [flag == "pp" for flag in flags] if flags else None
    if "abc" in words:
        return Box(numbers[:, :3].T, numbers[:, 3], boundary)
    xy, xz, yz = tilts = numbers[:, 2] if numbers.shape[1] > 2 else np.zeros(3)
    # A dump gives the box that encloses the tilted cell, not the cell's own bounds.
    low = numbers[:, 0] - (min(0, xy, xz, xy + xz), min(0, yz), 0)
    high = numbers[:, 1] - (max(0, xy, xz, xy + xz), max(0, yz), 0)
    return lammps.tilted_box(low, high, tilts, boundary)


def _positions(columns: dict[str, Array], box: Box) -> dict[str, Array]:
    """Take one set of coordinates out of `columns`. Any other set stays, as extra columns."""
    suffix = next((s for s in _COORDINATE_SUFFIXES if {f"x{s}", f"y{s}"} <= columns.keys()), None)
    if suffix is None:
        raise InputError(f"the dump has no coordinates, only the columns {', '.join(columns)}")
    is_flat = f"z{suffix}" not in columns
    flat = np.zeros(len(columns[f"x{suffix}"]))
    values = np.array([columns.pop(axis + suffix, flat) for axis in POSITION])
    if suffix.startswith("s"):
        values = box.vectors @ values + box.origin[:, None]
        values[2] *= not is_flat
    return dict(zip(POSITION, values, strict=True))
