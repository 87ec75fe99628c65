"""`--rename`: other names for keys, arrays and results, and the hint that suggests it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from molrec_bridge.adapter.packing import unescaped
from molrec_bridge.conversion.labels import CUSTOMARY_UNITS, standard_name
from molrec_bridge.conversion.source import Job, Source
from molrec_bridge.conversion.steps.step import Step, Stream
from molrec_bridge.errors import InputError, suggestion
from molrec_bridge.model import Box, Frame, Parts
from molrec_bridge.model.conventions import COLUMN_QUANTITIES, KEY_QUANTITIES
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.units import ASE_UNITS, Units, factor

if TYPE_CHECKING:
    from molrec_bridge.conversion.labelled import Label, LabelledFrame

_QUANTITIES = COLUMN_QUANTITIES | KEY_QUANTITIES | {"time": "time"}
_COLUMN_OF = {"forces": "fx", "velocities": "vx", "masses": "mass"}
_KEY_OF = {"energy": "pe", "stress": "stress"}


def parse_renames(renames: Mapping[str, str] | str) -> dict[str, str]:
    """New names by old name, from a mapping or from `OLD=NEW,OLD=NEW`."""
    if isinstance(renames, str):
        pairs = [[name.strip() for name in pair.split("=")] for pair in renames.split(",")]
    elif isinstance(renames, Mapping):
        pairs = [list(pair) for pair in renames.items()]
    else:
        pairs = [[]]
    parsed: dict[str, str] = {}
    for pair in pairs:
        if len(pair) != 2 or not all(isinstance(name, str) and name for name in pair):
            raise InputError(
                f"rename takes pairs such as force=forces,Energy=energy, not {renames!r}"
            )
        old, new = pair
        if parsed.setdefault(old, new) != new:
            raise InputError(f"{old!r} cannot be renamed to both {parsed[old]!r} and {new!r}")
    return parsed


class Rename(Step):
    """All names change at once, so two can swap. A name need not be in every frame.

    When `exporting`, a quantity that leaves its standard name is put in eV, Å and ps first,
    because no writer would know to convert it afterwards.
    """

    def __init__(
        self, renames: Mapping[str, str] | str | None, job: Job, exporting: bool = False
    ) -> None:
        self._renames = {} if renames is None else parse_renames(renames)
        self._job, self._exporting = job, exporting
        self._seen: set[str] = set()
        self._system: Frame | None = None
        if self._renames:
            # It imports ASE, which the hint alone does not need.
            from molrec_bridge.conversion import labelled

            self._labelled = labelled.LabelledFrame
            if fixed := labelled.FIXED & {*self._renames, *self._renames.values()}:
                advice = "; rename velocities instead" if "momenta" in fixed else ""
                raise InputError(f"{min(fixed)!r} cannot take part in renaming{advice}")

    def __call__(self, stream: Stream) -> Stream:
        hint = _Hint(self._renames.values())
        for source, parts in stream:
            parts = self.applied(source, parts)
            if not self._exporting and source.format_name != "mrec":
                hint.note(source, parts)
            yield source, parts
        # With no frame at all, the complaint is about the frames.
        for old in self._renames if self._seen else ():
            if old not in self._seen:
                known = self._seen - {""}
                raise InputError(f"there is no {old!r} to rename; {suggestion(old, known)}")
        if message := hint.message():
            self._job.notices.assumed(message, kind="labels")

    def applied(self, source: Source, parts: Parts) -> Parts:
        if not self._renames:
            return parts
        frame = self._labelled(parts)
        self._seen |= frame.names() | {""}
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
                self._put(frame, old, new, label, source, parts.state.box)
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
        self,
        frame: LabelledFrame,
        old: str,
        new: str,
        label: Label,
        source: Source,
        box: Box | None,
    ) -> None:
        names = frame.conventional_names(new, literally=self._exporting)
        was, becomes = standard_name(old), standard_name(new)
        units = Units(ASE_UNITS) if self._exporting and names is None else source.units
        if quantity := _QUANTITIES.get(label.stored):
            unit = source.units.label(quantity, label.stored)[0]
            wanted = CUSTOMARY_UNITS.get(new.lower()) or units.label(quantity)[0]
            if new.lower() in CUSTOMARY_UNITS and quantity in ("velocity", "time"):
                self._job.notices.assumed(
                    f"{new} is written in {wanted}, as GPUMD and QUIP read it"
                )
            label = _scaled(label, factor(unit, wanted))
        elif new in ("velocities", "time"):
            wanted = source.units.label("time" if new == "time" else "velocity")[0]
            unit = CUSTOMARY_UNITS.get(old.lower(), wanted)
            self._job.notices.assumed(f"{source.name}: {old} is taken to be in {unit}")
            label = _scaled(label, factor(unit, wanted))
        if {was, becomes} == {"virial", "stress"}:
            label = self._across_volume(label, box, units, to_stress=becomes == "stress")
        if new in ("step", "time"):
            kinds = "iu" if new == "step" else "iuf"
            if np.ndim(label.value) or np.asarray(label.value).dtype.kind not in kinds:
                raise InputError(f"it must be one {'whole ' * (new == 'step')}number")
            now = int(label.value) if new == "step" else float(label.value)
            frame.set_clock(new, now, source.units.label("time")[0])
        elif names is not None:
            frame.put_conventional(names, label)
        else:
            frame.put(new, label)

    def _across_volume(self, label: Label, box: Box | None, units: Units, to_stress: bool) -> Label:
        """A virial is an energy, and has the other sign. Its numbers are never a stress."""
        if box is None or not box.volume:
            raise InputError("a virial and a stress differ by the volume, and a frame has no cell")
        density = f"{units.label('energy')[0]}/{units.label('length')[0]}^3"
        scale = -factor(density, units.label("pressure")[0]) / box.volume
        self._job.notices.assumed("the stress is taken to be minus the virial over the volume")
        label = _scaled(label, scale if to_stress else 1 / scale)
        if not to_stress and np.shape(label.value) in ((6,), (9,)):
            order = [0, 5, 4, 5, 1, 3, 4, 3, 2] if np.size(label.value) == 6 else range(9)
            return label._replace(value=label.value[order].reshape(3, 3))
        return label


def _scaled(label: Label, scale: float) -> Label:
    if scale == 1:
        return label
    if np.asarray(label.value).dtype.kind not in "iuf":
        raise InputError("it must hold numbers")
    return label._replace(value=np.multiply(label.value, scale, dtype=np.float64))


class _Hint:
    """Gathers the labels that are under a well-known other name, where the standard one is free."""

    def __init__(self, chosen: Iterable[str]) -> None:
        self._chosen = set(chosen)
        self._schema: object = None
        self._found: dict[str, str] = {}
        self._where = ""

    def note(self, source: Source, parts: Parts) -> None:
        state = parts.state
        schema = tuple(state.meta), tuple(columns_of(state))
        if schema == self._schema:
            return
        self._schema = schema
        free_keys = {name for name, key in _KEY_OF.items() if key not in state.meta}
        free_keys |= {"time"} if state.time is None else set()
        free_keys |= {"virial"} if "stress" in free_keys else set()
        free_columns = {name for name, column in _COLUMN_OF.items() if parts.column(column) is None}
        for names, free in zip(schema, (free_keys, free_columns), strict=True):
            for name in map(unescaped, names):
                standard = standard_name(name)
                if standard in free and name not in self._chosen:
                    self._found.setdefault("stress" if standard == "virial" else standard, name)
                    self._where = self._where or source.name

    def message(self) -> str | None:
        # A time or a virial alone is no surprise to anyone.
        if all(standard_name(old) in ("time", "virial") for old in self._found.values()):
            return None
        pairs = ",".join(f"{old}={new}" for new, old in self._found.items())
        return (
            f"{self._where}: {', '.join(self._found.values())} keep their names, so readers "
            f"will not find them as {', '.join(self._found)}; for that, add --rename {pairs}"
        )
