"""What an output left out, found by reading it back, which no table of formats could match."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from molrec_bridge.adapter.packing import is_private, unescaped
from molrec_bridge.conversion.comparing import same_cell
from molrec_bridge.conversion.source import Source
from molrec_bridge.errors import InputError, Notices
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.checks import different_element
from molrec_bridge.model.conventions import FORCE, GUESSED_KEY, POSITION, RESIDUE_INDEX, VELOCITY
from molrec_bridge.model.frame import columns_of, same_value
from molrec_bridge.model.rescale import Rescaler
from molrec_bridge.model.units import Units

_LABELS = {
    **dict.fromkeys((*POSITION, "xyz"), "positions"),
    **dict.fromkeys(VELOCITY, "velocities"),
    **dict.fromkeys(FORCE, "forces"),
    "pe": "energy",
    "free": "FixAtoms constraints",
    "ase_electronic": "eigenvalues",
    "ase_parameters": "calculator parameters",
}
_DERIVED = {GUESSED_KEY, RESIDUE_INDEX, "residues", "segments", "atoms"}
_DERIVED |= {"dt", "time_unit", "type_id", "resnums"}
_CONSTRAINT = re.compile(r'"name":"(\w+)","kwargs"')
_MOST_SAMPLES = 32


def fields_of(frame: Frame) -> set[str]:
    """What a frame has, in words for a user."""
    names = {
        *frame.meta,
        *(name for name, block in frame.items() if block.count and block.shape is None),
    }
    for name, block in frame.items():
        names |= block.keys() if name == "atoms" or block.shape else set()
    names |= {name for name in ("box", "time", "step") if getattr(frame, name) is not None}
    names |= {"origin"} if frame.box and frame.box.origin.any() else set()
    if frame.box and frame.box.boundary.any() and not frame.box.boundary.all():
        names.add("open boundaries")
    kinds = _CONSTRAINT.findall(str(frame.meta.get("ase_constraints", "")))
    names |= {f"{kind} constraints" for kind in kinds}
    shown = (name for name in names - _DERIVED if name in _LABELS or not is_private(name))
    return {_LABELS.get(name, unescaped(name)) for name in shown}


class _Sample(NamedTuple):
    fields: set[str]
    elements: dict[str, Array]
    #: A frame of only the box, step and time, in `units`.
    outline: Frame
    units: Units


class Losses:
    """Notes the few frames that bring something new, and looks for those in the output."""

    def __init__(self) -> None:
        self._samples: dict[int, _Sample] = {}
        self._seen: set[str] = set()
        self._count = 0

    def note(self, parts: Parts, units: Units) -> None:
        frame, number = parts.joined(), self._count
        self._count += 1
        # Frames that were never given steps are numbered.
        fields = fields_of(frame) - ({"step"} if frame.step == number else set())
        elements = {name: c for name, c in columns_of(frame).items() if name == "element"}
        sample = _Sample(
            fields, elements, Frame.of({}, {}, frame.box, frame.step, frame.time), units
        )
        news = fields | self._changes(sample, number)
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
            if None not in (start, then, now) and not _is_near(
                now, start + number * (then - start)
            ):
                changes.add(f"uneven {clock}")
        return changes

    def missing_from(self, written: Source) -> list[str]:
        lost: set[str] = set()
        for number, sample in self._samples.items():
            parts = next(written.read(slice(number, number + 1)), None)
            if parts is None:
                raise InputError(f"it has no frame {number}")
            found = parts.joined()
            lost |= sample.fields - fields_of(found)
            rescale = Rescaler(sample.units, written.units, written.name, Notices(silent=True))
            given = rescale(Parts(None, sample.outline)).state
            for clock in sample.fields & {"step", "time"} - lost:
                if not _is_near(getattr(given, clock), getattr(found, clock)):
                    lost.add(clock)
            if number and given.box and found.box and not same_cell(given.box, found.box):
                lost.add("a box that changes between frames")
            if number and sample.elements and _has_other_elements(found, sample.elements):
                lost.add("elements that change between frames")
        return sorted(lost)


def _is_near(a: float, b: float) -> bool:
    """Steps must be equal, and times only as far as float32 holds them."""
    return a == b or (isinstance(a, float) and math.isclose(a, b, rel_tol=1e-5, abs_tol=1e-9))


def _has_other_elements(frame: Frame, elements: dict[str, Array]) -> bool:
    if frame["atoms"].count != len(elements["element"]):
        return True
    return different_element(elements, frame["atoms"]) is not None
