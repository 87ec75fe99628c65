"""LAMMPS data files, read and written."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
from ase.data import atomic_masses, atomic_numbers

from molrec_bridge.conventions import ENDPOINTS, POSITION, VELOCITY
from molrec_bridge.conversion import lammps
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.conversion.text import open_text
from molrec_bridge.errors import InputError
from molrec_bridge.hosts.packing import vectors
from molrec_bridge.model import Array, Block, Box, Frame, Parts

_STYLES = {
    "atomic": "id type x y z",
    "charge": "id type charge x y z",
    **dict.fromkeys(("bond", "angle", "molecular"), "id mol_id type x y z"),
    "full": "id mol_id type charge x y z",
    "sphere": "id type diameter density x y z",
    "dipole": "id type charge x y z mux muy muz",
}
_RELATIONS = {"bonds": 2, "angles": 3, "dihedrals": 4, "impropers": 4}
_IMAGES = ("ix", "iy", "iz")
#: The `Coeffs` sections, as the text that they were.
COEFFICIENTS = "lammps_coefficients"
_HEADER_LINE = re.compile(r"((?:[-+.\d][-+.\deE]*\s+)+)([a-z][a-z ]*)", re.IGNORECASE)
_TITLE = re.compile(r"[a-z ]+", re.IGNORECASE)


class DataSource(Source):
    length = 1

    def __init__(self, path: str, name: str, format_name: str, job: Job, frames: bool) -> None:
        """Without `frames` only the topology is wanted, so the velocities need no units."""
        super().__init__(path, name, format_name, job)
        try:
            with open_text(path) as stream:
                data = _DataFile(stream)
            frame = data.frame()
        except (ValueError, KeyError, IndexError, EOFError, OSError) as error:
            raise self.unreadable(0, error) from error
        for title in data.sections:
            job.notices.lost(f"{name}: the section {title.title()} is not read")
        moves = frames and "vx" in frame["atoms"] and vectors(frame["atoms"], VELOCITY).any()
        if frames or data.stated_units or job.lammps_units:
            style = lammps.style_of(name, data.stated_units, ["velocities"] * bool(moves), job)
        else:
            style = "metal"
        if not frames:
            # The trajectory comes from the same run, and seldom says so itself.
            job.lammps_units = job.lammps_units or data.stated_units
        self.units, rescale = lammps.units_and_rescaler(style, name, job)
        self._parts = rescale(Parts.split(frame, Frame(meta={COEFFICIENTS: ""})))
        self.system = self._parts.system

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        yield lambda: self._parts


class _DataFile:
    def __init__(self, stream: IO[str]) -> None:
        first_line = stream.readline()
        stated, step = (
            re.search(rf"{key}\s*=\s*(\w+)", first_line) for key in ("units", "timestep")
        )
        self.stated_units, self._step = stated and stated[1], step and int(step[1])
        self.header: dict[str, Array] = {}
        self.sections: dict[str, list[str]] = {}
        self._remarks: dict[str, str] = {}
        self._coefficients: list[str] = []
        title = ""
        for line in stream:
            text, _, remark = (part.strip() for part in line.partition("#"))
            if _TITLE.fullmatch(text):
                title = " ".join(text.lower().split())
                self._remarks[title] = remark
            if title.endswith("coeffs"):
                self._coefficients.append(line.strip())
            elif title:
                self.sections.setdefault(title, []).extend(
                    [text] * bool(text and not _TITLE.fullmatch(text))
                )
            elif match := _HEADER_LINE.fullmatch(text):
                self.header[" ".join(match[2].lower().split())] = np.array(match[1].split(), float)
            elif text:
                raise ValueError(f"{text[:40]!r} is not a header line")

    def _table(self, title: str, counted_as: str) -> Array:
        """Take a section out, as words. It must have as many rows as the header announces."""
        rows, count = self.sections.pop(title, []), int(self.header.get(counted_as, [0])[0])
        if len(rows) != count:
            raise EOFError(
                f"it announces {count} {counted_as}, and {title.title()} has {len(rows)}"
            )
        words = [row.split() for row in rows]
        if len(set(map(len, words))) > 1:
            raise ValueError(f"the rows of {title.title()} differ in length")
        return np.array(words, object).reshape(count, -1 if count else 0)

    def _labels(self, kind: str) -> dict[str, str]:
        return dict(row.split()[:2] for row in self.sections.pop(f"{kind} type labels", []))

    def _style(self, table: Array) -> list[str]:
        remark = self._remarks.get("atoms", "").lower().split()[:1]
        if remark and remark[0].partition("/")[0] in _STYLES:
            return _STYLES[remark[0].partition("/")[0]].split()
        fitting = [
            s
            for s in ("atomic", "charge", "molecular", "full")
            if table.shape[1] - len(_STYLES[s].split()) in (0, 3)
        ]
        types = {str(number + 1) for number in range(int(self.header["atom types"][0]))}
        fitting = [s for s in fitting if set(table[:, _STYLES[s].split().index("type")]) <= types]
        if "bonds" in self.sections and "charge" in fitting:
            fitting.remove("charge")
        if len(fitting) != 1 or (
            remark and remark[0] in ("hybrid", "ellipsoid", "spin", "electron")
        ):
            raise ValueError(
                f"its atom style is not clear; write one of {', '.join(_STYLES)} after the "
                "title, as in 'Atoms # full'"
            )
        return _STYLES[fitting[0]].split()

    def _box(self) -> Box:
        header = self.header
        if "avec" in header:
            return Box(np.transpose([header[f"{n}vec"] for n in "abc"]), header.get("abc origin"))
        low, high = np.transpose([header.get(f"{n}lo {n}hi", (-0.5, 0.5)) for n in POSITION])
        return lammps.tilted_box(low, high, header.get("xy xz yz", np.zeros(3)))

    def frame(self) -> Frame:
        table = self._table("atoms", "atoms")
        if not len(table):
            raise ValueError("it has no atoms")
        names = self._style(table)
        names += _IMAGES if table.shape[1] == len(names) + 3 else ()
        table = table[np.argsort(table[:, 0].astype(int), kind="stable")]
        atoms, labels = Block(), self._labels("atom")
        for name, words in zip(names, table.T, strict=True):
            if name == "type":
                atoms.update(lammps.type_columns(words, labels))
            else:
                atoms[name] = words.astype(int if name in ("id", "mol_id", *_IMAGES) else float)
        ids = atoms["id"]
        if (ids[1:] == ids[:-1]).any():
            raise ValueError("two atoms have the same id")

        def rows_of(words: Array) -> Array:
            rows = np.searchsorted(ids, words.astype(int)).clip(max=len(ids) - 1)
            if (ids[rows] != words.astype(int)).any():
                raise ValueError("it refers to an atom id that Atoms does not have")
            return rows

        if "masses" in self.sections:
            masses = {
                labels.get(row[0], row[0]): float(row[1])
                for row in self._table("masses", "atom types")
            }
            atoms["mass"] = [masses[kind] for kind in atoms["type"].tolist()]
        if "velocities" in self.sections:
            table = self._table("velocities", "atoms")
            table = table[np.argsort(rows_of(table[:, 0])), 1:].astype(float)
            atoms.update(
                zip((*VELOCITY, "omegax", "omegay", "omegaz"), table.T.copy(), strict=False)
            )
        frame = Frame({"atoms": atoms}, box=self._box(), step=self._step)
        for name, arity in _RELATIONS.items():
            table, labels = self._table(name, name), self._labels(name[:-1])
            if len(table):
                ends = {ENDPOINTS[at]: rows_of(table[:, 2 + at]) for at in range(arity)}
                frame[name] = ends | lammps.type_columns(table[:, 1], labels)
        if self._coefficients:
            frame.meta[COEFFICIENTS] = "\n".join(self._coefficients).strip()
        return frame


def _numbered_types(block: Block, *fallbacks: str) -> tuple[Array, list[str]]:
    """Each row's type number, and the label of each number."""
    name = next((n for n in ("type_id", "type", *fallbacks) if n in block), None)
    words = ["1"] * block.count if name is None else list(map(str, block[name].tolist()))
    if all(word.isdecimal() and 0 < int(word) < 1 << 20 for word in words):
        numbers = np.array(words, int)
        return numbers, [str(n + 1) for n in range(numbers.max(initial=0))]
    labels = {word: number + 1 for number, word in enumerate(dict.fromkeys(words))}
    return np.array([labels[word] for word in words]), list(labels)


def write_data(path: str, frame: Frame, style: str) -> None:
    """`frame` is in the units of `style`. LAMMPS wants a along x, so everything is rotated."""
    atoms, box = frame["atoms"], frame.box
    if box is None or not box.volume:
        raise InputError("a LAMMPS data file needs a cell with a volume, and the frame has none")
    basis, upper = np.linalg.qr(box.vectors * (1, 1, np.sign(np.linalg.det(box.vectors))))
    signs = np.sign(np.diag(upper))
    rotation, cell = basis * signs, (upper * signs[:, None] + 0.0).tolist()
    low = (box.origin @ rotation).tolist()
    types, labels = _numbered_types(atoms, "element", "name")
    relations = {name: frame[name] for name in _RELATIONS if name in frame and frame[name].count}
    numbered = {name: _numbered_types(block) for name, block in relations.items()}
    lines = [
        f"LAMMPS data file from molrec-bridge, units = {style}",
        "",
        f"{atoms.count} atoms",
        f"{len(labels)} atom types",
    ]
    for name, block in relations.items():
        lines += [f"{block.count} {name}", f"{len(numbered[name][1])} {name[:-1]} types"]
    lines += ["", *(f"{low[i]} {low[i] + cell[i][i]} {n}lo {n}hi" for i, n in enumerate(POSITION))]
    tilts = cell[0][1], cell[0][2], cell[1][2]
    lines += ["{} {} {} xy xz yz".format(*tilts)] * any(tilts)
    ids = atoms.get("id")
    if ids is None or ids.min() < 1 or len(np.unique(ids)) < atoms.count:
        ids = np.arange(1, atoms.count + 1)

    def section(title: str, *columns: Any) -> None:
        rows = zip(*(np.asarray(column).tolist() for column in columns), strict=True)
        lines.extend(["", title, "", *(" ".join(map(str, row)) for row in rows)])

    masses = atoms.get("mass")
    if masses is None and "element" in atoms and style in ("real", "metal", "electron"):
        masses = atomic_masses[
            [atomic_numbers.get(symbol, 0) for symbol in atoms["element"].tolist()]
        ]
    if masses is not None:
        by_type = np.ones(len(labels))
        by_type[types - 1] = masses
        # LAMMPS has one mass for each type; otherwise they are left out, and listed as lost.
        if np.array_equal(by_type[types - 1], masses):
            section(
                "Masses", np.arange(len(labels)) + 1, by_type, [f"# {label}" for label in labels]
            )
    lines += ["", frame.meta[COEFFICIENTS]] if COEFFICIENTS in frame.meta else []
    has_molecules, has_charges = bool(relations) or "mol_id" in atoms, "charge" in atoms
    atom_style = [["atomic", "charge"], ["molecular", "full"]][has_molecules][has_charges]
    known = {
        "id": ids,
        "type": types,
        "mol_id": atoms.get("mol_id", np.ones(atoms.count, int)),
        "charge": atoms.get("charge"),
    }
    known |= dict(zip(POSITION, (vectors(atoms, POSITION) @ rotation).T, strict=True))
    images = [atoms[name] for name in _IMAGES] if set(_IMAGES) <= atoms.keys() else []
    section(
        f"Atoms # {atom_style}", *(known[name] for name in _STYLES[atom_style].split()), *images
    )
    if "vx" in atoms:
        section("Velocities", ids, *(vectors(atoms, VELOCITY) @ rotation).T)
    for name, block in relations.items():
        ends = [ids[block[end].astype(int)] for end in ENDPOINTS[: _RELATIONS[name]]]
        section(name.title(), np.arange(block.count) + 1, numbered[name][0], *ends)
    with open(path, "w", encoding="utf-8", newline="\n") as stream:
        stream.write("\n".join(lines) + "\n")
