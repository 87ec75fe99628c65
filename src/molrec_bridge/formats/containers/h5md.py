"""H5MD files, through h5py."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.adapter.packing import is_free_column, is_free_key
from molrec_bridge.errors import InputError
from molrec_bridge.formats.charmm.dcd import AKMA
from molrec_bridge.formats.containers.h5md_elements import (
    VECTORS,
    Element,
    box_of_edges,
    elements_under,
    is_element,
    particle_columns,
    present_rows,
    relation_blocks,
    text_of,
)
from molrec_bridge.formats.containers.znh5md import Znh5mdSource
from molrec_bridge.formats.contract import MDANALYSIS, Extra, Format, InputFile, Job, Source
from molrec_bridge.formats.lammps import units as lammps
from molrec_bridge.formats.mdanalysis_files import IndexedSource, as_timestep
from molrec_bridge.formats.methods import method_document
from molrec_bridge.formats.text import decompressed
from molrec_bridge.formats.unstated import given_units, lammps_times
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.quantities import IDENTITY_COLUMNS
from molrec_bridge.model.series import Observable
from molrec_bridge.model.units import MDANALYSIS_UNITS, PRESETS, REDUCED, Units, factor

if TYPE_CHECKING:
    import h5py

_EDGES, _OBSERVED = "box/edges", "observables/"
_QUANTITIES = {"position": "length", _EDGES: "length", "velocity": "velocity", "force": "force"}
_QUANTITIES |= {"mass": "mass", "charge": "charge"}
_LASTING = (_EDGES, "species", "mass", "charge", "id")
_OTHER_NAMES = {"forces": "force", "velocities": "velocity", "masses": "mass"}
_NOT_ENGINES = ("", "MDAnalysis")
# How h5py reports a damaged file, and NumPy arrays of the wrong shape.
_FAULTS = (OSError, RuntimeError, KeyError, ValueError, TypeError, IndexError, AttributeError)


def open_h5md(file: InputFile) -> Source:
    import h5py

    try:
        h5 = h5py.File(decompressed(file.path, file.job), "r", locking=False)
        group = _particle_group(file.job.cleanup.enter_context(h5), file)
        is_from_ase = _creator(h5, "name").lower() == "znh5md"
    except InputError:
        raise
    except _FAULTS as error:
        raise Source(file).unreadable(0, error) from error
    return Znh5mdSource(file, group) if is_from_ase else H5mdSource(file, group)


def _creator(h5: h5py.File, attribute: str) -> str:
    return text_of(h5["h5md/creator"].attrs.get(attribute, "")) if "h5md/creator" in h5 else ""


def _particle_group(h5: h5py.File, file: InputFile) -> h5py.Group:
    """Groups may overlap, so they cannot be joined; the largest stands for the system."""
    import h5py

    sizes = {
        name: Element(group[key], file.job).shape[0]
        for name, group in h5.get("particles", {}).items()
        for key in VECTORS
        if isinstance(group, h5py.Group) and is_element(group.get(key))
    }
    if not sizes:
        raise InputError(f"{file.name} has no group in /particles with positions, as H5MD has")
    largest = max(sizes, key=sizes.__getitem__)
    if others := sorted(sizes.keys() - {largest}):
        file.job.notices.lost(
            f"{file.name}: only the particle group {largest!r} is read, and not {others}"
        )
    return h5["particles"][largest]


class H5mdSource(IndexedSource):
    """There is a frame for each step that has positions, velocities or forces."""

    _system: Frame | None = None
    _times: Array

    def __init__(self, file: InputFile, group: h5py.Group) -> None:
        self._group, self._h5 = group, group.file
        super().__init__(file)

    def _set_up(self) -> None:
        creator = _creator(self._h5, "name")
        if creator not in _NOT_ENGINES:
            self.method = method_document(creator, _creator(self._h5, "version"))
        self._elements = {
            _OTHER_NAMES.get(name, name): Element(node, self.job)
            for name, node in elements_under(self._group)
            if name == _EDGES or not name.startswith("box/")
        }
        motion = [self._elements[name] for name in VECTORS if name in self._elements]
        self._rows = motion[0].shape[0]
        if "id" in self._elements:  # its rows may be padded
            self.job.check_rows(self._rows, self.name)
        else:
            self._unnamed_atoms(self._rows)
        self.names_atoms = "species" in self._elements
        self._file_units = FileUnits(motion[0], creator, self.name, self.job)
        self._set_clock(motion)
        self._series = dict(self._observed())
        self._adopt_series()
        self._drop_misfits()
        self._numbers = {name: self._sample_numbers(name) for name in self._elements}
        self._scales = {name: self._scale(name, each) for name, each in self._elements.items()}
        self.units = self._file_units.target()
        if creator.lower().startswith("lammps"):
            logged = lammps_times(self, self._steps, self._times)
            self._times = self._times * np.nan if logged is None else logged

    def _scale(self, name: str, element: Element) -> float:
        if name not in _QUANTITIES:
            return 1
        unit = element.unit
        if name == _EDGES and unit is None and "position" in self._elements:
            unit = self._elements["position"].unit
        return self._file_units.factor(unit, _QUANTITIES[name], name)

    def _set_clock(self, motion: list[Element]) -> None:
        sampled = [element for element in motion if not element.is_fixed]
        self._has_steps = bool(sampled)
        self._steps = sampled[0].steps if sampled else np.zeros(1, np.int64)
        for element in sampled[1:]:
            if not np.isin(element.steps, self._steps).all():
                self._steps = np.union1d(self._steps, element.steps)
        self.length = len(self._steps)
        self._times = np.full(self.length, np.nan)
        for element in reversed(sampled):
            if (times := self._file_units.times_of(element)) is not None:
                numbers = element.numbers_at(self._steps)
                self._times[numbers >= 0] = times[numbers[numbers >= 0]]

    def _sample_numbers(self, name: str) -> Array:
        """What seldom changes may be sampled less often, and holds until its next sample."""
        element = self._elements[name]
        numbers = element.numbers_at(self._steps)
        if name not in _LASTING or (numbers >= 0).all():
            return numbers
        self.job.notices.assumed(
            f"{self.name} lacks {name} at some steps; its last value is taken to hold"
        )
        latest = np.searchsorted(element.steps, self._steps, side="right") - 1
        return np.where(numbers >= 0, numbers, latest)

    def _observed(self) -> Iterator[tuple[str, Element]]:
        for path, node in elements_under(self._h5.get("observables", {})):
            if (element := Element(node, self.job)).dataset.dtype.kind in "biuf":
                yield path, element
            else:
                self.job.notices.lost(f"{self.name}: {node.name} is not numbers, and is not read")

    def _adopt_series(self) -> None:
        """An observable that is sampled with every frame goes into the frames too."""
        for path, element in list(self._series.items()):
            if element.is_fixed or not np.array_equal(element.steps, self._steps):
                continue
            if element.shape[:1] == (self._rows,) and self._rows > 3:
                self._elements[_OBSERVED + path] = self._series.pop(path)
            elif not element.shape:
                self._elements[_OBSERVED + path] = element

    def _drop_misfits(self) -> None:
        for name, element in list(self._elements.items()):
            is_per_atom = element.shape[:1] == (self._rows,)
            if name == _EDGES or name.startswith(_OBSERVED):
                continue
            if not is_per_atom or element.dataset.dtype.kind not in "biuf":
                self.job.notices.lost(f"{self.name}: {name} is not numbers for each particle")
                del self._elements[name]

    def _samples(self, number: int) -> dict[str, Array]:
        samples = {}
        for name, element in self._elements.items():
            if (own := self._numbers[name][number]) >= 0:
                values, scale = element.sample(own), self._scales[name]
                if scale != 1:
                    kind = np.result_type(values, np.float32)
                    values = np.multiply(values, scale, dtype=np.float64).astype(kind)
                samples[name] = values
        return samples

    def _parts(self, number: int) -> Parts:
        samples = self._samples(number)
        frame = Frame(box=box_of_edges(samples.pop(_EDGES, None), self._group.get("box")))
        if self._has_steps:
            frame.step = int(self._steps[number])
            frame.time = None if np.isnan(self._times[number]) else float(self._times[number])
        for name in [name for name, values in samples.items() if not values.ndim]:
            key, value = name.removeprefix(_OBSERVED), samples.pop(name).item()
            frame.meta[key if is_free_key(key, value) else f"observed_{key}"] = value
        ids = self._elements.get("id")
        rows = present_rows(samples, ids and ids.dataset)
        samples = {name: values[rows] for name, values in samples.items()}
        frame["atoms"] = atoms = Block(particle_columns(samples))
        others = {}
        for name, values in samples.items():
            key = name.removeprefix(_OBSERVED)
            column = key.replace("/", "_")
            if not is_free_column(column, IDENTITY_COLUMNS):
                column = f"mda_data_{column}"
            others[key], atoms[column] = column, values
        frame.update(relation_blocks(self._connectivity, atoms))
        system, state = Parts.split(frame)
        if not system or not system.blocks:
            system = Frame({"atoms": Block(count=atoms.count)})
        if system != self._system:
            self._system = system
        return Parts(self._system, as_timestep(state, number, others))

    @functools.cached_property
    def _connectivity(self) -> dict[str, Array]:
        import h5py

        found = {}
        for name, node in elements_under(self._h5.get("connectivity", {})):
            element = Element(node, self.job)
            owner = node.attrs.get("particles_group")
            is_ours = not isinstance(owner, h5py.Reference) or self._h5[owner] == self._group
            if is_ours and element.is_fixed and element.shape[1:] in ((2,), (3,), (4,)):
                found[name] = element.sample(0)
            else:
                self.job.notices.lost(f"{self.name}: {node.name} is not read")
        return found

    def observables(self) -> dict[str, Observable]:
        """The file's observables, each with its own clock and its unit as the file writes it."""
        found = {}
        for path, element in self._series.items():
            try:
                values = element.dataset[() if element.is_fixed else slice(len(element.steps))]
            except _FAULTS as error:
                raise self.unreadable(0, error) from error
            found[path.replace("/", "_")] = Observable(
                np.asarray(values),
                f"{_OBSERVED}{path} of the H5MD file",
                element.unit,
                time_dependent=not element.is_fixed,
                times=self._file_units.times_of(element),
                steps=None if element.is_fixed else element.steps,
            )
        return found


_SCALED = re.compile(r"\s*(\d[\d.]*(?:[eE][-+]?\d+)?)(?:\s+(.*))?")
_OTHER_UNITS = {"AKMA": (AKMA, "ps"), "sec": (1, "s"), "fm": (1e-3, "pm")}


class FileUnits:
    """Takes the numbers of a file to Å, ps and kJ/mol, as far as their units are known.

    Each element may state its own unit, or none. `first` is the one that tells reduced units.
    """

    def __init__(self, first: Element, creator: str, name: str, job: Job) -> None:
        self._creator, self._name, self._job = creator, name, job
        is_reduced = first.unit is None and self._given.is_reduced
        self._target = Units(PRESETS[REDUCED] if is_reduced else MDANALYSIS_UNITS)
        #: The quantities met so far whose unit is known, and those whose unit nothing states.
        self._known: set[str] = set()
        self._unknown: set[str] = set()

    @functools.cached_property
    def _given(self) -> Units:
        """The units of what has no `unit` attribute."""
        if self._creator.lower().startswith("lammps"):
            return Units(PRESETS[lammps.style_of(self._name, None, ["times"], self._job)])
        return Units(given_units(self._name, self._job))

    def target(self) -> Units:
        """The units of the numbers, once each has had its `factor`."""
        labels = {
            quantity: label
            for quantity, label in self._target.items()
            if quantity in self._known or not {quantity, "length"} & self._unknown
        }
        # Without a unit of its own, a velocity would be read as a length over a time.
        implied = [quantity for quantity in self._unknown if Units(labels).stated(quantity, "")]
        if implied or self._known & self._unknown:
            raise InputError(
                f"{self._name} states some units, but not that of every "
                f"{min(implied or self._known & self._unknown)}; give it with --units"
            )
        return Units(labels)

    def factor(self, unit: str | None, quantity: str, what: str) -> float:
        unit = unit or self._given.stated(quantity, "")
        (self._known if unit else self._unknown).add(quantity)
        try:
            return _unit_factor(unit, self._target.label(quantity)[0]) if unit else 1
        except InputError as error:
            raise InputError(f"{self._name}: {error} (it is the unit of {what})") from None

    def times_of(self, element: Element) -> Array | None:
        if element.times is None:
            return None
        return element.times * self.factor(element.time_unit, "time", "the time")


def _unit_factor(unit: str, target: str) -> float:
    """As `factor`, for H5MD's way to write units: `10 nm+2 ps-1`."""
    scale = 1.0
    if scaled := _SCALED.fullmatch(unit):
        scale, unit = float(scaled[1]), scaled[2] or "1"
    for name, (size, known) in _OTHER_UNITS.items():
        if found := re.search(rf"(/?)\b{name}\b([-+]?\d)?", unit):
            scale *= size ** (int(found[2] or 1) * (-1 if found[1] else 1))
            unit = unit.replace(name, known)
    return scale * factor(unit.replace("+", ""), target)


H5MD = Format(
    MDANALYSIS,
    "H5MD",
    "H5MD",
    suffixes=("h5md", "h5", "hdf5"),
    reader=open_h5md,
    binary=True,
    extra=Extra("h5md", "h5py"),
    bare=True,
    checked_by="tests/formats/containers/test_h5md.py::test_units_and_a_fixed_box",
    checked_against="LAMMPS's text dump, ZnH5MD",
    note="The largest particle group is read, with the observables. Also ZnH5MD's.",
)
