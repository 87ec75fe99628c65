"""`--select`, and MDAnalysis's selection language for frames from anywhere."""

from __future__ import annotations

import re
import zlib

import numpy as np

from molrec_bridge.ase.elements import standard_masses
from molrec_bridge.ase.fields import CONSTRAINTS, LAMMPS_STRINGS
from molrec_bridge.ase.internals import select_constraints
from molrec_bridge.conversion.request import Request
from molrec_bridge.conversion.steps import Step
from molrec_bridge.errors import InputError, MolRecError, Notices, suggestion
from molrec_bridge.formats.contract import Job, Source, Stream
from molrec_bridge.formats.labels import standard_name
from molrec_bridge.formats.mdanalysis_files import universe_of
from molrec_bridge.mdanalysis.fields import ROTATION
from molrec_bridge.model import Array, Block, Frame, Parts
from molrec_bridge.model.groups import groups_in
from molrec_bridge.model.quantities import FITTED_KEY, FRAME_KEYS, unescaped
from molrec_bridge.model.transforms import Rescaler, select_atoms
from molrec_bridge.model.units import MDANALYSIS_UNITS, Units
from molrec_bridge.record.reader import with_aligned_joined

_USES_AXES = re.compile(r"\bprop\b.*(?<![A-Za-z])[xyz]\b|\b(point|cyzone|cylayer)\b")
_USES_IMAGES = re.compile(r"\b(around|point|(sph|cy)(zone|layer)|isolayer)\b")
_GROUP = re.compile(r"""\bgroup\s+(?:"([^"]*)"|'([^']*)'|([^\s()]+))""")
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

    def rows_in(self, source: Source, parts: Parts) -> Array:
        """Bring `rows` up to this frame. They are one object for as long as the atoms stay."""
        system = parts.system or Parts.split(parts.state).system
        if system is not self._system and system != self._system:
            self.rows = self._evaluated(source, parts, system or Frame())
        self._system = system
        return self.rows

    def _evaluated(self, source: Source, parts: Parts, system: Frame) -> Array:
        earlier = self.setting.earlier if self._system is None else None
        if earlier and earlier.before and self._goes_by_places:
            recalled = earlier.recalled(self.flag[2:], self._purpose(system))
            if recalled is not None:
                return recalled["row"].astype(np.intp)
        return selected_rows(self.text, source, parts, self.job)

    @property
    def _goes_by_places(self) -> bool:
        """Whether it would give other atoms in another frame."""
        return bool(_USES_AXES.search(self.text) or _USES_IMAGES.search(self.text))

    def _purpose(self, system: Frame) -> str:
        """The selection, with a checksum of the atoms that it is made among."""
        atoms = system.get("atoms", Block())
        labels = [atoms[name].tolist() for name in ("element", "name", "id") if name in atoms]
        return f"{self.text} ({zlib.crc32(repr((atoms.count, labels)).encode()):08x})"

    def remember(self, memory: Frame) -> None:
        if self._goes_by_places and self._system is not None:
            memory[self.flag[2:]] = Block({"row": self.rows.astype(np.uint64)})
            memory.meta[self.flag[2:]] = self._purpose(self._system)


class Selection(UsesSelection):
    flag = "--select"
    #: The last rows, and the system that has only those.
    _selected: tuple[Array, Frame] | None = None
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
        if self.setting.selected_rows is not None:
            self.rows = self.setting.selected_rows
            return parts
        rows, count, system = self.rows_in(source, parts), parts.atom_count() or 0, None
        if parts.system is not None:
            if self._selected is None or self._selected[0] is not rows:
                self._selected = rows, select_atoms(Parts(None, parts.system), rows, count).state
            system = self._selected[1]
        state = select_atoms(Parts(None, parts.state), rows, count).state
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
        return Parts(system, state)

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
    plain, groups = _with_plain_groups(text, whole, source.name)
    try:
        universe = universe_of(Parts(None, whole), source.name, quiet)
        # The axes that a user means are the file's, and not those of the rotated cell.
        if ROTATION in universe.trajectory.ts.data and _USES_AXES.search(plain):
            if _USES_IMAGES.search(plain):
                raise ValueError(
                    "MDAnalysis must rotate this cell to measure distances in it, so one "
                    "selection cannot use both distances and the file's axes"
                )
            whole.box = None
            universe = universe_of(Parts(None, whole), source.name, quiet)
        named = {key: universe.atoms[members] for key, members in groups.items()}
        rows: Array = universe.select_atoms(plain, **named).indices
    except MolRecError:
        raise
    except Exception as error:  # the selection parser raises many kinds
        advice = "" if source.names_atoms else "; give its topology with -t"
        raise InputError(f"cannot select {text!r} in {source.name}: {error}{advice}") from error
    return rows


def _with_plain_groups(text: str, frame: Frame, where: str) -> tuple[str, dict[str, Array]]:
    """The selection with keywords for group names, which may hold any sign; and the groups."""
    known = groups_in(frame)
    used: dict[str, Array] = {}

    def keyword(match: re.Match[str]) -> str:
        name = match[match.lastindex or 0]
        alike = [name] if name in known else [n for n in known if n.lower() == name.lower()]
        if len(alike) != 1:
            advice = suggestion(name, known) if known else "give an index file with --index"
            raise InputError(f"{where} has no group {name!r}; {advice}")
        key = f"group{len(used)}"
        used[key] = known[alike[0]]
        return f"group {key}"

    return _GROUP.sub(keyword, text), used
