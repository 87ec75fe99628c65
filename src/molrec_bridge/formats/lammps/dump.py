"""LAMMPS text dumps, which may go on with the atoms of a data file, a record or an earlier dump."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from molrec_bridge.errors import InputError
from molrec_bridge.formats.contract import OWN, Format, Job, Source
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.data import LAMMPS_DATA
from molrec_bridge.formats.lammps.dump_writer import write_dump
from molrec_bridge.formats.lammps.log import DumpClock, history_of
from molrec_bridge.formats.lammps.styles import ATOM_STYLE, COEFFICIENTS, TYPES, declared_types
from molrec_bridge.formats.mrec import RECORD
from molrec_bridge.formats.text import READ_ERRORS, open_text, take_rows
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.checks import different_element
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import COLUMN_DTYPES, FORCE, IMAGE, POSITION, VELOCITY
from molrec_bridge.model.transforms import Rescaler, rows_with_ids, select_atoms

_RENAMED = {"mol": "mol_id", "q": "charge"}
_WORDS = ("type", "typelabel", "element")
_INTEGERS = ("id", "mol", "proc", "procp1", "ix", "iy", "iz")
# In order of preference; those that end in `s` or `su` are fractions of the cell.
_COORDINATE_SUFFIXES = ("", "u", "s", "su")
_DEPENDS_ON_STYLE = {
    "velocities": VELOCITY,
    "forces": FORCE,
    "times": ("TIME",),
    "rotations": [name + axis for name in ("omega", "angmom", "tq") for axis in POSITION],
}

Items = dict[str, tuple[list[str], list[str]]]


class DumpSource(Source):
    def _set_up(self) -> None:
        """If the topology has the dump's atoms, they keep its bonds, masses and unit style."""
        topology, first = self.file.topology, next(self._snapshots())
        own = Parts.split(Frame({"atoms": self._atoms(first)[0]})).system or Frame()
        known = _known_system(own, topology) if topology else None
        style = self._settle_style(first, topology if known else None, known)
        self._style = style or lammps.assumed_style(self.name, _needing_units(first), self.job)
        self.units = lammps.stored_units(self._style)
        self._rescale = lammps.rescaler(self._style, self.name, self.job)
        self._clock = None
        if self.job.lammps_logs and style and "TIME" not in first:
            self._clock = DumpClock.of(
                self.name, history_of(self.job), self.job.notices, self._steps()
            )
        self._meta = {lammps.UNIT_STYLE: style} if style else {}
        self._known = None
        if topology and known:
            rescale = Rescaler(topology.units, self.units, topology.name, self.job.notices)
            self._known = rescale(Parts(None, known)).state
            # A system that earlier frames already have must stay as it is.
            added = self._meta if _is_given_data_file(topology) else {}
            self._meta = self._known.meta = added | known.meta
        #: The last system as the file has it, and as it is passed on.
        self._systems: tuple[Frame | None, Frame | None] = None, None

    def _settle_style(
        self, first: Items, earlier: Source | None, known: Frame | None
    ) -> str | None:
        """The unit style, if it is stated here or by the `earlier` source of the same atoms."""
        job = self.job
        stated = first["UNITS"][1][0].strip() if "UNITS" in first else None
        style = lammps.known_style(self.name, stated, job) or lammps.kept_style(known)
        if earlier and (job.lammps_logs or _is_given_data_file(earlier)):
            # Neither a data file nor a restart's log need say its units, or the log its timestep.
            lammps.share_style(self.name if stated else earlier.name, style, job)
        if earlier and job.lammps_logs and earlier not in job.lammps_logs:
            job.lammps_logs.append(earlier)
        return style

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
                    if missing := {"TIMESTEP", "NUMBER", "BOX"} - items.keys():
                        raise ValueError(f"a snapshot has no ITEM: {min(missing)}")
                    count = int(items["NUMBER"][1][0])
                    if count < 0:
                        raise ValueError(f"it announces {count} atoms")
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

    def _steps(self) -> Iterator[int]:
        with contextlib.suppress(*READ_ERRORS):  # reading the frames reports it
            yield from (int(items["TIMESTEP"][1][0]) for items in self._snapshots())

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return (functools.partial(self._parts, items) for items in self._snapshots())

    def _atoms(self, items: Items) -> tuple[Block, Box]:
        box = _box(items["BOX"][0][1:], items["BOX"][1])
        columns = _table(*items["ATOMS"])
        if "id" in columns:
            order = np.argsort(columns["id"], kind="stable")
            columns = {name: values[order] for name, values in columns.items()}
        else:
            self.job.notices.assumed(
                f"{self.name} has no id column; its rows are taken to keep their order"
            )
        atoms = _positions(columns, box, self.name)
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
        return Block(atoms), box

    def _parts(self, items: Items) -> Parts:
        if "UNITS" in items and items["UNITS"][1][0].strip().lower() != self._style:
            raise InputError(f"{self.name} changes its unit style from {self._style} part way")
        atoms, box = self._atoms(items)
        lammps.to_stored_units(atoms, self._style)
        step = int(items["TIMESTEP"][1][0])
        time = float(items["TIME"][1][0]) if "TIME" in items else None
        if time is None and self._clock is not None:
            time = self._clock.time_at(step)
        own, state = Parts.split(Frame({"atoms": atoms}, box=box, step=step, time=time))
        if own != self._systems[0]:
            self._systems = own, self._completed(own)
        return Parts(self._systems[1], self._rescale(Parts(None, state)).state)

    def _completed(self, own: Frame | None) -> Frame:
        system = self._rescale(Parts(None, own or Frame())).state
        if self._known is not None:
            known = _of_group(system, self._known, self.file.topology)
            if _has_same_atoms(system, known):
                return _continued(system, known)
            missing = [*self._known, *self._known["atoms"].keys() - columns_of(system).keys()]
            if missing := sorted(set(missing) - {"atoms"}):
                self.job.notices.lost(
                    f"{self.name}: atoms come or go, and those frames have no {', '.join(missing)}"
                )
        return Frame.of(system.blocks, dict(self._meta))


def _needing_units(items: Items) -> list[str]:
    """What a snapshot has on which real and metal units differ."""
    present = {*items["ATOMS"][0], *items}
    return [label for label, names in _DEPENDS_ON_STYLE.items() if present & set(names)]


def _dtype_of(column: str) -> str:
    if column in _WORDS:
        return "O"
    return "i8" if column in _INTEGERS or column.startswith(("i_", "i2_")) else "f8"


def _table(names: list[str], rows: list[str]) -> dict[str, Array]:
    if len(set(names)) < len(names) or not names:
        raise ValueError(f"its columns {names} are not named once each")
    if rows and len(rows[0].split()) != len(names):
        raise ValueError(f"it names {len(names)} columns, and a row has {len(rows[0].split())}")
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


def _positions(columns: dict[str, Array], box: Box, name: str) -> dict[str, Array]:
    """Take one set of coordinates out of `columns`. Any other set stays, as extra columns."""
    suffixes = _coordinate_suffixes(columns)
    if not {"x", "y"} <= suffixes.keys():
        raise InputError(f"{name} has no coordinates, only the columns {', '.join(columns)}")
    is_tilted = np.count_nonzero(box.vectors - np.diag(box.vectors.diagonal()))
    if is_tilted and len(set(suffixes.values())) > 1:
        given = " ".join(axis + suffix for axis, suffix in suffixes.items())
        raise InputError(
            f"{name} has {given}: kinds of coordinates that do not mix in a tilted cell"
        )
    values = np.zeros((3, len(columns["x" + suffixes["x"]])))
    for at, (axis, suffix) in enumerate(suffixes.items()):
        values[at] = columns.pop(axis + suffix)
        if suffix.endswith("u") and (flags := columns.get(f"i{axis}")) is not None:
            # These coordinates have had their flags applied, and nobody must do so again.
            columns[f"lammps_i{axis}"], columns[f"i{axis}"] = flags, np.zeros_like(flags)
    if all(suffix.endswith("u") for suffix in suffixes.values()):
        # Flags of 0 say that the paths are continuous already, however far an atom moves.
        for flag in IMAGE:
            columns.setdefault(flag, np.zeros(values.shape[1], np.int64))
    scaled = [at for at, suffix in enumerate(suffixes.values()) if suffix.startswith("s")]
    if scaled:
        values[scaled] = (box.vectors @ values + box.origin[:, None])[scaled]
    return dict(zip(POSITION, values, strict=True))


def _coordinate_suffixes(columns: dict[str, Array]) -> dict[str, str]:
    """For each axis that the dump has, the kind of coordinate to read: one for all if it can be."""
    present = {axis: [s for s in _COORDINATE_SUFFIXES if axis + s in columns] for axis in POSITION}
    present = {axis: kinds for axis, kinds in present.items() if kinds}
    shared = [s for s in _COORDINATE_SUFFIXES if all(s in kinds for kinds in present.values())]
    return {axis: (shared or kinds)[0] for axis, kinds in present.items()}


_LASTING = Frame(meta=dict.fromkeys((lammps.UNIT_STYLE, ATOM_STYLE, TYPES, COEFFICIENTS)))
# A dump prints six digits unless it is told otherwise.
_PRINTED = 1e-5


def _known_system(own: Frame, source: Source) -> Frame | None:
    """The system of `source`, if it came from LAMMPS and has the atoms of a dump's `own`."""
    if source.format_name not in (RECORD.name, LAMMPS_DATA.name, LAMMPS_DUMP.name):
        return None
    known = _last_system(source)
    if "type_id" not in columns_of(known):
        return None
    dumped = _of_group(own, known, source)
    if not _has_same_atoms(own, dumped):
        return None
    # Ids run from 1 in most systems, so the types must agree too, unless the user vouches for it.
    return known if _is_given_data_file(source) or _has_same_types(own, dumped) else None


def _of_group(own: Frame, known: Frame, topology: Source | None) -> Frame:
    """A dump may be of a group: only its atoms of a topology that the user has named."""
    ours, theirs = columns_of(own).get("id"), known["atoms"].get("id")
    if topology is None or topology.file.frames or ours is None or theirs is None:
        return known
    rows = rows_with_ids(ours, theirs) if len(ours) < len(theirs) else None
    return known if rows is None else select_atoms(Parts(None, known), rows).state


def _is_given_data_file(source: Source) -> bool:
    """Whether `source` is a data file that was named as the topology."""
    return source.format == LAMMPS_DATA and not source.file.frames


def offer_record_to_logs(record: Source, job: Job) -> None:
    """Logs that come without dumps go on with the unit style and the clock of their record."""
    style = lammps.kept_style(_last_system(record)) if record.length else None
    if style and job.lammps_units in (None, style):
        lammps.share_style(record.name, style, job)
        job.lammps_logs.append(record)


def _last_system(source: Source) -> Frame:
    """A source that cannot seek is judged by its first frame."""
    number = max(0, (source.length or 0) - 1)
    parts = next(source.read(slice(number, number + 1)), Parts(source.system, Frame()))
    if parts.system is None:
        parts = Parts.split(parts.state, _LASTING)
    assert parts.system is not None
    system = parts.system.shallow_copy()
    system.meta |= {key: value for key, value in parts.state.meta.items() if key in _LASTING.meta}
    return system


def _has_same_atoms(own: Frame, known: Frame) -> bool:
    ours, theirs = columns_of(own), known["atoms"]
    key = "id" if "id" in ours else "type_id"
    if key not in ours or key not in theirs or not np.array_equal(ours[key], theirs[key]):
        return False
    return different_element(ours, theirs) is None


def _has_same_types(own: Frame, known: Frame) -> bool:
    ours = columns_of(own)
    key = "type_id" if "type_id" in ours else "type"
    return key not in ours or np.array_equal(ours[key], known["atoms"].get(key, ()))


def _continued(own: Frame, known: Frame) -> Frame:
    """The `known` system, changed where the dump's `own` differs, as its charges or types may."""
    ours, atoms = own["atoms"], Block.of(dict(known["atoms"]), own["atoms"].count, known["atoms"])
    if "type_id" in ours and not np.array_equal(ours["type_id"], atoms["type_id"]):
        _change_types(atoms, ours, known)
    for name, values in ours.items():
        if name not in atoms:
            atoms[name] = values
        elif name == "type" and "type_id" in ours:
            continue  # the dump has the number, and the known system may have its label
        elif values.dtype.kind == "f":
            if not np.allclose(values, atoms[name], rtol=_PRINTED, atol=0):
                atoms[name] = values
        elif not np.array_equal(values, atoms[name]):
            atoms[name] = values
    return known.with_blocks(known.blocks | {"atoms": atoms})


def _change_types(atoms: Block, ours: Block, known: Frame) -> None:
    """Give each atom the label, mass and element of the type that it has in the dump."""
    before, after = atoms["type_id"].astype(int), ours["type_id"].astype(int)
    declared = declared_types(known)["atom"]
    atoms["type_id"], atoms["type"] = ours["type_id"], ours["type"]
    if declared.labels:
        atoms["type"] = np.array(declared.labels, object)[after - 1]
    # In a hybrid style, atoms may have masses of their own beside those of the types.
    if declared.masses and "mass" in atoms and "hybrid" not in str(known.meta.get(ATOM_STYLE)):
        masses = np.array(declared.masses)
        to_stored_unit = atoms["mass"][0] / masses[before[0] - 1]
        atoms["mass"] = masses[after - 1] * to_stored_unit
    for name in atoms.keys() & {"element", "atomic_number"}:
        by_type = dict(zip(before.tolist(), atoms[name].tolist(), strict=True))
        if by_type.keys() >= set(after.tolist()):
            values = [by_type[number] for number in after.tolist()]
            atoms[name] = np.array(values, atoms[name].dtype)
        else:
            del atoms[name]


LAMMPS_DUMP = Format(
    OWN,
    "lammps-dump",
    "LAMMPS dump",
    aliases=("lammps-dump-text",),
    suffixes=("lammpstrj", "lammpsdump", "dump"),
    recognises=lambda file: file.text.lstrip().startswith("ITEM:"),
    precedence=1,
    reader=DumpSource,
    writer=write_dump,
    checked_against="LAMMPS's own thermo and displacements",
    checked_by="tests/engines/test_lammps_runs.py::"
    "test_a_joined_restart_has_lammps_own_thermo_and_displacements",
)
