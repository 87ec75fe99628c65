"""LAMMPS's `dump netcdf`: Amber's convention in the run's unit style, with steps for times."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.formats.amber.netcdf import NetcdfSource, has_attribute
from molrec_bridge.formats.contract import OWN, Format
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.unstated import lammps_times
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.quantities import IMAGE, POSITION
from molrec_bridge.model.units import PRESETS, factor, is_same_unit

if TYPE_CHECKING:
    import netCDF4

_COLUMNS = {"id": "id", "mol": "mol_id", "mass": "mass", "q": "charge"} | {n: n for n in IMAGE}
_VECTORS = {"unwrapped_coordinates": ("xu", "yu", "zu"), "mu": ("mux", "muy", "muz")}


class LammpsNetcdfSource(NetcdfSource):
    host = None

    def _set_up(self) -> None:
        super()._set_up()
        file = self._dataset
        self.names_atoms = "type" in file.variables
        self.method = method_document("LAMMPS", getattr(file, "programVersion", None))
        self._style = lammps.style_of(self.name, _style_in(file), ["times"], self.job)
        self.units = lammps.stored_units(self._style)
        self._rescale = lammps.rescaler(self._style, self.name, self.job)
        self._set_clock()

    def _set_clock(self) -> None:
        """The variable `time` has the steps, by default as float32, which rounds large ones."""
        time, thermo = self._dataset["time"], self._variables.pop("Step", None)
        steps = (time if thermo is None else thermo.data)[: self._whole]
        are_exact = steps.dtype.kind == "i" or (np.spacing(steps) <= 1).all()
        self._steps = steps.astype(np.int64) if are_exact else None
        # The single-precision timestep stands for its shortest decimal, which the script had.
        timestep = float(str(getattr(time, "scale_factor", "nan")))
        timestep *= factor(PRESETS[self._style]["time"], self.units["time"])
        self._times = lammps_times(self, steps, steps.astype(np.float64) * timestep)

    def _scale(self, variable: netCDF4.Variable[np.generic]) -> float:
        return 1

    def _parts(self, number: int) -> Parts:
        samples = self._samples(number)
        if "id" in samples:
            order = np.argsort(samples["id"], kind="stable")
            samples |= {n: v[order] for n, v in samples.items() if self._variables[n].is_per_atom}
        frame = self._frame(samples)
        self._name_columns(frame, samples)
        self._add_others(frame, samples)
        lammps.to_stored_units(frame["atoms"], self._style)
        system, state = Parts.split(self._rescale(Parts(None, frame)).state)
        if system and system.blocks and system.blocks != self._system.blocks:
            self._system = Frame.of(system.blocks, {lammps.UNIT_STYLE: self._style})
        state.step = None if self._steps is None else int(self._steps[number])
        state.time = self._time(number)
        return Parts(self._system, state)

    def _name_columns(self, frame: Frame, samples: dict[str, Array]) -> None:
        """Take what a text dump has under other names out of `samples`."""
        atoms, box = frame["atoms"], frame.box
        if "type" in samples:
            atoms.update(lammps.type_columns(samples.pop("type")))
        atoms.update(
            {ours: samples.pop(name) for name, ours in _COLUMNS.items() if name in samples}
        )
        if "x" not in atoms and "unwrapped_coordinates" in samples:
            atoms.update(zip(POSITION, samples.pop("unwrapped_coordinates").T.copy(), strict=True))
        if "x" not in atoms and "scaled_coordinates" in samples:
            if box is None or not box.boundary.all():
                raise ValueError("it has scaled positions, and no length for its open axes")
            positions = samples.pop("scaled_coordinates") @ box.vectors.T + box.origin
            atoms.update(zip(POSITION, positions.T.copy(), strict=True))
        for name, columns in _VECTORS.items():
            if name in samples:
                atoms.update(zip(columns, samples.pop(name).T.copy(), strict=True))


def _style_in(file: netCDF4.Dataset) -> str | None:
    """No two unit styles have the same units of time and of length."""
    time, length = (getattr(file[name], "units", "") for name in ("time", "cell_lengths"))
    for style, labels in PRESETS.items():
        if is_same_unit(time, labels["time"]) and is_same_unit(length, labels["length"]):
            return style
    return None


LAMMPS_NETCDF = Format(
    OWN,
    "lammps-netcdf",
    "LAMMPS NetCDF dump",
    recognises=lambda file: has_attribute(file, b"program", b"LAMMPS"),
    precedence=1,
    reader=LammpsNetcdfSource,
    binary=True,
    bare=True,
    checked_by="tests/engines/test_trajectories.py::test_lammps_binary_dumps_agree_with_the_text",
    checked_against="LAMMPS's text dump",
    note="Told by its content. It states its unit style.",
)
