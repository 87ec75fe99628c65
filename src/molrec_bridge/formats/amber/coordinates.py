"""Amber's text trajectories, and its restart files as text and as NetCDF."""

from __future__ import annotations

import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.errors import InputError
from molrec_bridge.formats.amber.netcdf import in_unit, is_netcdf, method_in
from molrec_bridge.formats.contract import MDANALYSIS, Format, Sample, Source
from molrec_bridge.formats.mdanalysis_files import TimestepSource, as_timestep
from molrec_bridge.formats.text import decompressed, first_bytes, open_text
from molrec_bridge.model import Array, Box, Frame, Parts
from molrec_bridge.model.box import box_of_dimensions, standard_dimensions
from molrec_bridge.model.quantities import FORCE, POSITION, VELOCITY

_OCTAHEDRAL = 109.4712206
_AMBER_TOPOLOGIES = ("TOP", "PRMTOP", "PARM7")
# A title, the number of atoms and perhaps the time, then numbers of the form F12.7.
_RESTART = re.compile(r".*\n *\d+( +[-+.\dEeDd]+){0,4} *\n([ \d-]{4}\.\d{7}){3,6} *\n")
# A title, then numbers of the form F8.3.
_TRAJECTORY = re.compile(r".*\n(.{0,2}R[EX].*\n)?([ \d-]{4}\.\d{3}){3,10} *\n")
_TRAJECTORY_SUFFIXES = ("crd", "mdcrd", "trj", "traj", "x")


def _fixed_width(rows: list[str], width: int) -> Array:
    """The numbers in these lines. They may touch each other, so spaces cannot tell them apart."""
    rows = [row.rstrip() for row in rows]
    for row in rows:
        if len(row) % width:
            raise ValueError(f"{row[:80]!r} is not in columns of {width} characters")
    text = "".join(rows)
    if "*" in text:
        raise ValueError("a number was too large for its column, and Amber wrote stars for it")
    return np.frombuffer(text.encode("ascii"), f"S{width}").astype(np.float64)


def _checked_box(dimensions: Sequence[float]) -> Box | None:
    """The cell of three lengths and three angles. Zero lengths mean that there is none."""
    if not any(dimensions[:3]):
        return None
    if (box := box_of_dimensions(dimensions)) is None:
        raise ValueError(f"the lengths and angles {list(dimensions)} describe no cell")
    return box


def _box_angles(source: Source) -> list[float]:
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
        return _box_angles(self)

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        with open_text(self.path) as stream:
            stream.readline()
            lines = filter(self._has_numbers, stream)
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
            "topology has; they do not belong together"
        )

    def _parts(self, rows: list[str], number: int) -> Parts:
        values = _fixed_width(rows, _MDCRD_WIDTH)
        # Single precision holds all seven digits of a column.
        positions = values[: 3 * self._atoms].reshape(-1, 3).astype(np.float32)
        state = Frame({"atoms": vector_columns(POSITION, positions)})
        if box := values[3 * self._atoms :].tolist():
            state.box = _checked_box(box if len(box) == 6 else box + self._angles)
        return Parts(self._system, as_timestep(state, number))


#: Text files give velocities in Å for each 1/20.455 ps.
_TO_PER_PICOSECOND = 20.455
_RESTART_WIDTH, _RESTART_PER_LINE = 12, 6
_NETCDF_VECTORS = {
    "coordinates": (POSITION, "angstrom", "angstrom"),
    "velocities": (VELOCITY, "angstrom/picosecond", "angstrom/ps"),
    "forces": (FORCE, "kilocalorie/mole/angstrom", "kJ/mol/angstrom"),
}


class RestartSource(TimestepSource):
    """The content says which of the two kinds a file is, since both get the same suffixes."""

    names_atoms = False
    length = 1

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        yield self._netcdf if first_bytes(self.path).startswith(b"CDF") else self._text

    def _text(self) -> Parts:
        with open_text(self.path) as stream:
            _title, counts = stream.readline(), stream.readline()
            if not counts.endswith("\n"):
                raise EOFError("it ends before its coordinates")
            atoms, *stated = counts.upper().replace("D", "E").split()
            count = int(atoms)
            system = self._unnamed_atoms(count)
            height = math.ceil(3 * count / _RESTART_PER_LINE)
            rows = list(itertools.islice(filter(str.strip, stream), 2 * height + 2))
        if len(rows) < height or (
            not rows[-1].endswith("\n") and len(rows[-1].rstrip()) % _RESTART_WIDTH
        ):
            raise EOFError("it ends in its coordinates")
        positions, rest = (
            _fixed_width(rows[:height], _RESTART_WIDTH),
            _fixed_width(rows[height:], _RESTART_WIDTH),
        )
        if len(positions) < 3 * count:
            raise EOFError("it ends in its coordinates")
        velocities, box = self._velocities_and_box(rest, count)
        columns = vector_columns(POSITION, positions.reshape(count, 3))
        if len(velocities):
            columns |= vector_columns(VELOCITY, velocities.reshape(count, 3) * _TO_PER_PICOSECOND)
        state = Frame({"atoms": columns}, time=float(stated[0]) if stated else None)
        if len(stated) > 1:  # replica exchange adds the thermostat's temperature
            state.meta["temp0"] = float(stated[1])
        if len(box) == 3:
            box += _box_angles(self)
        state.box = _checked_box(box) if box else None
        return Parts(system, as_timestep(state, 0))

    def _velocities_and_box(self, rest: Array, atoms: int) -> tuple[Array, list[float]]:
        """Only their number says what the values after the coordinates are."""
        # Velocities seldom reach 2, which is 4 km/s, and no box has a length or an angle so small.
        is_only_box = len(rest) in (3, 6) and (rest > 2).all()
        is_zero_box = len(rest) == 6 and atoms != 2 and not rest[:3].any()
        if is_only_box or is_zero_box or not len(rest):
            return rest[:0], rest.tolist()
        if len(rest) < 3 * atoms:
            raise EOFError("it ends in its velocities")
        if len(rest) - 3 * atoms not in (0, 3, 6):
            raise ValueError(
                f"the {len(rest)} numbers after its coordinates are no box or velocities"
            )
        return rest[: 3 * atoms], rest[3 * atoms :].tolist()

    def _netcdf(self) -> Parts:
        from scipy.io import netcdf_file

        with netcdf_file(decompressed(self.path, self.job), mmap=False) as file:
            system = self._unnamed_atoms(file.dimensions["atom"])
            variables = file.variables
            columns: dict[str, Array] = {}
            for name, (names, usual, ours) in _NETCDF_VECTORS.items():
                if name in variables:
                    values = in_unit(variables[name], usual, ours)
                    columns |= vector_columns(names, values.reshape(file.dimensions["atom"], 3))
            state = Frame({"atoms": columns})
            if "time" in variables:
                state.time = in_unit(variables["time"], "picosecond", "ps").item()
            if "temp0" in variables:
                state.meta["temp0"] = in_unit(variables["temp0"], "kelvin", "K").item()
            if "cell_lengths" in variables:
                lengths = in_unit(variables["cell_lengths"], "angstrom", "angstrom")
                angles = variables["cell_angles"].data
                state.box = _checked_box([*lengths.ravel().tolist(), *angles.ravel().tolist()])
            self.method = method_in(file)
        return Parts(system, as_timestep(state, 0))


def _is_restart(file: Sample) -> bool:
    if is_netcdf(file):
        return b"AMBERRESTART" in file.start
    return _RESTART.match(file.text) is not None


def _is_text_trajectory(file: Sample) -> bool:
    """Files of velocities and of forces look the same, so the suffix must agree."""
    return file.suffix in _TRAJECTORY_SUFFIXES and _TRAJECTORY.match(file.text) is not None


RESTART = Format(
    MDANALYSIS,
    "INPCRD",
    "Amber restart, text or NetCDF",
    suffixes=("inpcrd", "restrt", "rst7", "rst", "ncrst"),
    recognises=_is_restart,
    precedence=1,
    reader=RestartSource,
    bare=True,
    checked_by="tests/formats/amber/test_coordinates.py::test_a_restart_under_any_suffix",
    note="Told by its content. With velocities, box and time.",
)
MDCRD = Format(
    MDANALYSIS,
    "TRJ",
    "Amber text trajectory",
    suffixes=("trj", "mdcrd", "crdbox"),
    patterns=("MDCRD", "MDCRD[._-]*"),
    recognises=_is_text_trajectory,
    reader=MdcrdSource,
    bare=True,
    checked_by="tests/formats/amber/test_coordinates.py::test_box_angles_come_from_the_topology",
    note="Also as `.crd`. It needs `-t`, which gives the angles of its box too.",
)
