"""Amber's restart files, as text and as NetCDF."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from molrec_bridge.adapter.packing import vector_columns, vectors
from molrec_bridge.errors import InputError
from molrec_bridge.formats.amber.convention import TO_PER_PICOSECOND, VECTORS, checked_box
from molrec_bridge.formats.amber.mdcrd import box_angles, fixed_width
from molrec_bridge.formats.amber.netcdf import (
    NetcdfSource,
    has_attribute,
    variables_of,
    write_variables,
)
from molrec_bridge.formats.contract import MDANALYSIS, Format, InputFile, OutputFile, Source, Stream
from molrec_bridge.formats.mdanalysis_files import TimestepSource, as_timestep
from molrec_bridge.formats.text import first_bytes, open_text
from molrec_bridge.formats.timesteps import require, timesteps
from molrec_bridge.formats.writers import only_one
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import POSITION, VELOCITY

_WIDTH, _PER_LINE = 12, 6
# A title, the number of atoms and perhaps the time, then numbers of the form F12.7.
_START = re.compile(r".*\n *\d+( +[-+.\dEeDd]+){0,4} *\n([ \d-]{4}\.\d{7}){3,6} *\n")


def open_restart(file: InputFile) -> Source:
    """The content says which of the two kinds a file is, since both get the same suffixes."""
    is_netcdf = first_bytes(file.path).startswith((b"CDF", b"\x89HDF"))
    return NetcdfSource(file) if is_netcdf else TextRestartSource(file)


class TextRestartSource(TimestepSource):
    names_atoms = False
    length = 1

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        yield self._parts

    def _parts(self) -> Parts:
        with open_text(self.path) as stream:
            _title, counts = stream.readline(), stream.readline()
            if not counts.endswith("\n"):
                raise EOFError("it ends before its coordinates")
            atoms, *stated = counts.upper().replace("D", "E").split()
            count = int(atoms)
            system = self._unnamed_atoms(count)
            height = math.ceil(3 * count / _PER_LINE)
            rows = list(itertools.islice(filter(str.strip, stream), 2 * height + 2))
        if len(rows) < height or (not rows[-1].endswith("\n") and len(rows[-1].rstrip()) % _WIDTH):
            raise EOFError("it ends in its coordinates")
        positions, rest = (
            fixed_width(rows[:height], _WIDTH),
            fixed_width(rows[height:], _WIDTH),
        )
        if len(positions) < 3 * count:
            raise EOFError("it ends in its coordinates")
        velocities, box = self._velocities_and_box(rest, count)
        columns = vector_columns(POSITION, positions.reshape(count, 3))
        if len(velocities):
            columns |= vector_columns(VELOCITY, velocities.reshape(count, 3) * TO_PER_PICOSECOND)
        state = Frame({"atoms": columns}, time=float(stated[0]) if stated else None)
        if len(stated) > 1:  # replica exchange adds the thermostat's temperature
            state.meta["temp0"] = float(stated[1])
        if len(box) == 3:
            box += box_angles(self)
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


def _restart_variables(file: OutputFile, stream: Stream) -> dict[str, ArrayLike]:
    from molrec_bridge.mdanalysis.fields import ROTATION

    parts, ts = only_one(timesteps(file, stream), "an Amber restart")
    require(["positions"], ts, file)
    # sander needs a time to go on from.
    variables = {"time": 0.0, **variables_of(parts, ts)}
    # A Timestep has single precision, and a run should go on from every digit.
    columns, rotation = columns_of(parts.joined()), ts.data.get(ROTATION, np.eye(3))
    for name in variables.keys() & VECTORS.keys():
        variables[name] = vectors(columns, VECTORS[name]) @ rotation.T
    return variables


def write_netcdf_restart(file: OutputFile, stream: Stream) -> None:
    variables = _restart_variables(file, stream)
    atoms = np.shape(variables["coordinates"])[0]
    write_variables(file.path, atoms, iter([variables]), is_restart=True)


def write_text_restart(file: OutputFile, stream: Stream) -> None:
    variables = {name: np.ravel(each) for name, each in _restart_variables(file, stream).items()}
    tables = [variables["coordinates"]]
    if "velocities" in variables:
        tables.append(variables["velocities"] / TO_PER_PICOSECOND)
    if "cell_lengths" in variables:
        tables.append(np.concatenate([variables["cell_lengths"], variables["cell_angles"]]))
    if not all(((table > -999.9999999) & (table < 9999.9999999)).all() for table in tables):
        raise InputError(
            "a text restart holds only numbers from -999 to 9999; write .ncrst for this frame"
        )
    clock = [*variables["time"], *variables.get("temp0", ())]
    with open(file.path, "w", encoding="ascii") as output:
        output.write("Written by molrec-bridge\n")
        output.write(f"{len(tables[0]) // 3:5d}{''.join(f'{value:15.7E}' for value in clock)}\n")
        for table in tables:
            for start in range(0, len(table), _PER_LINE):
                row = table[start : start + _PER_LINE].tolist()
                output.write("".join(f"{value:{_WIDTH}.7f}" for value in row) + "\n")


RESTART = Format(
    MDANALYSIS,
    "INPCRD",
    "Amber restart, text",
    suffixes=("inpcrd", "restrt", "rst7", "rst"),
    recognises=lambda file: _START.match(file.text) is not None,
    precedence=1,
    reader=open_restart,
    writer=write_text_restart,
    bare=True,
    whole_molecules=True,
    checked_by="tests/engines/test_trajectories.py::test_sander_goes_on_from_our_restart",
    checked_against="sander, ParmEd",
    note="Told by its content. With velocities, box and time. Molecules are written whole.",
)
NETCDF_RESTART = Format(
    MDANALYSIS,
    "NCRST",
    "Amber restart, NetCDF",
    suffixes=("ncrst",),
    recognises=lambda file: has_attribute(file, b"Conventions", b"AMBERRESTART"),
    precedence=1,
    reader=open_restart,
    writer=write_netcdf_restart,
    binary=True,
    bare=True,
    whole_molecules=True,
    checked_by=RESTART.checked_by,
    checked_against="sander, ParmEd",
    note=RESTART.note,
)
