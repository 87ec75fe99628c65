"""GRO and GROMOS-96 files, frame by frame. Both count in nm and ps."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from molrec_bridge.adapter.packing import vectors
from molrec_bridge.errors import InputError
from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import ASE, MDANALYSIS, Format, Omission, OutputFile, Stream
from molrec_bridge.formats.mdanalysis_files import as_timestep, write_with_mdanalysis
from molrec_bridge.formats.molecules.atoms import (
    Attributes,
    NamedAtomsSource,
    by_column,
    clock_in,
    elements_in,
    labels,
    state_of,
    title_of,
    words,
)
from molrec_bridge.formats.text import (
    check_unended_table,
    has_short_last_number,
    open_text,
    take_rows,
)
from molrec_bridge.formats.writers import in_units, on_single_lines, only_one
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.box import box_of_dimensions, standard_form
from molrec_bridge.model.quantities import FITTED_KEY, POSITION, VELOCITY

_ANGSTROMS_PER_NM = 10
#: The axis and the lattice vector of each of a box's nine numbers.
_BOX_ORDER = (0, 1, 2, 1, 2, 0, 2, 0, 1), (0, 1, 2, 0, 0, 1, 1, 2, 2)
_LABEL_END, _FIRST_POINT, _USUAL_WIDTH = 20, 24, 8
_OUT_OF_COLUMNS = re.compile(r"(.{15}.*?[\d*])((?:(?:\s+|\s*-)\d*\.\d+){3,6})\s*")


def _box(numbers: list[str]) -> Box | None:
    if len(numbers) not in (3, 9):
        raise ValueError(f"{' '.join(numbers)!r} is not a box, which has three numbers or nine")
    cell = np.zeros((3, 3))
    cell[_BOX_ORDER] = np.array(numbers + ["0"] * (9 - len(numbers)), np.float64)
    return Box(cell * _ANGSTROMS_PER_NM, boundary=cell.any(axis=0)) if cell.any() else None


def _is_cut_box(row: str) -> bool:
    """A box has three or nine numbers, which programs write with the same number of decimals."""
    if row.endswith("\n"):
        return False
    numbers = row.split()  # compared as rows of one number each
    return len(numbers) not in (3, 9) or has_short_last_number(numbers)


class GroSource(NamedAtomsSource):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        box = ""
        with open_text(self.path) as lines:
            for number, title in enumerate(lines):
                count = next(lines, "").strip()
                if number == 1 and not count.isdecimal() and not clock_in(title):
                    return  # a remark after a single structure, which GROMACS passes over too
                if count:
                    rows = take_rows(lines, int(count.split()[0]), self.job, self.name)
                    earlier, box = box, next(lines, "")
                    if _is_cut_box(box):
                        raise EOFError("its box is missing or stops early")
                    if earlier and not box.endswith("\n"):
                        check_unended_table([earlier, box], self.job, self.name)
                    yield functools.partial(self._parts, title, rows, box, number)
                elif title.strip() or any(map(str.strip, lines)):
                    raise EOFError("its title is not followed by the number of atoms")

    def _parts(self, title: str, rows: list[str], box: str, number: int) -> Parts:
        # The distance between two decimal points gives the precision.
        second_point = rows[0].find(".", _FIRST_POINT + 1) if rows else 0
        width = max(_USUAL_WIDTH, second_point - _FIRST_POINT)
        split = [_split(row.rstrip(), width) for row in rows]
        names, numbers = [name for name, _ in split], [fields for _, fields in split]
        size = max(map(len, numbers), default=3)
        if size == 6:  # an atom without a velocity is at rest
            numbers = [
                fields if len(fields) == 6 else [*fields, "0", "0", "0"] for fields in numbers
            ]
        dtype = np.float32 if width == _USUAL_WIDTH else np.float64
        table = np.array(numbers, dtype).reshape(len(rows), size) * _ANGSTROMS_PER_NM
        # The numbers of a very large box touch.
        cell = box.split() if box.count(".") <= len(box.split()) else re.findall(".{10}", box)
        velocities = table[:, 3:] if size == 6 else None
        state = state_of(table[:, :3], _box(cell), velocities, clock_in(title))
        system = self._system_for(names, len(rows), lambda: _gro_atoms(names))
        return Parts(system, as_timestep(state, number))


def _split(row: str, width: int) -> tuple[str, list[str]]:
    """An atom's label, and its three or six numbers."""
    if row[_FIRST_POINT::width][:3] == "...":
        count = 6 if row[_LABEL_END + 5 * width :] else 3
        starts = range(_LABEL_END, _LABEL_END + count * width, width)
        return row[:_LABEL_END], [row[start : start + width] for start in starts]
    if found := _OUT_OF_COLUMNS.fullmatch(row):
        return found[1], found[2].replace("-", " -").split()
    raise ValueError(f"{row.strip()!r} is not an atom with a position")


def _gro_atoms(names: list[str]) -> Attributes:
    def fields(label: str) -> tuple[str, ...]:
        # Some programs let a sixth digit push the rest along.
        at = 6 if len(label) > _LABEL_END + 1 and label[:6].isdecimal() else 5
        return label[:at], label[at : at + 5], label[at + 5 : at + 10], label[at + 10 :]

    return by_column("resids resnames names ids", map(fields, names))


def write_gro(file: OutputFile, stream: Stream) -> None:
    """MDAnalysis writes all but the title, which is where GROMACS keeps the clock."""
    frame = only_one(stream, file.format.name)
    write_with_mdanalysis(file, on_single_lines(iter([frame]), file.job))
    state = next(in_units(iter([frame]), GroSource.units, file.job)).state
    path = Path(file.path)
    _, _, rest = path.read_bytes().partition(b"\n")
    path.write_bytes(f"{title_of(state)}\n".encode() + rest)


#: The lines of a frame's blocks, by the name of each.
Blocks = dict[str, list[str]]
_POSITION_BLOCKS = frozenset({"POSITION", "POSITIONRED"})
_G96_LABEL_END = 24
_G96_START = re.compile(r"(?s)TITLE *\n.*\nPOSITION(RED)? *\n")


class G96Source(NamedAtomsSource):
    widths, guessed = (7, 5), ("elements",)

    def _set_up(self) -> None:
        self.names_atoms = "POSITION" in next(self._frames(), {})

    def _frames(self) -> Iterator[Blocks]:
        frame: Blocks = {}
        with open_text(self.path) as stream:
            lines = (line for line in stream if line.strip() and not line.startswith("#"))
            for name in map(str.strip, lines):
                if name in ("TITLE", "TIMESTEP", *_POSITION_BLOCKS) and _POSITION_BLOCKS & {*frame}:
                    yield frame
                    frame = {}
                frame[name] = _block(name, lines)
        if not _POSITION_BLOCKS & {*frame}:
            raise EOFError("it ends before a POSITION block")
        yield frame

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return (functools.partial(self._parts, *each) for each in enumerate(self._frames()))

    def _parts(self, number: int, frame: Blocks) -> Parts:
        positions, velocities = _vectors(frame, "POSITION"), _vectors(frame, "VELOCITY")
        assert positions is not None
        if velocities is not None and len(velocities) != len(positions):
            raise ValueError(f"it has {len(velocities)} velocities for {len(positions)} atoms")
        clock = clock_in("".join(frame.get("TITLE", [])))
        if "TIMESTEP" in frame:
            step, time = frame["TIMESTEP"][0].split()
            clock = {"step": int(step), "time": float(time)}
        box = _box("".join(frame["BOX"]).split()) if "BOX" in frame else None
        if "GENBOX" in frame:
            box = _general_box([float(word) for word in "".join(frame["GENBOX"]).split()])
        if names := [row[:_G96_LABEL_END] for row in frame.get("POSITION", [])]:
            system = self._system_for(names, len(names), lambda: _g96_atoms(names))
        elif self._known is not None and self._known[1]["atoms"].count == len(positions):
            system = self._known[1]
        else:
            system = self._unnamed_atoms(len(positions))
            self._known = None, system
        return Parts(system, as_timestep(state_of(positions, box, velocities, clock), number))


def _block(name: str, lines: Iterator[str]) -> list[str]:
    rows: list[str] = []
    for line in lines:
        if line.strip() == "END":
            return rows
        rows.append(line)
    raise EOFError(f"its {name[:20]} block has no END")


def _general_box(numbers: list[float]) -> Box | None:
    """GROMOS's own cell: its kind, lengths, angles, Euler angles and origin. Kind 0 is a vacuum."""
    kind, lengths, angles, turns = numbers[0], numbers[1:4], numbers[4:7], numbers[7:10]
    if kind < 0 or (kind and any(turns)):
        raise InputError("a GENBOX that is turned, or a truncated octahedron, is not read")
    box = box_of_dimensions([*(length * _ANGSTROMS_PER_NM for length in lengths), *angles])
    origin = np.array(numbers[10:13] or [0, 0, 0]) * _ANGSTROMS_PER_NM
    return Box(box.vectors, origin) if kind and box else None


def _vectors(frame: Blocks, name: str) -> Array | None:
    """A block's numbers, in Å. Its reduced form, such as POSITIONRED, has no labels."""
    start, rows = (_G96_LABEL_END, frame[name]) if name in frame else (0, frame.get(f"{name}RED"))
    if rows is None:
        return None
    numbers = [re.sub(r"(\d)-", r"\1 -", row[start:]).split()[-3:] for row in rows]
    return np.array(numbers, np.float64).reshape(len(rows), 3) * _ANGSTROMS_PER_NM


def _g96_atoms(names: list[str]) -> Attributes:
    from molrec_bridge.ase.elements import guess_symbol

    rows = ((name[:5], name[6:11], name[12:17], name[17:]) for name in names)
    found = by_column("resids resnames names ids", rows)
    guess = functools.cache(lambda name, residue: guess_symbol(name, None, residue))
    return found | elements_in(map(guess, found["names"], found["resnames"]))


def write_g96(file: OutputFile, stream: Stream) -> None:
    """GROMACS reads a structure only with its labels, and a trajectory only without them."""
    rest = in_units(stream, G96Source.units, file.job)
    first = list(itertools.islice(rest, 2))
    with open(file.path, "w", encoding="utf-8") as out:
        for number, parts in enumerate(itertools.chain(first, rest)):
            frame = parts.joined()
            if not frame["atoms"].keys() & {"x", "xyz"}:
                raise InputError(f"G96 needs positions on every frame, and frame {number} has none")
            for name, rows in _blocks_of(frame, is_reduced=len(first) > 1).items():
                out.write("\n".join([name, *rows, "END\n"]))


def _blocks_of(frame: Frame, is_reduced: bool) -> Blocks:
    def in_nm(numbers: Array) -> str:
        return "".join(f" {number / _ANGSTROMS_PER_NM:14.9f}" for number in numbers.tolist())

    atoms, box, step, time = frame["atoms"], frame.box, frame.step, frame.time
    turn, cell = np.eye(3), None
    if box is not None and box.boundary.any() and box.volume:
        # GROMACS needs a along x, but turning a fitted frame would undo the fit.
        is_fitted = frame.meta.get(FITTED_KEY) is True
        turn, cell = (turn, box.vectors) if is_fitted else standard_form(box.vectors)
    names = [""] * atoms.count if is_reduced else _g96_labels(atoms)
    blocks = {"TITLE": [title_of(frame)]}
    if step is not None and time is not None:
        blocks["TIMESTEP"] = [f"{step:15} {time:14.6f}"]
    for block, columns in (("POSITION", POSITION), ("VELOCITY", VELOCITY)):
        if block == "POSITION" or columns[0] in atoms:
            turned = vectors(atoms, columns) @ turn
            rows = [name + in_nm(row) for name, row in zip(names, turned, strict=True)]
            blocks[f"{block}RED" if is_reduced else block] = rows
    if cell is not None:
        nine = cell[_BOX_ORDER]
        blocks["BOX"] = [in_nm(nine if nine[3:].any() else nine[:3])]
    return blocks


def _g96_labels(atoms: Block) -> list[str]:
    rows = zip(
        np.fmod(labels(atoms, "res_id", default=1), 10**5),
        words(atoms, "res_name", "element", default="UNK"),
        words(atoms, "name", "element", "type", default="X"),
        np.arange(1, atoms.count + 1) % 10**7,
        strict=True,
    )
    return list(itertools.starmap("{:5} {:5.5} {:5.5}{:7}".format, rows))


GRO = Format(
    MDANALYSIS,
    "GRO",
    "GROMACS GRO",
    suffixes=("gro",),
    reader=GroSource,
    writer=write_gro,
    checked_against="`gmx editconf`, and ParmEd",
    checked_by="tests/formats/molecules/test_molecules.py::test_a_gro_title_gives_time_and_step",
)
G96 = Format(
    ASE,
    "gromos",
    "GROMOS-96",
    suffixes=("g96",),
    recognises=lambda file: file.suffix != "trc" and bool(_G96_START.match(file.text)),
    precedence=1,
    reader=G96Source,
    writer=write_g96,
    checked_against="`gmx trjconv`, in and out",
    checked_by="tests/formats/molecules/test_molecules.py::"
    "test_g96_frames_have_their_velocities_and_clock",
    note="A trajectory without names takes its atoms from `-t`. Elements are marked as guessed.",
)
GRO_BY_ASE = Format(
    ASE,
    "gromacs",
    "GRO, with `--engine ase`",
    reader=AseSource,
    omissions=(Omission("a time", rb"\bt= *\d"),),
)
