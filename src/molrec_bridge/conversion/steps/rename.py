"""`--rename`: other names for keys, arrays and results."""

from __future__ import annotations

import numpy as np

from molrec_bridge.ase.labelled import FIXED, Label, LabelledFrame
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Step
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.formats.contract import Job, Source, Stream
from molrec_bridge.formats.labels import CUSTOMARY_UNITS, standard_name
from molrec_bridge.formats.lammps.units import UNIT_STYLE
from molrec_bridge.formats.mrec import RECORD
from molrec_bridge.model import Box, Frame, Parts
from molrec_bridge.model.quantities import COLUMN_QUANTITIES, KEY_QUANTITIES
from molrec_bridge.model.transforms import FROM_VOIGT
from molrec_bridge.model.units import ASE_UNITS, PRESETS, Units, factor

_QUANTITIES = COLUMN_QUANTITIES | KEY_QUANTITIES | {"time": "time"}


class Rename(Step):
    """All names change at once, so two can swap. A name need not be in every frame.

    In an export, a quantity that leaves its standard name is put in eV, Å and ps first,
    because no writer would know to convert it afterwards.
    """

    def __init__(self, request: Request, job: Job, exporting: bool | None = None) -> None:
        super().__init__(request, job)
        self._renames = request.rename or {}
        self._exporting = request.target != RECORD if exporting is None else exporting
        self._seen: set[str] = set()
        self._has_frames = False
        self._system: Frame | None = None
        if fixed := FIXED & {*self._renames, *self._renames.values()}:
            advice = "; rename velocities instead" if "momenta" in fixed else ""
            raise InputError(f"{min(fixed)!r} cannot take part in renaming{advice}")

    def __call__(self, stream: Stream) -> Stream:
        yield from super().__call__(stream)
        # With no frame at all, the complaint is about the frames.
        for old in self._renames:
            if self._has_frames and old not in self._seen:
                raise InputError(f"there is no {old!r} to rename; {suggestion(old, self._seen)}")

    def applied(self, source: Source, parts: Parts) -> Parts:
        frame = LabelledFrame(parts)
        self._seen |= frame.names()
        self._has_frames = True
        taken = {old: frame.take(old) for old in self._renames if frame.has(old)}
        if not taken:
            return parts
        given: dict[str, str] = {}
        for old, label in taken.items():
            new = self._renames[old]
            try:
                if new in given:
                    raise InputError(f"{given[new]!r} of the same frame gets that name too")
                if frame.has(new):
                    raise InputError(f"that name is taken; free it with {new}=old_{new}")
                self._put(frame, old, new, label, source, parts)
            except InputError as error:
                raise InputError(
                    f"{source.name}: cannot rename {old!r} to {new!r}: {error}"
                ) from None
            given[new] = old
        system, state = frame.parts()
        # Frames that share one system object let later work on it be done once.
        if system != self._system:
            self._system = system
        return Parts(self._system, state)

    def _put(
        self, frame: LabelledFrame, old: str, new: str, label: Label, source: Source, parts: Parts
    ) -> None:
        names = frame.conventional_names(new, literally=self._exporting)
        was, becomes = standard_name(old), standard_name(new)
        units = Units(ASE_UNITS) if self._exporting and names is None else source.units
        style = self._lammps_style(source, parts) if label.is_per_atom else None
        if label.stored in _QUANTITIES:
            label = self._from_standard(label, new, source, units)
            # Without its unit, it would pass for one of the columns that LAMMPS wrote.
            label = label if style else label._replace(unit=None)
        elif (target := names[0] if names else new) in _QUANTITIES and (names or new == "time"):
            label = self._to_standard(label, old, target, source, style)
        if {was, becomes} == {"virial", "stress"}:
            label = self._across_volume(
                label, parts.state.box, units, to_stress=becomes == "stress"
            )
        if new in ("step", "time"):
            kinds = "iu" if new == "step" else "iuf"
            if np.ndim(label.value) or np.asarray(label.value).dtype.kind not in kinds:
                raise InputError(
                    "it must be one whole number" if new == "step" else "it must be one number"
                )
            now = int(label.value) if new == "step" else float(label.value)
            frame.set_clock(new, now, source.units.label("time")[0])
        elif names is not None:
            frame.put_conventional(names, label)
        else:
            frame.put(new, label)

    def _lammps_style(self, source: Source, parts: Parts) -> str | None:
        """The readers of LAMMPS's files convert what they know, and leave the other columns."""
        stated = parts.joined().meta.get(UNIT_STYLE)
        return stated or (self.job.lammps_units if "lammps" in source.format_name else None)

    def _from_standard(self, label: Label, new: str, source: Source, units: Units) -> Label:
        quantity = _QUANTITIES[label.stored]
        unit, wanted = source.units.label(quantity, label.stored)[0], units.label(quantity)[0]
        if new != "time" and new.lower() in CUSTOMARY_UNITS and quantity in ("velocity", "time"):
            wanted = CUSTOMARY_UNITS[new.lower()]
            self.job.notices.assumed(f"{new} is written in {wanted}, as GPUMD and QUIP read it")
        return _scaled(label, factor(unit, wanted))._replace(unit=wanted)

    def _to_standard(
        self, label: Label, old: str, stored: str, source: Source, style: str | None
    ) -> Label:
        quantity = _QUANTITIES[stored]
        unit = wanted = source.units.label(quantity, stored)[0]
        if label.unit:
            unit = label.unit
        elif style:
            unit = Units(PRESETS[style]).label(quantity)[0]
        elif quantity in ("velocity", "time") or "lammps" in source.format_name:
            unit = CUSTOMARY_UNITS.get(old.lower(), wanted)
            self.job.notices.assumed(f"{source.name}: {old} is taken to be in {unit}")
        return _scaled(label, factor(unit, wanted))

    def _across_volume(self, label: Label, box: Box | None, units: Units, to_stress: bool) -> Label:
        """A virial is an energy, and has the other sign. Its numbers are never a stress."""
        if box is None or not box.volume:
            raise InputError("a virial and a stress differ by the volume, and a frame has no cell")
        density = f"{units.label('energy')[0]}/{units.label('length')[0]}^3"
        scale = -factor(density, units.label("pressure")[0]) / box.volume
        self.job.notices.assumed("the stress is taken to be minus the virial over the volume")
        label = _scaled(label, scale if to_stress else 1 / scale)
        if not to_stress and np.shape(label.value) in ((6,), (9,)):
            order = FROM_VOIGT if np.size(label.value) == 6 else range(9)
            return label._replace(value=label.value[order].reshape(3, 3))
        return label


def _scaled(label: Label, scale: float) -> Label:
    if scale == 1:
        return label
    if np.asarray(label.value).dtype.kind not in "iuf":
        raise InputError("it must hold numbers")
    return label._replace(value=np.multiply(label.value, scale, dtype=np.float64))
