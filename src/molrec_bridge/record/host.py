"""The programs whose frames are stored, and how their frames are fitted to a record."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

import numpy as np

from molrec_bridge.errors import Notices
from molrec_bridge.model import Array, Block, Frame, Parts, same_array
from molrec_bridge.model.checks import conform, conform_column, different_element
from molrec_bridge.model.frame import columns_of, guessed_columns, merged, same_value, subset
from molrec_bridge.model.quantities import GUESSED_KEY, unescaped
from molrec_bridge.model.transforms import Rescaler
from molrec_bridge.model.units import ASE_UNITS, MDANALYSIS_UNITS, Units
from molrec_bridge.storage.seals import Document


@dataclass(frozen=True)
class Host:
    """A source of frames, such as ASE."""

    #: What messages call it.
    name: str
    #: The MolRec module for what it stores beyond the conventions. None if it stores nothing such.
    module: str | None
    #: What the columns and keys of that module start with.
    prefix: str
    units: Units
    #: Columns and keys that say nothing about the physics, so that leaving them out is no loss.
    bookkeeping: frozenset[str] = frozenset()

    def owns(self, name: str) -> bool:
        """Whether a column or key belongs to its module, and so means nothing without that."""
        return bool(self.prefix) and name.startswith(self.prefix) and unescaped(name) == name

    def declaration(self) -> Document:
        """Its entry in `meta.modules`, by which `host_module` tells it from other modules."""
        if self.module in _KNOWN:
            return {"version": [1, 0]}
        return {"version": [1, 0], "host": self.name}


ASE = Host("ASE", "ase", "ase_", Units(ASE_UNITS), frozenset({"ase_fields", "ase_momenta_ulp"}))
MDANALYSIS = Host(
    "MDAnalysis",
    "mdanalysis",
    "mda_",
    Units(MDANALYSIS_UNITS),
    frozenset({"mda_fields", "mda_frame", "mda_topology"}),
)
# Records name these two without marking them as hosts. Any other host needs no row here.
_KNOWN = {host.module: host for host in (ASE, MDANALYSIS)}


def host_module(modules: Document) -> str | None:
    """Among the modules of a record, that of the host which made it."""
    for name, declaration in modules.items():
        if name in _KNOWN or (isinstance(declaration, dict) and "host" in declaration):
            return name
    return None


def host_of(module: str | None, units: Units) -> Host:
    """The host of frames that come from a file, with that module's fields and in those units."""
    if module in _KNOWN:
        return replace(_KNOWN[module], units=units)
    return Host(module or "a file", module, "", units)


# The columns that say which atom a row is, the most telling first.
_NAMING_COLUMNS = ("element", "atomic_number", "name", "type", "type_id", "bead_type")
# Those that change the physics. Programs' tables of masses differ by less than the tolerance.
_PHYSICAL_COLUMNS, _TOLERANCE = ("mass", "charge", "free"), 1e-3


class HostFrames:
    """Brings a host's frames into a record's units.

    Only the host that made a record keeps the fields of its module there. Others add the rest.
    """

    def __init__(
        self, host: Host, module: str | None, units: Units, name: str, notices: Notices
    ) -> None:
        self._host, self._name, self._notices = host, name, notices
        self.keeps_own_fields = host.module == module
        self._rescale = None if host.units is units else Rescaler(host.units, units, name, notices)
        self._compared: tuple[Frame | None, Frame | None] = (None, None)
        self._system = Frame()
        #: Columns of the host's system that the record's lacks, and that so go with each frame.
        self._extra = Block()

    def fitted(self, parts: Parts, stored_system: Frame | None) -> Parts:
        if not self.keeps_own_fields:
            parts = Parts(parts.system, _without_echoes(parts.state))
        if self._rescale is not None:
            parts = self._rescale(parts)
        if self.keeps_own_fields:
            return parts
        if parts.system is None:
            parts = Parts.split(parts.state)
            if stored_system is not None and not columns_of(parts.system):  # bare coordinates
                parts = Parts(Frame({"atoms": Block(count=parts.atom_count())}), parts.state)
        dropped: list[str] = []
        state = self._without_module(parts.state, dropped)
        # Frames mostly share one system, which is then compared once.
        if parts.system is not self._compared[0] or stored_system is not self._compared[1]:
            self._compared = parts.system, stored_system
            self._system = conform(self._without_module(parts.system or Frame(), dropped))
            self._extra = Block()
            if stored_system is not None and _same_atoms(given := self._system, stored_system):
                self._system, self._extra = _with_physics(stored_system, given)
                dropped += set(_differences(given, self._system)) - self._extra.keys()
        if self._system is stored_system and "atoms" in state:
            moving = state["atoms"].keys() - stored_system["atoms"].keys()
            state["atoms"] = subset(state["atoms"], moving)
        if self._extra.columns and "atoms" in state:
            state["atoms"] = merged(state["atoms"], self._extra)
        if dropped:
            self._report(set(dropped) - self._host.bookkeeping)
        return Parts(self._system, state)

    def _report(self, dropped: set[str]) -> None:
        if dropped:
            names = sorted({name.removeprefix(self._host.prefix) for name in dropped})
            self._notices.lost(
                f"{self._name} starts with frames from another program, and has no place for "
                f"all that {self._host.name} gives; left out: {', '.join(names)}",
                kind="other host",
            )

    def _without_module(self, frame: Frame, dropped: list[str]) -> Frame:
        """The frame less the fields of the host's module, which are added to `dropped`."""
        names = itertools.chain(frame.meta, *(block.columns for block in frame.blocks.values()))
        own = set(filter(self._host.owns, names))
        dropped += own
        blocks = {name: subset(block, block.keys() - own) for name, block in frame.blocks.items()}
        meta = {key: value for key, value in frame.meta.items() if key not in own}
        return Frame.of(blocks, meta, frame.box, frame.step, frame.time)


def _without_echoes(state: Frame) -> Frame:
    """A host escapes what it got from another's record. No list of fields will undo that here.

    So the clock would be stored twice, and names would grow with every restart.
    """
    meta, clock = {}, {"step": state.step, "time": state.time}
    for key, value in state.meta.items():
        plain = unescaped(key)
        if plain != key and isinstance(value, int | float) and value == clock.get(plain):
            continue
        is_escaped_twice = unescaped(plain) != plain and plain not in state.meta
        meta[plain if is_escaped_twice else key] = value
    if state.time is not None:
        meta.pop("time_unit", None)
    return Frame.of(state.blocks, meta, state.box, state.step, state.time, state.units)


def _with_physics(stored: Frame, given: Frame) -> tuple[Frame, Block]:
    """The system for atoms with these masses, charges and constraints, and the ones it lacks."""
    old, new = stored["atoms"], given["atoms"]
    stated = new.keys() & set(_PHYSICAL_COLUMNS).difference(guessed_columns(given))
    known = stated & old.keys()
    changed = {name for name in known if not np.allclose(new[name], old[name], _TOLERANCE, 1e-6)}
    if changed:
        guessed = [name for name in guessed_columns(stored) if name and name not in changed]
        stored = stored.with_blocks(stored.blocks | {"atoms": merged(old, subset(new, changed))})
        stored.meta = {key: value for key, value in stored.meta.items() if key != GUESSED_KEY}
        if guessed:
            stored.meta[GUESSED_KEY] = ",".join(guessed)
    return stored, subset(new, stated - known)


def _same_atoms(given: Frame, stored: Frame) -> bool:
    if "atoms" not in given or "atoms" not in stored:
        return False
    if given["atoms"].count != stored["atoms"].count:
        return False
    return different_element(given["atoms"], stored["atoms"]) is None


def _differences(given: Frame, stored: Frame) -> list[str]:
    """The atom columns, and the other blocks, in which `given` says what `stored` does not."""
    found = []
    for name, block in given.blocks.items():
        columns = columns_of(stored, name)
        differing = [n for n in block if n not in columns or not _agree(block[n], columns[n])]
        if name == "atoms":
            found += differing
        elif differing:
            found.append(name)
    return found


def _agree(given: Array, stored: Array) -> bool:
    """Hosts keep the same whole numbers in different dtypes."""
    return same_array(given, stored) or np.array_equal(given, stored)


def divided(frame: Frame, system: Frame | None) -> Parts:
    """A whole frame in two parts. If it has the atoms of `system`, it inherits what it lacks."""
    if system is None:
        return Parts.split(frame)
    if "atoms" in frame and "atoms" in system and _are_other_atoms(frame["atoms"], system["atoms"]):
        return Parts.split(frame)
    fixed, moving = dict(system.blocks), {}
    for name, block in frame.blocks.items():
        if name not in system:
            moving[name] = block
        elif block.count != system[name].count:
            fixed[name] = block
        else:
            fixed[name] = merged(system[name], subset(block, system[name].columns))
            moving[name] = subset(block, block.keys() - system[name].keys())
    state = frame.with_blocks(moving)
    state.meta = {
        key: value
        for key, value in frame.meta.items()
        if key not in system.meta or not same_value(value, system.meta[key])
    }
    return Parts(system.with_blocks(fixed), state)


def _are_other_atoms(given: Block, stored: Block) -> bool:
    """Whether the count differs, or the most telling name that both give the atoms."""
    if given.count != stored.count:
        return True
    for column in _NAMING_COLUMNS:
        if column in given and column in stored:
            return not same_array(conform_column(column, given[column]), stored[column])
    # One may have symbols and the other atomic numbers, and nothing shows that they agree.
    species = {"element", "atomic_number"}
    return bool(species & given.keys()) and bool(species & stored.keys())
