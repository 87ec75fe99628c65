"""`--select` and `--center`: MDAnalysis's selection language, for frames from anywhere."""

from __future__ import annotations

import re

import numpy as np

from molrec_bridge.ase.elements import standard_masses
from molrec_bridge.ase.fields import CONSTRAINTS, LAMMPS_STRINGS
from molrec_bridge.ase.internals import constraints_tied_to_space, select_constraints
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Step, geometry
from molrec_bridge.conversion.steps.geometry import MovesAtoms
from molrec_bridge.errors import InputError, MolRecError, Notices
from molrec_bridge.formats.contract import Job, Source, Stream
from molrec_bridge.formats.labels import standard_name
from molrec_bridge.formats.mdanalysis_files import universe_of
from molrec_bridge.mdanalysis.fields import ROTATION
from molrec_bridge.model import Array, Frame, Parts
from molrec_bridge.model.frame import columns_of
from molrec_bridge.model.quantities import FITTED_KEY, FRAME_KEYS, unescaped
from molrec_bridge.model.transforms import Rescaler, select_atoms
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units
from molrec_bridge.record.reader import with_aligned_joined

_USES_AXES = re.compile(r"\bprop\b.*(?<![A-Za-z])[xyz]\b|\b(point|cyzone|cylayer)\b")
_USES_IMAGES = re.compile(r"\b(around|point|(sph|cy)(zone|layer)|isolayer)\b")
#: Besides energies, stresses and virials by any of their names.
_TOTALS = FRAME_KEYS - {"temp", "volume"}


class UsesSelection(Step):
    """The selection is evaluated on the first frame, and again wherever the atoms change."""

    flag: str

    def __init__(self, request: Request, job: Job) -> None:
        super().__init__(request, job)
        self.text: str = getattr(request, self.flag.removeprefix("--"))
        self.rows = np.empty(0, np.intp)
        self._system: Frame | None = None

    def update_rows(self, source: Source, parts: Parts) -> bool:
        """Bring `rows` up to this frame, and say whether they were selected anew."""
        system = parts.system or Parts.split(parts.state).system
        is_new = system is not self._system and system != self._system
        if is_new:
            self.rows = selected_rows(self.text, source, parts, self.job)
        self._system = system
        return is_new


class Selection(UsesSelection):
    flag = "--select"
    _selected: Frame | None = None
    _keys: tuple[str, ...] = ()

    def __call__(self, stream: Stream) -> Stream:
        total, empty, first_empty = 0, 0, 0
        for frame in super().__call__(stream):
            if not frame.parts.atom_count():
                first_empty = first_empty if empty else total
                empty += 1
            total += 1
            yield frame
        if total and empty == total:
            raise InputError(f"the selection {self.text!r} matches no atoms")
        if empty:
            self.job.notices.lost(
                f"the selection {self.text!r} matches no atoms in {empty} of the {total} frames, "
                f"which come out empty; the first is frame {first_empty}"
            )

    def applied(self, source: Source, parts: Parts) -> Parts:
        if self.update_rows(source, parts):
            self._selected = None
        count = parts.atom_count() or 0
        if parts.system is not None and self._selected is None:
            self._selected = select_atoms(Parts(None, parts.system), self.rows, count).state
        state = select_atoms(Parts(None, parts.state), self.rows, count).state
        if stale := LAMMPS_STRINGS.keys() & state.get("atoms", {}).keys():
            raise InputError(
                f"cannot select atoms: the indices in the column {min(stale)!r} cannot be "
                "renumbered"
            )
        if state.meta.get(CONSTRAINTS):
            constraints = select_constraints(state.meta[CONSTRAINTS], count, self.rows)
            state.meta = state.meta | {CONSTRAINTS: constraints}
        if len(self.rows) < count and tuple(state.meta) != self._keys:
            self._keys = tuple(state.meta)
            self._announce_totals()
        return Parts(parts.system and self._selected, state)

    def _announce_totals(self) -> None:
        names = [unescaped(key) for key in self._keys]
        totals = [
            "energy" if name == "pe" else name
            for name in names
            if name in _TOTALS or standard_name(name) in ("energy", "stress", "virial")
        ]
        if totals:
            self.job.notices.lost(
                f"the values of {', '.join(totals)} are those of the whole system, and no longer "
                "describe the selected atoms",
                kind="totals",
            )


def selected_rows(text: str, source: Source, parts: Parts, job: Job) -> Array:
    """The atoms of one frame that a selection matches."""
    if parts.atom_count() is None:
        raise InputError(f"{source.name} has no atoms to select from")
    # This Universe is thrown away, so what it cannot hold is no loss.
    quiet = Job(job.options, Notices(silent=True))
    rescale = Rescaler(source.units, Units(MDANALYSIS_UNITS), source.name, job.notices)
    rescale.idle |= source.units.is_reduced
    whole = rescale(Parts(None, with_aligned_joined(parts.joined()))).state.shallow_copy()
    # A fitted frame is otherwise left unrotated, which would spoil distances across the cell.
    whole.meta.pop(FITTED_KEY, None)
    atoms = whole["atoms"]
    if "element" in atoms and "mass" not in atoms:
        atoms["mass"] = standard_masses(atoms["element"])
    try:
        universe = universe_of(Parts(None, whole), source.name, quiet)
        # The axes that a user means are the file's, and not those of the rotated cell.
        if ROTATION in universe.trajectory.ts.data and _USES_AXES.search(text):
            if _USES_IMAGES.search(text):
                raise ValueError(
                    "MDAnalysis must rotate this cell to measure distances in it, so one "
                    "selection cannot use both distances and the file's axes"
                )
            whole.box = None
            universe = universe_of(Parts(None, whole), source.name, quiet)
        rows: Array = universe.select_atoms(text).indices
    except MolRecError:
        raise
    except Exception as error:  # the selection parser raises many kinds
        advice = "" if source.names_atoms else "; give its topology with -t"
        raise InputError(f"cannot select {text!r} in {source.name}: {error}{advice}") from error
    return rows


class MovesByGroup(UsesSelection, MovesAtoms):
    """A step that moves all atoms by where some of them are."""

    turns_atoms = False

    def group(self, source: Source, parts: Parts, positions: Array) -> Array:
        """The positions of the selected atoms."""
        if self.update_rows(source, parts):
            bonds = geometry.bonds_of(parts)
            self._bonds = bonds[:, np.isin(bonds, self.rows).any(axis=0)]
        if not len(self.rows):
            raise InputError(f"{self.flag}: the selection {self.text!r} matches no atoms")
        group = positions[:, self.rows].astype(np.float64)
        if not np.isfinite(group).all():
            raise InputError(f"{self.flag}: {source.name} has positions that are not numbers")
        self._warn_if_broken(source, parts, positions)
        self._warn_of_constraints(parts)
        return group

    def _warn_if_broken(self, source: Source, parts: Parts, positions: Array) -> None:
        cell = geometry.cell_of(parts) if self._bonds.size else None
        if cell and cell.breaks(self._bonds, positions):
            self.job.notices.assumed(
                f"{self.flag}: {self.text!r} is broken across the box in {source.name}, and is "
                "taken as it lies; --whole mends it first",
                kind=f"broken for {self.flag}",
            )

    def _warn_of_constraints(self, parts: Parts) -> None:
        stored = parts.state.meta.get(CONSTRAINTS)
        for kind in constraints_tied_to_space(stored, self.turns_atoms) if stored else ():
            self.job.notices.lost(
                f"{self.flag} moves the atoms and not their {kind} constraint, "
                "which keeps the places and directions of the input"
            )


class Center(MovesByGroup):
    """The middle of a group is halfway between its extremes, as for `gmx trjconv -center`."""

    flag = "--center"

    def moved(self, source: Source, parts: Parts, positions: Array) -> Parts:
        box = geometry.box_of(parts)
        if box is None or not box.vectors.any():
            raise InputError(f"--center needs a box, and {source.name} has none")
        group = self.group(source, parts, positions)
        middle = (group.min(axis=1) + group.max(axis=1)) / 2
        shift = box.origin + box.vectors.sum(axis=1) / 2 - middle
        columns, others = columns_of(parts.state), {}
        if (unwrapped := geometry.stacked(columns, geometry.UNWRAPPED)) is not None:
            others = geometry.unstacked(unwrapped + shift[:, None], geometry.UNWRAPPED, columns)
        return geometry.with_positions(parts, positions + shift[:, None], others)
