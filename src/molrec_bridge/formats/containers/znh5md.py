"""The H5MD files of ZnH5MD, which hold ASE's atoms: in ASE's units, and padded with NaN."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from molrec_bridge.formats.ase_files import EncodedAtoms
from molrec_bridge.formats.containers.h5md_elements import Element, elements_under, text_of
from molrec_bridge.formats.contract import InputFile
from molrec_bridge.model import Array, Parts

if TYPE_CHECKING:
    import h5py

#: Arguments of `Atoms`. Velocities are labelled Å/fs, yet they are ASE's numbers as they are.
_ARGUMENTS = {"species": "numbers", "position": "positions", "velocity": "velocities"}
_ARGUMENTS |= {"box/edges": "cell", "box/pbc": "pbc", "mass": "masses", "momentum": "momenta"}
_ASE_NAMES = {"force": "forces", "charge": "charges", "potential_energy": "energy"}


class Znh5mdSource(EncodedAtoms):
    """Its steps only count the frames, and so do its times unless it was given an interval."""

    def __init__(self, file: InputFile, group: h5py.Group) -> None:
        self._group = group
        super().__init__(file)

    def _set_up(self) -> None:
        observables = self._group.file.get(self._group.name.replace("particles", "observables", 1))
        self._per_atom, self._per_frame = (
            {name: Element(node, self.job) for name, node in elements_under(group)}
            for group in (self._group, observables or {})
        )
        self._per_atom.pop("box/boundary", None)  # old versions repeat the attribute here
        self._per_atom.pop("box/dimension", None)
        positions = self._per_atom["position"]
        self.job.check_rows(positions.shape[0], self.name)
        self.length, times = len(positions.dataset), positions.times
        is_timed = times is not None and len(times) == self.length and (np.diff(times) != 1).any()
        self._times = times if is_timed and positions.time_unit == "fs" else None

    def _stream(self) -> Iterator[Callable[[], Parts]]:
        return (functools.partial(self._parts, number) for number in range(self.count()))

    def _parts(self, number: int) -> Parts:
        from ase import Atoms
        from ase.calculators.calculator import all_properties
        from ase.calculators.singlepoint import SinglePointCalculator

        groups: dict[str, dict[str, Any]] = {"atoms": {}, "calc": {}, "arrays": {}, "info": {}}
        for name, element in (self._per_atom | self._per_frame).items():
            if (value := _sample(element, number)) is None:
                continue
            key = _ARGUMENTS.get(name) or _ASE_NAMES.get(name, name)
            usual = "arrays" if name in self._per_atom else "info"
            origin = text_of(element.node.attrs.get("ASE_ENTRY_ORIGIN", ""))
            is_result = origin == "calc" or (not origin and key in all_properties)
            is_argument = key in _ARGUMENTS.values()
            groups["atoms" if is_argument else "calc" if is_result else usual][key] = value
        boundary = self._group["box"].attrs.get("boundary", ()) if "box" in self._group else ()
        periodic = [text_of(word).lower() in ("periodic", "true") for word in boundary] or False
        atoms = Atoms(**{"pbc": periodic, **groups["atoms"]}, info=groups["info"])
        if "constraints" in atoms.info:
            from ase.constraints import dict2constraint

            atoms.constraints = list(map(dict2constraint, atoms.info.pop("constraints")))
        for key, values in groups["arrays"].items():
            atoms.new_array(key, np.asarray(values))
        if groups["calc"]:
            atoms.calc = SinglePointCalculator(atoms)
            atoms.calc.results.update(groups["calc"])
        parts = self._encode(atoms)
        if self._times is not None:
            parts.state.time = float(self._times[number]) / 1000
        return parts


def _sample(element: Element, number: int) -> object:
    """A frame's value without its padding, or None if the frame has none."""
    if not element.is_fixed and number >= len(element.dataset):
        return None
    values: Array = element.sample(number)
    if values.dtype.kind in "OS" and not values.ndim:
        return json.loads(values.item() or "null")
    if not (present := np.argwhere(~np.isnan(values))).shape[0]:
        return None
    return values[tuple(map(slice, present.max(axis=0) + 1))] if values.ndim else values.item()
