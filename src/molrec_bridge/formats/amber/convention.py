"""Frames from the variables of Amber's NetCDF convention, which LAMMPS and MDTraj follow too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from molrec_bridge.adapter.packing import is_free_column, is_free_key, vector_columns
from molrec_bridge.errors import InputError, cut_short
from molrec_bridge.formats.mdanalysis_files import IndexedSource, as_timestep
from molrec_bridge.formats.unstated import running
from molrec_bridge.model import Array, Block, Box, Frame, Parts
from molrec_bridge.model.box import box_of_dimensions
from molrec_bridge.model.quantities import FORCE, IDENTITY_COLUMNS, POSITION, VELOCITY

#: Amber counts velocities in Å for each 1/20.455 ps.
TO_PER_PICOSECOND = 20.455
VECTORS = {"coordinates": POSITION, "velocities": VELOCITY, "forces": FORCE}
#: NetCDF gives 9.97e36 for a number that was never written.
_UNWRITTEN = 9e36
#: A call to the library costs as much as reading a few thousand atoms.
_BATCH_ATOMS = 100_000


class Variable(NamedTuple):
    #: An array on disk.
    data: Any
    #: What takes its numbers to the units of the source.
    scale: float = 1
    #: Whether its first axis counts frames, and whether the next one counts atoms.
    is_sampled: bool = True
    is_per_atom: bool = False

    def values(self, frames: slice) -> Array:
        """With a first axis for the frames, even if it is the same in all."""
        values = np.asarray(self.data[frames] if self.is_sampled else [self.data[...]])
        if self.scale == 1:
            return values
        scaled = np.multiply(values, self.scale, dtype=np.float64)
        return np.asarray(scaled, np.result_type(values, np.float32))


def checked_box(dimensions: Sequence[float]) -> Box | None:
    """The cell of three lengths and three angles. An axis without a length is open."""
    if not any(dimensions[:3]):
        return None
    if (box := box_of_dimensions(dimensions)) is None:
        raise ValueError(f"the lengths and angles {list(dimensions)} describe no cell")
    return box


class ConventionSource(IndexedSource):
    """Variables with other names become atom columns, or keys of the frames."""

    names_atoms = False

    def _adopt(self, variables: dict[str, Variable], whole: int, announced: int) -> None:
        """Take the variables of a file that holds `whole` of the frames that it has announced."""
        per_atom = [each for each in variables.values() if each.is_per_atom]
        if not per_atom:
            raise InputError(f"{self.name} has no coordinates, velocities or forces")
        self._system = self._unnamed_atoms(per_atom[0].data.shape[per_atom[0].is_sampled])
        self._whole, self.length = whole, announced
        self._variables, self._times = variables, None
        self._batch: tuple[range, dict[str, Array]] = range(0), {}
        if clock := variables.pop("time", None):
            times = clock._replace(scale=1).values(slice(whole)).astype(np.float64).ravel()
            # Old programs write zero for every time, and some none at all.
            self._times = running(np.where(times < _UNWRITTEN, times * clock.scale, np.nan))

    def _samples(self, number: int) -> dict[str, Array]:
        if number >= self._whole:
            raise cut_short(self.name, number, self.length)
        numbers, batch = self._batch
        if number not in numbers:
            is_in_order = 0 < number == numbers.stop
            size = 1 + is_in_order * _BATCH_ATOMS // (self._system["atoms"].count or 1)
            numbers = range(number, min(number + size, self._whole))
            batch = {n: v.values(slice(number, numbers.stop)) for n, v in self._variables.items()}
            self._batch = numbers, batch
        samples = {
            name: batch[name][(number - numbers.start) * each.is_sampled, ...]
            for name, each in self._variables.items()
        }
        # A killed job stops part way, and then the last number is one that it has not written.
        unwritten = [name for name, values in samples.items() if values.flat[-1] > _UNWRITTEN]
        if "coordinates" in unwritten:
            raise EOFError("its coordinates were never written")
        return {name: values for name, values in samples.items() if name not in unwritten}

    def _frame(self, samples: dict[str, Array]) -> Frame:
        """Take what has conventional names out of `samples`."""
        frame = Frame({"atoms": Block(count=self._system["atoms"].count)})
        for name, columns in VECTORS.items():
            if name in samples:
                frame["atoms"].update(vector_columns(columns, samples.pop(name)))
        if "cell_lengths" in samples:
            lengths, angles = samples.pop("cell_lengths"), samples.pop("cell_angles")
            frame.box = checked_box([*lengths.tolist(), *angles.tolist()])
        origin = samples.pop("cell_origin", None)
        if frame.box and origin is not None:
            frame.box = Box(frame.box.vectors, origin, frame.box.boundary)
        return frame

    def _time(self, number: int) -> float | None:
        if self._times is None or np.isnan(self._times[number]):
            return None
        return float(self._times[number])

    def _add_others(self, frame: Frame, samples: dict[str, Array]) -> None:
        for name, values in samples.items():
            if self._variables[name].is_per_atom:
                is_free = is_free_column(name, IDENTITY_COLUMNS)
                frame["atoms"][name if is_free else f"file_{name}"] = values
            else:
                value = values.item() if values.size == 1 else values
                frame.meta[name if is_free_key(name, value) else f"file_{name}"] = value

    def _parts(self, number: int) -> Parts:
        samples = self._samples(number)
        frame = self._frame(samples)
        frame.time = self._time(number)
        self._add_others(frame, samples)
        if self._times is not None and len(self._times) > 1:
            frame.meta["dt"] = float(self._times[1] - self._times[0])
        return Parts(self._system, as_timestep(frame, number))
