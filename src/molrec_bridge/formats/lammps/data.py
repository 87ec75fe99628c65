"""Reading LAMMPS data files."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.errors import MALFORMED
from molrec_bridge.forcefields.potential import UnfitError
from molrec_bridge.formats.contract import OWN, Format, Job, Sample, Source
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.lammps.data_writer import write_data_file
from molrec_bridge.formats.lammps.forcefield import read_forcefield
from molrec_bridge.formats.lammps.log import is_log
from molrec_bridge.formats.lammps.script import beside, commands_of
from molrec_bridge.formats.lammps.styles import (
    ATOM_STYLE,
    COEFFICIENTS,
    ELLIPSOID,
    INTEGER_COLUMNS,
    KINDS,
    MOST_TYPES,
    RELATIONS,
    TITLE,
    TYPES,
    AtomStyle,
    Types,
    as_text,
    atom_style,
    names_a_style,
)
from molrec_bridge.formats.lammps.units import UNIT_STYLE
from molrec_bridge.formats.text import check_unended_table, open_text
from molrec_bridge.formats.topologies import adopt
from molrec_bridge.limits import Limits
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.quantities import ENDPOINTS, IMAGE, POSITION
from molrec_bridge.model.units import PRESETS, Units

_HEADER_LINE = re.compile(r"((?:[-+.\d][-+.\deE]*\s+){1,3})([a-z][a-z\s]*)", re.IGNORECASE)


class DataText:
    def __init__(self, lines: Iterator[str], name: str, limits: Limits) -> None:
        first_line = next(lines, "")
        style = re.search(r"units\s*=\s*(\w+)", first_line.lower())
        step = re.search(r"timestep\s*=\s*(\d{1,18})\b(?!\.)", first_line.lower())
        # The first line is free text, so what is no unit style is no statement of one.
        self.unit_style = style[1] if style and style[1] in PRESETS else None
        self.step = int(step[1]) if step else None
        self.header: dict[str, Array] = {}
        #: By title in lower case, the rows of each section that has not been taken.
        self.sections: dict[str, list[str]] = {}
        #: By title, the comment after it.
        self.remarks: dict[str, str] = {}
        self.coefficients: list[str] = []
        self._name, self._limits = name, limits
        title = line = ""
        for line in lines:
            text, _, remark = (part.strip() for part in line.partition("#"))
            if is_title := TITLE.fullmatch(text):
                title = " ".join(text.lower().split())
                self.remarks[title] = remark
            if title.endswith("coeffs"):
                self.coefficients.append(line.strip())
            elif is_title:
                self.sections.setdefault(title, [])
            elif text and title:
                self.sections[title].append(text)
            elif text:
                self._read_header_line(text)
        is_unended = not line[-1:].isspace() and "#" not in line
        self.unended_table = self.sections.get(title, []) if is_unended else []

    def _read_header_line(self, text: str) -> None:
        match = _HEADER_LINE.fullmatch(text)
        if match is None:
            raise ValueError(f"{text[:40]!r} is not a header line")
        keyword = " ".join(match[2].lower().split())
        self.header[keyword] = np.array(match[1].split(), float)
        if keyword == "atoms":
            self._limits.check("rows", self.count(keyword), f"{self._name}: a frame")
        elif keyword.endswith(" types") and self.count(keyword) > MOST_TYPES:
            raise ValueError(f"it announces more than {MOST_TYPES:,} {keyword}")

    def count(self, keyword: str) -> int:
        number = float(self.header.get(keyword, [0])[0])
        if number < 0 or not number.is_integer():
            raise ValueError(f"it announces {number:g} {keyword}")
        return int(number)

    def take(self, title: str, counted_as: str, widths: tuple[int, ...] = ()) -> Array:
        """Take a section out. It must have as many rows as the header announces."""
        is_last = title not in self.remarks or title == list(self.remarks)[-1]
        rows, count = self.sections.pop(title, []), self.count(counted_as)
        if len(rows) != count:
            fault = EOFError if is_last and len(rows) < count else ValueError
            raise fault(f"it announces {count} {counted_as}, and {title.title()} has {len(rows)}")
        words = [row.split() for row in rows]
        found = set(map(len, words))
        if len(found) > 1:
            raise ValueError(f"the rows of {title.title()} differ in length")
        if widths and found - set(widths):
            expected = " or ".join(map(str, widths))
            raise ValueError(f"{title.title()} has {found.pop()} columns, not {expected}")
        return np.array(words, object).reshape(count, -1 if count else 0)


# What a file that names no style may be taken for.
_PLAIN_STYLES = ("atomic", "charge", "molecular", "full")


class DataSource(Source):
    length = 1

    def _set_up(self) -> None:
        """Where only the topology is wanted, the velocities need no units."""
        with open_text(self.path) as stream:
            text = DataText(stream, self.name, self.job.options.limits)
        if text.unended_table:
            check_unended_table(text.unended_table, self.job, self.name)
        frame = _DataFile(text, self.name, self.job).frame()
        for title, rows in text.sections.items():
            if rows:
                self.job.notices.lost(f"{self.name}: the section {title.title()} is not read")
        for keyword, numbers in text.header.items():
            if keyword.startswith("extra ") and numbers.any():
                self.job.notices.lost(f"{self.name}: the header line '{keyword}' is not kept")
        style = lammps.known_style(self.name, text.unit_style, self.job)
        if style is not None:
            frame.meta[UNIT_STYLE] = style
        if script := commands_of(self.job):
            frame = self._under_commands(frame, style, *script)
        self._parts = Parts.split(frame, Frame(meta=frame.meta))
        if self.file.frames:
            style = style or lammps.assumed_style(self.name, lammps.velocities_in(frame), self.job)
            lammps.to_stored_units(self._parts.state["atoms"], style)
            self._parts = lammps.rescaler(style, self.name, self.job)(self._parts)
            self.units = lammps.stored_units(style)
        else:
            lammps.share_style(self.name, style, self.job)
        self.system = self._parts.system

    def _under_commands(
        self, frame: Frame, style: str | None, script: Source, commands: list[list[str]]
    ) -> Frame:
        """The frame as the script sets it up: with its boundaries and its force field."""

        def read_file(name: str) -> list[str]:
            with open_text(beside(script, name)) as lines:
                return list(lines)

        for words in commands:
            if words[0] == "boundary" and frame.box and re.fullmatch("[pfsm]+", "".join(words[1:])):
                frame.box = Box(frame.box.vectors, frame.box.origin, words[1:])
        try:
            if found := read_forcefield(commands, frame, style, read_file):
                adopt(self, *found, "lammps")
                return found[0]
        except UnfitError as term:
            self.unfit_term = f"{term} (in {script.name})"
        except (*MALFORMED, OSError) as error:
            self.unfit_term = f"commands in {script.name} that cannot be followed ({error})"
        return frame

    # A topology stays in the file's own units, which a dump that is opened later may name.
    @functools.cached_property
    def units(self) -> Units:  # type: ignore[override]
        return Units(PRESETS[self.job.lammps_units or "metal"])

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        yield lambda: self._parts


class _DataFile:
    def __init__(self, text: DataText, name: str, job: Job) -> None:
        self._text, self._name, self._job = text, name, job
        self._types = {kind: self._declared(kind) for kind in KINDS}
        self._atoms = Block()

    def frame(self) -> Frame:
        text = self._text
        style = self._read_atoms()
        self._read_masses()
        if "velocities" in text.sections:
            # Tools that know nothing of rotation write the velocity alone.
            widths = tuple({4, 1 + len(style.velocities)})
            table = text.take("velocities", "atoms", widths)
            self._add_by_id(table, style.velocities[: table.shape[1] - 1])
        if "ellipsoidflag" in self._atoms and text.count("ellipsoids"):
            self._add_by_id(text.take("ellipsoids", "ellipsoids", (8,)), ELLIPSOID)
        _add_masses_from_density(self._atoms)
        frame = Frame({"atoms": self._atoms}, box=self._box(), step=text.step)
        for name, arity in RELATIONS.items():
            table = text.take(name, name, (2 + arity,))
            if len(table):
                ends = {ENDPOINTS[at]: self._rows_of(table[:, 2 + at]) for at in range(arity)}
                frame[name] = ends | self._type_columns(name[:-1], table[:, 1])
        if len(table := text.take("cmap", "crossterms", (7,))):
            ends = {end: self._rows_of(table[:, at]) for at, end in enumerate(ENDPOINTS, 2)}
            frame["cmaps"] = ends | lammps.type_columns(table[:, 1])
        frame.meta = {ATOM_STYLE: style.name, TYPES: as_text(self._types)}
        if text.coefficients:
            frame.meta[COEFFICIENTS] = "\n".join(text.coefficients).strip()
        return frame

    def _declared(self, kind: str) -> Types:
        types, title = Types(self._text.count(f"{kind} types")), f"{kind} type labels"
        if title in self._text.sections:
            table = self._text.take(title, f"{kind} types", (2,))
            types.labels = _in_order_of_types(table, title, {})
        return types

    def _type_columns(self, kind: str, words: Array) -> dict[str, Array]:
        types = self._types[kind]
        columns = lammps.type_columns(words, types.labels_by_number())
        # Labels may also come from a `labelmap` command, and then have no numbers here.
        if "type_id" in columns and columns["type_id"].max() > types.count:
            raise ValueError(
                f"it announces {types.count} {kind} types, and uses type {columns['type_id'].max()}"
            )
        return columns

    def _read_atoms(self) -> AtomStyle:
        table = self._text.take("atoms", "atoms")
        if not len(table):
            raise ValueError("it has no atoms")
        style = self._style(table)
        if table.shape[1] - len(style.atoms) not in (0, len(IMAGE)):
            raise ValueError(
                f"Atoms has {table.shape[1]} columns, and the atom style {style.name} has "
                f"{len(style.atoms)}, or three more with image flags"
            )
        table = table[np.argsort(table[:, 0].astype(int), kind="stable")]
        for name, words in zip((*style.atoms, *IMAGE), table.T, strict=False):
            if name == "type":
                self._atoms.update(self._type_columns("atom", words))
            else:
                is_integer = name in INTEGER_COLUMNS or name in IMAGE
                self._atoms[name] = words.astype(int if is_integer else float)
        ids = self._atoms["id"]
        if (ids[1:] == ids[:-1]).any():
            raise ValueError("two atoms have the same id")
        return style

    def _style(self, table: Array) -> AtomStyle:
        remark = self._text.remarks["atoms"].lower().replace(",", " ").split()
        if names_a_style(remark):
            return atom_style(remark)
        styles = [atom_style([name]) for name in _PLAIN_STYLES]
        fitting = [style for style in styles if self._fits(style, table)]
        if len(fitting) != 1:
            raise ValueError(
                "its atom style is not clear; write it after the title, as in 'Atoms # full'"
            )
        if remark or (fitting[0].name != "atomic" and not self._text.count("bonds")):
            self._job.notices.assumed(
                f"{self._name} names no atom style, and is read as {fitting[0].name}; "
                "if it is another, write that after the title, as in 'Atoms # sphere'"
            )
        return fitting[0]

    def _fits(self, style: AtomStyle, table: Array) -> bool:
        if table.shape[1] - len(style.atoms) not in (0, len(IMAGE)):
            return False
        if self._text.count("bonds") and not style.has_bonds:
            return False
        declared = self._types["atom"]
        types = {*map(str, range(1, declared.count + 1)), *declared.labels}
        return set(table[:, style.atoms.index("type")]) <= types

    def _read_masses(self) -> None:
        if "masses" not in self._text.sections:
            return
        types, table = self._types["atom"], self._text.take("masses", "atom types", (2,))
        labels = types.labels_by_number()
        if "type_id" in self._atoms:
            numbers = {label: number for number, label in labels.items()}
            types.masses = list(map(float, _in_order_of_types(table, "masses", numbers)))
        by_type = {labels.get(kind, kind): float(mass) for kind, mass in table}
        if "mass" not in self._atoms and "density" not in self._atoms:
            if unknown := set(self._atoms["type"].tolist()) - by_type.keys():
                raise ValueError(f"no Atom Type Labels section links {min(unknown)} to a mass")
            self._atoms["mass"] = [by_type[kind] for kind in self._atoms["type"].tolist()]

    def _rows_of(self, words: Array) -> Array:
        ids, wanted = self._atoms["id"], words.astype(int)
        rows: Array = np.searchsorted(ids, wanted).clip(max=len(ids) - 1)
        if (ids[rows] != wanted).any():
            raise ValueError("it refers to an atom id that Atoms does not have")
        return rows

    def _add_by_id(self, table: Array, names: tuple[str, ...]) -> None:
        """Add the columns of a section whose rows begin with an atom id. Other atoms get zeros."""
        rows = self._rows_of(table[:, 0])
        if len(np.unique(rows)) < len(rows):
            raise ValueError(f"it gives {names[0]} twice for one atom")
        for name, words in zip(names, table.T[1:], strict=True):
            self._atoms[name] = np.zeros(self._atoms.count)
            self._atoms[name][rows] = words.astype(float)

    def _box(self) -> Box:
        header = self._text.header
        if "avec" in header:
            axes = zip("abc", np.eye(3), strict=True)
            edges = [header.get(f"{name}vec", default) for name, default in axes]
            return Box(np.transpose(edges), header.get("abc origin"))
        low, high = np.transpose([header.get(f"{n}lo {n}hi", (-0.5, 0.5)) for n in POSITION])
        return lammps.tilted_box(low, high, header.get("xy xz yz", np.zeros(3)))


def _in_order_of_types(table: Array, title: str, numbers: dict[str, str]) -> list[str]:
    """The second column of a section with a row for each type. `numbers` resolves labels."""
    values = {int(numbers.get(kind, kind)): value for kind, value in table}
    if sorted(values) != list(range(1, len(table) + 1)):
        raise ValueError(f"{title.title()} does not have each type once")
    return [values[number] for number in sorted(values)]


def _add_masses_from_density(atoms: Block) -> None:
    """Spheres and ellipsoids state a density. For a point particle, that number is its mass."""
    if "diameter" in atoms:
        volume = math.pi / 6 * atoms["diameter"] ** 3
    elif "shapex" in atoms:
        volume = math.pi / 6 * atoms["shapex"] * atoms["shapey"] * atoms["shapez"]
    elif "ellipsoidflag" in atoms:
        volume = np.zeros(atoms.count)
    else:
        return
    atoms["mass"] = atoms["density"] * np.where(volume > 0, volume, 1)


def _is_data_file(file: Sample) -> bool:
    counts = (r"(?m)^\s*\d+\s+atom types", r"(?m)^\s*\d+\s+atoms")
    # A log reports the same counts as it reads a data or restart file.
    return not is_log(file) and all(re.search(count, file.text) for count in counts)


LAMMPS_DATA = Format(
    OWN,
    "lammps-data",
    "LAMMPS data file",
    suffixes=("data", "lmp"),
    recognises=_is_data_file,
    precedence=1,
    reader=DataSource,
    writer=write_data_file,
    checked_against="LAMMPS's energies",
    checked_by="tests/engines/test_lammps_data_files.py::test_samples_have_the_same_energies",
)
