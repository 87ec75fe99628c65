"""GRO and GROMOS-96 files, frame by frame.

MDAnalysis reads only the first frame of a GRO file, and takes a cut box as it is. ASE would make
one structure of all the atoms of a GROMOS-96 file.
"""

from __future__ import annotations

import functools
import io
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.formats.ase_files import AseSource
from molrec_bridge.formats.contract import ASE, MDANALYSIS, Format, InputFile, Omission, Source
from molrec_bridge.formats.mdanalysis_files import MDAnalysisSource, TimestepSource
from molrec_bridge.formats.molecules.models import clock_in, parsed, stream_of
from molrec_bridge.formats.text import (
    check_unended_table,
    has_short_last_number,
    open_text,
    take_rows,
)
from molrec_bridge.model import Parts


def _is_cut_box(row: str) -> bool:
    """A box has three or nine numbers, which programs write with the same number of decimals."""
    if row.endswith("\n"):
        return False
    numbers = row.split()  # compared as rows of one number each
    return len(numbers) not in (3, 9) or has_short_last_number(numbers)


def _is_one_whole_frame(path: str) -> bool:
    try:
        with open_text(path) as lines:
            _, count = itertools.islice(lines, 2)
            rest = itertools.islice(lines, int(count), None)
            box, _title, next_count = (next(rest, "\n") for _ in range(3))
            return not (_is_cut_box(box) or next_count.strip().isdecimal())
    except (ValueError, EOFError, OSError):  # reading it as one frame says what is wrong
        return True


def open_gro(file: InputFile) -> Source:
    return _OneFrame(file) if _is_one_whole_frame(file.path) else GroSource(file)


class _OneFrame(MDAnalysisSource):
    def read(self, frames: slice) -> Iterator[Parts]:
        if self.length:
            with open_text(self.path) as lines:
                self._universe.trajectory.ts.data.update(clock_in(next(lines)))
        return super().read(frames)


class GroSource(TimestepSource):
    _labels: list[str] | None = None

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        box = ""
        with open_text(self.path) as lines:
            for title in lines:
                count = next(lines, "")
                if count.strip():
                    rows = take_rows(lines, int(count), self.job, self.name)
                    earlier, box = box, next(lines, "")
                    if _is_cut_box(box):
                        raise EOFError("its box is missing or stops early")
                    if earlier and not box.endswith("\n"):
                        check_unended_table([earlier, box], self.job, self.name)
                    yield functools.partial(self._parts, [title, count, *rows, box])
                elif title.strip() or any(map(str.strip, lines)):
                    raise EOFError("its title is not followed by the number of atoms")

    def _parts(self, rows: list[str]) -> Parts:
        from MDAnalysis.coordinates.GRO import GROReader
        from MDAnalysis.topology.GROParser import GROParser

        labels = [row[:20] for row in rows[2:-1]]
        if labels != self._labels:
            self._universe = parsed(GROParser, rows)
            self._labels = labels
        self._universe.trajectory = reader = GROReader(stream_of(rows))
        reader.ts.data.update(clock_in(rows[0]))
        return self._encoder.encode(self._universe.atoms)


_ANGSTROMS_PER_NM = 10
#: The lines of a frame's blocks, by the name of each.
Blocks = dict[str, list[str]]


class G96Source(AseSource):
    def _stream(self) -> Iterator[Callable[[], Parts]]:
        frame: Blocks = {}
        with open_text(self.path) as stream:
            lines = (line for line in stream if line.strip() and not line.startswith("#"))
            for line in lines:
                name = line.strip()
                if name in ("TITLE", "TIMESTEP", "POSITION") and "POSITION" in frame:
                    yield functools.partial(self._parts, frame)
                    frame = {}
                if name == "POSITIONRED":
                    raise ValueError("its POSITIONRED block does not say what the atoms are")
                frame[name] = _block(name, lines)
        yield functools.partial(self._parts, frame)

    def _parts(self, frame: Blocks) -> Parts:
        from ase.io.gromos import read_gromos

        from molrec_bridge.ase.fields import VELOCITY_TO_ANGSTROM_PER_PS

        known = (name for name in ("POSITION", "BOX") if name in frame)
        atoms = read_gromos(io.StringIO("".join(f"{n}\n{''.join(frame[n])}END\n" for n in known)))
        if rows := frame.get("VELOCITY") or frame.get("VELOCITYRED"):
            velocities = np.array([row.split()[-3:] for row in rows], float) * _ANGSTROMS_PER_NM
            atoms.set_velocities(velocities / VELOCITY_TO_ANGSTROM_PER_PS)
        if "TIMESTEP" in frame:
            step, time = frame["TIMESTEP"][0].split()
            atoms.info |= {"step": int(step), "time": float(time), "time_unit": "ps"}
        return self._encode(atoms)


def _block(name: str, lines: Iterator[str]) -> list[str]:
    rows: list[str] = []
    for line in lines:
        if line.strip() == "END":
            return rows
        rows.append(line)
    raise EOFError(f"its {name[:20]} block has no END")


GRO = Format(
    MDANALYSIS,
    "GRO",
    "GROMACS GRO",
    suffixes=("gro",),
    reader=open_gro,
    checked_by="tests/formats/molecules/test_molecules.py::test_a_gro_title_gives_time_and_step",
)
G96 = Format(
    ASE,
    "gromos",
    "GROMOS-96",
    suffixes=("g96",),
    reader=G96Source,
    checked_by="tests/formats/molecules/test_molecules.py::"
    "test_g96_frames_have_their_velocities_and_clock",
)
GRO_BY_ASE = Format(
    ASE,
    "gromacs",
    "GRO, with `--engine ase`",
    reader=AseSource,
    omissions=(Omission("a time", rb"\bt= *\d"),),
)
