"""Reading LAMMPS data files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.conversion.formats.lammps import common as lammps
from molrec_bridge.conversion.formats.text import check_unended_table, open_text
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.conventions import ENDPOINTS, POSITION, VELOCITY

STYLES = {
    "atomic": "id type x y z",
    "charge": "id type charge x y z",
    **dict.fromkeys(("bond", "angle", "molecular"), "id mol_id type x y z"),
    "full": "id mol_id type charge x y z",
    "sphere": "id type diameter density x y z",
    "dipole": "id type charge x y z mux muy muz",
}
RELATIONS = {"bonds": 2, "angles": 3, "dihedrals": 4, "impropers": 4}
IMAGES = ("ix", "iy", "iz")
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
            if data.unended_table:
                check_unended_table(data.unended_table, job, name)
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
            lammps.share_style(name, data.stated_units, job)
        self.units, rescale = lammps.stored_units(style), lammps.rescaler(style, name, job)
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
        title = line = ""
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
        is_unended = not line[-1:].isspace() and "#" not in line
        self.unended_table = self.sections.get(title, []) if is_unended else []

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
        if remark and remark[0].partition("/")[0] in STYLES:
            return STYLES[remark[0].partition("/")[0]].split()
        fitting = [
            s
            for s in ("atomic", "charge", "molecular", "full")
            if table.shape[1] - len(STYLES[s].split()) in (0, 3)
        ]
        types = {str(number + 1) for number in range(int(self.header["atom types"][0]))}
        fitting = [s for s in fitting if set(table[:, STYLES[s].split().index("type")]) <= types]
        if "bonds" in self.sections and "charge" in fitting:
            fitting.remove("charge")
        if len(fitting) != 1 or (
            remark and remark[0] in ("hybrid", "ellipsoid", "spin", "electron")
        ):
            raise ValueError(
                f"its atom style is not clear; write one of {', '.join(STYLES)} after the "
                "title, as in 'Atoms # full'"
            )
        return STYLES[fitting[0]].split()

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
        names += IMAGES if table.shape[1] == len(names) + 3 else ()
        table = table[np.argsort(table[:, 0].astype(int), kind="stable")]
        atoms, labels = Block(), self._labels("atom")
        for name, words in zip(names, table.T, strict=True):
            if name == "type":
                atoms.update(lammps.type_columns(words, labels))
            else:
                atoms[name] = words.astype(int if name in ("id", "mol_id", *IMAGES) else float)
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
        for name, arity in RELATIONS.items():
            table, labels = self._table(name, name), self._labels(name[:-1])
            if len(table):
                ends = {ENDPOINTS[at]: rows_of(table[:, 2 + at]) for at in range(arity)}
                frame[name] = ends | lammps.type_columns(table[:, 1], labels)
        if self._coefficients:
            frame.meta[COEFFICIENTS] = "\n".join(self._coefficients).strip()
        return frame
