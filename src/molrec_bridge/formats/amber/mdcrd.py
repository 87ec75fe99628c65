"""Amber's text trajectories: of positions, of velocities and of forces."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator

import numpy as np

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.errors import InputError
from molrec_bridge.forcefields.potential import KJ_PER_KCAL
from molrec_bridge.formats.amber.convention import TO_PER_PICOSECOND, checked_box
from molrec_bridge.formats.contract import MDANALYSIS, Format, Sample, Source
from molrec_bridge.formats.mdanalysis_files import TimestepSource, as_timestep
from molrec_bridge.formats.text import open_text
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.box import standard_dimensions
from molrec_bridge.model.quantities import FORCE, POSITION, VELOCITY

_OCTAHEDRAL = 109.4712206
_AMBER_TOPOLOGIES = ("TOP", "PRMTOP", "PARM7")
# A title, then numbers of the form F8.3.
_TRAJECTORY = re.compile(r".*\n(.{0,2}R[EX].*\n)?([ \d-]{4}\.\d{3}){3,10} *\n")
# MDTraj puts a blank between the lengths of its box.
_SPACED_BOX = re.compile(r"([ \d]{4}\.\d{3}) ([ \d]{4}\.\d{3}) ([ \d]{4}\.\d{3})(?=\s*$)")
#: By format, the columns that its numbers are, and what takes them to Å, ps and kJ/mol.
_CONTENTS = {
    "TRJ": (POSITION, 1),
    "MDVEL": (VELOCITY, TO_PER_PICOSECOND),
    "MDFRC": (FORCE, KJ_PER_KCAL),
}


def fixed_width(rows: list[str], width: int) -> Array:
    """The numbers in these lines. They may touch each other, so spaces cannot tell them apart."""
    rows = [row.rstrip() for row in rows]
    for row in rows:
        if len(row) % width:
            raise ValueError(f"{row[:80]!r} is not in columns of {width} characters")
    text = "".join(rows)
    if "*" in text:
        raise ValueError("a number was too large for its column, and Amber wrote stars for it")
    return np.frombuffer(text.encode("ascii"), f"S{width}").astype(np.float64)


def box_angles(source: Source) -> list[float]:
    """The angles for a file that gives only the lengths of its box."""
    beta, topology = None, source.file.topology
    if topology is not None and topology.format_name in _AMBER_TOPOLOGIES:
        beta = _angle_in_topology(topology.path)
    elif topology is not None:
        for parts in topology.read(slice(0, 1)):
            box = parts.joined().box
            if dimensions := box and standard_dimensions(box):
                return list(dimensions[3:])
    if beta == 90:
        return [90, 90, 90]
    if beta is not None and abs(beta - _OCTAHEDRAL) < 0.01:
        return [beta, beta, beta]
    # The topology has room for one angle. Amber's other usual shape is the rhombic dodecahedron.
    angles = [60.0, 90.0, 60.0] if beta == 60 else [90, beta or 90, 90]
    source.job.notices.assumed(
        f"{source.name} gives the lengths of its box and no angles, and its topology gives "
        f"{'none' if beta is None else 'one'}; they are taken to be "
        + ", ".join(f"{angle:g}°" for angle in angles)
    )
    return angles


def _angle_in_topology(path: str) -> float | None:
    with open_text(path) as lines:
        for line in lines:
            if re.match(r"%FLAG\s+BOX_DIMENSIONS", line):
                values = next((line for line in lines if not line.startswith("%")), "")
                return float(values.split()[0]) if values.strip() else None
    return None


_MDCRD_WIDTH, _MDCRD_PER_LINE = 8, 10
# Replica exchange puts such a line above each frame.
_EXCHANGES = ("REMD", "HREMD", "RXSGLD")


def _in_columns(row: str) -> str:
    box = _SPACED_BOX.match(row)
    return "".join(box.groups()) + row[box.end() :] if box else row


def _numbers_in(row: str) -> float:
    return len(row.rstrip()) / _MDCRD_WIDTH


class MdcrdSource(TimestepSource):
    """Ten numbers to a line, and perhaps a box after each frame. It gives no count and no times."""

    names_atoms = False

    def _set_up(self) -> None:
        if not self.file.atoms:
            raise self._needs_topology()
        self._atoms = self.file.atoms
        self._system = self._unnamed_atoms(self._atoms)
        self._height = math.ceil(3 * self._atoms / _MDCRD_PER_LINE)

    @functools.cached_property
    def _angles(self) -> list[float]:
        return box_angles(self)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            stream.readline()
            lines = map(_in_columns, filter(self._has_numbers, stream))
            start = list(itertools.islice(lines, self._height + 1))
            widths = self._widths(start)
            rest = itertools.chain(start, lines)
            for number in itertools.count():
                if not (rows := list(itertools.islice(rest, len(widths)))):
                    return
                self._check(rows, widths)
                yield functools.partial(self._parts, rows, number)

    def _has_numbers(self, line: str) -> bool:
        if line.startswith(_EXCHANGES):
            self.job.notices.lost(f"{self.name}: its lines on replica exchange are not read")
            return False
        return not line.isspace()

    def _widths(self, start: list[str]) -> list[float]:
        """How many numbers each line of a frame has, going by the line after the first frame."""
        widths: list[float] = [_MDCRD_PER_LINE] * (self._height - 1)
        widths.append(3 * self._atoms - sum(widths))
        after = _numbers_in(start[-1]) if len(start) > self._height else 0
        if after == widths[0] and after in (3, 6):
            self.job.notices.assumed(
                f"{self.name} has so few atoms that a box would look like a frame; "
                "it is taken to have none"
            )
        elif after in (3, 6):
            widths.append(after)
        elif start and not start[-1].endswith("\n") and 0 < after < 3:
            widths.append(3)
        return widths

    def _check(self, rows: list[str], widths: list[float]) -> None:
        found = list(map(_numbers_in, rows))
        if found == widths:
            return
        last = len(rows) - 1
        is_unended = not rows[last].endswith("\n") and found[last] < widths[last]
        if found[:last] == widths[:last] and (is_unended or found[last] == widths[last]):
            raise EOFError("it ends in a frame")
        raise InputError(
            f"the lines of {self.name} do not make frames of {self._atoms} atoms, which the "
            "topology has; if it holds only some of them, say which with --select"
        )

    def _parts(self, rows: list[str], number: int) -> Parts:
        values = fixed_width(rows, _MDCRD_WIDTH)
        columns, scale = _CONTENTS[self.format_name]
        # Single precision holds all seven digits of a column.
        vectors = (values[: 3 * self._atoms].reshape(-1, 3) * scale).astype(np.float32)
        state = Frame({"atoms": vector_columns(columns, vectors)})
        if box := values[3 * self._atoms :].tolist():
            state.box = checked_box(box if len(box) == 6 else box + self._angles)
        return Parts(self._system, as_timestep(state, number))


def _has_suffix(*suffixes: str) -> Callable[[Sample], bool]:
    """Files of positions, of velocities and of forces look the same, so the suffix must agree."""
    return lambda file: file.suffix in suffixes and _TRAJECTORY.match(file.text) is not None


MDCRD = Format(
    MDANALYSIS,
    "TRJ",
    "Amber text trajectory",
    suffixes=("trj", "mdcrd", "crdbox"),
    patterns=("MDCRD", "MDCRD[._-]*"),
    recognises=_has_suffix("crd", "mdcrd", "trj", "traj", "x"),
    reader=MdcrdSource,
    bare=True,
    checked_by="tests/formats/amber/test_coordinates.py::test_box_angles_come_from_the_topology",
    checked_against="cpptraj, MDTraj",
    note="Also as `.crd`. It needs `-t`, which gives the angles of its box too.",
)
MDVEL = Format(
    MDANALYSIS,
    "MDVEL",
    "Amber text velocities",
    suffixes=("mdvel",),
    patterns=("MDVEL", "MDVEL[._-]*"),
    recognises=_has_suffix("vel"),
    reader=MdcrdSource,
    bare=True,
    checked_by="tests/engines/test_trajectories.py::test_sanders_text_files_agree_with_its_netcdf",
    checked_against="sander's NetCDF",
    note="Also as `.vel`.",
)
MDFRC = Format(
    MDANALYSIS,
    "MDFRC",
    "Amber text forces",
    suffixes=("mdfrc",),
    patterns=("MDFRC", "MDFRC[._-]*"),
    recognises=_has_suffix("frc"),
    reader=MdcrdSource,
    bare=True,
    checked_by="tests/engines/test_trajectories.py::test_sanders_text_files_agree_with_its_netcdf",
    checked_against="sander's NetCDF",
    note="Also as `.frc`.",
)
