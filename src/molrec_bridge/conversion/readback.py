"""Reading an output back: for what it left out, which no table could say, and for `--verify`."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from molrec_bridge.adapter.packing import foreign_value, vectors
from molrec_bridge.codec.storable import NO_CELL, quantize, with_coordinates
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.formats.contract import Source
from molrec_bridge.model import Array, Box, Frame, Parts, same_array
from molrec_bridge.model.checks import conform, different_element
from molrec_bridge.model.frame import columns_of, same_value
from molrec_bridge.model.quantities import (
    FITTED_KEY,
    FORCE,
    GROUP_MEMBERS,
    GROUPS,
    GUESSED_KEY,
    IMAGE,
    POSITION,
    RESIDUE_INDEX,
    SEGMENT_NAME,
    VELOCITY,
    is_private,
    unescaped,
)
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import Units

OPEN_BOUNDARIES = "open boundaries"
_LABELS = {
    **dict.fromkeys((*POSITION, "xyz"), "positions"),
    **dict.fromkeys(VELOCITY, "velocities"),
    **dict.fromkeys(FORCE, "forces"),
    "pe": "energy",
    "free": "FixAtoms constraints",
    "ase_electronic": "eigenvalues",
    "ase_parameters": "calculator parameters",
}
_DERIVED = {FITTED_KEY, GUESSED_KEY, RESIDUE_INDEX, "residues", "segments", "atoms"}
_DERIVED |= {"pairs", "constraints", "virtual_sites"}  # these go with the force field
_DERIVED |= {"dt", "time_unit", "type_id", "resnums"}
_DERIVED |= {"lammps_units", "lammps_types", "lammps_atom_style"}
_CONSTRAINT = re.compile(r'"name":"(\w+)","kwargs"')
_MOST_SAMPLES = 32
#: Nobody looks for these in a file that is not a topology, and `bonds` speaks for the relations.
_FOR_TOPOLOGIES = {"angles", "dihedrals", "impropers", "ureybradleys", "cmaps"}
_FOR_TOPOLOGIES |= {"id", "type", "mol_id", "moltypes", "chain", SEGMENT_NAME, "record_types"}
_FOR_TOPOLOGIES |= {"donors", "acceptors", "charge_group"}
_FOR_TOPOLOGIES |= {"type_indices", "lambda", "lammps_coefficients", GROUPS, GROUP_MEMBERS}
#: All that a user may miss in a format of bare coordinates, such as XTC.
_FOR_COORDINATES = {"positions", "box", "origin", OPEN_BOUNDARIES}
#: Formats of fixed width cut these short, or put something of their own in their place.
_NAMING = {
    "chain": "chain identifiers",
    SEGMENT_NAME: "segment names",
    "name": "atom names",
    "res_name": "residue names",
    "res_id": "residue numbers",
}


def fields_of(frame: Frame) -> set[str]:
    """What a frame has, in words for a user."""
    names = {
        *frame.meta,
        *(name for name, block in frame.items() if block.count and block.shape is None),
    }
    for name, block in frame.items():
        names |= block.keys() if name == "atoms" or block.shape else set()
    names |= {name for name in ("box", "time", "step") if getattr(frame, name) is not None}
    names -= {name for name in IMAGE if not np.any(columns_of(frame).get(name, 0))}
    names |= {"origin"} if frame.box and frame.box.origin.any() else set()
    if frame.box and frame.box.boundary.any() and not frame.box.boundary.all():
        names.add(OPEN_BOUNDARIES)
    kinds = _CONSTRAINT.findall(str(frame.meta.get("ase_constraints", "")))
    names |= {f"{kind} constraints" for kind in kinds}
    shown = (name for name in names - _DERIVED if name in _LABELS or not is_private(name))
    return {_LABELS.get(name, unescaped(name)) for name in shown}


class _Sample(NamedTuple):
    fields: set[str]
    elements: dict[str, Array]
    naming: dict[str, Array]
    #: A frame of only the box, step and time, in `units`.
    outline: Frame
    units: Units


class Losses:
    """Notes the few frames that bring something new, and looks for those in the output."""

    def __init__(self) -> None:
        self._samples: dict[int, _Sample] = {}
        self._seen: set[str] = set()
        self._count = self._step = 0
        #: Set by `missing_from`: whether the output gives a time to a frame that had none.
        self.has_invented_times = False

    def note(self, parts: Parts, units: Units, has_steps: bool) -> None:
        """`has_steps` is False for a source that is known only to number its frames."""
        frame, number = parts.joined(), self._count
        self._count += 1
        # Frames that were never given steps are numbered.
        is_numbered = frame.step == number or (frame.step == self._step + 1 and _is_stepless(frame))
        fields = fields_of(frame) - ({"step"} if is_numbered or not has_steps else set())
        self._step = frame.step or 0
        elements = {name: c for name, c in columns_of(frame).items() if name == "element"}
        naming = {name: c for name, c in columns_of(frame).items() if name in _NAMING}
        sample = _Sample(
            fields, elements, naming, Frame.of({}, {}, frame.box, frame.step, frame.time), units
        )
        news = fields | self._changes(sample, number)
        news |= {"no time"} if frame.time is None else set()
        if number < 2 or (not news <= self._seen and len(self._samples) < _MOST_SAMPLES):
            self._samples[number] = sample
            self._seen |= news

    def _changes(self, sample: _Sample, number: int) -> set[str]:
        """Some formats keep one box, one list of elements, or one interval for all frames."""
        if number < 2:
            return set()
        first, second = self._samples[0], self._samples[1]
        changes = {"another box"} if sample.outline.box != first.outline.box else set()
        if not same_value(sample.elements, first.elements):
            changes.add("other elements")
        for clock in ("step", "time"):
            start, then, now = (getattr(s.outline, clock) for s in (first, second, sample))
            if None in (start, then, now):
                continue
            if not _is_near(now, start + number * (then - start)):
                changes.add(f"uneven {clock}")
        return changes

    def missing_from(self, written: Source, in_full: bool) -> list[str]:
        """Unless it is wanted `in_full`, the list passes over what such a format is not for."""
        lost: set[str] = set()
        for number, found in _frames_at(written, list(self._samples)):
            sample = self._samples[number]
            absent = sample.fields - fields_of(found) - _kept_as_data(found)
            lost |= absent if in_full else _unexpected(absent, sample, written)
            lost |= _altered(sample.naming, columns_of(found))
            self.has_invented_times |= sample.outline.time is None and found.time is not None
            rescale = Rescaler(sample.units, written.units, written.name, Notices(silent=True))
            given = rescale(Parts(None, sample.outline)).state
            for clock in sample.fields & {"step", "time"} - absent:
                if not _is_near(getattr(given, clock), getattr(found, clock)):
                    lost.add(clock)
            if number and given.box and found.box and not same_cell(given.box, found.box):
                lost.add("a box that changes between frames")
            if number and sample.elements and _has_other_elements(found, sample.elements):
                lost.add("elements that change between frames")
        return sorted(lost)


def _unexpected(absent: set[str], sample: _Sample, written: Source) -> set[str]:
    if not written.names_atoms:
        return absent & _FOR_COORDINATES
    # Beside bonds, masses and charges are a force field's, and no structure file has them.
    return absent - _FOR_TOPOLOGIES - ({"mass", "charge"} if "bonds" in sample.fields else set())


def _is_stepless(frame: Frame) -> bool:
    """Whether these were ASE's atoms, and had no step of their own."""
    keys = map(unescaped, frame.meta)
    return "ase_fields" in frame.meta and {"step", "timestep"}.isdisjoint(keys)


def _frames_at(written: Source, numbers: list[int]) -> Iterator[tuple[int, Frame]]:
    """The first two frames in one pass, since some readers go through the whole file for each."""
    runs = [numbers[:2], *([number] for number in numbers[2:])]
    for run in filter(None, runs):
        frames = written.read(slice(run[0], run[-1] + 1))
        for number, parts in itertools.zip_longest(run, frames):
            if parts is None:
                raise InputError(f"it has no frame {number}")
            yield number, parts.joined()


def _kept_as_data(frame: Frame) -> set[str]:
    """What a database holds in its rows' `data`, by ASE's names and by the stored ones."""
    data = foreign_value(frame.meta.get("data"))
    if not isinstance(data, dict):
        return set()
    from molrec_bridge.ase.fields import ARRAYS

    return {*data, *(name for key in data.keys() & ARRAYS for name in ARRAYS[key].names)}


def _altered(given: dict[str, Array], found: dict[str, Array]) -> set[str]:
    """The names that came back as others. A blank that the format fills in is no loss."""
    altered = set()
    for name in given.keys() & found.keys():
        # A reader calls the one segment of a file that names none SYSTEM.
        if len(given[name]) != len(found[name]) or "SYSTEM" in found[name][:1].tolist():
            continue
        for ours, theirs in zip(given[name].tolist(), found[name].tolist(), strict=True):
            if ours != theirs and ours is not None and str(ours).strip() not in ("", theirs):
                altered.add(f"the {_NAMING[name]} as they were ({ours!r} became {theirs!r})")
                break
    return altered


def _is_near(a: float, b: float) -> bool:
    """Steps must be equal, and times only as far as float32 holds them."""
    return a == b or (isinstance(a, float) and math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-9))


def _has_other_elements(frame: Frame, elements: dict[str, Array]) -> bool:
    if frame["atoms"].count != len(elements["element"]):
        return True
    return different_element(elements, frame["atoms"]) is not None


#: Å. The coarsest formats, XTC and GRO, round to a hundredth.
_TOLERANCE = 0.011

#: What `--verify` can promise. Neither says that the input's reader understood the file.
COMPARED_IN_RECORD = "every stored value equals what was read from the input, bit for bit"
COMPARED_IN_EXPORT = (
    "the frame count, atom counts, elements, cells and positions (to 0.03 Å) match what was read "
    "from the input; no other value was compared"
)


def _paired(
    expected: Iterable[Frame], found: Iterable[Frame], name: str
) -> Iterable[tuple[int, Frame, Frame]]:
    for number, (a, b) in enumerate(itertools.zip_longest(expected, found)):
        if a is None or b is None:
            side = "output" if a is None else "input"
            raise _failure(name, number, f"only the {side} has it")
        yield number, a, b


def _failure(name: str, number: int, reason: str) -> InputError:
    return InputError(
        f"{name} was not written, because verification failed at frame {number}: {reason}"
    )


def verify_exact(
    expected: Iterable[Frame],
    found: Iterable[Frame],
    precisions: Mapping[tuple[str, str], float],
    name: str,
) -> None:
    """A record must give back every bit, after the rounding that was asked for."""
    for number, given, stored in _paired(expected, found, name):
        given, stored = (with_coordinates(conform(frame), "split") for frame in (given, stored))
        for block, columns in given.items():
            for column, values in columns.items():
                precision = precisions.get((block, column))
                if not precision and column in POSITION:
                    precision = precisions.get((block, "xyz"))
                values = quantize(values, precision) if precision else values
                other = columns_of(stored, block).get(column)
                if other is None or not same_array(values, other):
                    raise _failure(name, number, f"{block}/{column} differs")
        facts = {"box": given.box, "step": given.step, "time": given.time}
        for key, value in facts.items():
            if value is not None and value == value and not same_value(value, getattr(stored, key)):
                raise _failure(name, number, f"{key} differs")
        for key, value in given.meta.items():
            if key not in stored.meta or not same_value(value, stored.meta[key]):
                raise _failure(name, number, f"{key} differs")


def verify_geometry(expected: Iterable[Frame], found: Iterable[Frame], name: str) -> None:
    """Other formats round, and may rotate or wrap, so the atoms must only be in the same places."""
    for number, given, stored in _paired(expected, found, name):
        if "atoms" not in given or not given["atoms"].keys() & {"x", "xyz"}:
            continue
        a, b = (vectors(frame["atoms"], POSITION) for frame in (given, stored))
        if a.shape != b.shape:
            raise _failure(name, number, f"it has {len(b)} atoms instead of {len(a)}")
        if different_element(given["atoms"], stored["atoms"]) is not None:
            raise _failure(name, number, "elements differ")
        if not _same_places(a, b, given, stored) and not _same_places(
            a + _image_shifts(given), b + _image_shifts(stored), given, stored
        ):
            raise _failure(name, number, "positions or cell differ")


def _image_shifts(frame: Frame) -> Array | float:
    """A format may wrap the atoms, and say with image flags where they were."""
    if frame.box is None or IMAGE[0] not in frame["atoms"]:
        return 0.0
    return np.asarray(vectors(frame["atoms"], IMAGE) @ frame.box.vectors.T)


def same_cell(ours: Box, theirs: Box) -> bool:
    """Whether lengths and angles agree along the periodic axes, whichever way each points."""
    periodic = ours.boundary & theirs.boundary
    first, second = (
        np.abs(box.vectors.T @ box.vectors)[np.ix_(periodic, periodic)] for box in (ours, theirs)
    )
    return bool(np.allclose(first, second, rtol=0, atol=2e-3 * first.max(initial=0)))


def _same_places(a: Array, b: Array, given: Frame, stored: Frame) -> bool:
    ours, theirs = given.box or NO_CELL, stored.box or NO_CELL
    periodic = ours.boundary & theirs.boundary
    if not same_cell(ours, theirs):
        return False
    if np.allclose(a, b, rtol=1e-6, atol=_TOLERANCE, equal_nan=True):
        return True
    if not len(a) or not (np.isfinite(a).all() and np.isfinite(b).all()):
        return False
    # The best rigid motion, for formats that rotate the cell or drop its origin.
    a0, b0 = a - a.mean(axis=0), b - b.mean(axis=0)
    left, _, right = np.linalg.svd(a0.T @ b0)
    left[:, -1] *= np.sign(np.linalg.det(left @ right))
    if np.abs(a0 @ left @ right - b0).max() < 3 * _TOLERANCE:
        return True
    if not (periodic.any() and ours.volume and theirs.volume):
        return False
    # For formats that wrap the atoms into the cell.
    our_fractions = np.linalg.solve(ours.vectors, (a - a[0]).T)
    their_fractions = np.linalg.solve(theirs.vectors, (b - b[0]).T)
    moved = our_fractions - their_fractions
    return bool(np.abs(ours.vectors @ (moved - np.rint(moved))).max() < 3 * _TOLERANCE)
