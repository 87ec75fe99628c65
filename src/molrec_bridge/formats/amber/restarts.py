"""Amber's restart files, as text and as NetCDF."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from scipy.io import netcdf_file

from molrec_bridge.adapter.packing import vector_columns
from molrec_bridge.formats.amber.common import box_angles, checked_box, fixed_width
from molrec_bridge.formats.amber.netcdf import in_unit, method_in
from molrec_bridge.formats.source import Job, Source
from molrec_bridge.formats.text import first_bytes, open_text, plain_copy
from molrec_bridge.formats.timesteps import TimestepSource, as_timestep, unnamed_atoms
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.quantities import FORCE, POSITION, VELOCITY

#: Text files give velocities in Å for each 1/20.455 ps.
_TO_PER_PICOSECOND = 20.455
_WIDTH, _PER_LINE = 12, 6
_NETCDF_VECTORS = {
    "coordinates": (POSITION, "angstrom", "angstrom"),
    "velocities": (VELOCITY, "angstrom/picosecond", "angstrom/ps"),
    "forces": (FORCE, "kilocalorie/mole/angstrom", "kJ/mol/angstrom"),
}


class RestartSource(TimestepSource):
    """The content says which of the two kinds a file is, since both get the same suffixes."""

    names_atoms = False
    length: int = 1

    def __init__(
        self,
        path: str,
        name: str,
        format_name: str,
        job: Job,
        atoms: int | None,
        topology: Source | None,
    ) -> None:
        super().__init__(path, name, format_name, job)
        self._expected, self._topology = atoms, topology

    def read(self, frames: slice) -> Iterator[Parts]:
        if 0 not in range(self.length)[frames]:
            return
        is_netcdf = first_bytes(self.path).startswith(b"CDF")
        with self.parsing():
            parts = self._netcdf() if is_netcdf else self._text()
        yield parts

    def _text(self) -> Parts:
        with open_text(self.path) as stream:
            _title, counts = stream.readline(), stream.readline()
            if not counts.endswith("\n"):
                raise EOFError("it ends before its coordinates")
            atoms, *stated = counts.upper().replace("D", "E").split()
            count = int(atoms)
            system = unnamed_atoms(count, self._expected, self.name, self.job)
            height = math.ceil(3 * count / _PER_LINE)
            rows = list(itertools.islice(filter(str.strip, stream), 2 * height + 2))
        if len(rows) < height or (not rows[-1].endswith("\n") and len(rows[-1].rstrip()) % _WIDTH):
            raise EOFError("it ends in its coordinates")
        positions, rest = fixed_width(rows[:height], _WIDTH), fixed_width(rows[height:], _WIDTH)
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
            box += box_angles(self, self._topology)
        state.box = checked_box(box) if box else None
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
        with netcdf_file(plain_copy(self.path, self.job)[0], mmap=False) as file:
            system = unnamed_atoms(file.dimensions["atom"], self._expected, self.name, self.job)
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
                state.box = checked_box([*lengths.ravel().tolist(), *angles.ravel().tolist()])
            self.method = method_in(file)
        return Parts(system, as_timestep(state, 0))
