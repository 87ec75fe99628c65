"""Writing LAMMPS data files, with the numbered types that they need."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.adapter.packing import vector_columns, vectors
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.forcefields.loading import ends_of
from molrec_bridge.forcefields.potential import groups
from molrec_bridge.forcefields.storing import in_one_direction
from molrec_bridge.formats.contract import Job, OutputFile, Source, Stream
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.forcefield_writer import ForceFieldWriter
from molrec_bridge.formats.lammps.styles import (
    ATOM_STYLE,
    COEFFICIENTS,
    ELLIPSOID,
    MOST_TYPES,
    RELATIONS,
    TITLE,
    AtomStyle,
    Types,
    atom_style,
    declared_types,
)
from molrec_bridge.formats.topologies import refusing_unfit, write_lines
from molrec_bridge.formats.writers import in_units, only_one
from molrec_bridge.model import Array, Block, Frame
from molrec_bridge.model.box import standard_form
from molrec_bridge.model.quantities import ENDPOINTS, IMAGE, POSITION
from molrec_bridge.model.transforms import Motion
from molrec_bridge.model.units import PRESETS, REDUCED, Units, factor

# These agree on lengths, masses and charges.
_ANGSTROM_STYLES = ("real", "metal")


def write_data_file(file: OutputFile, stream: Stream) -> None:
    name, job = file.input_name, file.job
    only = only_one(stream, file.format.name)
    source, given = only.source, only.parts.joined()
    kept = lammps.kept_style(given)
    forcefield = file.forcefield()
    style = _chosen_style(source, kept, name, job) or ("real" if forcefield else None)
    units = style or lammps.assumed_style(name, lammps.velocities_in(given), job)
    converted = next(in_units(iter([only]), Units(PRESETS[units]), job))
    frame = converted.joined().shallow_copy()
    if ATOM_STYLE in frame.meta:  # elsewhere, a column such as `theta` may mean something else
        lammps.to_style(frame["atoms"], source.units.own | frame["atoms"].units, units)
    if forcefield is not None:
        with refusing_unfit(file):
            _write_with_commands(file, ForceFieldWriter(forcefield, frame, units, job.notices))
        return
    declared = declared_types(frame)
    if REDUCED not in (kept, units):
        scale = factor(PRESETS[kept or "metal"]["mass"], PRESETS[units]["mass"])
        declared["atom"].masses = [mass * scale for mass in declared["atom"].masses]
    if COEFFICIENTS in frame.meta:
        _settle_coefficients(frame, kept, style, name, job)
    else:
        style = units
    write_lines(file.path, DataWriter(frame, declared, style, job.notices).lines())


def _write_with_commands(file: OutputFile, forcefield: ForceFieldWriter) -> None:
    """Beside the data file go the commands that read it, and any maps for `fix cmap`."""
    frame, path = forcefield.frame, Path(file.path)
    script, maps = (path.with_name(path.stem + suffix) for suffix in (".in", ".cmap"))
    if script == path:
        raise InputError(f"{path.name} is the name that the LAMMPS commands get; choose another")
    data = DataWriter(frame, declared_types(frame), forcefield.units, file.job.notices, True)
    write_lines(file.path, data.lines())
    write_lines(str(script), forcefield.commands(path.name, data.atom_style.name, maps.name))
    if grids := list(forcefield.cmap_lines()):
        write_lines(str(maps), grids)


def _chosen_style(source: Source, kept: str | None, name: str, job: Job) -> str | None:
    """The unit style that was asked for, or else the one that the frames came from."""
    if source.units.is_reduced:
        return lammps.known_style(name, REDUCED, job)
    return lammps.known_style(name, None, job) or kept


def _settle_coefficients(
    frame: Frame, kept: str | None, style: str | None, name: str, job: Job
) -> None:
    """Coefficients cannot be converted, so no header may put them in other units than theirs."""
    if style == kept:
        return
    if kept is None and style in (*_ANGSTROM_STYLES, REDUCED):
        job.notices.assumed(
            f"{name}: the Coeffs sections, whose unit style was never stated, "
            f"are taken to be in {style} units"
        )
        return
    del frame.meta[COEFFICIENTS]
    job.notices.lost(
        f"{name}: the Coeffs sections are left out: they are in {kept or 'real or metal'} units, "
        f"and cannot be converted to {style}"
    )


_LABEL = re.compile(r"[^\s\d*#][^\s#]*")
# The kind of type that each section of coefficients has a row for.
_KINDS_OF_COEFFICIENTS = {
    "atom": "pair pairij",
    "bond": "bond",
    "angle": "angle bondbond bondangle",
    "dihedral": "dihedral middlebondtorsion endbondtorsion angletorsion angleangletorsion "
    "bondbond13",
    "improper": "improper angleangle",
}
_KINDS = {
    title: kind for kind, titles in _KINDS_OF_COEFFICIENTS.items() for title in titles.split()
}


@dataclass
class Numbering:
    #: The type of each row, from 1.
    numbers: Array
    #: What each type is called: its label, the name that it was made from, or its number.
    names: list[str]
    #: Whether these are LAMMPS's own types, and not made from other names.
    is_original: bool

    def labels(self) -> list[str]:
        """A label for each type, or none: LAMMPS takes no partial list."""
        usable = set(filter(_LABEL.fullmatch, self.names))
        return self.names if self.is_original and len(usable) == len(self.names) else []


def numbered(block: Block, declared: Types, *fallbacks: str) -> Numbering:
    """Number the rows by their type, or else by the first of the `fallbacks` columns."""
    column = next((name for name in ("type_id", "type", *fallbacks) if name in block), None)
    words = ["1"] * block.count if column is None else list(map(str, block[column].tolist()))
    names = declared.labels or [str(number + 1) for number in range(declared.count)]
    if not all(word.isdecimal() and 0 < int(word) <= MOST_TYPES for word in set(words)):
        names = list(dict.fromkeys([*declared.labels, *words]))
        numbers = {name: number for number, name in enumerate(names, 1)}
        return Numbering(np.array([numbers[word] for word in words]), names, bool(declared.labels))
    types = np.array(words, int)
    names = [*names, *map(str, range(len(names) + 1, types.max(initial=0) + 1))]
    if column == "type_id" and "type" in block:
        for number, label in dict(zip(types.tolist(), block["type"].tolist(), strict=True)).items():
            if not str(label).isdecimal():
                names[number - 1] = str(label)
    return Numbering(types, names, is_original=True)


def _by_atom_types(name: str, block: Block, atoms: Numbering) -> Numbering:
    """For relations without types: one for each row of atom types, read from either end."""
    kinds = atoms.numbers[ends_of(block, RELATIONS[name])] - 1
    firsts, type_of = groups(kinds if name == "impropers" else in_one_direction(kinds))
    names = ["-".join(atoms.names[kind] for kind in row) for row in kinds[firsts].tolist()]
    return Numbering(type_of + 1, names, is_original=False)


def split_by_element(types: Numbering, elements: Array, notices: Notices) -> None:
    """A substitution in ASE leaves the old type, under which LAMMPS would take it for the host."""
    pairs = Counter(zip(types.numbers.tolist(), elements.tolist(), strict=True))
    owners: dict[int, str] = {}
    for (number, element), _ in pairs.most_common():
        if element not in ("", "X") and owners.setdefault(number, element) != element:
            types.names.append(element)
            types.numbers[(types.numbers == number) & (elements == element)] = len(types.names)
            notices.assumed(
                f"atom type {types.names[number - 1]} has both {owners[number]} and {element}, "
                f"so {element} gets the new type {len(types.names)}"
            )


@dataclass
class Coefficients:
    """One `Coeffs` section."""

    title: str
    lines: list[str]

    @property
    def kind(self) -> str | None:
        return _KINDS.get(self.title.split()[0].lower())

    @property
    def type_count(self) -> int:
        """How many types it has coefficients for."""
        rows = (line.partition("#")[0].split() for line in self.lines[1:])
        return len({words[0] for words in rows if words})


def coefficient_sections(text: str) -> list[Coefficients]:
    sections: list[Coefficients] = []
    for line in text.split("\n"):
        title = line.partition("#")[0].strip()
        if TITLE.fullmatch(title):
            sections.append(Coefficients(title, []))
        if sections:
            sections[-1].lines.append(line)
    return sections


_STYLES_IN_AMU = (None, "real", "metal", "electron")
# The shapes of these particles are in sections that are not read.
_FLAGS_OF_UNREAD = ("bodyflag", "lineflag", "triangleflag")


class DataWriter:
    """`frame` and the `declared` masses are in the units of `style`, or of real and metal if None.

    LAMMPS wants a along x, so everything is rotated.
    """

    def __init__(
        self,
        frame: Frame,
        declared: dict[str, Types],
        style: str | None,
        notices: Notices,
        has_forcefield: bool = False,
    ) -> None:
        box, atoms = frame.box, frame["atoms"]
        if box is None or not box.volume:
            raise InputError(
                "a LAMMPS data file needs a cell with a volume, and the frame has none"
            )
        self._frame, self._declared, self._style, self._notices = frame, declared, style, notices
        # LAMMPS's cells are right-handed.
        self._signs = (1, 1, 1 if np.linalg.det(box.vectors) > 0 else -1)
        self._rotation, upper = standard_form(box.vectors)
        self._cell, self._low = (upper + 0.0).tolist(), (box.origin @ self._rotation).tolist()
        self._coefficients = coefficient_sections(str(frame.meta.get(COEFFICIENTS, "")))
        for section in self._coefficients:  # a record may have these and no table of types
            if section.kind and not declared[section.kind].count:
                declared[section.kind].count = section.type_count
        self._relations = {
            name: _each_once(name, frame[name]) if name in frame else Block() for name in RELATIONS
        }
        self._types = {"atom": numbered(atoms, declared["atom"], "element", "name")}
        if "element" in atoms and not has_forcefield:
            split_by_element(self._types["atom"], atoms["element"], notices)
        for name, block in self._relations.items():
            if block.count and block.keys().isdisjoint(("type", "type_id")):
                self._types[name[:-1]] = _by_atom_types(name, block, self._types["atom"])
            else:
                self._types[name[:-1]] = numbered(block, declared[name[:-1]])
        # Only LAMMPS's own have the numbers of its maps.
        cmaps = frame.get("cmaps", Block())
        self._cmaps = cmaps if "type_id" in cmaps else Block()
        self._columns = self._atom_columns()
        self.atom_style = self._chosen_style()

    def lines(self) -> Iterator[str]:
        yield from self._header()
        for kind, types in self._types.items():
            if labels := types.labels():
                yield from _section(f"{kind.title()} Type Labels", _from_one(len(labels)), labels)
        yield from self._masses()
        yield from self._fitting_coefficients()
        yield from self._atoms()
        ids = self._columns["id"]
        for name, block in self._relations.items():
            if block.count:
                ends = [ids[block[end].astype(int)] for end in ENDPOINTS[: RELATIONS[name]]]
                types = self._types[name[:-1]]
                yield from _section(name.title(), _from_one(block.count), types.numbers, *ends)
        if count := self._cmaps.count:
            ends = list(ids[ends_of(self._cmaps, 5)].T)
            yield from _section("CMAP", _from_one(count), self._cmaps["type_id"], *ends)

    def _atom_columns(self) -> dict[str, Array]:
        atoms = self._frame["atoms"]
        # In full width, so that turning them rounds nothing.
        columns = {n: c.astype(float) if c.dtype.kind == "f" else c for n, c in atoms.items()}
        columns |= vector_columns(POSITION, vectors(atoms, POSITION))
        columns = Motion(self._rotation.T).columns(columns) | {"type": self._types["atom"].numbers}
        ids = atoms.get("id")
        if ids is None or ids.min() < 1 or len(np.unique(ids)) < atoms.count:
            columns["id"] = _from_one(atoms.count)
        columns.setdefault("mol_id", np.ones(atoms.count, int))
        if not atoms.keys().isdisjoint(IMAGE):
            for name, sign in zip(IMAGE, self._signs, strict=True):
                columns[name] = atoms.get(name, np.zeros(atoms.count)).astype(int) * sign
        return columns

    def _chosen_style(self) -> AtomStyle:
        """The style of the file that the atoms came from if it can hold them, or a plain one."""
        atoms = self._frame["atoms"]
        has_bonds = any(block.count for block in self._relations.values())
        with contextlib.suppress(ValueError):  # it is missing, or is no style
            kept = atom_style(str(self._frame.meta.get(ATOM_STYLE, "")).split())
            if self._holds_atoms(kept) and (kept.has_bonds or not has_bonds):
                return kept
        has_bond_types = any(self._types[name[:-1]].names for name in RELATIONS)
        if has_bond_types or "mol_id" in atoms:
            return atom_style(["full" if "charge" in atoms else "molecular"])
        return atom_style(["charge" if "charge" in atoms else "atomic"])

    def _holds_atoms(self, style: AtomStyle) -> bool:
        columns, needed = self._columns, set(style.atoms)
        if not needed <= columns.keys():
            return False
        if any(columns[flag].any() for flag in needed.intersection(_FLAGS_OF_UNREAD)):
            return False
        if "ellipsoidflag" in needed and columns["ellipsoidflag"].any():
            is_turned = not np.allclose(self._rotation, np.eye(3), rtol=0, atol=1e-12)
            if is_turned or not set(ELLIPSOID) <= columns.keys():
                return False
        atoms = self._frame["atoms"]
        return not any(atoms[name].any() for name in atoms.keys() & {"charge", "mol_id"} - needed)

    def _ellipsoids(self) -> Array:
        if "ellipsoidflag" not in self.atom_style.atoms:
            return np.empty(0, int)
        return np.flatnonzero(self._columns["ellipsoidflag"])

    def _header(self) -> Iterator[str]:
        stated = {"timestep": self._frame.step, "units": self._style}
        facts = (f"{key} = {value}" for key, value in stated.items() if value is not None)
        yield ", ".join(["LAMMPS data file from molrec-bridge", *facts])
        yield ""
        for name, block in ({"atoms": self._frame["atoms"]} | self._relations).items():
            if block.count:
                yield f"{block.count} {name}"
            if names := self._types[name[:-1]].names:
                yield f"{len(names)} {name[:-1]} types"
        if self._cmaps.count:
            yield f"{self._cmaps.count} crossterms"
        if count := len(self._ellipsoids()):
            yield f"{count} ellipsoids"
        yield ""
        cell, low = self._cell, self._low
        for at, axis in enumerate(POSITION):
            yield f"{low[at]} {low[at] + cell[at][at]} {axis}lo {axis}hi"
        if any(tilts := (cell[0][1], cell[0][2], cell[1][2])):
            yield "{} {} {} xy xz yz".format(*tilts)
        for kind, types in self._types.items():
            if kind != "atom" and types.names and not types.is_original:
                yield f"\n# {kind} types"
                yield from (
                    f"# {n} {' '.join(name.split())}" for n, name in enumerate(types.names, 1)
                )

    def _masses(self) -> Iterator[str]:
        from molrec_bridge.ase.elements import standard_masses

        if self.atom_style.has_own_masses:
            return
        atoms, types = self._frame["atoms"], self._types["atom"]
        declared = self._declared["atom"].masses if types.is_original else []
        by_type = np.full(len(types.names), np.nan)
        by_type[: len(declared)] = declared
        masses = atoms.get("mass")
        if "density" in self.atom_style.atoms:  # a hybrid, whose Masses are not those of its atoms
            masses = None
        elif masses is None and "element" in atoms and self._style in _STYLES_IN_AMU:
            of_type = by_type[types.numbers - 1]
            masses = np.where(np.isnan(of_type), standard_masses(atoms["element"]), of_type)
        if masses is not None:
            by_type[types.numbers - 1] = masses
            # LAMMPS has one mass for each type; otherwise they are left out, and listed as lost.
            if not np.array_equal(by_type[types.numbers - 1], masses):
                return
        if np.isnan(by_type).all():
            return
        if unknown := (np.flatnonzero(np.isnan(by_type)) + 1).tolist():
            self._notices.assumed(
                f"LAMMPS needs a mass for every type, so the unused atom types {unknown[:20]} get 1"
            )
        comments = [f"# {' '.join(name.split())}" for name in types.names]
        by_type = np.nan_to_num(by_type, nan=1)
        yield from _section("Masses", _from_one(len(by_type)), by_type, comments)

    def _fitting_coefficients(self) -> Iterator[str]:
        for section in self._coefficients:
            if section.kind and section.type_count != len(self._types[section.kind].names):
                self._notices.lost(
                    f"{section.title} is left out: it is for {section.type_count} "
                    f"{section.kind} types, and there are {len(self._types[section.kind].names)}"
                )
            else:
                yield "\n" + "\n".join(section.lines).strip()

    def _atoms(self) -> Iterator[str]:
        columns, style = self._columns, self.atom_style
        names = [*style.atoms, *(IMAGE if "ix" in columns else ())]
        yield from _section(f"Atoms # {style.name}", *(columns[name] for name in names))
        if "vx" in columns:
            at_rest = np.zeros(len(columns["id"]))
            velocities = (columns.get(name, at_rest) for name in style.velocities)
            yield from _section("Velocities", columns["id"], *velocities)
        if len(rows := self._ellipsoids()):
            yield from _section("Ellipsoids", *(columns[name][rows] for name in ("id", *ELLIPSOID)))


def _from_one(count: int) -> Array:
    return np.arange(1, count + 1)


def _section(title: str, *columns: ArrayLike) -> Iterator[str]:
    yield f"\n{title}\n"
    for row in zip(*(np.asarray(column).tolist() for column in columns), strict=True):
        yield " ".join(map(str, row))


def _each_once(name: str, block: Block) -> Block:
    """A PDB file lists each bond from both ends, and LAMMPS would apply its force twice."""
    if "type_id" in block or not block.count:  # LAMMPS's own, where a repeated term is meant
        return block
    ends = np.stack([block[end] for end in ENDPOINTS[: RELATIONS[name]]], axis=1).astype(int)
    if name != "impropers":
        is_backwards = ends[:, 0] > ends[:, -1]
        ends[is_backwards] = np.fliplr(ends)[is_backwards]
    terms = np.column_stack([ends, numbered(block, Types()).numbers])
    rows = np.sort(np.unique(terms, axis=0, return_index=True)[1])
    return Block({column: values[rows] for column, values in block.items()})
