"""DCD trajectories, as CHARMM, NAMD, OpenMM, LAMMPS, CP2K and HOOMD-blue write them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

import numpy as np

from molrec_bridge.errors import InputError, cut_short
from molrec_bridge.formats.lammps import common as lammps
from molrec_bridge.formats.method_document import method_document
from molrec_bridge.formats.simulations.dcd_file import DcdFile
from molrec_bridge.formats.simulations.units import AKMA, unstated_units
from molrec_bridge.formats.source import Job
from molrec_bridge.formats.text import plain_copy
from molrec_bridge.formats.timesteps import TimestepSource, as_timestep, unnamed_atoms
from molrec_bridge.model import Block, Box, Frame, Parts
from molrec_bridge.model import box as cells
from molrec_bridge.model.quantities import POSITION
from molrec_bridge.model.units import PRESETS, REDUCED, Units, factor

_ENGINES = {
    "LAMMPS": "Written by LAMMPS",
    "NAMD": "CREATED BY NAMD",
    "OpenMM": "Created by OpenMM",
    "CP2K": "CP2K",
    "HOOMD-blue": "Created by HOOMD",
}
# Programs that imitate CHARMM claim version 24, and store lengths and angles.
_LAST_WITHOUT_MATRIX = 25


def _box(numbers: tuple[float, ...], version: int) -> Box | None:
    a, gamma, b, beta, alpha, c = numbers
    angles = [alpha, beta, gamma]
    if not (a or b or c):
        return None
    are_cosines = all(abs(angle) <= 1 for angle in angles)
    are_degrees = not are_cosines and all(0 < angle < 180 for angle in angles)
    is_from_charmm = version > _LAST_WITHOUT_MATRIX and angles != [90, 90, 90]
    if is_from_charmm or not (are_cosines or are_degrees):
        # The coordinates are in the axes of this symmetric matrix, so it must not be turned.
        matrix = np.array([[a, gamma, beta], [gamma, b, alpha], [beta, alpha, c]])
        if np.isfinite(matrix).all() and np.linalg.eigvalsh(matrix)[0] > 0:
            return Box(matrix)
    if are_cosines:
        angles = [math.degrees(math.acos(cosine)) for cosine in angles]
    if (box := cells.box_of_dimensions([a, b, c, *angles])) is None:
        raise ValueError(f"the numbers {numbers} describe no cell")
    return box


class DcdSource(TimestepSource):
    """Frame n is at the step ISTART + n NSAVC."""

    names_atoms = False

    def __init__(self, path: str, name: str, format_name: str, job: Job, atoms: int | None) -> None:
        super().__init__(path, name, format_name, job)
        self.path, _ = plain_copy(path, job)
        file = job.cleanup.enter_context(open(self.path, "rb"))  # noqa: SIM115
        try:
            self._file = DcdFile(file)
        except (ValueError, EOFError) as error:
            raise self.unreadable(0, error) from error
        self._system = unnamed_atoms(self._file.atoms, atoms, name, job)
        self._whole, is_cut = self._file.frames()
        self.length = self._whole + is_cut
        self._check_header()
        title = self._file.title
        engine = next((engine for engine, sign in _ENGINES.items() if sign in title), None)
        engine = "LAMMPS" if format_name == "LAMMPS" else engine
        self._length_scale, time_scale = self._scales(engine)
        self._set_clock(time_scale)
        self._describe(engine)
        self._cell: tuple[tuple[float, ...] | None, Box | None] = None, None

    def _check_header(self) -> None:
        file = self._file
        if file.is_velocities or re.search(r"REMARK (VEL|FRC|FORCE)\b", file.title):
            raise InputError(f"{self.name} holds velocities or forces, and no positions")
        if file.extra_records:
            self.job.notices.lost(f"{self.name}: its fourth dimension or its charges are not read")
        # CHARMM writes the planned number of frames, so fewer need not mean a loss.
        if file.planned_frames > (self.length or 0):
            self.job.notices.assumed(
                f"{self.name} has {self._whole} whole frames, though its header says "
                f"{file.planned_frames}; the run is taken to have stopped early"
            )

    def _scales(self, engine: str | None) -> tuple[float, float]:
        """What lengths and the time step are multiplied by to be in `units`."""
        if engine == "HOOMD-blue":
            self.units = Units(unstated_units(self.name, self.job))
            return 1, 1
        if engine != "LAMMPS":
            return 1, 1e-3 if engine == "CP2K" else AKMA
        style = lammps.style_of(self.name, None, ["times"], self.job)
        labels = PRESETS[style]
        if style == REDUCED:
            self.units = Units(labels)
            return 1, 1
        return factor(labels["length"], "angstrom"), factor(labels["time"], "ps")

    def _set_clock(self, time_scale: float) -> None:
        file = self._file
        self._first_step: int | None = file.first_step
        # In a unit that users type, the single-precision value stands for its shortest decimal.
        timestep = file.timestep if time_scale == AKMA else float(str(np.float32(file.timestep)))
        self._timestep = timestep * time_scale
        # VMD and MDTraj write these values, whatever the run was.
        is_filler = "DCD plugin" in file.title and (file.stride, file.timestep) == (1, 1)
        if is_filler or file.stride < 1:
            self._first_step = None
            self.job.notices.assumed(f"{self.name} keeps no clock; its frames get no step or time")
        elif file.first_step < 0:
            self._first_step = 0
            self.job.notices.assumed(f"{self.name} gives no first step; it is taken to be 0")
        self._has_times = self._first_step is not None and 0 < self._timestep < math.inf

    def _describe(self, engine: str | None) -> None:
        version = None
        if self._file.version > _LAST_WITHOUT_MATRIX and self._file.title.startswith("*"):
            engine, version = "CHARMM", str(self._file.version)
        if engine is not None:
            clock = {"timestep": self._timestep, "time_unit": self.units.labels["time"]}
            stated = clock | {"steps_per_frame": self._file.stride} if self._has_times else None
            self.method = method_document(engine, version, stated)

    def read(self, frames: slice) -> Iterator[Parts]:
        for number in range(self.length or 0)[frames]:
            if number == self._whole:
                raise cut_short(self.name, number, self.length)
            try:
                state = self._state(number)
            except (ValueError, EOFError) as error:
                raise self.unreadable(number, error) from error
            yield Parts(self._system, state)

    def _state(self, number: int) -> Frame:
        cell, positions = self._file.read(number)
        if self._length_scale != 1:
            positions *= np.float32(self._length_scale)
        if cell is not None and cell != self._cell[0]:
            box = _box(cell, self._file.version)
            self._cell = cell, box and Box(box.vectors * self._length_scale, None, box.boundary)
        atoms = Block.of(dict(zip(POSITION, positions, strict=True)), self._file.atoms)
        state = Frame.of({"atoms": atoms}, {}, self._cell[1])
        if self._first_step is not None:
            state.step = self._first_step + number * self._file.stride
            if self._has_times:
                state.time = state.step * self._timestep
                state.meta["dt"] = self._file.stride * self._timestep
        return as_timestep(state, number)
